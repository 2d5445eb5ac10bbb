import logging
import pickle
import shutil
import subprocess
import sys
import time
from functools import partial

import numpy as np
import pandas as pd
import pytest
from autogluon.common.utils.resource_utils import ResourceManager
from autogluon.core.metrics import METRICS, make_scorer
from autogluon.core.utils.exceptions import TimeLimitExceeded
from autogluon.features import AutoMLPipelineFeatureGenerator
from autogluon.tabular import TabularPredictor
from autogluon.tabular.testing import FitHelper
from scores import mean_prediction
from sklearn.model_selection import KFold, TimeSeriesSplit
from tables import QUICK, SEPARATE, make_days, make_reviews, make_table, relative_rmse

from tabpack_ag import TabPackModel, with_tabpack
from tabpack_ag.search_space import search_space
from tabpack_core import Ensemble
from tabpack_core.base.members import check_space
from tabpack_core.nn.trainer import PackTrainer

X, y = make_table()
X_new, y_new = make_table(seed=1)
TINY = {"n_members": 2, "max_steps": 12}


def make_model(problem, metric, settings=None):
    return TabPackModel(
        path="model",
        name="TabPack",
        problem_type=problem,
        eval_metric=metric,
        hyperparameters=settings,
    )


def load(predictor, name="TabPack"):
    return predictor._trainer.load_model(name)


def test_autogluons_conformance_check_passes_for_all_problem_types():
    FitHelper.verify_model(TabPackModel, TINY, bag=True, refit_full=True)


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


def test_a_date_is_read_as_a_time_in_whichever_unit(fit):
    table, target, expected = make_days()
    table["day"] = table["day"].dt.as_unit("s")
    predictor = fit(
        table=table[:4000].assign(y=target[:4000]), settings={"cv": 2, "max_steps": 200}
    )
    assert sorted(load(predictor).model.names) == ["a", "day"]
    later = predictor.predict(table[4100:])
    assert relative_rmse(later, expected[4100:]) < 0.3
    np.testing.assert_allclose(predictor.predict(table[4100:].astype({"day": str})), later, 0, 1e-5)


def test_a_date_that_stands_for_never_does_not_change_its_neighbours(fit):
    table, target, _ = make_days(500)
    table["day"] = (
        table["day"].dt.as_unit("us").mask(table.index % 3 > 0, np.datetime64("9999-12-31"))
    )
    predictor = fit(table=table.assign(y=target), settings=TINY)
    assert load(predictor).model.encoder.calendars[0].start == 19_000 * 86_400
    alone = [predictor.predict(table[at : at + 1]).item() for at in (0, 1)]
    np.testing.assert_allclose(alone, predictor.predict(table)[:2], atol=1e-5)


def test_many_ngrams_are_read_as_one_text(fit):
    table, labels = make_reviews()
    predictor = fit("binary", table[:1000].assign(y=labels[:1000]), {"cv": 2})
    assert len(load(predictor).features) > 100 > 10 * len(load(predictor).model.encoder.texts) > 0
    assert len(load(predictor).model.names) < 30
    assert (predictor.predict(table[1000:]) == labels[1000:]).mean() > 0.85


def test_the_loss_is_a_hyperparameter_that_a_refit_keeps(fit):
    predictor = fit(table=X.assign(y=np.exp(y / 4)), settings={"loss": "tweedie"}, refit_full=True)
    assert load(predictor, "TabPack_FULL").model.task.power == 1.5
    assert relative_rmse(predictor.predict(X_new, model="TabPack_FULL"), np.exp(y_new / 4)) < 0.6
    with pytest.raises(ValueError, match="not for classes"):
        fit("binary", settings={"loss": "poisson"})


