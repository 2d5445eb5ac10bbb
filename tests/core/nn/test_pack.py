"""A pack against the same MLPs trained alone, with autograd and torch's own optimizers."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from packs import BATCH, CPU, MIXED, ROWS, STEPS, TASKS, TRANSFORMS, make_data
from torch import nn
from torch.nn import functional as F

from tabpack_core.base.losses import INTERVAL_LEVELS
from tabpack_core.base.members import Member
from tabpack_core.base.network import Network, share_weight
from tabpack_core.base.table import Inputs
from tabpack_core.base.targets import Task
from tabpack_core.nn import pack
from tabpack_core.nn.batches import Fold
from tabpack_core.nn.devices import torch_threads
from tabpack_core.nn.optimizers import FIVE_STEPS, THREE_STEPS, orthogonalize
from tabpack_core.nn.pack import Pack
from tabpack_core.nn.parameters import Stacking
from tabpack_core.nn.randomness import DropoutMasks, batch_rows
from tabpack_core.nn.trainer import PackTrainer


@pytest.fixture(autouse=True)
def one_thread():
    with torch_threads(1):
        yield


def categories_and_contrasts(table):
    return [x.numpy().T for x in (table.slots, table.levels, table.contrasts)]


class PlainMLP(nn.Module):
    """The paper's model, with rows first and the gates applied to the inputs."""

    def __init__(self, member, start):
        super().__init__()
        self.member = member
        names = "numeric", "periodic", "steps", "contrasts", "one_hot", "levels"
        self.blocks = [name for name in names if f"{name}.beta" in start]
        self.own = nn.ParameterDict()
        for name, value in start.items():
            block, part = name.split(".")
            if block in self.blocks and part != "weight":
                embedded = block in ("periodic", "steps") or (
                    block == "numeric" and member.d_embedding
                )
                is_fixed = part in ("alpha", "beta") and member.gates == "embedded" and not embedded
                self.own[f"{block}_{part}"] = nn.Parameter(value.clone(), not is_fixed)
        start = start | {"layer0.weight": torch.cat([start[f"{b}.weight"] for b in self.blocks], 1)}
        self.layers = nn.ModuleList()
        for name in [*(f"layer{i}" for i in range(member.depth)), "head"]:
            layer = nn.Linear(*reversed(start[f"{name}.weight"].shape))
            layer.load_state_dict(
                {"weight": start[f"{name}.weight"], "bias": start[f"{name}.bias"][:, 0]}
            )
            self.layers.append(layer)

    def forward(self, table, rows, masks=None):
        own, x = (
            self.own,
            table.numeric[TRANSFORMS.index(self.member.numeric_transform), rows],
        )
        slots = table.slots[rows].long()
        one_hot = [F.one_hot(slots[:, 0], 4)[:, 1:], F.one_hot(slots[:, 1], 3)[:, 1:]]
        inputs = {"numeric": x, "one_hot": torch.cat(one_hot, 1)}
        if "periodic" in self.blocks:
            turns = own["periodic_frequency"][..., 0] * x[:, None] + own["periodic_bias"][..., 0]
            inputs["periodic"] = torch.cos(2 * math.pi * turns).flatten(1)
        if "steps" in self.blocks:
            sums = own["steps_slope"][..., 0] * x[:, None] + own["steps_bias"][..., 0]
            inputs["steps"] = torch.tanh(4 * sums).flatten(1)
        inputs["contrasts"] = table.contrasts[rows, : self.member.contrasts]
        if "levels" in self.blocks:
            codes = table.levels[rows].long() + torch.tensor([0, 5])
            inputs["levels"] = F.embedding(codes, own["levels_vectors"].T).mT.flatten(1)
        h = torch.cat([own[f"{b}_alpha"] * inputs[b] + own[f"{b}_beta"] for b in self.blocks], 1)
        for index, layer in enumerate(self.layers[:-1]):
            h = getattr(F, self.member.activation)(layer(h))
            h = h * masks[index][0].T if masks else h
        return self.layers[-1](h)


