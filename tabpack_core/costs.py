"""What a member costs in time and memory, by arithmetic alone.

The rates are those of one server core. They only size a run: the clock decides when it stops.
"""

import math

import torch

from tabpack_core.devices import Hardware
from tabpack_core.embeddings import Periodic
from tabpack_core.members import Member
from tabpack_core.parameters import input_blocks, member_shapes
from tabpack_core.table import Layout

_FLOPS = {torch.bfloat16: 430e9, torch.float32: 105e9}
SECONDS_PER_ENCODED_CELL = 60e-9
# A guess at how many cores an accelerator stands for.
_ACCELERATOR_CORES = 32


def speed(hardware: Hardware) -> float:
    """Return the core-seconds of work that `hardware` does in a second."""
    return hardware.cores if hardware.is_cpu else _ACCELERATOR_CORES


def count_parameters(member: Member, layout: Layout) -> int:
    return sum(map(math.prod, member_shapes(member, layout).values()))


def _count_inputs(member: Member, layout: Layout) -> int:
    return sum(input_blocks(member, layout).values())


def row_seconds(member: Member, layout: Layout, dtype: torch.dtype) -> float:
    """Return the core-seconds of one row's forward pass."""
    inputs, units = _count_inputs(member, layout), member.depth * member.width
    flops = 2 * member.width * (inputs + units - member.width + layout.n_outputs)
    values = 0.7 * Periodic.size(member, layout) + 0.3 * (inputs + units) + 2 * layout.n_outputs
    return flops / _FLOPS[dtype] + 1e-9 * (
        values + 2 * (layout.n_numeric + len(layout.slot_counts))
    )


def step_seconds(
    member: Member, layout: Layout, dtype: torch.dtype, batch_size: int, newton_schulz_steps: int
) -> float:
    """Return the core-seconds of one training step."""
    short, long = sorted((member.width, _count_inputs(member, layout)))
    flops = 4 * short**2 * long + 2 * short**3 + 6 * member.width**3 * (member.depth - 1)
    muon = newton_schulz_steps * flops / _FLOPS[dtype] if member.optimizer == "muon" else 0
    passes = 2.6 * batch_size * row_seconds(member, layout, dtype)
    return 50e-6 + passes + muon + 1.5e-9 * count_parameters(member, layout)


def state_bytes(member: Member, layout: Layout, batch_size: int) -> int:
    """Return what a running member holds: weights, optimizer state, snapshots and dropout noise."""
    return 34 * count_parameters(member, layout) + 4 * (member.width * batch_size + 2**15)


def scratch_bytes(member: Member, layout: Layout, batch_size: int) -> int:
    """Return what a member needs besides, while its pack takes a step or is regrouped."""
    values = 3 * _count_inputs(member, layout) + (member.depth + 2) * member.width
    return 24 * count_parameters(member, layout) + 4 * batch_size * (values + 3 * layout.n_outputs)
