"""A tiny encoded table and members of every kind, for tests of packs."""

import numpy as np

from tabpack_core.base.members import Member
from tabpack_core.base.resources import Hardware
from tabpack_core.base.settings import TrainingRules
from tabpack_core.base.table import Layout, Table
from tabpack_core.base.targets import Task
from tabpack_core.nn.batches import DeviceTable, Fold
from tabpack_core.nn.trainer import TrainingData

CPU = "cpu"
ROWS, BATCH, STEPS = 100, 32, 6
TRANSFORMS = ("quantile", "robust")
TASKS = {
    "regression": Task(),
    "binary": Task(classes=[0, 1]),
    "multiclass": Task(classes=[0, 1, 2]),
    "quantile": Task(quantiles=[0.1, 0.5, 0.8]),
    "tweedie": Task(power=1.3),
    "intervals": Task(has_intervals=True),
}
MIXED = [
    Member(depth=3, width=24, d_embedding=4, sigma=1.0, dropout=0.3, muon_lr=0.02, seed=1),
    Member(depth=2, width=48, d_embedding=8, d_level=2, gates="open", weight_decay=0.5, seed=2),
    Member(depth=2, width=20, d_embedding=5, sharpness=6.0, contrasts=3, adamw_lr=0.01, seed=5),
    Member(
        depth=2,
        width=16,
        d_embedding=0,
        numeric_transform="robust",
        adamw_lr=0.01,
        smoothing=0.1,
        contrasts=2,
        seed=3,
    ),
    Member(depth=1, width=40, d_embedding=3, d_level=3, dropout=0.1, adamw_lr=0.004, seed=4),
]


def make_data(task, has_bfloat16=False, averaging=0.0, device=CPU):
    rng = np.random.default_rng(0)
    table = Table(
        TRANSFORMS,
        rng.normal(size=(2, ROWS, 3)).astype(np.float32),
        rng.integers(0, [4, 3], (ROWS, 2)).astype(np.int8),
        rng.integers(0, [5, 7], (ROWS, 2)).astype(np.int16),
        rng.normal(size=(ROWS, 4)).astype(np.float32),
    )
    y = rng.integers(len(task.classes), size=ROWS) if task.classes else rng.normal(size=ROWS)
    y = np.maximum(y, 0) if task.power else y
    every, weights = np.arange(ROWS), rng.uniform(0.5, 2, ROWS)
    folds = [Fold(every, rng.permutation(ROWS), task.encode(y, weights), every, [])]
    layout = Layout(3, (3, 2), (5, 7), task.loss.n_outputs, n_contrasts=4)
    rules = TrainingRules(5, averaging, padded_embedding=8)
    hardware = Hardware(device, has_bfloat16, 1, 2**30)
    return TrainingData(DeviceTable(table, device), folds, task, layout, BATCH, rules, hardware)
