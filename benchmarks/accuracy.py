"""Test error on a folder of tables, through each way of calling TabPack.

The test rows are a seeded, stratified 40% of a table. Results are kept by --label, so a run
resumes, and --against compares two labels, such as two releases.
"""

import pickle
import time
from pathlib import Path

import numpy as np
import pandas as pd
from common import fitted, parser, read, record
from corpus import coded_split, losses, table_names

from tabpack_core import TabPackClassifier, TabPackRegressor

CALLS = {
    "holdout": {},
    "bag": {"num_bag_folds": 8},
    "portfolio": {},
    "stack": {"presets": "best_quality", "dynamic_stacking": False},
    # Without TabPack.
    "autogluon": {"hyperparameters": "default"},
    "autogluon_bag": {"hyperparameters": "default", "num_bag_folds": 8},
}


def timed(call, *arguments):
    start = time.perf_counter()
    return call(*arguments), time.perf_counter() - start


def run(parts, call, limit, seed=0, **settings):
    train, test, problem = parts
    X_test, result = test.drop(columns="y"), {"rows": len(train) + len(test)}
    if call == "estimator":
        kind = TabPackRegressor if problem == "regression" else TabPackClassifier
        model = kind(time_limit=limit, random_state=seed, **settings)
        _, seconds = timed(model.fit, train.drop(columns="y"), train["y"])
        predictions, predict_seconds = timed(model.ensemble_.predict, X_test)
        result |= {"bytes": len(pickle.dumps(model)), "score": getattr(model, "best_score_", None)}
    else:
        from tabpack_ag import with_tabpack  # gpu.py runs without AutoGluon.

        models = with_tabpack() if call == "portfolio" else {"TABPACK": {}}
        arguments = {"hyperparameters": models, "time_limit": limit} | CALLS[call]
        with fitted(train, problem, **arguments) as (model, seconds):
            model.persist()
            predict = model.predict if problem == "regression" else model.predict_proba
            predictions, predict_seconds = timed(predict, X_test)
            result["bytes"] = sum(f.stat().st_size for f in Path(model.path).rglob("model.pkl"))
    result |= losses(problem, test["y"], np.asarray(predictions))
    return result | {"seconds": seconds, "predict_seconds": predict_seconds}


def compare(ours, path):
    keys, values = ["table", "call", "limit", "seed"], ["error", "predict_seconds", "bytes"]
    both = ours.merge(pd.DataFrame(read(path)), on=keys, suffixes=("", "_other"))
    for name in values:
        both[name] /= both[f"{name}_other"]
    print(both[[*keys, "rows", "seconds", *values]].round(3).to_string())
    if "score" in ours:
        few = ours[ours["rows"] < 10_000]
        print(f"best_score_ over test loss, few rows: {(few['score'] / few['loss']).mean():.3f}")
    for name, part in [
        ("all", both),
        *both.groupby(np.where(both["rows"] < 10_000, "few", "many")),
    ]:
        means = np.exp(np.log(part[values]).mean()).round(4).to_dict()
        print(f"{name} rows: lower error on {(part['error'] < 1).sum()} of {len(part)};", means)


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--call", choices=["estimator", *CALLS], default="estimator")
    options.add_argument("--time-limit", type=float, default=20)
    options.add_argument("--part", choices=["check", "choose"], default="check")
    options.add_argument("--tables", nargs="+", help="instead of --part")
    options.add_argument("--seed", type=int, default=0)
    options.add_argument("--label", default="current")
    options.add_argument("--against", help="the label to compare with")
    given = options.parse_args()
    folder = Path("results", "accuracy")
    jobs = [
        {"table": name, "call": given.call, "limit": given.time_limit, "seed": given.seed}
        for name in given.tables or table_names(given.data, given.part)
    ]
    TabPackRegressor(max_steps=2).fit(np.eye(9), np.arange(9))  # Imports and kernels, untimed.
    rows = record(
        folder / f"{given.label}.jsonl",
        jobs,
        lambda table, **job: run(coded_split(given.data, table), **job),
    )
    if given.against:
        compare(rows, folder / f"{given.against}.jsonl")
