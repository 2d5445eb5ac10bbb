"""Checking what users pass, and choosing the rows that train and validate."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from tabpack_core.devices import check_free_memory

MAX_COLUMNS = 100_000
MAX_CLASSES = 5_000
_RARE_ROWS = 50


def as_frame(X: Any) -> tuple[pd.DataFrame, list[str] | None]:
    """Return `X` as a frame, and its column names if it has any."""
    if isinstance(X, pd.DataFrame):
        names = [str(name) for name in X.columns.tolist()]
        if len(set(names)) < len(names):
            repeated = pd.Index(names)[pd.Index(names).duplicated()]
            raise ValueError(f"X has repeated column names: {_some(repeated.unique().tolist())}.")
        return X, None if names == [str(index) for index in range(len(names))] else names
    if sparse.issparse(X):
        check_limits(X.shape[-1])
        check_free_memory(math.prod(X.shape) * X.dtype.itemsize, "The dense form of X")
        X = X.toarray()
    # Lists go as objects, or one string among them would turn every number into text.
    array = np.asarray(X, dtype=object if isinstance(X, list | tuple) else None)
    if array.ndim != 2:
        raise ValueError(
            f"X must have rows and columns, got shape {array.shape}. Reshape your data with "
            "X.reshape(-1, 1) for one column, or X.reshape(1, -1) for one row."
        )
    given = [str(name) for name in X.columns] if hasattr(X, "columns") else None
    return pd.DataFrame(array, columns=given, copy=False), given


def align_columns(X: Any, names: list[str] | None, n_columns: int) -> pd.DataFrame:
    """Return the training columns of `X`: by name if both have names, else by position."""
    frame, given = as_frame(X)
    if names is None and isinstance(X, pd.DataFrame) and given is not None:
        positional = [str(index) for index in range(n_columns)]
        names = positional if set(positional) <= set(given) else None
    if names is not None and given is not None and given != names:
        places = {name: index for index, name in enumerate(given)}
        if missing := [name for name in names if name not in places]:
            raise ValueError(f"X lacks columns that the model was fitted on: {_some(missing)}.")
        return frame.iloc[:, [places[name] for name in names]]
    if frame.shape[1] != n_columns:
        raise ValueError(
            f"X has {frame.shape[1]} features, but TabPack is expecting {n_columns} features as "
            "input."
        )
    return frame


def check_limits(n_columns: int, n_classes: int = 0) -> None:
    if n_columns > MAX_COLUMNS:
        raise ValueError(f"X has {n_columns:,} columns; the limit is {MAX_COLUMNS:,}.")
    if n_classes > MAX_CLASSES:
        raise ValueError(
            f"The target has {n_classes:,} classes; the limit is {MAX_CLASSES:,}. If it is a "
            "quantity, use regression."
        )


def _some(names: list[str]) -> str:
    return ", ".join(map(repr, names[:5])) + (f" and {len(names) - 5} more" * (len(names) > 5))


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
    array = np.asarray(values)
    try:
        if array.dtype.kind in "cmM":
            raise TypeError(f"its dtype is {array.dtype}. Complex data not supported, nor times.")
        if array.dtype == object:
            array = np.where(pd.isna(array), np.nan, array)
        return array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold real numbers: {error}") from None
