"""Reading a frame's rows as the training columns' numbers and level codes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from tabpack_core.data.columns import Column, read_numbers, split_columns
from tabpack_core.data.kinds import find_spelling
from tabpack_core.data.levels import Category


class Raw(NamedTuple):
    """[columns, rows] float64 `numbers`, with NaN for what is missing, and level `codes`.

    Each column of free text also has sparse [rows, words] `bags`.
    """

    numbers: np.ndarray
    codes: np.ndarray
    bags: Sequence[Any] = ()

    @property
    def values(self) -> np.ndarray:
        """The numbers, and below them the codes."""
        return np.vstack([self.numbers, self.codes])

    @classmethod
    def split(cls, values: np.ndarray, n_numbers: int, bags: list[Any]) -> Self:
        return cls(values[:n_numbers], values[n_numbers:].astype(np.int64), bags)

    def rows(self, rows: slice | np.ndarray) -> "Raw":
        return Raw(self.numbers[:, rows], self.codes[:, rows], [own[rows] for own in self.bags])

    @classmethod
    def stack(
        cls, numbers: list[np.ndarray], codes: list[np.ndarray], bags: list[Any], n_rows: int
    ) -> Self:
        return cls(
            np.array(numbers, np.float64).reshape(len(numbers), n_rows),
            np.array(codes, np.int64).reshape(len(codes), n_rows),
            bags,
        )


class Reader:
    """Reads a frame whose columns are in the training frame's order. Threads may share it."""

    def __init__(self, columns: Sequence[Column], X: pd.DataFrame) -> None:
        is_number = [False] * len(columns)
        for column in columns:
            is_number[column.position] = column.kind == "number"
        sources, self._numbers, self._categories = split_columns(X, is_number), [], []
        for column in columns:
            source = sources[column.position]
            if isinstance(column, Category):
                self._categories.append((column, source))
                continue
            if not source.stored_kind:
                # From the whole column, so that no chunk of it is read in another way.
                column = replace(column, spelling=find_spelling(source, column))
            self._numbers.append((column, source))

    def read(self, rows: np.ndarray) -> Raw:
        numbers = [read_numbers(source, rows, column) for column, source in self._numbers]
        codes = [column.codes(source, rows) for column, source in self._categories]
        bags = [c.bags(source, rows) for c, source in self._categories if c.n_words]
        return Raw.stack(numbers, codes, bags, len(rows))
