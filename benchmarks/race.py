"""The time that TabPack needs to reach the test error that a peer of AutoGluon's ends with.

The peer is a holdout fit with no limit to speak of, and its time is that of the model alone.
TabPack then gets rising shares of that time as its limit, until its error is as low. Its figure is
the time that this fit took.
"""

from pathlib import Path

import numpy as np
import peers
from common import parser, record, warm_up
from corpus import coded_split, table_names

PEERS = ["CAT", "GBM"]
SHARES, MOST_SECONDS = [0.11, 0.23, 0.46, 1, 2], 20


def run(folder, label, table, peer):
    theirs = peers.results(folder, label, [table], [peer], [max(peers.LIMITS)]).iloc[0]
    goal, seconds, parts = theirs["error"], theirs["seconds"], coded_split(folder, table)
    result = {"error": goal, "seconds": seconds}
    for name, model in {"estimator": "estimator", "predictor": "TABPACK"}.items():
        limits = sorted({min(share * seconds, MOST_SECONDS) for share in SHARES})
        fits = (peers.fit(parts, model, limit) for limit in limits)
        result[name] = next((f["seconds"] / seconds for f in fits if f["error"] <= goal), np.inf)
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
    rows = record(path, jobs, lambda **job: run(given.data, given.label, **job))
    print(rows.round(4).to_string())
    shares = rows.set_index("peer")[["estimator", "predictor"]]
    print("Tables within half of the time:", shares.le(0.5).groupby("peer").sum(), sep="\n")
    print("Median share of the time:", shares.groupby("peer").median(), sep="\n")
