"""Peak memory of fits of several shapes, beside the estimate that AutoGluon is given.

Each case runs in a process of its own, on Linux. Memory is counted above the table itself.
"""

from tempfile import TemporaryDirectory

import pandas as pd
from common import each_in_a_process, measure, simple_table

from tabpack_ag import TabPackModel

CASES = [
    {"rows": 1000, "columns": 10, "limit": 5},
    {"rows": 50_000, "columns": 50, "limit": 12},
    {"rows": 1_000_000, "columns": 20, "limit": 5},
    {"rows": 200, "columns": 12_600, "limit": 8},
    {"rows": 20_000, "columns": 20, "classes": 500, "limit": 8},
    {"rows": 110_000, "columns": 10, "levels": 55_000, "limit": 5},
    {"rows": 5000, "columns": 10, "settings": {"preset": "paper", "max_steps": 17}},
]


def run(rows, columns, classes=None, levels=None, limit=None, settings=None):
    import tabpack_core.fitting.fit  # noqa: F401  Importing torch is not part of a fit.

    X, y = simple_table(rows, columns)
    if levels:
        X["id"] = pd.Categorical(X.index % levels)
    if classes:
        y = y.rank(pct=True).mul(classes - 1e-6).astype(int)
    with TemporaryDirectory() as path:
        model = TabPackModel(
            path=path,
            name="TabPack",
            problem_type="multiclass" if classes else "regression",
            eval_metric="log_loss" if classes else "rmse",
            hyperparameters=settings,
        )
        fit = measure("fit", lambda: model.fit(X=X, y=y, time_limit=limit))
    return fit | {"estimate MiB": round(model._memory_usage_estimate / 2**20)}


if __name__ == "__main__":
    each_in_a_process(__doc__, CASES, run)