@pytest.mark.parametrize(
    ("num_gpus", "has", "expected"), [(0, "cuda", "cpu"), (0.5, "cuda", "auto"), (1, "mps", "mps")]
)
def test_a_gpu_that_autogluon_grants_is_reached(monkeypatch, num_gpus, has, expected):
    monkeypatch.setattr("torch.cuda.is_available", lambda: has == "cuda")
    monkeypatch.setattr("torch.backends.mps.is_available", lambda: has == "mps")
    assert ResourceManager.get_gpu_count_torch() == 1 or has == "cuda"
    assert make_model("regression", "rmse")._choose_device(num_gpus) == expected


def test_a_moved_predictor_gives_the_same_predictions_in_a_fresh_process(fit):
    predictor = fit()
    X_new.assign(expected=predictor.predict(X_new)).to_pickle("rows.pkl")
    shutil.move(predictor.path, "moved")
    code = """
import pandas as pd
from autogluon.features import AutoMLPipelineFeatureGenerator
from autogluon.tabular import TabularPredictor
rows = pd.read_pickle("rows.pkl")
assert (TabularPredictor.load("moved").predict(rows) == rows["expected"]).all()
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_columns_named_by_numbers_keep_their_places(fit):
    table = X[["colour", "a", "b"]].set_axis([0, 1, 2], axis=1).assign(y=y)
    assert relative_rmse(fit(table=table).predict(table), y) < 0.5


def test_deployment_features_keep_the_predictions(fit):
    predictor = fit()
    expected = predictor.predict(X_new)
    clone = predictor.clone_for_deployment("clone", return_clone=True)
    assert clone.persist()
    pd.testing.assert_series_equal(clone.predict(X_new), expected)
    importance = predictor.feature_importance(X_new.assign(y=y_new), num_shuffle_sets=1)
    assert importance.index[:2].tolist() == ["a", "b"]


@pytest.mark.parametrize(
    "bagging", [{}, {"num_bag_folds": 2}, {"num_bag_folds": 2, "settings": SEPARATE}]
)
def test_refit_trains_only_the_selected_members_for_their_steps(fit, monkeypatch, bagging):
    predictor = fit(**bagging)
    model = load(predictor, predictor.model_names()[0])
    first = model.load_child("S1F1") if bagging else model
    steps, step = [], PackTrainer._step

    def counted(trainer, rows):
        steps.append(len(trainer.members))
        assert len(trainer.data.table) == len(X)
        step(trainer, rows)

    monkeypatch.setattr(PackTrainer, "_step", counted)
    name = predictor.refit_full()[model.name]
    networks = pd.DataFrame([(item.member.seed, item.step) for item in first.model.selected])
    # AutoGluon itself reuses a bag that is one fit, which has trained on all rows already.
    is_reused = bagging == {"num_bag_folds": 2}
    assert sum(steps) == (0 if is_reused else networks.groupby(0)[1].max().sum())
    assert relative_rmse(predictor.predict(X_new, model=name), y_new) < 0.4


def test_quantiles_do_not_cross_and_cover_their_levels(fit):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.uniform(1, 3, 6000)})
    table["y"] = table["x"] * rng.normal(size=6000)
    predictor = fit("quantile", table[:3000], predictor={"quantile_levels": [0.1, 0.5, 0.9]})
    predictions = predictor.predict(table[3000:], model="TabPack").to_numpy()
    assert (np.diff(predictions) >= 0).all()
    covered = table["y"].to_numpy()[3000:, None] < predictions
    np.testing.assert_allclose(covered.mean(0), [0.1, 0.5, 0.9], atol=0.04)


@pytest.mark.parametrize("bagging", [{}, {"num_bag_folds": 2}])
def test_rows_of_weight_zero_steer_neither_training_nor_selection(fit, bagging):
    table = pd.concat([X.assign(y=y, w=1.0), X_new.assign(y=50 - y_new, w=0.0)], ignore_index=True)
    options = {"sample_weight": "w", "weight_evaluation": True}
    predictor = fit(table=table, predictor=options, **bagging)
    assert relative_rmse(predictor.predict(X_new), y_new) < 0.5


BUILT_IN = [
    (problem, scorer)
    for problem in ("binary", "multiclass", "regression")
    for scorer in {scorer.name: scorer for scorer in METRICS[problem].values()}.values()
]


@pytest.mark.parametrize(("problem", "scorer"), BUILT_IN, ids=lambda x: getattr(x, "name", x))
def test_every_built_in_metric_can_select(problem, scorer):
    frame = X[["a", "b"]]
    labels = {"binary": y > 2, "multiclass": np.digitize(y, [1, 3])}
    target = pd.Series(labels[problem]).astype(int) if problem in labels else y + 10
    settings = TINY | {"max_steps": 1, "ag.stopping_metric": scorer}
    model = make_model(problem, scorer, settings)
    model.fit(X=frame[:300], y=target[:300], X_val=frame[300:], y_val=target[300:])
    assert np.isfinite(model.predict_proba(frame)).all()


@pytest.mark.parametrize("settings", [{}, SEPARATE])
def test_a_custom_metric_decides_the_ensemble(fit, settings):
    means = []
    for is_greater in (True, False):
        scorer = make_scorer("mean", mean_prediction, greater_is_better=is_greater)
        predictor = fit(settings=settings, predictor={"eval_metric": scorer}, num_bag_folds=2)
        # A refit has new seeds, and so not the luck that this metric selects.
        predict = partial(predictor.predict, X) if settings else predictor.predict_oof
        means.append(predict(model="TabPack_BAG_L1").mean())
    assert means[0] > means[1]


def test_the_metric_hyperparameter_overrides_the_predictors():
    model = make_model("regression", "rmse", TINY | {"metric": "mae"})
    assert model.fit(X=X[["a"]], y=y).report.metric == "mae"


def test_absolute_error_is_met_by_predicting_the_median(fit):
    skewed = X[["a"]].assign(y=X["a"] + 30 * (np.arange(400) % 5 == 0))
    predictor = fit(table=skewed, predictor={"eval_metric": "mae"})
    assert (predictor.predict(skewed) - X["a"]).abs().mean() < 2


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
    noise = X.assign(y=np.random.default_rng(0).normal(size=400))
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


def test_a_limit_too_short_for_a_step_raises_autogluons_error():
    model = make_model("regression", "rmse")
    model.initialize(X=X[["a"]], y=y)
    with pytest.raises(TimeLimitExceeded):
        model._fit(X=X[["a"]], y=y, time_limit=1e-6)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"n_member": 3}, "Did you mean 'n_members'"), ({"n_jobs": 2}, "num_cpus")],
)
def test_bad_hyperparameters_are_named(fit, settings, cause):
    with pytest.raises(ValueError, match=cause):
        fit(settings=settings)


def test_text_dates_and_wild_numbers_pass_through_autogluons_features(fit):
    rng = np.random.default_rng(0)
    mood, days = rng.choice(["great", "awful"], 600), rng.integers(0, 1000, 600)
    table = pd.DataFrame(
        {
            "review": [f"the meal number {i} was {word} today" for i, word in enumerate(mood)],
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D"),
            "wild": rng.choice([np.inf, 1e300, np.nan, 0, 1], 600),
            "y": (mood == "great") + days / 1000,
        }
    )
    generator = AutoMLPipelineFeatureGenerator(enable_raw_text_features=True)
    predictor = fit(table=table[:500], feature_generator=generator)
    assert relative_rmse(predictor.predict(table[500:]), table["y"][500:]) < 0.3


def test_a_class_missing_from_training_has_a_probability():
    labels = pd.Series(np.digitize(y, [1, 3]))
    model = make_model("multiclass", "log_loss", TINY)
    model.fit(
        X=X[["a"]][labels < 2], y=labels[labels < 2], X_val=X[["a"]], y_val=labels, num_classes=3
    )
    assert model.predict_proba(X[["a"]]).shape == (400, 3)


def test_tuning_draws_from_the_shared_search_space(fit):
    tuning = {"num_trials": 5, "scheduler": "local", "searcher": "random"}
    predictor = fit(hyperparameters={"TABPACK": TINY}, hyperparameter_tune_kwargs=tuning)
    spaces = [load(predictor, name).params["space"] for name in predictor.model_names()[:5]]
    assert spaces[0] == {}
    assert all(space and space in search_space()["space"].data for space in spaces[1:])
    # Each trial must train with what it drew, and the trials must not all draw alike.
    models = [load(predictor, name) for name in predictor.model_names()[:5]]
    assert len({repr([model.params[name] for name in search_space()]) for model in models}) == 5
    assert len(set(map(repr, spaces))) > 2
    for model in models:
        assert check_space(model.params["space"]).items() <= model.report.space.items()
        batch_size = model.params_trained["refit_recipe"]["batch_size"]
        assert batch_size == min(model.params["batch_size"] or 128, 256)


@pytest.mark.parametrize("problem", ["binary", "regression"])
def test_distillation_trains_a_tabpack_student(fit, problem):
    predictor = fit(problem)
    student, *_ = predictor.distill(hyperparameters={"TABPACK": QUICK}, augment_method=None)
    assert student == "TabPack_DSTL"
    predict = predictor.predict if problem == "regression" else predictor.predict_proba
    teacher, pupil = (np.asarray(predict(X_new, model=name)) for name in ("TabPack", student))
    assert relative_rmse(pupil, teacher) < 0.5


def test_learning_curves_follow_the_ensemble(fit):
    curves = {"metrics": ["rmse", "mae"], "use_error": True}
    predictor = fit(learning_curves=curves, test_data=X_new.assign(y=y_new))
    sets, names, values = predictor.learning_curves()[1]["TabPack"]
    assert (sets, names[1]) == (["train", "val", "test"], "mean_absolute_error")
    test_rmse = values[0][2]
    assert test_rmse[-1] < test_rmse[0]
    assert test_rmse[-1] == pytest.approx(
        relative_rmse(predictor.predict(X_new), y_new) * y_new.std(), rel=0.01
    )


@pytest.mark.parametrize(("verbosity", "is_logged"), [(2, False), (3, True)])
def test_log_lines_follow_verbosity(fit, caplog, monkeypatch, verbosity, is_logged):
    monkeypatch.setattr(logging.getLogger("autogluon"), "handlers", [caplog.handler])
    fit(predictor={"verbosity": verbosity})
    assert ("4 running" in caplog.text) == is_logged


def test_less_memory_shrinks_the_plan_instead_of_skipping_the_model(fit, monkeypatch):
    arguments = {
        "X": X[["a", "b"]],
        "y": y,
        "hyperparameters": {"preset": "paper"},
        "X_val": X[:80],
    }
    roomy = TabPackModel.estimate_memory_usage_static(**arguments)
    monkeypatch.setattr(
        "tabpack_ag.model.ResourceManager.get_available_virtual_mem", lambda *_, **__: 0.8 * roomy
    )
    history = load(
        fit(hyperparameters={"TABPACK": {"preset": "paper", "max_steps": 1}})
    ).report.history
    assert len(history) > 1
    assert history["running"].sum() == 64


def test_one_line_adds_tabpack_to_a_portfolio(fit):
    assert {"GBM", "TABPACK"} <= with_tabpack().keys()
    assert len(with_tabpack("best")["GBM"]) > len(with_tabpack()["GBM"])
    assert with_tabpack(["best", "optimize_for_deployment"]) == with_tabpack("best")
    assert with_tabpack(["best", "good"]) == with_tabpack("good") != with_tabpack("best")
    table = X.assign(y=y)[:60]
    predictor = TabularPredictor("y", verbosity=0)
    predictor.fit(
        table, hyperparameters=with_tabpack(), included_model_types=["GBM", "TABPACK"], time_limit=4
    )
    assert {"TabPack", "LightGBMXT"} <= set(predictor.model_names())
