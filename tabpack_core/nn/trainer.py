"""One pack in training: its weights, optimizer, batches and running average."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from tabpack_core.base.blocks import input_blocks
from tabpack_core.base.members import Member
from tabpack_core.base.network import Checkpoint, initial_parameters
from tabpack_core.base.resources import Hardware
from tabpack_core.base.settings import TrainingRules
from tabpack_core.base.table import Arrays, Layout
from tabpack_core.base.targets import Task
from tabpack_core.nn.batches import DeviceTable, Fold
from tabpack_core.nn.embeddings import Tensors
from tabpack_core.nn.optimizers import NEWTON_SCHULZ, OptimizerPack, adamw_corrections
from tabpack_core.nn.pack import CHUNK_ROWS, Pack, Tape
from tabpack_core.nn.parameters import Parameters
from tabpack_core.nn.program import Program
from tabpack_core.nn.randomness import DropoutMasks, batch_rows

_STEPS_PER_DRAW = 32
_STEPS_PER_AVERAGE = 4


@dataclass(frozen=True)
class TrainingData:
    """What every pack of a fit trains on, and how. Predictions are on the scale of `task`."""

    table: DeviceTable
    folds: Sequence[Fold]
    task: Task
    layout: Layout
    batch_size: int
    rules: TrainingRules
    hardware: Hardware

    def fan_in(self, member: Member) -> int:
        own, layout = member.d_embedding, self.layout
        padding = max(self.rules.padded_embedding - own, 0) if own else 0
        return sum(input_blocks(member, layout).values()) + padding * layout.n_numeric

    @cached_property
    def targets(self) -> tuple[Tensor, Tensor | None]:
        """The target and any weights of each fold's rows, as [folds * rows of the table]."""
        values = np.zeros((len(self.folds), len(self.table)), self.folds[0].target.values.dtype)
        is_weighted = any(fold.target.weights is not None for fold in self.folds)
        weights = np.zeros(values.shape, np.float32)
        for index, fold in enumerate(self.folds):
            values[index, fold.train] = fold.target.values
            if is_weighted:
                weights[index, fold.train] = fold.target.row_weights
        return self.send(values.ravel()), self.send(weights.ravel()) if is_weighted else None

    @cached_property
    def shuffles(self) -> Tensor:
        """[folds, rows], padded to the longest."""
        return self._send_padded([fold.shuffle for fold in self.folds], 1)

    @cached_property
    def held(self) -> Tensor:
        """[folds, rows], padded to whole chunks: each new shape would cost a kernel, for good."""
        return self._send_padded([fold.held for fold in self.folds], CHUNK_ROWS)

    @cached_property
    def rescaling(self) -> np.ndarray:
        """[2, folds, outputs, 1]: the factors and shifts from each fold's outputs to the task's."""
        task, scale, tasks = self.task, self.task.scale or 1, [f.target.task for f in self.folds]
        own = [task.loss.rescale(t.scale / scale, (t.center - task.center) / scale) for t in tasks]
        return np.stack(own, 1).astype(np.float32)[..., None]

    def send(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.hardware.device)

    def _send_padded(self, rows: Sequence[np.ndarray], multiple: int) -> Tensor:
        size = multiple * math.ceil(max(map(len, rows)) / multiple)
        return self.send(np.stack([np.pad(own, (0, size - len(own))) for own in rows], dtype="i8"))

    def networks(self, member: Member, weights: Tensors) -> Arrays:
        """Turn a copy of a member's `weights` into networks of the task and the encoder."""
        own, (factor, shift) = {k: v.cpu().numpy() for k, v in weights.items()}, self.rescaling
        with np.errstate(all="ignore"):
            own["head.weight"] *= factor
            own["head.bias"] = own["head.bias"] * factor + shift
        for at, fold in enumerate(self.folds):
            for block in input_blocks(member, self.layout) if fold.unseen else ():
                block.ignore_({name: value[at] for name, value in own.items()}, fold.unseen)
        return own


