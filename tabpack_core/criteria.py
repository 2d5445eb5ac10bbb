"""What selection minimises on the validation rows: the loss, or a user's metric."""

import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from tabpack_core.targets import Target


@dataclass(frozen=True)
class Metric:
    """`score(y, predictions, weights)` is higher for better predictions.

    It gets class indices or raw values, and what `Ensemble.predict` returns.
    """

    name: str
    score: Callable[[np.ndarray, np.ndarray, np.ndarray | None], float]

    @property
    def wants_median(self) -> bool:
        return self.name.endswith(("mean_absolute_error", "median_absolute_error"))


class Criterion(ABC):
    """Scores many candidates at once, from evidence that averages as predictions do."""

    name: str
    is_slow = False
    """Whether it scores one candidate at a time, for who knows how long."""

    def __init__(self, target: Target) -> None:
        self.target = target

    def evidence(self, predictions: np.ndarray) -> np.ndarray:
        """Reduce [candidates, outputs, rows] predictions to what `errors` needs."""
        return predictions

    @abstractmethod
    def errors(self, evidence: np.ndarray) -> np.ndarray:
        """Return each candidate's error. Lower is better."""

    def score(self, error: float) -> float:
        """Return an error as users know it."""
        return -error

    def constant_error(self) -> float:
        """Return the error of a model that ignores the features."""
        outputs = torch.from_numpy(self.target.best_constant)[None, :, None]
        constant = self.target.task.objective.predict(outputs)
        return float(self.errors(self.evidence(constant.numpy().repeat(len(self.target), 2)))[0])

    def _mean(self, by_row: np.ndarray) -> np.ndarray:
        weights = self.target.weights
        return np.asarray((by_row if weights is None else by_row * weights).mean(-1), np.float64)


class Loss(Criterion):
    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.objective = target.task.objective
        self.name = "mae" if target.task.is_median else self.objective.name

    def evidence(self, predictions: np.ndarray) -> np.ndarray:
        return self.objective.evidence(predictions, self.target.values)

    def errors(self, evidence: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore", invalid="ignore"):  # A member may have diverged.
            return self._mean(self.objective.losses(evidence))

    def score(self, error: float) -> float:
        if self.name == "rmse":
            error = math.sqrt(error)
        # The median's pinball loss is half the absolute error.
        return self.target.task.scale * error * (2 if self.name == "mae" else 1)


class _Accuracy(Criterion):
    name = "accuracy"

    def errors(self, evidence: np.ndarray) -> np.ndarray:
        labels = evidence[:, 0] > 0.5 if evidence.shape[1] == 1 else evidence.argmax(1)
        return -self._mean(labels == self.target.values)


class _BinaryAuc(Criterion):
    name = "roc_auc"

    def errors(self, evidence: np.ndarray) -> np.ndarray:
        # Probabilities sort as their bits do. With the label in a spare low bit, one plain sort
        # ranks the positives; ranking ties both ways gives them half the credit.
        bits = np.abs(evidence[:, 0].astype(np.float32)).view(np.uint32) << 1
        labels = self.target.values.astype(np.uint32)
        ranks, n_positive = np.arange(len(labels)), int(labels.sum())
        ties_won = ((np.sort(bits | labels) & 1) * ranks).sum(1)
        ties_lost = ((~np.sort(bits | (1 - labels)) & 1) * ranks).sum(1)
        pairs = (ties_won + ties_lost) / 2 - n_positive * (n_positive - 1) / 2
        return np.asarray(-pairs / (n_positive * (len(labels) - n_positive)))


class _Custom(Criterion):
    is_slow = True

    def __init__(self, target: Target, metric: Metric, y: np.ndarray) -> None:
        super().__init__(target)
        self.name, self._score, self._y = metric.name, metric.score, y
        self.forgives = False

    def errors(self, evidence: np.ndarray) -> np.ndarray:
        return np.array([self._error(predictions) for predictions in evidence], float)

    def _error(self, predictions: np.ndarray) -> float:
        try:
            return -self._score(self._y, self.target.task.decode(predictions), self.target.weights)
        except ValueError:
            # A metric that works may still refuse one candidate, such as a negative count.
            if self.forgives:
                return math.inf
            raise


def make_criterion(metric: Metric | None, target: Target, y: np.ndarray) -> Criterion:
    """Return the criterion for `metric`, or the loss where these rows leave it undefined.

    The metric is tried once, so that a broken one fails before any training.
    """
    if metric is None:
        return Loss(target)
    classes = target.task.classes or []
    lacks_class = bool(classes) and len(np.unique(y)) < len(classes)
    if metric.name == "accuracy" and classes:
        return _Accuracy(target)
    if metric.name == "roc_auc" and len(classes) == 2 and target.weights is None:
        return Loss(target) if lacks_class else _BinaryAuc(target)
    criterion = _Custom(target, metric, y)
    criterion.forgives = lacks_class
    with warnings.catch_warnings(action="ignore"):
        if not math.isfinite(criterion.constant_error()) and lacks_class:
            return Loss(target)
    criterion.forgives = True
    return criterion
