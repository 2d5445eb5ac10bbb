"""Target statistics for pairs of many-level columns, such as a user and an item."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import combinations, takewhile

import numpy as np
import torch

from tabpack_core.statistics import MAX_LEVELS, find_codes, level_statistics
from tabpack_core.targets import Target

KEY_BASE = MAX_LEVELS + 1
_MAX_COLUMNS = 10
_MAX_PAIRS = 24
_MAX_KEYS = 2**15
# Pairs times rows, which bounds their memory and time on a long table.
_MAX_CELLS = 4_000_000
# Two rows of a pair count each other, so chance reaches 1.4 times as far as these errors say.
_STANDARD_ERRORS = 5


@dataclass(frozen=True)
class Pair:
    """Two columns, by their place in the encoder, and the pairs of their levels that occur.

    `statistics` is [1 + keys, features]. Its first row is for all other pairs of levels.
    """

    first: int
    second: int
    keys: np.ndarray
    statistics: np.ndarray

    def look_up(self, codes: Mapping[int, np.ndarray]) -> np.ndarray:
        """Return [rows, features], from the rows' codes in each column."""
        keys = _keys(codes[self.first], codes[self.second])
        return np.asarray(self.statistics[find_codes(self.keys, keys)])


def max_pairs(n_columns: int, n_rows: int) -> int:
    """Return the most pairs that so many many-level columns can give."""
    return min(n_columns * (n_columns - 1) // 2, _MAX_PAIRS, _MAX_CELLS // n_rows)


def fit_pairs(
    codes: Mapping[int, np.ndarray],
    features: Mapping[int, np.ndarray],
    target: Target,
    seed: int,
    proceed: Callable[[], bool],
) -> list[tuple[Pair, np.ndarray]]:
    """Return the pairs that tell more than their columns do, with the training rows' features.

    `codes` and the out-of-fold `features` are those of each many-level column.
    """
    if not (most := max_pairs(len(codes), len(target))):
        return []
    ranking = _Evidence([], target)
    columns = sorted(codes, key=lambda column: -ranking.of(features[column]))[:_MAX_COLUMNS]
    evidence = _Evidence([features[column] for column in columns], target)
    found = []
    candidates = sorted(combinations(range(len(columns)), 2), key=sum)[: 2 * most]
    for i, j in takewhile(lambda _: proceed(), candidates):
        first, second = columns[i], columns[j]
        keys, own_codes = _most_frequent(_keys(codes[first], codes[second]))
        statistics, own = level_statistics(own_codes, len(keys) + 1, target, seed)
        if (strength := evidence.of(own)) > _STANDARD_ERRORS:
            found.append((strength, Pair(first, second, keys, statistics), own))
    return [(pair, own) for _, pair, own in sorted(found, key=lambda item: -item[0])[:most]]


class _Evidence:
    """Measures what out-of-fold means say about the target, beyond the `known` features."""

    def __init__(self, known: list[np.ndarray], target: Target) -> None:
        summaries, weights = target.summaries
        self._rows = slice(None, None, len(target) // 50_000 + 1)
        self._scales = np.sqrt(weights[self._rows, None], dtype=np.float64)
        inputs = np.hstack([np.ones_like(self._scales), *(own[self._rows] for own in known)])
        # By torch, whose threads follow `n_jobs`.
        self._basis = torch.linalg.qr(torch.from_numpy(inputs * self._scales)).Q
        self._residuals = self._unexplained(summaries.T)

    def _unexplained(self, values: np.ndarray) -> np.ndarray:
        scaled = torch.from_numpy(values[self._rows] * self._scales)
        return np.asarray((scaled - self._basis @ (self._basis.T @ scaled)).numpy())

    def of(self, own: np.ndarray) -> float:
        """Return the strongest covariance of a mean with its target, in standard errors."""
        products = self._unexplained(own[:, 1:]) * self._residuals
        return float((products.sum(0) / (np.sqrt(np.square(products).sum(0)) + 1e-9)).max())


def _keys(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return first.astype(np.int32) * KEY_BASE + second


def _most_frequent(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted keys to keep, and each row's place among them from 1, or 0.

    Keys seen once stay. A training row learns from one other row, so a new row must too.
    """
    distinct, inverse, counts = np.unique(keys, return_inverse=True, return_counts=True)
    is_kept = np.ones(len(distinct), bool)
    is_kept[np.argsort(-counts, kind="stable")[_MAX_KEYS:]] = False
    return distinct[is_kept], (is_kept.cumsum() * is_kept)[inverse]
