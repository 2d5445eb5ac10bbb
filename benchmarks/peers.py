"""TabPack beside AutoGluon's own models, through TabularPredictor. Resumable.

Errors are 1 - AUC, log loss, RMSE or pinball loss on a seeded 25% of each table.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from common import error, fitted, load, parser, read, record
from sklearn.model_selection import train_test_split

from tabpack_ag import with_tabpack

TABLES = [
    *("adult", "churn", "credit_g", "polish_bankruptcy", "amazon_employee_access"),
    *("letter", "otto", "students_dropout"),
    *("california", "house", "concrete", "wine_quality"),
]
REGRESSION = ["california", "house", "diamond", "protein", "concrete", "airfoil", "wine_quality"]
MODELS = {"TABPACK": "TabPack", "GBM": "LightGBM", "CAT": "CatBoost", "TABM": "TabM"}
MODELS |= {"REALMLP": "RealMLP"}
LEVELS = [0.1, 0.5, 0.9]


def split(data, name):
    table, problem = load(data, name)
    classes = None if problem == "regression" else table["y"]
    return *train_test_split(table, test_size=0.25, random_state=0, stratify=classes), problem


def holdout(data, table, model, limit):
    train, test, problem = split(data, table)
    arguments = {"time_limit": limit, "raise_on_no_models_fitted": False}
    with fitted(train, problem, {model: {}}, **arguments) as (predictor, seconds):
        if not predictor.model_names():
            return {"error": np.inf, "seconds": seconds}
        result = {"error": error(predictor, test), "seconds": seconds}
        if model == "TABPACK" and limit <= 5:
            name = predictor.refit_full("TabPack")["TabPack"]
            times = predictor.leaderboard().set_index("model")["fit_time"]
            result["refit_error"] = error(predictor, test, name) / result["error"]
            result["refit_time"] = times[name] / times["TabPack"]
        return result


def limits(given):
    """Holdout fits at equal limits. TabPack's shortest also time and score `refit_full`."""

    path = given.out / "limits.jsonl"

    def run(table, model, limit):
        # A peer's fit is not repeated where the limit cannot change it: it ended by itself well
        # within this limit, or the first epoch, which it always finishes, took longer.
        for row in read(path):
            is_early = row["limit"] > limit > 1.5 * row["seconds"]
            is_late = row["limit"] < limit < row["seconds"]
            if (row["table"], row["model"]) == (table, model) != (table, "TABPACK") and (
                is_early or is_late
            ):
                return {"error": row["error"], "seconds": row["seconds"]}
        return holdout(given.data, table, model, limit)

    jobs = [
        {"table": table, "model": model, "limit": limit}
        for limit in given.limits
        for model in given.models
        for table in TABLES
    ]
    rows = record(path, jobs, run)
    errors = rows.pivot(index=["limit", "table"], columns="model", values="error")
    print(errors.to_string(), "\nTables on which TabPack has the lower error:")
    print(errors.gt(errors["TABPACK"], axis=0).groupby("limit").sum().drop(columns="TABPACK"))
    print("Seconds:", rows.pivot_table("seconds", "limit", "model", ["mean", "max"]), sep="\n")
    print(
        "Refit over fit:", rows.reindex(columns=["refit_error", "refit_time"]).describe(), sep="\n"
    )
    plot(errors, given.out / "error-by-time.png")


def plot(errors, path):
    """Draw the geometric mean of each error over the lowest that any fit had on its table."""
    ratios = errors.div(errors.min(axis=1).groupby("table").min(), axis=0, level="table")
    excess = 100 * np.expm1(np.log(ratios).groupby("limit").mean())
    print("Error above the best, %:", excess.round(1), sep="\n")
    figure, axes = plt.subplots(figsize=(6.4, 3.6), layout="constrained")
    for key in excess.iloc[-1].sort_values(ascending=False).index:
        axes.plot(excess[key], marker="o", label=MODELS[key], lw=3 if key == "TABPACK" else 1.3)
    axes.set(xscale="log", xlabel="Time limit on two CPU cores, s", ylim=0)
    axes.set(ylabel=f"Test error above the best, %\n(geometric mean of {len(TABLES)} tables)")
    axes.set_xticks(excess.index, excess.index)
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right upper", frameon=False)
    figure.savefig(path, dpi=110)


def quantiles(given):
    """Pinball loss and coverage beside LightGBM."""

    def run(table, model):
        train, test, _ = split(given.data, table)
        options = {"quantile_levels": LEVELS}
        with fitted(train, "quantile", {model: {}}, predictor=options, time_limit=10) as (fit, _):
            covered = fit.predict(test).gt(test["y"], axis=0).mean()
            return {"error": error(fit, test), "coverage": covered.round(3).tolist()}

    jobs = [
        {"table": table, "model": model} for table in REGRESSION for model in ("TABPACK", "GBM")
    ]
    print(record(given.out / "quantiles.jsonl", jobs, run).to_string())


def portfolio(given):
    """AutoGluon's default models at 60 s, with and without TabPack."""

    def run(table, added):
        train, test, problem = split(given.data, table)
        models = with_tabpack() if added else "default"
        with fitted(train, problem, models, time_limit=60) as (predictor, seconds):
            return {"error": error(predictor, test), "seconds": seconds}

    tables = [table for table in TABLES if table not in ("otto", "house")]
    jobs = [{"table": table, "added": added} for table in tables for added in (False, True)]
    rows = record(given.out / "portfolio.jsonl", jobs, run).pivot(index="table", columns="added")
    print(rows.assign(ratio=rows["error", True] / rows["error", False]).to_string())


PARTS = {part.__name__: part for part in (limits, quantiles, portfolio)}

if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("part", choices=PARTS)
    options.add_argument("--out", type=Path, default=Path("results"), help="finished jobs")
    options.add_argument("--limits", nargs="+", type=int, default=[5, 60, 20])
    options.add_argument("--models", nargs="+", default=list(MODELS))
    given = options.parse_args()
    PARTS[given.part](given)
