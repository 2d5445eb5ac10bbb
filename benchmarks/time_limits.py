"""How closely fits keep to their limit on the real clock, and what they have learned by then."""

import subprocess
import sys
import time
from tempfile import TemporaryDirectory

import numpy as np
from common import fitted, simple_table

from tabpack_ag import TabPackModel

CASES = [(3000, 10, 1.5), (3000, 10, 0.2), (600_000, 20, 20), (600_000, 20, 2), (4000, 1500, 25)]


def report(name, limit, seconds, predictions, y):
    share = np.sqrt(np.mean((predictions - y) ** 2)) / y.std()
    print(
        f"{name}, limit {limit} s: took {seconds:.2f} s, RMSE {share:.3f} of the mean's", flush=True
    )


def fit_model(n_rows, n_columns, limit):
    X, y = simple_table(n_rows, n_columns)
    X_val, y_val = simple_table(n_rows // 5, n_columns, seed=1)
    with TemporaryDirectory() as path:
        model = TabPackModel(
            path=path, name="TabPack", problem_type="regression", eval_metric="rmse"
        )
        start = time.perf_counter()
        model.fit(X=X, y=y, X_val=X_val, y_val=y_val, time_limit=limit)
        seconds = time.perf_counter() - start
    X_test, y_test = simple_table(2000, n_columns, seed=2)
    report(f"{n_rows:,} x {n_columns:,}", limit, seconds, model.predict(X_test), y_test)


def fit_bag(n_rows, limit):
    X, y = simple_table(n_rows, 10)
    X_test, y_test = simple_table(2000, 10, seed=2)
    bag = fitted(X.assign(y=y), "regression", {"TABPACK": {}}, num_bag_folds=8, time_limit=limit)
    with bag as (predictor, seconds):
        report(f"8 folds of {n_rows:,} x 10", limit, seconds, predictor.predict(X_test), y_test)


if __name__ == "__main__":
    fit_bag(12_000, 10)  # First, so that it pays for importing torch.
    fit_bag(12_000, 2)
    fit_bag(600_000, 15)
    for case in CASES:
        fit_model(*case)
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            print("Beside a process that keeps one core busy:")
            fit_bag(12_000, 5)
            fit_model(*CASES[0])
        finally:
            busy.kill()
