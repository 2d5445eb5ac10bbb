"""The training columns, and reading a frame's rows as their numbers and level codes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from tabpack_core.data.columns import Source, level_name, read_levels, read_numbers, split_columns

MAX_LEVELS = 4096
_ALIASES = {"1": "True", "0": "False", "True": "1", "False": "0"}


@dataclass(frozen=True)
class Column:
    """The column at `position` of the training frame."""

    position: int
    kind: str


@dataclass(frozen=True)
class Category(Column):
    """Code 0 is a missing, unseen or rare value. The `levels` follow, by frequency.

    The first `n_one_hot` levels are one-hot. Members may learn an embedding of a column with more.
    """

    levels: list[str]
    n_one_hot: int
    flags_missing: bool

    @classmethod
    def fit(
        cls, position: int, source: Source, rows: np.ndarray, max_one_hot: int
    ) -> tuple[Self, np.ndarray]:
        """Return the fitted column and the rows' codes."""
        indices, values = read_levels(source, rows)
        counts = np.bincount(indices + 1, minlength=len(values) + 1)[1:]
        order = np.argsort(-counts, kind="stable")[:MAX_LEVELS]
        if len(values) > max_one_hot:
            # Levels seen once teach the members what to do with levels never seen.
            order = order[counts[order] > 1]
        names = [level_name(value) for value in values[order]]
        levels = list(dict.fromkeys(names))
        flags_missing = bool(levels) and bool(counts[order].sum() < len(rows))
        fitted = cls(position, "category", levels, min(len(levels), max_one_hot), flags_missing)
        lookup = np.zeros(len(values) + 1, np.int16)
        lookup[order] = [fitted.code_of[name] for name in names]
        return fitted, lookup[indices]

    @cached_property
    def code_of(self) -> dict[str, int]:
        codes = {name: code for code, name in enumerate(self.levels, start=1)}
        return {alias: codes[name] for alias, name in _ALIASES.items() if name in codes} | codes

    @property
    def n_codes(self) -> int:
        return len(self.levels) + 1

    def codes(self, source: Source, rows: np.ndarray | slice) -> np.ndarray:
        indices, values = read_levels(source, rows)
        return np.array([*(self.code_of.get(level_name(v), 0) for v in values), 0])[indices]


class Raw(NamedTuple):
    """[columns, rows] float64 `numbers`, with NaN for what is missing, and level `codes`."""

    numbers: np.ndarray
    codes: np.ndarray


class Reader:
    """Reads a frame whose columns are in the training frame's order. Threads may share it."""

    def __init__(self, columns: Sequence[Column], X: pd.DataFrame) -> None:
        is_number = [False] * len(columns)
        for column in columns:
            is_number[column.position] = column.kind == "number"
        sources = split_columns(X, is_number)
        self._numbers = [(c, sources[c.position]) for c in columns if not isinstance(c, Category)]
        self._categories = [(c, sources[c.position]) for c in columns if isinstance(c, Category)]

    def read(self, rows: np.ndarray) -> Raw:
        numbers = [read_numbers(source, rows, column.kind) for column, source in self._numbers]
        codes = [column.codes(source, rows) for column, source in self._categories]
        return Raw(
            np.array(numbers, np.float64).reshape(len(numbers), len(rows)),
            np.array(codes, np.int64).reshape(len(codes), len(rows)),
        )
