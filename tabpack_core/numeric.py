"""A numeric column's fitted transforms."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import ndtri

from tabpack_core.statistics import find_codes, find_jagged_values, level_statistics
from tabpack_core.targets import Target

# Beyond these, values only count as extreme. They keep differences and squares finite.
_RAW_BOUND = 1e300
_SCALED_BOUND = 1e30
PLAIN_BOUND = 1e6
ROBUST_BOUND = 3.0


@dataclass(frozen=True)
class NumericColumn:
    """One numeric column. Values are centred and scaled first, so its units do not matter.

    `ranks` maps a quantile transform's name to its knots and their shares of the rows. A
    two-valued column is one-hot instead of transformed, and a constant one is neither.
    """

    kind: str
    center: float
    scale: float
    low: float
    high: float
    n_values: int
    flags_missing: bool
    ranks: dict[str, tuple[np.ndarray, np.ndarray]]
    statistics: np.ndarray | None = None
    """For values that act as levels: [1 + features, values], with the scaled values first."""

    @classmethod
    def fit(
        cls,
        values: np.ndarray,
        sample: np.ndarray | slice,
        kind: str,
        *,
        transforms: Sequence[str],
        flag_missing: bool,
        seed: int,
    ) -> Self:
        """Fit on all `values`, but read the quantiles from those at `sample`."""
        has_missing = bool(np.isnan(values).any())
        finite = _sorted_finite(values, sample)
        if not len(finite):
            return cls(kind, 0.0, 1.0, 0.0, 0.0, 0, False, {})
        n = len(finite)
        center = float(finite[n // 2])
        spread = finite[3 * n // 4] - finite[n // 4]
        if spread == 0:  # Mostly one value: measure by the others.
            others = np.abs(finite[finite != center] - center)
            spread = np.median(others) if len(others) else 1.0
        scaled = _scale(finite, center, spread)
        n_values = min(3, 1 + int(np.count_nonzero(scaled[1:] != scaled[:-1])))
        ranks = {}
        if n_values > 2 and "quantile" in transforms:
            ranks["quantile"] = _mid_ranks(scaled)
        if n_values > 2 and "noisy_quantile" in transforms:
            ranks["noisy_quantile"] = _noisy_ranks(scaled, np.random.default_rng(seed))
        flags = has_missing and (flag_missing or n_values <= 2)
        low, high = float(scaled[0]), float(scaled[-1])
        return cls(kind, center, float(spread), low, high, n_values, flags, ranks)

    @property
    def n_numeric(self) -> int:
        return int(self.n_values > 2) if self.statistics is None else len(self.statistics)

    @property
    def n_slots(self) -> int:
        return 2 * (self.n_values == 2) + self.flags_missing

    def with_statistics(
        self, values: np.ndarray, sample: np.ndarray | slice, target: Target, seed: int
    ) -> tuple[Self, np.ndarray | None]:
        """Add target statistics if the values act as levels, and return the rows' own features."""
        if self.n_values <= 2:
            return self, None
        knots = find_jagged_values(self._scaled(values[sample]), target.summaries[0][:, sample])
        if knots is None:
            return self, None
        scaled = self._scaled(values)
        table, own = level_statistics(find_codes(knots, scaled), len(knots) + 1, target, seed)
        own[np.isnan(scaled)] = 0
        return replace(self, statistics=np.vstack([knots, table[1:].T])), own

    def look_up(self, values: np.ndarray) -> np.ndarray:
        """Return [rows, features] statistics. Between known values they are interpolated."""
        assert self.statistics is not None
        scaled, (knots, *features) = self._scaled(values), self.statistics
        return np.stack([np.interp(scaled, knots, feature) for feature in features], axis=1)

    def _scaled(self, values: np.ndarray) -> np.ndarray:
        return _scale(values, self.center, self.scale, self.low, self.high)

    def slots(self, values: np.ndarray) -> np.ndarray:
        """Return each row's one-hot slot, counted from 1, or 0 for none."""
        present: np.ndarray | int = 0
        if self.n_values == 2:
            present = 1 + (_scale(values, self.center, self.scale) > (self.low + self.high) / 2)
        return np.where(np.isnan(values), self.n_slots * self.flags_missing, present)


def transform(
    columns: Sequence[NumericColumn], values: np.ndarray, names: Sequence[str]
) -> Iterator[np.ndarray]:
    """Yield the [columns, rows] `values` under each named transform. Missing values stay NaN."""
    fitted = np.array([(c.center, c.scale, c.low, c.high) for c in columns])
    center, scale, *ends = fitted.T[..., None]
    scaled = _scale(values, center, scale, *ends)
    for name in names:
        if name == "robust":
            yield scaled / np.sqrt(1 + np.square(scaled / ROBUST_BOUND))
        elif name == "none":
            yield (scaled * scale + center).clip(-PLAIN_BOUND, PLAIN_BOUND)
        else:
            pairs = zip(scaled, columns, strict=True)
            yield ndtri([np.interp(row, *column.ranks[name]) for row, column in pairs])


def _sorted_finite(values: np.ndarray, sample: np.ndarray | slice) -> np.ndarray:
    ends = np.array([np.fmin.reduce(values), np.fmax.reduce(values)])
    if not np.isfinite(ends).all():
        finite = values[np.isfinite(values)]
        if not len(finite):
            return finite
        ends = np.array([finite.min(), finite.max()])
        if ends[0] == ends[1]:  # Then the infinities are all that the column has to say.
            room = 1 + abs(ends[0]) / 2
            values = values.clip(ends[0] - room, ends[0] + room)
            ends = np.array([np.nanmin(values), np.nanmax(values)])
    kept = values[sample]
    kept = kept[np.isfinite(kept)]
    if isinstance(sample, np.ndarray):  # Or a flag that is rarely set would look constant.
        kept = np.append(kept, ends)
    return np.sort(kept).clip(-_RAW_BOUND, _RAW_BOUND)


def _scale(
    values: np.ndarray,
    center: float | np.ndarray,
    scale: float | np.ndarray,
    low: float | np.ndarray = -_SCALED_BOUND,
    high: float | np.ndarray = _SCALED_BOUND,
) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.minimum(np.maximum((values - center) / scale, low), high)


def _mid_ranks(ordered: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Knots at the middle of each run of ties, so that rounding a value barely moves it."""
    n = len(ordered)
    count = min(max(n // 4, 10), 200)
    knots = np.unique(ordered[np.arange(count) * (n - 1) // (count - 1)])
    return knots, (ordered.searchsorted(knots) + ordered.searchsorted(knots, "right")) / (2 * n)


def _noisy_ranks(ordered: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The paper's transform: evenly spaced quantiles, with noise to break ties."""
    shares = np.linspace(0, 1, min(max(len(ordered) // 30, 10), 1000))
    knots = np.quantile(ordered + rng.normal(0, 1e-5, len(ordered)), shares)
    return knots, shares.clip(1e-7, 1 - 1e-7)
