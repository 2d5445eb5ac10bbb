import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.metrics import make_scorer
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from tables import QUICK, make_table, relative_rmse

from tabpack_core import TabPackClassifier, TabPackRegressor

WEIGHTS_ARE_NOT_REPEATS = {
    f"check_sample_weight_equivalence_on_{kind}_data": "Repeating rows changes the batches."
    for kind in ("dense", "sparse")
}


@parametrize_with_checks(
    [
        kind(n_members=2, max_steps=60, space={"width": 32})
        for kind in (TabPackClassifier, TabPackRegressor)
    ],
    expected_failed_checks=lambda estimator: WEIGHTS_ARE_NOT_REPEATS,
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"preset": "paper", "max_steps": 200},
        {"selection": "online"},
        {"selection": "offline", "metric": "mean_absolute_error"},
        {"space": {"width": (16, 80), "depth": (1, 4), "d_embedding": 0}},
        {"space": {"width": 32, "optimizer": "adamw", "adamw_lr": 0.02}},
        {"space": {"width": 32, "numeric_transform": "none", "activation": ["relu", "silu"]}},
    ],
)
def test_regression_learns(settings):
    model = TabPackRegressor(**QUICK | settings).fit(*make_table(800))
    X, y = make_table(seed=1)
    assert relative_rmse(model.predict(X), y) < 0.5


@pytest.mark.parametrize("problem", ["binary", "multiclass"])
@pytest.mark.parametrize("metric", [None, "accuracy", "roc_auc", "f1_macro"])
def test_classification_learns(problem, metric):
    model = TabPackClassifier(**QUICK, metric=metric).fit(*make_table(800, problem))
    X, y = make_table(problem=problem, seed=1)
    assert model.score(X, y) > 0.8
    np.testing.assert_allclose(model.predict_proba(X).sum(1), 1)


def test_a_named_binary_metric_takes_any_labels():
    X, y = make_table(problem="binary")
    assert TabPackClassifier(**QUICK, metric="f1").fit(X, y).score(X, y) > 0.8


def test_quantiles_cover_their_levels_in_the_order_given_and_never_cross():
    rng = np.random.default_rng(0)
    X = rng.uniform(1, 3, (6000, 1))
    y = X[:, 0] * rng.normal(size=6000)
    model = TabPackRegressor(**QUICK, quantiles=[0.9, 0.1, 0.5, 0.51]).fit(X[:3000], y[:3000])
    predictions = model.predict(X[3000:])
    np.testing.assert_allclose(
        (y[3000:, None] < predictions).mean(0), [0.9, 0.1, 0.5, 0.51], atol=0.04
    )
    assert (np.diff(predictions[:, [1, 2, 3, 0]]) >= 0).all()


@pytest.mark.parametrize("selection", ["blend", "online", "offline"])
def test_the_metric_decides_the_ensemble(selection):
    X, y = make_table()
    means = []
    for sign in (1, -1):
        scorer = make_scorer(lambda _, predictions, sign=sign: sign * predictions.mean())
        model = TabPackRegressor(**QUICK, selection=selection, metric=scorer)
        means.append(model.fit(X, y, X_val=X, y_val=y).predict(X).mean())
    assert means[0] > means[1]


def test_the_reported_score_is_the_fitted_ensembles():
    X_val, y_val = make_table(seed=1)
    model = TabPackRegressor(**QUICK).fit(*make_table(), X_val=X_val, y_val=y_val)
    rmse = np.sqrt(np.mean((model.predict(X_val) - y_val) ** 2))
    assert model.history_["score"].iloc[-1] == pytest.approx(rmse, rel=0.02)
    assert model.members_["weight"].sum() == pytest.approx(1)
    assert model.members_["step"].max() <= QUICK["max_steps"]


def test_listed_members_are_the_ones_trained_each_with_its_own_seed():
    X, y = make_table()
    same = {"depth": 1, "width": 24, "muon_lr": 0.03}
    model = TabPackRegressor(members=[same] * 3, max_steps=40, random_state=0).fit(X, y)
    assert model.members_[list(same)].drop_duplicates().to_dict("records") == [same]
    assert model.report_.member_history.query("step == 40")["score"].nunique() == 3

    rerun = clone(model).set_params(members=model.members_.to_dict("records"), random_state=1)
    assert set(rerun.fit(X, y).members_["sigma"]) <= set(model.members_["sigma"])


