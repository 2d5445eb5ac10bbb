"""The AutoGluon model: a thin adapter. torch loads at the first fit."""

import logging
import re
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
from tabpack_ag.features import MODEL_NAME, Features
from tabpack_ag.memory import estimate_footprint
from tabpack_ag.search_space import search_space
from tabpack_core.base.deadline import Deadline
from tabpack_core.base.resources import count_cores
from tabpack_core.base.targets import Task
from tabpack_core.data.inputs import as_frame
from tabpack_core.data.rows import Rows
from tabpack_core.fitting.progress import describe
from tabpack_core.fitting.result import FitResult, Predictions
from tabpack_core.report import Report
from tabpack_core.selection.metrics import Metric

# AutoGluon sets the level of its own loggers from `verbosity`.
logger = logging.getLogger("autogluon.tabpack")

_STALL_SECONDS = 0.8
_TIMED_ROWS = 500
_LOSSES = {"log_loss", "root_mean_squared_error", "mean_squared_error", "r2", "pinball_loss"}


class TabPackModel(AbstractTorchModel):
    """An ensemble of MLPs that trains as one pack and stops at the time limit.

    `TabularPredictor` makes one for the key "TABPACK". Its hyperparameters are the parameters of
    `tabpack_core.TabPackClassifier`, less those that AutoGluon supplies.

    Attributes
    ----------
    report : Report or None
        The record of the fit.
    """

    ag_key = "TABPACK"
    ag_name = MODEL_NAME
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
        # A bag is one fit, whose folds share packs and select together.
        "use_child_oof": True,
        # Otherwise, Ray's start-up would eat a short limit, and one fold already uses every core.
        "fold_fitting_strategy": "sequential_local",
        "vary_seed_across_folds": True,
    }

    report: Report | None = None
    _own_features = Features()
    _out_of_fold: np.ndarray | None = None
    _untimed_index: pd.Index | None = None
    _cross_fitted: tuple[pd.DataFrame, Predictions] | None = None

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
        if time_limit is not None and X_val is not None and self._is_fold:
            # One fold that overruns by a quarter costs the whole bag, so a stall needs more room.
            time_limit -= min(max(_STALL_SECONDS - time_limit / 4, 0), time_limit / 4)
        deadline = Deadline(time_limit)
        from tabpack_core.fitting.fit import Learner
        from tabpack_core.fitting.hardware import choose_hardware
        from tabpack_core.planning.objective import choose_loss

        hyperparameters = self._get_model_params()
        settings = read_settings(hyperparameters)
        hardware = choose_hardware(
            self._choose_device(num_gpus), num_cpus, settings, X.size, self._memory_allowance()
        )
        task = make_task(self.problem_type, self.num_classes, self.quantile_levels)
        dtype = np.float64 if task.classes is None else np.int64
        frame, names = as_frame(self.preprocess(X, y=y, is_train=True))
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
        task = choose_loss(task, settings, metric, [own.y for own in (rows, validation) if own])
        is_scored = self._is_fold if X_val is None else validation is not None
        learner = Learner(settings, task, names, hardware, deadline, metric, on_round, is_scored)
        try:
            if X_val is None and RECIPE in hyperparameters:
                result = learner.refit(rows, hyperparameters[RECIPE])
            else:
                result = learner.fit(rows, validation, decides=self._is_fold)
        except TimeoutError as error:
            raise TimeLimitExceeded(str(error)) from error
        except MemoryError as error:
            raise NotEnoughMemoryError(str(error)) from error
        self.model, self.report = result.ensemble, result.report
        self.params_trained[RECIPE] = result.recipe
        if X_val is None and is_scored and result.out_of_fold is not None:
            self._out_of_fold = unify(self, result.out_of_fold.spread(len(X))).astype(np.float32)
            self._untimed_index = X.index if X.index.is_unique else None
        self._cross_fitted = result.cross_fitted and (X_val, result.cross_fitted)
        curves.add(result.ensemble)
        curves.save()

    def _choose_device(self, num_gpus: float) -> str:
        """AutoGluon lets a user ask for Apple's GPU, but resolves only CUDA."""
        import torch

        if num_gpus and not torch.cuda.is_available() and torch.backends.mps.is_available():
            return "mps"
        return str(self._resolve_fit_device(num_gpus, "auto"))

    def _preprocess(self, X: pd.DataFrame, is_train: bool = False, **kwargs: Any) -> pd.DataFrame:
        X = super()._preprocess(X, **kwargs)
        if is_train:
            self._own_features = Features.find(X, self.feature_metadata)
        return self._own_features(X)

    @property
    def _is_fold(self) -> bool:
        """Whether this is a child of a bag, which AutoGluon tells it by its name alone."""
        return re.fullmatch(r"S\d+F\d+", self.name) is not None

    def predict_proba_oof(self, X: pd.DataFrame, y: Any = None, **kwargs: Any) -> np.ndarray:
        """Return the out-of-fold predictions of the one fit in a bag.

        Parameters
        ----------
        X : DataFrame
            The training rows.
        y : Series, optional
            Not used.
        **kwargs : dict
            Not used.

        Returns
        -------
        ndarray
            What `predict_proba` returns, from networks that did not train on each row.
        """
        if self._out_of_fold is None or len(X) != len(self._out_of_fold):
            raise ValueError(
                "Out-of-fold predictions are of the training rows of the one fit in a bag, and are "
                "not saved with the model."
            )
        self._untimed_index = None
        return self._out_of_fold

    def predict_proba(
        self, X: pd.DataFrame, *, record_time: bool = False, **kwargs: Any
    ) -> np.ndarray:
        index, self._untimed_index = self._untimed_index, None
        if index is not None and self._out_of_fold is not None and len(X) == _TIMED_ROWS:
            # Before a bag asks for the out-of-fold predictions, it times a sample of its rows. It
            # would discard the fit if predicting them all seemed slow, although that is done.
            places = index.get_indexer(X.index)
            if places.min() >= 0:
                return np.asarray(self._out_of_fold[places])
        # Only AutoGluon's one scoring call after a fit sets `record_time`. If its rows chose the
        # members, it gets their cross-fitted predictions.
        predictions = super().predict_proba(X, record_time=record_time, **kwargs)
        if record_time and self._cross_fitted is not None:
            (X_val, (rows, values)), self._cross_fitted = self._cross_fitted, None
            if X.equals(X_val):
                predictions[rows] = unify(self, values)
        return np.asarray(predictions)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_cross_fitted": None, "_out_of_fold": None, "_untimed_index": None}

    def _estimate_memory_usage(self, X: pd.DataFrame, **kwargs: Any) -> int:
        kwargs |= {"memory": self._memory_allowance(), "feature_metadata": self.feature_metadata}
        return int(super()._estimate_memory_usage(X, is_fold=self._is_fold, **kwargs))

    @classmethod
    def _estimate_memory_usage_static(cls, **kwargs: Any) -> int:
        return estimate_footprint("cpu", **kwargs).total

    @classmethod
    def _estimate_gpu_memory_usage_static(cls, **kwargs: Any) -> int:
        import torch

        return estimate_footprint("cuda" if torch.cuda.is_available() else "cpu", **kwargs).device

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
        # A bag asks before the fit. Tuning asks after it, and else scores the validation rows.
        has_oof = self.model is None or self._out_of_fold is not None
        return {"can_refit_full": True, "valid_oof": has_oof}
