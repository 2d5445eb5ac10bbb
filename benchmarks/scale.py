"""Time and peak memory as tables grow, beside the estimate that AutoGluon is given.

Each case runs in a process of its own, on Linux. Memory is counted above the table itself.
"""

import argparse
import json
import re
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from common import simple_table

from tabpack_ag import TabPackModel

FIXED_WORK = {"settings": {"n_members": 4, "max_steps": 50, "space": {"width": 128}}}
CASES = {
    "rows": [{"rows": 10**k, "columns": 20} | FIXED_WORK for k in (4, 5, 6, 7)],
    "columns": [{"rows": 5000, "columns": 10**k} | FIXED_WORK for k in (1, 2, 3, 4)],
    "shapes": [
        {"rows": 1000, "columns": 10, "limit": 5},
        {"rows": 50_000, "columns": 50, "limit": 12},
        {"rows": 200, "columns": 12_600, "limit": 8},
        {"rows": 20_000, "columns": 20, "classes": 500, "limit": 8},
        {"rows": 110_000, "columns": 10, "levels": 55_000, "limit": 5},
        {"rows": 5000, "columns": 10, "settings": {"preset": "paper", "max_steps": 17}},
    ],
}


def resident_mib(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measure(call):
    """Return the seconds of `call`, and how far it raises the resident memory at its peak."""
    Path("/proc/self/clear_refs").write_text("5")
    before, start = resident_mib("VmRSS"), time.perf_counter()
    call()
    return round(time.perf_counter() - start, 2), round(resident_mib("VmHWM") - before)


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
        fit = measure(lambda: model.fit(X=X, y=y, time_limit=limit))
        predict = measure(lambda: model.predict_proba(X))
    return {
        "table MiB": round(X.memory_usage().sum() / 2**20),
        "fit s": fit[0],
        "fit MiB": fit[1],
        "estimate MiB": round(model._memory_usage_estimate / 2**20),
        "predict s": predict[0],
        "predict MiB": predict[1],
    }


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--parts", nargs="+", choices=CASES, default=list(CASES))
    options.add_argument("--case", type=json.loads, help=argparse.SUPPRESS)
    given = options.parse_args()
    if given.case:
        print(json.dumps(given.case | run(**given.case)), flush=True)
    for case in [] if given.case else [case for part in given.parts for case in CASES[part]]:
        subprocess.run([sys.executable, __file__, "--case", json.dumps(case)], check=True)
