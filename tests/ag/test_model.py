import logging
import shutil
import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest
from autogluon.common.utils.resource_utils import ResourceManager
from autogluon.core.metrics import METRICS, make_scorer
from autogluon.core.utils.exceptions import TimeLimitExceeded
from autogluon.tabular import TabularPredictor
from autogluon.tabular.testing import FitHelper
from models import TINY, load, make_model
from scores import spread_of_predictions
from tables import QUICK, SEPARATE, make_table, relative_rmse

from tabpack_ag import TabPackModel, with_tabpack
from tabpack_ag.search_space import search_space
from tabpack_core.base.members import check_space
from tabpack_core.nn.trainer import PackTrainer

X, y = make_table()
X_new, y_new = make_table(seed=1)


def test_autogluons_conformance_check_passes_for_all_problem_types():
    FitHelper.verify_model(TabPackModel, TINY, bag=True, refit_full=True)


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
    spreads = []
    for is_greater in (True, False):
        # Members differ in this on any rows, so a cross-fitted choice can follow it.
        scorer = make_scorer("spread", spread_of_predictions, greater_is_better=is_greater)
        predictor = fit(settings=settings, predictor={"eval_metric": scorer}, num_bag_folds=2)
        predict = partial(predictor.predict, X) if settings else predictor.predict_oof
        spreads.append(predict(model="TabPack_BAG_L1").std())
    assert spreads[0] > spreads[1]


def test_the_metric_hyperparameter_overrides_the_predictors():
    model = make_model("regression", "rmse", TINY | {"metric": "mae"})
    assert model.fit(X=X[["a"]], y=y).report.metric == "mae"


def test_absolute_error_is_met_by_predicting_the_median(fit):
    skewed = X[["a"]].assign(y=X["a"] + 30 * (np.arange(400) % 5 == 0))
    predictor = fit(table=skewed, predictor={"eval_metric": "mae"})
    assert (predictor.predict(skewed) - X["a"]).abs().mean() < 2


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