def plain_loss(task, outputs, y, shares, smoothing):
    if task.has_intervals:
        others = plain_loss(Task(quantiles=INTERVAL_LEVELS), outputs[:, 1:], y, shares, 0)
        return plain_loss(Task(), outputs[:, :1], y, shares, smoothing) + 3 * others
    if p := task.power:
        mean = outputs[:, 0].exp()
        return mean ** (2 - p) / (2 - p) - y * mean ** (1 - p) / (1 - p)
    if task.quantiles:
        levels, miss = torch.tensor(task.quantiles), y[:, None] - outputs
        return torch.maximum(levels * miss, (levels - 1) * miss).mean(1)
    if task.classes is None:
        values, delta = outputs[:, 0], 0.03 / smoothing if smoothing else 1e9
        beyond = F.softshrink((values - y).detach(), delta)
        return 2 * F.huber_loss(values, y, "none", delta) + 2 * (shares @ beyond) * values
    labels = F.one_hot(y, len(task.classes)).float()
    labels = (1 - smoothing) * labels + smoothing * shares @ labels
    if len(task.classes) == 2:
        return F.binary_cross_entropy_with_logits(outputs[:, 0], labels[:, 1], reduction="none")
    return F.cross_entropy(outputs, labels, reduction="none")


@torch.no_grad()
def plain_muon_(weight, momentum, member, columns, times):
    """Written out, because `torch.optim.Muon` computes in bfloat16 only."""
    momentum.mul_(0.95).add_(weight.grad, alpha=0.05)
    x = 0.05 * weight.grad + 0.95 * momentum
    x = x / (x.norm() + 1e-7)
    for _ in range(5):
        gram = x @ x.T
        x = 3.4445 * x + (-4.7750 * gram + 2.0315 * gram @ gram) @ x
    weight.mul_((1 - member.muon_lr * member.weight_decay) ** times)
    weight.sub_(times * member.muon_lr * math.sqrt(max(1, len(weight) / columns)) * x)


def masks_at(dropout, turn, depth):
    """Return each layer's [members, units, rows], for members of one depth."""
    return dropout.write(dropout.draw([turn])[0]).chunk(depth)


def order(seed, shuffle, start, stop):
    return batch_rows([seed], torch.tensor(shuffle)[None], [len(shuffle)], start, stop)[0].numpy()


def train_alone(member, data):
    start = PackTrainer([member], data).snapshot(0).parameters
    model = PlainMLP(member, {name: torch.tensor(value[0]) for name, value in start.items()})
    muon = [layer.weight for layer in model.layers[:-1]] if member.optimizer == "muon" else []
    momenta = [torch.zeros_like(weight) for weight in muon]
    groups = [
        {"params": p, "weight_decay": 0 if name.endswith(("bias", "beta")) else member.weight_decay}
        for name, p in model.named_parameters()
        if not any(p is weight for weight in muon)
    ]
    adamw = torch.optim.AdamW(groups, lr=member.adamw_lr)
    dropout = DropoutMasks([member], BATCH, CPU, torch.float32)
    y, weights = data.targets
    padded_inputs = 3 * (8 if member.d_embedding else 1) + 5 + 2 * member.d_level + member.contrasts
    for step in range(STEPS):
        rows = order(member.seed, data.folds[0].shuffle, step * BATCH, (step + 1) * BATCH)
        turn = step // data.rules.dropout_interval + 1
        outputs = model(data.table, rows, masks_at(dropout, turn, member.depth))
        model.zero_grad()
        shares = weights[rows] / weights[rows].sum()
        losses = plain_loss(data.task, outputs, y[rows], shares, member.smoothing)
        (losses * weights[rows]).mean().backward()
        adamw.step()
        for index, (weight, momentum) in enumerate(zip(muon, momenta, strict=True)):
            times = data.rules.muon_interval * ((step + 1) % data.rules.muon_interval == 0)
            plain_muon_(weight, momentum, member, member.width if index else padded_inputs, times)
    outputs = model(data.table, np.arange(ROWS)).detach().T[None]
    return data.task.loss.predict(outputs.numpy())[0]


@pytest.mark.parametrize("problem", TASKS)
@pytest.mark.parametrize(("optimizer", "activation"), [("muon", "relu"), ("adamw", "silu")])
def test_each_member_of_a_mixed_pack_matches_the_same_mlp_trained_alone(
    problem, optimizer, activation
):
    data = make_data(TASKS[problem])
    members = [replace(m, optimizer=optimizer, activation=activation) for m in MIXED]
    trainer = PackTrainer(members, data)
    untrained = trainer.predict()
    trainer.train(STEPS)
    for member, before, after in zip(members, untrained, trainer.predict(), strict=True):
        np.testing.assert_allclose(after, train_alone(member, data), atol=2e-5)
        assert np.abs(after - before).max() > 5e-4


