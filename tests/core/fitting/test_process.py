"""What a fit owes to the process around it."""

import contextlib
import multiprocessing
import os
import random
import re
import select
import subprocess
import sys
import weakref
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import torch
from tables import QUICK, make_table, relative_rmse
from threadpoolctl import threadpool_info

from tabpack_core import TabPackRegressor
from tabpack_core.base.deadline import Deadline
from tabpack_core.base.settings import Settings
from tabpack_core.base.targets import Task
from tabpack_core.data.rows import Rows
from tabpack_core.fitting.fit import Learner
from tabpack_core.nn.devices import find_hardware
from tabpack_core.nn.trainer import PackTrainer

X, y = make_table()


def test_a_seed_fixes_the_bits_at_any_verbosity_and_another_seed_differs():
    def predictions(**settings):
        return TabPackRegressor(**QUICK | settings).fit(X, y).predict(X)

    np.testing.assert_array_equal(predictions(), predictions(verbose=2))
    assert not np.array_equal(predictions(), predictions(random_state=1))


def test_global_state_is_left_as_it_was():
    def state():
        return (
            torch.get_num_threads(),
            torch.get_rng_state().tolist(),
            np.random.get_state()[1].tolist(),  # noqa: NPY002
            random.getstate(),
            (torch.tensor(1e-39) * 1.5).item(),
            torch.get_float32_matmul_precision(),
            torch.is_grad_enabled(),
            np.geterr(),
            threadpool_info(),
        )

    before, frame = state(), X.copy()
    model = TabPackRegressor(**QUICK | {"random_state": None}).fit(frame, y)
    model.predict(frame)
    model.predict(frame[:1])
    assert state() == before
    assert frame.equals(X)


def test_predicting_many_times_keeps_memory_flat():
    # In a fresh process: in this one, the heaps that earlier tests left behind fill up slowly.
    code = """
import numpy as np, psutil
from tabpack_core import TabPackRegressor
X, resident = np.random.default_rng(0).normal(size=(3000, 8)), []
model = TabPackRegressor(n_members=2, max_steps=10).fit(X, X[:, 0])
for index in range(150):
    model.predict(X[index:])
    resident.append(psutil.Process().memory_info().rss / 2**20)
assert resident[-1] - resident[49] < 20, resident
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_another_default_dtype_changes_nothing():
    expected = TabPackRegressor(**QUICK).fit(X, y).predict(X)
    torch.set_default_dtype(torch.float64)
    try:
        np.testing.assert_array_equal(TabPackRegressor(**QUICK).fit(X, y).predict(X), expected)
    finally:
        torch.set_default_dtype(torch.float32)


def test_a_diverged_member_is_dropped_and_the_others_are_unharmed():
    def fit(second):
        members = [{"depth": 2}, {"depth": 2} | second]
        model = TabPackRegressor(**QUICK | {"n_members": None}, members=members, n_jobs=1)
        return model.fit(X, y)

    healthy, diverged = fit({}), fit({"adamw_lr": 1e30})
    assert set(diverged.members_["member"]) == {0}
    scores = [m.report_.member_history.query("member == 0")["score"] for m in (healthy, diverged)]
    np.testing.assert_allclose(*scores, rtol=0.05)
    assert relative_rmse(diverged.predict(X), y) < 0.5


def small_device(monkeypatch, room):
    """Make steps fail as a device's do, while the live packs hold more than `room` members."""
    live, step = weakref.WeakSet(), PackTrainer._step

    def limited(trainer, rows):
        live.add(trainer)
        if sum(len(other.members) for other in live) > room:
            raise torch.OutOfMemoryError
        step(trainer, rows)

    monkeypatch.setattr(PackTrainer, "_step", limited)


def test_running_out_of_device_memory_shrinks_the_pack_and_goes_on(monkeypatch):
    small_device(monkeypatch, room=3)
    model = TabPackRegressor(**QUICK | {"n_members": 8, "n_jobs": 1}).fit(X, y)
    assert model.history_["running"].max() == 2
    assert model.report_.member_history["member"].nunique() == 8
    assert relative_rmse(model.predict(X), y) < 0.3


