"""Training on an accelerator. These skip where there is none."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from tables import QUICK, make_table, relative_rmse

from tabpack_core import TabPackRegressor

AVAILABLE = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
pytestmark = pytest.mark.parametrize(
    "device",
    [
        pytest.param(name, marks=pytest.mark.skipif(not is_there, reason=f"No {name} device."))
        for name, is_there in AVAILABLE.items()
    ],
)


@pytest.mark.parametrize("preset", ["auto", "paper"])
def test_an_accelerator_learns_what_the_cpu_learns(device, preset):
    X, y = make_table(800)
    on_cpu, there = (
        TabPackRegressor(**QUICK, preset=preset, device=name).fit(X, y).predict(X)
        for name in ("cpu", device)
    )
    assert relative_rmse(there, y) == pytest.approx(relative_rmse(on_cpu, y), abs=0.05)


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
