"""Trained MLPs: the names and shapes of their parameters, and their forward pass in NumPy."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit

from tabpack_core.base.arrays import multiply
from tabpack_core.base.blocks import Shapes, input_blocks
from tabpack_core.base.losses import Loss
from tabpack_core.base.members import Member
from tabpack_core.base.table import Arrays, Inputs, Layout


@dataclass(frozen=True)
class Selected:
    """A member's float32 parameters after `step` steps, and its weight in the ensemble."""

    member: Member
    step: int
    weight: float
    parameters: Arrays


@dataclass(frozen=True)
class Checkpoint:
    """A member after `step` steps."""

    member: Member
    step: int
    _fetch: Callable[[], Arrays]

    @cached_property
    def parameters(self) -> Arrays:
        """Each has one entry for each fold."""
        return self._fetch()


def share_weight(checkpoints: Sequence[Checkpoint], weight: float) -> list[Selected]:
    """Return all of the checkpoints' networks, with equal shares of `weight`."""
    networks = [
        (item, dict(zip(item.parameters, values, strict=True)))
        for item in checkpoints
        for values in zip(*item.parameters.values(), strict=True)
    ]
    return [Selected(item.member, item.step, weight / len(networks), own) for item, own in networks]


def to_half(parameters: Arrays) -> Arrays:
    """Return in float16 the layers' weights, which are most of a network, where they fit in it."""
    # Not the head's, whose scale can be anything.
    names = [name for name in parameters if name.endswith(".weight") and name != "head.weight"]
    return {n: parameters[n].astype(np.float16) for n in names if abs(parameters[n]).max() < 6e4}


def member_shapes(member: Member, layout: Layout) -> Shapes:
    """Name and size one member's parameters. The first layer's weight is split by input block."""
    width = member.width
    shapes: Shapes = {"head.weight": (layout.n_outputs, width), "head.bias": (layout.n_outputs, 1)}
    for block, size in input_blocks(member, layout).items():
        shapes[f"{block.name}.weight"] = (width, size)
        shapes[f"{block.name}.alpha"] = shapes[f"{block.name}.beta"] = (1, size)
        shapes |= block.shapes(member, layout)
    for layer in range(member.depth):
        shapes[f"layer{layer}.bias"] = (width, 1)
        if layer:
            shapes[f"layer{layer}.weight"] = (width, width)
    return shapes


def initial_parameters(member: Member, layout: Layout, fan_in: int) -> Arrays:
    """Draw what does not start at zero, from the member's own seed: its pack has no say."""
    rng = np.random.default_rng(member.seed)
    shapes = member_shapes(member, layout)

    def uniform(name: str, inputs: int) -> Arrays:
        return {name: (2 * rng.random(shapes[name], np.float32) - 1) / math.sqrt(inputs)}

    values = uniform("layer0.bias", fan_in)
    for block, size in input_blocks(member, layout).items():
        values |= uniform(f"{block.name}.weight", fan_in) | block.initial(member, layout, rng)
        values[f"{block.name}.alpha"] = np.full((1, size), block.gate(member)[0])
    for layer in [*(f"layer{i}" for i in range(1, member.depth)), "head"]:
        values |= uniform(f"{layer}.weight", member.width) | uniform(f"{layer}.bias", member.width)
    return {name: value.astype(np.float32, copy=False) for name, value in values.items()}


class Network:
    """Predicts in float32, so that a row's prediction does not depend on the rows around it."""

    def __init__(self, member: Member, own: Arrays, layout: Layout) -> None:
        self._member, self._own, self._layout = member, own, layout
        self._blocks = list(input_blocks(member, layout))
        first, alpha, beta = (
            np.hstack([own[f"{block.name}.{part}"] for block in self._blocks])
            for part in ("weight", "alpha", "beta")
        )
        # Scaling the first layer's weights is the same as gating its inputs.
        layers = [(first * alpha, own["layer0.bias"] + (first * beta).sum(1, keepdims=True))]
        layers += [(own[f"layer{i}.weight"], own[f"layer{i}.bias"]) for i in range(1, member.depth)]
        self._layers = [(weight.T.copy(), bias[:, 0]) for weight, bias in layers]
        self._zeros = np.zeros(member.width, np.float32)

    def __call__(self, inputs: Inputs, shared: Arrays) -> np.ndarray:
        """Return [outputs, rows]. `shared` keeps the blocks that other networks can use again."""
        blocks, name = [], self._member.numeric_transform
        if inputs.shown is not None and not self._member.holds:
            inputs = inputs._replace(numeric={name: inputs.numeric[name] * inputs.shown})
        for block in self._blocks:
            if block.name not in shared or not block.is_shared:
                shared[block.name] = block.apply(self._member, self._layout, self._own, inputs)
            blocks.append(shared[block.name])
        x = np.concatenate(blocks).T
        for weight, bias in self._layers:
            x = multiply(x, weight)
            x += bias
            if self._member.activation == "silu":
                x *= expit(x)
            else:  # NumPy's maximum is several times slower against a scalar.
                x = np.maximum(x, self._zeros, out=x)
        return multiply(x, self._own["head.weight"].T).T + self._own["head.bias"]


class Blend:
    """The weighted mean of some networks' predictions."""

    def __init__(self, selected: Sequence[Selected], layout: Layout, loss: Loss) -> None:
        self.transforms = sorted({item.member.numeric_transform for item in selected})
        self._networks = [Network(item.member, item.parameters, layout) for item in selected]
        self._weights = np.array([[[item.weight]] for item in selected], np.float32)
        self._loss = loss
        widest = max(max(value.shape) for item in selected for value in item.parameters.values())
        self.piece_rows = 2**17 // min(widest, 1024)
        """The activations of so many rows stay near the core."""

    def __call__(self, inputs: Inputs) -> np.ndarray:
        """Return [outputs, rows], on the scale of the encoded target."""
        shared: Arrays = {}
        outputs = np.concatenate([network(inputs, shared) for network in self._networks])
        each = self._loss.predict(outputs.reshape(len(self._networks), self._loss.n_outputs, -1))
        return np.sum(each * self._weights, 0, keepdims=True).reshape(self._loss.n_outputs, -1)
