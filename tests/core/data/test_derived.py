"""Calendars, gaps, contrasts and words."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import TimeSeriesSplit
from tables import QUICK, make_days, make_reviews, relative_rmse, run_onnx

from tabpack_core import TabPackClassifier, TabPackRegressor
from tabpack_core.data.calendar import PARTS, Calendar
from tabpack_core.data.words import is_text, split_words

SMALL = QUICK | {"n_members": 2, "cv": 2, "max_steps": 150}


def test_a_calendar_agrees_with_pandas_on_any_day():
    seconds = np.random.default_rng(0).integers(-2 * 10**9, 4 * 10**9, 2000).astype(float)
    times = pd.to_datetime(seconds, unit="s")
    own = dict(zip(PARTS, Calendar(0, -2e9, 4e9, [*PARTS])(seconds[None])[1:], strict=True))
    for name, expected in [
        ("hour", (times - times.normalize()).total_seconds()),
        ("weekday", times.weekday),
        ("weekend", times.weekday > 4),
        ("day_of_month", times.day),
        ("day_of_year", times.dayofyear),
        ("month_sin", np.sin((times.month - 1) * np.pi / 6)),
    ]:
        assert np.corrcoef(own[name], expected)[0, 1] > 1 - 1e-9


@pytest.mark.parametrize("others", [{}, {"order": np.arange(5000)}])
def test_a_weekly_pattern_carries_over_and_single_days_do_not(others):
    X, y, expected = make_days()
    X = X.assign(**others)
    model = TabPackRegressor(**SMALL | {"max_steps": 300}).fit(X[:4000], y[:4000])
    assert not any(item.member.holds for item in model.ensemble_.selected)
    later = pickle.loads(pickle.dumps(model)).predict(X[4100:])
    assert relative_rmse(later, expected[4100:]) < 0.3
    # Among the training days, it still knows each day's own level.
    assert relative_rmse(model.oof_predictions_, y[:4000]) < 0.6 * relative_rmse(expected, y)
    np.testing.assert_allclose(run_onnx(model, X)[0], model.predict(X), atol=1e-3)


def test_a_trend_holds_for_later_rows():
    X, _, expected = make_days()
    y = expected + np.linspace(0, 12, len(X))
    model = TabPackRegressor(**SMALL).fit(X[:4000], y[:4000])
    assert (model.predict(X[4100:]) - expected[4100:]).mean() == pytest.approx(9.6, abs=1)


@pytest.mark.parametrize("how", ["X_val", "cv"])
def test_later_validation_rows_score_and_calibrate_what_is_served_under_a_trend(how):
    X, _, expected = make_days()
    y = expected + np.linspace(0, 12, len(X)) + np.random.default_rng(1).normal(0, 0.7, len(X))
    model = TabPackRegressor(**SMALL | {"cv": TimeSeriesSplit(3, test_size=250)})
    if how == "cv":
        model.fit(X[:4750], y[:4750])
    else:
        model.fit(X[:4750], y[:4750], X_val=X[4750::2], y_val=y[4750::2])
    rows, truth = X[4751::2], y[4751::2]
    error, (low, high) = (
        np.sqrt(np.mean((model.predict(rows) - truth) ** 2)),
        model.predict_interval(rows).T,
    )
    assert error < 1.2
    assert model.best_score_ == pytest.approx(error, rel=0.25)
    assert 0.8 < np.mean((low <= truth) & (truth <= high)) < 0.98
    np.testing.assert_allclose(run_onnx(model, rows)[0], model.predict(rows), atol=1e-3)


def test_folds_in_time_score_rows_as_later_ones():
    X, y, expected = make_days()
    model = TabPackRegressor(**SMALL | {"n_members": 4, "cv": TimeSeriesSplit(2)}).fit(X, y)
    assert relative_rmse(model.oof_predictions_[-1600:], expected[-1600:]) < 0.4


def test_a_date_that_stands_for_never_is_neither_the_end_nor_later():
    days = np.append(np.arange(18_000, 18_400), [2_932_896] * 50 + [25_000, np.nan]) * 86_400
    calendar = Calendar.fit(0, days)
    assert calendar.end == 18_399 * 86_400
    assert np.flatnonzero(calendar.is_later(days)).tolist() == [450]
    assert np.isfinite(calendar(days[None])).all()


def test_the_gap_between_two_dates_is_learned():
    rng = np.random.default_rng(0)
    start, stay = rng.integers(3000, size=1500), rng.integers(10, size=1500)
    X = pd.DataFrame({"in": start, "out": start + stay}).apply(pd.to_datetime, unit="D")
    X.loc[:20, "out"] = pd.NaT
    model = TabPackRegressor(**SMALL).fit(X[:1000], stay[:1000])
    assert relative_rmse(model.predict(X[1000:]), stay[1000:]) < 0.2
    np.testing.assert_allclose(run_onnx(model, X)[0], model.predict(X), atol=1e-3)
    assert model.explain(X[:5]).shape == (5, 3)


@pytest.mark.parametrize("target", ["a / b", "c - d"])
def test_contrasts_show_what_ranks_hide(target):
    rng = np.random.default_rng(0)
    size, level = np.exp(rng.normal(0, 3, 1500)), rng.normal(0, 100, 1500)
    X = pd.DataFrame({"a": size * rng.uniform(1, 1.1, 1500), "b": 1e3 * size, "c": level})
    X["d"] = level + rng.normal(size=1500)
    y, X.loc[:9, "a"], X.loc[10:19, "c"] = X.eval(target), np.nan, np.inf
    plain, model = (
        TabPackRegressor(**SMALL | {"members": [own] * 2}).fit(X[:1000], y[:1000])
        for own in ({}, {"contrasts": 96})
    )
    assert not plain.ensemble_.encoder.contrasts
    assert relative_rmse(plain.predict(X[1000:]), y[1000:]) > 0.8
    assert relative_rmse(pickle.loads(pickle.dumps(model)).predict(X[1000:]), y[1000:]) < 0.3
    np.testing.assert_allclose(run_onnx(model, X)[0], model.predict(X), atol=1e-4 * y.std())


def test_words_are_learned_in_any_dtype_and_case_and_exported():
    X, y = make_reviews()
    model = TabPackClassifier(**SMALL).fit(X[:1000], y[:1000])
    expected = model.predict_proba(X[1000:])
    assert roc_auc_score(y[1000:], expected[:, 1]) > 0.9
    shouted = X[1000:].assign(review=X["review"].str.upper().astype("string[pyarrow]"))
    np.testing.assert_allclose(pickle.loads(pickle.dumps(model)).predict_proba(shouted), expected)
    other = TabPackClassifier(**SMALL).fit(X[:1000].astype({"review": "category"}), y[:1000])
    np.testing.assert_allclose(other.predict_proba(X[1000:]), expected, atol=1e-6)
    odd = pd.DataFrame({"review": [None, "", "unheard of", "good " * 9000, 7], "n": 0.0})
    for rows in (X[1000:], odd, odd[:1]):
        np.testing.assert_allclose(run_onnx(model, rows)[0], model.predict_proba(rows), atol=1e-4)
    assert model.feature_importances_[0] > 0.8
    np.testing.assert_allclose(model.explain(X[1000:]).sum(axis=1), expected[:, 1], atol=1e-4)


def test_texts_from_one_template_magnify_no_rounding():
    X, _ = make_reviews(300)
    X["review"] = [f"Your order number {10_000 + at} has been shipped today" for at in X.index]
    model = TabPackRegressor(**SMALL).fit(X, X["n"])
    assert model.ensemble_.encoder.texts
    np.testing.assert_allclose(run_onnx(model, X)[0], model.predict(X), atol=1e-4)


def test_two_texts_keep_their_own_words_in_onnx():
    (X, y), (other, _) = make_reviews(400), make_reviews(400, seed=1)
    X.insert(0, "title", other["review"].str.replace("word", "term"))
    for table in (X, X[X.columns[::-1]]):
        model = TabPackClassifier(**SMALL | {"max_steps": 24}).fit(table, y)
        np.testing.assert_allclose(run_onnx(model, X)[0], model.predict_proba(X), atol=1e-4)


def test_no_word_of_a_single_row_is_stored():
    X, y = make_reviews(400)
    X.loc[7, "review"] += " zebedee zebedee"
    X, y = pd.concat([X, X[7:8]]), np.append(y, y[7])
    model = TabPackClassifier(**SMALL | {"max_steps": 2}).fit(X, y)
    model.to_onnx("model.onnx")
    for saved in (pickle.dumps(model), Path("model.onnx").read_bytes()):
        assert b"good" in saved
        assert b"zebedee" not in saved


def test_words_tell_a_fold_nothing_of_a_random_target():
    X, _ = make_reviews()
    y = np.random.default_rng(5).integers(3, size=len(X))
    model = TabPackClassifier(**SMALL).fit(X, y, sample_weight=1 + y)
    assert roc_auc_score(y == 2, model.oof_predictions_[:, 2]) < 0.55


def test_a_row_of_tiny_weight_has_no_say_in_a_words_score():
    X, y = make_reviews(2000)
    is_wrong = np.arange(1500) % 3 > 0
    model = TabPackClassifier(**SMALL)
    model.fit(X[:1500], y[:1500] ^ is_wrong, sample_weight=np.where(is_wrong, 1e-4, 1))
    assert roc_auc_score(y[1500:], model.predict_proba(X[1500:])[:, 1]) > 0.85


@pytest.mark.parametrize(
    ("form", "expected"),
    [("item {} of steel", True), ("とても良い商品{}", True), ("AB-{}-X", False), ("u{}", False)],
)
def test_what_counts_as_text(form, expected):
    assert is_text([form.format(at) for at in range(50)]) == expected


def test_words_and_pairs_end_at_a_full_stop():
    assert split_words("Not GOOD. Größe") == ["not", "good", "grösse", "not good"]
    assert split_words("良い हिंदी") == ["良", "い", "हिंदी", "良 い", "い हिंदी"]
