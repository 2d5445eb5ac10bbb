"""Check and time the CUDA path in one run: the GPU tests, then each figure beside its target.

It needs torch and the core's other libraries, and skips what needs AutoGluon if that is absent.
--baseline is a JSON file of another implementation's paper runs on the same card, as
{"california": {"seconds": 42, "error": 0.417, "mib": 3000}, ...}, with RMSE or 1 - accuracy.
"""

import json
import math
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import pandas as pd
import torch
from common import fitted, load, parser, simple_table
from paper_splits import run

from tabpack_core import TabPackRegressor
from tabpack_core.base.settings import Settings
from tabpack_core.base.targets import Task
from tabpack_core.fitting.hardware import choose_hardware
from tabpack_core.planning.forecast import forecast_footprint

# The authors ran Otto with no numeric transform.
TABLES = {"california": {}, "adult": {}, "otto": {"numeric_transform": "none"}}
HAS_AUTOGLUON = find_spec("autogluon") is not None
CAP = 12 * 2**30


def peak_mib(call):
    """Return what `call` returns, and the most memory that torch held on the card meanwhile."""
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    return call(), torch.cuda.max_memory_reserved() / 2**20


def measure(data, table, **settings):
    (score, _, seconds), mib = peak_mib(lambda: run(data, table, device="cuda", **settings))
    return {"seconds": seconds, "error": score if table == "california" else 1 - score, "mib": mib}


def paper(data, baseline):
    """Three times the baseline's speed, at its error and within its memory."""
    for table, space in TABLES.items():
        seeds = [
            measure(data, table, preset="paper", space=space, random_state=s) for s in range(3)
        ]
        columns = {"paper": pd.DataFrame(seeds).mean(), "baseline": baseline.get(table, {})}
        print(table, pd.DataFrame(columns), sep="\n", flush=True)


def default(data, baseline):
    """The baseline's final error in a tenth of its time."""
    for table in TABLES:
        goal = baseline.get(table, {}).get("error", -math.inf)
        for limit in (1, 2, 4, 8, 16):
            result = measure(data, table, time_limit=limit, random_state=0)
            print(f"{table}, limit {limit} s: {result}; goal {goal}", flush=True)
            if result["error"] <= goal:
                break


def bag(data, baseline):
    table, problem = load(data, "credit_g")
    with fitted(table, problem, {"TABPACK": {}}, num_bag_folds=8, num_gpus=1) as (_, seconds):
        print(f"8 folds of 1,000 rows: {seconds:.1f} s (target 10)", flush=True)


def shapes(data, baseline):
    """Long and wide tables keep their limit under a cap of 12 GiB, and within the estimate."""
    torch.cuda.set_per_process_memory_fraction(min(CAP / torch.cuda.mem_get_info()[1], 1))
    for shape in [(1_000_000, 200), (200, 12_600)]:
        X, y = simple_table(*shape)
        hardware = choose_hardware("cuda", None, Settings(), X.size)
        estimate = forecast_footprint(X, 0, Task(), Settings(), hardware, 20, False).device / 2**20
        model, start = TabPackRegressor(time_limit=20, device="cuda"), time.perf_counter()
        _, mib = peak_mib(lambda model=model, X=X, y=y: model.fit(X, y))
        seconds = time.perf_counter() - start
        print(f"{shape}: {seconds:.1f} s of 20; {mib:.0f} MiB, estimate {estimate:.0f}", flush=True)
    torch.cuda.set_per_process_memory_fraction(1.0)


def tests(data, baseline):
    root = Path(__file__).parents[1]
    files = ["tests/core/nn/test_gpu.py", "tests/ag/test_gpu.py"][: 1 + HAS_AUTOGLUON]
    subprocess.run([sys.executable, "-m", "pytest", "-q", *files], cwd=root, check=True)


PARTS = {part.__name__: part for part in (tests, paper, default, shapes, *[bag] * HAS_AUTOGLUON)}

if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--baseline", type=Path)
    options.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    given = options.parse_args()
    if not torch.cuda.is_available():
        options.error("torch sees no CUDA device.")
    print(torch.cuda.get_device_name(), "with torch", torch.__version__, flush=True)
    print(
        f"It stands for {choose_hardware('cuda', None, Settings(), 0).rate:.0f} cores.", flush=True
    )
    for part in given.parts:
        PARTS[part](given.data, json.loads(given.baseline.read_text()) if given.baseline else {})
