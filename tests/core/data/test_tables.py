"""Tables as users really have them."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tables import QUICK, count_pairs, make_pair_table, make_table, relative_rmse

from tabpack_core import TabPackClassifier, TabPackRegressor
from tabpack_core.data.rows import Rows

X, y = make_table()
X_new, y_new = make_table(seed=1)


def fit(X, y=y, **arguments):
    return TabPackRegressor(**QUICK).fit(X, y, **arguments)


@pytest.fixture(scope="module")
def model():
    return fit(X)


def other_categories(frame):
    levels = ["unused", "red", "blue", "green"]
    return frame.assign(
        colour=pd.Categorical(frame["colour"], levels), shop=frame["shop"].astype("category")
    )


FORMS = {
    "nullable": lambda frame: frame.convert_dtypes(),
    "arrow": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda frame: frame.astype(object).where(frame.notna(), None),
    "categories": other_categories,
    "sparse": lambda frame: frame.astype({"count": "Sparse[float]"}),
    "decimals": lambda frame: frame.assign(a=frame["a"].map(Decimal)),
    "text": lambda frame: frame.assign(a=frame["a"].map(repr)),
    "index": lambda frame: frame.set_index(np.zeros(len(frame))),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_other_dtypes_give_the_same_result(model, form):
    expected = model.predict(X_new)
    np.testing.assert_array_equal(model.predict(form(X_new)), expected)
    np.testing.assert_array_equal(fit(form(X)).predict(X_new), expected)


def test_columns_are_matched_by_name(model):
    shuffled = X_new[X_new.columns[::-1]].assign(extra=1)
    np.testing.assert_array_equal(model.predict(shuffled), model.predict(X_new))


def test_the_order_of_columns_does_not_change_the_fit(model):
    np.testing.assert_array_equal(fit(X[X.columns[::-1]]).predict(X_new), model.predict(X_new))


def test_times_are_read_in_any_unit_or_zone():
    times = pd.Series(pd.date_range("2020-01-01", periods=400, freq="D")).mask(X["a"] > 2)
    trend = np.arange(400.0)
    model = fit(times.to_frame("t"), trend)
    expected = model.predict(times.to_frame("t"))
    assert relative_rmse(expected, trend) < 0.3
    for other in (
        times.astype("datetime64[s]"),
        times.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
        times.dt.date,
        times.dt.strftime("%Y-%m-%d"),
        times.convert_dtypes(dtype_backend="pyarrow"),
    ):
        np.testing.assert_array_equal(model.predict(other.to_frame("t")), expected)
    spans = (times - datetime.datetime(2020, 1, 1)).to_frame("t")
    assert relative_rmse(fit(spans, trend).predict(spans), trend) < 0.3


def test_levels_match_by_value_and_unseen_ones_act_as_missing(model):
    codes = pd.DataFrame({"c": pd.Categorical(np.arange(400) % 3)})
    by_code = fit(codes, codes["c"].astype(float))
    for dtype in (int, float, str):
        np.testing.assert_array_equal(
            by_code.predict(codes.astype(int).astype(dtype)), by_code.predict(codes)
        )
    np.testing.assert_array_equal(
        model.predict(X_new.assign(colour="pink", shop="new")),
        model.predict(X_new.assign(colour=None, shop=np.nan)),
    )


@pytest.mark.parametrize(("scale", "offset"), [(1e-30, 0), (1e30, 0), (1, 1e9), (1e200, 1e203)])
def test_units_and_offsets_do_not_change_what_is_learned(model, scale, offset):
    def convert(frame):
        return frame.assign(a=frame["a"] * scale + offset, flag=frame["flag"] * scale + offset)

    predictions = fit(convert(X), y * scale + offset).predict(convert(X_new))
    # Not zero: the last bits of the inputs differ, and training amplifies that.
    assert relative_rmse((predictions - offset) / scale, model.predict(X_new)) < 0.12


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e300, -1e12])
def test_wild_values_at_predict_time_give_sane_predictions(model, value):
    predictions = model.predict(X_new.assign(a=value, b=value, flag=value))
    assert np.abs(predictions - y.mean()).max() < np.ptp(y)


def test_useless_and_wild_columns_do_no_harm():
    odd = X.assign(
        constant=3.0,
        empty=np.nan,
        none=None,
        almost=np.where(X.index == 7, np.nan, 1.0),
        wild=X["b"].mask(X.index == 1, np.inf).mask(X.index == 2, -1e308).mask(X.index == 3, 1e308),
    )
    assert relative_rmse(fit(odd).predict(odd.assign(constant=9.0, empty=1.0)), y) < 0.35


@pytest.mark.parametrize("column", [X["a"], X["colour"], X["shop"], X["flag"] * 1.0, X["a"] * 0])
def test_missingness_can_be_the_signal(column):
    is_missing = X["b"] > 0
    frame = column.mask(is_missing).to_frame("x")
    assert TabPackClassifier(**QUICK).fit(frame, is_missing).score(frame, is_missing) > 0.97


def test_many_levels_carry_their_signal_and_identifiers_none():
    rng = np.random.default_rng(0)
    levels, effects = rng.integers(600, size=9000), rng.normal(size=600)
    frame = pd.DataFrame({"level": levels.astype(str), "id": np.arange(9000).astype(str)})
    target = effects[levels] + rng.normal(0, 0.2, 9000)
    model = fit(frame[:7000], target[:7000])
    assert relative_rmse(model.predict(frame[7000:]), target[7000:]) < 0.4


def test_pairs_of_levels_carry_their_signal_and_get_statistics_only_if_they_have_one():
    frame, target = make_pair_table()
    model = fit(frame[:7000], target[:7000])
    predictions = model.predict(frame[7000:])
    assert relative_rmse(predictions, target[7000:]) < 0.7
    assert count_pairs(model) == 1
    reordered = fit(frame[:7000].iloc[:, ::-1], target[:7000])
    np.testing.assert_array_equal(reordered.predict(frame[7000:]), predictions)
    additive = frame.astype(int).mod(7).sum(axis=1) + np.random.default_rng(1).normal(size=8000)
    assert not count_pairs(fit(frame, additive))


def test_numbers_that_act_as_levels_carry_their_signal_and_smooth_ones_get_no_statistics():
    rng = np.random.default_rng(0)
    levels, effects = rng.integers(300, size=(2, 6000)), rng.normal(size=300)
    frame = pd.DataFrame({"tariff": levels[0] * 0.1, "size": levels[1]})
    target = effects[levels[0]] + levels[1] / 300 + rng.normal(0, 0.2, 6000)
    model = fit(frame[:5000], target[:5000])
    assert relative_rmse(model.predict(frame[5000:].astype(np.float32)), target[5000:]) < 0.35
    assert model.ensemble_.encoder.layout(1).n_numeric == 4


def test_target_statistics_do_not_leak_a_rows_own_target():
    rng = np.random.default_rng(0)
    frame, noise = pd.DataFrame({"pair": (np.arange(4000) // 2).astype(str)}), rng.normal(size=4000)
    model = TabPackRegressor(**QUICK | {"space": {"width": 32, "d_level": 0}})
    # Validating on the training rows would reward any leak.
    assert (
        relative_rmse(model.fit(frame, noise, X_val=frame, y_val=noise).predict(frame), noise)
        > 0.85
    )


def test_a_stray_token_among_numbers_is_a_missing_value():
    is_stray = X.index % 50 == 0
    for stray in (X["a"].map(repr).mask(is_stray, " "), X["a"].astype(object).mask(is_stray, "?")):
        model, clean = fit(X.assign(a=stray)), fit(X.assign(a=X["a"].mask(is_stray)))
        np.testing.assert_array_equal(model.predict(X_new), clean.predict(X_new))
        assert np.isfinite(model.predict(X_new.assign(a="n/a"))).all()


@pytest.mark.parametrize(
    "values",
    [
        np.array([0, np.inf]),
        np.array([datetime.date(2020, 1, 1), datetime.date(9999, 12, 31)]),
        pd.Categorical([False, True]),
    ],
)
def test_odd_two_valued_columns_carry_their_signal(values):
    frame = pd.DataFrame({"x": values[X["flag"].astype(int)]})
    model = TabPackClassifier(**QUICK).fit(frame, X["flag"])
    assert model.score(frame, X["flag"]) == 1
    if isinstance(values, pd.Categorical):
        assert model.score(frame.astype(int), X["flag"]) == 1


def test_a_rare_flag_or_class_survives_sampling():
    rare = np.arange(400_000) % 100_000 == 7
    frame = pd.DataFrame({"flag": rare, "gap": np.where(rare, np.nan, 1)})
    model = TabPackClassifier(n_members=1, max_steps=1, random_state=0).fit(frame, rare)
    assert sorted(model.ensemble_.encoder.layout(1).slot_counts) == [1, 2]
    rows = Rows.check(frame, rare.astype(int), None).at_most(2000, np.random.default_rng(0))
    assert rows.y.sum() == 4
    assert np.average(rows.y, weights=rows.weights) == pytest.approx(rare.mean(), rel=0.1)


def test_a_metric_that_refuses_some_candidates_still_selects():
    counts = np.maximum(y - 2, 0) ** 3
    model = TabPackRegressor(**QUICK, metric="neg_mean_poisson_deviance").fit(X, counts)
    assert relative_rmse(model.predict(X), counts) < 0.8


def test_a_smoothed_loss_keeps_the_mean_of_a_target_that_is_mostly_zero():
    rng = np.random.default_rng(0)
    frame, claims = rng.normal(size=(2000, 3)), 100.0 * (rng.random(2000) < 0.1)
    model = TabPackRegressor(**QUICK | {"space": {"width": 32, "smoothing": 0.12}})
    assert model.fit(frame, claims).predict(frame).mean() == pytest.approx(claims.mean(), rel=0.2)


def test_a_constant_target_is_predicted_exactly():
    assert (fit(X, np.full(400, 0.1)).predict(X_new) == 0.1).all()
    assert (TabPackClassifier(**QUICK).fit(X, ["a"] * 400).predict(X_new) == "a").all()


@pytest.mark.parametrize("metric", [None, "roc_auc"])
def test_a_class_absent_from_training_or_validation_still_has_a_probability(metric):
    X, y = make_table(problem="multiclass")
    is_high = y == "high"
    model = TabPackClassifier(**QUICK, metric=metric)
    model.fit(X[~is_high], y[~is_high], X_val=X[is_high], y_val=y[is_high])
    assert model.classes_.tolist() == ["high", "low", "middle"]
    assert (model.predict_proba(X) > 0).all()


def test_rows_of_weight_zero_have_no_effect(model):
    junk = X_new.assign(a=1e9, colour="pink")
    both = fit(pd.concat([junk, X]), np.r_[y_new * 100, y], sample_weight=np.repeat([0, 2], 400))
    np.testing.assert_array_equal(both.predict(X_new), model.predict(X_new))


def test_one_row_at_a_time_equals_the_batch(model):
    rows = [model.predict(X_new.iloc[[index]])[0] for index in range(20)]
    np.testing.assert_allclose(rows, model.predict(X_new)[:20], atol=1e-5)
    assert model.predict(X_new[:0]).shape == (0,)


@pytest.mark.parametrize("preset", ["auto", "paper"])
@pytest.mark.parametrize("n", [1, 2, 3, 8, 33])
def test_a_handful_of_rows_fits(n, preset):
    model = TabPackRegressor(**QUICK | {"max_steps": 10}, batch_size=32, preset=preset)
    assert np.isfinite(model.fit(X[:n], y[:n], X_val=X, y_val=y).predict(X)).all()
    assert np.isfinite(model.fit(X[:n], y[:n]).predict(X)).all()


def make_column(rng, n, kind, scale, missing):
    values = {
        "float": lambda: rng.standard_cauchy(n) * scale,
        "float32": lambda: rng.normal(size=n).astype(np.float32),
        "int": lambda: rng.integers(-(2**62), 2**62, n),
        "small": lambda: pd.array(rng.integers(0, 3, n), dtype="UInt8"),
        "bool": lambda: pd.array(rng.random(n) < 0.5, dtype="boolean"),
        "text": lambda: rng.integers(0, 50, n).astype(str),
        "mixed": lambda: np.array(["x", 1, "1", 2.5, True], object)[np.arange(n) % 5],
        "category": lambda: pd.cut(rng.normal(size=n), [-9, 0, 1, 9]),
        "time": lambda: pd.to_datetime(rng.integers(0, 2**31, n), unit="s"),
    }[kind]()
    # The first row stays, or text that the fit never saw would be refused among numbers.
    return pd.Series(values).mask((rng.random(n) < missing) & (np.arange(n) >= (kind == "mixed")))


KINDS = ["float", "float32", "int", "small", "bool", "text", "mixed", "category", "time"]
COLUMNS = st.tuples(
    st.sampled_from(KINDS), st.sampled_from([1e-300, 1, 1e300]), st.sampled_from([0, 0.5, 1])
)


@settings(max_examples=120, derandomize=True, deadline=None, database=None)
@given(
    n=st.integers(1, 150),
    columns=st.lists(COLUMNS, min_size=1, max_size=5),
    n_classes=st.integers(0, 4),
    preset=st.sampled_from(["auto", "paper"]),
)
def test_any_frame_gives_finite_predictions(n, columns, n_classes, preset):
    rng = np.random.default_rng(n)
    frame = pd.DataFrame({f"c{i}": make_column(rng, n + 20, *c) for i, c in enumerate(columns)})
    tiny = QUICK | {"n_members": 2, "max_steps": 3, "preset": preset}
    if n_classes:
        model = TabPackClassifier(**tiny).fit(frame[:n], rng.integers(n_classes, size=n))
        np.testing.assert_allclose(model.predict_proba(frame).sum(1), 1)
    else:
        model = TabPackRegressor(**tiny).fit(frame[:n], rng.standard_cauchy(n) * columns[0][1])
        assert np.isfinite(model.predict(frame)).all()
