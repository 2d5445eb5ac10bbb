import pickle
import time

import numpy as np
import pandas as pd
import pytest
from models import TINY, load, make_model
from sklearn.model_selection import KFold, TimeSeriesSplit
from tables import QUICK, SEPARATE, make_table, relative_rmse

from tabpack_core import Ensemble
from tabpack_core.nn.trainer import PackTrainer

X, y = make_table()
X_new, y_new = make_table(seed=1)


@pytest.mark.parametrize(
    ("problem", "settings"),
    [("binary", {}), ("multiclass", {}), ("regression", {}), ("regression", SEPARATE)],
)
def test_bags_stack_and_join_the_weighted_ensemble(fit, problem, settings):
    predictor = fit(
        problem, settings=settings, num_bag_folds=2, num_stack_levels=1, dynamic_stacking=False
    )
    X_test, y_test = make_table(problem=problem, seed=1)
    for name in ("TabPack_BAG_L1", "TabPack_BAG_L2", "WeightedEnsemble_L3"):
        predictions = predictor.predict(X_test, model=name)
        if problem == "regression":
            assert relative_rmse(predictions, y_test) < 0.5
        else:
            assert (predictions == y_test).mean() > 0.7
    folds = predictor.info()["model_info"]["TabPack_BAG_L1"]["children_info"].values()
    assert [fold["hyperparameters"]["random_state"] for fold in folds] == [0, 1][
        : 1 + bool(settings)
    ]
    assert all(sum(m["weight"] for m in fold["members"]) == pytest.approx(1) for fold in folds)


@pytest.mark.parametrize("has_columns", [True, False])
def test_a_stacker_reads_other_models_but_no_tabpack_beside_the_columns(fit, has_columns):
    predictor = fit(
        hyperparameters={"TABPACK": TINY, "KNN": {}},
        ag_args_ensemble={"use_orig_features": has_columns},
        num_bag_folds=2,
        num_stack_levels=1,
        dynamic_stacking=False,
    )
    bag = load(predictor, "TabPack_BAG_L2")
    names = bag.load_child(bag.models[0]).model.names
    assert "KNeighbors_BAG_L1" in names
    assert ("a" in names) == has_columns
    assert ("TabPack_BAG_L1" in names) != has_columns
    assert np.isfinite(predictor.predict(X_new, model="TabPack_BAG_L2")).all()


def test_a_long_bag_is_kept_although_predicting_its_rows_again_would_be_slow(fit, monkeypatch):
    table, target = make_table(20_000)
    predict = Ensemble.predict
    with monkeypatch.context() as patch:
        patch.setattr(Ensemble, "predict", lambda *a, **k: time.sleep(0.4) or predict(*a, **k))
        bag = {"num_bag_folds": 2, "time_limit": 8, "settings": TINY | {"cv": 2}}
        predictor = fit(table=table.assign(y=target), **bag)
    whole = predictor.predict(table[:600])
    np.testing.assert_allclose(predictor.predict(table[:500]), whole[:500], atol=1e-5)


def test_a_holdout_fit_is_the_same_whatever_the_luck_of_its_validation_rows(fit):
    first, second = (
        fit(table=X.assign(y=y), tuning_data=val.assign(y=labels))
        for val, labels in (make_table(100, seed=1), make_table(100, seed=2))
    )
    assert first.predict(X_new, model="TabPack").equals(second.predict(X_new, model="TabPack"))
    X_val, y_val = make_table(100, seed=1)
    score = first.evaluate(X_val.assign(y=y_val), model="TabPack")["root_mean_squared_error"]
    assert first.leaderboard().set_index("model").loc["TabPack", "score_val"] == pytest.approx(
        score
    )


def test_validation_rows_that_clearly_disagree_steer_and_are_cross_fitted(fit):
    later = X_new.assign(y=y.mean() + np.random.default_rng(0).normal(0, 0.1, 400))
    steered, plain = fit(table=X.assign(y=y), tuning_data=later), fit()
    scores = [
        p.evaluate(later, model="TabPack")["root_mean_squared_error"] for p in (steered, plain)
    ]
    assert scores[0] > 0.8 * scores[1]
    assert load(steered).report.members["step"].max() < load(plain).report.members["step"].max()


