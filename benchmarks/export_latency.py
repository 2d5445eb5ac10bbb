"""Prediction delay with and without onnxruntime: python benchmarks/export_latency.py

Prints median milliseconds on one core, for a synthetic table of 16 numbers and 4 categories.
"""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from autogluon.tabular import TabularPredictor

from tabpack_ag import TabPackModel
from tabpack_core import TabPackClassifier
from tabpack_core.export import onnx_inputs
from tabpack_core.export.runtime import CompiledEnsemble

SETTINGS = {"n_members": 8, "max_steps": 200}
ROWS = (1, 100, 4000)


def make_table(n: int = 4000) -> tuple[pd.DataFrame, pd.Series]:
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(n, 16))).add_prefix("x")
    for levels in (3, 8, 20, 100):
        X[f"c{levels}"] = rng.choice([f"level{i}" for i in range(levels)], n)
    return X, X["x0"] * X["x1"] + X["x2"] + (X["c3"] == "level0") + rng.normal(size=n) > 0


def compare(case: str, count: int, **calls: Callable[[], Any]) -> None:
    """Time the calls in turn, so that other load on the machine falls on all alike."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(21):
        for name, call in calls.items():
            start = time.perf_counter()
            call()
            times[name].append(1000 * (time.perf_counter() - start))
    medians = ", ".join(f"{name} {np.median(values):.3g}" for name, values in times.items())
    print(f"{case}, {count} rows: {medians}", flush=True)


def time_ensemble(X: pd.DataFrame, y: pd.Series) -> None:
    ensemble = TabPackClassifier(**SETTINGS, random_state=0, n_jobs=1).fit(X, y).ensemble_
    compiled = CompiledEnsemble(ensemble)
    for count in ROWS:
        compare(
            f"{len(ensemble.selected)} checkpoints",
            count,
            numpy=partial(ensemble.predict, X[:count], n_jobs=1),
            onnxruntime=partial(
                compiled.session.run, None, onnx_inputs(compiled.session, X[:count])
            ),
        )


def time_predictor(X: pd.DataFrame, y: pd.Series, folds: int, directory: str) -> None:
    native = TabularPredictor("y", eval_metric="log_loss", path=f"{directory}/a", verbosity=0).fit(
        X.assign(y=y),
        hyperparameters={"TABPACK": SETTINGS},
        num_bag_folds=folds,
        num_cpus=1,
        fit_weighted_ensemble=False,
    )
    compiled = native.clone(f"{directory}/b", return_clone=True)
    compiled.compile(compiler_configs={TabPackModel: {"compiler": "onnx"}})
    for state, counts in (("from disk", ROWS[:1]), ("persisted", ROWS[:2])):
        for count in counts:
            compare(
                f"TabularPredictor, {folds} folds, {state}",
                count,
                native=partial(native.predict_proba, X[:count]),
                compiled=partial(compiled.predict_proba, X[:count]),
            )
        native.persist()
        compiled.persist()


if __name__ == "__main__":
    table = make_table()
    time_ensemble(*table)
    for n_folds in (0, 8):
        with tempfile.TemporaryDirectory() as scratch:
            time_predictor(*table, n_folds, scratch)
