"""The model pack: stacked MLPs of different shapes (section 3.3 of the paper).

The backward pass is written out. Autograd would cost more than the matmuls of a small member.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from tabpack_core.base.members import Member
from tabpack_core.base.table import Layout
from tabpack_core.nn.batches import Batch, DeviceTable
from tabpack_core.nn.embeddings import EMBEDDINGS
from tabpack_core.nn.parameters import Parameters, Stacking

_ATEN = torch.ops.aten
# Values in one chunk of activations when predicting: on a CPU, what stays near the core.
_CPU_CHUNK, _ACCELERATOR_CHUNK = 2**19, 2**24
CHUNK_ROWS = 128


@dataclass
class Tape:
    """What a forward pass leaves for the backward pass."""

    dropout: Callable[[int, Tensor], Tensor] | None = None
    """Writes a layer's mask."""
    spare: Tensor | None = None
    """Of the shape of a layer's output. Buffers that are used again stay in cache."""
    embeddings: list[Any] = field(default_factory=list)
    inputs: list[Tensor] = field(default_factory=list)
    sums: list[Tensor] = field(default_factory=list)


class Pack:
    """Members that share an activation, deepest first. Activations are [members, units, rows]."""

    def __init__(
        self, members: Sequence[Member], layout: Layout, device: str, dtype: torch.dtype
    ) -> None:
        self.members = members
        self.stacking = Stacking(members, layout)
        self._blocks = [
            (EMBEDDINGS[block.name](layout, device), at, bool(block.shapes(members[0], layout)))
            for block, at in self.stacking.blocks.items()
        ]
        (activation,) = {member.activation for member in members}
        self._is_relu = activation == "relu"
        self._layers = [
            (size, f"layer{layer}.weight", f"layer{layer}.bias")
            for layer, size in enumerate(self.stacking.layer_sizes)
        ]
        self.working = Parameters(self.stacking, device, dtype)
        self._source = self.working

    def use(self, weights: Parameters) -> None:
        """Compute with `weights` from now on: fold the gates into the first layer, and cast.

        Scaling the weights is the same as scaling the inputs, and there are fewer of them.
        """
        self._source, working, first = weights, self.working, weights["layer0.weight"]
        working.flat[first.numel() :].copy_(weights.flat[first.numel() :])
        working["layer0.weight"].copy_(first * weights["alpha"])
        shift = (first * weights["beta"]).sum(2, keepdim=True)
        working["layer0.bias"].copy_(shift.add_(weights["layer0.bias"]))

    def forward(self, batch: Batch, n_rows: int, tape: Tape | None = None) -> Tensor:
        """Return float32 outputs of shape [members, outputs, rows]."""
        tape, weights = tape or Tape(), self.working
        count, _, n_inputs = weights["layer0.weight"].shape
        x = weights.flat.new_empty(count, n_inputs, n_rows)
        for block, at, _ in self._blocks:
            tape.embeddings.append(block.forward_(self._source, batch, x[:, at]))
        finished = []
        for layer, (size, weight, bias) in enumerate(self._layers):
            if size < len(x):
                finished.append(x[size:])
                x = x[:size]
            tape.inputs.append(x)
            tape.sums.append(sums := torch.baddbmm(weights[bias], weights[weight], x))
            x = sums.relu_() if self._is_relu else sums.sigmoid().mul_(sums)
            if tape.dropout:
                tape.spare = x.new_empty(x.shape) if tape.spare is None else tape.spare
                x.mul_(tape.dropout(layer, tape.spare[:size]))
        if finished:
            x = torch.cat([x, *reversed(finished)])
        tape.inputs.append(x)
        return torch.bmm(weights["head.weight"], x).float().add_(self._source["head.bias"])

    def backward_(self, tape: Tape, d_outputs: Tensor, gradients: Parameters) -> None:
        """Write every parameter's gradient, given the gradient of the outputs."""
        weights = self.working
        torch.sum(d_outputs, 2, keepdim=True, out=gradients["head.bias"])
        d_sum = d_outputs.to(weights.flat.dtype)
        gradients["head.weight"].copy_(torch.bmm(d_sum, tape.inputs[-1].mT))
        d_hidden = torch.bmm(weights["head.weight"].mT, d_sum, out=tape.spare)
        for layer, (size, weight, bias) in reversed(list(enumerate(self._layers))):
            d_layer = d_hidden[:size]
            sums = tape.sums[layer]
            if self._is_relu:
                # Dropout has zeroed the sums too. Its scale would multiply whole gradients, and
                # both optimizers ignore that.
                d_sum = _ATEN.threshold_backward.grad_input(d_layer, sums, 0, grad_input=sums)
            else:
                if tape.dropout:
                    d_layer.mul_(tape.dropout(layer, sums.new_empty(sums.shape)))
                d_sum = _ATEN.silu_backward.grad_input(d_layer, sums, grad_input=sums)
            gradients[bias].copy_(d_sum.sum(2, keepdim=True))
            gradients[weight].copy_(torch.bmm(d_sum, tape.inputs[layer].mT))
            if layer:
                torch.bmm(weights[weight].mT, d_sum, out=d_layer)
        for (block, at, has_parameters), saved in zip(self._blocks, tape.embeddings, strict=True):
            if has_parameters:
                d_block = torch.bmm(weights["layer0.weight"][..., at].contiguous().mT, d_sum)
                block.backward_(saved, d_block, gradients)
        self._unfold_(gradients)

    def _unfold_(self, gradients: Parameters) -> None:
        """Split the gradient of the folded first layer among its weight and the gates."""
        first, alpha, beta = (self._source[name] for name in ("layer0.weight", "alpha", "beta"))
        d_first, d_bias = gradients["layer0.weight"], gradients["layer0.bias"]
        torch.sum(d_first * first, 1, keepdim=True, out=gradients["alpha"])
        torch.sum(d_bias * first, 1, keepdim=True, out=gradients["beta"])
        d_first.mul_(alpha).addcmul_(d_bias, beta)

    def outputs(self, table: DeviceTable, rows: Tensor, offsets: Tensor) -> Tensor:
        """Return the outputs for many `rows`, computed a chunk at a time."""
        count, width, n_inputs = self.working["layer0.weight"].shape
        values = _CPU_CHUNK if rows.is_cpu else _ACCELERATOR_CHUNK
        # A power of two, so that fits of other sizes use the same kernels.
        size = (
            CHUNK_ROWS << (values // (count * max(width, n_inputs) * 2 * CHUNK_ROWS)).bit_length()
        )
        parts = rows.split(size, 1)
        return torch.cat([self.forward(table.batch(p, offsets), p.shape[1]) for p in parts], 2)