@pytest.mark.parametrize("activation", ["relu", "silu"])
def test_muon_and_dropout_at_intervals_match_the_same_mlp_trained_alone(activation):
    data = make_data(TASKS["binary"])
    data = replace(data, rules=replace(data.rules, muon_interval=2, dropout_interval=4))
    trainer = PackTrainer([replace(m, activation=activation) for m in MIXED], data)
    trainer.train(3)  # A pause within both intervals.
    trainer.release()
    trainer.train(STEPS)
    for member, own in zip(trainer.members, trainer.predict(), strict=True):
        np.testing.assert_allclose(own, train_alone(member, data), atol=2e-5)


@pytest.mark.parametrize("activation", ["relu", "silu"])
def test_numpy_predicts_what_the_pack_does(activation):
    data = make_data(TASKS["multiclass"])
    trainer = PackTrainer([replace(m, activation=activation, adamw_lr=0.05) for m in MIXED], data)
    trainer.train(STEPS)
    numeric = {name: x.numpy().T for name, x in zip(TRANSFORMS, data.table.numeric, strict=True)}
    inputs, shared = Inputs(numeric, *categories_and_contrasts(data.table)), {}
    for index, expected in enumerate(trainer.predict()):
        (saved,) = share_weight([trainer.snapshot(index)], 1)
        outputs = Network(saved.member, saved.parameters, data.layout)(inputs, shared)
        np.testing.assert_allclose(data.task.loss.predict(outputs), expected, atol=1e-5)


def test_folds_that_share_a_pack_train_as_they_would_alone():
    data, views = make_data(Task()), np.random.default_rng(1).normal(size=(2, ROWS, 1)).astype("f")
    y, folds = data.folds[0].target.values, []
    for train, held in [(np.arange(60), np.arange(60, ROWS)), (np.arange(30, ROWS), np.arange(30))]:
        target = Task().scaled_to(y[train]).encode(y[train], 1 + train / 50)
        folds.append(Fold(train, train[::-1], target, held, []))

    def predictions(which, members):
        table = data.table.with_views(views[which], np.array([1]))
        trainer = PackTrainer(members, replace(data, table=table, folds=folds[which]))
        trainer.train(STEPS)
        return trainer.predict()

    alone = [
        predictions(slice(k, k + 1), [replace(m, seed=m.seed + k) for m in MIXED]) for k in (0, 1)
    ]
    np.testing.assert_allclose(predictions(slice(2), MIXED), np.concatenate(alone, 2), atol=1e-4)


def test_a_snapshot_predicts_on_the_tasks_scale_and_ignores_what_its_fold_never_saw():
    data, every = make_data(Task()), np.arange(ROWS)
    y = 3 * data.folds[0].target.values + 5
    table = data.table.with_views(np.zeros((1, ROWS, 1), "f"), np.array([1]))
    fold = Fold(every, every, Task().scaled_to(y).encode(y, None), every, [1])
    trainer = PackTrainer(
        [replace(m, adamw_lr=0.05) for m in MIXED], replace(data, table=table, folds=[fold])
    )
    trainer.train(STEPS)
    numeric = {name: x.numpy().T for name, x in zip(TRANSFORMS, table.numeric, strict=True)}
    inputs = Inputs(numeric, *categories_and_contrasts(table))
    for index, expected in enumerate(trainer.predict()):
        (saved,) = share_weight([trainer.snapshot(index)], 1)
        outputs = Network(saved.member, saved.parameters, data.layout)(inputs, {})
        np.testing.assert_allclose(outputs, expected, atol=1e-4)
        assert abs(expected.mean() - y.mean()) < 2


def test_padding_stays_exactly_zero():
    trainer = PackTrainer(MIXED, make_data(TASKS["regression"]))
    trainer.train(STEPS)
    for index in range(len(MIXED)):
        for view in trainer.weights.of(slice(index, index + 1)).values():
            view.zero_()
    assert not trainer.weights.flat.any()


def test_regrouping_members_does_not_change_their_training():
    data = make_data(TASKS["multiclass"], averaging=0.5)
    whole = PackTrainer(MIXED, data)
    whole.train(10)
    part = PackTrainer(MIXED[1::2], data, 10, [whole.state(1), whole.state(3)])
    whole.train(17)
    part.train(17)
    np.testing.assert_allclose(part.predict(), whole.predict()[1::2], atol=1e-4)


def test_a_checkpoint_averages_the_weights_of_recent_steps():
    trainer, path = PackTrainer(MIXED[:1], make_data(Task(), averaging=0.5)), []
    for step in range(1, 41):
        trainer.train(step)
        path.append(trainer.weights["head.weight"].numpy().copy())
    saved, recent = trainer.snapshot(0).parameters["head.weight"], np.mean(path[20:], 0)
    assert np.linalg.norm(saved - recent) < 0.5 * np.linalg.norm(path[-1] - recent)


