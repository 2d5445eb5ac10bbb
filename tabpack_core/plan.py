"""From the table's shape, the hardware and the time limit to members, batch size and cohorts.

Pure functions: nothing here reads the clock or a row.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np
import torch

from tabpack_core import costs
from tabpack_core.devices import Hardware
from tabpack_core.members import Member, check_space, draw_members
from tabpack_core.presets import PRESETS, Job, Preset
from tabpack_core.schedule import Patience, Schedule
from tabpack_core.settings import Settings

_PAPER_MEMBERS = 64
# More members than this did not lower the test error, so the time is left to other models.
_MAX_MEMBERS = 32
_FINALISTS = 4
_MAX_EPOCHS = 500
_UNLIMITED_WORK = 200.0
_MEMORY_SHARE = 0.8
# Where the plan chooses a cohort's size, this holds its memory to about a gigabyte.
_COHORT_PARAMETERS = 12_000_000


@dataclass(frozen=True)
class Plan:
    """The members of a cohort train side by side. Short memory makes several, one after another."""

    cohorts: list[list[Member]]
    space: dict[str, Any]
    batch_size: int
    schedule: Schedule
    work_limit: float
    """Modelled core-seconds after which a fit with no time limit ends."""
    selection: str
    max_ensemble_size: int
    predict_seconds: float
    """The core-seconds that the finished ensemble may take to predict a row."""
    footprint: costs.Footprint


def plan_transforms(settings: Settings) -> list[str]:
    """Return the numeric transforms that some member may use."""
    drawn = (settings.space or {}).get("numeric_transform", PRESETS[settings.preset].transforms)
    listed = [member.get("numeric_transform") for member in settings.members or [{}]]
    return sorted({name for name in listed if name} | set(drawn if None in listed else ()))


def plan_rows(
    settings: Settings, hardware: Hardware, limit: float | None, n_columns: int, n_outputs: int
) -> tuple[float, float]:
    """Return the most training rows and validation rows that are worth encoding."""
    is_adaptive = PRESETS[settings.preset].is_adaptive
    validation = max(2000, min(50_000, 400_000 // n_outputs)) if is_adaptive else math.inf
    if limit is None:
        return math.inf, validation
    # Members would not get through more rows than a fifth of the limit can encode.
    training = (
        0.2 * limit * min(hardware.cores, 4) / (costs.SECONDS_PER_ENCODED_CELL * (n_columns + 4))
    )
    affordable = min(1500 * limit * costs.speed(hardware) / math.sqrt(n_outputs), training / 4)
    return max(training, 1000), min(validation, max(affordable, 500))


def make_plan(
    settings: Settings, job: Job, hardware: Hardware, limit: float | None, rng: np.random.Generator
) -> Plan:
    preset = PRESETS[settings.preset]
    # With no limit, the work depends on the table alone, so the cores do not change the members.
    work = _UNLIMITED_WORK * max(1, math.sqrt(job.n_rows / 50_000))
    if limit is not None:
        work = limit * costs.speed(hardware)
    capacity = work if hardware.dtype == torch.bfloat16 else work / 3
    chosen = settings.space or {}
    ranges = preset.space(job, capacity, has_embeddings=chosen.get("d_embedding") != [0])
    space = check_space({"numeric_transform": preset.transforms, **ranges}) | dict(chosen)
    batch_size = min(settings.batch_size or preset.batch_size(job), job.n_rows)

    def draw(count: int) -> list[Member]:
        return draw_members(space, count, rng)

    def complete(listed: Sequence[Mapping[str, Any]]) -> list[Member]:
        return [replace(m, **own) for m, own in zip(draw(len(listed)), listed, strict=True)]

    members = complete(settings.members or [])
    sample = members or draw(8)
    is_open_ended = preset.is_adaptive and not members and not settings.n_members
    size = count = len(members) or settings.n_members or _PAPER_MEMBERS
    if is_open_ended:
        size = count = _count_affordable(sample, job, preset, hardware, batch_size, work)

    n_transforms = len(plan_transforms(settings))
    footprint = partial(costs.footprint, sample, job, hardware, batch_size, n_transforms)
    size, count = _fit_in_memory(footprint, size, count, hardware.memory, is_open_ended)
    if not members and (openers := preset.openers(job)[: min(max(2, size // 2), size)]):
        # The other members are drawn, for tables unlike those that chose the openers.
        free = [{name: own[name] for name in own if name not in chosen} for own in openers]
        members = complete(free) + draw(size - len(free))
    while len(members) < count:
        members += draw(min(size, count - len(members)))

    ensemble_size = settings.max_ensemble_size or preset.max_ensemble_size
    row_seconds = fmean(costs.row_seconds(member, job.layout, torch.float32) for member in sample)
    finalists = max(_FINALISTS, min(2 * hardware.workers, 16) if limit else 0)
    is_bounded = limit or settings.max_steps or not preset.is_adaptive
    return Plan(
        cohorts=[members[start : start + size] for start in range(0, count, size)],
        space=space,
        batch_size=batch_size,
        schedule=_make_schedule(settings, job, batch_size, finalists),
        work_limit=math.inf if is_bounded else work,
        selection=settings.selection or preset.selection,
        max_ensemble_size=ensemble_size,
        predict_seconds=row_seconds * min(ensemble_size, 2 * count),
        footprint=footprint(size, count),
    )


def _count_affordable(
    sample: list[Member], job: Job, preset: Preset, hardware: Hardware, batch_size: int, work: float
) -> int:
    """Return how many members can each have a fair trial in the first sixth of the budget."""
    n_steps = len(preset.recipe.coefficients)
    step = fmean(
        costs.step_seconds(member, job.layout, hardware.dtype, batch_size, n_steps)
        for member in sample
    )
    trial = step * min(max(job.n_rows / batch_size, 100), 300)
    parameters = fmean(costs.count_parameters(member, job.layout) for member in sample)
    count = int(min(work / 6 / trial, _COHORT_PARAMETERS / parameters, _MAX_MEMBERS))
    return max(count // 2 * 2, 2)


def _fit_in_memory(
    footprint: Callable[[int, int], costs.Footprint],
    size: int,
    count: int,
    memory: int,
    is_open_ended: bool,
) -> tuple[int, int]:
    """Shrink the cohorts, and with them the number of members if that is ours to choose."""
    allowed = _MEMORY_SHARE * memory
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


def _make_schedule(settings: Settings, job: Job, batch_size: int, finalists: int) -> Schedule:
    preset, epoch = PRESETS[settings.preset], math.ceil(job.n_rows / batch_size)
    member, ensemble = preset.patiences(job, epoch)
    if settings.patience is not None:
        member = Patience(settings.patience * epoch)
    if settings.ensemble_patience is not None:
        ensemble = Patience(settings.ensemble_patience * epoch)
    if not preset.is_adaptive:
        return Schedule(epoch, 0, settings.max_steps or math.inf, member, ensemble, None)
    max_steps = settings.max_steps or _MAX_EPOCHS * (epoch + 1)
    # A validation row costs a fifth of a training row, so this holds evaluation to a tenth.
    interval = max(12, 2 * job.n_validation // batch_size)
    return Schedule(interval, 0.25, max_steps, member, ensemble, finalists)
