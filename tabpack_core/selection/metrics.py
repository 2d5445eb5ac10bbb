"""A user's metric, and what it needs of a prediction."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from sklearn.metrics import accuracy_score, roc_auc_score

from tabpack_core.base.targets import Task

Score = Callable[[np.ndarray, np.ndarray, np.ndarray | None], float]
Needs = Literal[
    "values", "median", "positive values", "probabilities", "ranks", "labels", "likeliest label"
]


@dataclass(frozen=True)
class Metric:
    """`score(y, predictions, weights)` is higher for better predictions.

    It gets class indices or raw values, and what `Ensemble.predict` returns. "ranks" is the area
    under the ROC curve, and "likeliest label" is accuracy. Other "labels" want a threshold.
    """

    name: str
    score: Score
    needs: Needs

    @classmethod
    def probe(cls, name: str, score: Score, task: Task) -> Self:
        """Find what a metric needs from its scores on a few made-up rows. Names can mislead."""

        def ask(y: np.ndarray, predictions: np.ndarray) -> float:
            try:
                with warnings.catch_warnings(action="ignore"):
                    return float(score(y, predictions, None))
            except Exception:  # It may work on the real rows alone. If not, it fails on those.
                return math.nan

        if task.classes is not None:
            return cls(name, score, _probe_classes(ask, len(task.classes)))
        # Of the usual errors, only the absolute ones are least at this target's median.
        y = np.array([0.1, 2, 2, 2, 2, 2, 30])
        best, *others = (ask(y, np.full(len(y), guess)) for guess in (2.0, 1.8, 2.2))
        if math.isfinite(best) and not math.isfinite(ask(y, 0 * y)):
            return cls(name, score, "positive values")
        return cls(name, score, "median" if all(best > other for other in others) else "values")


def _probe_classes(ask: Callable[[np.ndarray, np.ndarray], float], n_classes: int) -> Needs:
    rng = np.random.default_rng(0)
    y = rng.integers(n_classes, size=61)
    guesses = np.where(rng.random(len(y)) < 0.7, y, rng.integers(n_classes, size=len(y)))
    odds = rng.random((2, len(y), n_classes)) + (guesses[:, None] == np.arange(n_classes))
    first, second = odds / odds.sum(2, keepdims=True)  # The same labels, with other probabilities.
    score = ask(y, first)
    if n_classes == 2 and math.isclose(score, roc_auc_score(y, first[:, 1])):
        return "ranks"
    if score != ask(y, second):
        return "probabilities"
    return "likeliest label" if math.isclose(score, accuracy_score(y, guesses)) else "labels"
