"""From the table's shape, the hardware and the time limit to members, batch size and cohorts.

Pure functions: nothing here reads the clock or a row.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from statistics import fmean
from typing import Any

import numpy as np
import torch

from tabpack_core import costs
from tabpack_core.devices import Hardware
from tabpack_core.members import Member, check_space, draw_members
from tabpack_core.parameters import input_blocks
from tabpack_core.presets import PRESETS, Job
from tabpack_core.schedule import Patience, Schedule
from tabpack_core.settings import Settings
from tabpack_core.table import Layout

_PAPER_MEMBERS = 64
_COHORT = 32
_FINALISTS = 4
# Packs take at most this much unless the preset asks for its members whatever they cost.
_ADAPTIVE_MEMORY = 2**30
# A CPU pack of about this many parameters stays in cache, yet spreads the cost of each call.
_PACK_PARAMETERS = 500_000


@dataclass(frozen=True)
class Plan:
    """Cohorts train one after another; the members of one train side by side."""

    cohorts: list[list[Member]]
    space: dict[str, Any]
    batch_size: int
    schedule: Schedule
    work_limit: float
    """Modelled core-seconds after which a fit with no time limit ends."""
    is_open_ended: bool
    """Whether later cohorts are skipped once one has not helped."""
    selection: str
    max_ensemble_size: int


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
    settings: Settings,
    layout: Layout,
    hardware: Hardware,
    limit: float | None,
    n_rows: int,
    n_validation: int,
    is_regression: bool,
    rng: np.random.Generator,
) -> Plan:
    preset = PRESETS[settings.preset]
    # With no limit, the work depends on the table alone, so the cores do not change the result.
    unlimited_work = 200 * max(1, math.sqrt(n_rows / 50_000))
    work = unlimited_work if limit is None else limit * costs.speed(hardware)
    job = Job(layout, n_rows, is_regression, work * (1 if hardware.dtype == torch.bfloat16 else 1 / 3))
    chosen = settings.space or {}
    ranges = preset.space(job, has_embeddings=chosen.get("d_embedding") != [0])
    space = check_space({"numeric_transform": preset.transforms, **ranges}) | dict(chosen)
    batch_size = min(settings.batch_size or preset.batch_size(job), n_rows)
    epoch = math.ceil(n_rows / batch_size)

    def draw(count: int) -> list[Member]:
        return draw_members(space, count, rng, stratified=preset.is_adaptive)

    listed = settings.members or []
    sample = [replace(m, **own) for m, own in zip(draw(len(listed)), listed, strict=True)] or draw(
        8
    )
    n_steps = len(preset.recipe.coefficients)
    step = fmean(costs.step_seconds(m, layout, hardware.dtype, batch_size, n_steps) for m in sample)
    size, count = _PAPER_MEMBERS, len(listed) or settings.n_members
    finalists = max(_FINALISTS, min(2 * hardware.workers, 16) if limit else 0)
    if preset.is_adaptive:
        # Each member should get a fair trial in the first sixth of the budget.
        trial = step * min(max(100, epoch), 300)
        size = int(min(max(work / 6 / trial // 2 * 2, 2), _COHORT))
    is_open_ended = preset.is_adaptive and not count
    count = count or (size * (4 if limit and size == _COHORT else 1) if is_open_ended else size)
    room = _count_room(sample, layout, hardware, batch_size, count, preset.is_adaptive)
    if is_open_ended and room < size:
        count = room
    size = min(size if is_open_ended else count, room)
    members = sample if listed else []
    while len(members) < count:
        members += draw(min(size, count - len(members)))

    patiences = [
        default if epochs is None else Patience(epochs * epoch)
        for default, epochs in zip(
            preset.patiences(epoch), (settings.patience, settings.ensemble_patience), strict=True
        )
    ]
    max_steps = settings.max_steps or math.inf
    if preset.is_adaptive:
        # A validation row costs a fifth of a training row, so this holds evaluation to a tenth.
        interval = max(8, 2 * n_validation // batch_size)
        schedule = Schedule(interval, 0.2, max_steps, patiences[0], patiences[1], finalists)
    else:
        schedule = Schedule(epoch, 0, max_steps, patiences[0], patiences[1], None)
    is_bounded = limit is not None or settings.max_steps or not preset.is_adaptive
    return Plan(
        cohorts=[members[start : start + size] for start in range(0, count, size)],
        space=space,
        batch_size=batch_size,
        schedule=schedule,
        work_limit=math.inf if is_bounded else work,
        is_open_ended=is_open_ended,
        selection=settings.selection or preset.selection,
        max_ensemble_size=settings.max_ensemble_size or preset.max_ensemble_size,
    )


def _count_room(
    sample: list[Member],
    layout: Layout,
    hardware: Hardware,
    batch_size: int,
    count: int,
    is_adaptive: bool,
) -> int:
    """Return how many members fit in memory at once."""
    each = max(
        costs.state_bytes(m, layout, batch_size) + costs.scratch_bytes(m, layout, batch_size)
        for m in sample
    )
    available = 0.7 * hardware.memory
    if each > available:
        raise MemoryError(
            f"One member needs {each / 2**20:,.0f} MiB, but {available / 2**20:,.0f} MiB is free "
            "for it. Use fewer columns, or lower batch_size or the space's width or d_embedding."
        )
    return max(1, int(min(available, _ADAPTIVE_MEMORY if is_adaptive else math.inf) // each))


def partition(
    members: Sequence[Member], seconds: Sequence[float], layout: Layout, hardware: Hardware
) -> list[list[list[int]]]:
    """Return each worker's packs, as indices of members. Grouping does not change the maths.

    A CPU gets small packs of one shape, so that nothing is padded. An accelerator gets as few
    packs as it can. Workers take neighbouring members, in shares of about equal cost.
    """

    def kind(index: int) -> tuple[Any, ...]:
        return pack_kind(members[index], layout, padded=not hardware.is_cpu)

    order = sorted(range(len(members)), key=kind)
    # Mixing depths within a share lets any cut through the order balance the workers.
    ends = np.cumsum([seconds[index] for index in order])
    middles = ends - np.diff(ends, prepend=0) / 2
    owners = (middles / ends[-1] * hardware.workers).astype(int)
    shares: list[list[list[int]]] = []
    for _, share in groupby(zip(owners, order, strict=True), key=lambda pair: pair[0]):
        shares.append([])
        for _, group in groupby((index for _, index in share), key=kind):
            indices = sorted(group, key=lambda index: -members[index].depth)
            parameters = sum(costs.count_parameters(members[index], layout) for index in indices)
            pieces = math.ceil(parameters / _PACK_PARAMETERS) if hardware.is_cpu else 1
            shares[-1] += [p.tolist() for p in np.array_split(indices, min(pieces, len(indices)))]
    return shares


def pack_kind(member: Member, layout: Layout, *, padded: bool) -> tuple[Any, ...]:
    """Return what members must have in common to share a pack."""
    shape = [(block.name, size) for block, size in input_blocks(member, layout).items()]
    return member.activation, member.optimizer, *(() if padded else (member.width, *shape))
