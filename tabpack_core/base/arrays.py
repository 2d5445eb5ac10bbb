"""Array operations for code that both predicts and is traced into ONNX.

Such code is plain NumPy, with two rules: it uses the result of every operation, even of one with
`out`, and it never branches on a value.
"""

from dataclasses import dataclass
from functools import cached_property, singledispatch
from typing import Any, Self

import numpy as np

_FEW_VALUES = 256


def take(table: np.ndarray, index: np.ndarray, axis: int = 0) -> np.ndarray:
    """`np.take` from a constant, which NumPy itself would not hand to a traced index."""
    return take_by(index, table, axis)


@singledispatch
def take_by(index: Any, table: np.ndarray, axis: int) -> Any:
    return table.take(index, axis)


@singledispatch
def sum_bags(bags: Any, table: np.ndarray) -> Any:
    """Return sparse [rows, words] `bags` times a [words, features] table, which may end early."""
    return (bags if bags.shape[1] == len(table) else bags[:, : len(table)]) @ table


def multiply(rows: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """`rows @ matrix`. A few rows go one by one, or BLAS would round each by its place."""
    if isinstance(rows, np.ndarray) and len(rows) <= 32:
        return (np.ascontiguousarray(rows)[:, None] @ matrix)[:, 0]
    return rows @ matrix


@dataclass(frozen=True)
class Runs:
    """Sorted runs of `values`, one after another, of which none is empty."""

    values: np.ndarray
    counts: np.ndarray

    @cached_property
    def starts(self) -> np.ndarray:
        return (self.counts.cumsum(dtype=np.int64) - self.counts)[:, None]

    @cached_property
    def _halves(self) -> list[np.ndarray]:
        halves, left = [], self.counts[:, None]
        while (half := left // 2).any():
            halves.append(half)
            left = left - half
        return halves

    def find(self, x: np.ndarray) -> np.ndarray:
        """For [runs, rows], return where each run's last value up to `x` is, or else its first.

        A bisection of all runs at once. With no branch to mispredict, it beats `searchsorted`.
        """
        index = self.starts + (x < x)  # Zeros of its shape.
        for half in self._halves:
            index += (take(self.values, index + half) <= x) * half
        return index


@dataclass(frozen=True)
class Curves(Runs):
    """A piecewise linear function for each run of knots. It is flat beyond its ends."""

    heights: np.ndarray

    @classmethod
    def of(cls, curves: list[tuple[np.ndarray, np.ndarray]]) -> Self:
        knots, heights = (np.concatenate([[], *(curve[i] for curve in curves)]) for i in (0, 1))
        return cls(knots, np.array([len(curve[0]) for curve in curves], np.int64), heights)

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        return cls(
            *map(
                np.concatenate, zip(*((p.values, p.counts, p.heights) for p in parts), strict=True)
            )
        )

    @cached_property
    def _slopes(self) -> np.ndarray:
        with np.errstate(all="ignore"):  # Tied knots leave no segment to land on.
            slopes = np.nan_to_num(np.diff(self.heights, append=0) / np.diff(self.values, append=0))
        slopes[self.counts.cumsum() - 1] = 0
        return slopes

    @cached_property
    def _keys(self) -> np.ndarray:
        return _pairs(np.arange(len(self.counts)).repeat(self.counts), self.values)

    def find(self, x: np.ndarray) -> np.ndarray:
        """For a few values, one search of all runs costs less than the bisection's calls."""
        if not isinstance(x, np.ndarray) or x.size > _FEW_VALUES:
            return super().find(x)
        wanted = _pairs(np.arange(len(self.counts))[:, None], np.fmax(x, -np.inf))
        return np.maximum(self._keys.searchsorted(wanted, "right") - 1, self.starts)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        index = self.find(x)
        run = np.maximum(x - take(self.values, index), 0.0)
        return take(self._slopes, index) * run + take(self.heights, index)


def _pairs(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return complex numbers, which sort by their `first` part and then by their `second`."""
    pairs = np.empty(np.broadcast(first, second).shape, complex)
    pairs.real, pairs.imag = first, second
    return pairs
