"""Learning curves in AutoGluon's format."""

from typing import Any

from autogluon.core.metrics import get_metric
from autogluon.core.models import AbstractModel

from tabpack_ag.convert import score_output

CURVE_PARAMETERS = {"generate_curves", "curve_metrics", "use_error_for_curve_metrics"}


class LearningCurves:
    """Scores the ensemble on each given `(X, y)` set after every round, if the user asked."""

    def __init__(self, model: AbstractModel, sets: dict[str, tuple[Any, Any]]) -> None:
        options = model._get_ag_params()
        self._model = model
        self._as_error = options.get("use_error_for_curve_metrics", False)
        self._scorers = [
            get_metric(metric, model.problem_type, "curve_metrics")
            for metric in options.get("curve_metrics", [model.eval_metric])
        ]
        self._sets = {
            name: (model.preprocess(X), y)
            for name, (X, y) in sets.items()
            if X is not None and options.get("generate_curves")
        }
        self._curves: dict[str, dict[str, list[float]]] = {
            name: {scorer.name: [] for scorer in self._scorers} for name in self._sets
        }

    def add(self, ensemble: Any) -> None:
        for name, (X, y) in self._sets.items():
            predictions = ensemble.predict(X, n_jobs=self._model.fit_num_cpus)
            for scorer in self._scorers:
                score = score_output(self._model, scorer, y, predictions)
                value = scorer.convert_score_to_error(score) if self._as_error else score
                self._curves[name][scorer.name].append(value)

    def save(self) -> None:
        if self._sets:
            self._model.save_learning_curves([s.name for s in self._scorers], self._curves)
