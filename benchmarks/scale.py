"""Time and peak memory as a table grows tenfold, with every feature on, and of a sparse matrix.

A growing table has numbers, a date, text, two categories, groups and weights. Its fits do a fixed
amount of training, and are followed by a prediction of every row. Each case runs in a process of
its own, on Linux. Memory is counted above the table itself.
"""

import numpy as np
import pandas as pd
from common import each_in_a_process, measure, simple_table
from scipy.sparse import csr_array

from tabpack_core import TabPackClassifier, TabPackRegressor

FIXED_WORK = {"n_members": 4, "max_steps": 50, "space": {"width": 128}, "cv": 3, "random_state": 0}
CASES = [
    *({"rows": 10**k} for k in (4, 5, 6)),
    *({"rows": 5000, "columns": 10**k} for k in (2, 3, 4)),
    *({"rows": 20_000, "classes": 5 * 10**k} for k in (0, 1, 2)),
    *({"rows": 200_000, "levels": 10**k} for k in (3, 4, 5)),
    {"rows": 200_000, "columns": 100_000, "density": 0.0005},
]


def growing(rows, columns=20, classes=None, levels=100):
    rng, (X, y) = np.random.default_rng(1), simple_table(rows, columns)
    X["day"] = pd.to_datetime(rng.integers(18_000, 19_000, rows), unit="D")
    X["text"] = [f"w{a} w{b} w{c} w{d}" for a, b, c, d in rng.zipf(1.3, (rows, 4)).tolist()]
    X["user"], X["item"] = (pd.Categorical(rng.integers(levels, size=rows)) for _ in range(2))
    model = (TabPackClassifier if classes else TabPackRegressor)(**FIXED_WORK)
    y = y.rank(pct=True).mul(classes - 1e-6).astype(int) if classes else y
    given = {"groups": np.arange(rows) // 4, "sample_weight": rng.uniform(1, 2, rows)}
    fit = measure("fit", lambda: model.fit(X, y, **given))
    return measure("predict", lambda: model.predict(X)) | fit


def sparse(rows, columns, density):
    """The target is the sum of 50 columns. R² is of 5,000 further rows."""
    rng, n, size = np.random.default_rng(0), rows + 5000, round(density * columns)
    places = np.sort(rng.integers(columns, size=(n, size), dtype=np.int32)).ravel()
    X = csr_array((rng.random(n * size), places, np.arange(n + 1) * size), (n, columns))
    X.sum_duplicates()
    y, model = X[:, :50].sum(1), TabPackRegressor(time_limit=20, random_state=0)
    X, X_test = X[:rows], X[rows:]
    return measure("fit", lambda: model.fit(X, y[:rows])) | {"R2": model.score(X_test, y[rows:])}


def run(**case):
    TabPackRegressor(max_steps=2).fit(np.eye(9), np.arange(9))  # Imports are not the fit's.
    return (sparse if "density" in case else growing)(**case)


if __name__ == "__main__":
    each_in_a_process(__doc__, CASES, run)
