"""What the classifier and the regressor share: parameters, `fit`, and the fitted attributes."""

import reprlib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import partial
from numbers import Integral
from os import PathLike
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, column_or_1d

from tabpack_core.base.deadline import Deadline
from tabpack_core.base.settings import Settings, check_n_jobs, check_time_limit
from tabpack_core.base.targets import Task
from tabpack_core.data.inputs import unmask
from tabpack_core.data.rows import Rows
from tabpack_core.data.sparse import read_table, read_training_table
from tabpack_core.ensemble import Ensemble
from tabpack_core.report import Report
from tabpack_core.selection.scorers import make_metric

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(kw_only=True, eq=False, repr=False)
class BaseTabPack(BaseEstimator, ABC):
    preset: str = "auto"
    time_limit: float | None = None
    n_members: int | None = None
    cv: Any = None
    batch_size: int | None = None
    max_steps: int | None = None
    space: Mapping[str, Any] | None = None
    members: Sequence[Mapping[str, Any]] | None = None
    metric: Any = None
    selection: str | None = None
    max_ensemble_size: int | None = None
    patience: int | None = None
    ensemble_patience: int | None = None
    random_state: int | np.random.RandomState | np.random.Generator | None = None
    n_jobs: int | None = None
    device: str = "auto"
    verbose: int = 0
    ensemble_: Ensemble = field(init=False)
    report_: Report = field(init=False)
    # As with scikit-learn's splitters, groups that are routed to a search arrive without asking.
    __metadata_request__fit: ClassVar = {"groups": True}

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight: Any = None,
        sample_weight_val: Any = None,
        groups: Any = None,
    ) -> Self:
        """Train the members, and select an ensemble from them.

        Ctrl-C propagates, and leaves the estimator fitted with the ensemble so far.

        Parameters
        ----------
        X : table
            A pandas, polars or Arrow table, an array, a list of rows or a sparse matrix.
        y : array-like
            The target.
        X_val : table, optional
            Rows that alone decide the selection. Without them, folds of `X` do.
        y_val : array-like, optional
            Their target.
        sample_weight : array-like, optional
            Each row's weight in training and in selection.
        sample_weight_val : array-like, optional
            The weight of each row of `X_val`.
        groups : array-like, optional
            Rows with the same label stay in one fold. A splitter in `cv` gets them too.

        Returns
        -------
        self
            The fitted estimator.
        """
        # Only training needs torch.
        from tabpack_core.fitting.fit import Learner
        from tabpack_core.fitting.hardware import choose_hardware
        from tabpack_core.fitting.progress import show_progress
        from tabpack_core.fitting.result import FitResult
        from tabpack_core.planning.objective import choose_loss

        deadline = Deadline(check_time_limit(self.time_limit))
        hyperparameters = {
            item.name: getattr(self, item.name, item.default) for item in fields(Settings)
        }
        if isinstance(self.random_state, np.random.RandomState):
            hyperparameters["random_state"] = self.random_state.randint(2**31)
        if isinstance(self.random_state, np.random.Generator):
            hyperparameters["random_state"] = self.random_state.integers(2**31)
        settings = Settings.parse(hyperparameters)
        n_jobs = check_n_jobs(self.n_jobs)
        if not isinstance(self.verbose, Integral):
            raise ValueError(f"verbose must be 0, 1 or 2, got {self.verbose!r}.")
        if y is None:
            raise ValueError("TabPack requires y to be passed, but the target y is None.")
        if (X_val is None) != (y_val is None):
            raise ValueError("Pass both X_val and y_val, or neither.")
        if X_val is None and sample_weight_val is not None:
            raise ValueError("sample_weight_val needs X_val and y_val.")

        frame, names, bag = read_training_table(X)
        given = [column_or_1d(_unwrap(t), warn=True) for t in (y, y_val) if t is not None]
        task, targets = self._read_targets(given)
        rows, validation = Rows.check(frame, targets[0], sample_weight, groups=groups), None
        if X_val is not None:
            aligned = read_table(X_val, names, frame.shape[1], bag)
            validation = Rows.check(aligned, targets[1], sample_weight_val, "_val")
        metric = make_metric(self.metric, task)
        task = choose_loss(task, settings, metric, [own.y for own in (rows, validation) if own])

        hardware = choose_hardware(self.device, n_jobs, settings, frame.size)

        def keep(result: FitResult) -> None:
            self.ensemble_, self.report_ = result.ensemble, result.report
            self.n_features_in_ = result.ensemble.encoder.n_columns
            self._out_of_fold = result.out_of_fold and partial(
                result.out_of_fold.spread, len(frame)
            )

        with show_progress(int(self.verbose), deadline.limit) as show:

            def on_round(result: FitResult) -> None:
                keep(result)
                show(result.report)

            learner = Learner(settings, task, names, hardware, deadline, metric, on_round)
            keep(learner.fit(rows, validation))
        return self

    @abstractmethod
    def _read_targets(self, given: list[np.ndarray]) -> tuple[Task, list[np.ndarray]]:
        """Return the task, and `y` and any `y_val` as class indices or floats."""

    def _predict(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self.ensemble_.predict(X, n_jobs=check_n_jobs(self.n_jobs))

    def _explain(self, X: Any, name: str, value: Any, options: list[Any]) -> pd.DataFrame:
        if value not in options:
            raise ValueError(f"{name} must be one of {reprlib.repr(options)}, got {value!r}.")
        return self.ensemble_.explain(X, options.index(value), n_jobs=check_n_jobs(self.n_jobs))

    def to_onnx(self, path: str | PathLike[str]) -> None:
        """Write one ONNX file that predicts from raw columns. Needs the `onnx` extra.

        Parameters
        ----------
        path : str or path-like
            The file to write.
        """
        from tabpack_core.export import to_onnx

        check_is_fitted(self)
        to_onnx(self.ensemble_, path)

    def plot_history(self) -> "Figure":
        """Draw the validation score against time. Needs the `plot` extra.

        Returns
        -------
        matplotlib.figure.Figure
            The plot.
        """
        from tabpack_core.plots import plot_history

        check_is_fitted(self)
        return plot_history([self.report_])

    def plot_ranges(self) -> "Figure":
        """Draw where the selected members lie in each sampling range. Needs the `plot` extra.

        Returns
        -------
        matplotlib.figure.Figure
            The plot.
        """
        from tabpack_core.plots import plot_ranges

        check_is_fitted(self)
        return plot_ranges([self.report_])

    def plot_importances(self) -> "Figure":
        """Draw the largest `feature_importances_`. Needs the `plot` extra.

        Returns
        -------
        matplotlib.figure.Figure
            The plot.
        """
        from tabpack_core.plots import plot_importances

        importances = self.feature_importances_
        return plot_importances(
            self.ensemble_.names or [*map(str, range(len(importances)))], importances
        )

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each training column's share of the mean absolute contribution in `explain`."""
        check_is_fitted(self)
        if self.ensemble_.encoder.background is None:
            raise AttributeError("A model of an earlier release has no feature_importances_.")
        return self.ensemble_.importances

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The names of the training columns."""
        if self.ensemble_.names is None:
            raise AttributeError("The estimator was fitted without column names.")
        return np.array(self.ensemble_.names, dtype=object)

    @property
    def members_(self) -> pd.DataFrame:
        """The selected checkpoints, with their step, weight, score and hyperparameters."""
        check_is_fitted(self)
        return self.report_.members

    @property
    def history_(self) -> pd.DataFrame:
        """The ensemble's validation score at each evaluation."""
        check_is_fitted(self)
        return self.report_.history

    @property
    def best_score_(self) -> float:
        """The ensemble's score on rows that it did not train on, in the units of `history_`."""
        check_is_fitted(self)
        return self.report_.rounds[-1][-1] if self.report_.score is None else self.report_.score

    @property
    def oof_predictions_(self) -> np.ndarray:
        """Each training row's out-of-fold prediction, or NaN if no fold predicted it."""
        check_is_fitted(self)
        if not (spread := getattr(self, "_out_of_fold", None)):
            raise AttributeError(
                "oof_predictions_ needs a whole fit without X_val, and is not saved with the model."
            )
        return np.asarray(spread())

    def __getstate__(self) -> dict[str, Any]:
        # The predictions would tell of the training rows.
        return {k: v for k, v in super().__getstate__().items() if k != "_out_of_fold"}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags


def _unwrap(y: Any) -> np.ndarray:
    """Return a NumPy target, in which nullable dtypes keep their labels' types."""
    if isinstance(y, pd.Series | pd.DataFrame):
        return y.to_numpy()
    if isinstance(y, list | tuple) and any(isinstance(label, str) for label in y):
        return np.array(y, dtype=object)
    return unmask(y)
