"""A fit's rows with their targets and weights: checking, sampling and splitting them."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from tabpack_core.data.inputs import unmask

_RARE_ROWS = 50


@dataclass(frozen=True)
class Rows:
    """The rows `index` of a frame, in rising order, with their targets and weights."""

    X: pd.DataFrame
    index: np.ndarray
    y: np.ndarray
    weights: np.ndarray | None

    @classmethod
    def check(cls, X: pd.DataFrame, y: np.ndarray, weights: Any, suffix: str = "") -> Self:
        """Take class indices or floats as `y`. Rows of weight zero are left out here, for good."""
        if not X.size:
            raise ValueError(
                f"X{suffix} has {len(X)} sample(s) and {X.shape[1]} feature(s) (shape={X.shape}) "
                "while a minimum of 1 is required."
            )
        if y.shape != (len(X),):
            raise ValueError(f"y{suffix} has shape {y.shape}, but X{suffix} has {len(X)} rows.")
        if not np.isfinite(y).all():
            raise ValueError(f"The target y{suffix} has missing (NaN) or infinite values.")
        if weights is None:
            return cls(X, np.arange(len(X)), y, None)
        name = f"sample_weight{suffix}"
        weights = as_floats(weights, name)
        if weights.shape != y.shape:
            raise ValueError(f"{name} has shape {weights.shape}, but X{suffix} has {len(X)} rows.")
        if not np.isfinite(weights).all():
            raise ValueError(f"{name} has missing (NaN) or infinite values.")
        if weights.min() < 0:
            raise ValueError(f"{name} has negative values.")
        if not weights.any():
            raise ValueError(f"{name} is zero for every row: some weight must be non-zero.")
        return cls(X, np.arange(len(X)), y, weights).take(weights > 0)

    def __len__(self) -> int:
        return len(self.index)

    def take(self, rows: np.ndarray) -> Self:
        weights = None if self.weights is None else self.weights[rows]
        return replace(self, index=self.index[rows], y=self.y[rows], weights=weights)

    def at_most(self, count: float, rng: np.random.Generator) -> Self:
        """Sample about `count` rows. A rare class keeps more than its share, at less weight."""
        if len(self) <= count:
            return self
        chance: np.ndarray | float = count / len(self)
        weights = self.weights
        if self.y.dtype.kind == "i":
            sizes = np.bincount(self.y).clip(1)
            least = min(_RARE_ROWS, count / 2 / len(sizes))
            if (sizes * chance < least).any():
                chance = np.maximum(chance, np.minimum(least / sizes, 1))[self.y]
                weights = (1 if weights is None else weights) / chance
        return replace(self, weights=weights).take(rng.random(len(self), np.float32) < chance)

    def hold_out(self, at_most: float, rng: np.random.Generator) -> tuple[Self, Self]:
        """Split off validation rows that are spread evenly over the sorted target."""
        n = len(self)
        count = int(min(max(min(n / 5, 2500), n / 10, 1), at_most))
        order = rng.choice(n, min(n, 20 * count), replace=False)
        order = order[np.argsort(self.y[order], kind="stable")]
        if self.y.dtype.kind == "i":  # One row of each class stays in training.
            order = order[1:][np.diff(self.y[order]) == 0]
        if n == 1 or not len(order):
            return self, self
        is_held = np.zeros(n, bool)
        is_held[order[((np.arange(count) + rng.random()) * len(order) / count).astype(int)]] = True
        return self.take(~is_held), self.take(is_held)


def as_floats(values: Any, name: str) -> np.ndarray:
    array = unmask(values)
    try:
        if array.dtype.kind in "cmM":
            raise TypeError(f"its dtype is {array.dtype}. Complex data not supported, nor times.")
        if array.dtype == object:
            array = np.where(pd.isna(array), np.nan, array)
        return array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold real numbers: {error}") from None
