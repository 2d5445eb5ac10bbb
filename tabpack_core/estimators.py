"""TabPack as scikit-learn estimators."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import d2_pinball_score, r2_score
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_is_fitted

from tabpack_core.base.docstrings import with_shared_docs
from tabpack_core.base.members import Number
from tabpack_core.base.settings import check_n_jobs
from tabpack_core.base.targets import Task
from tabpack_core.data.rows import as_floats
from tabpack_core.estimator_base import BaseTabPack


@with_shared_docs
class TabPackClassifier(ClassifierMixin, BaseTabPack):
    """An ensemble of MLPs for classes, trained as one pack.

    Parameters
    ----------
    {parameters}

    Attributes
    ----------
    classes_ : ndarray
        The sorted labels.
    threshold_ : float
        Of two classes, the second is predicted where its probability is above this.
    {attributes}

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True, as_frame=True)
    >>> TabPackClassifier(time_limit=2).fit(X, y).predict_proba(X).shape
    (178, 3)
    """

    def predict_proba(self, X: Any) -> np.ndarray:
        """Predict the probability of each class.

        Parameters
        ----------
        X : table
            Rows with the training columns.

        Returns
        -------
        ndarray
            Of shape [rows, classes], in the order of `classes_`.
        """
        return self._predict(X)

    def predict(self, X: Any) -> np.ndarray:
        """Predict the likeliest class or, with a `metric` of labels, the one that serves it best.

        Parameters
        ----------
        X : table
            Rows with the training columns.

        Returns
        -------
        ndarray
            One of `classes_` for each row.
        """
        probabilities = self._predict(X)
        return np.asarray(self.classes_[self.ensemble_.task.decide(probabilities)])

    def explain(self, X: Any, label: Any = None) -> pd.DataFrame:
        """Split the probability of a class into a contribution of each column, and a baseline.

        Parameters
        ----------
        X : table
            Rows with the training columns.
        label : optional
            One of `classes_`. Of two, the default is the second.

        Returns
        -------
        DataFrame
            The training columns and then "baseline". Each row adds up to its probability.
        """
        check_is_fitted(self)
        classes = self.classes_.tolist()
        label = classes[-1] if label is None and len(classes) <= 2 else label
        return self._explain(X, "label", label, classes)

    @property
    def threshold_(self) -> float:
        """Of two classes, the second is predicted where its probability is above this."""
        check_is_fitted(self)
        if len(self.classes_) != 2:
            raise AttributeError("threshold_ needs two classes.")
        first, second = self.ensemble_.task.odds or (1, 1)
        return first / (first + second)

    @property
    def classes_(self) -> np.ndarray:
        """The sorted labels."""
        classes = self.ensemble_.task.classes or []
        return np.array(classes, dtype=object if isinstance(classes[0], str) else None)

    def _read_targets(self, given: list[np.ndarray]) -> tuple[Task, list[np.ndarray]]:
        if any(pd.isna(y).any() for y in given):
            raise ValueError("The target y or y_val has missing (NaN) labels.")
        found = [pd.factorize(y) for y in given]
        labels = [np.asarray(label).item() for _, distinct in found for label in distinct]
        kinds = {isinstance(x, str) if isinstance(x, str | int | float) else None for x in labels}
        if None in kinds or len(kinds) > 1 or given[0].dtype.kind in "mM":
            raise ValueError("The target's labels must be all strings or all numbers.")
        if kinds == {False} and not np.isfinite(np.array(labels, float)).all():
            raise ValueError("The target y or y_val has infinite labels.")
        if kinds == {False} and type_of_target(np.array(labels)) == "continuous":
            raise ValueError("Unknown label type: the target is continuous. Use TabPackRegressor.")
        classes = sorted(set(labels))
        index = pd.Index(classes, dtype=object)
        codes = [index.get_indexer(distinct.astype(object))[codes] for codes, distinct in found]
        return Task(classes=classes), codes


@with_shared_docs
@dataclass(kw_only=True, eq=False, repr=False)
class TabPackRegressor(RegressorMixin, BaseTabPack):
    """An ensemble of MLPs for a number, trained as one pack.

    Parameters
    ----------
    {parameters}
    quantiles : list of float, optional
        Levels to predict, one column each. They never cross.
    loss : {{"auto", "squared_error", "absolute_error", "poisson", "tweedie"}}, default="auto"
        What the members train on. The default is the squared error, unless `metric` needs another.
    tweedie_power : float, default=1.5
        From 1, which is Poisson's loss, to 3. At 2 it is the gamma loss.

    Attributes
    ----------
    {attributes}

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> TabPackRegressor(time_limit=2, quantiles=[0.1, 0.9]).fit(X, y).predict(X).shape
    (442, 2)
    """

    quantiles: Sequence[float] | None = None
    loss: str = "auto"
    tweedie_power: float = 1.5

    def predict(self, X: Any) -> np.ndarray:
        """Predict the target, or its quantiles.

        Parameters
        ----------
        X : table
            Rows with the training columns.

        Returns
        -------
        ndarray
            Of shape [rows], or [rows, quantiles].
        """
        return self._predict(X)

    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """Predict a central interval for each row's target.

        The coverage holds for rows that are like the validation rows, which `cv` can define.

        Parameters
        ----------
        X : table
            Rows with the training columns.
        coverage : float, default=0.9
            The share of such rows whose target is inside.

        Returns
        -------
        ndarray
            Of shape [rows, 2]: the lower and the upper end.
        """
        check_is_fitted(self)
        return self.ensemble_.predict_interval(X, coverage, n_jobs=check_n_jobs(self.n_jobs))

    def explain(self, X: Any, quantile: float | None = None) -> pd.DataFrame:
        """Split each prediction into a contribution of each column, and a baseline.

        Parameters
        ----------
        X : table
            Rows with the training columns.
        quantile : float, optional
            Which to explain, if the model has several `quantiles`.

        Returns
        -------
        DataFrame
            The training columns and then "baseline". Each row adds up to its prediction.
        """
        check_is_fitted(self)
        levels: list[Any] = self.ensemble_.task.quantiles or [None]
        quantile = levels[0] if quantile is None and len(levels) == 1 else quantile
        return self._explain(X, "quantile", quantile, levels)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R², or with `quantiles` the mean share of the pinball loss that is explained.

        Parameters
        ----------
        X : table
            Rows with the training columns.
        y : array-like
            Their target.
        sample_weight : array-like, optional
            Their weights.

        Returns
        -------
        float
            1 for a perfect prediction, and 0 for the best constant.
        """
        predictions = self.predict(X)
        if not (levels := self.ensemble_.task.quantiles):
            return float(r2_score(y, predictions, sample_weight=sample_weight))
        pairs = zip(predictions.T, levels, strict=True)
        return fmean(d2_pinball_score(y, p, alpha=q, sample_weight=sample_weight) for p, q in pairs)

    def _read_targets(self, given: list[np.ndarray]) -> tuple[Task, list[np.ndarray]]:
        levels = None
        if self.quantiles is not None:
            kind = Number(1e-6, 1 - 1e-6)
            levels = [kind.check("Each of quantiles", q) for q in np.ravel(self.quantiles).tolist()]
            if not levels:
                raise ValueError("quantiles must list at least one level, or be None.")
        return Task(quantiles=levels), [as_floats(y, "The target y") for y in given]
