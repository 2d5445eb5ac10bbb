"""That a selection is judged on rows that had no say in it."""

import numpy as np
import pytest

from tabpack_core.base.targets import Task
from tabpack_core.selection.criteria import MeanLoss
from tabpack_core.selection.crossfit import PredictionHistory
from tabpack_core.selection.pool import Pool


def cross_fitted_error(seed, passes_groups):
    """No candidate knows anything, and each errs alike on all rows of a group."""
    rng, groups = np.random.default_rng(seed), np.arange(10).repeat(30)
    y = rng.normal(size=10)[groups] + rng.normal(0, 0.1, len(groups))
    target = Task().scaled_to(y).encode(y, None)
    pool = Pool(MeanLoss(target), "blend", 12)
    history = PredictionHistory(target, groups if passes_groups else None)
    guesses = rng.normal(size=(60, 1, 10)).astype(np.float32)[..., groups]
    history.add(pool.score(key, own, 1.0) for key, own in enumerate(guesses))
    return np.mean((history.cross_fit(12, lambda: True)[0] - target.values) ** 2)


@pytest.mark.parametrize("passes_groups", [True, False])
def test_luck_on_a_group_flatters_a_selection_unless_groups_stay_whole(passes_groups):
    error = np.mean([cross_fitted_error(seed, passes_groups) for seed in range(4)])
    assert error > 0.9 if passes_groups else error < 0.5
