"""A categorical column's fitted levels and target statistics."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from tabpack_core.columns import Source, level_name, read_levels
from tabpack_core.statistics import MAX_LEVELS

_ALIASES = {"1": "True", "0": "False", "True": "1", "False": "0"}


@dataclass(frozen=True)
class CategoricalColumn:
    """One categorical column. Code 0 is a missing, unseen or rare value; the rest go by frequency.

    The first `n_one_hot` levels are one-hot. A column with more also has `statistics`, of shape
    [codes, features], and members may learn an embedding of its levels.
    """

    levels: list[str]
    n_one_hot: int
    flags_missing: bool
    statistics: np.ndarray | None = None

    @classmethod
    def fit(cls, source: Source, rows: np.ndarray, *, max_one_hot: int) -> tuple[Self, np.ndarray]:
        """Return the fitted column and the rows' codes."""
        indices, values = read_levels(source, rows)
        counts = np.bincount(indices + 1, minlength=len(values) + 1)[1:]
        order = np.argsort(-counts, kind="stable")[:MAX_LEVELS]
        if len(values) > max_one_hot:
            # Levels seen once teach the members what to do with levels never seen.
            order = order[counts[order] > 1]
        names = [level_name(value) for value in values[order]]
        levels = list(dict.fromkeys(names))
        flags_missing = bool(levels) and counts[order].sum() < len(rows)
        fitted = cls(levels, min(len(levels), max_one_hot), bool(flags_missing))
        lookup = np.zeros(len(values) + 1, np.int16)
        lookup[order] = [fitted.code_of[name] for name in names]
        return fitted, lookup[indices]

    @cached_property
    def code_of(self) -> dict[str, int]:
        codes = {name: code for code, name in enumerate(self.levels, start=1)}
        return {alias: codes[name] for alias, name in _ALIASES.items() if name in codes} | codes

    @property
    def has_many_levels(self) -> bool:
        return len(self.levels) > self.n_one_hot

    @property
    def n_numeric(self) -> int:
        return 0 if self.statistics is None else self.statistics.shape[1]

    @property
    def n_slots(self) -> int:
        return self.n_one_hot + self.flags_missing

    def codes(self, source: Source, rows: np.ndarray) -> np.ndarray:
        indices, values = read_levels(source, rows)
        lookup = [self.code_of.get(level_name(value), 0) for value in values]
        return np.array([*lookup, 0], np.int16)[indices]

    def slots(self, codes: np.ndarray) -> np.ndarray:
        """Return each row's one-hot slot, counted from 1, or 0 for none."""
        slots = np.where(codes > self.n_one_hot, 0, codes)
        return np.where(codes == 0, self.n_slots, slots) if self.flags_missing else slots
