"""The peak memory of a fit, foreseen without encoding the table."""

import numpy as np
import pandas as pd

from tabpack_core.costs import Footprint
from tabpack_core.devices import Hardware
from tabpack_core.encoding import max_one_hot
from tabpack_core.pairs import max_pairs
from tabpack_core.plan import make_plan, plan_rows
from tabpack_core.presets import PRESETS, Job
from tabpack_core.settings import Settings
from tabpack_core.statistics import MAX_LEVELS
from tabpack_core.table import Layout

_SAMPLE_ROWS = 200


def forecast_footprint(
    X: pd.DataFrame,
    n_validation: int,
    n_outputs: int,
    settings: Settings,
    hardware: Hardware,
    limit: float | None,
) -> Footprint:
    """Plan the fit of a frame's numbers and categories, from their dtypes and a few rows."""
    is_category = np.array([isinstance(dtype, pd.CategoricalDtype) for dtype in X.dtypes], bool)
    is_number = np.array([dtype.kind in "biuf" for dtype in X.dtypes], bool)
    values = X.iloc[:: len(X) // _SAMPLE_ROWS + 1].loc[:, is_number].to_numpy(np.float64)
    is_two_valued = ((values == values.min(0)) | (values == values.max(0))).all(0)
    levels = [min(len(dtype.categories), MAX_LEVELS, len(X)) for dtype in X.dtypes[is_category]]
    is_adaptive = PRESETS[settings.preset].is_adaptive
    most = max_one_hot(enriched=is_adaptive)
    many = tuple(count + 1 for count in levels if count > most)
    n_pairs = max_pairs(len(many), len(X)) if is_adaptive else 0
    slots = [2] * is_two_valued.sum() + [1] * np.isnan(values).any(0).sum()
    layout = Layout(
        int((~is_two_valued).sum()) + (len(many) + n_pairs) * (1 + min(n_outputs, 3)),
        (*slots, *(min(count, most) + 1 for count in levels)),
        many,
        n_outputs,
    )
    max_rows, max_held = plan_rows(settings, hardware, limit, X.shape[1], n_outputs)
    job = Job(layout, int(min(len(X), max_rows)), int(min(n_validation, max_held)), False)
    return make_plan(settings, job, hardware, limit, np.random.default_rng(0)).footprint
