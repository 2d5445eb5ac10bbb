import pickle
from itertools import product
from math import comb
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from tables import QUICK, make_table

from tabpack_core import Ensemble, TabPackClassifier, TabPackRegressor
from tabpack_core.base.network import Network

X, y = make_table(600)


@pytest.fixture(scope="module")
def model():
    return TabPackRegressor(**QUICK).fit(X, y)


def test_a_row_adds_up_to_its_prediction(model):
    rows = X[:300].sample(frac=1, random_state=0)
    frame = model.explain(rows[X.columns[::-1]])
    assert [*frame] == [*X, "baseline"]
    assert frame.index.equals(rows.index)
    assert frame["baseline"].nunique() == 1
    assert frame["baseline"].iloc[0] == pytest.approx(y.mean(), abs=0.15 * y.std())
    np.testing.assert_allclose(frame.sum(axis=1), model.predict(rows), atol=1e-4)
    np.testing.assert_allclose(model.explain(rows[:1]), frame[:1], atol=1e-4)
    assert model.explain(rows[:0]).shape == (0, 7)


def test_importances_follow_the_users_columns_and_survive_saving(model):
    importances = pd.Series(model.feature_importances_, X.columns)
    assert importances.sum() == pytest.approx(1)
    assert [*importances.nlargest(2).index] == ["a", "b"]
    assert importances[["count", "shop"]].max() < 0.03
    other = TabPackRegressor(**QUICK).fit(X[X.columns[::-1]], y)
    np.testing.assert_allclose(other.feature_importances_[::-1], importances, atol=1e-6)
    model.ensemble_.save("model.npz")
    for copy in (Ensemble.load("model.npz"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(copy.explain(X[:9]), model.explain(X[:9]), atol=1e-5)


def test_contributions_are_near_the_exact_shapley_values_over_real_rows():
    rng = np.random.default_rng(0)
    table = rng.normal(size=(3000, 4))
    target = table[:, 0] * table[:, 1] + np.sin(2 * table[:, 2]) + table[:, 0]
    fitted = TabPackRegressor(**QUICK | {"max_steps": 200, "cv": 2}).fit(table, target)
    rows, others, exact = table[:30], table[-1500:], np.zeros((30, 4))
    for known in map(np.array, product([False, True], repeat=4)):
        value = fitted.predict(np.where(known, rows[:, None], others).reshape(-1, 4))
        k = known.sum()
        shares = [1 / (4 * comb(3, k - 1)) if own else -1 / (4 * comb(3, k)) for own in known]
        exact += np.outer(value.reshape(30, -1).mean(1), shares)
    own = fitted.explain(rows).to_numpy()[:, :-1]
    assert np.abs(own - exact).sum() < 0.1 * np.abs(exact).sum()
    assert np.abs(own[:, 3]).mean() < 0.02 * target.std()


def test_a_wide_table_gets_the_right_columns_for_at_most_fifty_predictions(monkeypatch):
    table = np.random.default_rng(0).normal(size=(3000, 80))
    target = 2 * table[:, 70] - table[:, 5] ** 2 + 0.5 * table[:, 33]
    fitted = TabPackRegressor(**QUICK | {"n_members": 2, "cv": 2}).fit(table, target)
    assert [*np.argsort(-fitted.feature_importances_)[:3]] == [70, 5, 33]
    counts, call = [], Network.__call__
    monkeypatch.setattr(
        Network, "__call__", lambda *own: counts.append(own[1].slots.shape[1]) or call(*own)
    )
    predictions, n_plain = fitted.predict(table[:200]), sum(counts)
    frame = fitted.explain(table[:200])
    assert sum(counts) - n_plain <= 50 * n_plain
    np.testing.assert_allclose(frame.sum(axis=1), predictions, atol=1e-4)
    assert np.corrcoef(frame[70], table[:200, 70])[0, 1] > 0.98


@pytest.mark.parametrize("problem", ["binary", "multiclass"])
def test_a_classs_row_adds_up_to_its_probability(problem):
    table, labels = make_table(problem=problem)
    fitted = TabPackClassifier(**QUICK).fit(table, labels)
    for label, expected in zip(fitted.classes_, fitted.predict_proba(table[:50]).T, strict=True):
        frame = fitted.explain(table[:50], label=label)
        np.testing.assert_allclose(frame.sum(axis=1), expected, atol=1e-5)
    assert fitted.feature_importances_.argmax() == 0
    with pytest.raises(ValueError, match=r"label must be one of \['high', 'low'"):
        fitted.explain(table, label=None if problem == "multiclass" else 1)
    if problem == "binary":
        pd.testing.assert_frame_equal(fitted.explain(table[:50]), frame)


def test_a_floor_and_quantiles_add_up_too():
    fitted = TabPackRegressor(quantiles=[0.9, 0.1], **QUICK).fit(X, (y - 3).clip(lower=0))
    np.testing.assert_allclose(
        fitted.explain(X, quantile=0.1).sum(axis=1), fitted.predict(X)[:, 1], atol=1e-4
    )


def test_one_column_named_baseline_gets_it_all():
    table = X[["a"]].rename(columns={"a": "baseline"})
    fitted = TabPackRegressor(**QUICK).fit(table, y)
    frame = fitted.explain(table)
    np.testing.assert_allclose(
        frame["baseline"] + frame["baseline_"], fitted.predict(table), 0, 1e-4
    )


def test_the_background_repeats_no_training_row():
    table = np.random.default_rng(0).normal(size=(300, 6))
    table[:, 1] = table[:, 0] + 1e-3 * table[:, 1]
    encoder = TabPackRegressor(**QUICK | {"max_steps": 2}).fit(table, table[:, 2]).ensemble_.encoder
    background = encoder.background.numbers[np.argsort([c.position for c in encoder.columns])].T
    assert not np.isin(background, table).any()
    assert np.corrcoef(background.T)[0, 1] > 0.9


def test_a_model_of_an_earlier_release_says_that_it_cannot_explain():
    saved = Path(__file__).parent / "archive" / "saved"
    old = pickle.loads((saved / "v2_regressor.pkl").read_bytes())
    assert not hasattr(old, "feature_importances_")
    with pytest.raises(ValueError, match="earlier release"):
        old.explain(pd.read_csv(saved / "v2_rows.csv"))


def test_the_plot_keeps_names_as_plain_text():
    names = ["$a^$", r"$\bad{$", "_under", "two\nlines", "x" * 300, "50% & <b>"]
    fitted = TabPackRegressor(**QUICK | {"max_steps": 12}).fit(X.set_axis(names, axis=1), y)
    figure = fitted.plot_importances()
    figure.savefig("importances.png")
    labels = {label.get_text() for label in figure.axes[0].get_yticklabels()}
    assert {*names[:3], "two lines", names[-1]} < labels
    assert [bar.get_width() for bar in figure.axes[0].patches] == sorted(
        fitted.feature_importances_, reverse=True
    )
