"""What is predicted, and the target in the form that members train on."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from tabpack_core.base.losses import Binary, Loss, Median, Multiclass, Quantiles, Regression

_MAX_SUMMARIES = 3


@dataclass(frozen=True)
class Task:
    """Classification into `classes`, or regression of the mean, the median or `quantiles`.

    A regression target is standardised by `center` and `scale`.
    """

    classes: list[Any] | None = None
    quantiles: list[float] | None = None
    is_median: bool = False
    center: float = 0.0
    scale: float = 1.0
    common: tuple[int, ...] = field(default=(), compare=False)
    """The classes that target statistics are of. Only a fit needs them."""

    @cached_property
    def loss(self) -> Loss:
        if self.classes is not None:
            return Binary() if len(self.classes) == 2 else Multiclass(len(self.classes))
        if self.quantiles:
            return Quantiles(sorted(self.quantiles))
        return Median([0.5]) if self.is_median else Regression()

    @property
    def n_summaries(self) -> int:
        return min(self.loss.n_outputs, _MAX_SUMMARIES) if self.classes else 1

    def scaled_to(self, y: np.ndarray) -> Self:
        if self.classes is not None:
            ranked = np.argsort(-np.bincount(y), kind="stable")[:_MAX_SUMMARIES].tolist()
            return replace(self, common=self.common or tuple(ranked))
        low, high = y.min(), y.max()
        if low == high:
            return replace(self, center=float(low), scale=0.0)
        # Within [0, 1], squares neither overflow nor vanish.
        span = high - low
        unit = (y - low) / span
        return replace(self, center=float(low + span * unit.mean()), scale=float(span * unit.std()))

    def encode(self, y: np.ndarray, weights: np.ndarray | None) -> "Target":
        """Take class indices or raw values."""
        if self.classes is None:
            y = ((y - self.center) / (self.scale or 1)).clip(-1e12, 1e12).astype(np.float32)
        if weights is not None:
            weights = weights / weights.max()
            weights = None if weights.min() == 1 else (weights / weights.mean()).astype(np.float32)
        return Target(self, y, weights)

    def decode(self, predictions: np.ndarray) -> np.ndarray:
        """From [outputs, rows] to [rows, classes], [rows, quantiles] or [rows], in float64."""
        values = predictions.T.astype(np.float64)
        if self.classes is not None:
            if len(self.classes) == 2:
                values = np.minimum(np.maximum(values, 0.0), 1.0)
                return np.concatenate([1 - values, values], 1)
            return values / np.sum(values, 1, keepdims=True)
        values = values * self.scale + self.center
        return values.take(np.argsort(np.argsort(self.quantiles)) if self.quantiles else 0, 1)


@dataclass(frozen=True)
class Target:
    """Class indices or standardised values, with weights that average one, or none if equal."""

    task: Task
    values: np.ndarray
    weights: np.ndarray | None

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: np.ndarray) -> Self:
        weights = None if self.weights is None else self.weights[rows]
        return replace(self, values=self.values[rows], weights=weights)

    @property
    def row_weights(self) -> np.ndarray:
        return np.ones(len(self), np.float32) if self.weights is None else self.weights

    @cached_property
    def best_constant(self) -> np.ndarray:
        outputs = self.task.loss.best_constant(self.values, self.row_weights)
        return outputs.astype(np.float32)

    @cached_property
    def summaries(self) -> tuple[np.ndarray, np.ndarray]:
        """Return a few centred [features, rows] views of the target, and the rows' weights."""
        features = self.values[None]
        if self.task.classes is not None and len(self.task.classes) > 2:
            features = features == np.array(self.task.common)[:, None]
        weights = self.row_weights
        return features - np.average(features, axis=1, weights=weights, keepdims=True), weights
