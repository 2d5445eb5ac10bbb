"""One pack in training: its weights, optimizer, batches and running average."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from tabpack_core.base.blocks import input_blocks
from tabpack_core.base.members import Member
from tabpack_core.base.network import Selected, initial_parameters
from tabpack_core.base.resources import Hardware
from tabpack_core.base.settings import TrainingRules
from tabpack_core.base.table import Layout
from tabpack_core.base.targets import Target
from tabpack_core.nn.batches import DeviceTable
from tabpack_core.nn.embeddings import Tensors
from tabpack_core.nn.optimizers import NEWTON_SCHULZ, OptimizerPack
from tabpack_core.nn.pack import Pack, Tape
from tabpack_core.nn.parameters import Parameters
from tabpack_core.nn.randomness import DropoutMasks, batch_rows

_STEPS_PER_DRAW = 32
_STEPS_PER_AVERAGE = 4


@dataclass(frozen=True)
class TrainingData:
    """What every pack of a fit trains on, and how. The table is on the training device."""

    table: DeviceTable
    target: Target
    layout: Layout
    shuffle: np.ndarray
    batch_size: int
    rules: TrainingRules
    hardware: Hardware

    def fan_in(self, member: Member) -> int:
        own, layout = member.d_embedding, self.layout
        padding = max(self.rules.padded_embedding - own, 0) if own else 0
        return sum(input_blocks(member, layout).values()) + padding * layout.n_numeric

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
        data: TrainingData,
        step: int = 0,
        states: Sequence[Sequence[Tensors]] | None = None,
    ) -> None:
        device, rules = data.hardware.device, data.rules
        dtype = torch.bfloat16 if data.hardware.has_bfloat16 else torch.float32
        self.members, self.step, self.data = members, step, data
        self.pack = Pack(members, data.layout, device, dtype)
        self.weights = Parameters(self.pack.stacking, device)
        self.average = Parameters(self.pack.stacking, device) if rules.averaging else self.weights
        fan_ins = [data.fan_in(member) for member in members]
        steps = NEWTON_SCHULZ[rules.newton_schulz_steps]
        self._optimizer = OptimizerPack(
            members, self.weights, fan_ins=fan_ins, coefficients=steps, dtype=dtype
        )
        self._offsets = data.table.offsets([member.numeric_transform for member in members])
        self._masks = None
        if any(member.dropout for member in members):
            self._masks = DropoutMasks(members, data.batch_size, device, dtype)
        self._smoothing = None
        if any(member.smoothing for member in members):
            smoothing = [[[member.smoothing]] for member in members]
            self._smoothing = torch.tensor(smoothing, dtype=torch.float32, device=device)
        self._state = [self.weights, self._optimizer.momentum, self._optimizer.variance]
        self._state += [self.average] * bool(rules.averaging)

        for index, member in enumerate(members):
            if states:
                for parameters, values in zip(self._state, states[index], strict=True):
                    parameters.load_(index, values)
            else:
                initial = initial_parameters(member, data.layout, fan_ins[index])
                if rules.starts_at_constant:
                    initial["head.bias"] = data.target.best_constant[:, None]
                self.weights.load_(index, initial)

    def state(self, index: int) -> list[Tensors]:
        """Return all that a member needs to carry on in another pack."""
        return [parameters.of(index) for parameters in self._state]

    def train(self, until: int, proceed: Callable[[], bool] = lambda: True) -> None:
        """Take steps up to step `until`, asking `proceed` before each."""
        data, size = self.data, self.data.batch_size
        while self.step < until:
            stop = min(until, self.step + _STEPS_PER_DRAW)
            orders = [
                batch_rows(m.seed, data.shuffle, self.step * size, stop * size).reshape(-1, size)
                for m in self.members
            ]
            for rows in torch.from_numpy(np.stack(orders, axis=1)).to(data.hardware.device):
                if not proceed():
                    return
                self._step(rows)

    def _step(self, rows: Tensor) -> None:
        data, pack = self.data, self.pack
        self.step += 1
        tape = Tape(self._masks.at(self.step, pack.stacking.layer_sizes) if self._masks else ())
        pack.use(self.weights)
        outputs = pack.forward(data.table.batch(rows, self._offsets), rows.shape[1], tape)
        pack.backward_(tape, self._gradient(outputs, rows), self._optimizer.gradients)
        self._optimizer.step_(self.step)

        span = data.rules.averaging * self.step
        if span and (span <= _STEPS_PER_AVERAGE or self.step % _STEPS_PER_AVERAGE == 0):
            self.average.flat.lerp_(self.weights.flat, min(1.0, _STEPS_PER_AVERAGE / span))

    def _gradient(self, outputs: Tensor, rows: Tensor) -> Tensor:
        """Return the gradient of each member's mean loss by its outputs."""
        loss, (target, weights) = self.data.target.task.loss, self.data.tensors
        gradient = loss.gradient(outputs, target[rows])
        if weights is not None:
            weights = weights[rows][:, None]
        if self._smoothing is not None:
            # Spread, not dropped: the mean prediction of a skewed target must stay unbiased.
            excess = loss.excess(gradient, outputs, self._smoothing)
            shares = 1 if weights is None else weights / weights.mean(2, keepdim=True).add_(1e-30)
            gradient.add_((excess * shares).mean(2, keepdim=True)).sub_(excess)
        if weights is not None:
            gradient.mul_(weights)
        return gradient.div_(rows.shape[1])

    def predict(self, table: DeviceTable) -> np.ndarray:
        """Return [members, outputs, rows] predictions of the averaged weights."""
        self.pack.use(self.average)
        outputs = torch.cat(list(self.pack.outputs(table)), dim=2).cpu().numpy()
        with np.errstate(invalid="ignore"):  # A member may have diverged.
            return self.data.target.task.loss.predict(outputs)

    def snapshot(self, index: int) -> Selected:
        """Copy one member's averaged weights to the CPU."""
        own = {name: view.cpu().numpy().copy() for name, view in self.average.of(index).items()}
        return Selected(self.members[index], self.step, 1.0, own)
