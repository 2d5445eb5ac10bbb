"""Each member's batch order and dropout masks.

Both depend only on the member's seed and the step, so regrouping members changes nothing.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from tabpack_core.base.members import Member


def batch_rows(seed: int, shuffle: np.ndarray, start: int, stop: int) -> np.ndarray:
    """Return positions `start` to `stop` of a member's endless sequence of epochs.

    An epoch walks the shared `shuffle` of the rows with a stride of its own. That visits every
    row once, without storing an order for each member.
    """
    n, pieces = len(shuffle), []
    for epoch in range(start // n, (stop - 1) // n + 1):
        stride, first = divmod(_mix(seed, epoch) % n**2, n)
        while math.gcd(stride, n) != 1:
            stride += 1
        positions = np.arange(max(start - epoch * n, 0), min(stop - epoch * n, n), dtype=np.int64)
        pieces.append((positions * stride + first) % n)
    return shuffle[np.concatenate(pieces)]


class DropoutMasks:
    """Masks that are moving windows on each member's own noise.

    Fresh random numbers for every step would cost more than the layer's matmuls.
    """

    _SHIFTS = 2**15

    def __init__(
        self, members: Sequence[Member], batch_size: int, device: str, dtype: torch.dtype
    ) -> None:
        self._shape = (max(member.width for member in members), batch_size)
        size = math.prod(self._shape) + self._SHIFTS
        self._noise = torch.ones(len(members), size, device=device, dtype=dtype)
        for noise, member in zip(self._noise, members, strict=True):
            if member.dropout:
                draws = np.random.default_rng([member.seed, 1]).random(size, np.float32)
                noise.copy_(torch.from_numpy(draws >= member.dropout)).div_(1 - member.dropout)

    def at(self, step: int, layer_sizes: Sequence[int]) -> list[Tensor]:
        """Return a [members, units, rows] mask for each layer."""
        strides = (self._noise.shape[1], self._shape[1], 1)
        return [
            self._noise.as_strided((size, *self._shape), strides, _mix(step, layer) % self._SHIFTS)
            for layer, size in enumerate(layer_sizes)
        ]


def _mix(first: int, second: int) -> int:
    """Hash two integers to 64 well-mixed bits, with SplitMix64's multipliers."""
    value = (first << 32) + second + 0x9E3779B97F4A7C15
    for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        value = ((value ^ (value >> 30)) * multiplier) % 2**64
    return value ^ (value >> 31)
