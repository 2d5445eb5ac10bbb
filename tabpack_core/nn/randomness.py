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
    """Masks whose rows are picked from each member's own noise.

    Fresh random numbers for every step would cost more than the layer's matmuls. A kept unit's
    mask is its scale or, if the masks are `ceilings`, infinite.
    """

    _ROWS = 251

    def __init__(
        self,
        members: Sequence[Member],
        batch_size: int,
        device: str,
        dtype: torch.dtype,
        *,
        ceilings: bool = False,
    ) -> None:
        self._width = max(member.width for member in members)
        depths = np.array([member.depth for member in members])
        self._layers, owners = np.nonzero(np.arange(depths.max())[:, None] < depths)
        self._starts = owners[:, None] * self._ROWS
        self._noise = torch.ones(len(members), self._ROWS, batch_size, device=device, dtype=dtype)
        for noise, member in zip(self._noise, members, strict=True):
            kept = np.float32(np.inf if ceilings else 1 / (1 - member.dropout))
            if member.dropout:
                draws = np.random.default_rng([member.seed, 1]).random(noise.shape, np.float32)
                noise.copy_(torch.from_numpy(np.where(draws < member.dropout, 0, kept)))
            else:
                noise.fill_(float(kept))

    def draw(self, turns: Sequence[int]) -> np.ndarray:
        """Return [turns, each layer's members, units] picks: a walk with a stride of its own."""
        layers = range(self._layers[-1] + 1)
        mixed = np.array([[_mix(turn, layer) >> 1 for layer in layers] for turn in turns])
        first, stride = divmod(mixed[..., None], self._ROWS - 1)
        walks = (first + (stride + 1) * np.arange(self._width)) % self._ROWS
        return np.asarray(walks[:, self._layers] + self._starts)

    def write(self, picks: Tensor, out: Tensor | None = None) -> Tensor:
        """Return one turn's masks, in `out` if given."""
        out = self._noise.new_empty(*picks.shape, self._noise.shape[2]) if out is None else out
        torch.index_select(self._noise.flatten(0, 1), 0, picks.flatten(), out=out.flatten(0, 1))
        return out


def _mix(first: int, second: int) -> int:
    """Hash two integers to 64 well-mixed bits, with SplitMix64's multipliers."""
    value = (first << 32) + second + 0x9E3779B97F4A7C15
    for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        value = ((value ^ (value >> 30)) * multiplier) % 2**64
    return value ^ (value >> 31)
