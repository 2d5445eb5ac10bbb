"""From what candidates.py has stored: what each kind of member gains, and the first members.

The first members are picked one at a time, each to lower the blend's out-of-fold loss the most.
No test row has a say in them.
"""

import json
import pickle
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from candidates import FOLDER, candidates
from corpus import losses

from tabpack_core.planning import presets
from tabpack_core.selection.criteria import MeanLoss
from tabpack_core.selection.rules import blend, mix

N_FIRST, N_EARLY, N_MIXED = 8, 4, 10
# One table must not choose for all.
MOST_CHANGE = 0.06
HAS = pd.DataFrame(candidates(False)).eval("standard = numeric_transform == 'standard'")
HAS = HAS[["sharpness", "contrasts", "standard"]] > 0
STORED = {path.stem: pickle.loads(path.read_bytes()) for path in sorted(FOLDER.glob("*.pkl"))}


@cache
def choose(table, members, stages=("best", "last")):
    """Return the blend's out-of-fold loss, and its test predictions."""
    target, _, stored = STORED[table]
    own = [stored[at][stage] for at in members for stage in stages if stage in stored.get(at, ())]
    if not own:
        return np.inf, None
    reduced, test = map(np.stack, zip(*own, strict=True))
    weights, error = blend(reduced, (criterion := MeanLoss(target)), 12, lambda: True)
    return criterion.score(error), mix(weights, test)


def error_on_test(table, members):
    (target, y, _), predictions = STORED[table], choose(table, tuple(members))[1]
    if target.task.classes is None:
        return losses("regression", y, predictions[0])["error"]
    problem = "binary" if len(target.task.classes) == 2 else "multiclass"
    return losses(problem, y, target.task.decode(predictions))["error"]


def order(tables, count):
    def regret(members, stages):
        ratios = [choose(t, members, stages)[0] / choose(t, (*range(count),))[0] for t in tables]
        return np.log1p(np.log(ratios).clip(0) / MOST_CHANGE).mean()

    picks = ()
    while len(picks) < N_FIRST:
        # The very first are all that a short fit has.
        cases = [("best", "last"), ("early",)][: 1 + (len(picks) < N_EARLY)]
        others = HAS.index.difference(picks)
        # They have every kind, since the tables that need one are too few to vote it in.
        if len(lacking := HAS.columns[~HAS.loc[[*picks]].any()]) >= max(N_EARLY - len(picks), 1):
            others = HAS.index[HAS[lacking].any(axis=1)]
        picks += (min(others, key=lambda at: sum(regret((*picks, at), c) for c in cases)),)
    return picks


def ablate(rng):
    """Return the rise in test error, in percent, when a mix of as many members lacks a kind."""
    pools = {"all": HAS.index, "any kind": HAS.index[~HAS.any(axis=1)]}
    pools |= {name: HAS.index[~HAS[name]] for name in HAS}
    errors = {}
    for name, pool in pools.items():
        mixes = [sorted(rng.permutation(pool)[:N_MIXED].tolist()) for _ in range(6)]
        errors[name] = {t: np.log([error_on_test(t, own) for own in mixes]).mean() for t in STORED}
    errors = pd.DataFrame(errors)
    return 100 * np.expm1(errors.sub(errors.pop("all"), axis=0))


if __name__ == "__main__":
    rises = ablate(np.random.default_rng(0))
    print(rises[rises.abs().max(axis=1) > 2].round(1).to_string())
    summary = {"geometric mean": 100 * np.expm1(np.log1p(rises / 100).mean())}
    print(pd.DataFrame(summary | {"median": rises.median(), "worse": (rises > 0).sum()}).round(2))
    first = {}
    for kind, is_regression in [("classification", False), ("regression", True)]:
        tables = [t for t, own in STORED.items() if (own[0].task.classes is None) == is_regression]
        members = candidates(is_regression)
        first[kind] = [members[at] for at in order(tables, len(members))]
    path = Path(presets.__file__).with_name("first_members.json")
    path.write_text(json.dumps(first, indent=1) + "\n")
