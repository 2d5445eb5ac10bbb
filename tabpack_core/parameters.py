"""A member's parameters, and how a pack stacks them in one flat tensor."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from tabpack_core.embeddings import EMBEDDINGS, Embedding, Tensors
from tabpack_core.members import Member
from tabpack_core.table import Layout

Shapes = dict[str, tuple[int, ...]]


def input_blocks(member: Member, layout: Layout) -> dict[type[Embedding], int]:
    """Return the size of each block of inputs that `member` has."""
    return {block: size for block in EMBEDDINGS if (size := block.size(member, layout))}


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


def initial_parameters(member: Member, layout: Layout, fan_in: int) -> dict[str, Tensor]:
    """Draw what does not start at zero, from the member's own seed: its pack has no say."""
    rng = np.random.default_rng(member.seed)
    shapes = member_shapes(member, layout)

    def uniform(name: str, inputs: int) -> dict[str, np.ndarray]:
        return {name: (2 * rng.random(shapes[name], np.float32) - 1) / math.sqrt(inputs)}

    values = uniform("layer0.bias", fan_in)
    for block, size in input_blocks(member, layout).items():
        values |= uniform(f"{block.name}.weight", fan_in) | block.initial(member, layout, rng)
        values[f"{block.name}.alpha"] = np.full((1, size), block.gate(member)[0])
    for layer in [*(f"layer{i}" for i in range(1, member.depth)), "head"]:
        values |= uniform(f"{layer}.weight", member.width) | uniform(f"{layer}.bias", member.width)
    return {name: torch.from_numpy(value).float() for name, value in values.items()}


class Stacking:
    """Where each parameter of a pack lies in a flat tensor.

    Members come deepest first, so those that have a layer are a prefix and the others skip it.
    Narrower members are padded with zeros. A padded unit sends and receives nothing, so its
    gradient is zero and it stays zero without a mask.
    """

    def __init__(self, members: Sequence[Member], layout: Layout) -> None:
        self.own_shapes = [member_shapes(member, layout) for member in members]
        depths = [member.depth for member in members]
        assert depths == sorted(depths, reverse=True)
        self.layer_sizes = [sum(depth > layer for depth in depths) for layer in range(depths[0])]

        padded: Shapes = {}
        for shapes in self.own_shapes:
            for name, shape in shapes.items():
                padded[name] = tuple(map(max, shape, padded.get(name, shape)))
        self.blocks: dict[type[Embedding], slice] = {}
        n_inputs = 0
        for block in EMBEDDINGS:
            if f"{block.name}.weight" in padded:
                size = padded.pop(f"{block.name}.weight")[1]
                del padded[f"{block.name}.alpha"], padded[f"{block.name}.beta"]
                self.blocks[block] = slice(n_inputs, n_inputs + size)
                n_inputs += size

        # The layers' weights come first and side by side, so that Muon takes them as two stacks.
        count, width = len(members), max(member.width for member in members)
        self.shapes: Shapes = {}
        for part, inner in [("weight", width), ("bias", 1)]:
            for layer, size in enumerate(self.layer_sizes):
                self.shapes[f"layer{layer}.{part}"] = (size, width, inner)
        self.shapes["layer0.weight"] = (count, width, n_inputs)
        self.shapes["alpha"] = self.shapes["beta"] = (count, 1, n_inputs)
        self.shapes |= {k: (count, *shape) for k, shape in padded.items() if k not in self.shapes}
        self.size = sum(map(math.prod, self.shapes.values()))


class Parameters(dict[str, Tensor]):
    """Named views of one flat tensor: a pack's weights, or anything that has their shapes."""

    def __init__(
        self, stacking: Stacking, device: torch.device, dtype: torch.dtype = torch.float32
    ) -> None:
        self.stacking = stacking
        self.flat = torch.zeros(stacking.size, device=device, dtype=dtype)
        pieces = self.flat.split([math.prod(shape) for shape in stacking.shapes.values()])
        for (name, shape), piece in zip(stacking.shapes.items(), pieces, strict=True):
            self[name] = piece.view(shape)
        first = self["layer0.weight"]
        for block, inputs in stacking.blocks.items():
            self[f"{block.name}.weight"] = first[..., inputs]
            self[f"{block.name}.alpha"] = self["alpha"][..., inputs]
            self[f"{block.name}.beta"] = self["beta"][..., inputs]
        width, n_hidden = first.shape[1], sum(stacking.layer_sizes[1:])
        self.n_layer_weights = first.numel() + n_hidden * width**2
        self.hidden = self.flat[first.numel() : self.n_layer_weights].view(n_hidden, width, width)

    def of(self, index: int) -> dict[str, Tensor]:
        """Return views of one member's parameters, without padding."""
        return {
            name: self[name][index][tuple(slice(size) for size in shape)]
            for name, shape in self.stacking.own_shapes[index].items()
        }

    def load_(self, index: int, values: Tensors) -> None:
        views = self.of(index)
        for name, value in values.items():
            views[name].copy_(value)
