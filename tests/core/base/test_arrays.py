import numpy as np
import pytest

from tabpack_core.base.arrays import Curves, Runs


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("n_columns", [6, 1], ids=["each", "shared"])
def test_a_few_values_are_found_where_a_bisection_finds_them(seed, n_columns):
    rng = np.random.default_rng(seed)
    knots = [np.sort(rng.integers(-5, 5, size)) / 2 for size in rng.integers(1, 30, 6)]
    curves = Curves.of([(own, own) for own in knots])
    x = rng.choice([np.nan, np.inf, -np.inf, -0.0, *np.arange(-12, 12) / 4], (n_columns, 40))
    np.testing.assert_array_equal(curves.find(x), Runs.find(curves, x))
