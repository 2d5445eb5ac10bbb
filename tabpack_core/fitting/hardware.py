"""Where a fit runs. A card must first show, on a few steps, that it works and how fast it is."""

import logging
import time
from dataclasses import replace
from functools import cache

import numpy as np
import torch

from tabpack_core.base.members import Member
from tabpack_core.base.resources import Hardware
from tabpack_core.base.settings import Settings
from tabpack_core.base.table import Layout, Table
from tabpack_core.base.targets import Task
from tabpack_core.fitting.group import step_seconds
from tabpack_core.nn.batches import DeviceTable, Fold
from tabpack_core.nn.devices import find_hardware, synchronize
from tabpack_core.nn.trainer import PackTrainer, TrainingData
from tabpack_core.planning.presets import PRESETS

logger = logging.getLogger("tabpack")

# With less room than this, a card would train so few members at once that the CPU is faster.
_LEAST_ROOM = 2**30
# The default's fit of a smaller table is over before a card has paid for starting.
_FEW_CELLS = 10_000
_TRIAL_NETWORKS, _TRIAL_BATCH, _TRIAL_STEPS = 64, 512, 8


def choose_hardware(
    device: str, n_jobs: int | None, settings: Settings, n_cells: int, memory: int | None = None
) -> Hardware:
    """With "auto", take a CUDA card only if it is of use, and else say why not."""
    cpu = find_hardware("cpu", n_jobs, memory)
    if device != "auto":
        return _measured(find_hardware(device, n_jobs, memory))
    is_small = n_cells < _FEW_CELLS and PRESETS[settings.preset].n_members is None
    if is_small or not torch.cuda.is_available():
        return cpu
    try:
        card = find_hardware("cuda", n_jobs, memory)
        if (room := card.device_memory or 0) >= _LEAST_ROOM:
            return _measured(card)
        cause = f"it has {room / 2**20:,.0f} MiB free"
    except RuntimeError as error:  # Such as a driver that is too old, or a card that is taken.
        cause = str(error).strip().partition("\n")[0]
    logger.warning("TabPack trains on the CPU, and not on the CUDA card: %s", cause)
    return cpu


def _measured(hardware: Hardware) -> Hardware:
    if hardware.is_cpu:
        return hardware
    return replace(hardware, rate=measure_rate(hardware.device, hardware.has_bfloat16))


@cache
def measure_rate(device: str, has_bfloat16: bool) -> float:
    """Return the modelled core-seconds of work that `device` does in a second."""
    rng, rows, task = np.random.default_rng(0), np.arange(_TRIAL_BATCH), Task()
    numeric = rng.random((1, len(rows), 16), np.float32)
    nothing = np.zeros((len(rows), 0), np.int16)
    table = DeviceTable(Table(("quantile",), numeric, nothing, nothing, nothing), device)
    folds = [Fold(rows, rows, task.encode(numeric[0, :, 0], None), rows, [])] * _TRIAL_NETWORKS
    how = _TRIAL_BATCH, PRESETS["auto"].rules, Hardware(device, has_bfloat16, 1, 0)
    data = TrainingData(table, folds, task, Layout(16), *how)
    member = Member(width=128, d_embedding=8)
    with torch.device("cpu"), torch.inference_mode():
        trainer = PackTrainer([member], data)
        trainer.train(2)  # Kernels load.
        synchronize(device)
        start = time.perf_counter()
        trainer.train(2 + _TRIAL_STEPS)
        synchronize(device)
    return _TRIAL_STEPS * len(folds) * step_seconds(member, data) / (time.perf_counter() - start)
