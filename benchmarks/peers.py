"""Test error against the time limit: an estimator beside holdout fits of AutoGluon's trees.

It draws the README's plot, into results/peers. Results are kept by --label, so a run resumes.
"""

from pathlib import Path

import accuracy
import matplotlib.pyplot as plt
import numpy as np
from common import fitted, parser, read, record, warm_up
from corpus import coded_split, losses, table_names

MODELS = {"estimator": "TabPack", "GBM": "LightGBM", "CAT": "CatBoost"}
LIMITS = [120, 20, 5, 2]
FOLDER = Path("results", "peers")


def fit(parts, model, limit):
    """Return the test error and the seconds of an estimator, or of one of AutoGluon's models."""
    train, test, problem = parts
    failed = {"error": np.inf, "seconds": limit}
    if model == "estimator":
        try:
            return accuracy.run(parts, model, limit)
        except TimeoutError:
            return failed
    arguments = {model: {"ag.max_time_limit": limit}}
    with fitted(train, problem, arguments, raise_on_no_models_fitted=False) as (predictor, _):
        if not predictor.model_names():
            return failed
        predict = predictor.predict if problem == "regression" else predictor.predict_proba
        error = losses(problem, test["y"], np.asarray(predict(test)))["error"]
        return {"error": error, "seconds": predictor.leaderboard()["fit_time"].min()}


def results(folder, label, tables, models, limits):
    path = FOLDER / f"{label}.jsonl"

    def run(table, model, limit):
        # Trees that ended by themselves well within this limit would come out the same.
        for row in read(path) if model != "estimator" else []:
            is_same = (row["table"], row["model"]) == (table, model)
            if is_same and row["limit"] > limit > 1.5 * row["seconds"]:
                return {"error": row["error"], "seconds": row["seconds"]}
        return fit(coded_split(folder, table), model, limit)

    jobs = [{"table": t, "model": m, "limit": s} for s in limits for m in models for t in tables]
    return record(path, jobs, run)


def plot(errors, path):
    """Draw the geometric mean of each error over the lowest that any fit had on its table."""
    lowest = errors.min(axis=1).groupby("table").min()
    ratios = errors.div(lowest, axis=0, level="table")
    excess = 100 * np.expm1(np.log(ratios).groupby("limit").mean())
    print("Error above the best, %:", excess.round(1), sep="\n")
    figure, axes = plt.subplots(figsize=(6.4, 3.6), layout="constrained")
    for key in excess.iloc[-1].sort_values(ascending=False).index:
        axes.plot(excess[key], marker="o", label=MODELS[key], lw=3 if key == "estimator" else 1.3)
    axes.set(xscale="log", xlabel="Time limit on two CPU cores, s", ylim=0)
    axes.set(ylabel=f"Test error above the best, %\n(geometric mean of {len(lowest)} tables)")
    axes.set_xticks(excess.index, excess.index)
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right upper", frameon=False)
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--limits", nargs="+", type=int, default=LIMITS)
    options.add_argument("--label", default="current")
    given = options.parse_args()
    warm_up(["TABPACK", "GBM", "CAT"])
    rows = results(given.data, given.label, table_names(given.data, "check"), MODELS, given.limits)
    errors = rows.pivot(index=["limit", "table"], columns="model", values="error")
    print(errors.to_string(), "Tables on which TabPack has the lower error:", sep="\n")
    print(errors.gt(errors["estimator"], axis=0).groupby("limit").sum().drop(columns="estimator"))
    print("Seconds:", rows.pivot_table("seconds", "limit", "model", ["mean", "max"]), sep="\n")
    plot(errors, FOLDER / "error-by-time.png")
