"""Counts and amounts, labels for a metric, and intervals."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import (
    balanced_accuracy_score,
    f1_score,
    fbeta_score,
    make_scorer,
    mean_tweedie_deviance,
)
from sklearn.model_selection import TimeSeriesSplit
from tables import QUICK, run_onnx

from tabpack_core import TabPackClassifier, TabPackRegressor
from tabpack_core.base.losses import Tweedie

SMALL = QUICK | {"n_members": 2, "cv": 2}


def draw(n, seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(rng.normal(size=(n, 3)), columns=[*"abc"]), rng


def counts(n, seed):
    X, rng = draw(n, seed)
    rate = np.exp(X["a"].clip(-2, 2) - 1).to_numpy()
    return X, rng.poisson(rate), rate


@pytest.mark.parametrize("settings", [{}, {"preset": "paper"}, {"quantiles": [0.05, 0.5]}])
def test_a_target_that_is_never_negative_is_never_predicted_so(settings):
    X, _ = draw(600, 0)
    y = np.maximum(X["a"] - 0.5, 0) ** 2
    model = TabPackRegressor(**SMALL | settings).fit(X, y)
    for predictions in (model.predict(3 * X), run_onnx(model, 3 * X)[0], model.oof_predictions_):
        assert predictions.min() >= 0
    assert TabPackRegressor(**SMALL | settings).fit(X, y - 1).predict(X).min() < -0.8


@pytest.mark.parametrize("power", [1, 1.001, 1.5, 1.999, 2, 3])
def test_the_deviance_is_scikit_learns(power):
    rng, loss = np.random.default_rng(0), Tweedie(power)
    y, mean = rng.gamma(2, size=(2, 200)).astype(np.float32)
    y[:50] *= power >= 2
    own = loss.by_row(loss.reduce(mean[None], y)).mean()
    expected = mean_tweedie_deviance(7.0 * y.astype(float), 7.0 * mean.astype(float), power=power)
    assert loss.score(own, 7) == pytest.approx(expected, rel=1e-4)


def test_exposure_as_a_weight_gives_the_rate():
    X, _, rate = counts(4000, 0)
    exposure = np.random.default_rng(1).uniform(0.02, 3, len(X))
    y = np.random.default_rng(2).poisson(rate * exposure) / exposure
    model = TabPackRegressor(loss="poisson", **SMALL).fit(X, y, sample_weight=exposure)
    X_new, _, truth = counts(1000, 3)
    predictions = pickle.loads(pickle.dumps(model)).predict(X_new)
    assert np.abs(np.log(predictions / truth)).mean() < 0.15
    np.testing.assert_allclose(run_onnx(model, X_new)[0], predictions, 1e-4)
    expected = mean_tweedie_deviance(y, model.oof_predictions_, sample_weight=exposure, power=1)
    assert (model.report_.metric, model.best_score_) == ("deviance", pytest.approx(expected, 1e-3))


@pytest.mark.parametrize(
    ("settings", "share"),
    [
        ({"loss": "squared_error", "metric": "mean_absolute_error"}, 1),
        ({"loss": "absolute_error"}, np.log(2)),
        ({"loss": "tweedie"}, 1),
        ({"loss": "tweedie", "tweedie_power": 2, "preset": "paper"}, 1),
    ],
)
def test_each_loss_finds_its_own_centre_of_a_skewed_amount(settings, share):
    X, rng = draw(4000, 0)
    mean = 1e6 * np.exp(X["a"].clip(-1, 1) / 2)
    model = TabPackRegressor(**SMALL | settings).fit(X, rng.exponential(mean))
    assert (model.predict(X) / mean).mean() == pytest.approx(share, abs=0.07)


def test_a_metric_that_refuses_zero_gets_positive_predictions():
    X, y, _ = counts(500, 0)
    model = TabPackRegressor(metric="mean_poisson_deviance", **SMALL).fit(X, y)
    assert model.report_.metric == "deviance"
    assert model.predict(9 * X).min() > 0


@pytest.mark.parametrize(
    ("settings", "y", "y_val", "message"),
    [
        ({"loss": "poisson"}, [1, -2], None, "never negative, but y has -2"),
        ({"loss": "poisson"}, [1, 2], [1, -3], "never negative, but y has -3"),
        ({"loss": "tweedie", "tweedie_power": 2}, [0, 2], None, "positive, but y has 0"),
        ({"loss": "tweedie"}, [0, 0], None, "not zero throughout"),
        ({"loss": "tweedie", "tweedie_power": 0.5}, [1, 2], None, "tweedie_power must be"),
        ({"loss": "gamma"}, [1, 2], None, "loss must be one of"),
        ({"loss": "poisson", "quantiles": [0.5]}, [1, 2], None, "not for quantiles"),
    ],
)
def test_a_target_outside_the_losss_range_is_refused(settings, y, y_val, message):
    with pytest.raises(ValueError, match=message):
        TabPackRegressor(**settings).fit([[0], [1]], y, X_val=y_val and [[0], [1]], y_val=y_val)


def rare_class(n, seed):
    X, rng = draw(n, seed)
    chance = expit(1.2 * X["a"] - 3.5).to_numpy()
    return X, np.where(rng.random(n) < chance, "sick", "healthy"), chance


def test_a_metric_of_labels_moves_the_threshold_and_not_the_probabilities():
    (X, y, _), (X_new, y_new, chance) = rare_class(4000, 0), rare_class(8000, 1)
    scorers = "f1", make_scorer(fbeta_score, beta=4, pos_label="sick"), None
    model, eager, plain = (TabPackClassifier(metric=m, **SMALL).fit(X, y) for m in scorers)
    assert eager.threshold_ < model.threshold_ < plain.threshold_ == 0.5
    probabilities, labels = model.predict_proba(X_new), model.predict(X_new)
    np.testing.assert_array_equal(probabilities, plain.predict_proba(X_new))
    np.testing.assert_array_equal(labels == "sick", probabilities[:, 1] > model.threshold_)
    best = max(f1_score(y_new == "sick", chance > at) for at in (0.08, 0.1, 0.12, 0.15, 0.2))
    assert f1_score(y_new, labels, pos_label="sick") > 0.85 * best
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X_new), labels)
    assert (run_onnx(model, X_new)[1] == labels).mean() > 0.999


def test_the_threshold_counts_the_weights():
    X, y, _ = rare_class(3000, 0)
    weights = np.where(y == "sick", 15.0, 1)
    model = TabPackClassifier(metric="balanced_accuracy", **SMALL).fit(X, y, sample_weight=weights)
    assert model.threshold_ == pytest.approx(np.average(y == "sick", weights=weights), abs=0.15)


def test_rare_classes_among_several_are_predicted_for_balanced_accuracy():
    X, rng = draw(4000, 0)
    y = (np.array([3, 0, 0]) + X.to_numpy() + rng.gumbel(size=X.shape)).argmax(1)
    scores = [
        balanced_accuracy_score(y[2000:], model.fit(X[:2000], y[:2000]).predict(X[2000:]))
        for model in (TabPackClassifier(metric=m, **SMALL) for m in ("balanced_accuracy", None))
    ]
    assert scores[0] > scores[1] + 0.08


def uneven(n, seed):
    X, rng = draw(n, seed)
    spread = np.where(X["b"] > 0, 2.0, 0.4)
    return X, (X["a"] + spread * rng.normal(size=n)).to_numpy(), spread


def covered(ends, y):
    return (ends[:, 0] <= y) & (y <= ends[:, 1])


@pytest.mark.parametrize("loss", ["auto", "absolute_error", "tweedie"])
def test_an_interval_covers_its_share_and_follows_each_rows_noise(loss):
    (X, y, _), (X_new, y_new, spread) = uneven(3000, 0), uneven(20_000, 1)
    model = TabPackRegressor(loss=loss, **QUICK | {"max_steps": 150}).fit(X, y + 12)
    model, before = pickle.loads(pickle.dumps(model)), np.full((20_000, 2), [np.inf, -np.inf])
    for coverage in (0.5, 0.8, 0.9, 0.99):
        ends = model.predict_interval(X_new, coverage)
        assert covered(ends, y_new + 12).mean() == pytest.approx(coverage, abs=0.035)
        assert (np.diff(ends)[spread > 1].mean() / np.diff(ends)[spread < 1].mean()) > 1.8
        assert (ends[:, 0] <= before[:, 0]).all()
        assert (ends[:, 1] >= before[:, 1]).all()
        before = ends


def test_quantiles_cover_their_share_of_rows_like_those_that_validate():
    X, rng = draw(9000, 0)
    y = (X["a"] + rng.normal(size=9000) * np.where(X.index < 1000, 0.5, 1)).to_numpy()
    model = TabPackRegressor(quantiles=[0.9, 0.1], **QUICK | {"max_steps": 200})
    model.fit(X[:1000], y[:1000], X_val=X[1000:4000], y_val=y[1000:4000])
    raw = replace(model.ensemble_, task=replace(model.ensemble_.task, calibration=None))
    before, after = (covered(own.predict(X[4000:])[:, ::-1], y[4000:]) for own in (raw, model))
    assert before.mean() < 0.75
    assert after.mean() == pytest.approx(0.8, abs=0.025)


def test_an_interval_of_counts_keeps_its_zeros():
    (X, y, _), (X_new, y_new, _) = counts(4000, 0), counts(4000, 1)
    ends = TabPackRegressor(**SMALL).fit(X, y).predict_interval(X_new)
    assert (ends[:, 0] == 0).mean() > 0.9
    assert covered(ends, y_new).mean() == pytest.approx(0.9, abs=0.035)
    model = TabPackRegressor(quantiles=[0.1, 0.9], **SMALL).fit(X, y)
    assert (model.predict(X_new)[:, 0] == 0).mean() > 0.9
    assert np.isclose(run_onnx(model, X_new)[0], model.predict(X_new), atol=1e-4).mean() > 0.999


def test_an_interval_is_for_the_weighted_rows():
    X, rng = draw(3000, 0)
    is_loud = rng.random(len(X)) < 0.5
    y = rng.normal(size=len(X)) * np.where(is_loud, 10, 1)
    model = TabPackRegressor(**SMALL).fit(X, y, sample_weight=np.where(is_loud, 1e-3, 1))
    assert np.diff(model.predict_interval(X)).mean() == pytest.approx(3.29, rel=0.12)


def test_folds_in_time_widen_the_interval_where_the_target_drifts():
    X, rng = draw(1500, 0)
    X["day"], y = np.arange(1500), np.repeat(rng.normal(size=10), 150) + rng.normal(0, 0.1, 1500)
    widths = [
        np.diff(TabPackRegressor(**SMALL | {"cv": cv}).fit(X, y).predict_interval(X)).mean()
        for cv in (2, TimeSeriesSplit(4))
    ]
    assert widths[1] > 1.3 * widths[0]


def test_an_interval_that_cannot_be_given_says_why():
    X, y, _ = uneven(100, 0)
    with pytest.raises(ValueError, match="coverage must be a number"):
        TabPackRegressor(**SMALL).fit(X, y).predict_interval(X, 90)
    for settings in ({"preset": "paper"}, {"quantiles": [0.5]}):
        with pytest.raises(ValueError, match="Intervals need"):
            TabPackRegressor(**SMALL | settings).fit(X, y).predict_interval(X)
