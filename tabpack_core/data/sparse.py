"""A wide sparse matrix as a frame: its fullest columns as they are, and all of them as one bag."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray, ExtensionDtype
from scipy.sparse import csr_array, issparse

from tabpack_core.data.columns import Column, Source, read_numbers, split_columns
from tabpack_core.data.inputs import align_columns, as_frame, check_limits
from tabpack_core.data.levels import Category

# A matrix with fewer cells or columns, or more of them set, is read as its dense twin is.
_FEW_CELLS, _FEW_COLUMNS, _MOST_DENSITY = 5_000_000, 256, 0.2
# A column is also an input by itself if this share of the rows set it, while there is room.
_LEAST_DENSITY, _DENSE_CELLS, _DENSE_COLUMNS = 0.01, 20_000_000, (64, 256)
# Squares of these stay finite in float32.
_BOUND = 1e15


@dataclass(frozen=True, kw_only=True)
class Bag(Category):
    """The last column of the frame of a matrix that is `width` wide. Its words are columns.

    Their `order` is fullest first, and the frame's other columns are the first of them.
    """

    width: int
    order: list[int]
    sizes: list[float]
    """Each word's mean absolute value."""

    @classmethod
    def find(cls, matrix: csr_array) -> Self:
        n_rows, width = matrix.shape
        counts = np.bincount(matrix.indices, matrix.data != 0, width)
        # A column of one row would store that row's target.
        order = np.argsort(-counts, kind="stable")[: max((counts > 1).sum(), 1)]
        n_common = (counts >= max(_LEAST_DENSITY * n_rows, 2)).sum()
        n_full = (counts >= max(_MOST_DENSITY * n_rows, 2)).sum()  # Those take little more room.
        sizes = np.bincount(matrix.indices, np.abs(_finite(matrix.data)), width)[order] / n_rows
        position = int(max(n_full, min(n_common, np.clip(_DENSE_CELLS // n_rows, *_DENSE_COLUMNS))))
        own = {"width": width, "order": order.tolist(), "sizes": sizes.tolist()}
        return cls(position, "category", levels=[], n_one_hot=0, flags_missing=False, **own)

    @property
    def n_words(self) -> int:
        return len(self.order)

    @cached_property
    def places(self) -> np.ndarray:
        return np.array(self.order)

    def frame(self, matrix: csr_array) -> pd.DataFrame:
        frame = pd.DataFrame(matrix[:, self.places[: self.position]].toarray(), copy=False)
        frame[self.position] = pd.Series(BagArray(matrix, self), copy=False)
        return frame

    def codes(self, source: Source, rows: np.ndarray) -> np.ndarray:
        return np.zeros(len(rows), np.int16)

    def bags(self, source: Source, rows: np.ndarray) -> csr_array:
        own = source.values.matrix[rows][:, self.places]
        return csr_array((_finite(own.data), own.indices, own.indptr), own.shape)


class BagDtype(ExtensionDtype):
    name, type = "bag", csr_array

    @classmethod
    def construct_array_type(cls) -> Any:
        return BagArray


class BagArray(ExtensionArray):
    """The rows of a `matrix` as one column, with only as much of pandas' interface as we use."""

    dtype = BagDtype()

    def __init__(self, matrix: csr_array, bag: Bag) -> None:
        self.matrix, self.bag = matrix, bag

    def __len__(self) -> int:
        return int(self.matrix.shape[0])

    def __getitem__(self, rows: Any) -> "BagArray":
        return BagArray(self.matrix[rows], self.bag)

    def __array__(self, *_: Any, **options: Any) -> np.ndarray:
        raise TypeError("A bag has no dense form.")

    def take(self, indices: Any, **options: Any) -> "BagArray":
        return self[indices]

    def copy(self) -> Self:
        return self  # Nothing writes to it.


def read_training_table(X: Any) -> tuple[pd.DataFrame, list[str] | None, Bag | None]:
    """As `as_frame`, and with the bag of a table that stays sparse."""
    if _is_sparse(X) and X.shape[1] > _FEW_COLUMNS and X.shape[0] * X.shape[1] > _FEW_CELLS:
        check_limits(X.shape[1])
        matrix = _to_matrix(X)
        if matrix.count_nonzero() < _MOST_DENSITY * X.shape[0] * X.shape[1]:
            bag = Bag.find(matrix)
            return bag.frame(matrix), None if issparse(X) else as_frame(X)[1], bag
    return *as_frame(X), None


def read_table(X: Any, names: list[str] | None, n_columns: int, bag: Bag | None) -> pd.DataFrame:
    """As `align_columns`, for a training frame that may have a `bag`."""
    if bag is None:
        return align_columns(X, names, n_columns)
    if issparse(X) and X.shape[1:] == (bag.width,):
        return bag.frame(_to_matrix(X))
    return bag.frame(
        _to_matrix(align_columns(csr_array(X)[:1] if issparse(X) else X, names, bag.width))
    )


def original(X: pd.DataFrame) -> Any:
    """Return the matrix behind a frame that has a bag, and else the frame."""
    last = X.iloc[:, -1].array
    return last.matrix if isinstance(last, BagArray) else X


def find_bag(columns: Sequence[Column]) -> Bag | None:
    return next((column for column in columns if type(column) is Bag), None)


def _is_sparse(X: Any) -> bool:
    if isinstance(X, pd.DataFrame):
        fills = {getattr(dtype, "fill_value", None) for dtype in set(X.dtypes)}
        return fills == {0}
    return bool(issparse(X) and X.ndim == 2)


def _to_matrix(X: Any) -> csr_array:
    if isinstance(X, pd.DataFrame) and _is_sparse(X):
        X = X.astype(pd.SparseDtype(np.float64, 0)).sparse.to_coo()
    elif isinstance(X, pd.DataFrame):
        rows, number = np.arange(len(X)), Column(0, "number")
        X = np.column_stack([read_numbers(source, rows, number) for source in split_columns(X)])
    if X.dtype.kind == "c":
        raise ValueError("Complex data not supported: X.")
    if not (matrix := csr_array(X)).has_canonical_format:
        (matrix := matrix.copy()).sum_duplicates()
    return matrix


def _finite(values: np.ndarray) -> np.ndarray:
    """In a bag, a missing value counts as zero."""
    return np.nan_to_num(values.astype(np.float64).clip(-_BOUND, _BOUND)).astype(np.float32)
