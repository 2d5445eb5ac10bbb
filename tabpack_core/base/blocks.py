"""The blocks of a member's input. Each has a twin in `nn.embeddings` that trains it.

The first layer sees `alpha * block + beta`, with an `alpha` and a `beta` for each input. Padding
a block appends inputs, so a member's own inputs and parameters are always the leading ones.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
from scipy.special import ndtr, ndtri

from tabpack_core.base.arrays import take
from tabpack_core.base.members import Member
from tabpack_core.base.table import Arrays, Inputs, Layout

Shapes = dict[str, tuple[int, ...]]
# Makes a threshold move about as fast as a cosine does, at the same learning rate.
STEP_GAIN = 4.0


class Block(ABC):
    """One kind of input: its size, its parameters and its value."""

    name: str
    nanoseconds = 0.3
    """What one input of one row costs a core, for the plan."""
    is_shared = False
    """Whether its value is the same for all members."""

    @abstractmethod
    def size(self, member: Member, layout: Layout) -> int:
        """Return the number of inputs that this block gives to `member`."""

    def gate(self, member: Member) -> tuple[float, bool]:
        """Return where `alpha` starts, and whether `alpha` and `beta` are learned."""
        return float(member.gates != "closed"), member.gates != "embedded"

    def shapes(self, member: Member, layout: Layout) -> Shapes:
        """Return the block's own parameters. Those named "...bias" are not decayed."""
        return {}

    def initial(self, member: Member, layout: Layout, rng: np.random.Generator) -> Arrays:
        """Return the parameters that do not start at zero."""
        return {}

    def ignore_(self, own: Arrays, numeric: Sequence[int]) -> None:
        """Change a network's `own` parameters so that it takes those numeric inputs for zero."""
        return

    @abstractmethod
    def apply(self, member: Member, layout: Layout, own: Arrays, x: Inputs) -> np.ndarray:
        """Return the float32 [inputs, rows], given the member's `own` parameters."""


class Numeric(Block):
    """The transformed numbers themselves: the linear part of the periodic embedding."""

    name = "numeric"

    def size(self, member: Member, layout: Layout) -> int:
        return layout.n_numeric

    def gate(self, member: Member) -> tuple[float, bool]:
        is_embedded = member.d_embedding > 0 and member.gates == "embedded"
        return (0.0, True) if is_embedded else super().gate(member)

    def ignore_(self, own: Arrays, numeric: Sequence[int]) -> None:
        own["numeric.alpha"][:, numeric] = 0

    def apply(self, member: Member, layout: Layout, own: Arrays, x: Inputs) -> np.ndarray:
        return x.numeric[member.numeric_transform]


class _Embedded(Block):
    """`d_embedding - 1` functions of `w·x + b` for each numeric column. `factor` names `w`."""

    factor: str
    is_sharp: bool
    nanoseconds = 1.0

    def size(self, member: Member, layout: Layout) -> int:
        is_used = bool(member.sharpness) == self.is_sharp
        return max(member.d_embedding - 1, 0) * layout.n_numeric * is_used

    def gate(self, member: Member) -> tuple[float, bool]:
        return 0.0, True

    def shapes(self, member: Member, layout: Layout) -> Shapes:
        shape = (member.d_embedding - 1, layout.n_numeric, 1)
        return {self.factor: shape, f"{self.name}.bias": shape}

    def ignore_(self, own: Arrays, numeric: Sequence[int]) -> None:
        own[self.factor][:, numeric] = 0


class Periodic(_Embedded):
    """`cos(2π(w·x + b))`, with learned frequencies."""

    name, factor, is_sharp = "periodic", "periodic.frequency", False

    def initial(self, member: Member, layout: Layout, rng: np.random.Generator) -> Arrays:
        shape = self.shapes(member, layout)["periodic.frequency"]
        truncated_normal = ndtri(rng.uniform(ndtr(-3), ndtr(3), shape))
        return {"periodic.frequency": member.sigma * truncated_normal}

    def apply(self, member: Member, layout: Layout, own: Arrays, x: Inputs) -> np.ndarray:
        # In training's order of operations, or a large phase would round differently.
        phase = x.numeric[member.numeric_transform] * own["periodic.frequency"]
        phase += own["periodic.bias"]
        phase *= np.float32(math.tau)
        return np.cos(phase, out=phase).reshape(self.size(member, layout), -1)


class Steps(_Embedded):
    """`tanh(4(w·x + b))` in place of the cosines: soft thresholds, spread over a column's range."""

    name, factor, is_sharp = "steps", "steps.slope", True

    def initial(self, member: Member, layout: Layout, rng: np.random.Generator) -> Arrays:
        shape = self.shapes(member, layout)["steps.slope"]
        shares = (np.arange(shape[0])[:, None, None] + rng.random(shape)) / shape[0]
        slopes = np.full(shape, member.sharpness / STEP_GAIN)
        return {"steps.slope": slopes, "steps.bias": -1.2 * slopes * ndtri(shares.clip(0.01, 0.99))}

    def apply(self, member: Member, layout: Layout, own: Arrays, x: Inputs) -> np.ndarray:
        sums = x.numeric[member.numeric_transform] * (own["steps.slope"] * STEP_GAIN)
        sums += own["steps.bias"] * STEP_GAIN
        return np.tanh(sums, out=sums).reshape(self.size(member, layout), -1)


class Contrasts(Block):
    """The first `contrasts` of the ratios, differences and products of related columns."""

    name = "contrasts"

    def size(self, member: Member, layout: Layout) -> int:
        return min(member.contrasts, layout.n_contrasts)

    def apply(self, member: Member, layout: Layout, own: Arrays, x: Inputs) -> np.ndarray:
        return x.contrasts.take(range(self.size(member, layout)), 0)


class OneHot(Block):
    """Categories, two-valued columns and missing flags. Only a batch is ever dense."""

    name, is_shared = "one_hot", True

    def size(self, member: Member, layout: Layout) -> int:
        return sum(layout.slot_counts)

    def apply(self, member: Member, layout: Layout, own: Arrays, x: Inputs) -> np.ndarray:
        columns, slots = layout.one_hot_slots
        return (x.slots.take(columns, 0) == slots).astype(np.float32)


class Levels(Block):
    """A learned vector of size `d_level` for each level of the columns that have many."""

    name = "levels"

    def size(self, member: Member, layout: Layout) -> int:
        return member.d_level * len(layout.level_counts)

    def gate(self, member: Member) -> tuple[float, bool]:
        return 1.0, member.gates != "embedded"

    def shapes(self, member: Member, layout: Layout) -> Shapes:
        return {"levels.vectors": (member.d_level, sum(layout.level_counts))}

    def apply(self, member: Member, layout: Layout, own: Arrays, x: Inputs) -> np.ndarray:
        vectors = take(own["levels.vectors"], x.levels + layout.level_starts, 1)
        return vectors.reshape(self.size(member, layout), -1)


BLOCKS: tuple[Block, ...] = (Numeric(), Periodic(), Steps(), Contrasts(), OneHot(), Levels())


def input_blocks(member: Member, layout: Layout) -> dict[Block, int]:
    """Return the size of each block of inputs that `member` has."""
    return {block: size for block in BLOCKS if (size := block.size(member, layout))}
