"""What is predicted, and the target in the form that members train on."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from tabpack_core.base import losses
from tabpack_core.base.quantiles import GRID, Calibration, interpolation, nominal_coverage, snap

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
    power: float | None = None
    """That of a Tweedie loss."""
    is_nonnegative: bool = False
    has_intervals: bool = False
    calibration: Calibration | None = None
    """Of the sorted `quantiles`, or of the intervals' `GRID`."""
    odds: list[float] | None = None
    """The label is the class whose probability is highest when multiplied by these."""
    line: list[float] | None = None
    """The slope and the intercept that undo the networks' pull towards the mean."""
    common: tuple[int, ...] = field(default=(), compare=False)
    """The classes that target statistics are of. Only a fit needs them."""

    @cached_property
    def loss(self) -> losses.Loss:
        if self.classes is not None:
            n_classes = len(self.classes)
            return losses.Binary() if n_classes == 2 else losses.Multiclass(n_classes)
        if self.quantiles:
            return losses.Quantiles(sorted(self.quantiles))
        point: losses.Loss = losses.Median([0.5]) if self.is_median else losses.Regression()
        point = losses.Tweedie(self.power) if self.power else point
        return losses.WithIntervals(point) if self.has_intervals else point

    @property
    def n_scored(self) -> int:
        """The number of outputs that selection scores."""
        return 1 if self.has_intervals else self.loss.n_outputs

    @property
    def n_summaries(self) -> int:
        return min(self.loss.n_outputs, _MAX_SUMMARIES) if self.classes else 1

    def scaled_to(self, y: np.ndarray) -> Self:
        if self.classes is not None:
            ranked = np.argsort(-np.bincount(y), kind="stable")[:_MAX_SUMMARIES].tolist()
            return replace(self, common=self.common or tuple(ranked))
        low, high = y.min(), y.max()
        task = replace(self, is_nonnegative=bool(low >= 0))
        if self.power:
            return replace(task, scale=float(high and high * (y / high).mean()))
        if low == high:
            return replace(task, center=float(low), scale=0.0)
        # Within [0, 1], squares neither overflow nor vanish.
        span = high - low
        unit = (y - low) / span
        return replace(task, center=float(low + span * unit.mean()), scale=float(span * unit.std()))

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
        if not self.quantiles:
            values = values.take([0], 1).reshape(-1)
            return self._in_units(values * self.line[0] + self.line[1] if self.line else values)
        if self.calibration:
            values = np.sort(self._calibrated(values), 1)
        return self._snapped(values).take(np.argsort(np.argsort(self.quantiles)), 1)

    def decode_interval(self, predictions: np.ndarray, coverage: float) -> np.ndarray:
        """From [outputs, rows] to the [rows, 2] ends of a central interval."""
        coverage = nominal_coverage(coverage, self.calibration) if self.calibration else coverage
        return self.decode_levels(predictions, [0.5 - coverage / 2, 0.5 + coverage / 2])

    def decode_levels(self, predictions: np.ndarray, levels: ArrayLike) -> np.ndarray:
        grid = np.sort(self._calibrated(predictions.T.astype(np.float64)), 1)
        return self._snapped(grid @ interpolation(GRID, levels))

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        """Return each row's label, as an index into `classes`."""
        return np.argmax(probabilities * np.array(self.odds) if self.odds else probabilities, 1)

    @cached_property
    def raw_quantiles(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The levels to calibrate, and the matrices from outputs to those and to their centre."""
        if self.quantiles:
            levels = np.sort(self.quantiles)
            return levels, np.eye(len(levels)), interpolation(levels, [0.5], extends=False)
        own, center = (interpolation(losses.INTERVAL_LEVELS, at) for at in (GRID, [0.5]))
        return GRID, np.pad(own, [(1, 0), (0, 0)]), np.pad(center, [(1, 0), (0, 0)])

    def _calibrated(self, values: np.ndarray) -> np.ndarray:
        _, own, center = self.raw_quantiles
        shifts = np.zeros(1)
        if self.calibration:
            own = center + np.array(self.calibration["stretches"]) * (own - center)
            shifts = np.array(self.calibration["shifts"])
        result: np.ndarray = values @ own + shifts
        return result

    def _snapped(self, values: np.ndarray) -> np.ndarray:
        values = self._in_units(values)
        return snap(values, self.calibration) if self.calibration else values

    def _in_units(self, values: np.ndarray) -> np.ndarray:
        values = values * self.scale + self.center
        return np.maximum(values, 0.0) if self.is_nonnegative else values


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
