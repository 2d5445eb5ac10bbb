"""The time that TabPack needs to reach the test error that a peer of AutoGluon's ends with.

The peer is a holdout fit with no limit to speak of, and its time is that of the model alone.
TabPack then gets rising shares of that time as its limit, until its error is as low. Its figure is
the time that this fit took.
"""

from pathlib import Path

import accuracy
import numpy as np
from accuracy import coded_split, losses, table_names
from common import fitted, parser, record, warm_up

PEERS, PEER_LIMIT = ["CAT", "GBM"], 120
SHARES, MOST_SECONDS = [0.11, 0.23, 0.46, 1, 2], 20


def predictor_error(parts, key, limit):
    train, test, problem = parts
    arguments = {key: {"ag.max_time_limit": limit}}
    with fitted(train, problem, arguments, raise_on_no_models_fitted=False) as (model, _):
        if not model.model_names():
            return np.inf, limit
        predict = model.predict if problem == "regression" else model.predict_proba
        error = losses(problem, test["y"], np.asarray(predict(test)))["error"]
        return error, model.leaderboard()["fit_time"].min()


def estimator_error(parts, limit):
    try:
        result = accuracy.run(parts, "estimator", limit)
    except TimeoutError:
        return np.inf, limit
    return result["error"], result["seconds"]


def run(folder, table, peer):
    parts = coded_split(folder, table)
    goal, seconds = predictor_error(parts, peer, PEER_LIMIT)
    calls = {
        "estimator": lambda limit: estimator_error(parts, limit),
        "predictor": lambda limit: predictor_error(parts, "TABPACK", limit),
    }
    result = {"error": goal, "seconds": seconds}
    for name, call in calls.items():
        limits = sorted({min(share * seconds, MOST_SECONDS) for share in SHARES})
        reached = (own / seconds for error, own in map(call, limits) if error <= goal)
        result[name] = next(reached, np.inf)
    return result


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--part", choices=["check", "choose"], default="check")
    options.add_argument("--tables", nargs="+", help="instead of --part")
    options.add_argument("--peers", nargs="+", default=PEERS)
    options.add_argument("--label", default="current")
    given = options.parse_args()
    names = given.tables or table_names(given.data, given.part)
    warm_up(["TABPACK", *given.peers])
    jobs = [{"table": name, "peer": peer} for peer in given.peers for name in names]
    path = Path("results", "race", f"{given.label}.jsonl")
    rows = record(path, jobs, lambda **job: run(given.data, **job))
    print(rows.round(4).to_string())
    shares = rows.set_index("peer")[["estimator", "predictor"]]
    print("Tables within half of the time:", shares.le(0.5).groupby("peer").sum(), sep="\n")
    print("Median share of the time:", shares.groupby("peer").median(), sep="\n")
