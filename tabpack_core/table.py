"""An encoded table, and the batches that packs read from it."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class Layout:
    """The sizes of an encoded table and its target, which fix the shapes of a member."""

    n_numeric: int
    slot_counts: tuple[int, ...] = ()
    """The one-hot width of each column that has one."""
    level_counts: tuple[int, ...] = ()
    """The number of codes of each column whose levels can be embedded."""
    n_outputs: int = 1

    def row_bytes(self, n_transforms: int) -> int:
        categories = len(self.slot_counts) + 2 * len(self.level_counts)
        return 4 * n_transforms * self.n_numeric + categories


class Batch(NamedTuple):
    """Each field is [members, columns, rows]: with rows last, every pass runs along memory."""

    numeric: Tensor
    slots: Tensor
    levels: Tensor


@dataclass(frozen=True)
class Table:
    """Encoded rows. `numeric` is [transforms, rows, columns]; the others are [rows, columns]."""

    transforms: tuple[str, ...]
    numeric: Tensor
    slots: Tensor
    levels: Tensor

    def __len__(self) -> int:
        return self.numeric.shape[1]

    def to(self, device: torch.device) -> Self:
        return replace(
            self,
            numeric=self.numeric.to(device),
            slots=self.slots.to(device),
            levels=self.levels.to(device),
        )

    def offsets(self, transforms: list[str]) -> Tensor:
        """Return [members, 1]: where each member's numeric transform starts, for `batch`."""
        starts = [[self.transforms.index(name) * len(self)] for name in transforms]
        return torch.from_numpy(np.array(starts, np.int64)).to(self.numeric.device)

    def batch(self, rows: Tensor, offsets: Tensor) -> Batch:
        """Gather `rows`, which is [members, rows], or [1, rows] if the members share them."""
        numeric = _gather(self.numeric.flatten(0, 1), rows + offsets)
        return Batch(numeric, _gather(self.slots, rows), _gather(self.levels, rows))


def _gather(source: Tensor, rows: Tensor) -> Tensor:
    if not source.shape[1]:
        return source
    return source.index_select(0, rows.reshape(-1)).view(*rows.shape, -1).mT.contiguous()
