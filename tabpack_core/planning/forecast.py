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
from tabpack_core.data.rows import Rows
from tabpack_core.planning.costs import Footprint
from tabpack_core.planning.folds import plan_folds
from tabpack_core.planning.plan import make_plan, plan_encoding, plan_rows
from tabpack_core.planning.presets import PRESETS, Problem

_SAMPLE_CELLS = 500_000


def forecast_footprint(
    X: pd.DataFrame,
    n_validation: int,
    task: Task,
    settings: Settings,
    hardware: Hardware,
    limit: float | None,
    is_bagged: bool,
) -> Footprint:
    """In a bag, any validation rows alone select, and without them every row is held in turn."""
    n_outputs, rng = task.n_scored, np.random.default_rng(0)
    most, most_held = plan_rows(settings, hardware, limit, X.shape[1], n_outputs)
    n_rows, n_held = int(min(len(X), most)), int(min(n_validation, most_held))
    rows = rng.choice(len(X), min(n_rows, max(_SAMPLE_CELLS // X.shape[1], 100)), replace=False)
    sample, deadline = Rows(X, np.sort(rows), np.zeros(len(rows)), None), Deadline(None)
    preset, (kinds, _) = PRESETS[settings.preset], find_columns(X, sample.index, deadline)
    rules = replace(plan_encoding(settings, n_rows, limit), finds_copies=False)
    columns = TrainingColumns(sample, kinds, [], rules, rng, deadline)
    problem = Problem(columns.least_layout(task), n_rows, n_held, task.classes is None)
    needs_all = is_bagged and not n_validation
    if not n_validation or (not is_bagged and (preset.has_folds or settings.cv)):
        folds = plan_folds(settings, problem, hardware, limit, needs_all)
        n_own = n_rows // (folds if folds > 1 else 5)
        n_held += int(min(n_own * folds, most_held)) + 1
        problem = replace(problem, n_rows=n_rows - n_own, n_validation=n_held, n_folds=folds)

    def with_pairs(n_pairs: int) -> Footprint:
        own = replace(problem, layout=columns.least_layout(task, n_pairs))
        return make_plan(settings, own, hardware, limit, rng).footprint

    # Either can be the larger, since more inputs get smaller embeddings.
    return max(map(with_pairs, {0, max_pairs(len(problem.layout.level_counts), n_rows)}), key=sum)
