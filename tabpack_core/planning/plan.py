"""From the table's shape, the hardware and the time limit to members, batch size and groups.

Pure functions: nothing here reads the clock or a row.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np

from tabpack_core.base.deadline import allowance
from tabpack_core.base.members import Member, check_space
from tabpack_core.base.resources import Hardware
from tabpack_core.base.settings import Settings
from tabpack_core.planning import costs
from tabpack_core.planning.presets import PRESETS, Preset, Problem
from tabpack_core.planning.sampling import draw_members
from tabpack_core.planning.schedule import Patience, Schedule

# More members than this did not lower the test error, so the time is left to other models.
_MAX_MEMBERS = 32
_UNLIMITED_WORK = 200.0
_MEMORY_SHARE = 0.8
# Where the plan chooses a group's size, this holds its memory to about a gigabyte.
_GROUP_PARAMETERS = 12_000_000


@dataclass(frozen=True)
class Plan:
    """The members of a group train side by side. Short memory makes several, one after another."""

    groups: list[list[Member]]
    space: dict[str, Any]
    batch_size: int
    schedule: Schedule
    work_limit: float
    """Modelled core-seconds after which a fit with no time limit ends."""
    selection: str
    max_ensemble_size: int
    footprint: costs.Footprint


def plan_transforms(settings: Settings) -> list[str]:
    """Return the numeric transforms that some member may use."""
    drawn = (settings.space or {}).get("numeric_transform", PRESETS[settings.preset].transforms)
    listed = [member.get("numeric_transform") for member in settings.members or [{}]]
    return sorted({name for name in listed if name} | set(drawn if None in listed else ()))


def plan_rows(
    settings: Settings,
    hardware: Hardware,
    limit: float | None,
    n_columns: int,
    n_outputs: int,
    parse_seconds: float = 0.0,
) -> tuple[float, float]:
    """Return the most training rows and validation rows that are worth encoding.

    `parse_seconds` is what reading the text and objects of one row takes.
    """
    validation = PRESETS[settings.preset].max_validation_rows
    if validation < math.inf:
        validation = max(2000, min(validation, 400_000 // n_outputs))
    if limit is None:
        return math.inf, validation
    # Members would not get through more rows than this can encode.
    row_seconds = costs.SECONDS_PER_ENCODED_CELL * (n_columns + 4) / min(hardware.cores, 4)
    training = allowance("encoding", limit) / (row_seconds + parse_seconds)
    affordable = min(1500 * limit * costs.speed(hardware) / math.sqrt(n_outputs), training / 4)
    return max(training, 200), min(validation, max(affordable, min(training / 2, 500), 50))


def make_plan(
    settings: Settings,
    problem: Problem,
    hardware: Hardware,
    limit: float | None,
    rng: np.random.Generator,
) -> Plan:
    preset = PRESETS[settings.preset]
    # With no limit, the work depends on the table alone, so the cores do not change the members.
    work = _UNLIMITED_WORK * max(1, math.sqrt(problem.n_rows / 50_000))
    if limit is not None:
        work = limit * costs.speed(hardware)
    capacity = work if hardware.has_bfloat16 else work / 3
    chosen = settings.space or {}
    ranges = preset.space(problem, capacity, chosen.get("d_embedding") != [0])
    space = check_space({"numeric_transform": preset.transforms, **ranges}) | dict(chosen)
    usual = max(size for rows, size in preset.batch_sizes.items() if problem.n_rows >= rows)
    batch_size = min(settings.batch_size or usual, problem.n_rows)

    def draw(count: int) -> list[Member]:
        return draw_members(space, count, rng)

    def complete(listed: Sequence[Mapping[str, Any]]) -> list[Member]:
        return [replace(m, **own) for m, own in zip(draw(len(listed)), listed, strict=True)]

    members = complete(settings.members or [])
    sample = members or draw(8)
    count = len(members) or settings.n_members or preset.n_members or 0
    if is_open_ended := not count:
        count = _count_affordable(sample, problem, preset, hardware, batch_size, work)

    if not members:
        # The other members are drawn, for tables unlike those that chose the first.
        first = preset.first_members(problem)[: min(max(2, count // 2), count)]
        free = [{name: own[name] for name in own if name not in chosen} for own in first]
        members = (complete(free) if free else []) + draw(count - len(free))
    # Only now, so that free memory has no say in who the members are.
    n_transforms = len(plan_transforms(settings))
    footprint = partial(costs.footprint, sample, problem, hardware, batch_size, n_transforms)
    size, count = fit_in_memory(footprint, count, hardware.memory, is_open_ended)
    members = members[:count]

    is_bounded = limit or settings.max_steps or not preset.bounds_work
    return Plan(
        groups=[members[start : start + size] for start in range(0, count, size)],
        space=space,
        batch_size=batch_size,
        schedule=_make_schedule(settings, problem, batch_size, hardware.workers if limit else 0),
        work_limit=math.inf if is_bounded else work,
        selection=settings.selection or preset.selection,
        max_ensemble_size=settings.max_ensemble_size or preset.max_ensemble_size,
        footprint=footprint(size, count),
    )


def _count_affordable(
    sample: list[Member],
    problem: Problem,
    preset: Preset,
    hardware: Hardware,
    batch_size: int,
    work: float,
) -> int:
    """Return how many members can each have a fair trial in the first sixth of the budget."""
    n_steps = preset.rules.newton_schulz_steps
    step = fmean(
        costs.step_seconds(member, problem.layout, hardware.has_bfloat16, batch_size, n_steps)
        for member in sample
    )
    trial = step * min(max(problem.n_rows / batch_size, 100), 300)
    parameters = fmean(costs.count_parameters(member, problem.layout) for member in sample)
    count = int(min(work / 6 / trial, _GROUP_PARAMETERS / parameters, _MAX_MEMBERS))
    return max(count // 2 * 2, 2)


def fit_in_memory(
    footprint: Callable[[int, int], costs.Footprint],
    count: int,
    memory: int,
    is_open_ended: bool,
) -> tuple[int, int]:
    """Shrink the groups, and with them the number of members if that is ours to choose."""
    size, allowed = count, _MEMORY_SHARE * memory
    while footprint(size, count).total > allowed:
        if size > 1:
            size = size * 3 // 4
            count = size if is_open_ended else count
        else:
            raise MemoryError(
                f"This fit needs {footprint(1, count).total / 2**20:,.0f} MiB even with one member "
                f"at a time, but {allowed / 2**20:,.0f} MiB is free for it. Use fewer rows or "
                "columns, or lower n_members, or the space's width or d_embedding."
            )
    return size, count


def _make_schedule(settings: Settings, problem: Problem, batch_size: int, workers: int) -> Schedule:
    schedule = PRESETS[settings.preset].schedule(problem, batch_size)
    epoch = math.ceil(problem.n_rows / batch_size)
    if settings.patience is not None:
        schedule = replace(schedule, member_patience=Patience(settings.patience * epoch))
    if settings.ensemble_patience is not None:
        schedule = replace(schedule, ensemble_patience=Patience(settings.ensemble_patience * epoch))
    finalists = schedule.finalists and max(schedule.finalists, min(2 * workers, 16))
    return replace(
        schedule, max_steps=settings.max_steps or schedule.max_steps, finalists=finalists
    )
