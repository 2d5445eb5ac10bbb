"""An encoded table on the training device, its folds, and the batches that packs read from it."""

import copy
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from tabpack_core.base.members import Member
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
    contrasts: tuple[Tensor, Tensor]
    """The table's, and the rows to `gather`, which only some packs do."""


class DeviceTable:
    def __init__(self, table: Table, device: str) -> None:
        self._transforms = table.transforms
        self.numeric, self.slots, self.levels, self.contrasts = (
            torch.from_numpy(x).to(device) for x in table[1:]
        )
        self._views: tuple[Tensor, Tensor] | None = None
        self._dates: tuple[Tensor, Tensor] | None = None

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

    def with_dates(self, telling: np.ndarray, is_later: np.ndarray) -> Self:
        """Return a table that can hide which day it is, and knows each fold's later rows.

        `telling` is [numeric inputs, times], and `is_later` [folds, rows, times].
        """
        table, device = copy.copy(self), self.numeric.device
        table._dates = (
            torch.from_numpy(telling).to(device),
            torch.from_numpy(np.pad(is_later, [(1, 0), (0, 0), (0, 0)])).flatten(0, 1).to(device),
        )
        return table

    def hiding(self, batch_size: int) -> Tensor | None:
        """Return the [times, rows] that a training batch hides, to learn to do without them."""
        if self._dates is None:
            return None
        shares = np.random.default_rng(0).random((self._dates[0].shape[1], batch_size))
        # Times mostly grow late together, but a date of birth never does.
        is_hidden = (np.arange(batch_size) % 3 == 1) ^ (shares < 0.1) * (len(shares) > 1)
        return torch.from_numpy(is_hidden).to(self.numeric.device)

    def offsets(self, members: Sequence[Member], folds: Sequence[int]) -> Tensor:
        """Return [3, networks, 1]: where each one's transform, fold and later rows start."""
        transforms = [self._transforms.index(member.numeric_transform) for member in members]
        later = [0 if m.holds else 1 + fold for m, fold in zip(members, folds, strict=True)]
        starts = [transforms, list(folds), later]
        return torch.tensor(starts, device=self.numeric.device)[..., None] * len(self)

    def batch(self, rows: Tensor, places: Tensor, hiding: Tensor | None = None) -> Batch:
        """Gather `rows`, which is [networks, rows], or [1, rows] if the networks share them.

        Their `places` are the rows plus the `offsets`.
        """
        numeric = gather(self.numeric.flatten(0, 1), places[0])
        if self._views is not None:
            numeric.index_copy_(1, self._views[1], gather(self._views[0], places[1]))
        if self._dates is not None:
            telling, is_later = self._dates
            is_hidden = gather(is_later, places[2]) if hiding is None else hiding
            numeric.addcmul_(numeric, (telling @ is_hidden.float()).clamp_(max=1), value=-1)
        categories = gather(self.slots, rows), gather(self.levels, rows)
        return Batch(numeric, *categories, (self.contrasts, rows))


def gather(source: Tensor, rows: Tensor) -> Tensor:
    if not source.shape[1]:
        return source
    return source.index_select(0, rows.reshape(-1)).view(*rows.shape, -1).mT.contiguous()
