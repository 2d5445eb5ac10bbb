"""Check and time the CUDA path in one run: the GPU tests, then each figure beside its target.

It needs torch and the core's other libraries, and skips what needs AutoGluon if that is absent.
--baseline is a JSON file of another implementation's paper runs on the same card, as
{"california": {"seconds": 42, "error": 0.417}, ...}, with RMSE or 1 - accuracy.
"""

import json
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import accuracy
import torch
from common import fitted, load, paper_split, parser, record, simple_table
from corpus import coded_split, table_names
from sklearn.metrics import root_mean_squared_error

from tabpack_core import TabPackClassifier, TabPackRegressor
from tabpack_core.base.settings import Settings
from tabpack_core.base.targets import Task
from tabpack_core.fitting.hardware import choose_hardware
from tabpack_core.planning.forecast import forecast_footprint

TABLES = ["california", "house", "diamond", "adult", "churn", "otto"]
# The authors ran Otto with no numeric transform.
SPACES = {"otto": {"numeric_transform": "none"}}
HAS_AUTOGLUON = find_spec("autogluon") is not None
CAP = 12 * 2**30


def peak_mib(call):
    """Return what `call` returns, and the most memory that torch held on the card meanwhile."""
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    return call(), torch.cuda.max_memory_reserved() / 2**20


def measure(data, table, **settings):
    """Fit on the paper's split. Diamond's RMSE is in standard deviations, as in the paper."""
    *parts, problem = paper_split(data, table)
    (X, y), (X_val, y_val), (X_test, y_test) = ((p.drop(columns="y"), p["y"]) for p in parts)
    kind = TabPackRegressor if problem == "regression" else TabPackClassifier
    model = kind(device="cuda", random_state=0, **settings)
    (_, seconds), mib = peak_mib(
        lambda: accuracy.timed(lambda: model.fit(X, y, X_val=X_val, y_val=y_val))
    )
    if problem == "regression":
        error = root_mean_squared_error(y_test, model.predict(X_test))
        error /= 3989.4 if table == "diamond" else 1
    else:
        error = 1 - model.score(X_test, y_test)
    return {"seconds": round(seconds, 2), "error": round(float(error), 5), "mib": mib}


def paper(given):
    """Three times the baseline's speed, at its error."""
    for table in given.tables:
        ours = measure(given.data, table, preset="paper", space=SPACES.get(table))
        print(f"{table}: {ours}; baseline {given.baseline.get(table)}", flush=True)


def default(given):
    """The baseline's final error in a tenth of its time."""
    for table in given.tables:
        theirs = given.baseline.get(table, {"seconds": 40, "error": 0})
        for share in (0.025, 0.05, 0.1, 0.2):
            ours = measure(given.data, table, time_limit=share * theirs["seconds"])
            print(f"{table}, {share:.1%} of the time: {ours}; goal {theirs['error']}", flush=True)
            if ours["error"] <= theirs["error"]:
                break


def limits(given):
    """The test error on the check tables, as `peers.py` gives it for the CPU."""

    def fit(table, limit):
        result = accuracy.run(coded_split(given.corpus, table), "estimator", limit, device="cuda")
        return {name: result[name] for name in ("error", "seconds", "bytes")}

    names = table_names(given.corpus, "check")
    jobs = [{"table": name, "limit": limit} for limit in given.limits for name in names]
    rows = record(Path("results", "gpu.jsonl"), jobs, fit)
    print(rows.pivot(index="table", columns="limit").to_string())


def bag(given):
    table, problem = load(given.data, "credit_g")
    with fitted(table, problem, {"TABPACK": {}}, num_bag_folds=8, num_gpus=1) as (_, seconds):
        print(f"8 folds of 1,000 rows: {seconds:.1f} s (target 10)", flush=True)


def shapes(given):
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


def tests(given):
    root = Path(__file__).parents[1]
    files = ["tests/core/nn/test_gpu.py", "tests/ag/test_gpu.py"][: 1 + HAS_AUTOGLUON]
    subprocess.run([sys.executable, "-m", "pytest", "-q", *files], cwd=root, check=True)


PARTS = {f.__name__: f for f in (tests, paper, default, limits, shapes, *[bag] * HAS_AUTOGLUON)}

if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--corpus", type=Path, required=True, help="the same, with check tables")
    options.add_argument("--baseline", type=lambda at: json.loads(Path(at).read_text()), default={})
    options.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    options.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    options.add_argument("--limits", nargs="+", type=int, default=[2, 5, 20])
    given = options.parse_args()
    if not torch.cuda.is_available():
        options.error("torch sees no CUDA device.")
    start = time.perf_counter()
    rate = choose_hardware("cuda", None, Settings(), 0).rate
    TabPackRegressor(max_steps=2, device="cuda").fit(*simple_table(300, 4))
    print(
        f"{torch.cuda.get_device_name()} with torch {torch.__version__} stands for {rate:.0f} "
        f"cores, and started in {time.perf_counter() - start:.1f} s.",
        flush=True,
    )
    for part in given.parts:
        PARTS[part](given)
