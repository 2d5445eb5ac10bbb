import datetime as dt

import numpy as np
import pandas as pd
import pytest
from tables import QUICK, make_pair_table, relative_rmse

from tabpack_core import TabPackRegressor
from tabpack_core.data.columns import Source
from tabpack_core.data.levels import Category, name_levels


def codes(fitted_on, later):
    first, second = (Source("x", pd.Series(values).values) for values in (fitted_on, later))
    column, _ = Category.fit(
        0, *name_levels(first, rows := np.arange(len(fitted_on))), rows >= 0, 32, None
    )
    return column.codes(second, np.arange(len(later))).tolist()


@pytest.mark.parametrize(
    ("fitted_on", "later", "expected"),
    [
        (["north", "south"], [" SOUTH ", "North", "east", None], [2, 1, 0, 0]),
        (["a", "A", "b"], ["A", "a", " a", "B"], [2, 1, 0, 3]),
        (["1.0", "2.50", "007"], [1, 2.5, 7, 3], [1, 2, 3, 0]),
        (np.float32([0.1, 0.7]), np.float32([0.7, 0.1]).astype(float), [2, 1]),
        ([0.1, 0.7], np.float32([0.7, 0.1]), [2, 1]),
        ([True, False], ["false", "TRUE", 1, 0.0], [2, 1, 1, 2]),
        ([10**17, 10**17 + 1], [str(10**17 + 1), str(10**17 + 2)], [2, 0]),
        (pd.to_datetime(["2020-01-01", "2020-01-02"]), [dt.date(2020, 1, 2), "2020-01-01"], [2, 1]),
    ],
)
def test_a_level_matches_in_any_form_that_names_it_alone(fitted_on, later, expected):
    assert codes(fitted_on, later) == expected


@pytest.mark.parametrize("dtype", ["category", str, int])
def test_thirty_thousand_identifiers_carry_their_signal(dtype):
    rng = np.random.default_rng(0)
    ids = rng.integers(30_000, size=150_000)
    X, y = pd.DataFrame({"id": ids}).astype(dtype), rng.normal(size=30_000)[ids]
    model = TabPackRegressor(**QUICK).fit(X[:140_000], y[:140_000])
    assert relative_rmse(model.predict(X[140_000:]), y[140_000:]) < 0.45


def test_whole_numbers_with_a_smooth_effect_get_no_statistics():
    rng = np.random.default_rng(0)
    X = rng.integers(5000, size=(15_000, 1))
    for y in (np.sin(X[:, 0] / 100), rng.normal(size=15_000)):
        assert (
            not TabPackRegressor(**QUICK | {"max_steps": 1}).fit(X, y).ensemble_.encoder.statistics
        )


@pytest.mark.parametrize("is_weighted", [False, True])
def test_no_stored_mean_rests_on_one_row(is_weighted):
    X, y = make_pair_table(3000)
    weights = np.where(np.arange(3000) % 7, 1, 50) if is_weighted else np.ones(3000)
    model = TabPackRegressor(**QUICK | {"max_steps": 1})
    model.fit(X, y, X_val=X, y_val=y, sample_weight=weights)
    encoder = model.ensemble_.encoder
    (pair,) = (statistic for statistic in encoder.statistics if len(statistic.columns) == 2)
    keys = 0
    for column in (encoder.columns[at] for at in pair.columns):
        keys = keys * 2**31 + X.iloc[:, column.position].astype(str).map(column.code_of)
    by_key = pd.Series(weights).groupby(keys)
    largest_share = (by_key.max() / by_key.sum())[pair.keys].to_numpy()
    is_prior = pair.table[1, 1:] == pair.table[1, 0]
    assert is_prior[largest_share > 0.9].all()
    assert not is_prior[largest_share <= 0.5].any()
