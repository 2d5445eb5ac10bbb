"""scikit-learn's scorers as selection metrics."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import get_scorer, get_scorer_names

from tabpack_core.base.targets import Task
from tabpack_core.selection.metrics import Metric

_LOSS_NAMES = {
    True: {"log_loss"},
    False: {"rmse", "mse", "root_mean_squared_error", "mean_squared_error", "r2"},
}


class _Values(BaseEstimator):
    """Scorers want an estimator. This one is handed its own predictions as `X`."""

    def predict(self, X: np.ndarray) -> np.ndarray:
        return X


class _Probabilities(ClassifierMixin, BaseEstimator):
    def __init__(self, classes_: np.ndarray) -> None:
        self.classes_ = classes_

    def predict(self, X: np.ndarray) -> np.ndarray:
        return np.asarray(self.classes_[X.argmax(1)])

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        return X


def make_metric(metric: Any, task: Task) -> Metric | None:
    """Take a scorer or its name, with or without "neg_". `None` stands for the training loss."""
    is_classification = task.classes is not None
    if metric is None:
        return None
    if task.quantiles:
        raise ValueError("With quantiles, selection is by the pinball loss: leave metric as None.")
    name, scorer = "score", metric
    if isinstance(metric, str):
        if metric.removeprefix("neg_") in _LOSS_NAMES[is_classification]:
            return None
        name = next((n for n in (metric, f"neg_{metric}") if n in get_scorer_names()), "")
        if name == "roc_auc" and len(task.classes or ()) > 2:
            name = "roc_auc_ovr"
        scorer = get_scorer(name) if name else None
    if not callable(scorer):
        raise ValueError(
            "metric must be a name in sklearn.metrics.get_scorer_names(), or a scorer from "
            f"sklearn.metrics.make_scorer, got {metric!r}."
        )
    labels = np.array(task.classes or [])
    # A named scorer wants numbers, with 1 as the positive label. Other labels go as their indices.
    is_usable = labels.dtype.kind in "iuf" and (len(labels) > 2 or 1 in labels)
    if isinstance(metric, str) and not is_usable:
        labels = np.arange(len(labels))
    model = _Probabilities(labels) if is_classification else _Values()

    def score(y: np.ndarray, predictions: np.ndarray, weights: np.ndarray | None) -> float:
        extra = {} if weights is None else {"sample_weight": weights}
        try:
            return float(scorer(model, predictions, labels[y] if is_classification else y, **extra))
        except (TypeError, ValueError, AttributeError) as error:
            raise ValueError(
                f"metric={metric!r} cannot score this target: {error}. A metric of "
                "(y_true, y_pred) goes through sklearn.metrics.make_scorer."
            ) from error

    return Metric.probe(name, score, task)
