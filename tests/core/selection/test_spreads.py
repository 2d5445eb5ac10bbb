"""Carrying a refit's spreads over to the folds' predictions."""

import numpy as np

from tabpack_core.base.targets import Task
from tabpack_core.selection.calibration import imitate


def test_spreads_follow_the_refits_line_but_not_what_it_knows_of_a_row():
    rng, some = np.random.default_rng(0), np.arange(400)
    centers, widths = rng.normal(size=2000), rng.choice([0.4, 2.0], 2000)
    sides = np.array([[-1], [0], [1]])
    wanted = centers + 0.1 + sides * (0.7 * widths + 0.3)
    known = wanted[:, some] + sides * rng.normal(0, 0.03, 400)
    moved = imitate(centers + sides * widths, some, known, Task(quantiles=[0.1, 0.5, 0.9]))
    np.testing.assert_allclose(moved, wanted, atol=0.01)


def test_spreads_that_are_only_noise_stay_as_noisy_as_the_refits():
    rng, sides = np.random.default_rng(0), np.array([[-1], [0], [1]])
    own, other = sides * rng.normal(1, 0.1, 2000), sides * rng.normal(1, 0.2, 400)
    moved = imitate(own, np.arange(400), other, Task(quantiles=[0.1, 0.5, 0.9]))
    np.testing.assert_allclose(moved.std(1), [0.2, 0, 0.2], atol=0.02)
