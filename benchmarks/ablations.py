"""What each group of the default's differences from the paper gains: test error without it.

One fit on one core for each `tune` task, validated on an eighth of its training rows.
"""

from contextlib import ExitStack
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pandas as pd
from common import arena_parser, estimator, tune_tasks
from joblib import Parallel, delayed
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error
from sklearn.model_selection import train_test_split
from tabpack_core.encoding import fit_encoder
from tabpack_core.schedule import Schedule

from tabpack_core import learner
from tabpack_core.nn.optimizers import FIVE_STEPS
from tabpack_core.planning.presets import Auto, Paper

PAPER = Paper().space(None, 0, has_embeddings=True)
SIZES = {name: PAPER[name] for name in ("width", "d_embedding")}
RANGES = {name: value for name, value in PAPER.items() if name not in SIZES}
INPUTS = {"numeric_transform": "noisy_quantile", "gates": "embedded", "d_level": 0}


def plain_encoder(*arguments, **options):
    return fit_encoder(*arguments, **options | {"enriched": False})


# Each is settings, and attributes to replace.
GROUPS = {
    "nothing": ({}, []),
    "member size": (
        {"space": SIZES},
        [(Auto, "recipe", replace(Auto.recipe, coefficients=FIVE_STEPS))],
    ),
    "ranges and first members": ({"space": RANGES}, [(Auto, "openers", Paper.openers)]),
    "inputs": ({"space": INPUTS}, [(learner, "fit_encoder", plain_encoder)]),
    "weights": (
        {},
        [(Auto, "recipe", replace(Auto.recipe, averaging=0, starts_at_constant=False))],
    ),
    "race": ({}, [(Schedule, "places", lambda _, size, progress: size)]),
    "selection": ({"selection": "online"}, []),
}


def run(task, limit):
    X, y = task.X[~task.is_test], task.y[~task.is_test]
    classes = None if task.is_regression else y
    X, X_val, y, y_val = train_test_split(X, y, test_size=1 / 8, random_state=0, stratify=classes)
    X_test, y_test, errors = task.X[task.is_test], task.y[task.is_test], {}
    for name, (settings, replacements) in GROUPS.items():
        model = estimator(task)(time_limit=limit, n_jobs=1, random_state=0, **settings)
        with ExitStack() as stack:
            for replacement in replacements:
                stack.enter_context(patch.object(*replacement))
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
