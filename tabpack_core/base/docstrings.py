"""The parts of their docstrings that the two estimators share."""

from typing import TypeVar

_Class = TypeVar("_Class", bound=type)

_PARAMETERS = """preset : {"auto", "paper"}, default="auto"
        The defaults of all other parameters: sized to the table and the time, or the paper's.
    time_limit : float, optional
        Seconds for all of `fit`.
    n_members : int, optional
        Members to train. The default is 2 to 32, by the budget, and more in time that is left.
    cv : int, splitter or iterable, optional
        The folds of a fit without `X_val`: their number, a scikit-learn splitter, or pairs of
        training and validation positions. The default is chosen from the table and the budget.
    batch_size : int, optional
        Rows in each network's batch.
    max_steps : int, optional
        Optimizer steps for each network.
    space : dict, optional
        For a member's hyperparameter, a value, a ``(low, high)`` range or ``{"choices": [...]}``.
    members : list of dict, optional
        The members to train. What a dict leaves out is drawn from the ranges.
    metric : str or scorer, optional
        What selects the ensemble: a scikit-learn scorer or its name. The default is the loss.
    selection : {"blend", "online", "offline"}, optional
        The rule that gives checkpoints their weights.
    max_ensemble_size : int, optional
        Checkpoints in the ensemble. Prediction time follows it.
    patience : int, optional
        Epochs without a gain after which a member stops.
    ensemble_patience : int, optional
        The same for the ensemble.
    random_state : int, RandomState or Generator, optional
        With no `time_limit`, the same seed and `n_jobs` give the same bits on one machine.
    n_jobs : int, optional
        Cores for fitting and predicting. The default is all that the process may use.
    device : str, default="auto"
        CUDA if available, else the CPU. Also "cpu", "cuda:N" or "mps".
    verbose : int, default=0
        1 shows a progress bar, and 2 prints a line for each evaluation."""

_ATTRIBUTES = """best_score_ : float
        The ensemble's score on rows that it did not train on, in the units of `history_`.
    oof_predictions_ : ndarray
        Each training row's out-of-fold probabilities or values, or NaN if no fold predicted it.
        A fit with `X_val` has none, and they are not saved with the model.
    feature_importances_ : ndarray
        Each training column's share of the mean absolute contribution in `explain`.
    members_ : DataFrame
        The selected checkpoints, with their step, weight, score and hyperparameters.
    history_ : DataFrame
        The ensemble's validation score at each evaluation.
    report_ : Report
        The record of the fit, with the name of its `metric` and its `member_history`.
    ensemble_ : Ensemble
        The part that predicts.
    n_features_in_ : int
        The number of training columns.
    feature_names_in_ : ndarray
        Their names, if they had any."""


def with_shared_docs(cls: _Class) -> _Class:
    cls.__doc__ = (cls.__doc__ or "").format(parameters=_PARAMETERS, attributes=_ATTRIBUTES)
    return cls
