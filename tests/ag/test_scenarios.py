"""Inputs and conditions that have broken other tabular networks, through AutoGluon."""

import json
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from tables import SEPARATE, make_table, relative_rmse
from threadpoolctl import threadpool_info

from tabpack_ag import TabPackModel
from tabpack_core import Ensemble
from tabpack_core.base.deadline import Deadline
from tabpack_core.fitting.run import Run
from tabpack_core.nn.pack import Pack
from tabpack_core.nn.trainer import PackTrainer

X, y = make_table()
X_new, y_new = make_table(seed=1)
TABLE = X.assign(y=y)


@pytest.mark.parametrize(
    ("settings", "limit", "stall"),
    [({}, 4, 0), ({}, 4, 0.5), (SEPARATE, 4, 0), (SEPARATE, 16, 0.5)],
)
def test_eight_folds_survive_a_tight_limit_and_stalls(fit, monkeypatch, settings, limit, stall):
    now, step, finish = [0.0], PackTrainer._step, Run.finish

    def timed_step(trainer, rows):
        now[0] += 0.01
        step(trainer, rows)

    def stalled(*arguments, **options):
        now[0] += stall  # At the worst moment: when the time has been used.
        return finish(*arguments, **options)

    monkeypatch.setattr(Run, "finish", stalled)
    # AutoGluon and TabPack share one clock, which only training steps move.
    monkeypatch.setattr(PackTrainer, "_step", timed_step)
    monkeypatch.setattr(time, "time", lambda: now[0])
    monkeypatch.setattr(Deadline.__init__, "__defaults__", (lambda: now[0],))
    predictor = fit(
        hyperparameters={"TABPACK": {"space": {"width": 32}} | settings},
        num_bag_folds=8,
        num_cpus=1,
        time_limit=limit,
    )
    assert 0.625 * limit < now[0] <= limit + stall
    assert relative_rmse(predictor.predict(X_new), y_new) < 0.7


def test_useless_columns_and_wild_test_values_give_sane_predictions(fit):
    odd = TABLE.assign(
        constant=1.0,
        empty=np.nan,
        almost=np.where(X.index == 7, np.nan, 1.0),
        in_one_fold=np.where(X.index < 2, X["b"], 0),
    )
    predictor = fit(table=odd, num_bag_folds=3)
    for value in (np.nan, np.inf, -np.inf, 1e300):
        predictions = predictor.predict(odd.assign(a=value, in_one_fold=value))
        assert np.abs(predictions - y.mean()).max() < np.ptp(y)


@pytest.mark.parametrize(("scale", "offset"), [(1, 1e5), (1e-12, 0), (1e12, 0)])
def test_units_of_columns_and_target_do_not_matter(fit, scale, offset):
    table = TABLE.assign(a=X["a"] * scale + offset, y=y * scale + offset)
    predictions = fit(table=table).predict(X_new.assign(a=X_new["a"] * scale + offset))
    assert relative_rmse((predictions.astype(float) - offset) / scale, y_new) < 0.4


def test_a_constant_target_is_predicted(fit):
    assert (fit(table=X.assign(y=2.5)).predict(X_new) == 2.5).all()


def test_missingness_can_be_the_signal(fit):
    table = X[["a"]].assign(a=X["a"].mask(X["b"] > 0), y=X["b"] > 0)
    assert (fit("binary", table).predict(table) == table["y"]).mean() > 0.97


def test_categories_match_by_value_and_unseen_ones_act_as_missing(fit):
    predictor = fit(table=TABLE.astype({"colour": "category"}))
    reordered = X_new.assign(colour=pd.Categorical(X_new["colour"], ["red", "green", "blue"]))
    assert predictor.predict(reordered).equals(predictor.predict(X_new))
    unseen, missing = (predictor.predict(X_new.assign(colour=value)) for value in ("pink", None))
    assert unseen.equals(missing)


@pytest.mark.parametrize(
    ("rows", "columns"), [(8, ["a", "b"]), (33, ["a"]), (100, ["colour", "shop"])]
)
def test_small_and_one_sided_tables_fit(fit, rows, columns):
    table = TABLE[[*columns, "y"]][:rows]
    predictor = fit(table=table, tuning_data=table, settings={"batch_size": 32})
    assert np.isfinite(predictor.predict(X_new)).all()


def test_one_class_in_validation_under_roc_auc_still_fits():
    settings = {"n_members": 2, "max_steps": 40, "metric": "roc_auc"}
    model = TabPackModel(
        path="m", name="m", problem_type="binary", eval_metric="roc_auc", hyperparameters=settings
    )
    labels, frame = (y > 2).astype(int), X[["a", "b"]]
    model.fit(X=frame, y=labels, X_val=frame[labels == 1], y_val=labels[labels == 1])
    assert model.score(frame, labels) > 0.9


def test_a_negative_weight_is_named(fit):
    with pytest.raises(ValueError, match="negative"):
        fit(table=TABLE.assign(w=X["b"] + 1), predictor={"sample_weight": "w"})


def test_one_cpu_means_one_thread_in_fit_refit_and_predict(fit, monkeypatch):
    seen, forward, others = set(), Pack.forward, threading.active_count()

    def watched(*arguments):
        seen.add((torch.get_num_threads(), threading.active_count() - others <= 1))
        return forward(*arguments)

    def watched_prediction(*arguments):
        blas = max(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas")
        seen.add((blas, threading.active_count() - others <= 1))
        return predict(*arguments)

    predict = Ensemble.predict_raw
    monkeypatch.setattr(Pack, "forward", watched)
    monkeypatch.setattr(Ensemble, "predict_raw", watched_prediction)
    predictor = fit(num_cpus=1)
    predictor.refit_full(num_cpus=1)
    for model in ("TabPack", "TabPack_FULL"):
        predictor.predict(X.sample(2000, replace=True, random_state=0), model=model)
    assert seen == {(1, True)}


def test_a_seed_fixes_the_bits_at_any_verbosity(fit):
    quiet, loud, other = (
        fit(settings={"random_state": seed}, predictor={"verbosity": level}).predict(X_new)
        for seed, level in [(1, 0), (1, 4), (2, 0)]
    )
    assert quiet.equals(loud)
    assert not quiet.equals(other)


@pytest.mark.skipif(sys.platform != "linux", reason="The peak is read from /proc.")
@pytest.mark.parametrize(
    "shape",
    [
        {"rows": 200, "columns": 12_600},
        {"rows": 5000, "columns": 20, "classes": 500},
        {"rows": 110_000, "columns": 10, "levels": 55_000},
    ],
    ids=["wide", "classes", "identifier"],
)
def test_extreme_shapes_fit_within_an_estimate_that_is_under_twice_the_peak(shape):
    case = json.dumps(shape | {"settings": {"n_members": 4, "max_steps": 14}})
    script = Path(__file__).parents[2] / "benchmarks" / "memory.py"
    result = json.loads(subprocess.check_output([sys.executable, script, "--case", case]))
    assert result["fit MiB"] <= result["estimate MiB"] < min(2 * result["fit MiB"], 1024)
