"""One pack in training: its weights, optimizer, batches and running average."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from tabpack_core.devices import Hardware
from tabpack_core.embeddings import Tensors
from tabpack_core.members import Member
from tabpack_core.optimizers import Coefficients, OptimizerPack
from tabpack_core.pack import Pack, Tape
from tabpack_core.parameters import Parameters, initial_parameters, input_blocks
from tabpack_core.randomness import DropoutMasks, batch_rows
from tabpack_core.table import Layout, Table
from tabpack_core.targets import Target

_STEPS_PER_DRAW = 32
_STEPS_PER_AVERAGE = 4


@dataclass(frozen=True)
class Recipe:
    """The rules of training that all members share."""

    coefficients: Coefficients
    averaging: float = 0.0
    """The share of its steps over which a member's weights are averaged, or 0 for none."""
    starts_at_constant: bool = False
    padded_embedding: int = 0
    """First layers are initialised and scaled as if embeddings were padded to this size."""

    def fan_in(self, member: Member, layout: Layout) -> int:
        padding = max(self.padded_embedding - member.d_embedding, 0) if member.d_embedding else 0
        return sum(input_blocks(member, layout).values()) + padding * layout.n_numeric


@dataclass(frozen=True)
class Course:
    """What every pack of a fit trains on, and how. The table is on the training device."""

    table: Table
    target: Target
    layout: Layout
    shuffle: np.ndarray
    batch_size: int
    recipe: Recipe
    hardware: Hardware

    @cached_property
    def tensors(self) -> tuple[Tensor, Tensor | None]:
        """The target and the rows' weights, on the training device."""
        device, weights = self.hardware.device, self.target.weights
        values = torch.tensor(self.target.values, device=device)
        return values, None if weights is None else torch.tensor(weights, device=device)


class PackTrainer:
    """Steps the members of one pack together. `states` carries on from their earlier packs."""

    def __init__(
        self,
        members: Sequence[Member],
        course: Course,
        step: int = 0,
        states: Sequence[Sequence[Tensors]] | None = None,
    ) -> None:
        device, dtype, recipe = course.hardware.device, course.hardware.dtype, course.recipe
        self.members, self.step, self._course = members, step, course
        self.pack = Pack(members, course.layout, device, dtype)
        self.weights = Parameters(self.pack.stacking, device)
        self.average = Parameters(self.pack.stacking, device) if recipe.averaging else self.weights
        fan_ins = [recipe.fan_in(member, course.layout) for member in members]
        self._optimizer = OptimizerPack(
            members, self.weights, fan_ins=fan_ins, coefficients=recipe.coefficients, dtype=dtype
        )
        self._offsets = course.table.offsets([member.numeric_transform for member in members])
        self._masks = None
        if any(member.dropout for member in members):
            self._masks = DropoutMasks(members, course.batch_size, device, dtype)
        self._smoothing = None
        if any(member.smoothing for member in members):
            smoothing = [[[member.smoothing]] for member in members]
            self._smoothing = torch.tensor(smoothing, dtype=torch.float32, device=device)
        self._state = [self.weights, self._optimizer.momentum, self._optimizer.variance]
        self._state += [self.average] * bool(recipe.averaging)

        for index, member in enumerate(members):
            if states:
                for parameters, values in zip(self._state, states[index], strict=True):
                    parameters.load_(index, values)
            else:
                initial = initial_parameters(member, course.layout, fan_ins[index])
                if recipe.starts_at_constant:
                    initial["head.bias"] = torch.from_numpy(course.target.best_constant)[:, None]
                self.weights.load_(index, initial)

    def state(self, index: int) -> list[Tensors]:
        """Return all that a member needs to carry on in another pack."""
        return [parameters.of(index) for parameters in self._state]

    def train(self, until: int, proceed: Callable[[], bool] = lambda: True) -> None:
        """Take steps up to step `until`, asking `proceed` before each."""
        course, size = self._course, self._course.batch_size
        while self.step < until:
            stop = min(until, self.step + _STEPS_PER_DRAW)
            orders = [
                batch_rows(m.seed, course.shuffle, self.step * size, stop * size).reshape(-1, size)
                for m in self.members
            ]
            for rows in torch.from_numpy(np.stack(orders, axis=1)).to(course.hardware.device):
                if not proceed():
                    return
                self._step(rows)

    def _step(self, rows: Tensor) -> None:
        course, pack = self._course, self.pack
        self.step += 1
        tape = Tape(self._masks.at(self.step, pack.stacking.layer_sizes) if self._masks else ())
        pack.use(self.weights)
        outputs = pack.forward(course.table.batch(rows, self._offsets), rows.shape[1], tape)
        pack.backward_(tape, self._gradient(outputs, rows), self._optimizer.gradients)
        self._optimizer.step_(self.step)

        span = course.recipe.averaging * self.step
        if span and (span <= _STEPS_PER_AVERAGE or self.step % _STEPS_PER_AVERAGE == 0):
            self.average.flat.lerp_(self.weights.flat, min(1.0, _STEPS_PER_AVERAGE / span))

    def _gradient(self, outputs: Tensor, rows: Tensor) -> Tensor:
        """Return the gradient of each member's mean loss by its outputs."""
        objective, (target, weights) = self._course.target.task.objective, self._course.tensors
        gradient = objective.gradient(outputs, target[rows])
        if weights is not None:
            weights = weights[rows][:, None]
        if self._smoothing is not None:
            # Spread, not dropped: the mean prediction of a skewed target must stay unbiased.
            excess = objective.excess(gradient, outputs, self._smoothing)
            shares = 1 if weights is None else weights / weights.mean(2, keepdim=True).add_(1e-30)
            gradient.add_((excess * shares).mean(2, keepdim=True)).sub_(excess)
        if weights is not None:
            gradient.mul_(weights)
        return gradient.div_(rows.shape[1])

    def predict(self, table: Table) -> np.ndarray:
        """Return [members, outputs, rows] predictions of the averaged weights."""
        self.pack.use(self.average)
        outputs = torch.cat([chunk for _, chunk in self.pack.outputs(table)], dim=2)
        return self._course.target.task.objective.predict(outputs).cpu().numpy()

    def snapshot(self, index: int) -> dict[str, Tensor]:
        """Copy one member's averaged weights to the CPU."""
        return {name: view.to("cpu", copy=True) for name, view in self.average.of(index).items()}
