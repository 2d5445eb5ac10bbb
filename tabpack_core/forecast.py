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
from tabpack_core.targets import MAX_SUMMARIES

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
    most = max_one_hot(enriched=PRESETS[settings.preset].is_adaptive)
    many = tuple(count + 1 for count in levels if count > most)
    slots = [2] * is_two_valued.sum() + [1] * np.isnan(values).any(0).sum()
    slots += [min(count, most) + 1 for count in levels]
    max_rows, max_held = plan_rows(settings, hardware, limit, X.shape[1], n_outputs)
    n_rows, n_held = int(min(len(X), max_rows)), int(min(n_validation, max_held))

    def with_pairs(n_pairs: int) -> Footprint:
        n_statistics = (len(many) + n_pairs) * (1 + min(n_outputs, MAX_SUMMARIES))
        layout = Layout(int((~is_two_valued).sum()) + n_statistics, tuple(slots), many, n_outputs)
        job = Job(layout, n_rows, n_held, False)
        return make_plan(settings, job, hardware, limit, np.random.default_rng(0)).footprint

    # Either can be the larger, since more inputs get smaller embeddings.
    return max(map(with_pairs, {0, max_pairs(len(many), n_rows)}), key=sum)
