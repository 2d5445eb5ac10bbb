"""A categorical column's fitted levels and target statistics."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from tabpack_core.columns import level_name, read_levels

MAX_LEVELS = 4096
_ALIASES = {"1": "True", "0": "False", "True": "1", "False": "0"}
_FOLDS = 10
_PRIOR_ROWS = 5.0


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
    def fit(
        cls, column: pd.Series, rows: np.ndarray, *, max_one_hot: int
    ) -> tuple[Self, np.ndarray]:
        """Return the fitted column and the rows' codes."""
        indices, values = read_levels(column, rows)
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

    def codes(self, column: pd.Series, rows: np.ndarray) -> np.ndarray:
        indices, values = read_levels(column, rows)
        lookup = [self.code_of.get(level_name(value), 0) for value in values]
        return np.array([*lookup, 0], np.int16)[indices]

    def slots(self, codes: np.ndarray) -> np.ndarray:
        """Return each row's one-hot slot, counted from 1, or 0 for none."""
        slots = np.where(codes > self.n_one_hot, 0, codes)
        return np.where(codes == 0, self.n_slots, slots) if self.flags_missing else slots

    def with_statistics(
        self, codes: np.ndarray, targets: np.ndarray, weights: np.ndarray, seed: int
    ) -> tuple[Self, np.ndarray]:
        """Add each level's frequency and mean of the centred `targets` [features, rows].

        Also return the training rows' own features. Those come from the other folds' rows
        alone, or members would read each row's target back from its input.
        """
        size = len(self.levels) + 1
        cells = np.random.default_rng(seed).integers(_FOLDS, size=len(codes)) * size + codes

        def outside_each_fold(values: np.ndarray) -> np.ndarray:
            sums = np.bincount(cells, values, _FOLDS * size).reshape(_FOLDS, size)
            return sums.sum(0) - np.vstack([sums, np.zeros(size)])

        mass = outside_each_fold(weights) + _PRIOR_ROWS
        means = [outside_each_fold(weights * target) / mass for target in targets]
        counts = np.bincount(codes, minlength=size)
        others = np.vstack([np.tile(counts - 1, (_FOLDS, 1)), counts]).clip(0)
        others[:, 0] = 0
        table = np.stack([np.log1p(others), *means], axis=-1).reshape(-1, 1 + len(means))
        sample = table[cells[:: len(cells) // 50_000 + 1]]
        table = ((table - sample.mean(0)) / (sample.std(0) + 1e-9)).clip(-5, 5).astype(np.float32)
        return replace(self, statistics=table[-size:].copy()), table[cells]