def test_bfloat16_training_follows_float32():
    predictions = []
    for has_bfloat16 in (False, True):
        trainer = PackTrainer(MIXED, make_data(TASKS["regression"], has_bfloat16))
        trainer.train(STEPS)
        predictions.append(trainer.predict())
    np.testing.assert_allclose(*predictions, atol=0.02)


@pytest.mark.parametrize("shape", [(20, 50), (50, 20), (321, 330), (330, 321)])
def test_three_newton_schulz_steps_bring_singular_values_near_one(shape):
    u, _, v = torch.linalg.svd(
        torch.randn(shape, generator=torch.Generator().manual_seed(0)), False
    )
    matrix = u * torch.logspace(0, -0.7, min(shape)) @ v
    values = torch.linalg.svdvals(orthogonalize(matrix[None], THREE_STEPS, torch.float32))
    assert values.min() > 0.68
    assert values.max() < 1.3


def test_large_matrices_get_the_same_steps_from_mirrored_products():
    matrix = torch.randn(2, 321, 340, generator=torch.Generator().manual_seed(0))
    x = matrix / matrix.norm(dim=(1, 2), keepdim=True)
    for a, b, c in FIVE_STEPS:
        x = a * x + (b * x @ x.mT + c * (x @ x.mT) @ (x @ x.mT)) @ x
    np.testing.assert_allclose(orthogonalize(matrix, FIVE_STEPS, torch.float32), x, atol=1e-5)


@pytest.mark.parametrize("n", [1, 2, 12, 97, 360])
def test_each_epoch_visits_every_row_once(n):
    rows = order(5, np.arange(n), 0, 3 * n)
    assert (np.sort(rows.reshape(3, n)) == np.arange(n)).all()
    assert (order(5, np.arange(n), n // 2, 2 * n) == rows[n // 2 : 2 * n]).all()


def test_folds_of_other_sizes_keep_their_own_orders_in_a_pack():
    sizes, seeds = [300_007, 7, 12], range(6)
    shuffles = torch.arange(300_007).flip(0).expand(3, -1)
    together = batch_rows(seeds, shuffles, sizes, 200_000, 200_100)
    for seed, n, rows in zip(seeds, sizes * 2, together, strict=True):
        np.testing.assert_array_equal(rows, order(seed, shuffles[0, :n].numpy(), 200_000, 200_100))
    assert len(together[0].unique()) == 100


def test_members_and_epochs_have_different_batch_orders():
    orders = np.vstack([order(s, np.arange(1000), 0, 3000).reshape(3, -1) for s in range(4)])
    assert len({frozenset(own[:50]) for own in orders}) == 12


def test_dropout_keeps_each_members_share_and_mean():
    masks = DropoutMasks([Member(dropout=0.4), Member(dropout=0.0)], 64, CPU, torch.float32)
    first, second = masks_at(masks, 1, 2)
    assert (first[0] == 0).float().mean() == pytest.approx(0.4, abs=0.02)
    assert first[0].mean() == pytest.approx(1, abs=0.03)
    assert (first[1] == 1).all()
    assert not torch.equal(first, second)
    assert not torch.equal(first, masks_at(masks, 2, 2)[0])


def test_padded_inputs_change_nothing(monkeypatch):
    def predictions():
        trainer = PackTrainer(MIXED, make_data(TASKS["regression"]))
        trainer.train(STEPS)
        return trainer.pack.stacking.padding, trainer.predict()

    _, plain = predictions()
    monkeypatch.setattr(pack, "Stacking", lambda *own: Stacking(*own[:2], 64))
    padding, padded = predictions()
    assert padding
    np.testing.assert_allclose(padded, plain, atol=1e-4)


def test_tables_of_other_sizes_are_evaluated_in_the_same_shapes(monkeypatch):
    # The library keeps a kernel for each shape that it has seen, so new ones would be a leak.
    data, sizes, forward = make_data(Task()), set(), Pack.forward
    monkeypatch.setattr(Pack, "forward", lambda *own: sizes.add(own[2]) or forward(*own))
    for n in (7, 50, 99):
        fold = data.folds[0]._replace(held=np.arange(n))
        assert PackTrainer(MIXED, replace(data, folds=[fold])).predict().shape == (5, 1, n)
    assert len(sizes) == 1
