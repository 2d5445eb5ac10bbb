"""What a member costs in time and memory, by arithmetic alone.

The rates are those of one server core. They only size a run: the clock decides when it stops.
"""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from tabpack_core.base.blocks import input_blocks
from tabpack_core.base.members import Member
from tabpack_core.base.network import member_shapes
from tabpack_core.base.resources import Hardware
from tabpack_core.base.settings import TrainingRules
from tabpack_core.base.table import Layout
from tabpack_core.planning.presets import Problem

# With and without bfloat16.
_FLOPS = {True: 430e9, False: 105e9}
SECONDS_PER_ENCODED_CELL = 60e-9
SECONDS_PER_STATISTIC_CELL = 100e-9
SECONDS_PER_SCORED_VALUE = 150e-9
# Not from the measured rate, because packs depend on these, and rounding on the packs.
_PACK_SECONDS, _IDLED_CORES = 300e-6, 200
# A CPU pack of about this many parameters stays in cache, yet spreads the cost of each call.
PACK_PARAMETERS = 1_000_000
# The code of torch's kernels, their caches and the workers' heaps.
_LIBRARY_BYTES = 60 * 2**20
# Each size of pack compiles bfloat16 kernels of its own, which the library keeps.
_KERNEL_BYTES = 9 * 2**20
# An accelerator evaluates in large chunks.
_EVALUATION_BYTES = 384 * 2**20


def speed(hardware: Hardware) -> float:
    """Return the core-seconds of work that `hardware` does in a second."""
    return hardware.cores if hardware.is_cpu else hardware.rate


def pack_seconds(hardware: Hardware) -> float:
    """Return the core-seconds of the calls in one pass over a pack, which idle a whole card."""
    return _PACK_SECONDS * (1 if hardware.is_cpu else _IDLED_CORES)


def count_parameters(member: Member, layout: Layout) -> int:
    return sum(map(math.prod, member_shapes(member, layout).values()))


def _count_inputs(member: Member, layout: Layout) -> int:
    return sum(input_blocks(member, layout).values())


def row_seconds(member: Member, layout: Layout, has_bfloat16: bool) -> float:
    """Return the core-seconds of one row's forward pass."""
    inputs, units = _count_inputs(member, layout), member.depth * member.width
    flops = 2 * member.width * (inputs + units - member.width + layout.n_outputs)
    blocks = sum(block.nanoseconds * size for block, size in input_blocks(member, layout).items())
    ends = layout.n_numeric + len(layout.slot_counts) + layout.n_outputs
    return flops / _FLOPS[has_bfloat16] + 1e-9 * (blocks + 0.3 * units + 2 * ends)


def step_seconds(
    member: Member, layout: Layout, has_bfloat16: bool, batch_size: int, rules: TrainingRules
) -> float:
    """Return the core-seconds of one training step."""
    short, long = sorted((member.width, _count_inputs(member, layout)))
    flops = 4 * short**2 * long + 2 * short**3 + 6 * member.width**3 * (member.depth - 1)
    count = rules.newton_schulz_steps / rules.muon_interval * (member.optimizer == "muon")
    passes = 2.6 * batch_size * row_seconds(member, layout, has_bfloat16)
    return (
        30e-6
        + passes
        + count * flops / _FLOPS[has_bfloat16]
        + 1.5e-9 * count_parameters(member, layout)
    )


class Footprint(NamedTuple):
    """Peak bytes, beyond the caller's frame, in the host's memory and on the training device."""

    host: int
    device: int
    table: int = 0
    """The part of the device's that is encoded on the host, and stays there too."""

    @property
    def total(self) -> int:
        return self.host + self.device

    def needs(self, hardware: Hardware) -> list[tuple[int, int, str]]:
        """Return, for each memory, the bytes that are needed, those that are free, and where."""
        if hardware.device_memory is None:
            return [(self.total, hardware.memory, "")]
        there = f" on {hardware.device}"
        return [
            (self.host + self.table, hardware.memory, ""),
            (self.device, hardware.device_memory, there),
        ]


def footprint(
    sample: Sequence[Member],
    problem: Problem,
    hardware: Hardware,
    batch_size: int,
    n_transforms: int,
    size: int,
    count: int,
) -> Footprint:
    """Return the peak of training `count` members like those in `sample`, `size` at a time."""
    layout, folds = problem.layout, problem.n_folds
    n_rows = problem.n_rows + problem.n_validation // folds
    parameters = folds * fmean(count_parameters(member, layout) for member in sample)
    activations = fmean(
        3 * _count_inputs(member, layout) + (member.depth + 2) * member.width for member in sample
    )
    # Weights, their average, gradients, two moments and a working copy; then the dropout noise.
    running = 24 * parameters + (2 if hardware.has_bfloat16 else 4) * folds * (251 * batch_size)
    # Only one pack a worker is in mid-step, or exists twice while it is regrouped.
    in_step = min(size, hardware.workers * math.ceil(PACK_PARAMETERS / parameters))
    scratch = 38 * parameters + folds * batch_size * (8 * activations + 6 * layout.n_outputs)
    views = folds * (20 + 4 * layout.n_statistics)
    table = n_rows * (layout.row_bytes(n_transforms) + views)
    device = table + size * running
    device += in_step * scratch if hardware.is_cpu else size * scratch + _EVALUATION_BYTES

    n_checkpoints = 2 * count + 1.5 * size
    device += n_checkpoints * min(4 * parameters, hardware.checkpoint_bytes)

    checkpoint = 4 * parameters + 8 * problem.n_validation * (layout.n_outputs + 1)
    n_columns = layout.n_numeric + len(layout.slot_counts)
    bookkeeping = n_rows * (48 + 24 * folds + 128 * len(layout.level_counts)) + 9000 * n_columns
    library = _LIBRARY_BYTES + min(in_step, 32) * _KERNEL_BYTES * hardware.has_bfloat16
    # The final networks, and their copies that predict for the calibration.
    served = min(12, 3 * count * folds) * 8 * parameters / folds
    host = library + bookkeeping + n_checkpoints * checkpoint + served
    return Footprint(int(host), int(device), int(table))
