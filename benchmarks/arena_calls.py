"""The Elo of one call's fit on TabArena tasks, among the published methods."""

import json
from pathlib import Path

import accuracy
import pandas as pd
from common import arena_parser, record
from corpus import coded

from tabarena_configs.published import TIMES
from tabarena_configs.scoring import leaderboard


def run(folder, entry, call, limit):
    table = pd.read_parquet(folder / entry["file"])
    table = table.rename(columns={"y": "y_"} | {entry["target"]: "y"})
    is_test = table.pop("is_test")
    parts = coded(table[~is_test], table[is_test], entry["problem_type"])
    result = accuracy.run(parts, call, limit)
    return {"metric_error": result["error"], "time_train_s": result["seconds"]}


if __name__ == "__main__":
    options = arena_parser(__doc__)
    options.add_argument("--call", choices=["estimator", "holdout", "bag"], default="estimator")
    options.add_argument("--use", choices=["tune", "report"], default="tune")
    options.add_argument("--time-limit", type=float, default=60)
    options.add_argument("--label", default="current")
    given = options.parse_args()
    entries = {e["name"]: e for e in json.loads((given.arena / "tasks.json").read_text())}
    jobs = [
        {"dataset": n, "call": given.call, "limit": given.time_limit}
        for n, e in entries.items()
        if e["use"] == given.use
    ]
    path = Path("results", "arena", f"{given.label}.jsonl")
    own = record(path, jobs, lambda dataset, **job: run(given.arena, entries[dataset], **job))
    published = pd.read_csv(given.arena / "published.csv").assign(fold=0)
    published = published[published["dataset"].isin(own["dataset"])]
    board = leaderboard(own.assign(fold=0, method="TabPack", **{TIMES[1]: 0.0}), published, [])
    print(board.round(1).to_string())
