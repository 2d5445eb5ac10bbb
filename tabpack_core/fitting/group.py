"""Members that train side by side, in packs that are regrouped as members leave."""

import math
import traceback
from collections import deque
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from statistics import median
from typing import Any

from tabpack_core.base.deadline import Deadline
from tabpack_core.base.members import Member
from tabpack_core.base.threads import ParallelMap
from tabpack_core.nn.devices import synchronize
from tabpack_core.nn.trainer import PackTrainer, TrainingData
from tabpack_core.planning import costs
from tabpack_core.planning.partition import partition

Members = dict[int, Member]
Visit = Callable[[dict[int, int], PackTrainer], list[Any]]
"""It gets the keys of a pack's running members, by their places in it."""
# A card regroups only for this share of a step, because that takes as long as many steps.
_REGROUPING_GAIN = 0.25
_BURST_SECONDS = 0.05


@dataclass
class Pace:
    """Measured seconds for each modelled core-second."""

    training: float = math.inf
    """Of the fastest step, so that a cold or interrupted one does not end training early."""
    visit: float = 0.0
    runs: deque[float] = field(default_factory=lambda: deque(maxlen=9))

    @property
    def typical(self) -> float:
        """Of the last few stretches of training. A median, which a stall does not move."""
        return median(self.runs or [1.0])


class MemberGroup:
    """`members` are keyed by their number in the fit. A visit may predict the folds' held rows."""

    def __init__(
        self,
        data: TrainingData,
        deadline: Deadline,
        parallel: ParallelMap,
        members: Members,
        pace: Pace | None = None,
    ) -> None:
        self.running, self.step, self.work = dict(members), 0, 0.0
        self._data, self._deadline, self._parallel = data, deadline, parallel
        self._step_seconds = {
            k: len(data.folds) * step_seconds(m, data) for k, m in members.items()
        }
        self._visit_seconds = {
            key: data.held.numel() * costs.row_seconds(m, data.layout, data.hardware.has_bfloat16)
            for key, m in members.items()
        }
        self._trainers: dict[tuple[int, ...], PackTrainer] = {}
        self._pace = pace or Pace()

    @property
    def step_work(self) -> float:
        """The modelled core-seconds of one step of every running member."""
        return sum(self._step_seconds[key] for key in self.running)

    def keep(self, keys: Collection[int]) -> None:
        """Stop all other members, which frees their compute."""
        self.running = {key: member for key, member in self.running.items() if key in keys}

    def advance(self, until: int, visit: Visit) -> list[Any]:
        """Train to step `until`, or as far as the deadline allows, and visit each pack that moved.

        Return all that the visits return. If time ran out, `running` is empty afterwards.
        """
        shares = self._regroup()
        before, wanted = self._trainers, {pack for share in shares for pack in share}
        self._trainers = {pack: before[pack] for pack in wanted & before.keys()}
        # A regrouped pack is freed as soon as its last member has moved on.
        states = {
            key: trainer.state(index)
            for pack, trainer in before.items()
            for index, key in enumerate(pack)
            if pack not in wanted and key in self.running
        }
        before.clear()

        def run(share: list[tuple[int, ...]]) -> list[Any]:
            results: list[Any] = []
            for pack in share:
                if self._deadline.spare() <= 0 and (self.step or results):
                    break
                if pack not in self._trainers:
                    carried = [states.pop(key) for key in pack] if self.step else None
                    members = [self.running[key] for key in pack]
                    self._trainers[pack] = PackTrainer(members, self._data, self.step, carried)
                    del carried
                results += self._run_pack(pack, until, visit, is_alone=len(share) == 1)
            return results

        results = [result for share in self._parallel(run, shares) for result in share]
        self.work += (until - self.step) * self.step_work
        if any(pack not in self._trainers or self._trainers[pack].step < until for pack in wanted):
            self.running = {}
        self.step = until
        return results

    def _regroup(self) -> list[list[tuple[int, ...]]]:
        """Return each worker's packs."""
        keys, data = list(self.running), self._data
        kept = [pack for pack in self._trainers if self.running.keys() & pack]
        packed = sum(self._step_seconds[key] for pack in kept for key in pack)
        whole = packed + len(kept) * costs.pack_seconds(data.hardware)
        if kept and not data.hardware.is_cpu and packed - self.step_work < _REGROUPING_GAIN * whole:
            return [kept]
        members, seconds = [*self.running.values()], [self._step_seconds[key] for key in keys]
        return [
            [tuple(keys[index] for index in pack) for pack in share]
            for share in partition(members, seconds, data.layout, data.hardware, len(data.folds))
        ]

    def _run_pack(
        self, pack: tuple[int, ...], until: int, visit: Visit, *, is_alone: bool
    ) -> list[Any]:
        trainer, deadline, pace = self._trainers[pack], self._deadline, self._pace
        hardware = self._data.hardware
        seconds = costs.pack_seconds(hardware) + sum(self._step_seconds[key] for key in pack)
        visit_seconds = 2 * costs.pack_seconds(hardware) + sum(
            self._visit_seconds[key] for key in pack
        )
        last = began = deadline.elapsed()
        taken = trainer.step

        def allow() -> int:
            """Return how many more steps to take before asking again."""
            nonlocal last, taken
            if deadline.limit is None or not trainer.step:
                return int(deadline.left() > 0)
            synchronize(hardware.device)
            now = deadline.elapsed()
            if trainer.step > taken:
                pace.training = min(pace.training, (now - last) / (trainer.step - taken) / seconds)
            last, taken = now, trainer.step
            if trainer.step == 1 and not pace.runs:  # The only step so far was a cold one.
                return int(deadline.spare() > 0)
            room = deadline.spare() - 1.5 * (pace.visit or 2 * pace.training) * visit_seconds
            if not room > (step := pace.training * seconds):
                return 0
            # A card runs ahead of the host, and waiting for it after each step would idle it.
            burst = min(room / 2, _BURST_SECONDS) * (not hardware.is_cpu)
            return max(int(burst / (step + 1e-9)), 1)

        trainer.train(until, allow)
        synchronize(hardware.device)
        if hardware.is_cpu and not is_alone:
            trainer.release()
        if trainer.step == self.step:
            return []
        start = deadline.elapsed()
        pace.runs.append((start - began) / (seconds * (trainer.step - self.step)))
        results = visit({at: key for at, key in enumerate(pack) if key in self.running}, trainer)
        synchronize(hardware.device)  # Other threads read the checkpoints.
        pace.visit = (deadline.elapsed() - start) / visit_seconds
        return results


def step_seconds(member: Member, data: TrainingData) -> float:
    """Return the modelled core-seconds of one network's step."""
    sizes = data.layout, data.hardware.has_bfloat16, data.batch_size
    return costs.step_seconds(member, *sizes, data.rules)


def halve(members: Members, error: Exception, *, is_needed: bool) -> list[Members]:
    """Split members that ran out of device memory. A lone one is given up, unless it is needed."""
    for own in (error, error.__cause__ or error):
        traceback.clear_frames(own.__traceback__)  # They hold the packs.
    items = list(members.items())
    if len(items) > 1:
        return [dict(items[: len(items) // 2]), dict(items[len(items) // 2 :])]
    if is_needed:
        raise error
    return []
