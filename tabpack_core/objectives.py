"""The loss of each problem type: its gradient for training, and its value for selection."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

_TINY = np.float32(1e-9)
# Huber's loss turns linear this many standard deviations out, divided by a member's smoothing.
_HUBER_SCALE = 0.03


class Objective(ABC):
    """Outputs and predictions are [members, outputs, rows]; a batch's target is [members, rows]."""

    name: str
    n_outputs: int = 1

    def predict(self, outputs: Tensor) -> Tensor:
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

    @abstractmethod
    def evidence(self, predictions: np.ndarray, target: np.ndarray) -> np.ndarray:
        """Reduce predictions to all that the loss needs, in a form that can be averaged."""

    @abstractmethod
    def losses(self, evidence: np.ndarray) -> np.ndarray:
        """Return [..., rows] losses from [..., values, rows] evidence."""

    @abstractmethod
    def surprise(self, evidence: np.ndarray, shares: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the loss of [values, rows] evidence as a mean negative log-likelihood, up to a
        constant, and its gradient. The rows' `shares` sum to one.

        On that scale, one prior suits every problem type.
        """


class _Classification(Objective):
    name = "log_loss"

    def excess(self, gradient: Tensor, outputs: Tensor, smoothing: Tensor) -> Tensor:
        # A share of the label. Spreading it smooths labels towards the classes' frequencies.
        return (gradient - self.predict(outputs)).mul_(smoothing)

    def losses(self, evidence: np.ndarray) -> np.ndarray:
        return -np.log(evidence[..., 0, :] + _TINY)

    def surprise(self, evidence: np.ndarray, shares: np.ndarray) -> tuple[float, np.ndarray]:
        return (self.losses(evidence) * shares).sum(), -shares / (evidence + _TINY)


class Binary(_Classification):
    def predict(self, outputs: Tensor) -> Tensor:
        return outputs.sigmoid()

    def gradient(self, outputs: Tensor, target: Tensor) -> Tensor:
        return outputs.sigmoid().sub_(target[:, None])

    def best_constant(self, target: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.diff(np.log(np.bincount(target, weights, 2) + 0.5))

    def evidence(self, predictions: np.ndarray, target: np.ndarray) -> np.ndarray:
        return np.where(target == 1, predictions, 1 - predictions)


@dataclass
class Multiclass(_Classification):
    n_outputs: int

    def predict(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(1)

    def gradient(self, outputs: Tensor, target: Tensor) -> Tensor:
        index = target[:, None]
        return outputs.softmax(1).scatter_add_(1, index, outputs.new_full(index.shape, -1))

    def best_constant(self, target: np.ndarray, weights: np.ndarray) -> np.ndarray:
        logits = np.log(np.bincount(target, weights, self.n_outputs) + 0.5)
        return np.asarray(logits - logits.mean())

    def evidence(self, predictions: np.ndarray, target: np.ndarray) -> np.ndarray:
        return predictions[..., target, np.arange(len(target))][..., None, :]


class Regression(Objective):
    name = "rmse"

    def gradient(self, outputs: Tensor, target: Tensor) -> Tensor:
        return (outputs - target[:, None]).mul_(2)

    def excess(self, gradient: Tensor, outputs: Tensor, smoothing: Tensor) -> Tensor:
        bound = 2 * _HUBER_SCALE / smoothing
        return gradient - gradient.clamp(-bound, bound)

    def best_constant(self, target: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.array([np.average(target, weights=weights)])

    def evidence(self, predictions: np.ndarray, target: np.ndarray) -> np.ndarray:
        return predictions - target

    def losses(self, evidence: np.ndarray) -> np.ndarray:
        return np.square(evidence[..., 0, :])

    def surprise(self, evidence: np.ndarray, shares: np.ndarray) -> tuple[float, np.ndarray]:
        variance = (self.losses(evidence) * shares).sum() + _TINY
        return np.log(variance) / 2, evidence * shares / variance


class Quantiles(Regression):
    """Pinball loss at rising `levels`."""

    name = "pinball_loss"

    def __init__(self, levels: list[float]) -> None:
        self.n_outputs = len(levels)
        self._levels = np.array(levels, np.float32)[:, None]

    def predict(self, outputs: Tensor) -> Tensor:
        # Sorting never raises the loss, and an average of sorted members cannot cross.
        return outputs.sort(1).values

    def gradient(self, outputs: Tensor, target: Tensor) -> Tensor:
        levels = torch.from_numpy(self._levels).to(outputs.device)
        return (outputs > target[:, None]).to(outputs.dtype).sub_(levels).div_(self.n_outputs)

    def excess(self, gradient: Tensor, outputs: Tensor, smoothing: Tensor) -> Tensor:
        return torch.zeros_like(gradient)  # The pinball loss is linear already.

    def best_constant(self, target: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.quantile(target, self._levels[:, 0])

    def losses(self, evidence: np.ndarray) -> np.ndarray:
        return np.asarray((np.maximum(evidence, 0) - self._levels * evidence).mean(-2))

    def surprise(self, evidence: np.ndarray, shares: np.ndarray) -> tuple[float, np.ndarray]:
        spread = (self.losses(evidence) * shares).sum() + _TINY
        slopes = ((evidence > 0) - self._levels) / self.n_outputs
        return np.log(spread), slopes * shares / spread
