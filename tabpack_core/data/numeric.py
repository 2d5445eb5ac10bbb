"""The fitted transforms of all numeric columns. Values are [columns, rows]."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np
from scipy.special import ndtri

from tabpack_core.base.arrays import Curves, Runs

CURVED = ("quantile", "noisy_quantile", "standard")
# Beyond these, values only count as extreme. They keep differences and squares finite.
_RAW_BOUND, _SCALED_BOUND = 1e300, 1e30
_PLAIN_BOUND, _ROBUST_BOUND, _STANDARD_BOUND = 1e6, 3.0, 12.0


@dataclass(frozen=True)
class Numbers:
    """Values are centred and scaled first, so that their units do not matter.

    A column with three values or more is transformed, one with two is one-hot, and a constant
    one is neither.
    """

    scaling: np.ndarray
    """[4, columns, 1]: the centre, the scale, and the lowest and highest scaled value."""
    n_values: np.ndarray
    """Each column's distinct values, counted up to three."""
    flags_missing: np.ndarray
    curves: dict[str, Curves]
    """Of each transformed column: the share of rows below a value, or its standard score."""

    @cached_property
    def transformed(self) -> np.ndarray:
        return np.flatnonzero(self.n_values > 2)

    @cached_property
    def slot_counts(self) -> np.ndarray:
        return 2 * (self.n_values == 2) + self.flags_missing

    def scaled(self, values: np.ndarray, columns: Sequence[int] | np.ndarray) -> np.ndarray:
        """Scale the `values` of some `columns`."""
        return _scale(values, *self.scaling[:, columns])

    def transform(self, values: np.ndarray, names: Sequence[str]) -> dict[str, np.ndarray]:
        """Return the `transformed` columns in float32, with 0 for what is missing."""
        values = values.take(self.transformed, 0)
        scaled, is_missing, results = self.scaled(values, self.transformed), np.isnan(values), {}
        for name in names:
            if name == "standard":
                result = _soften(self.curves[name](scaled), _STANDARD_BOUND)
            elif name in CURVED:
                result = ndtri(self.curves[name](scaled))
            elif name == "robust":
                result = _soften(scaled, _ROBUST_BOUND)
            else:
                center, scale = self.scaling[:2, self.transformed]
                result = _clip(scaled * scale + center, -_PLAIN_BOUND, _PLAIN_BOUND)
            results[name] = np.where(is_missing, np.float32(0), result.astype(np.float32))
        return results

    def slots(self, values: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the one-hot slots of some `columns`."""
        values, (low, high) = values.take(columns, 0), self.scaling[2:, columns]
        is_high = self.scaled(values, columns) > (low + high) / 2
        present = (is_high + 1) * (self.n_values[columns, None] == 2)
        missing = (self.slot_counts * self.flags_missing)[columns, None]
        return np.where(np.isnan(values), missing, present)

    @classmethod
    def fit(
        cls,
        values: np.ndarray,
        sample: np.ndarray | None,
        transforms: Sequence[str],
        flag_missing: bool,
        seed: int,
    ) -> tuple[Self, np.ndarray]:
        """Fit on all rows, with quantiles from a `sample`. Also count its distinct values."""
        has_missing = np.isnan(values).any(1)
        ordered, n = _sort_finite(values, sample)
        each = np.arange(len(values))
        center, spread = ordered[each, n // 2], ordered[each, 3 * n // 4] - ordered[each, n // 4]
        for at in np.flatnonzero(spread == 0):  # Mostly one value: measure by the others.
            others = np.abs(ordered[at, : n[at]] - center[at])
            spread[at] = np.median(others[others > 0]) if others.any() else 1.0
        scaled = _scale(ordered, center[:, None], spread[:, None], -_SCALED_BOUND, _SCALED_BOUND)
        n_distinct = (scaled[:, 1:] > scaled[:, :-1]).sum(1) + (n > 0)
        scaling = np.stack([center, spread, scaled[:, 0], scaled[each, (n - 1).clip(0)]])
        varied = scaled[n_distinct > 2]
        runs = Runs(varied[~np.isnan(varied)], n[n_distinct > 2])
        fits: dict[str, Callable[[Runs], Curves]] = {
            "quantile": _mid_ranks,
            "noisy_quantile": partial(_noisy_ranks, seed=seed),
            "standard": _standard_scores,
        }
        curves = {name: fits[name](runs) for name in transforms if name in CURVED}
        flags = has_missing & (n > 0) & (flag_missing | (n_distinct <= 2))
        return cls(scaling[..., None], n_distinct.clip(max=3), flags, curves), n_distinct

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        curves = {name: Curves.join([p.curves[name] for p in parts]) for name in parts[0].curves}
        arrays = zip(*((p.scaling, p.n_values, p.flags_missing) for p in parts), strict=True)
        scaling, n_values, flags_missing = map(np.hstack, arrays)
        return cls(scaling, n_values, flags_missing, curves)


def _clip(values: np.ndarray, low: float | np.ndarray, high: float | np.ndarray) -> np.ndarray:
    return np.minimum(np.maximum(values, low), high)


def _soften(values: np.ndarray, bound: float) -> np.ndarray:
    return values / np.sqrt(1 + np.square(values / bound))


def _scale(values: np.ndarray, *scaling: float | np.ndarray) -> np.ndarray:
    center, scale, low, high = scaling
    with np.errstate(over="ignore"):
        return _clip((values - center) / scale, low, high)


def _sort_finite(values: np.ndarray, sample: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's sorted finite values, padded with NaN, and their number."""
    if (is_infinite := np.isinf(values)).any():
        finite = np.where(is_infinite, np.nan, values)
        low, high = (f.reduce(finite, 1, keepdims=True) for f in (np.fmin, np.fmax))
        room = 1 + abs(low) / 2
        # Beside a single finite value, the infinities are all that the column has to say.
        values = np.where(low == high, _clip(values, low - room, low + room), finite)
    if sample is not None:  # With the ends, or a flag that is rarely set would look constant.
        ends = (f.reduce(values, 1, keepdims=True) for f in (np.fmin, np.fmax))
        values = np.hstack([values[:, sample], *ends])
    ordered = np.sort(values).clip(-_RAW_BOUND, _RAW_BOUND)
    counts = ordered.shape[1] - np.isnan(ordered).sum(1)
    ordered[counts == 0, 0] = 0
    return ordered, counts


def rank_curves(values: np.ndarray, most_knots: int) -> Curves:
    """Return the share of rows below a value, for columns that each have some."""
    ordered, is_present = np.sort(values), ~np.isnan(values)
    return _mid_ranks(Runs(ordered[~np.isnan(ordered)], is_present.sum(1)), most_knots)


def _mid_ranks(runs: Runs, most_knots: int = 200) -> Curves:
    """Knots at the middle of each run of ties, so that rounding a value barely moves it."""
    n = runs.counts[:, None]
    last = (n // 4).clip(10, most_knots) - 1
    steps = np.arange(last.max(initial=0) + 1).clip(max=last)
    knots = runs.values[runs.starts + steps * (n - 1) // last]
    up_to, below = (runs.find(x) - runs.starts + 1 for x in (knots, np.nextafter(knots, -np.inf)))
    is_new = np.diff(knots, prepend=-np.inf) > 0
    below[:, 0] = 0
    return Curves(knots[is_new], is_new.sum(1), ((below + up_to) / (2 * n))[is_new])


def _standard_scores(runs: Runs) -> Curves:
    """A straight line between each column's ends. Unlike ranks, it keeps a long tail linear."""
    starts, n = runs.starts[:, 0], runs.counts
    means = np.add.reduceat(runs.values, starts) / n
    variances = np.add.reduceat(np.square(runs.values - means.repeat(n)), starts) / n
    ends = runs.values[np.stack([starts, starts + n - 1], 1)]
    scores = (ends - means[:, None]) / np.sqrt(variances[:, None])
    return Curves(ends.ravel(), np.full(len(n), 2), scores.ravel())


def _noisy_ranks(runs: Runs, seed: int) -> Curves:
    """The paper's transform: evenly spaced quantiles, with noise to break ties."""
    noise, curves = np.random.default_rng(seed).normal(0, 1e-5, runs.counts.max(initial=0)), []
    for start, n in zip(runs.starts[:, 0], runs.counts, strict=True):
        shares = np.linspace(0, 1, min(max(n // 30, 10), 1000))
        knots = np.quantile(runs.values[start : start + n] + noise[:n], shares)
        curves.append((knots, shares.clip(1e-7, 1 - 1e-7)))
    return Curves.of(curves)
