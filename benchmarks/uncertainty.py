"""Intervals, quantiles and deviances against LightGBM's, on the regression tables of a folder."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from accuracy import timed
from common import parser, record
from corpus import split, table_names
from lightgbm import LGBMRegressor, early_stopping
from sklearn.metrics import mean_tweedie_deviance
from sklearn.model_selection import train_test_split

from tabpack_core import TabPackRegressor

MIN_TEST_ROWS = 1000
OBJECTIVES = {1: {"objective": "poisson"}, 2: {"objective": "gamma"}}
OBJECTIVES[1.5] = {"objective": "tweedie", "tweedie_variance_power": 1.5}


def lightgbm(X, y, X_test, **objective):
    """With early stopping on a tenth of the rows, at AutoGluon's learning rate."""
    both = pd.concat([X, X_test]).rename(columns=lambda name: f"x{X.columns.get_loc(name)}")
    both = both.astype(dict.fromkeys(both.select_dtypes(exclude=["number", "bool"]), "category"))
    X, X_val, y, y_val = train_test_split(both[: len(X)], y, test_size=0.1, random_state=0)
    model = LGBMRegressor(n_estimators=3000, learning_rate=0.05, verbose=-1, **objective)
    model.fit(X, y, eval_set=(X_val, y_val), callbacks=[early_stopping(50, verbose=False)])
    return model.predict(both[-len(X_test) :])


def judge(ends, y, coverage):
    misses = np.maximum(ends[:, 0] - y, 0) + np.maximum(y - ends[:, 1], 0)
    return (misses == 0).mean(), (ends[:, 1] - ends[:, 0] + 2 / (1 - coverage) * misses).mean()


def run(folder, table, what, limit):
    train, test, _ = split(folder, table)
    y, y_test = (part.pop("y").to_numpy(float) for part in (train, test))
    model = TabPackRegressor(time_limit=limit, random_state=0)
    if what == "quantiles":
        ends = model.set_params(quantiles=[0.1, 0.9]).fit(train, y).predict(test)
        return {"covers 80": judge(ends, y_test, 0.8)[0]}
    if what == "interval":
        ends, seconds = timed(model.fit(train, y).predict_interval, test)
        theirs = [lightgbm(train, y, test, objective="quantile", alpha=q) for q in (0.05, 0.95)]
        own, other = (judge(x, y_test, 0.9) for x in (ends, np.sort(np.column_stack(theirs))))
        result = {"covers 90": own[0], "LightGBM covers": other[0], "ratio": own[1] / other[1]}
        for share in (0.5, 0.8):
            result[f"covers {100 * share:.0f}"] = judge(
                model.predict_interval(test, share), y_test, share
            )[0]
        return result | {"time over predict": seconds / timed(model.predict, test)[1]}
    own = model.set_params(loss="tweedie", tweedie_power=what).fit(train, y).predict(test)
    theirs = lightgbm(train, y, test, **OBJECTIVES[what])
    return {
        "ratio": np.divide(*(mean_tweedie_deviance(y_test, p, power=what) for p in (own, theirs)))
    }


def list_jobs(folder, table):
    train, test, problem = split(folder, table)
    y = pd.concat([train, test])["y"]
    if problem != "regression" or len(test) < MIN_TEST_ROWS:
        return []
    # Counts, and amounts that are skewed.
    powers = [] if y.min() < 0 or y.skew() < 1 else [2] if y.min() > 0 else [1, 1.5]
    return ["interval", "quantiles", *powers]


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--time-limit", type=float, default=10)
    options.add_argument("--part", choices=["check", "choose"], default="check")
    options.add_argument("--label", default="current")
    given = options.parse_args()
    entries = json.loads((given.data / "datasets.json").read_text())
    names = [e["name"] for e in entries if e["problem_type"] == "regression"]
    jobs = [
        {"table": name, "what": what, "limit": given.time_limit}
        for name in table_names(given.data, given.part)
        for what in (list_jobs(given.data, name) if name in names else ())
    ]
    path = Path("results", "uncertainty", f"{given.label}.jsonl")
    for _, rows in record(path, jobs, lambda **job: run(given.data, **job)).groupby(
        "what", sort=False
    ):
        print(rows.dropna(axis=1).round(3).to_string(index=False))
