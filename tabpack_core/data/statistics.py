"""Target statistics: features that tell a member what the target was, for the same value."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tabpack_core.base.arrays import Curves, Runs, take
from tabpack_core.base.targets import Target

_FOLDS = 10
_PRIOR_ROWS = 5.0
# Embeddings can tell this many values apart by themselves.
FEW_VALUES = 16
_COMMON_ROWS, _MAX_VALUES = 8, 4096


@dataclass(frozen=True)
class Statistic:
    """The frequency and mean target by the value of one column, or of a pair of them.

    `table` is [features, 1 + keys]. Its first entry is for all other values. A category's keys
    are its codes, a pair's are `pair_keys`, and a number's are its scaled values.
    """

    columns: tuple[int, ...]
    keys: np.ndarray
    table: np.ndarray

    @cached_property
    def _curves(self) -> Curves:
        return Curves.of([(self.keys, feature[1:]) for feature in self.table])

    def look_up(self, keys: np.ndarray) -> np.ndarray:
        """Return [features, rows] for [1, rows] keys. Between numbers they are interpolated."""
        if self.keys.dtype.kind == "f":
            return self._curves(keys).astype(np.float32)
        if self.columns[1:]:
            keys = find_codes(self.keys, keys)
        return take(self.table, keys.take(0, 0), 1)


Fitted = tuple[Statistic, np.ndarray]
"""A statistic, and the training rows' own [features, rows]."""


def pair_keys(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return first.astype(np.int64) * 2**31 + second


def find_codes(known: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the place of [1, rows] values among the sorted `known` ones from 1, or 0 for none."""
    places = Runs(known, np.array([len(known)])).find(values)
    return (places + 1) * (take(known, places) == values)


def fit_statistic(
    columns: tuple[int, ...], keys: np.ndarray, codes: np.ndarray, target: Target, seed: int
) -> Fitted:
    """Fit on the rows' `codes`: their places among the `keys` from 1, or 0 for none.

    The rows' own features come from the other folds' rows alone, or members would read each
    row's target back from its input.
    """
    (targets, weights), size = target.summaries, len(keys) + 1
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
    return Statistic(columns, keys, table[-size:].T.copy()), table[cells].T


def find_jagged_values(values: np.ndarray, targets: np.ndarray) -> np.ndarray | None:
    """Return a column's distinct values if they repeat and the target jumps between neighbours.

    Such numbers, like tariffs or codes, act as levels, which no smooth function can follow.
    """
    is_present = ~np.isnan(values)
    distinct, codes, counts = np.unique(values[is_present], return_inverse=True, return_counts=True)
    is_common = counts >= _COMMON_ROWS
    if is_common.sum() <= FEW_VALUES or len(distinct) > min(len(codes) / 5, _MAX_VALUES):
        return None
    sizes = counts[is_common]
    noise = 1 / sizes[1:-1] + (1 / sizes[:-2] + 1 / sizes[2:]) / 4
    for target in targets[:, is_present]:
        means = np.bincount(codes, target)[is_common] / sizes
        jumps = np.square(means[1:-1] - (means[:-2] + means[2:]) / 2)
        # Chance gives hardly any jumps of three standard errors, and a smooth curve only a few.
        is_jump = jumps > 9 * target.var() * noise
        if is_jump.sum() >= max(6, len(jumps) / 6):
            return distinct
    return None
