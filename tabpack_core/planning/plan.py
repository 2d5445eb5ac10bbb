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
from tabpack_core.base.members import KINDS, Member, check_space
from tabpack_core.base.resources import Hardware
from tabpack_core.base.settings import Settings
from tabpack_core.data.encoding import EncodingRules
from tabpack_core.planning import costs
from tabpack_core.planning.breeding import VARIED, Breeding
from tabpack_core.planning.presets import PRESETS, Problem
from tabpack_core.planning.sampling import draw_members
from tabpack_core.planning.schedule import Patience, Schedule

# More drawn members than this did not lower the test error. Variants of the best ones do, in
# generations that are smaller than the first by the factor `_BROOD`.
_MAX_MEMBERS, _GENERATIONS, _BROOD = 32, 3, 3
_UNLIMITED_WORK = 200.0
_MEMORY_SHARE = 0.8
_MAX_CONTRAST_CELLS = 10_000_000
# Where the plan chooses a group's size, this holds its memory to about a gigabyte.
GROUP_PARAMETERS = 12_000_000


@dataclass(frozen=True)
class Plan:
    """The members of a group train side by side. Short memory makes several, one after another."""

    groups: list[list[Member]]
    breeding: Breeding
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


def plan_encoding(settings: Settings, n_rows: int, limit: float | None) -> EncodingRules:
    """Return the preset's rules, with the contrasts that some member may use and time affords."""
    preset = PRESETS[settings.preset]
    drawn = max(
        (settings.space or {}).get("contrasts", [preset.contrasts * (not settings.members)])
    )
    wanted = max(member.get("contrasts", drawn) for member in settings.members or [{}])
    cells = min(
        _MAX_CONTRAST_CELLS, allowance("encoding", limit) / 4 / costs.SECONDS_PER_ENCODED_CELL
    )
    return replace(preset.encoding, max_contrasts=min(wanted, int(cells / n_rows)))


