"""Test scores on the paper's splits, beside its Table 14."""

import math
import time

import numpy as np
from common import paper_split, parser

from tabpack_core import TabPackClassifier, TabPackRegressor

# Accuracy, or RMSE. Diamond's is in standard deviations of the target.
TABLE_14 = {
    "california": 0.4176,
    "house": 29549,
    "diamond": 0.1307,
    "adult": 0.8693,
    "churn": 0.8623,
    "otto": 0.8281,
}


def run(folder, name, epochs=None, **settings):
    """Return the test score, its error as a share of the paper's, and the seconds of the fit."""
    train, val, test, problem = paper_split(folder, name)
    if epochs:
        settings["max_steps"] = epochs * math.ceil(len(train) / 256)
    model = (TabPackRegressor if problem == "regression" else TabPackClassifier)(**settings)
    start = time.perf_counter()
    model.fit(train.drop(columns="y"), train["y"], X_val=val.drop(columns="y"), y_val=val["y"])
    seconds, predictions = time.perf_counter() - start, model.predict(test.drop(columns="y"))
    if problem != "regression":
        accuracy = np.mean(predictions == test["y"])
        return accuracy, (1 - accuracy) / (1 - TABLE_14[name]), seconds
    rmse = np.sqrt(np.mean((predictions - test["y"]) ** 2)) / (3989.4 if name == "diamond" else 1)
    return rmse, rmse / TABLE_14[name], seconds


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--tables", nargs="+", default=list(TABLE_14)[:5], choices=TABLE_14)
    options.add_argument("--preset", default="auto")
    options.add_argument("--time-limit", type=float)
    options.add_argument("--epochs", type=int, help="stop after this many, at batch size 256")
    options.add_argument("--seed", type=int, default=0)
    given = options.parse_args()
    settings = {"preset": given.preset, "time_limit": given.time_limit, "random_state": given.seed}
    ratios = []
    for name in given.tables:
        score, ratio, seconds = run(given.data, name, given.epochs, **settings)
        ratios.append(ratio)
        pace = f", {seconds / given.epochs:.1f} s an epoch" if given.epochs else ""
        print(f"{name}: {score:.5g} (paper {TABLE_14[name]}) in {seconds:.1f} s{pace}", flush=True)
    print(f"Mean error ratio to the paper: {np.mean(ratios):.3f}")
