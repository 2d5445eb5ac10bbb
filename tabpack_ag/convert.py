"""Between AutoGluon's hyperparameters, problem types and predictions, and the core's."""

from typing import Any

import numpy as np
from autogluon.core.constants import BINARY, MULTICLASS, QUANTILE
from autogluon.core.metrics import Scorer
from autogluon.core.models import AbstractModel

from tabpack_core.base.settings import Settings
from tabpack_core.base.targets import Task

RECIPE = "refit_recipe"
_SUPPLIED = {
    "time_limit": "time_limit",
    "n_jobs": "num_cpus",
    "device": "num_gpus",
    "verbose": "verbosity",
    "quantiles": "quantile_levels",
}


def read_settings(hyperparameters: dict[str, Any]) -> Settings:
    """Return the core's settings, or raise a `ValueError` that names the bad hyperparameter."""
    for name in hyperparameters.keys() & _SUPPLIED:
        raise ValueError(f"AutoGluon supplies {name!r}: use its own {_SUPPLIED[name]} instead.")
    own = {k: v for k, v in hyperparameters.items() if not k.startswith(("ag.", "ag_args"))}
    return Settings.parse({k: v for k, v in own.items() if k not in (RECIPE, "metric")})


def make_task(problem_type: str | None, n_classes: int | None, quantiles: Any = (0.5,)) -> Task:
    if problem_type in (BINARY, MULTICLASS):
        return Task(classes=list(range(n_classes or 2)))
    return Task(quantiles=[*map(float, quantiles)] if problem_type == QUANTILE else None)


def unify(model: AbstractModel, predictions: np.ndarray) -> np.ndarray:
    return predictions[:, 1] if model.problem_type == BINARY else predictions


def score_output(
    model: AbstractModel, scorer: Scorer, y: Any, predictions: np.ndarray, weights: Any = None
) -> float:
    """Score what the core's ensemble returns."""
    unified = unify(model, predictions)
    return float(model.score_with_y_pred_proba(y, unified, metric=scorer, sample_weight=weights))
