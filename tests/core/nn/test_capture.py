"""What a card needs of a step, tested on the meta device, which has shapes and no values."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from packs import MIXED, ROWS, TASKS, make_data
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tabpack_core.nn import embeddings
from tabpack_core.nn.trainer import PackTrainer


class Operations(TorchDispatchMode):
    """Lists each operation with its arguments, and tensors by their memory and their shape."""

    def __init__(self):
        super().__init__()
        self.calls, self.tensors, self.n_new = [], [], 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result, given = operation(*args, **kwargs or {}), tree_leaves((args, kwargs))
        self.tensors += (own := [x for x in given if isinstance(x, torch.Tensor)])
        self.n_new += not any(result is x for x in own)
        self.calls.append(
            (operation, [(id(x), x.shape) if torch.is_tensor(x) else x for x in given])
        )
        return result


def step_operations(trainer, steps):
    """Return the operations of some steps that follow the recorded ones."""
    seen, run = [], trainer._run

    def watched(function):
        if trainer.step <= 2:
            return run(function)
        with Operations() as operations:
            run(function)
        return seen.append(operations)

    trainer._run = watched
    trainer.train(2 + steps)
    return seen


@pytest.mark.parametrize("problem", TASKS)
def test_each_step_is_the_same_kernels_on_the_same_device_buffers(problem):
    data = make_data(TASKS[problem], has_bfloat16=True, averaging=0.5, device="meta")
    table = data.table.with_views(np.zeros((1, ROWS, 1), "f"), np.array([1]))
    table = table.with_dates(np.eye(3, 2, dtype="f"), np.zeros((1, ROWS, 2), bool))
    first, first_muon, second, second_muon = step_operations(
        PackTrainer(MIXED, replace(data, table=table)), 2
    )
    for one, other in [(first, second), (first_muon, second_muon)]:
        assert len(one.calls) > 20
        assert one.calls == other.calls  # Scalars too, so no rate or count is baked in.
        assert not one.n_new
        # Python's numbers may arrive wrapped in a tensor with no dimensions.
        assert all(x.is_meta or not x.dim() for x in one.tensors)


def test_a_step_of_the_default_has_about_ninety_operations_whatever_the_packs_size():
    data = make_data(TASKS["binary"], has_bfloat16=True, device="meta")
    data = replace(
        data, rules=replace(data.rules, newton_schulz_steps=3, muon_interval=2, dropout_interval=4)
    )
    counts = []
    for n_folds in (1, 10):
        trainer = PackTrainer(MIXED[:1], replace(data, folds=data.folds * n_folds))
        counts.append(Counter(call for own in step_operations(trainer, 2) for call, _ in own.calls))
    assert counts[0] == counts[1]
    assert counts[0].total() / 2 <= 92


def test_level_gradients_in_fixed_point_agree_with_floats_in_any_order(monkeypatch):
    data, rng = make_data(TASKS["regression"]), torch.Generator().manual_seed(0)
    index, values = (
        torch.randint(3, (1, 2, 5000), generator=rng),
        torch.randn(1, 2, 5000, generator=rng),
    )

    def gradient(order):
        out = {"levels.vectors": torch.ones(1, 2, 3)}
        embeddings.Levels(data.layout, "cpu").backward_(
            index[..., order], values[..., order] / 500, out
        )
        return out["levels.vectors"]

    forwards, backwards = torch.arange(5000), torch.arange(5000).flip(0)
    plain = gradient(forwards)
    assert not torch.equal(plain, gradient(backwards))
    monkeypatch.setattr(embeddings, "UNORDERED_DEVICES", {"cpu"})
    assert torch.equal(gradient(forwards), gradient(backwards))
    torch.testing.assert_close(gradient(forwards), plain)
