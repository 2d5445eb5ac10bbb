"""The time of a training step on the CPU, on one core and on two.

Step times are given in GFLOP: seconds times one core's measured matmul peak, which carries over
between machines. Set ONEDNN_MAX_CPU_ISA=AVX2 to imitate a CPU without bfloat16.
"""

from statistics import mean, median
from timeit import repeat, timeit
from unittest.mock import patch

import torch
from common import paper_split, parser

from tabpack_core import TabPackRegressor
from tabpack_core.fitting.run import Run
from tabpack_core.nn.devices import find_hardware, torch_threads

DTYPE = torch.bfloat16 if find_hardware("cpu", 1).has_bfloat16 else torch.float32


def matmul_rates():
    """Return one core's GFLOP/s in each of a few large products."""
    matrix = torch.randn(2048, 2048).to(DTYPE)
    with torch_threads(1):
        return [2 * 2048**3 / t / 1e9 for t in repeat(lambda: matrix @ matrix, number=1, repeat=10)]


def member_step_seconds(split, **settings):
    """Return the time of a whole fit, without a refit, over the steps that its members took."""
    train, val = split[:2]
    settings["device"] = "cpu"
    model = TabPackRegressor(patience=10**6, ensemble_patience=10**6, batch_size=256, **settings)
    given = {} if "cv" in settings else {"X_val": val.drop(columns="y"), "y_val": val["y"]}
    X = train.drop(columns="y")
    with patch.object(Run, "_refit", lambda *_: []):
        taken = timeit(lambda: model.fit(X, train["y"], **given), number=1)
    return taken / model.report_.member_history.groupby("member")["step"].max().sum()


def compare(name, split, members, **settings):
    member_step_seconds(split, **settings | {"max_steps": 2})  # Kernels compile once.
    one, two, rates = [], [], matmul_rates()
    for seed in range(3):  # In turns, so that a busy host slows all three alike.
        one.append(member_step_seconds(split, **settings, n_jobs=1, random_state=seed))
        rates += matmul_rates()
        two.append(member_step_seconds(split, **settings, n_jobs=2, random_state=seed))
    step, rate = mean(one) * members, median(rates)
    print(
        f"{name}: {step * 1e3:.3g} ms, or {step * rate:.3g} GFLOP at {rate:.0f} a second; two "
        f"cores are {mean(one) / mean(two):.2f} times as fast",
        flush=True,
    )


def scaling(split, counts, **settings):
    member_step_seconds(split, **settings | {"max_steps": 2})
    steps = [member_step_seconds(split, **settings, n_jobs=n, random_state=0) for n in [1, *counts]]
    for count, step in zip([1, *counts], steps, strict=True):
        print(f"{count} cores: {step * 1e3:.3g} ms, {steps[0] / step:.2f} times as fast as one")


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--cores", nargs="+", type=int, help="only time a default fit on these")
    given = options.parse_args()
    parts = paper_split(given.data, "california")
    space, steps = {"width": 128, "depth": (2, 3)}, 52 if torch.bfloat16 == DTYPE else 13
    default = {"max_steps": 6 * steps, "space": space}
    if given.cores:
        scaling(parts, given.cores, n_members=32, cv=5, **default | {"max_steps": 3 * steps})
    else:
        compare("The paper's 64 members", parts, 64, preset="paper", max_steps=steps)
        compare("One of 32 members", parts, 1, n_members=32, **default)
        compare("A fold of 16", parts, 1 / 5, n_members=16, cv=5, **default)
