"""How a pack stacks its members' parameters in one flat tensor."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from tabpack_core.base.blocks import BLOCKS, Block, Shapes
from tabpack_core.base.members import Member
from tabpack_core.base.network import member_shapes
from tabpack_core.base.table import Layout


class Stacking:
    """Where each parameter of a pack lies in a flat tensor.

    Members come deepest first, so those that have a layer are a prefix and the others skip it.
    Narrower members are padded with zeros. A padded unit sends and receives nothing, so its
    gradient is zero and it stays zero without a mask. The inputs are padded to a `multiple`.
    """

    def __init__(self, members: Sequence[Member], layout: Layout, multiple: int = 1) -> None:
        self.own_shapes = [member_shapes(member, layout) for member in members]
        depths = [member.depth for member in members]
        assert depths == sorted(depths, reverse=True)
        self.layer_sizes = [sum(depth > layer for depth in depths) for layer in range(depths[0])]

        padded: Shapes = {}
        for shapes in self.own_shapes:
            for name, shape in shapes.items():
                padded[name] = tuple(map(max, shape, padded.get(name, shape)))
        self.blocks: dict[Block, slice] = {}
        n_inputs = 0
        for block in BLOCKS:
            if f"{block.name}.weight" in padded:
                size = padded.pop(f"{block.name}.weight")[1]
                del padded[f"{block.name}.alpha"], padded[f"{block.name}.beta"]
                self.blocks[block] = slice(n_inputs, n_inputs + size)
                n_inputs += size
        self.padding = -n_inputs % multiple
        n_inputs += self.padding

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
        self, stacking: Stacking, device: torch.device | str, dtype: torch.dtype = torch.float32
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
        n_biases = (len(first) + n_hidden) * width
        self.biases = self.flat[self.n_layer_weights :][:n_biases].view(-1, width, 1)

    def of(self, networks: slice) -> dict[str, Tensor]:
        """Return views of the parameters of some networks that are alike, without padding."""
        return {
            name: self[name][(networks, *map(slice, shape))]
            for name, shape in self.stacking.own_shapes[networks.start].items()
        }

    def load_(self, networks: slice, values: Mapping[str, Any]) -> None:
        views = self.of(networks)
        for name, value in values.items():
            views[name].copy_(torch.as_tensor(value))
