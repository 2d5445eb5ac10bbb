"""The blocks of a member's input. A new kind is a class here, listed in `EMBEDDINGS`.

The first layer sees `alpha * block + beta`, with an `alpha` and a `beta` for each input. Padding
a block appends inputs, so a member's own inputs and parameters are always the leading ones.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from scipy.special import ndtr, ndtri
from torch import Tensor

from tabpack_core.members import Member
from tabpack_core.table import Batch, Layout

Tensors = Mapping[str, Tensor]


class Embedding(ABC):
    """One block of inputs for a whole pack. Its parameters carry a leading member dimension."""

    name: str
    nanoseconds = 0.3
    """What one input of one row costs a core, for the plan."""

    def __init__(self, layout: Layout, device: torch.device) -> None:
        self.layout = layout
        self.device = device

    @staticmethod
    @abstractmethod
    def size(member: Member, layout: Layout) -> int:
        """Return the number of inputs that this block gives to `member`."""

    @staticmethod
    def gate(member: Member) -> tuple[float, bool]:
        """Return where `alpha` starts, and whether `alpha` and `beta` are learned."""
        return float(member.gates != "closed"), member.gates != "embedded"

    @staticmethod
    def shapes(member: Member, layout: Layout) -> dict[str, tuple[int, ...]]:
        """Return the block's own parameters. Those named "...bias" are not decayed."""
        return {}

    @staticmethod
    def initial(member: Member, layout: Layout, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Return the parameters that do not start at zero."""
        return {}

    @abstractmethod
    def forward_(self, parameters: Tensors, batch: Batch, out: Tensor) -> Any:
        """Write the block to `out` [members, inputs, rows], and return what `backward_` needs."""

    def backward_(self, saved: Any, d_out: Tensor, gradients: Tensors) -> None:
        """Write the gradients of the block's own parameters, if it has any."""
        raise NotImplementedError


class Numeric(Embedding):
    """The transformed numbers themselves: the linear part of the periodic embedding."""

    name = "numeric"

    @staticmethod
    def size(member: Member, layout: Layout) -> int:
        return layout.n_numeric

    @staticmethod
    def gate(member: Member) -> tuple[float, bool]:
        is_embedded = member.d_embedding > 0 and member.gates == "embedded"
        return (0.0, True) if is_embedded else Embedding.gate(member)

    def forward_(self, parameters: Tensors, batch: Batch, out: Tensor) -> None:
        out.copy_(batch.numeric)


class Periodic(Embedding):
    """`cos(2π(w·x + b))`, for `d_embedding - 1` learned frequencies of each numeric column."""

    name = "periodic"
    nanoseconds = 1.0

    @staticmethod
    def size(member: Member, layout: Layout) -> int:
        return max(member.d_embedding - 1, 0) * layout.n_numeric

    @staticmethod
    def gate(member: Member) -> tuple[float, bool]:
        return 0.0, True

    @staticmethod
    def shapes(member: Member, layout: Layout) -> dict[str, tuple[int, ...]]:
        shape = (member.d_embedding - 1, layout.n_numeric, 1)
        return {"periodic.frequency": shape, "periodic.bias": shape}

    @staticmethod
    def initial(member: Member, layout: Layout, rng: np.random.Generator) -> dict[str, np.ndarray]:
        shape = Periodic.shapes(member, layout)["periodic.frequency"]
        truncated_normal = ndtri(rng.uniform(ndtr(-3), ndtr(3), shape))
        return {"periodic.frequency": member.sigma * truncated_normal}

    def forward_(self, parameters: Tensors, batch: Batch, out: Tensor) -> tuple[Tensor, Tensor]:
        x = batch.numeric[:, None]
        # Whole turns go in float32: in half precision a large phase keeps none of its fraction.
        turns = (parameters["periodic.frequency"] * x).add_(parameters["periodic.bias"])
        if out.dtype != turns.dtype:
            turns = turns.frac_().to(out.dtype)
        phase = turns.mul_(math.tau)
        torch.cos(phase.flatten(1, 2), out=out)
        return x, phase

    def backward_(self, saved: tuple[Tensor, Tensor], d_out: Tensor, gradients: Tensors) -> None:
        x, phase = saved
        d_phase = phase.sin_().mul_(d_out.view_as(phase))
        gradients["periodic.bias"].copy_(d_phase.sum(3, keepdim=True)).mul_(-math.tau)
        d_frequency = d_phase.mul_(x.to(phase.dtype)).sum(3, keepdim=True)
        gradients["periodic.frequency"].copy_(d_frequency).mul_(-math.tau)


class OneHot(Embedding):
    """Categories, two-valued columns and missing flags. Only a batch is ever dense."""

    name = "one_hot"

    def __init__(self, layout: Layout, device: torch.device) -> None:
        super().__init__(layout, device)
        self._starts = _starts(layout.slot_counts, device) - 1

    @staticmethod
    def size(member: Member, layout: Layout) -> int:
        # A table with no usable column still needs one input, which stays zero.
        return sum(layout.slot_counts) or int(layout.n_numeric == 0)

    def forward_(self, parameters: Tensors, batch: Batch, out: Tensor) -> None:
        out.zero_()
        if self.layout.slot_counts:
            shape = (len(out), -1, -1)
            index = (batch.slots.clamp(min=1) + self._starts).expand(shape)
            out.scatter_(1, index, batch.slots.clamp(max=1).to(out.dtype).expand(shape))


class Levels(Embedding):
    """A learned vector of size `d_level` for each level of the columns that have many."""

    name = "levels"

    def __init__(self, layout: Layout, device: torch.device) -> None:
        super().__init__(layout, device)
        self._starts = _starts(layout.level_counts, device)

    @staticmethod
    def size(member: Member, layout: Layout) -> int:
        return member.d_level * len(layout.level_counts)

    @staticmethod
    def gate(member: Member) -> tuple[float, bool]:
        return 1.0, member.gates != "embedded"

    @staticmethod
    def shapes(member: Member, layout: Layout) -> dict[str, tuple[int, ...]]:
        return {"levels.vectors": (member.d_level, sum(layout.level_counts))}

    def forward_(self, parameters: Tensors, batch: Batch, out: Tensor) -> Tensor:
        vectors = parameters["levels.vectors"]
        index = (batch.levels + self._starts).flatten(1)[:, None].expand(*vectors.shape[:2], -1)
        out.copy_(vectors.gather(2, index).view_as(out))
        return index

    def backward_(self, saved: Tensor, d_out: Tensor, gradients: Tensors) -> None:
        gradients["levels.vectors"].zero_().scatter_add_(2, saved, d_out.float().view_as(saved))


EMBEDDINGS: tuple[type[Embedding], ...] = (Numeric, Periodic, OneHot, Levels)


def _starts(counts: tuple[int, ...], device: torch.device) -> Tensor:
    starts = list(accumulate(counts, initial=0))[:-1]
    return torch.tensor(starts, dtype=torch.int64, device=device)[:, None]
