"""`explain` against exact Shapley values, and the time of each feature for practitioners."""

from itertools import product
from math import comb

import numpy as np
import pandas as pd
from accuracy import timed
from common import parser, simple_table
from corpus import split, table_names

from tabpack_core import TabPackClassifier, TabPackRegressor

MAX_COLUMNS = 7


def exact_values(predict, rows, others):
    """A column that is left out takes the values of each of the `others`, which are real rows."""
    both, d = pd.concat([rows, others], ignore_index=True), rows.shape[1]
    own, other = np.mgrid[: len(rows), len(rows) : len(both)].reshape(2, -1)
    values = np.zeros(rows.shape)
    for known in product([False, True], repeat=d):
        mixed = {c: both[c].array[own if k else other] for c, k in zip(both, known, strict=True)}
        n = sum(known)
        shares = [1 / (d * comb(d - 1, n - 1)) if k else -1 / (d * comb(d - 1, n)) for k in known]
        values += np.outer(predict(pd.DataFrame(mixed)).reshape(len(rows), -1).mean(1), shares)
    return values


def accuracy(folder, part):
    for name in table_names(folder, part):
        train, test, problem = split(folder, name)
        if train.shape[1] - 1 > MAX_COLUMNS:
            continue
        X, rows = train.drop(columns="y"), test.drop(columns="y")[:10]
        kind = TabPackRegressor if problem == "regression" else TabPackClassifier
        ensemble = kind(time_limit=3, random_state=0).fit(X, train["y"]).ensemble_

        def predict(rows, ensemble=ensemble):
            return ensemble.predict(rows).reshape(len(rows), -1)[:, 0]

        exact, own = (
            exact_values(predict, rows, X[:1000]),
            ensemble.explain(rows).to_numpy()[:, :-1],
        )
        print(f"{name}, {X.shape[1]} columns: {abs(own - exact).sum() / abs(exact).sum():.1%} off")


def times():
    rng, words = np.random.default_rng(0), np.array([f"w{at}" for at in range(5000)], object)
    settings = {"n_members": 4, "max_steps": 100, "cv": 2, "random_state": 0}
    for shape in [(2000, 10), (200_000, 10), (2000, 300)]:
        X, y = simple_table(*shape)
        days = pd.to_datetime(rng.integers(1000, size=len(X)), unit="D")
        texts = [" ".join(own) for own in words[rng.zipf(1.3, (len(X), 20)) % len(words)]]
        row = {}
        for name, table in [("date", X.assign(t=days)), ("text", X.assign(t=texts)), ("plain", X)]:
            model, row[f"fit, {name}"] = timed(TabPackRegressor(**settings).fit, table, y)
            row[f"predict, {name}"] = timed(model.predict, table[:2000])[1]
        row["interval"] = timed(model.predict_interval, X[:2000])[1]
        row["importances"] = timed(lambda model=model: model.feature_importances_)[1]
        row["explain"] = timed(model.explain, X[:2000])[1]
        print(shape, "; ".join(f"{name} {value:.3f}" for name, value in row.items()), flush=True)


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--part", choices=["check", "choose"], default="check")
    given = options.parse_args()
    accuracy(given.data, given.part)
    times()
