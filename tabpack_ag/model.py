"""The AutoGluon model: a thin adapter. torch loads at the first fit."""

import logging
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from autogluon.common.features.types import R_BOOL, R_CATEGORY, R_FLOAT, R_INT
from autogluon.common.utils.resource_utils import ResourceManager
from autogluon.core.constants import BINARY, MULTICLASS, QUANTILE, REGRESSION
from autogluon.core.metrics import Scorer, get_metric
from autogluon.core.utils.exceptions import NotEnoughMemoryError, TimeLimitExceeded
from autogluon.tabular.models.abstract.abstract_torch_model import AbstractTorchModel

from tabpack_ag.compiler import OnnxCompiler
from tabpack_ag.convert import RECIPE, make_task, read_settings, score_output, unify
from tabpack_ag.curves import CURVE_PARAMETERS, LearningCurves
from tabpack_ag.memory import estimate_footprint
from tabpack_ag.search_space import search_space
from tabpack_core.base.deadline import Deadline
from tabpack_core.base.resources import count_cores
from tabpack_core.base.targets import Task
from tabpack_core.data.inputs import as_frame
from tabpack_core.data.rows import Rows
from tabpack_core.fitting.progress import describe
from tabpack_core.fitting.result import FitResult
from tabpack_core.report import Report
from tabpack_core.selection.metrics import Metric

# AutoGluon sets the level of its own loggers from `verbosity`.
logger = logging.getLogger("autogluon.tabpack")

_LOSSES = {"log_loss", "root_mean_squared_error", "mean_squared_error", "r2", "pinball_loss"}


