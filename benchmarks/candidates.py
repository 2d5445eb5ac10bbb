"""Train candidate members once on tables that may choose defaults, and store their predictions.

member_order.py then compares mixes of them in seconds. A run resumes, a table at a time.
"""

import pickle
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
from common import arena_parser, tune_tasks
from corpus import split, table_names

from tabpack_core import TabPackClassifier, TabPackRegressor
from tabpack_core.base.members import check_space
from tabpack_core.base.network import share_weight
from tabpack_core.base.table import Layout
from tabpack_core.fitting.validation import Validation
from tabpack_core.planning import presets
from tabpack_core.planning.sampling import draw_members

FOLDER = Path("results", "candidates")
MAX_ROWS, MAX_TEST_ROWS, MAX_COLUMNS = 9000, 4000, 120
EARLY_STEPS, MAX_STEPS = 150, 800
NAMES = ["depth", "dropout", "numeric_transform", "sigma", "sharpness", "contrasts", "gates"]
NAMES += ["muon_lr", "adamw_lr", "weight_decay"]
# A corner of the default's ranges that learns quickly, and so gets extra candidates.
QUICK = {"depth": (2, 3), "dropout": (0, 0.1), "sigma": (0.05, 1), "muon_lr": (0.012, 0.04)}
QUICK |= {"adamw_lr": (6e-3, 0.025), "weight_decay": (0.02, 0.3)}
# Wider than the default's, which were narrowed to where these candidates did well.
RANGES = {"sigma": (0.02, 10), "adamw_lr": (1.5e-3, 0.025), "d_embedding": 8}
RANGES |= {"numeric_transform": ["quantile", "quantile", "robust"]}
DECAYS = {False: (0.01, 1), True: (2e-3, 0.2)}
# Each kind is as common as the others, whatever the default draws.
KINDS = [{"sharpness": s, "contrasts": c} for s in (0.0, (2.0, 64.0)) for c in (0, 96)]
KINDS += [{"sharpness": 0.0, "contrasts": 0, "numeric_transform": "standard"}]


def candidates(is_regression):
    problem, rng = presets.Problem(Layout(8), 10_000, 1000, is_regression), np.random.default_rng(0)
    space = presets.PRESETS["auto"].space(problem, 10, True) | RANGES
    space, drawn = check_space(space | {"weight_decay": DECAYS[is_regression]}), []
    for kind in map(check_space, KINDS):
        drawn += draw_members(space | kind | check_space(QUICK), 4, rng)
        drawn += draw_members(space | kind, 6, rng)
    listed = [{name: rounded(getattr(member, name)) for name in NAMES} for member in drawn]
    for own in listed[-10::2]:  # Half of those on standard scores have no embedding either.
        own["d_embedding"] = 0
    return listed


def rounded(value):
    return float(f"{value:.2g}") if isinstance(value, float) else value


def tables(corpus, arena):
    """Yield each name, training and test rows with the target y, and whether it is a number."""
    for name in table_names(corpus, "choose"):
        train, test, problem = split(corpus, name)
        yield name, train, test, problem == "regression"
    for task in tune_tasks(arena):
        table = task.X.assign(y=task.y).sample(frac=1, random_state=0)
        is_test = task.is_test[table.index]
        yield task.name, table[~is_test], table[is_test], task.is_regression


def train_candidates(train, test, is_regression):
    """Return the targets, and for each member its checkpoints' out-of-fold and test predictions."""
    kept, select = {}, Validation.select

    def record(validation, evaluated):
        select(validation, evaluated)
        kept["target"] = validation.deciding.target
        for item in evaluated:
            own, (checkpoint, (candidate,)) = kept.setdefault(item[1][0].key, {}), item
            own["last"] = item
            if validation.pool.best[candidate.key] is candidate:
                own |= dict.fromkeys(
                    ["best", "early"][: 1 + (checkpoint.step <= EARLY_STEPS)], item
                )

    model = (TabPackRegressor if is_regression else TabPackClassifier)(
        members=candidates(is_regression),
        space={"width": 128},
        cv=4 if len(train) < 3000 else 2,
        max_steps=MAX_STEPS,
        selection="offline",
        max_ensemble_size=1,
        ensemble_patience=10**6,
        random_state=0,
    )
    with patch.object(Validation, "select", record):
        ensemble = model.fit(train.drop(columns="y"), train["y"]).ensemble_
    task, X = ensemble.task, test.drop(columns="y")

    def predictions(checkpoint, own):
        values = replace(ensemble, selected=share_weight([checkpoint], 1)).predict(X)
        values = values[:, -task.n_scored :].T if task.classes else values[None]
        return own[0].reduced, values.astype(np.float32)

    y = test["y"].to_numpy(float) if is_regression else model.classes_.searchsorted(test["y"])
    target = kept.pop("target")
    stored = {
        key: {name: predictions(*item) for name, item in own.items()} for key, own in kept.items()
    }
    return target, y, stored


if __name__ == "__main__":
    options = arena_parser(__doc__)
    options.add_argument("--data", type=Path, required=True, help="a folder with datasets.json")
    given = options.parse_args()
    FOLDER.mkdir(parents=True, exist_ok=True)
    for name, train, test, is_regression in tables(given.data, given.arena):
        if train.shape[1] <= MAX_COLUMNS and not (path := FOLDER / f"{name}.pkl").exists():
            stored = train_candidates(train[:MAX_ROWS], test[:MAX_TEST_ROWS], is_regression)
            path.write_bytes(pickle.dumps(stored))
            print(name, flush=True)
