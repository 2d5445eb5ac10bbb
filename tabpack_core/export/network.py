"""A member's forward pass in ONNX. Tensors are float32 [rows, units].

Members are written one by one, not packed: a runtime's plain matmul with constant weights is its
fastest, and a node costs it far less than a call costs torch.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tabpack_core.embeddings import Embedding, Levels, Numeric, OneHot, Periodic
from tabpack_core.encoding import Arrays
from tabpack_core.export.encoding import Encoded
from tabpack_core.export.graph import FLOAT, Graph, Value, find_exporter
from tabpack_core.members import Member
from tabpack_core.parameters import input_blocks
from tabpack_core.table import Layout


@dataclass(frozen=True)
class Network:
    """Writes members that read `table`. Their `weights` have the gates folded in."""

    graph: Graph
    table: Encoded
    layout: Layout

    def forward(self, member: Member, weights: Arrays) -> Value:
        """Return the member's [rows, outputs]."""
        graph, blocks = self.graph, input_blocks(member, self.layout)
        activate = find_exporter(ACTIVATIONS, member.activation, "activation")
        inputs = [find_exporter(BLOCKS, b, "embedding")(self, member, weights) for b in blocks]
        first = np.hstack([weights[f"{block.name}.weight"] for block in blocks])
        weights = weights | {"layer0.weight": first}

        def linear(x: Value, name: str) -> Value:
            return graph("Gemm", x, weights[f"{name}.weight"].T, weights[f"{name}.bias"][:, 0])

        x = graph("Concat", *inputs, axis=1)
        for layer in range(member.depth):
            x = activate(graph, linear(x, f"layer{layer}"))
        return linear(x, "head")

    def numeric(self, member: Member, weights: Arrays) -> Value:
        return self.table.numeric[member.numeric_transform]

    def periodic(self, member: Member, weights: Arrays) -> Value:
        graph, frequency = self.graph, weights["periodic.frequency"]
        x = graph("Tile", self.numeric(member, weights), [1, len(frequency)])
        # In torch's order of operations, or a large phase would round differently.
        turns = graph("Add", graph("Mul", x, frequency.ravel()), weights["periodic.bias"].ravel())
        return graph("Cos", graph("Mul", turns, np.float32(math.tau)))

    def one_hot(self, member: Member, weights: Arrays) -> Value:
        return self._one_hot

    @cached_property
    def _one_hot(self) -> Value:
        graph, counts = self.graph, self.layout.slot_counts
        if not counts:  # No usable column: one input that stays zero.
            shape = graph("Concat", graph("Shape", graph.input_names[0]), [1], axis=0)
            return graph("Expand", np.float32(0), shape)
        slots = graph("Gather", self.table.slots, np.repeat(range(len(counts)), counts), axis=1)
        numbers = np.concatenate([np.arange(1, count + 1) for count in counts])
        return graph("Cast", graph("Equal", slots, numbers), to=FLOAT)

    def levels(self, member: Member, weights: Arrays) -> Value:
        graph = self.graph
        index = graph("Add", self.table.levels, np.cumsum([0, *self.layout.level_counts[:-1]]))
        vectors = graph("Gather", weights["levels.vectors"].T, index)
        return graph("Flatten", graph("Transpose", vectors, perm=[0, 2, 1]))


BLOCKS: dict[type[Embedding], Callable[[Network, Member, Arrays], Value]] = {
    Numeric: Network.numeric,
    Periodic: Network.periodic,
    OneHot: Network.one_hot,
    Levels: Network.levels,
}
ACTIVATIONS: dict[str, Callable[[Graph, Value], Value]] = {
    "relu": lambda graph, x: graph("Relu", x),
    "silu": lambda graph, x: graph("Mul", x, graph("Sigmoid", x)),
}
