"""What the benchmarks share: tables, splits, AutoGluon fits and a resumable record."""

import argparse
import json
import re
import subprocess
import sys
import time
from collections import namedtuple
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

METRICS = {"binary": "roc_auc", "multiclass": "log_loss", "regression": "rmse"}
# Without this, AutoGluon's own models would start Ray for their folds.
SEQUENTIAL = {"fold_fitting_strategy": "sequential_local"}
Task = namedtuple("Task", "name X y is_test is_regression")


def parser(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, required=True, help="a folder with datasets.json")
    return parser


def arena_parser(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--arena", type=Path, required=True, help="a folder with tasks.json")
    return parser


def tune_tasks(folder):
    """Return the TabArena tasks that may choose defaults, longest first."""
    tasks = []
    for entry in json.loads((folder / "tasks.json").read_text()):
        if entry["use"] == "tune":
            X = pd.read_parquet(folder / entry["file"])
            is_test, y = X.pop("is_test"), X.pop(entry["target"])
            is_regression = entry["problem_type"] == "regression"
            tasks.append(Task(entry["name"], X, y, is_test, is_regression))
    return sorted(tasks, key=lambda task: -len(task.X))


def estimator(task):
    from tabpack_core import TabPackClassifier, TabPackRegressor

    return TabPackRegressor if task.is_regression else TabPackClassifier


def load(folder, name):
    """Return a table whose target is named y, and its problem type."""
    entry = next(e for e in json.loads((folder / "datasets.json").read_text()) if e["name"] == name)
    table = pd.read_parquet(folder / entry["file"])
    table = table.rename(columns={"y": "y_"} | {entry["target"]: "y"})
    return table, entry["problem_type"]


def paper_split(folder, name):
    """Return training, validation and test rows as the paper splits them, and the problem type."""
    table, problem = load(folder, name)

    def split(rows, seed):
        classes = None if problem == "regression" else rows["y"]
        return train_test_split(rows, test_size=0.2, random_state=seed, stratify=classes)

    rest, test = (table[:32561], table[32561:]) if name == "adult" else split(table, 0)
    return *split(rest, 1), test, problem


def simple_table(n_rows, n_columns, seed=0):
    """Normal noise, of which four columns make the target."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.standard_normal((n_rows, n_columns)), copy=False).add_prefix("x")
    return X, X["x0"] + X["x1"] ** 2 / 2 + np.sin(2 * X["x2"]) - X["x3"] + rng.normal(
        0, 0.3, n_rows
    )


@contextmanager
def fitted(train, problem, hyperparameters, *, predictor=None, **arguments):
    """Give a predictor with TabArena's metric for `problem`, and the seconds of its fit."""
    from autogluon.tabular import TabularPredictor  # gpu.py runs without it.

    options = {"problem_type": problem, "eval_metric": METRICS.get(problem)} | (predictor or {})
    with TemporaryDirectory() as path:
        start = time.perf_counter()
        model = TabularPredictor("y", path=path, verbosity=0, **options)
        model.fit(train, hyperparameters=hyperparameters, ag_args_ensemble=SEQUENTIAL, **arguments)
        yield model, time.perf_counter() - start


def warm_up(keys):
    """Pay for imports and kernels before anything is timed."""
    X, y = simple_table(300, 4)
    with fitted(X.assign(y=y), "regression", {key: {"ag.max_time_limit": 1} for key in keys}):
        pass


def error(predictor, test, model=None):
    score = predictor.evaluate(test, model=model, auxiliary_metrics=False)
    return float(predictor.eval_metric.convert_score_to_error(*score.values()))


def resident_mib(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measure(name, call):
    """Return the seconds of `call`, and how far it raises the resident memory at its peak."""
    Path("/proc/self/clear_refs").write_text("5")
    before, start = resident_mib("VmRSS"), time.perf_counter()
    call()
    seconds, peak = round(time.perf_counter() - start, 2), resident_mib("VmHWM")
    return {f"{name} s": seconds, f"{name} MiB": round(peak - before), "process MiB": round(peak)}


def each_in_a_process(description, cases, run):
    """Run this script again for each case, a dict of arguments of `run`, and print its result."""
    options = argparse.ArgumentParser(description=description)
    options.add_argument("--case", type=json.loads, help="run only this one, given as JSON")
    if case := options.parse_args().case:
        print(json.dumps(case | run(**case)), flush=True)
    for own in [] if case else cases:
        subprocess.run([sys.executable, sys.argv[0], "--case", json.dumps(own)], check=True)


def read(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def record(path, jobs, run):
    """Run the `jobs` (dicts of arguments) that `path` lacks, and return all of their results."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    done = read(path)
    rows = []
    for job in jobs:
        row = next((row for row in done if job.items() <= row.items()), None)
        if row is None:
            row = job | run(**job)
            with path.open("a") as file:
                print(json.dumps(row), file=file)
            print(row, flush=True)
        rows.append(row)
    return pd.DataFrame(rows)
