"""Each network's batch order and dropout masks.

Both depend only on the member's seed and the step, so regrouping members changes nothing.
"""

import math
from collections.abc import Sequence
from itertools import cycle

import numpy as np
import torch
from torch import Tensor

from tabpack_core.base.members import Member


def batch_rows(
    seeds: Sequence[int], shuffles: Tensor, sizes: Sequence[int], start: int, stop: int
) -> Tensor:
    """Return [networks, positions `start` to `stop`] of the endless sequences of epochs.

    The networks take the folds in turn, whose `shuffles` are padded beyond their `sizes`. An epoch
    walks a shuffle with a stride of its own, which visits every row once with no stored order.
    """
    count, device = max((stop - 1) // n - start // n + 1 for n in sizes), shuffles.device
    walks = [
        _walk(seed, epoch, n)
        for seed, n in zip(seeds, cycle(sizes))
        for epoch in range(start // n, start // n + count)
    ]
    strides, firsts = torch.tensor(walks, device=device).T.reshape(2, -1, len(sizes), count)
    n, positions = torch.tensor(sizes, device=device)[:, None], torch.arange(start, stop).to(device)
    epochs = (positions // n - start // n).expand(len(strides), -1, -1)
    places = firsts.gather(2, epochs).addcmul_(strides.gather(2, epochs), positions).fmod_(n)
    return shuffles.expand(len(places), -1, -1).gather(2, places).flatten(0, 1)


def _walk(seed: int, epoch: int, n: int) -> tuple[int, int]:
    stride, first = divmod(_mix(seed, epoch) % n**2, n)
    while math.gcd(stride, n) != 1:
        stride += 1
    return stride, first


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
        self._width, self._depth = max(m.width for m in members), max(m.depth for m in members)
        places = np.nonzero(np.arange(self._depth)[:, None] < [m.depth for m in members])
        self._layers, owners = torch.tensor(np.array(places), device=device)
        self._starts = owners[:, None] * self._ROWS
        is_dropped = np.zeros((len(members), self._ROWS, batch_size), bool)
        for own, member in zip(is_dropped, members, strict=True):
            if member.dropout:
                draws = np.random.default_rng([member.seed, 1]).random(own.shape, np.float32)
                np.less(draws, member.dropout, out=own)
        rates = torch.tensor([[[m.dropout]] for m in members], dtype=torch.float32, device=device)
        kept = ((math.inf if ceilings else 1) / (1 - rates)).to(dtype)
        self._noise = torch.where(torch.from_numpy(is_dropped).to(device), 0, kept)

    def draw(self, turns: Sequence[int]) -> Tensor:
        """Return [turns, each layer's members, units] picks: a walk with a stride of its own."""
        mixed = np.array([[_mix(turn, at) >> 1 for at in range(self._depth)] for turn in turns])
        first, stride = divmod(mixed[..., None], self._ROWS - 1)
        walks = torch.from_numpy((first + (stride + 1) * np.arange(self._width)) % self._ROWS)
        return walks.to(self._noise.device).index_select(1, self._layers).add_(self._starts)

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
