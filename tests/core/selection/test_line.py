from dataclasses import replace

import numpy as np
import pytest
from tables import QUICK, relative_rmse, run_onnx

from tabpack_core import TabPackRegressor
from tabpack_core.base.targets import Task
from tabpack_core.selection.calibration import fit_line


@pytest.mark.parametrize("seed", range(5))
def test_a_line_undoes_shrinkage_and_keeps_the_weighted_mean(seed):
    rng = np.random.default_rng(seed)
    truth = rng.normal(size=2000)
    target = Task().encode(truth + rng.normal(0, 0.2, 2000), np.exp(truth / 2))
    slope, intercept = fit_line(truth[None] / 1.2, target)
    assert slope == pytest.approx(1.2, abs=0.03)
    assert np.average((slope - 1) * truth / 1.2 + intercept, weights=target.weights) == (
        pytest.approx(0, abs=1e-6)
    )


def test_noise_hardly_moves_the_line_and_other_losses_have_none():
    predictions, y = np.random.default_rng(0).normal(size=(2, 1, 200))
    assert fit_line(predictions / 100, Task().encode(y[0], None))[0] == pytest.approx(1, abs=0.01)
    for task in (Task(is_median=True), Task(power=1.0), Task(quantiles=[0.5])):
        assert fit_line(predictions, task.encode(y[0], None)) is None


def test_a_short_fit_is_not_pulled_towards_the_mean():
    X = np.random.default_rng(0).normal(size=(3000, 3))
    y, model = X.sum(1), TabPackRegressor(**QUICK | {"max_steps": 6})
    predictions = model.fit(X[:2000], y[:2000]).predict(X[2000:])
    plain = replace(model.ensemble_, task=replace(model.ensemble_.task, line=None))
    errors = [relative_rmse(own, y[2000:]) for own in (predictions, plain.predict(X[2000:]))]
    assert errors[0] < 0.95 * errors[1]
    np.testing.assert_allclose(run_onnx(model, X[2000:])[0], predictions, atol=1e-4)


def test_standard_scores_keep_a_long_tail_linear():
    X = np.random.default_rng(0).lognormal(0, 1.3, (3000, 3))
    y, errors = X @ [1, -1, 2], {}
    for name in ("quantile", "standard"):
        space = {"width": 32, "d_embedding": 0, "contrasts": 0, "numeric_transform": name}
        model = TabPackRegressor(**QUICK | {"space": space}).fit(X[:2500], y[:2500])
        errors[name] = relative_rmse(model.predict(X[2500:]), y[2500:])
    assert errors["standard"] < 0.7 * errors["quantile"]


def test_one_extreme_row_or_a_few_groups_do_not_decide_the_line():
    rng = np.random.default_rng(0)
    predictions = rng.normal(size=(1, 200))
    y = predictions[0] + rng.normal(0, 0.3, 200)
    assert fit_line(predictions, Task().encode(y, None), np.arange(200) % 3) is None
    predictions[0, 0], y[0] = 20, 5
    assert fit_line(predictions, Task().encode(y, None))[0] > 0.97
