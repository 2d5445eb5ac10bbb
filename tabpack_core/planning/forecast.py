"""The peak memory of a fit, from the encoder and the plan that a sample of its rows would get."""

from dataclasses import replace

import numpy as np
import pandas as pd

from tabpack_core.base.deadline import Deadline
from tabpack_core.base.resources import Hardware
from tabpack_core.base.settings import Settings
from tabpack_core.base.targets import Task
from tabpack_core.data.encoding import TrainingColumns
from tabpack_core.data.kinds import find_columns
from tabpack_core.data.pairs import max_pairs
from tabpack_core.planning.costs import Footprint
from tabpack_core.planning.plan import make_plan, plan_rows
from tabpack_core.planning.presets import PRESETS, Problem

_SAMPLE_CELLS = 500_000


def forecast_footprint(
    X: pd.DataFrame,
    n_validation: int,
    task: Task,
    settings: Settings,
    hardware: Hardware,
    limit: float | None,
) -> Footprint:
    n_outputs, rng = task.loss.n_outputs, np.random.default_rng(0)
    most, most_held = plan_rows(settings, hardware, limit, X.shape[1], n_outputs)
    n_rows, n_held = int(min(len(X), most)), int(min(n_validation, most_held))
    rows = rng.choice(len(X), min(n_rows, max(_SAMPLE_CELLS // X.shape[1], 100)), replace=False)
    rules = PRESETS[settings.preset].encoding
    kinds, _ = find_columns(X, rows, deadline := Deadline(None))
    layout = TrainingColumns(X, kinds, rows, [], rules, rng, deadline).encoder.layout(n_outputs)

    def with_pairs(n_pairs: int) -> Footprint:
        n_features = (len(layout.level_counts) + n_pairs) * (1 + task.n_summaries)
        full = replace(layout, n_numeric=layout.n_numeric + n_features)
        problem = Problem(full, n_rows, n_held, task.classes is None)
        return make_plan(settings, problem, hardware, limit, rng).footprint

    # Either can be the larger, since more inputs get smaller embeddings.
    return max(map(with_pairs, {0, max_pairs(len(layout.level_counts), n_rows)}), key=sum)