class PackTrainer:
    """Steps the networks of one pack together: one for each member and fold.

    `states` carries on from the members' earlier packs.
    """

    def __init__(
        self,
        members: Sequence[Member],
        data: TrainingData,
        step: int = 0,
        states: Sequence[Sequence[Tensors]] | None = None,
    ) -> None:
        device, rules, n_folds = data.hardware.device, data.rules, len(data.folds)
        dtype = torch.bfloat16 if data.hardware.has_bfloat16 else torch.float32
        self.members, self.step, self.data = members, step, data
        networks = [replace(m, seed=m.seed + fold) for m in members for fold in range(n_folds)]
        self._seeds = [network.seed for network in networks]
        self.pack = Pack(networks, data.layout, device, dtype)
        self.weights = Parameters(self.pack.stacking, device)
        self.average = Parameters(self.pack.stacking, device) if rules.averaging else self.weights
        _ = data.targets  # Now, and not while a step is being recorded.
        fan_ins, steps = [*map(data.fan_in, networks)], NEWTON_SCHULZ[rules.newton_schulz_steps]
        self._optimizer = OptimizerPack(
            networks,
            self.weights,
            fan_ins=fan_ins,
            coefficients=steps,
            dtype=dtype,
            interval=rules.muon_interval,
        )
        self._offsets = data.table.offsets(networks, [*range(n_folds)] * len(members))
        self._inputs: Tensor | None = None
        self._masks: Tensor | None = None
        self._programs: dict[str, Program] = {}
        self._dropout, self._hiding = None, data.table.hiding(data.batch_size)
        if any(member.dropout for member in members):
            how = data.batch_size, device, dtype
            self._dropout = DropoutMasks(networks, *how, ceilings=self.pack.is_relu)
        self._smoothing = None
        if any(member.smoothing for member in members):
            smoothing = [[[network.smoothing]] for network in networks]
            self._smoothing = torch.tensor(smoothing, dtype=torch.float32, device=device)
        self._state = [self.weights, self._optimizer.momentum, self._optimizer.variance]
        self._state += [self.average] * bool(rules.averaging)

        for index in range(len(members)):
            own = self._own(index)
            if states:
                for parameters, values in zip(self._state, states[index], strict=True):
                    parameters.load_(own, values)
                continue
            starts = [initial_parameters(m, data.layout, fan_ins[own.start]) for m in networks[own]]
            for start, fold in zip(starts, data.folds, strict=True):
                if rules.starts_at_constant:
                    start["head.bias"] = fold.target.best_constant[:, None]
            self.weights.load_(
                own, {k: np.stack([start[k] for start in starts]) for k in starts[0]}
            )

    def _own(self, index: int) -> slice:
        return slice(index * len(self.data.folds), (index + 1) * len(self.data.folds))

    def state(self, index: int) -> list[Tensors]:
        """Return all that a member needs to carry on in another pack."""
        return [parameters.of(self._own(index)) for parameters in self._state]

    def train(self, until: int, allow: Callable[[], int] = lambda: 1) -> None:
        """Take steps up to `until`. `allow` says how many may pass before it is asked again."""
        allowed = 0
        while self.step < until:
            steps = range(self.step + 1, min(until, self.step + _STEPS_PER_DRAW) + 1)
            for drawn in zip(*self._draw(steps), strict=True):
                if (allowed := allowed - 1 if allowed > 1 else allow()) < 1:
                    return
                self._step(drawn)

    def release(self) -> None:
        """Free the recorded steps' buffers, for another pack to use."""
        self._programs, self._inputs, self._masks = {}, None, None

    def _draw(self, steps: range) -> tuple[Tensor, Sequence[Tensor | None]]:
        """Return each step's rows, followed by its corrections' bits, and its dropout's picks."""
        size, interval = self.data.batch_size, self.data.rules.dropout_interval
        start, stop = (steps.start - 1) * size, steps[-1] * size
        sizes = [len(fold.shuffle) for fold in self.data.folds]
        rows = batch_rows(self._seeds, self.data.shuffles, sizes, start, stop)
        rows = rows.view(-1, len(steps), size).transpose(0, 1).flatten(1)
        inputs = torch.hstack([rows, self.data.send(adamw_corrections(steps).view(np.int64))])
        if not self._dropout:
            return inputs, [None] * len(steps)
        first, last = ((step - 1) // interval + 1 for step in (steps[0], steps[-1]))
        picks = self._dropout.draw(range(first, last + 1)).unbind()
        return inputs, [picks[(step - 1) // interval + 1 - first] for step in steps]

    def _step(self, drawn: tuple[Tensor, Tensor | None]) -> None:
        (inputs, picks), rules = drawn, self.data.rules
        is_due = self._masks is None or self.step % rules.dropout_interval == 0
        if self._dropout and picks is not None and is_due:
            self._masks = self._dropout.write(picks, self._masks)
        self.step += 1
        self._inputs = inputs.clone() if self._inputs is None else self._inputs.copy_(inputs)
        self._run(self._update)
        if self.step % rules.muon_interval == 0:
            self._run(self._optimizer.muon_)
        span = rules.averaging * self.step
        if span and (span <= _STEPS_PER_AVERAGE or self.step % _STEPS_PER_AVERAGE == 0):
            self.average.flat.lerp_(self.weights.flat, min(1.0, _STEPS_PER_AVERAGE / span))

    def _run(self, function: Callable[[], None]) -> None:
        if function.__name__ in self._programs:
            self._programs[function.__name__]()
        else:
            self._programs[function.__name__] = Program(function)

    def _update(self) -> None:
        assert self._inputs is not None
        pack, tape = self.pack, Tape(self._masks)
        rows = self._inputs[:-1].view(len(self._seeds), -1)
        places = rows + self._offsets
        pack.use(self.weights, trains=True)
        batch = self.data.table.batch(rows, places, self._hiding)
        outputs = pack.forward(batch, rows.shape[1], tape)
        pack.backward_(tape, self._gradient(outputs, places[1]), self._optimizer.gradients)
        self._optimizer.step_(self._inputs[-1:].view(torch.float32))

    def _gradient(self, outputs: Tensor, rows: Tensor) -> Tensor:
        """Return the gradient of each row's loss by the outputs."""
        loss, (target, weights) = self.data.task.loss, self.data.targets
        gradient = loss.gradient(outputs, target.take(rows))
        if weights is not None:
            weights = weights.take(rows)[:, None]
        excess = (
            None if self._smoothing is None else loss.excess(gradient, outputs, self._smoothing)
        )
        if excess is not None:
            # Spread, not dropped: the mean prediction of a skewed target must stay unbiased.
            shares = 1 if weights is None else weights / weights.mean(2, keepdim=True).add_(1e-30)
            gradient[:, : excess.shape[1]].add_((excess * shares).mean(2, keepdim=True)).sub_(
                excess
            )
        if weights is not None:
            gradient.mul_(weights)
        return gradient

    def predict(self) -> np.ndarray:
        """Return [members, outputs, rows] for the folds' held rows, one fold after another."""
        data, (factor, shift) = self.data, self.data.rescaling
        self.pack.use(self.average)
        rows = data.held.repeat(len(self.members), 1) if data.folds[1:] else data.held
        outputs = self.pack.outputs(data.table, rows, self._offsets).cpu().numpy()
        with np.errstate(all="ignore"):  # A member may have diverged.
            outputs = outputs.reshape(len(self.members), -1, *outputs.shape[1:]) * factor + shift
            parts = [outputs[:, at, :, : len(fold.held)] for at, fold in enumerate(data.folds)]
            return data.task.loss.predict(np.concatenate(parts, 2))

    def snapshot(self, index: int) -> Checkpoint:
        """Copy a member's averaged weights. Few are ever read, so small ones stay on a card."""
        member, views = self.members[index], self.average.of(self._own(index))
        is_small = sum(v.nbytes for v in views.values()) <= self.data.hardware.checkpoint_bytes
        copies = {k: v.to(v.device if is_small else "cpu", copy=True) for k, v in views.items()}
        return Checkpoint(member, self.step, partial(self.data.networks, member, copies))
