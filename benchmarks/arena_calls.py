"""The Elo of an estimator's single fit on TabArena tasks, among the published methods."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from accuracy import losses, timed
from common import arena_parser, record

from tabarena_configs.published import TIMES
from tabarena_configs.scoring import leaderboard
from tabpack_core import TabPackClassifier, TabPackRegressor


def run(folder, entry, limit):
    X, problem = pd.read_parquet(folder / entry["file"]), entry["problem_type"]
    is_test, y = X.pop("is_test"), X.pop(entry["target"])
    if problem != "regression":
        y = np.unique(y.astype(str), return_inverse=True)[1]
    kind = TabPackRegressor if problem == "regression" else TabPackClassifier
    model, seconds = timed(kind(time_limit=limit, random_state=0).fit, X[~is_test], y[~is_test])
    error = losses(problem, y[is_test], model.ensemble_.predict(X[is_test]))["error"]
    return {"metric_error": error, "time_train_s": seconds}


if __name__ == "__main__":
    options = arena_parser(__doc__)
    options.add_argument("--use", choices=["tune", "report"], default="tune")
    options.add_argument("--time-limit", type=float, default=60)
    options.add_argument("--label", default="current")
    given = options.parse_args()
    entries = {e["name"]: e for e in json.loads((given.arena / "tasks.json").read_text())}
    jobs = [
        {"dataset": n, "limit": given.time_limit}
        for n, e in entries.items()
        if e["use"] == given.use
    ]
    path = Path("results", "arena", f"{given.label}.jsonl")
    own = record(path, jobs, lambda dataset, limit: run(given.arena, entries[dataset], limit))
    published = pd.read_csv(given.arena / "published.csv").assign(fold=0)
    published = published[published["dataset"].isin(own["dataset"])]
    board = leaderboard(
        own.assign(fold=0, method="TabPack estimator", **{TIMES[1]: 0.0}), published, []
    )
    print(board.round(1).head(25).to_string())
