"""Derive tabpack_core/planning/first_members.json from the `tune` tasks.

Candidates train on every task. They are then picked one at a time, each to complement those before
it: a task counts by its best picks, at a short and at a longer budget.
"""

import json
from pathlib import Path

import numpy as np
from common import arena_parser, estimator, tune_tasks
from joblib import Parallel, delayed
from sklearn.model_selection import train_test_split

from tabpack_core.base.members import check_space
from tabpack_core.base.table import Layout
from tabpack_core.planning import presets
from tabpack_core.planning.sampling import draw_members

HORIZONS = (200, 600)
N_FIRST = 8
ORDERED = ["depth", "dropout", "numeric_transform", "sigma", "gates"]
ORDERED += ["muon_lr", "adamw_lr", "weight_decay"]
# A corner of the default's ranges that learns quickly, and so gets extra candidates.
QUICK = {"depth": (2, 3), "dropout": (0, 0.1), "sigma": (0.05, 0.5), "muon_lr": (0.012, 0.04)}
QUICK |= {"adamw_lr": (6e-3, 0.025), "weight_decay": (0.01, 0.1)}


def candidates(is_regression):
    problem, rng = presets.Problem(Layout(8), 10_000, 1000, is_regression), np.random.default_rng(0)
    space = check_space(presets.PRESETS["auto"].space(problem, 10, True))
    drawn = draw_members(space | check_space(QUICK), 16, rng) + draw_members(space, 48, rng)
    return [{name: rounded(getattr(member, name)) for name in ORDERED} for member in drawn]


def rounded(value):
    return float(f"{value:.2g}") if isinstance(value, float) else value


def regrets(task):
    """Return [horizons, candidates] errors, scaled so that the best is 0 and the median 1."""
    members, errors = candidates(task.is_regression), []
    for seed in range(3 if len(task.X) < 2000 else 1):
        held = min(len(task.X) // 3, 4000)
        X, X_val, y, y_val = train_test_split(task.X, task.y, test_size=held, random_state=seed)
        model = estimator(task)(
            members=members,
            space={"width": 128, "smoothing": 0, "d_embedding": min(8, 500 // X.shape[1])},
            max_steps=max(HORIZONS),
            ensemble_patience=10**6,
            n_jobs=1,
            random_state=seed,
        )
        history = model.fit(X, y, X_val=X_val, y_val=y_val).report_.member_history
        best = [history[history["step"] <= h].groupby("member")["score"].min() for h in HORIZONS]
        errors.append(np.log(best))
    errors = np.mean(errors, axis=0)
    errors -= errors.min(1, keepdims=True)
    return (errors / np.median(errors, 1, keepdims=True)).clip(max=3)


def cost(cases, picks):
    """An ensemble leans on its best member, and somewhat on the next two."""
    ranked = np.sort(np.concatenate(cases)[:, picks], axis=1)
    return (ranked[:, 0].mean() + ranked[:, :3].mean()) / 2


def order(cases):
    picks = []
    for _ in range(N_FIRST):
        others = [index for index in range(cases[0].shape[1]) if index not in picks]
        picks.append(min(others, key=lambda index: cost(cases, [*picks, index])))
    return picks


if __name__ == "__main__":
    tasks = tune_tasks(arena_parser(__doc__).parse_args().arena)
    found = Parallel(n_jobs=-1)(map(delayed(regrets), tasks))
    first, rng = {}, np.random.default_rng(0)
    for kind, is_regression in [("classification", False), ("regression", True)]:
        cases = [c for c, t in zip(found, tasks, strict=True) if t.is_regression == is_regression]
        first[kind] = [candidates(is_regression)[index] for index in order(cases)]
        unseen = [order(cases[:index] + cases[index + 1 :]) for index in range(len(cases))]
        for count in (2, 4, N_FIRST):
            ours = np.mean([cost([c], p[:count]) for c, p in zip(cases, unseen, strict=True)])
            drawn = np.mean([cost(cases, rng.choice(64, count, False)) for _ in range(500)])
            print(
                f"{kind}, {count} members: regret {ours:.2f} on a task left out; {drawn:.2f} drawn"
            )
    path = Path(presets.__file__).with_name("first_members.json")
    path.write_text(json.dumps(first, indent=1) + "\n")
