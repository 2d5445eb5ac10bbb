"""What selection minimises on the validation rows: the loss, or a user's metric."""

import math
import warnings
from abc import ABC, abstractmethod

import numpy as np

from tabpack_core.base.targets import Target
from tabpack_core.selection.metrics import Metric


class Criterion(ABC):
    """Scores many candidates at once, from their predictions in a reduced form."""

    is_slow = False
    """Whether it scores one candidate at a time, for who knows how long."""

    def __init__(self, target: Target, name: str) -> None:
        self.target, self.name = target, name

    def reduce(self, predictions: np.ndarray) -> np.ndarray:
        """Reduce [candidates, outputs, rows] predictions to what `errors` needs."""
        return predictions

    @abstractmethod
    def errors(self, reduced: np.ndarray) -> np.ndarray:
        """Return each candidate's error. Lower is better."""

    def score(self, error: float) -> float:
        """Return an error as users know it."""
        return -error

    def constant_error(self) -> float:
        """Return the error of a model that ignores the features."""
        constant = self.target.task.loss.predict(self.target.best_constant[None, :, None])
        return float(self.errors(self.reduce(constant.repeat(len(self.target), 2)))[0])

    def _mean(self, by_row: np.ndarray) -> np.ndarray:
        weights = self.target.weights
        return np.asarray((by_row if weights is None else by_row * weights).mean(-1), np.float64)


class MeanLoss(Criterion):
    def __init__(self, target: Target) -> None:
        self.loss = target.task.loss
        super().__init__(target, self.loss.name)

    def reduce(self, predictions: np.ndarray) -> np.ndarray:
        return self.loss.reduce(predictions, self.target.values)

    def errors(self, reduced: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore", invalid="ignore"):  # A member may have diverged.
            return self._mean(self.loss.by_row(reduced))

    def score(self, error: float) -> float:
        return self.loss.score(error, self.target.task.scale)


class _Accuracy(Criterion):
    def errors(self, reduced: np.ndarray) -> np.ndarray:
        labels = reduced[:, 0] > 0.5 if reduced.shape[1] == 1 else reduced.argmax(1)
        return -self._mean(labels == self.target.values)


class _BinaryAuc(Criterion):
    def errors(self, reduced: np.ndarray) -> np.ndarray:
        # Probabilities sort as their bits do. With the label in a spare low bit, one plain sort
        # ranks the positives; ranking ties both ways gives them half the credit.
        bits = np.abs(reduced[:, 0].astype(np.float32)).view(np.uint32) << 1
        labels = self.target.values.astype(np.uint32)
        ranks, n_positive = np.arange(len(labels)), int(labels.sum())
        ties_won = ((np.sort(bits | labels) & 1) * ranks).sum(1)
        ties_lost = ((~np.sort(bits | (1 - labels)) & 1) * ranks).sum(1)
        pairs = (ties_won + ties_lost) / 2 - n_positive * (n_positive - 1) / 2
        return np.asarray(-pairs / (n_positive * (len(labels) - n_positive)))


class _Custom(Criterion):
    is_slow = True

    def __init__(self, target: Target, metric: Metric, y: np.ndarray) -> None:
        super().__init__(target, metric.name)
        self._score, self._y = metric.score, y
        self.forgives = False

    def errors(self, reduced: np.ndarray) -> np.ndarray:
        return np.array([self._error(predictions) for predictions in reduced], float)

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
        return MeanLoss(target)
    classes = target.task.classes or []
    lacks_class = bool(classes) and len(np.unique(y)) < len(classes)
    if metric.needs == "likeliest label":
        return _Accuracy(target, metric.name)
    if metric.needs == "ranks" and target.weights is None:
        return MeanLoss(target) if lacks_class else _BinaryAuc(target, metric.name)
    criterion = _Custom(target, metric, y)
    criterion.forgives = lacks_class
    with warnings.catch_warnings(action="ignore"):
        if not math.isfinite(criterion.constant_error()) and lacks_class:
            return MeanLoss(target)
    criterion.forgives = True
    return criterion
