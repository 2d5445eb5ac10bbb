"""Training on an accelerator. These skip where there is none."""

import gc
import os
import pickle
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from packs import MIXED, TASKS, make_data
from tables import QUICK, make_table, relative_rmse

from tabpack_core import TabPackRegressor
from tabpack_core.nn import trainer

AVAILABLE = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
needs_cuda = pytest.mark.skipif(not AVAILABLE["cuda"], reason="No CUDA device.")
on_each_device = pytest.mark.parametrize(
    "device",
    [
        pytest.param(name, marks=pytest.mark.skipif(not is_there, reason=f"No {name} device."))
        for name, is_there in AVAILABLE.items()
    ],
)


@on_each_device
@pytest.mark.parametrize("preset", ["auto", "paper"])
def test_an_accelerator_learns_what_the_cpu_learns(device, preset):
    X, y = make_table(800)
    on_cpu, there = (
        TabPackRegressor(**QUICK, preset=preset, device=name).fit(X, y).predict(X)
        for name in ("cpu", device)
    )
    assert relative_rmse(there, y) == pytest.approx(relative_rmse(on_cpu, y), abs=0.05)


@on_each_device
def test_a_model_trained_there_predicts_with_cuda_hidden(device):
    X, y = make_table()
    model = TabPackRegressor(**QUICK, device=device).fit(X, y)
    Path("saved").write_bytes(pickle.dumps((model, X)))
    code = (
        "import numpy as np; m, X = np.load('saved', allow_pickle=True); np.save('p', m.predict(X))"
    )
    subprocess.run(
        [sys.executable, "-c", code], env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}, check=True
    )
    np.testing.assert_array_equal(np.load("p.npy"), model.predict(X))


@on_each_device
def test_the_deadline_holds_although_launches_are_asynchronous(device):
    X, y = make_table(50_000)
    TabPackRegressor(**QUICK, device=device).fit(X, y)  # The first fit starts the device.
    model, start = TabPackRegressor(preset="paper", time_limit=3, device=device), time.monotonic()
    model.fit(X, y)
    torch.accelerator.synchronize()
    assert time.monotonic() - start < 4


@needs_cuda
def test_a_card_without_bfloat16_agrees_with_the_cpu_in_float32(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (7, 5))
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    X, y = make_table()
    settings = QUICK | {"max_steps": 5, "space": {"width": 32, "dropout": 0}}
    on_cpu, there = (
        TabPackRegressor(**settings, device=name).fit(X, y).predict(X) for name in ("cpu", "cuda")
    )
    np.testing.assert_allclose(there, on_cpu, atol=1e-3)


def trained(problem, steps, **how):
    """Return the parameters of members of every kind, as one vector."""
    pack = trainer.PackTrainer(MIXED, make_data(TASKS[problem], **how))
    pack.train(steps)
    own = [pack.snapshot(index).parameters.values() for index in range(len(MIXED))]
    return np.concatenate([value.ravel() for values in own for value in values])


@on_each_device
@pytest.mark.parametrize("problem", TASKS)
def test_a_float32_step_agrees_with_the_cpus(device, problem):
    start, on_cpu, there = (
        trained(problem, 0),
        trained(problem, 1),
        trained(problem, 1, device=device),
    )
    assert np.linalg.norm(there - on_cpu) < 1e-3 * np.linalg.norm(on_cpu - start)


@needs_cuda
def test_fits_in_threads_share_a_card():
    X, y = make_table(2000)

    def predictions(_):
        return TabPackRegressor(**QUICK, device="cuda").fit(X, y).predict(X)

    alone = predictions(0)
    with ThreadPoolExecutor(3) as pool:
        for own in pool.map(predictions, range(6)):
            np.testing.assert_array_equal(own, alone)


@needs_cuda
def test_a_seed_gives_the_same_bits_with_level_vectors():
    X, y = make_table(2000)
    model = TabPackRegressor(**QUICK | {"space": {"d_level": 4}}, device="cuda")
    np.testing.assert_array_equal(model.fit(X, y).predict(X), model.fit(X, y).predict(X))


@needs_cuda
def test_a_chosen_card_does_the_work():
    last = torch.cuda.device_count() - 1
    torch.cuda.init()
    torch.cuda.reset_peak_memory_stats(last)
    before = torch.cuda.memory_allocated(last)
    TabPackRegressor(**QUICK, device=f"cuda:{last}").fit(*make_table())
    assert torch.cuda.max_memory_allocated(last) > before


@needs_cuda
def test_a_card_that_runs_out_of_memory_still_gives_a_model():
    X, y = make_table(2000)
    torch.cuda.empty_cache()
    room = torch.cuda.memory_reserved() + 2**28
    torch.cuda.set_per_process_memory_fraction(room / torch.cuda.mem_get_info()[1])
    try:
        model = TabPackRegressor(preset="paper", max_steps=60, device="cuda").fit(X, y)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert model.history_["running"].max() < 64
    assert relative_rmse(model.predict(X), y) < 0.4


@needs_cuda
def test_repeated_fits_leak_nothing():
    held = []
    for _ in range(5):
        TabPackRegressor(**QUICK, device="cuda", n_jobs=1).fit(*make_table())
        gc.collect()
        held.append(torch.cuda.memory_allocated())
    assert held[-1] <= held[1]
