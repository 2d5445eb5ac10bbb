"""What each group of the default's differences from the paper gains: test error without it.

One fit on one core for each `tune` task, validated on an eighth of its training rows.
"""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pandas as pd
from common import arena_parser, estimator, tune_tasks
from joblib import Parallel, delayed
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error
from sklearn.model_selection import train_test_split

from tabpack_core.planning.presets import PRESETS
from tabpack_core.planning.schedule import Schedule

AUTO, PAPER = PRESETS["auto"], PRESETS["paper"].space(None, 0, True)
SIZES = {name: PAPER[name] for name in ("width", "d_embedding")}
RANGES = {name: value for name, value in PAPER.items() if name not in SIZES}
INPUTS = {"numeric_transform": "noisy_quantile", "gates": "embedded", "d_level": 0}


def changed(**choices):
    # By name, because a worker gets a copy of this script's globals.
    return patch.dict("tabpack_core.planning.presets.PRESETS", auto=replace(AUTO, **choices))


def groups():
    """Each is settings, and a patch of the default."""
    return {
        "nothing": ({}, changed()),
        "member size": (
            {"space": SIZES},
            changed(rules=replace(AUTO.rules, newton_schulz_steps=5)),
        ),
        "ranges and first members": ({"space": RANGES}, changed(first_members=lambda _: [])),
        "inputs": ({"space": INPUTS}, changed(encoding=PRESETS["paper"].encoding)),
        "weights": ({}, changed(rules=replace(AUTO.rules, averaging=0, starts_at_constant=False))),
        "pruning": ({}, patch.object(Schedule, "places", lambda _, size, progress: size)),
        "selection": ({"selection": "online"}, changed()),
    }


def run(task, limit):
    X, y = task.X[~task.is_test], task.y[~task.is_test]
    classes = None if task.is_regression else y
    X, X_val, y, y_val = train_test_split(X, y, test_size=1 / 8, random_state=0, stratify=classes)
    X_test, y_test, errors = task.X[task.is_test], task.y[task.is_test], {}
    for name, (settings, replacement) in groups().items():
        model = estimator(task)(time_limit=limit, n_jobs=1, random_state=0, **settings)
        with replacement:
            model.fit(X, y, X_val=X_val, y_val=y_val)
        if task.is_regression:
            errors[name] = root_mean_squared_error(y_test, model.predict(X_test))
        elif len(model.classes_) == 2:
            errors[name] = 1 - roc_auc_score(y_test, model.predict_proba(X_test)[:, 1])
        else:
            errors[name] = log_loss(y_test, model.predict_proba(X_test), labels=model.classes_)
    return pd.Series(errors, name=task.name[:24])


if __name__ == "__main__":
    options = arena_parser(__doc__)
    options.add_argument("--time-limit", type=float, default=3)
    given = options.parse_args()
    jobs = [delayed(run)(task, given.time_limit) for task in tune_tasks(given.arena)]
    errors = pd.DataFrame(Parallel(n_jobs=-1)(jobs))
    ratios = errors.div(errors.pop("nothing"), axis=0)
    rises = 100 * (ratios - 1)
    summary = {"geometric mean": 100 * np.expm1(np.log(ratios).mean()), "median": rises.median()}
    summary["tasks that got worse"] = (rises > 0).sum()
    print("Rise in test error, %")
    print(pd.concat([rises, pd.DataFrame(summary).T]).round(1).to_string())
