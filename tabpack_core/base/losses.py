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

    @abstractmethod
    def excess(self, gradient: Tensor, outputs: Tensor, smoothing: Tensor) -> Tensor:
        """Return the part of each row's gradient that `smoothing` spreads over the whole batch."""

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

    def score(self, mean: float) -> float:
        """Return a mean of `by_row` in the units that `name` promises."""
        return mean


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
        bound = 2 * _HUBER_SCALE / smoothing
        return gradient - gradient.clamp(-bound, bound)

    def best_constant(self, target: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.array([np.average(target, weights=weights)])

    def by_row(self, reduced: np.ndarray) -> np.ndarray:
        return np.square(reduced[..., 0, :])

    def likelihood(self, reduced: np.ndarray, shares: np.ndarray) -> tuple[float, np.ndarray]:
        variance = (self.by_row(reduced) * shares).sum() + _TINY
        return np.log(variance) / 2, reduced * shares / variance

    def score(self, mean: float) -> float:
        return mean**0.5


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

    def excess(self, gradient: Tensor, outputs: Tensor, smoothing: Tensor) -> Tensor:
        return gradient * 0  # The pinball loss is linear already.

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

    def score(self, mean: float) -> float:
        return 2 * mean
