"""Inputs from two columns: the gaps between times, and contrasts between related numbers.

Ranking each column by itself hides their ratio and their difference from a network. No target has
a say in these, so all folds share them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import ndtri
from scipy.stats import rankdata

from tabpack_core.base.arrays import Curves
from tabpack_core.base.members import MAX_CONTRASTS
from tabpack_core.data.numeric import rank_curves

DIFFERENCE, RATIO, PRODUCT = range(3)
Term = tuple[int, int, int]
"""An operation, and the places of its two columns among the numbers."""

_KNOTS, _BOUND = 48, 1e150
_SEARCH_ROWS, _SEARCH_COLUMNS, _FEW_VALUES = 1500, 400, 8


@dataclass(frozen=True)
class Formulas:
    """`terms` is [3, formulas]. `units` [2, formulas, 1] divide their columns, and `curves` take
    their values to a normal distribution.
    """

    terms: np.ndarray
    units: np.ndarray
    curves: Curves

    def __len__(self) -> int:
        return self.terms.shape[1]

    @classmethod
    def fit(cls, terms: Sequence[Term] = (), numbers: np.ndarray | None = None) -> Self:
        """Keep the `terms` that vary on some [columns, rows] `numbers`."""
        own = np.array(terms, np.int64).reshape(-1, 3).T
        units = np.ones((2, len(terms), 1))
        if numbers is None or not terms:
            return cls(own, units, Curves.of([]))
        sizes = np.array([_typical_size(values) for values in numbers])
        units[..., 0] = np.where(own[0] == DIFFERENCE, 1, sizes[own[1:]])
        values = cls(own, units, Curves.of([]))._evaluate(numbers)
        varies = np.fmax.reduce(values, 1) > np.fmin.reduce(values, 1)
        ranks = rank_curves(values[varies], _KNOTS)
        curves = Curves(ranks.values, ranks.counts, ndtri(ranks.heights))
        return cls(own[:, varies], units[:, varies], curves)

    def __call__(self, numbers: np.ndarray) -> np.ndarray:
        """Return float32 [formulas, rows], with 0 where a column is missing."""
        values = self._evaluate(numbers)
        return np.where(np.isnan(values), np.float32(0), self.curves(values).astype(np.float32))

    @cached_property
    def _is(self) -> np.ndarray:
        return np.asarray(self.terms[0, :, None] == np.arange(3)[:, None, None])

    def _evaluate(self, numbers: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            a, b = (
                np.minimum(np.maximum(numbers.take(at, 0) / unit, -_BOUND), _BOUND)
                for at, unit in zip(self.terms[1:], self.units, strict=True)
            )
        # This rises with a / b where both are positive, and stays finite where they are not.
        gap = (a - b) / np.where(self._is[RATIO], np.abs(a) + np.abs(b) + 1e-300, 1.0)
        return np.where(self._is[PRODUCT], a * b, gap)


def _typical_size(values: np.ndarray) -> float:
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    return float(np.partition(sizes, len(sizes) // 2)[len(sizes) // 2]) if len(sizes) else 1.0


def list_gaps(times: Sequence[int]) -> list[Term]:
    """Pair each time with the next four, which up to five is every pair."""
    return [(DIFFERENCE, a, b) for at, a in enumerate(times) for b in times[at + 1 : at + 5]]


def find_contrasts(numbers: np.ndarray, places: np.ndarray, most: int) -> list[Term]:
    """Return terms of the columns at `places` whose ranks agree most, and of many of them.

    Columns that rise together get their ratio, and their difference if they seem to share a unit.
    Where one falls as the other rises, they get their product.
    """
    places = places[:_SEARCH_COLUMNS]
    values = numbers[places, :: numbers.shape[1] // _SEARCH_ROWS + 1].clip(-_BOUND, _BOUND)
    is_varied = (np.diff(np.sort(values)) > 0).sum(1) >= _FEW_VALUES
    places, values = places[is_varied], values[is_varied]
    if len(places) < 2 or not most:
        return []
    ranks = rankdata(values, axis=1, nan_policy="omit")
    agreement = np.corrcoef(np.nan_to_num(ranks - np.nanmean(ranks, 1, keepdims=True)))
    first, second = np.triu_indices(len(places), 1)
    strengths = -np.log(1.0001 - np.abs(agreement[first, second]))
    best = np.argsort(-strengths, kind="stable")[: 30 * MAX_CONTRASTS]
    first, second, strengths = first[best], second[best], strengths[best]
    uses, terms = np.zeros(len(places)), []
    for _ in range(min(len(best), max(24, 2 * len(places)), most)):
        at = (strengths / (1 + uses[first] + uses[second])).argmax()
        i, j, strengths[at] = first[at], second[at], -np.inf
        uses[[i, j]] += 1
        operations = [RATIO if agreement[i, j] >= 0 else PRODUCT]
        if _spread(values[i] - values[j]) < min(_spread(values[i]), _spread(values[j])):
            operations.append(DIFFERENCE)
        terms += [(operation, int(places[i]), int(places[j])) for operation in operations]
    return terms[:most]


def _spread(values: np.ndarray) -> float:
    ordered = np.sort(values[~np.isnan(values)])
    return (
        ordered[-1 - len(ordered) // 10] - ordered[len(ordered) // 10] if len(ordered) else np.inf
    )
