"""Training the blocks of a member's input, which `base.blocks` defines."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from tabpack_core.base.blocks import STEP_GAIN
from tabpack_core.base.table import Layout
from tabpack_core.nn.batches import Batch, gather

Tensors = Mapping[str, Tensor]
# These add in whichever order their threads arrive, which only whole numbers do not show.
UNORDERED_DEVICES, _FIXED_POINT = {"cuda", "meta"}, 2.0**44


class Embedding(ABC):
    """One block of inputs for a whole pack. Its parameters carry a leading member dimension."""

    def __init__(self, layout: Layout, device: str) -> None:
        self._slot_starts = torch.from_numpy(layout.slot_starts - 1).to(device)
        self._level_starts = torch.from_numpy(layout.level_starts).to(device)

    @abstractmethod
    def forward_(self, parameters: Tensors, batch: Batch, out: Tensor) -> Any:
        """Write the block to `out` [members, inputs, rows], and return what `backward_` needs."""

    def backward_(self, saved: Any, d_out: Tensor, gradients: Tensors) -> None:
        """Write the gradients of the block's own parameters, if it has any."""
        raise NotImplementedError


class Numeric(Embedding):
    def forward_(self, parameters: Tensors, batch: Batch, out: Tensor) -> None:
        out.copy_(batch.numeric)


class Periodic(Embedding):
    def forward_(self, parameters: Tensors, batch: Batch, out: Tensor) -> tuple[Tensor, Tensor]:
        x = batch.numeric[:, None]
        # Whole turns go in float32: in half precision a large phase keeps none of its fraction.
        turns = (parameters["periodic.frequency"] * x).add_(parameters["periodic.bias"])
        phase = turns
        if out.dtype != turns.dtype:
            turns.frac_()
            phase = out.new_empty(turns.shape)
        torch.mul(turns, math.tau, out=phase)
        torch.cos(phase.flatten(1, 2), out=out)
        return x, phase

    def backward_(self, saved: tuple[Tensor, Tensor], d_out: Tensor, gradients: Tensors) -> None:
        x, phase = saved
        d_phase = phase.sin_().mul_(d_out.view_as(phase))
        _sum_rows_(
            d_phase, x, -math.tau, gradients["periodic.frequency"], gradients["periodic.bias"]
        )


class Steps(Embedding):
    def forward_(self, parameters: Tensors, batch: Batch, out: Tensor) -> tuple[Tensor, Tensor]:
        x = batch.numeric[:, None]
        # In float32: near a sharp threshold, two large terms cancel.
        sums = (parameters["steps.slope"] * x).add_(parameters["steps.bias"])
        steps = sums if out.dtype == sums.dtype else out.new_empty(sums.shape)
        torch.mul(sums, STEP_GAIN, out=steps).tanh_()
        out.copy_(steps.flatten(1, 2))
        return x, steps

    def backward_(self, saved: tuple[Tensor, Tensor], d_out: Tensor, gradients: Tensors) -> None:
        x, steps = saved
        d_sums = torch.ops.aten.tanh_backward.grad_input(
            d_out.view_as(steps), steps, grad_input=steps
        )
        _sum_rows_(d_sums, x, STEP_GAIN, gradients["steps.slope"], gradients["steps.bias"])


def _sum_rows_(d_sums: Tensor, x: Tensor, gain: float, d_factor: Tensor, d_bias: Tensor) -> None:
    """Write the gradients of `gain * (factor * x + bias)`."""
    torch.sum(d_sums, 3, keepdim=True, out=d_bias).mul_(gain)
    torch.sum(d_sums.mul_(x.to(d_sums.dtype)), 3, keepdim=True, out=d_factor).mul_(gain)


class Contrasts(Embedding):
    def forward_(self, parameters: Tensors, batch: Batch, out: Tensor) -> None:
        table, rows = batch.contrasts
        out.copy_(gather(table, rows)[:, : out.shape[1]])


class OneHot(Embedding):
    def forward_(self, parameters: Tensors, batch: Batch, out: Tensor) -> None:
        shape = (len(out), -1, -1)
        index = (batch.slots.clamp(min=1) + self._slot_starts).expand(shape)
        out.zero_().scatter_(1, index, batch.slots.clamp(max=1).to(out.dtype).expand(shape))


class Levels(Embedding):
    def forward_(self, parameters: Tensors, batch: Batch, out: Tensor) -> Tensor:
        vectors = parameters["levels.vectors"]
        index = (
            (batch.levels + self._level_starts).flatten(1)[:, None].expand(*vectors.shape[:2], -1)
        )
        out.copy_(vectors.gather(2, index).view_as(out))
        return index

    def backward_(self, saved: Tensor, d_out: Tensor, gradients: Tensors) -> None:
        out, values = gradients["levels.vectors"], d_out.float().view_as(saved)
        if out.device.type not in UNORDERED_DEVICES:
            out.copy_(values.new_empty(out.shape).zero_().scatter_add_(2, saved, values))
            return
        sums = out.new_empty(out.shape, dtype=torch.int64).zero_()
        out.copy_(sums.scatter_add_(2, saved, (values * _FIXED_POINT).long())).div_(_FIXED_POINT)


EMBEDDINGS: dict[str, type[Embedding]] = {
    "numeric": Numeric,
    "periodic": Periodic,
    "steps": Steps,
    "contrasts": Contrasts,
    "one_hot": OneHot,
    "levels": Levels,
}