def test_a_refit_also_shrinks_its_pack(monkeypatch):
    settings, hardware = Settings.parse(QUICK), find_hardware("cpu", 1)
    rows = Rows.check(X, y.to_numpy(), None)

    def learner():
        return Learner(settings, Task(), list(X), hardware, Deadline(None))

    first = learner().fit(rows, None)
    assert len({item["key"] for item in first.recipe["selected"]}) > 1
    whole = learner().refit(rows, first.recipe).ensemble.predict(X)
    small_device(monkeypatch, room=1)
    assert relative_rmse(learner().refit(rows, first.recipe).ensemble.predict(X), whole) < 0.1


def test_a_device_without_room_for_one_member_is_named(monkeypatch):
    small_device(monkeypatch, room=0)
    with pytest.raises(MemoryError, match="one member"):
        TabPackRegressor(**QUICK).fit(X, y)


def test_the_core_runs_without_autogluon_a_compiler_or_bfloat16():
    code = """
import sys, numpy as np, torch
from tabpack_core import TabPackRegressor
from tabpack_core.nn.devices import find_hardware
X = np.random.default_rng(0).normal(size=(300, 2))
assert TabPackRegressor(n_members=2, max_steps=60).fit(X, X[:, 0]).score(X, X[:, 0]) > 0.8
assert not find_hardware("cpu", 1).has_bfloat16
assert not any(name.startswith("autogluon") for name in sys.modules)
"""
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2", "PATH": ""}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)


def test_the_bar_is_drawn_on_a_terminal():
    termios = pytest.importorskip("termios")
    screen, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    with os.fdopen(terminal, "w") as stream, contextlib.redirect_stderr(stream):
        TabPackRegressor(**QUICK, time_limit=60, verbose=1).fit(X, y)
        drawn = b""
        while select.select([screen], [], [], 0.2)[0]:
            drawn += os.read(screen, 2**16)
    os.close(screen)
    assert re.search(r"/60 s, step 80, \d running, \d+ selected, rmse 0\.\d+", drawn.decode())


@pytest.mark.parametrize("context", [lambda: torch.autocast("cpu"), lambda: torch.device("meta")])
def test_the_callers_autocast_and_default_device_change_nothing(context):
    expected = TabPackRegressor(**QUICK).fit(X, y).predict(X)
    with context():
        np.testing.assert_array_equal(TabPackRegressor(**QUICK).fit(X, y).predict(X), expected)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("n_rows", [3, 400])
def test_a_forked_worker_predicts(n_rows):
    model = TabPackRegressor(**QUICK | {"space": {"width": 256}, "max_steps": 5}).fit(X, y)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        there = pool.apply_async(model.predict, [X[:n_rows]]).get(timeout=60)
    np.testing.assert_array_equal(there, model.predict(X[:n_rows]))


def test_free_memory_does_not_change_a_seeded_fit(monkeypatch):
    def predictions(free):
        monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=free))
        return TabPackRegressor(max_steps=5, random_state=0).fit(X, y).predict(X)

    np.testing.assert_array_equal(predictions(2**30), predictions(2**40))


@pytest.mark.skipif(sys.platform != "linux", reason="The cap is Linux's.")
def test_a_memory_cap_gives_a_model_or_a_memory_error():
    code = """
import resource, psutil, numpy as np
from tabpack_core import TabPackRegressor
X = np.random.default_rng(0).normal(size=(2000, 600))
TabPackRegressor(n_members=2, max_steps=2, n_jobs=1).fit(X[:50, :3], X[:50, 0])
for room in (20, 150, 300, 450, 1000):
    cap = psutil.Process().memory_info().vms + room * 2**20
    resource.setrlimit(resource.RLIMIT_AS, (cap, -1))
    try:
        TabPackRegressor(max_steps=2, random_state=0).fit(X, X[:, 0]).predict(X)
        print("model")
    except MemoryError:
        print("refused")
"""
    outcomes = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert (outcomes[0], outcomes[-1]) == ("refused", "model")
