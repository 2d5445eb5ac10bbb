"""TabPack beside AutoGluon's own models, through TabularPredictor. Resumable.

Errors are 1 - AUC, log loss, RMSE or pinball loss on a seeded 25% of each table.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from common import error, fitted, load, parser, read, record
from sklearn.model_selection import train_test_split

from tabpack_ag import with_tabpack

TABLES = [
    *("adult", "churn", "credit_g", "polish_bankruptcy", "amazon_employee_access"),
    *("letter", "otto", "students_dropout"),
    *("california", "house", "concrete", "wine_quality"),
]
REGRESSION = ["california", "house", "diamond", "protein", "concrete", "airfoil", "wine_quality"]
MODELS = ["TABPACK", "GBM", "CAT", "TABM", "REALMLP"]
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
        if model == "TABPACK":
            name = predictor.refit_full("TabPack")["TabPack"]
            times = predictor.leaderboard().set_index("model")["fit_time"]
            result["refit_error"] = error(predictor, test, name) / result["error"]
            result["refit_time"] = times[name] / times["TabPack"]
        return result


def limits(given):
    """Holdout fits at equal limits. TabPack's jobs also time and score `refit_full`."""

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
    refits = rows.groupby("limit")[["refit_error", "refit_time"]].agg(["mean", "max"])
    print("Refit over fit:", refits, sep="\n")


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


def honesty(given):
    """A bag's validation error over its error on unseen rows, from 800 training rows."""

    def run(table, seed):
        rows, problem = load(given.data, table)
        rows = rows.sample(frac=1, random_state=seed)[:5800]
        metric = {"eval_metric": "rmse" if problem == "regression" else "log_loss"}
        models = {"GBM": {}, "TABPACK": {"ag_args_ensemble": {"ag.max_time_limit": 8}}}
        with fitted(rows[:800], problem, models, predictor=metric, num_bag_folds=8) as (fit, _):
            board = fit.leaderboard(rows[800:]).set_index("model")
            ratios = (board["score_val"] / board["score_test"]).to_dict()
            best = board["score_test"].drop("WeightedEnsemble_L2").max()
            return ratios | {
                "ensemble over best": board["score_test"]["WeightedEnsemble_L2"] / best
            }

    tables = ["adult", "churn", "bank_marketing", "online_shoppers", "california", "protein"]
    jobs = [{"table": table, "seed": seed} for table in tables for seed in range(2)]
    rows = record(given.out / "honesty.jsonl", jobs, run).set_index(["table", "seed"])
    print(pd.concat([rows, rows.mean().to_frame(("mean", "")).T]).round(3).to_string())


PARTS = {part.__name__: part for part in (limits, quantiles, portfolio, honesty)}

if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("part", choices=PARTS)
    options.add_argument("--out", type=Path, default=Path("results"), help="finished jobs")
    options.add_argument("--limits", nargs="+", type=int, default=[5, 60, 20])
    options.add_argument("--models", nargs="+", default=MODELS)
    given = options.parse_args()
    PARTS[given.part](given)
