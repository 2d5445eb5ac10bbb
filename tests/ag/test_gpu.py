"""The AutoGluon model on a CUDA card. These skip where there is none."""

import pytest
import torch
from tables import make_table, relative_rmse

from tabpack_ag import TabPackModel

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="No CUDA device.")


@pytest.mark.parametrize("share", [1, 0.25])
def test_a_whole_or_a_shared_card_trains_the_model(fit, share):
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    X, y = make_table(2000)  # A smaller one would stay on the CPU.
    predictor = fit(table=X.assign(y=y), settings={"ag.num_gpus": share})
    assert torch.cuda.max_memory_allocated() > before
    X, y = make_table(seed=1)
    assert relative_rmse(predictor.predict(X), y) < 0.4


@pytest.mark.parametrize("preset", ["auto", "paper"])
def test_the_memory_estimate_covers_the_peak(preset):
    X, y = make_table(20_000)
    X = X.astype({"colour": "category", "shop": "category"})
    settings = {"preset": preset, "max_steps": 60}
    model = TabPackModel(problem_type="regression", eval_metric="rmse", hyperparameters=settings)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    model.fit(X=X, y=y, num_gpus=1)
    estimate = model._estimate_gpu_memory_usage_static(X=X, hyperparameters=settings)
    assert 0 < torch.cuda.max_memory_allocated() - before <= estimate
