"""Target statistics: features that tell a member what the target was, for the same value."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from tabpack_core.base.arrays import Curves, Runs, sum_bags, take
from tabpack_core.base.targets import Target

_FOLDS = 10
_PRIOR_ROWS = 5.0
# Embeddings can tell this many values apart by themselves.
FEW_VALUES = 16
_COMMON_ROWS, _MAX_VALUES, _BAND_ROWS = 8, 4096, 50_000


@dataclass(frozen=True)
class Statistic:
    """The frequency and mean target by the value of one column, or of a pair of them.

    `table` is [features, 1 + keys]. Its first entry is for all other values. A category's keys
    are its codes, and a pair's are `pair_keys`. A number's are its scaled values, between which
    the features are interpolated, or else whole numbers that identify something.

    One `of_words` has no keys. Its table is a constant and then a weight for each word.
    """

    columns: tuple[int, ...]
    keys: np.ndarray
    table: np.ndarray
    of_words: bool = False

    @cached_property
    def _curves(self) -> Curves:
        return Curves.of([(self.keys, feature[1:]) for feature in self.table])

    def look_up(self, keys: np.ndarray) -> np.ndarray:
        """Return [features, rows] for [1, rows] keys."""
        return take(self.table, find_codes(self.keys, keys).take(0, 0), 1)

    def interpolate(self, values: np.ndarray) -> np.ndarray:
        return self._curves(values).astype(np.float32)

    @cached_property
    def _by_word(self) -> np.ndarray:
        return self.table[:, 1:].T.copy()

    def weigh(self, bags: Any) -> np.ndarray:
        features = sum_bags(bags, self._by_word).T + self.table[:, :1]
        return np.minimum(np.maximum(features, -5), 5)


Fitted = tuple[Statistic, np.ndarray]
"""A statistic, and the rows' [features, rows]."""


def pair_keys(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return first.astype(np.int64) * 2**31 + second


def find_codes(known: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the place of [1, rows] values among the sorted `known` ones from 1, or 0 for none."""
    places = Runs(known, np.array([len(known)])).find(values)
    return (places + 1) * (take(known, places) == values)


def deal_units(n_rows: int, units: np.ndarray | None, n_folds: int, seed: int) -> np.ndarray:
    """Return a random fold for each row, and the same one for all rows of a unit."""
    folds = np.random.default_rng(seed).integers(n_folds, size=n_rows)
    return folds if units is None else folds[pd.factorize(units)[0]]


def fit_table(
    codes: np.ndarray, size: int, target: Target, units: np.ndarray | None, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the [features, size] table for the rows' `codes`, and the rows' own features.

    Those come from the other folds' rows alone, or members would read each row's target back from
    its input. Rows with the same one of `units` count as one row, and share a fold.
    """
    (targets, weights), folds = target.summaries, deal_units(len(codes), units, _FOLDS, seed)
    unit_weights, shares = weights, None
    if units is not None:
        alike = pd.factorize(units.astype(np.int64) * size + codes)[0]
        unit_weights, shares = np.bincount(alike, weights)[alike], 1 / np.bincount(alike)[alike]
    cells, distinct = pd.factorize(codes.astype(np.int64) * _FOLDS + folds)
    levels = distinct // _FOLDS

    def sums(values: np.ndarray) -> np.ndarray:
        """Return the sum of each level, and then that outside each cell's own fold."""
        own = np.bincount(cells, values)
        total = np.bincount(levels, own, size)
        return np.append(total, total[levels] - own)

    mass, counts = sums(weights), np.bincount(codes, shares, size) * (np.arange(size) > 0)
    others = np.log1p(np.append(counts, counts[levels] - 1).clip(0))
    table = np.stack([others, *(sums(weights * t) / (mass + _PRIOR_ROWS) for t in targets)])
    # What is stored must not give a row's target away, even through that row's large weight.
    table[1:, :size] *= np.square(mass[:size]) > 1.5 * np.bincount(
        codes, weights * unit_weights, size
    )
    sample = table[:, size + cells[:: len(cells) // 50_000 + 1]]
    table = (table - sample.mean(1, keepdims=True)) / (sample.std(1, keepdims=True) + 1e-9)
    table = table.clip(-5, 5).astype(np.float32)
    return table[:, :size].copy(), table[:, size + cells]


def are_jagged(values: np.ndarray, targets: np.ndarray) -> bool:
    """Whether a column's values repeat, and the target jumps between neighbours.

    Such numbers, like tariffs or codes, act as levels, which no smooth function can follow.
    """
    is_present = ~np.isnan(values)
    distinct, codes, counts = np.unique(values[is_present], return_inverse=True, return_counts=True)
    is_common = counts >= _COMMON_ROWS
    if is_common.sum() <= FEW_VALUES or len(distinct) > min(len(codes) / 5, _MAX_VALUES):
        return False
    sizes = counts[is_common]
    noise = 1 / sizes[1:-1] + (1 / sizes[:-2] + 1 / sizes[2:]) / 4
    for target in targets[:, is_present]:
        means = np.bincount(codes, target)[is_common] / sizes
        jumps = np.square(means[1:-1] - (means[:-2] + means[2:]) / 2)
        # Chance gives hardly any jumps of three standard errors, and a smooth curve only a few.
        is_jump = jumps > 9 * target.var() * noise
        if is_jump.sum() >= max(6, len(jumps) / 6):
            return True
    return False


def are_identifiers(values: np.ndarray, targets: np.ndarray) -> bool:
    """Whether rows that share a whole number are more alike than those of neighbouring numbers.

    That shows even where each number has only a few rows.
    """
    rows = np.flatnonzero(np.abs(values) < 2**53)
    present = values[rows]
    if (present[:1000] % 1).any() or (present % 1).any() or not len(rows):
        return False
    # The lowest values, with all their rows: a random sample would lose the repeats.
    band = rows[present <= np.quantile(present, min(_BAND_ROWS / len(rows), 1))]
    band = band[np.lexsort([np.random.default_rng(0).random(len(band)), values[band]])]
    is_same = np.diff(values[band]) == 0
    if not 0.2 < is_same.mean() < 1 - _COMMON_ROWS / len(band):
        return False
    for target in targets:
        gaps = np.square(np.diff(target[band]))
        same, other = gaps[is_same], gaps[~is_same]
        error = np.sqrt(same.var() / len(same) + other.var() / len(other))
        if other.mean() - same.mean() > max(6 * error, 0.05 * 2 * target.var()):
            return True
    return False