def test_members_and_then_the_ensemble_stop_early():
    X, y = make_table(300)
    noise = np.random.default_rng(0).normal(size=300)
    settings = QUICK | {"preset": "paper", "n_members": 8, "max_steps": 5000}
    history = TabPackRegressor(**settings, patience=3).fit(X, y + 3 * noise).history_
    assert history["running"].is_monotonic_decreasing
    assert history["running"].iloc[-1] < 8

    model = TabPackRegressor(**settings, patience=1000, ensemble_patience=3).fit(X, noise)
    assert model.history_["running"].iloc[-1] == 8
    assert model.history_["step"].iloc[-1] == model.history_["score"].idxmin() + 1 + 4


def test_sample_weights_decide_between_conflicting_rows():
    x = np.random.default_rng(0).normal(size=(500, 1))
    X, y = np.vstack([x, x]), np.r_[x[:, 0], -x[:, 0]]
    model = TabPackRegressor(**QUICK).fit(X, y, sample_weight=np.repeat([19, 1], 500))
    assert relative_rmse(model.predict(x), 0.9 * x[:, 0]) < 0.2


def test_works_in_pipelines_searches_and_parallel_cross_validation():
    X, y = make_table(300, "binary")
    pipeline = make_pipeline(StandardScaler(), TabPackClassifier(**QUICK))
    search = GridSearchCV(pipeline, {"tabpackclassifier__max_steps": [1, 60]}, cv=2)
    assert search.fit(X[["a", "b"]], y).best_params_ == {"tabpackclassifier__max_steps": 60}
    assert cross_val_score(TabPackClassifier(**QUICK), X, y, cv=2, n_jobs=2).min() > 0.7


def test_arrays_lists_sparse_matrices_and_pickles_agree_with_frames():
    X, y = make_table()
    X = X[["a", "b"]]
    model = TabPackRegressor(**QUICK).fit(X, y)
    expected = model.predict(X)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), expected)
    for other in (X.to_numpy(), X.to_numpy().tolist(), sparse.csr_array(X)):
        np.testing.assert_array_equal(clone(model).fit(other, y).predict(other), expected)


@pytest.mark.parametrize("dtype", [object, "string", "category", "string[pyarrow]"])
def test_labels_come_back_as_given(dtype):
    X, y = make_table(problem="binary")
    model = TabPackClassifier(**QUICK).fit(X, y.astype(dtype))
    assert model.classes_.tolist() == ["high", "low"]
    flags = pd.Series(y == "high", dtype="boolean")
    assert TabPackClassifier(**QUICK).fit(X, flags).predict(X).dtype == bool


def test_verbose_prints_lines_but_no_bar_into_a_pipe(capsys):
    X, y = make_table()
    TabPackRegressor(**QUICK, verbose=1).fit(X, y)
    assert capsys.readouterr() == ("", "")
    TabPackRegressor(**QUICK, verbose=2).fit(X, y)
    assert "step 80" in capsys.readouterr().out


def test_a_generator_seeds_a_fit():
    def predictions(seed):
        model = TabPackRegressor(**QUICK | {"random_state": np.random.default_rng(seed)})
        return model.fit(*make_table()).predict(make_table()[0]).tolist()

    assert predictions(0) == predictions(0) != predictions(1)


def test_validation_rows_of_weight_zero_have_no_say():
    (X, y), (X_val, y_val) = make_table(), make_table(seed=1)
    clean = TabPackRegressor(**QUICK).fit(X, y, X_val=X_val[:200], y_val=y_val[:200])
    weighted = TabPackRegressor(**QUICK).fit(
        X,
        y,
        X_val=X_val,
        y_val=y_val.mask(y_val.index >= 200, 99),
        sample_weight_val=y_val.index < 200,
    )
    np.testing.assert_array_equal(weighted.predict(X), clean.predict(X))


def test_a_quantile_model_scores_the_share_of_the_pinball_loss_that_it_explains():
    (X, y), levels = make_table(), np.array([0.9, 0.2])
    model = TabPackRegressor(**QUICK, quantiles=levels).fit(X, y)
    misses = (y.to_numpy()[:, None] - p for p in (model.predict(X), np.quantile(y, levels)))
    own, constant = (np.maximum(levels * miss, (levels - 1) * miss).mean(0) for miss in misses)
    assert model.score(X, y) == pytest.approx(1 - (own / constant).mean(), abs=1e-3)
