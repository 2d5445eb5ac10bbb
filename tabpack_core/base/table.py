"""Encoded rows, as a fit stores them and as a network reads them."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Layout:
    """The sizes of an encoded table and its target, which fix the shapes of a member."""

    n_numeric: int
    slot_counts: tuple[int, ...] = ()
    """The one-hot width of each column that has one."""
    level_counts: tuple[int, ...] = ()
    """The number of codes of each column whose levels can be embedded."""
    n_outputs: int = 1
    n_statistics: int = 0
    """How many of the numeric inputs are target statistics, of which each fold has its own."""
    n_contrasts: int = 0

    def row_bytes(self, n_transforms: int) -> int:
        categories = len(self.slot_counts) + 2 * len(self.level_counts)
        return 4 * (n_transforms * self.n_numeric + self.n_contrasts) + categories

    @cached_property
    def slot_starts(self) -> np.ndarray:
        return _starts(self.slot_counts)

    @cached_property
    def level_starts(self) -> np.ndarray:
        return _starts(self.level_counts)

    @cached_property
    def one_hot_slots(self) -> tuple[np.ndarray, np.ndarray]:
        """The column behind each one-hot input, and the slot that sets it."""
        columns = np.repeat(np.arange(len(self.slot_counts)), self.slot_counts)
        return columns, np.arange(1, len(columns) + 1)[:, None] - self.slot_starts[columns]


class Inputs(NamedTuple):
    """Each array is [columns, rows]. `numeric` has one for each transform.

    A row's slot in a column counts from 1, with 0 for none.
    """

    numeric: Arrays
    slots: np.ndarray
    levels: np.ndarray
    contrasts: np.ndarray
    shown: np.ndarray | None = None
    """0 for the numeric inputs that tell a later row's day, and else 1."""


class Table(NamedTuple):
    """`numeric` is [transforms, rows, columns] and the others [rows, columns], to gather rows."""

    transforms: tuple[str, ...]
    numeric: np.ndarray
    slots: np.ndarray
    levels: np.ndarray
    contrasts: np.ndarray


def _starts(counts: tuple[int, ...]) -> np.ndarray:
    return np.array([*accumulate(counts, initial=0)][:-1], np.int64)[:, None]
