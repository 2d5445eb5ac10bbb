"""Training and prediction speed on the CPU, each figure beside its baseline.

Step times are given in GFLOP: seconds times one core's measured matmul peak, which carries over
between machines. Set ONEDNN_MAX_CPU_ISA=AVX2 to imitate a CPU without bfloat16.
"""

import time
from collections import Counter
from contextlib import ExitStack
from functools import partial
from statistics import mean, median
from timeit import repeat
from unittest.mock import patch

import torch
from common import fitted, load, paper_split, parser, simple_table

from tabpack_core import TabPackClassifier, TabPackRegressor
from tabpack_core.fitting.validation import Validation
from tabpack_core.nn.devices import find_hardware, torch_threads
from tabpack_core.nn.trainer import PackTrainer

DTYPE = torch.bfloat16 if find_hardware("cpu", 1).has_bfloat16 else torch.float32


def seconds(call, times=1):
    return median(repeat(call, number=1, repeat=times))


def matmul_rates():
    """Return one core's GFLOP/s in each of a few large products."""
    matrix = torch.randn(2048, 2048).to(DTYPE)
    with torch_threads(1):
        return [2 * 2048**3 / t / 1e9 for t in repeat(lambda: matrix @ matrix, number=1, repeat=10)]


def member_step_seconds(split, **settings):
    """Return the time of a whole fit over the steps that its members took."""
    train, val = split[:2]
    model = TabPackRegressor(patience=10**6, ensemble_patience=10**6, batch_size=256, **settings)
    X, X_val = train.drop(columns="y"), val.drop(columns="y")
    taken = seconds(lambda: model.fit(X, train["y"], X_val=X_val, y_val=val["y"]))
    return taken / model.report_.member_history.groupby("member")["step"].max().sum()


def steps(data):
    split = paper_split(data, "california")
    short = 52 if torch.bfloat16 == DTYPE else 13
    paper = {"preset": "paper", "max_steps": short}
    default = {"n_members": 32, "max_steps": 300, "space": {"width": 128, "depth": (2, 3)}}
    for name, settings, members, baseline in [
        ("paper step, 64 members", paper, 64, "research code 530, target 177"),
        ("default step, one member", default, 1, "prototype 0.75, target 0.37"),
    ]:
        member_step_seconds(split, **settings | {"max_steps": 2})  # Kernels compile once.
        one, two, rates = [], [], matmul_rates()
        for seed in range(3):  # In turns, so that a busy host slows all three alike.
            one.append(member_step_seconds(split, **settings, n_jobs=1, random_state=seed))
            rates += matmul_rates()
            two.append(member_step_seconds(split, **settings, n_jobs=2, random_state=seed))
        step = mean(one) * members
        print(f"{name}: {step * 1e3:.3g} ms ({baseline})")
        for kind, rate in [("median", median(rates)), ("best", max(rates))]:
            print(f"  {step * rate:.3g} GFLOP at the {kind} matmul rate, {rate:.0f}/s")
        print(f"  two cores over one: {mean(one) / mean(two):.2f} (target 1.7)", flush=True)


def evaluation(data):
    spent = Counter()

    def timed(method):
        def call(*arguments):
            start = time.perf_counter()
            result = method(*arguments)
            spent["all"] += time.perf_counter() - start
            return result

        return call

    X, y = simple_table(260_000, 20)
    hundred = y.rank(pct=True).mul(99.999).astype(int)
    for name, model, target, n_val in [
        ("3,000 validation rows", TabPackRegressor(), y, 3000),
        ("200,000 validation rows", TabPackRegressor(), y, 200_000),
        ("100 classes", TabPackClassifier(), hundred, 10_000),
        ("roc_auc", TabPackClassifier(metric="roc_auc"), y > 0, 10_000),
    ]:
        spent.clear()
        model.set_params(time_limit=8, n_jobs=1, random_state=0)
        with ExitStack() as stack:
            for owner, method in [(Validation, name) for name in ("evaluate", "select", "finish")]:
                stack.enter_context(patch.object(owner, method, timed(getattr(owner, method))))
            start = time.perf_counter()
            model.fit(X[:60_000], target[:60_000], X_val=X[-n_val:], y_val=target[-n_val:])
        share = spent["all"] / (time.perf_counter() - start)
        print(f"evaluation and selection, {name}: {share:.0%} (target 15%)", flush=True)


def fixed_cost(data):
    table, _ = load(data, "credit_g")
    X, y = table.drop(columns="y"), table["y"]
    with patch.object(PackTrainer, "_step", lambda trainer, _: vars(trainer).update(step=1)):
        for members in (4, 32):
            model = TabPackClassifier(n_members=members, max_steps=1)
            taken = seconds(lambda model=model: model.fit(X, y), 9)
            print(f"fixed cost, 1,000 rows, {members} members: {taken:.3f} s (target 0.1)")


def prediction(data):
    for name in ("california", "adult"):
        train, _, test, problem = paper_split(data, name)
        rows, predictors = test.sample(20_000, replace=True, random_state=0), {}
        with ExitStack() as stack:
            # A network's speed does not depend on how long it trained, so TabM trains briefly.
            for key, table, settings, limit in [
                ("TABPACK", train, {}, 15),
                ("GBM", train, {}, 15),
                ("TABM", train[:2000], {"n_epochs": 1}, None),
            ]:
                fit = fitted(table, problem, {key: settings}, time_limit=limit)
                predictors[key] = stack.enter_context(fit)[0]
                predictors[key].persist()
            rates = {
                key: len(rows) / seconds(partial(predictors[key].predict, rows), 2)
                for key in ("TABPACK", "TABM")
            }
            calls = {key: partial(predictors[key].predict, rows[:1]) for key in ("TABPACK", "GBM")}
            turns = [
                {key: seconds(call, 50) * 1e3 for key, call in calls.items()} for _ in range(7)
            ]
        latencies = {key: median(turn[key] for turn in turns) for key in calls}
        print(
            f"{name}: {rates['TABPACK']:,.0f} rows/s, TabM {rates['TABM']:,.0f} (target 10 times); "
            f"one row {latencies['TABPACK']:.2f} ms, LightGBM {latencies['GBM']:.2f} (target 1.5 "
            "times at most)",
            flush=True,
        )


def interfaces(data):
    """The same small amount of training through each interface, so that their overheads show."""
    settings = {"n_members": 4, "max_steps": 100, "space": {"width": 128}}
    TabPackRegressor(**settings).fit(*simple_table(1000, 20))  # Kernels compile once.
    for shape in [(1000, 20), (300_000, 20), (2000, 1000)]:
        X, y = simple_table(*shape)
        taken = {"estimator": seconds(partial(TabPackRegressor(**settings).fit, X, y))}
        for name, folds in [("holdout", 0), ("8-fold bag", 8)]:
            models = {"TABPACK": settings}
            with fitted(X.assign(y=y), "regression", models, num_bag_folds=folds) as (fit, total):
                taken[name] = total
                taken[f"{name}, in TabPack"] = fit.leaderboard()["fit_time"].min()
        print(
            shape, "; ".join(f"{name} {value:.2f} s" for name, value in taken.items()), flush=True
        )


PARTS = {part.__name__: part for part in (steps, evaluation, fixed_cost, prediction, interfaces)}

if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    given = options.parse_args()
    print(f"Peak of one core in {DTYPE}: {max(matmul_rates()):.0f} GFLOP/s", flush=True)
    for part in given.parts:
        PARTS[part](given.data)
