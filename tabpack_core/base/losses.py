"""The loss of each problem type: its gradient for training, and its value for selection."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import expit

if TYPE_CHECKING:  # Gradients need only the methods of the tensors that they are given.
    from torch import Tensor

_TINY = np.float32(1e-9)
# Huber's loss turns linear this many standard deviations out, divided by a member's smoothing.
_HUBER_SCALE = 0.03
# A logarithm's bound, in training and prediction alike, which keeps float32 finite.
_MAX_LOG = 15.0
INTERVAL_LEVELS = (0.01, 0.05, 0.25, 0.75, 0.95, 0.99)
_INTERVAL_WEIGHT = 3.0


class Loss(ABC):
    """Outputs and predictions are [..., outputs, rows]; a batch's target is [members, rows]."""

    name: str
    n_outputs: int = 1

    def predict(self, outputs: np.ndarray) -> np.ndarray:
        """Return what the ensemble averages: probabilities or values, never logits."""
        return outputs

    @abstractmethod
    def gradient(self, outputs: Tensor, target: Tensor) -> Tensor:
        """Return the gradient of each row's loss by the outputs."""

    def excess(self, gradient: Tensor, outputs: Tensor, smoothing: Tensor) -> Tensor | None:
        """Return the part of each row's gradient that `smoothing` spreads over the whole batch."""
        return None

    def rescale(self, factor: float, shift: float) -> np.ndarray:
        """Return the [2, outputs] factors and shifts of outputs that do so to the predictions."""
        return np.repeat([[factor], [shift]], self.n_outputs, 1)

    @abstractmethod
    def best_constant(self, target: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the outputs that are best without looking at the features."""

    def reduce(self, predictions: np.ndarray, target: np.ndarray) -> np.ndarray:
        """Reduce predictions to all that the loss needs, in a form that can be averaged."""
        return predictions - target

    @abstractmethod
    def by_row(self, reduced: np.ndarray) -> np.ndarray:
        """Return [..., rows] losses from [..., values, rows] reduced predictions."""

    @abstractmethod
    def likelihood(self, reduced: np.ndarray, shares: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the loss of [values, rows] reduced predictions as a mean negative log-likelihood,
        up to a constant, and its gradient. The rows' `shares` sum to one.

        On that scale, one prior suits every problem type.
        """

    def score(self, mean: float, scale: float) -> float:
        """Return a mean of `by_row` in the units that `name` promises, for a target's `scale`."""
        return mean * scale


class _Classification(Loss):
    name = "log_loss"

    @abstractmethod
    def _probabilities(self, outputs: Tensor) -> Tensor: ...

    def excess(self, gradient: Tensor, outputs: Tensor, smoothing: Tensor) -> Tensor:
        # A share of the label. Spreading it smooths labels towards the classes' frequencies.
        return (gradient - self._probabilities(outputs)).mul_(smoothing)

    def by_row(self, reduced: np.ndarray) -> np.ndarray:
        return -np.log(reduced[..., 0, :] + _TINY)

    def likelihood(self, reduced: np.ndarray, shares: np.ndarray) -> tuple[float, np.ndarray]:
        return (self.by_row(reduced) * shares).sum(), -shares / (reduced + _TINY)


class Binary(_Classification):
    def predict(self, outputs: np.ndarray) -> np.ndarray:
        return expit(outputs)

    def _probabilities(self, outputs: Tensor) -> Tensor:
        return outputs.sigmoid()

    def gradient(self, outputs: Tensor, target: Tensor) -> Tensor:
        return outputs.sigmoid().sub_(target[:, None])

    def best_constant(self, target: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.diff(np.log(np.bincount(target, weights, 2) + 0.5))

    def reduce(self, predictions: np.ndarray, target: np.ndarray) -> np.ndarray:
        return np.where(target == 1, predictions, 1 - predictions)


@dataclass
class Multiclass(_Classification):
    n_outputs: int

    def predict(self, outputs: np.ndarray) -> np.ndarray:
        odds = np.exp(outputs - np.max(outputs, -2, keepdims=True))
        return odds / np.sum(odds, -2, keepdims=True)

    def _probabilities(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(1)

    def gradient(self, outputs: Tensor, target: Tensor) -> Tensor:
        index = target[:, None]
        return outputs.softmax(1).scatter_add_(1, index, outputs.new_full(index.shape, -1))

    def best_constant(self, target: np.ndarray, weights: np.ndarray) -> np.ndarray:
        logits = np.log(np.bincount(target, weights, self.n_outputs) + 0.5)
        return np.asarray(logits - logits.mean())

    def reduce(self, predictions: np.ndarray, target: np.ndarray) -> np.ndarray:
        return predictions[..., target, np.arange(len(target))][..., None, :]


class Regression(Loss):
    name = "rmse"

    def gradient(self, outputs: Tensor, target: Tensor) -> Tensor:
        return (outputs - target[:, None]).mul_(2)

    def excess(self, gradient: Tensor, outputs: Tensor, smoothing: Tensor) -> Tensor:
        bound = smoothing.reciprocal().mul_(2 * _HUBER_SCALE)
        return gradient - gradient.clamp(-bound, bound)

    def best_constant(self, target: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.array([np.average(target, weights=weights)])

    def by_row(self, reduced: np.ndarray) -> np.ndarray:
        return np.square(reduced[..., 0, :])

    def likelihood(self, reduced: np.ndarray, shares: np.ndarray) -> tuple[float, np.ndarray]:
        variance = (self.by_row(reduced) * shares).sum() + _TINY
        return np.log(variance) / 2, reduced * shares / variance

    def score(self, mean: float, scale: float) -> float:
        return float(mean**0.5 * scale)


@dataclass
class Tweedie(Loss):
    """The deviance of a positive mean, whose logarithm is the output. Power 1 is Poisson's."""

    power: float
    name = "deviance"

    def predict(self, outputs: np.ndarray) -> np.ndarray:
        return np.exp(np.minimum(np.maximum(outputs, -_MAX_LOG), _MAX_LOG))

    def gradient(self, outputs: Tensor, target: Tensor) -> Tensor:
        logs = outputs.clamp(-_MAX_LOG, _MAX_LOG)
        return logs.exp().sub_(target[:, None]).mul_(logs.mul_(1 - self.power).exp_())

    def rescale(self, factor: float, shift: float) -> np.ndarray:
        return np.array([[1], [np.log(factor + _TINY)]])

    def best_constant(self, target: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.log([np.average(target, weights=weights) + _TINY])

    def reduce(self, predictions: np.ndarray, target: np.ndarray) -> np.ndarray:
        return np.concatenate([predictions, np.broadcast_to(target, predictions.shape)], -2)

    def by_row(self, reduced: np.ndarray) -> np.ndarray:
        mean, y, p = reduced[..., 0, :], reduced[..., 1, :], self.power
        logs = np.log(y / mean + (y == 0))
        # In this form float32 does not cancel near the powers 1 and 2.
        first, second = (np.expm1(k * logs) / k if k else logs for k in (1 - p, 2 - p))
        return np.asarray(
            2 * mean ** (2 - p) * np.where(y, y / mean * first - second, self._at_zero)
        )

    @property
    def _at_zero(self) -> float:
        return 1 / (2 - self.power) if self.power < 2 else 0.0

    def likelihood(self, reduced: np.ndarray, shares: np.ndarray) -> tuple[float, np.ndarray]:
        dispersion, (mean, y) = (self.by_row(reduced) * shares).sum() + _TINY, reduced
        slopes = (mean - y) * mean**-self.power * shares / dispersion
        return np.log(dispersion) / 2, np.stack([slopes, 0 * slopes])

    def score(self, mean: float, scale: float) -> float:
        return float(mean * scale ** (2 - self.power))


class Quantiles(Loss):
    """Pinball loss at rising `levels`."""

    name = "pinball_loss"

    def __init__(self, levels: list[float]) -> None:
        self.n_outputs = len(levels)
        self._levels = np.array(levels, np.float32)[:, None]

    def predict(self, outputs: np.ndarray) -> np.ndarray:
        # Sorting never raises the loss, and an average of sorted members cannot cross.
        return np.sort(outputs, -2)

    def gradient(self, outputs: Tensor, target: Tensor) -> Tensor:
        levels = outputs.new_tensor(self._levels)
        return (outputs > target[:, None]).to(outputs.dtype).sub_(levels).div_(self.n_outputs)

    def best_constant(self, target: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.quantile(target, self._levels[:, 0])

    def by_row(self, reduced: np.ndarray) -> np.ndarray:
        return np.asarray((np.maximum(reduced, 0) - self._levels * reduced).mean(-2))

    def likelihood(self, reduced: np.ndarray, shares: np.ndarray) -> tuple[float, np.ndarray]:
        spread = (self.by_row(reduced) * shares).sum() + _TINY
        slopes = ((reduced > 0) - self._levels) / self.n_outputs
        return np.log(spread), slopes * shares / spread


class Median(Quantiles):
    name = "mae"

    def score(self, mean: float, scale: float) -> float:
        return 2 * mean * scale


class WithIntervals(Loss):
    """The `point` loss on a first output, which alone selects, and quantiles on the others."""

    def __init__(self, point: Loss) -> None:
        self.point, self.quantiles = point, Quantiles(list(INTERVAL_LEVELS))
        self.name, self.n_outputs = point.name, 1 + len(INTERVAL_LEVELS)

    def predict(self, outputs: np.ndarray) -> np.ndarray:
        point, others = (outputs.take(at, -2) for at in ([0], range(1, self.n_outputs)))
        return np.concatenate([self.point.predict(point), others], -2)

    def gradient(self, outputs: Tensor, target: Tensor) -> Tensor:
        gradient = outputs.new_empty(outputs.shape)
        gradient[:, :1] = self.point.gradient(outputs[:, :1], target)
        gradient[:, 1:] = self.quantiles.gradient(outputs[:, 1:], target).mul_(_INTERVAL_WEIGHT)
        return gradient

    def excess(self, gradient: Tensor, outputs: Tensor, smoothing: Tensor) -> Tensor | None:
        return self.point.excess(gradient[:, :1], outputs[:, :1], smoothing)

    def rescale(self, factor: float, shift: float) -> np.ndarray:
        return np.hstack([own.rescale(factor, shift) for own in (self.point, self.quantiles)])

    def best_constant(self, target: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.hstack(
            [own.best_constant(target, weights) for own in (self.point, self.quantiles)]
        )

    def reduce(self, predictions: np.ndarray, target: np.ndarray) -> np.ndarray:
        return self.point.reduce(predictions[..., :1, :], target)

    def by_row(self, reduced: np.ndarray) -> np.ndarray:
        return self.point.by_row(reduced)

    def likelihood(self, reduced: np.ndarray, shares: np.ndarray) -> tuple[float, np.ndarray]:
        return self.point.likelihood(reduced, shares)

    def score(self, mean: float, scale: float) -> float:
        return self.point.score(mean, scale)
