"""What predicting costs after a fit of 20 s, over the same for a LightGBM of 500 trees.

On the check tables of 10,000 rows or more. In AutoGluon, the peer is its own LightGBM.
"""

import pickle
import subprocess
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from timeit import repeat

import lightgbm
import numpy as np
from common import fitted, load, parser, record
from corpus import coded_split, losses, table_names

from tabpack_core import TabPackClassifier, TabPackRegressor

START = "import pickle, sys; model, row = pickle.load(open(sys.argv[1], 'rb')); model.predict(row)"


def ratio(calls, turns, number=1):
    """Return the first call's time over the second's. They take turns, so that load is fair."""
    ours, theirs = zip(
        *([min(repeat(call, number=1, repeat=number)) for call in calls] for _ in range(turns)),
        strict=True,
    )
    return median(ours) / median(theirs)


def first_predictions(models, row):
    with TemporaryDirectory() as folder:
        calls = []
        for at, model in enumerate(models):
            (path := Path(folder, str(at))).write_bytes(pickle.dumps((model, row)))
            calls.append(partial(subprocess.run, [sys.executable, "-c", START, path], check=True))
        return ratio(calls, 2)


def in_autogluon(train, problem, row):
    with ExitStack() as stack:
        fits = (fitted(train, problem, {key: {}}, time_limit=5) for key in ("TABPACK", "GBM"))
        predictors = [stack.enter_context(fit)[0] for fit in fits]
        for predictor in predictors:
            predictor.persist()
        return ratio([partial(predictor.predict, row) for predictor in predictors], 9, 5)


def run(folder, table, size):
    train, test, problem = coded_split(folder, table)
    # LightGBM takes no text.
    kinds = {name: train[name].astype("category").dtype for name in train.select_dtypes(object)}
    X, X_test = (part.drop(columns="y").astype(kinds) for part in (train, test))
    X.columns = X_test.columns = [f"c{at}" for at in range(X.shape[1])]
    ours, theirs = TabPackClassifier, lightgbm.LGBMClassifier
    if problem == "regression":
        ours, theirs = TabPackRegressor, lightgbm.LGBMRegressor
    models = ours(time_limit=20, max_ensemble_size=size, random_state=0), theirs(n_estimators=500)
    models[1].set_params(verbose=-1)
    for model in models:
        model.fit(X, train["y"])
    many, row = X_test.sample(100_000, replace=True, random_state=0), X_test[:1]
    result = {
        "error": losses(problem, test["y"], models[0].ensemble_.predict(X_test))["error"],
        "100,000 rows": ratio([partial(model.predict, many) for model in models], 1),
        "one row": ratio([partial(model.predict, row) for model in models], 9, 5),
        "pickle": len(pickle.dumps(models[0])) / len(pickle.dumps(models[1])),
    }
    if size is None:
        result["new process"] = first_predictions(models, row)
        result["one row in AutoGluon"] = in_autogluon(train, problem, test[:1])
    return result


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--max-ensemble-size", type=int, help="also fit with this one")
    options.add_argument("--tables", nargs="+")
    options.add_argument("--label", default="current")
    given = options.parse_args()
    names = given.tables or [
        name for name in table_names(given.data, "check") if len(load(given.data, name)[0]) >= 10**4
    ]
    sizes = dict.fromkeys([None, given.max_ensemble_size])
    jobs = [{"table": name, "size": size} for size in sizes for name in names]
    path = Path("results", "serving", f"{given.label}.jsonl")
    rows = record(path, jobs, lambda **job: run(given.data, **job)).fillna({"size": "default"})
    rows["error"] /= rows.groupby("table")["error"].transform("first")
    print(rows.round(3).to_string(), "Geometric means:", sep="\n")
    print(np.exp(np.log(rows.set_index("size").drop(columns="table")).groupby("size").mean()).T)