def test_separate_folds_are_scored_cross_fitted_but_users_predictions_are_not(fit):
    noise = X.assign(y=np.random.default_rng(1).normal(size=400))  # Seed 0 gives the column "a".
    predictor = fit(table=noise, settings=SEPARATE | {"n_members": 16}, num_bag_folds=3)
    bag = load(predictor, "TabPack_BAG_L1")
    frame, labels = predictor.load_data_internal()
    for name, (_, rows) in zip(bag.models, bag._cv_splitters[0].split(frame, labels), strict=True):
        child = bag.load_child(name)
        assert child.val_score < child.score(frame.iloc[rows], labels.iloc[rows])


@pytest.mark.parametrize("settings", [{}, {"preset": "paper"}])
def test_a_bag_that_is_one_fit_predicts_every_row_out_of_fold(fit, monkeypatch, settings):
    # Some rows then only train, and some do not even that.
    monkeypatch.setattr("tabpack_core.fitting.fit.plan_rows", lambda *_: (300, 100))
    luck = np.random.default_rng(0).normal(size=200)[X.index // 2]
    table = X.assign(y=y, w=1.0 * (X.index % 9 > 0), pair=(X.index // 2).astype(str))
    options = {"predictor": {"sample_weight": "w"}, "settings": settings, "num_bag_folds": 8}
    assert relative_rmse(fit(table=table, **options).predict_oof(), y) < 0.6
    noise = table.assign(y=luck * (-1) ** X.index.to_numpy(), pair=table["shop"])
    assert relative_rmse(fit(table=noise, **options).predict_oof(), noise["y"]) > 0.97


def test_rows_that_selection_did_not_need_get_their_own_folds_statistics(fit, monkeypatch):
    monkeypatch.setattr("tabpack_core.fitting.fit.plan_rows", lambda *_: (np.inf, 200))
    effects, noise = np.random.default_rng(0).normal(size=(2, 2000))
    ids = np.arange(2000) // 4
    table = pd.DataFrame({"id": ids.astype(str), "y": effects[ids] + noise})
    predictions = fit(table=table, settings={"n_members": 2}, num_bag_folds=2).predict_oof()
    assert np.corrcoef(predictions, effects[ids])[0, 1] > 0.4
    assert abs(np.corrcoef(predictions, noise)[0, 1]) < 0.1


def test_a_bag_takes_only_a_splitter_that_holds_every_row(fit, monkeypatch):
    assert fit(settings=TINY | {"cv": KFold(2)}, num_bag_folds=2).predict_oof().notna().all()
    monkeypatch.delattr(PackTrainer, "train")
    with pytest.raises(ValueError, match="never validates on 100 of them"):
        fit(settings={"cv": TimeSeriesSplit(3)}, num_bag_folds=2)


def test_a_quantile_bag_is_one_fit(fit):
    predictor = fit("quantile", predictor={"quantile_levels": [0.2, 0.8]}, num_bag_folds=8)
    assert len(load(predictor, "TabPack_BAG_L1").models) == 1
    covered = y.to_numpy()[:, None] < predictor.predict_oof(model="TabPack_BAG_L1").to_numpy()
    np.testing.assert_allclose(covered.mean(0), [0.2, 0.8], atol=0.12)


@pytest.mark.parametrize(
    "arguments",
    [
        {"predictor": {"groups": "g"}},
        {"validation_structure": {"group_on": "g"}, "num_bag_folds": 3},
    ],
)
def test_groups_give_one_fit_for_each_fold(fit, arguments):
    predictor = fit(table=X.assign(y=y, g=X.index % 3), settings=TINY, **arguments)
    assert len(load(predictor, "TabPack_BAG_L1").models) == 3


def test_cross_fitted_predictions_are_never_saved_or_given_twice():
    frame = X[["a", "b"]]
    model = make_model("regression", "rmse", QUICK)
    model.name = "S1F1"
    model.fit(X=frame[:300], y=y[:300], X_val=frame[300:], y_val=y[300:])
    plain = model.predict(frame[300:])
    copy = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(copy.predict_proba(frame[300:], record_time=True), plain)
    assert not np.array_equal(model.predict_proba(frame[300:], record_time=True), plain)
    np.testing.assert_array_equal(model.predict_proba(frame[300:], record_time=True), plain)

    model = make_model("regression", "rmse", QUICK)
    model.name = "S1F1"
    model.fit(X=frame[:300], y=y[:300], X_val=frame[300:], y_val=y[300:])
    other = frame[300:] + 1
    np.testing.assert_array_equal(
        model.predict_proba(other, record_time=True), model.predict(other)
    )
