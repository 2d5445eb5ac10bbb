"""The members, history and plots of a TabPack model inside a `TabularPredictor`."""

from dataclasses import replace
from typing import TYPE_CHECKING

import pandas as pd
from autogluon.core.models import BaggedEnsembleModel
from autogluon.tabular import TabularPredictor

from tabpack_ag.model import TabPackModel
from tabpack_core.report import Report

if TYPE_CHECKING:
    from matplotlib.figure import Figure

__all__ = ["history", "members", "plot_history", "plot_ranges"]


def members(predictor: TabularPredictor, model: str | None = None) -> pd.DataFrame:
    """Return one row for each selected checkpoint. Weights sum to one within a `fold`.

    Parameters
    ----------
    predictor : TabularPredictor
        A fitted predictor.
    model : str, optional
        A name from the leaderboard. The default is the TabPack model with the best score.

    Returns
    -------
    DataFrame
        The columns `model` and `fold`, and those of an estimator's `members_`.
    """
    name, reports = _find_reports(predictor, model)
    return _join(name, [report.members for report in reports])


def history(predictor: TabularPredictor, model: str | None = None) -> pd.DataFrame:
    """Return one row for each evaluation of each fold's ensemble.

    Parameters
    ----------
    predictor : TabularPredictor
        A fitted predictor.
    model : str, optional
        A name from the leaderboard. The default is the TabPack model with the best score.

    Returns
    -------
    DataFrame
        The columns `model` and `fold`, and those of an estimator's `history_`.
    """
    name, reports = _find_reports(predictor, model)
    return _join(name, [report.history for report in reports])


def plot_history(predictor: TabularPredictor, model: str | None = None) -> "Figure":
    """Draw each fold's validation score against time, with its members behind it.

    Parameters
    ----------
    predictor : TabularPredictor
        A fitted predictor.
    model : str, optional
        A name from the leaderboard. The default is the TabPack model with the best score.

    Returns
    -------
    matplotlib.figure.Figure
        The plot.
    """
    from tabpack_core import plots

    return plots.plot_history(_find_reports(predictor, model)[1])


def plot_ranges(predictor: TabularPredictor, model: str | None = None) -> "Figure":
    """Draw where the members that any fold selected lie in each sampling range.

    Parameters
    ----------
    predictor : TabularPredictor
        A fitted predictor.
    model : str, optional
        A name from the leaderboard. The default is the TabPack model with the best score.

    Returns
    -------
    matplotlib.figure.Figure
        The plot.
    """
    from tabpack_core import plots

    return plots.plot_ranges(_find_reports(predictor, model)[1])


def _find_reports(predictor: TabularPredictor, name: str | None) -> tuple[str, list[Report]]:
    """Return the model's name, and one report for each fold."""
    if not isinstance(predictor, TabularPredictor):
        raise TypeError(f"Expected a TabularPredictor, got {type(predictor).__name__}.")
    known, trainer = predictor.model_names(), predictor._trainer
    own = [
        other
        for other in known
        if issubclass(trainer.get_model_attribute(other, "type_inner"), TabPackModel)
    ]
    if not own:
        raise ValueError(
            f"This predictor has no TabPack model, only {known}. Fit it with "
            'hyperparameters={"TABPACK": {}}.'
        )
    if name is None:
        scores = {other: trainer.get_model_attribute(other, "val_score") for other in own}
        name = max(own, key=lambda other: (scores[other] is not None, scores[other] or 0))
    if name not in own:
        raise ValueError(f"model must be one of this predictor's TabPack models {own}: {name!r}.")

    reports = _load_reports(predictor, name)
    parent = predictor.model_refit_map(inverse=True).get(name)
    if parent in own:
        # A refit has no validation rows. It repeats the first fold, whose record explains it.
        first = _load_reports(predictor, parent)[0]
        reports = [replace(first, selected=report.selected) for report in reports]
    return name, reports


def _load_reports(predictor: TabularPredictor, name: str) -> list[Report]:
    model = predictor._trainer.load_model(name)
    if isinstance(model, BaggedEnsembleModel):
        return [model.load_child(child).report for child in model.models]
    return [model.report]


def _join(name: str, frames: list[pd.DataFrame]) -> pd.DataFrame:
    keys = [(name, fold) for fold in range(len(frames))]
    joined = pd.concat(frames, keys=keys, names=["model", "fold"])
    return joined.reset_index(["model", "fold"]).reset_index(drop=True)
