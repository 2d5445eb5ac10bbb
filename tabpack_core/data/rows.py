"""A fit's rows with their targets and weights: checking and sampling them."""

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
    groups: np.ndarray | None = None
    """A code for each row's group, in the order of the groups' labels."""

    @classmethod
    def check(
        cls, X: pd.DataFrame, y: np.ndarray, weights: Any, suffix: str = "", groups: Any = None
    ) -> Self:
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
        groups = None if groups is None else _read_groups(groups, len(X))
        if weights is None:
            return cls(X, np.arange(len(X)), y, None, groups)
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
        return cls(X, np.arange(len(X)), y, weights, groups).take(weights > 0)

    def __len__(self) -> int:
        return len(self.index)

    def take(self, rows: np.ndarray) -> Self:
        weights, groups = (None if x is None else x[rows] for x in (self.weights, self.groups))
        return replace(self, index=self.index[rows], y=self.y[rows], weights=weights, groups=groups)

    def at_most(self, count: float, rng: np.random.Generator) -> Self:
        if len(self) <= count:
            return self
        kept, weights = self.sample(count, rng)
        return replace(self.take(kept), weights=weights)

    def sample(
        self, count: float, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Return about `count` rows and their weights. A rare class has more, at less weight."""
        if len(self) <= count:
            return np.arange(len(self)), self.weights
        chance: np.ndarray | float = count / len(self)
        weights = self.weights
        if self.y.dtype.kind == "i":
            sizes = np.bincount(self.y).clip(1)
            least = min(_RARE_ROWS, count / 2 / len(sizes))
            if (sizes * chance < least).any():
                chance = np.maximum(chance, np.minimum(least / sizes, 1))[self.y]
                weights = (1 if weights is None else weights) / chance
        kept = np.flatnonzero(rng.random(len(self), np.float32) < chance)
        return kept, None if weights is None else weights[kept]


def _read_groups(groups: Any, n_rows: int) -> np.ndarray:
    values = np.array(groups, object) if isinstance(groups, list) else unmask(groups)
    if values.shape not in [(n_rows,), (n_rows, 1)]:
        raise ValueError(f"groups has shape {values.shape}, but X has {n_rows} rows.")
    if pd.isna(values).any():
        raise ValueError("groups has missing values.")
    return np.asarray(pd.factorize(values.ravel(), sort=True)[0])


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