def plan_rows(
    settings: Settings,
    hardware: Hardware,
    limit: float | None,
    n_columns: int,
    n_outputs: int,
    extra_seconds: float = 0.0,
) -> tuple[float, float]:
    """Return the most training rows and validation rows that are worth encoding.

    `extra_seconds` is what one row takes besides: for its text and objects, and its statistics.
    """
    validation = PRESETS[settings.preset].max_validation_rows
    if validation < math.inf:
        validation = max(2000, min(validation, 400_000 // n_outputs))
    if limit is None:
        return math.inf, validation
    # Members would not get through more rows than this can encode.
    row_seconds = costs.SECONDS_PER_ENCODED_CELL * (n_columns + 4) / min(hardware.cores, 4)
    training = allowance("encoding", limit) / (row_seconds + extra_seconds)
    affordable = min(1500 * limit * costs.speed(hardware) / math.sqrt(n_outputs), training / 4)
    return max(training, 200), min(validation, max(affordable, min(training / 2, 500), 50))


class Sizing:
    """The budget, the ranges and the batch size, which come before the members.

    The ranges suit a `capacity` in core-seconds for each fold, which the budget gives by default.
    """

    def __init__(
        self,
        settings: Settings,
        problem: Problem,
        hardware: Hardware,
        limit: float | None,
        capacity: float = 0,
    ) -> None:
        self._settings, self._problem, self._hardware = settings, problem, hardware
        self._preset = preset = PRESETS[settings.preset]
        # With no limit, the work depends on the table alone, so cores do not change the members.
        self.work = _UNLIMITED_WORK * max(1, math.sqrt(problem.n_rows / 50_000))
        if limit is not None:
            self.work = limit * costs.speed(hardware)
        capacity = capacity or self.work / (1 if hardware.has_bfloat16 else 3) / problem.n_folds
        chosen = settings.space or {}
        ranges = preset.space(problem, capacity, chosen.get("d_embedding") != [0])
        self.space = check_space({"numeric_transform": preset.transforms, **ranges}) | dict(chosen)
        usual = max(size for rows, size in preset.batch_sizes.items() if problem.n_rows >= rows)
        self.batch_size = min(settings.batch_size or usual, problem.n_rows)

    def draw(self, count: int, rng: np.random.Generator) -> list[Member]:
        return draw_members(self.space, count, rng)

    def listed(
        self, rng: np.random.Generator, given: Sequence[Mapping[str, Any]] = ()
    ) -> list[Member]:
        """Return the `given` members, or else the user's, with all that they leave out drawn."""
        plain = {name: 0 for name in KINDS if name not in (self._settings.space or {})}
        given = given or [plain | dict(own) for own in self._settings.members or []]
        return [replace(m, **own) for m, own in zip(self.draw(len(given), rng), given, strict=True)]

    def step_seconds(self, sample: Sequence[Member]) -> float:
        """Return the mean core-seconds of one network's step."""
        sizes = self._problem.layout, self._hardware.has_bfloat16, self.batch_size
        return fmean(costs.step_seconds(member, *sizes, self._preset.rules) for member in sample)

    def count_affordable(self, sample: Sequence[Member]) -> int:
        """Return how many members can each have a fair trial in the first part of the budget."""
        problem = self._problem
        steps = min(max(problem.n_rows / self.batch_size, 100), 300)
        trial = problem.n_folds * steps * self.step_seconds(sample)
        parameters = problem.n_folds * fmean(
            costs.count_parameters(m, problem.layout) for m in sample
        )
        share = 1 / 5 if problem.n_folds > 1 else 1 / 6
        count = int(min(share * self.work / trial, GROUP_PARAMETERS / parameters, _MAX_MEMBERS))
        return max(count // 2 * 2, 2)


def make_plan(
    settings: Settings,
    problem: Problem,
    hardware: Hardware,
    limit: float | None,
    rng: np.random.Generator,
) -> Plan:
    preset, sizing = PRESETS[settings.preset], Sizing(settings, problem, hardware, limit)
    members, batch_size = sizing.listed(rng), sizing.batch_size
    sample = members or sizing.draw(8, rng)
    count = len(members) or settings.n_members or preset.n_members or 0
    if is_open_ended := not count:
        count = sizing.count_affordable(sample)
    if not members:
        # The other members are drawn, for tables unlike those that chose the first.
        first = preset.first_members(problem)[: min(max(4, count // 2), count)]
        free = [{k: own[k] for k in own if k not in (settings.space or {})} for own in first]
        members = (sizing.listed(rng, free) if free else []) + sizing.draw(count - len(free), rng)
    # Only now, so that free memory has no say in who the members are.
    n_transforms = len(plan_transforms(settings))
    footprint = partial(costs.footprint, sample, problem, hardware, batch_size, n_transforms)
    generations = _GENERATIONS if limit and is_open_ended else 0

    def with_children(size: int, count: int) -> costs.Footprint:
        return footprint(size, count + generations * (size // _BROOD))

    size, count = _fit_in_memory(with_children, count, hardware, is_open_ended)

    varied = tuple(name for name in VARIED if name not in (settings.space or {}))
    is_bounded = limit or settings.max_steps or not preset.bounds_work
    return Plan(
        groups=[members[:count][start : start + size] for start in range(0, count, size)],
        breeding=Breeding(generations, size // _BROOD, varied),
        space=sizing.space,
        batch_size=batch_size,
        schedule=_make_schedule(settings, problem, batch_size, hardware.workers if limit else 0),
        work_limit=math.inf if is_bounded else sizing.work,
        selection=settings.selection or preset.selection,
        max_ensemble_size=settings.max_ensemble_size or preset.max_ensemble_size,
        footprint=with_children(size, count),
    )


def plan_refit(
    members: Sequence[Member], problem: Problem, hardware: Hardware, batch_size: int
) -> int:
    """Return how many of the `members` can train at once."""
    n_transforms = len({member.numeric_transform for member in members})
    footprint = partial(costs.footprint, members, problem, hardware, batch_size, n_transforms)
    return _fit_in_memory(footprint, len(set(members)), hardware, is_open_ended=False)[0]


def _fit_in_memory(
    footprint: Callable[[int, int], costs.Footprint],
    count: int,
    hardware: Hardware,
    is_open_ended: bool,
) -> tuple[int, int]:
    """Shrink the groups, and with them the number of members if that is ours to choose."""
    size = count
    while short := [
        n for n in footprint(size, count).needs(hardware) if n[0] > _MEMORY_SHARE * n[1]
    ]:
        if size == 1:
            needed, free, where = short[0]
            raise MemoryError(
                f"This fit needs {needed / 2**20:,.0f} MiB{where} even with one member at a time, "
                f"but {_MEMORY_SHARE * free / 2**20:,.0f} MiB is free for it. Use fewer rows or "
                "columns, or lower n_members, or the space's width or d_embedding."
            )
        size = size * 3 // 4
        count = size if is_open_ended else count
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
