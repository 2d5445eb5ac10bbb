"""The model pack: stacked MLPs of different shapes (section 3.3 of the paper).

The backward pass is written out. Autograd would cost more than the matmuls of a small member.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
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
# A card's fast matmuls need rows of whole 16 bytes.
_ALIGNMENT = 8
# A float has the sign of its bits, and among positive ones their order. So a ReLU can clamp the
# bits, which spares a CPU the conversions from and to bfloat16.
_BITS = {torch.bfloat16: torch.int16, torch.float32: torch.int32}


@dataclass
class Tape:
    """What a forward pass leaves for the backward pass."""

    masks: Tensor | None = None
    """Dropout's, of the shape of `sums`."""
    sums: Tensor = field(init=False)
    """[each layer's members, units, rows]. The backward pass turns them into their gradients."""
    embeddings: list[Any] = field(default_factory=list)
    inputs: list[Tensor] = field(default_factory=list)


class Pack:
    """Members that share an activation, deepest first. Activations are [members, units, rows]."""

    def __init__(
        self, members: Sequence[Member], layout: Layout, device: str, dtype: torch.dtype
    ) -> None:
        self.members = members
        self.stacking = Stacking(members, layout, 1 if device == "cpu" else _ALIGNMENT)
        self._blocks = [
            (EMBEDDINGS[block.name](layout, device), at, bool(block.shapes(members[0], layout)))
            for block, at in self.stacking.blocks.items()
        ]
        (activation,) = {member.activation for member in members}
        self.is_relu = activation == "relu"
        sizes = self.stacking.layer_sizes
        self._layers = [
            (slice(end - size, end), f"layer{layer}.weight", f"layer{layer}.bias")
            for layer, (size, end) in enumerate(zip(sizes, accumulate(sizes), strict=True))
        ]
        self.working = Parameters(self.stacking, device, dtype)
        self._source, self._bits = self.working, _BITS[dtype]
        self._zero = torch.zeros((), dtype=self._bits, device=device)
        self._scales = self._dropout_scales(device)

    def _dropout_scales(self, device: str) -> Tensor:
        """A ReLU passes dropout's scale on, so it can move from every unit to biases and head."""
        scales = Parameters(self.stacking, device)
        tail = scales.flat[scales.n_layer_weights :].fill_(1)
        if self.is_relu:
            own = [[[[1 - member.dropout, member.depth]]] for member in self.members]
            kept, depths = torch.tensor(own, dtype=torch.float32, device=device).unbind(3)
            for layer, size in enumerate(self.stacking.layer_sizes):
                scales[f"layer{layer}.bias"].mul_(kept[:size] ** layer)
            scales["head.weight"].div_(kept**depths)
        return tail.clone()

    def use(self, weights: Parameters, *, trains: bool = False) -> None:
        """Compute with `weights` from now on: fold the gates into the first layer, and cast.

        Scaling the weights is the same as scaling the inputs, and there are fewer of them.
        """
        self._source, working, first = weights, self.working, weights["layer0.weight"]
        tail = slice(weights.n_layer_weights, None)
        torch.mul(first, weights["alpha"], out=working["layer0.weight"])
        working.hidden.copy_(weights.hidden)
        torch.mul(weights.flat[tail], self._scales if trains else 1, out=working.flat[tail])
        shift = torch.baddbmm(weights["layer0.bias"], first, weights["beta"].mT)
        working["layer0.bias"].copy_(shift)

    def forward(self, batch: Batch, n_rows: int, tape: Tape | None = None) -> Tensor:
        """Return float32 outputs of shape [members, outputs, rows]."""
        weights = self.working
        count, width, n_inputs = weights["layer0.weight"].shape
        x, finished = weights.flat.new_empty(count, n_inputs, n_rows), []
        if padding := self.stacking.padding:
            x[:, -padding:].zero_()
        saved = [block.forward_(self._source, batch, x[:, at]) for block, at, _ in self._blocks]
        if tape:
            tape.embeddings, tape.sums = saved, x.new_empty(len(weights.biases), width, n_rows)
        for at, weight, bias in self._layers:
            if (size := at.stop - at.start) < len(x):
                finished.append(x[size:])
                x = x[:size]
            if tape:
                tape.inputs.append(x)
                sums = torch.baddbmm(weights[bias], weights[weight], x, out=tape.sums[at])
                x = self._activate(sums, None if tape.masks is None else tape.masks[at])
            else:  # On floats, so that the NaN of a member that has diverged shows.
                x = torch.baddbmm(weights[bias], weights[weight], x)
                x = x.relu_() if self.is_relu else x.mul_(x.sigmoid())
        if finished:
            x = torch.cat([x, *reversed(finished)])
        if tape:
            tape.inputs.append(x)
        return torch.add(torch.bmm(weights["head.weight"], x), self._source["head.bias"])

    def _activate(self, sums: Tensor, mask: Tensor | None) -> Tensor:
        if not self.is_relu:
            x = sums.sigmoid().mul_(sums)
            return x if mask is None else x.mul_(mask)
        sums.view(self._bits).clamp_(self._zero, None if mask is None else mask.view(self._bits))
        return sums

    def backward_(self, tape: Tape, d_outputs: Tensor, gradients: Parameters) -> None:
        """Write every parameter's gradient of the mean over the rows, given each row's outputs'.

        Those of the biases and the head are off by dropout's scale, which AdamW ignores. Each
        gradient first replaces its working weight, so that one cast serves all.
        """
        own, hidden = self.working, tape.inputs[-1]
        d_sum = torch.div(d_outputs, d_outputs.shape[2], out=hidden.new_empty(d_outputs.shape))
        d_hidden = torch.bmm(own["head.weight"].mT, d_sum)
        torch.bmm(d_sum, hidden.mT, out=own["head.weight"])
        torch.sum(d_sum, 2, keepdim=True, out=own["head.bias"])
        for layer, (at, weight, _) in reversed(list(enumerate(self._layers))):
            d_layer, d_sum = d_hidden[: at.stop - at.start], tape.sums[at]
            if self.is_relu:  # Dropout has zeroed the sums too.
                d_bits, bits = d_layer.view(self._bits), d_sum.view(self._bits)
                _ATEN.threshold_backward.grad_input(d_bits, bits, 0, grad_input=bits)
            else:
                d_layer = d_layer if tape.masks is None else d_layer.mul_(tape.masks[at])
                _ATEN.silu_backward.grad_input(d_layer, d_sum, grad_input=d_sum)
            if layer:
                torch.bmm(own[weight].mT, d_sum, out=d_layer)
                torch.bmm(d_sum, tape.inputs[layer].mT, out=own[weight])
        for (block, at, has_parameters), saved in zip(self._blocks, tape.embeddings, strict=True):
            if has_parameters:
                d_block = torch.bmm(own["layer0.weight"][..., at].contiguous().mT, d_sum)
                block.backward_(saved, d_block, own)
        torch.bmm(d_sum, tape.inputs[0].mT, out=own["layer0.weight"])
        torch.sum(tape.sums, 2, keepdim=True, out=own.biases)
        gradients.flat.copy_(own.flat)
        self._unfold_(gradients)

    def _unfold_(self, gradients: Parameters) -> None:
        """Split the gradient of the folded first layer among its weight and the gates."""
        first, alpha, beta = (self._source[name] for name in ("layer0.weight", "alpha", "beta"))
        d_first, d_bias = gradients["layer0.weight"], gradients["layer0.bias"]
        torch.sum(d_first * first, 1, keepdim=True, out=gradients["alpha"])
        torch.bmm(d_bias.mT, first, out=gradients["beta"])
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
        return torch.cat([self.forward(table.batch(p, p + offsets), p.shape[1]) for p in parts], 2)