class TabPackModel(AbstractTorchModel):
    """An ensemble of MLPs that trains as one pack and stops at the time limit."""

    ag_key = "TABPACK"
    ag_name = "TabPack"
    # After the built-in models: TabPack can put any time to use, and would leave them none.
    ag_priority = 20
    seed_name = "random_state"
    default_num_gpus = 1
    default_resources_physical_cores_only = True
    _supported_problem_types: ClassVar = [BINARY, MULTICLASS, REGRESSION, QUANTILE]
    _default_auxiliary_params_extra: ClassVar = {
        "valid_raw_types": [R_BOOL, R_INT, R_FLOAT, R_CATEGORY],
        # Counting every column's values takes longer than our encoding, which drops constants too.
        "drop_unique": False,
    }
    _default_ag_args_ensemble_extra: ClassVar = {
        # Ray's start-up would eat a short limit, and one fold already uses every core.
        "fold_fitting_strategy": "sequential_local",
        "vary_seed_across_folds": True,
    }

    report: Report | None = None
    _cross_fitted: tuple[pd.Index, np.ndarray, np.ndarray] | None = None

    check_hyperparameters = staticmethod(read_settings)

    def _fit(
        self,
        X: pd.DataFrame,
        y: pd.Series,
        X_val: pd.DataFrame | None = None,
        y_val: pd.Series | None = None,
        time_limit: float | None = None,
        num_cpus: int | None = None,
        num_gpus: float = 0,
        sample_weight: np.ndarray | None = None,
        sample_weight_val: np.ndarray | None = None,
        **kwargs: Any,
    ) -> None:
        deadline = Deadline(time_limit)
        from tabpack_core.fitting.fit import Learner
        from tabpack_core.nn.devices import find_hardware

        hyperparameters = self._get_model_params()
        settings = read_settings(hyperparameters)
        device = self._resolve_fit_device(num_gpus)
        hardware = find_hardware(device, num_cpus, self._memory_allowance())
        task = make_task(self.problem_type, self.num_classes, self.quantile_levels)
        dtype = np.float64 if task.classes is None else np.int64
        frame, names = as_frame(self.preprocess(X, y=y))
        rows = Rows.check(frame, np.asarray(y, dtype), sample_weight)
        validation = None
        if X_val is not None and (sample_weight_val is None or np.any(sample_weight_val)):
            X_held, y_held = self.preprocess(X_val), np.asarray(y_val, dtype)
            validation = Rows.check(X_held, y_held, sample_weight_val, "_val")
        sets = {"train": (X, y), "val": (X_val, y_val)}
        curves = LearningCurves(self, sets | {"test": (kwargs.get("X_test"), kwargs.get("y_test"))})

        def on_round(result: FitResult) -> None:
            logger.log(15, f"\t{deadline.elapsed():.1f} s: {describe(result.report)}")
            curves.add(result.ensemble)

        metric = self._selection_metric(hyperparameters.get("metric"), task)
        learner = Learner(settings, task, names, hardware, deadline, metric, on_round)
        try:
            if X_val is None and RECIPE in hyperparameters:
                result = learner.refit(rows, hyperparameters[RECIPE])
            else:
                result = learner.fit(rows, validation, len(validation.X) if validation else 0)
        except TimeoutError as error:
            raise TimeLimitExceeded(str(error)) from error
        except MemoryError as error:
            raise NotEnoughMemoryError(str(error)) from error
        self.model, self.report = result.ensemble, result.report
        self.params_trained[RECIPE] = result.recipe
        if result.cross_fitted is not None and X_val is not None and validation is not None:
            self._cross_fitted = (X_val.index, *result.cross_fitted)
        curves.save()

    def predict_proba(
        self, X: pd.DataFrame, *, record_time: bool = False, **kwargs: Any
    ) -> np.ndarray:
        """Only AutoGluon's one scoring call after a fit sets `record_time`. That call gets the
        cross-fitted predictions, or TabPack would be scored on rows that chose its members.
        """
        predictions = super().predict_proba(X, record_time=record_time, **kwargs)
        if record_time and self._cross_fitted is not None:
            (index, rows, cross_fitted), self._cross_fitted = self._cross_fitted, None
            if X.index.equals(index):
                predictions[rows] = unify(self, cross_fitted)
        return np.asarray(predictions)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_cross_fitted": None}

    def _estimate_memory_usage(self, X: pd.DataFrame, **kwargs: Any) -> int:
        return int(super()._estimate_memory_usage(X, memory=self._memory_allowance(), **kwargs))

    @classmethod
    def _estimate_memory_usage_static(cls, **kwargs: Any) -> int:
        return estimate_footprint("cpu", **kwargs).total

    @classmethod
    def _estimate_gpu_memory_usage_static(cls, **kwargs: Any) -> int:
        return estimate_footprint("auto", **kwargs).device

    def _memory_allowance(self) -> int | None:
        """Return the bytes that AutoGluon lets this model use. The plan shrinks to fit them."""
        ratio = self.params_aux.get("max_memory_usage_ratio")
        return None if ratio is None else int(ratio * ResourceManager.get_available_virtual_mem())

    def _get_default_resources(self) -> tuple[int, float]:
        cpus, gpus = super()._get_default_resources()
        return min(cpus, count_cores(None)), gpus

    def _selection_metric(self, chosen: str | Scorer | None, task: Task) -> Metric | None:
        if isinstance(chosen, str):
            chosen = chosen.removeprefix("neg_")
        scorer = get_metric(chosen or self.stopping_metric, self.problem_type, "metric")
        if scorer.name in _LOSSES:
            return None
        return Metric.probe(scorer.name, partial(score_output, self, scorer), task)

    def _predict_proba(self, X: pd.DataFrame, **kwargs: Any) -> np.ndarray:
        n_jobs = kwargs.get("num_cpus") or self.fit_num_cpus
        return unify(self, self.model.predict(self.preprocess(X, **kwargs), n_jobs=n_jobs))

    def get_info(self, include_feature_metadata: bool = True) -> dict[str, Any]:
        info = super().get_info(include_feature_metadata=include_feature_metadata)
        return {**info, "members": self.report.selected if self.report else []}

    def _get_default_searchspace(self) -> dict[str, Any]:
        return search_space()

    @classmethod
    def _valid_compilers(cls) -> list[type]:
        return [OnnxCompiler]

    def _ag_params(self) -> set[str]:
        return CURVE_PARAMETERS

    def get_device(self) -> str:
        return "cpu"

    def _set_device(self, device: str) -> None:
        """The ensemble always predicts on the CPU, wherever it was trained."""

    @classmethod
    def _class_tags(cls) -> dict[str, Any]:
        return {"supports_learning_curves": True}

    def _more_tags(self) -> dict[str, Any]:
        return {"can_refit_full": True}
