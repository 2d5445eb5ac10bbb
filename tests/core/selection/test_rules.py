from itertools import count

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import log_softmax
from sklearn import metrics

from tabpack_core.base.targets import Task
from tabpack_core.selection.criteria import MeanLoss, make_criterion
from tabpack_core.selection.metrics import Metric
from tabpack_core.selection.rules import blend, greedy

LEVELS = [0.2, 0.7]


def pinball(y, p, sample_weight):
    losses = [
        metrics.mean_pinball_loss(y, p[:, i], alpha=level, sample_weight=sample_weight)
        for i, level in enumerate(LEVELS)
    ]
    return np.mean(losses)


CASES = {
    "mse": (Task(), None, metrics.mean_squared_error),
    "pinball": (Task(quantiles=LEVELS), None, pinball),
    "binary log loss": (Task(classes=[0, 1]), None, metrics.log_loss),
    "log loss": (Task(classes=[0, 1, 2]), None, metrics.log_loss),
    "accuracy": (
        Task(classes=[0, 1, 2]),
        "accuracy",
        lambda y, p, **kw: -metrics.accuracy_score(y, p.argmax(1), **kw),
    ),
    "roc_auc": (
        Task(classes=[0, 1]),
        "roc_auc",
        lambda y, p, **kw: -metrics.roc_auc_score(y, p[:, 1], **kw),
    ),
    "custom": (Task(), "mae", metrics.mean_absolute_error),
}


def make_case(name, seed, n=90, n_candidates=9):
    """Return a criterion, candidates' predictions, and the same error computed plainly."""
    task, metric_name, reference = CASES[name]
    rng = np.random.default_rng(seed)
    weights = rng.integers(1, 4, n).astype(float) if seed % 2 else None
    noise = rng.normal(size=(n_candidates, task.loss.n_outputs, n))
    if task.classes:
        y = rng.integers(len(task.classes), size=n)
        is_binary = len(task.classes) == 2
        odds = np.exp(noise + (y - 0.5 if is_binary else y == np.arange(3)[:, None]))
        predictions = odds / (1 + odds if is_binary else odds.sum(1, keepdims=True))
    else:
        y = rng.normal(size=n)
        predictions = y + noise * rng.uniform(0.3, 2, (n_candidates, 1, 1))
    metric = metric_name and Metric.probe(
        metric_name, lambda y, p, w: -reference(y, p, sample_weight=w), task
    )
    criterion = make_criterion(metric, task.encode(y, weights), y)
    return criterion, predictions, lambda p: reference(y, task.decode(p), sample_weight=weights)


def brute_force(predictions, error, size):
    chosen, best = [], np.inf
    while len(chosen) < size:
        others = [index for index in range(len(predictions)) if index not in chosen]
        score, index = min((round(error(predictions[[*chosen, i]].mean(0)), 9), i) for i in others)
        if score >= best:
            break
        chosen, best = [*chosen, index], score
    return chosen, best


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("seed", range(4))
def test_greedy_selection_matches_brute_force(name, seed):
    criterion, predictions, reference = make_case(name, seed)
    chosen, expected = brute_force(predictions, reference, size=3 + seed)
    weights, error = greedy(criterion.reduce(predictions), criterion, 3 + seed, lambda: True)
    assert np.flatnonzero(weights).tolist() == sorted(chosen)
    np.testing.assert_allclose(weights[chosen], 1 / len(chosen))
    assert error == pytest.approx(expected, rel=1e-5)


def test_auc_gives_ties_half_the_credit():
    criterion, predictions, reference = make_case("roc_auc", seed=0)
    tied = predictions.round(1)
    np.testing.assert_allclose(criterion.errors(tied), [reference(one) for one in tied])


def test_greedy_selection_out_of_time_returns_the_best_that_it_has_seen():
    criterion, predictions, reference = make_case("custom", seed=0)
    calls = count(1)
    weights, _ = greedy(predictions, criterion, 8, lambda: next(calls) < 4)
    assert weights[np.argmin([reference(one) for one in predictions[:4]])] == 1


@pytest.mark.parametrize("name", ["mse", "binary log loss", "log loss"])
def test_the_blend_minimises_the_penalised_likelihood(name):
    criterion, predictions, reference = make_case(name, seed=0)
    prior = -3 * np.log([reference(one) for one in predictions])

    def objective(logits):
        logits = log_softmax(logits)
        loss = reference(np.tensordot(np.exp(logits), predictions, 1))
        nll = 90 * (np.log(loss) / 2 if name == "mse" else loss)
        return nll + 2 * np.exp(logits) @ (logits - prior)

    expected = np.exp(log_softmax(minimize(objective, prior).x))
    weights, _ = blend(criterion.reduce(predictions), criterion, 9, lambda: True)
    np.testing.assert_allclose(weights, expected, atol=0.03)


def test_the_blend_follows_many_rows_further_than_few():
    def weight_of_the_better(n):
        rng = np.random.default_rng(0)
        criterion = MeanLoss(Task().encode(np.zeros(n), None))
        residuals = rng.normal(size=n) * np.array([1, 1.05])[:, None, None]
        return blend(residuals, criterion, 2, lambda: True)[0][0]

    assert 0.5 < weight_of_the_better(20) < 0.7
    assert weight_of_the_better(2000) > 0.95
