"""An encoded table on the training device, its folds, and the batches that packs read from it."""

import copy
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from tabpack_core.base.table import Table
from tabpack_core.base.targets import Target


class Fold(NamedTuple):
    """The rows that one of each member's networks trains on, and those that it predicts."""

    train: np.ndarray
    shuffle: np.ndarray
    """The same rows in a random order."""
    target: Target
    """Of `train`, on a scale of its own."""
    held: np.ndarray
    unseen: Sequence[int]
    """The numeric inputs that are zero in this fold's view."""


class Batch(NamedTuple):
    """Each field is [networks, columns, rows]: with rows last, every pass runs along memory."""

    numeric: Tensor
    slots: Tensor
    levels: Tensor


class DeviceTable:
    def __init__(self, table: Table, device: str) -> None:
        self._transforms = table.transforms
        self.numeric, self.slots, self.levels = (torch.from_numpy(x).to(device) for x in table[1:])
        self._views: tuple[Tensor, Tensor] | None = None

    def __len__(self) -> int:
        return self.numeric.shape[1]

    def with_views(self, views: np.ndarray, places: np.ndarray) -> Self:
        """Return a table whose numeric inputs at `places` come from [folds, rows, places]."""
        table, device = copy.copy(self), self.numeric.device
        table._views = (
            torch.from_numpy(views).flatten(0, 1).to(device),
            torch.tensor(places, device=device),
        )
        return table

    def offsets(self, transforms: Sequence[str], folds: Sequence[int]) -> Tensor:
        """Return [2, networks, 1]: where each network's transform and fold start, for `batch`."""
        starts = [[self._transforms.index(name) for name in transforms], list(folds)]
        return torch.tensor(starts, device=self.numeric.device)[..., None] * len(self)

    def batch(self, rows: Tensor, offsets: Tensor) -> Batch:
        """Gather `rows`, which is [networks, rows], or [1, rows] if the networks share them."""
        numeric = _gather(self.numeric.flatten(0, 1), rows + offsets[0])
        if self._views is not None:
            numeric.index_copy_(1, self._views[1], _gather(self._views[0], rows + offsets[1]))
        return Batch(numeric, _gather(self.slots, rows), _gather(self.levels, rows))


def _gather(source: Tensor, rows: Tensor) -> Tensor:
    if not source.shape[1]:
        return source
    return source.index_select(0, rows.reshape(-1)).view(*rows.shape, -1).mT.contiguous()
