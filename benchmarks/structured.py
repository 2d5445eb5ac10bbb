"""Test error on tables with a time, a text or a group, which datasets.json names.

A table with a time is tested on its latest fifth and on a random one, and a table with a group on
unseen groups. Results are kept by --label, so a run resumes.
"""

import json
from pathlib import Path

import numpy as np
from accuracy import timed
from common import fitted, load, parser, record
from corpus import losses
from sklearn.model_selection import GroupShuffleSplit, train_test_split

from tabpack_core import TabPackClassifier, TabPackRegressor


def split(table, entry, test):
    if test == "latest":
        is_later = table[entry["time"]] > table[entry["time"]].quantile(0.8)
        return table[~is_later], table[is_later]
    if test == "groups":
        parts = GroupShuffleSplit(1, test_size=0.3, random_state=0)
        return (table.iloc[p] for p in next(parts.split(table, groups=table[entry["group"]])))
    return train_test_split(table, test_size=0.2 if "time" in entry else 0.4, random_state=0)


def run(folder, entry, test, call, limit, seed):
    table, problem = load(folder, entry["name"])
    if problem != "regression":
        table["y"] = np.unique(table["y"].astype(str), return_inverse=True)[1]
    train, rest = split(table, entry, test)
    dropped = [entry["group"]] if "group" in entry else []
    dropped += [entry["time"]] if call == "without the time" else []
    X, X_test = (part.drop(columns=["y", *dropped]) for part in (train, rest))
    if call in ("TABPACK", "GBM"):
        with fitted(X.assign(y=train["y"]), problem, {call: {}}, time_limit=limit) as (model, took):
            predictions = (model.predict if problem == "regression" else model.predict_proba)(
                X_test
            )
        return losses(problem, rest["y"], np.asarray(predictions)) | {"seconds": took}
    kind = TabPackRegressor if problem == "regression" else TabPackClassifier
    groups = {"groups": train[entry["group"]]} if call == "with groups" else {}
    model, took = timed(
        lambda: kind(time_limit=limit, random_state=seed).fit(X, train["y"], **groups)
    )
    result = losses(problem, rest["y"], model.ensemble_.predict(X_test)) | {"seconds": took}
    return result | {"score": getattr(model, "best_score_", np.nan)}


def list_jobs(entry):
    if "time" in entry:
        calls = ["estimator", "without the time", "TABPACK", "GBM"]
        return [("latest", call) for call in calls] + [("random", "estimator")]
    if "group" in entry:
        return [("groups", "estimator"), ("groups", "with groups")]
    return [("random", call) for call in ("estimator", "TABPACK", "GBM")]


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--time-limit", type=float, default=20)
    options.add_argument("--seeds", type=int, default=3, help="of the estimator on later rows")
    options.add_argument("--label", default="current")
    options.add_argument("--calls", nargs="+", help="only these")
    given = options.parse_args()
    entries = {e["name"]: e for e in json.loads((given.data / "datasets.json").read_text())}
    jobs = [
        {"table": name, "test": test, "call": call, "limit": given.time_limit, "seed": seed}
        for name, entry in entries.items()
        for test, call in list_jobs(entry)
        for seed in range(given.seeds if (test, call) == ("latest", "estimator") else 1)
        if call in (given.calls or [call])
    ]
    TabPackRegressor(max_steps=2).fit(np.eye(9), np.arange(9))  # Imports and kernels, untimed.
    path = Path("results", "structured", f"{given.label}.jsonl")
    rows = record(path, jobs, lambda table, **job: run(given.data, entries[table], **job))
    rows["score over loss"] = rows.pop("score") / rows.pop("loss")
    print(rows.round(4).to_string())
