"""What a metric needs, and that it has its say."""

import numpy as np
import pytest
from sklearn import metrics
from tables import QUICK, make_table

from tabpack_core import TabPackClassifier, TabPackRegressor
from tabpack_core.base.targets import Task
from tabpack_core.selection.crossfit import select_by_metric
from tabpack_core.selection.scorers import make_metric

ABSOLUTE = metrics.make_scorer(lambda y, p: np.abs(y - p).mean(), greater_is_better=False)
BINARY, ORDINAL = Task(classes=[1, 2]), Task(classes=[1, 2, 10])


@pytest.mark.parametrize(
    ("metric", "task", "needs"),
    [
        ("mean_absolute_error", Task(), "median"),
        ("median_absolute_error", Task(), "median"),
        (ABSOLUTE, Task(), "median"),
        ("mean_absolute_percentage_error", Task(), "values"),
        ("mean_squared_log_error", Task(), "values"),
        ("mean_poisson_deviance", Task(), "positive values"),
        ("roc_auc", BINARY, "ranks"),
        ("average_precision", BINARY, "probabilities"),
        ("brier_score", BINARY, "probabilities"),
        ("f1", BINARY, "labels"),
        ("balanced_accuracy", BINARY, "labels"),
        (metrics.make_scorer(metrics.accuracy_score), BINARY, "likeliest label"),
        ("roc_auc", ORDINAL, "probabilities"),
        ("mean_absolute_error", ORDINAL, "labels"),
    ],
)
def test_a_metric_says_what_it_needs(metric, task, needs):
    assert make_metric(metric, task).needs == needs


@pytest.mark.parametrize(
    ("name", "task", "reference"),
    [
        ("f1", BINARY, metrics.f1_score),
        ("f1", Task(classes=["a", "b"]), lambda y, p: metrics.f1_score(y, p, pos_label="b")),
        ("mean_absolute_error", ORDINAL, lambda y, p: -metrics.mean_absolute_error(y, p)),
    ],
)
def test_a_named_metric_scores_the_users_labels(name, task, reference):
    rng, labels = np.random.default_rng(0), np.array(task.classes)
    y, probabilities = rng.integers(len(labels), size=50), rng.dirichlet(np.ones(len(labels)), 50)
    score = make_metric(name, task).score(y, probabilities, None)
    assert score == pytest.approx(reference(labels[y], labels[probabilities.argmax(1)]))


@pytest.mark.parametrize("metric", ["mean_absolute_error", ABSOLUTE])
def test_the_absolute_error_is_met_by_predicting_the_median(metric):
    X = make_table()[0][["a"]]
    model = TabPackRegressor(**QUICK, metric=metric).fit(X, X["a"] + 30 * (X.index % 5 == 0))
    assert np.abs(model.predict(X) - X["a"]).mean() < 2


def test_a_classifier_scored_by_the_absolute_error_still_reports_its_log_loss():
    X, y = make_table(problem="multiclass")
    y = y.map({"low": 1, "middle": 2, "high": 10})
    model = TabPackClassifier(**QUICK, metric="mean_absolute_error").fit(X, y, X_val=X, y_val=y)
    plain = TabPackClassifier(**QUICK).fit(X, y, X_val=X, y_val=y)
    assert model.report_.metric == "log_loss"
    assert model.history_["score"].equals(plain.history_["score"])


@pytest.mark.parametrize("name", ["accuracy", "roc_auc", "f1", "balanced_accuracy"])
def test_a_greedy_rule_reports_and_maximises_the_metric(name):
    (X, y), (X_val, y_val) = make_table(problem="binary"), make_table(problem="binary", seed=1)
    y, y_val = (y == "high").astype(int), (y_val == "high").astype(int)
    model = TabPackClassifier(**QUICK | {"max_steps": 12}, metric=name, selection="online")
    model.fit(X, y, X_val=X_val, y_val=y_val)
    score = metrics.get_scorer(name)(model, X_val, y_val)
    assert model.best_score_ == pytest.approx(score, abs=0.006)
    # Only a threshold, which is chosen last, can still raise the score.
    gain = model.best_score_ - model.history_["score"].iloc[-1]
    assert gain > 0 if model.threshold_ != 0.5 else gain == pytest.approx(0, abs=1e-6)
    assert model.history_["score"].iloc[-1] >= model.report_.member_history["score"].max()


def test_a_scorer_gets_the_rows_weights():
    score = make_metric("mean_absolute_error", Task()).score
    assert score(np.array([1.0, 5.0]), np.zeros(2), np.array([3.0, 1.0])) == -2


def choose(metric, y, candidates, incumbent):
    task = Task().scaled_to(y)
    *candidates, incumbent = (task.encode(p, None).values[None] for p in [*candidates, incumbent])
    arguments = make_metric(metric, task), task.encode(y, None), y, 4, lambda: lambda: True
    return select_by_metric(np.stack(candidates), incumbent, *arguments)


def test_a_metrics_choice_must_beat_the_blend_on_unseen_rows():
    y, *noise = np.random.default_rng(0).normal(size=(6, 200))
    candidates = [y + own for own in noise[1:]]
    assert choose("mean_absolute_error", y, candidates, y + noise[0]) is not None
    assert choose("mean_absolute_error", y, candidates, y + 0.2 * noise[0]) is None


@pytest.mark.parametrize("n", range(20, 26))
def test_a_metric_that_refuses_half_of_the_rows_leaves_the_blend(n):
    counts = 1.0 * (np.arange(n) == 0)  # One half has only zeros, which is no mean for Poisson.
    assert choose("mean_poisson_deviance", counts, [np.ones(n)], np.full(n, 0.05)) is None
