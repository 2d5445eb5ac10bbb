"""Members that train side by side, in packs that are regrouped as members leave."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from tabpack_core.base.deadline import Deadline
from tabpack_core.base.members import Member
from tabpack_core.base.threads import ParallelMap
from tabpack_core.nn.devices import synchronize
from tabpack_core.nn.trainer import PackTrainer, TrainingData
from tabpack_core.planning import costs
from tabpack_core.planning.partition import partition

Visit = Callable[[tuple[int, ...], PackTrainer], list[Any]]


@dataclass
class _Pace:
    """Measured seconds for each modelled core-second, of training and of a visit."""

    training: float = math.inf
    visit: float = 0.0


class MemberGroup:
    """`members` are keyed by their number in the fit. A visit reads `n_visited_rows` rows."""

    def __init__(
        self,
        data: TrainingData,
        n_visited_rows: int,
        deadline: Deadline,
        parallel: ParallelMap,
        members: dict[int, Member],
    ) -> None:
        self.running = dict(members)
        self.step = 0
        self.work = 0.0
        self._data, self._deadline, self._parallel = data, deadline, parallel
        layout, has_bfloat16 = data.layout, data.hardware.has_bfloat16
        n_steps = data.rules.newton_schulz_steps
        self._step_seconds = {
            key: costs.step_seconds(member, layout, has_bfloat16, data.batch_size, n_steps)
            for key, member in members.items()
        }
        self._visit_seconds = {
            key: n_visited_rows * costs.row_seconds(member, layout, has_bfloat16)
            for key, member in members.items()
        }
        self._trainers: dict[tuple[int, ...], PackTrainer] = {}
        self._pace = _Pace()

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
        keys = list(self.running)
        shares = [
            [tuple(keys[index] for index in pack) for pack in share]
            for share in partition(
                list(self.running.values()),
                [self._step_seconds[key] for key in keys],
                self._data.layout,
                self._data.hardware,
            )
        ]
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
                results += self._run_pack(pack, until, visit)
            return results

        results = [result for share in self._parallel(run, shares) for result in share]
        self.work += (until - self.step) * self.step_work
        if any(pack not in self._trainers or self._trainers[pack].step < until for pack in wanted):
            self.running = {}
        self.step = until
        return results

    def _run_pack(self, pack: tuple[int, ...], until: int, visit: Visit) -> list[Any]:
        trainer, deadline, pace = self._trainers[pack], self._deadline, self._pace
        step_seconds = costs.PACK_SECONDS + sum(self._step_seconds[key] for key in pack)
        visit_seconds = 2 * costs.PACK_SECONDS + sum(self._visit_seconds[key] for key in pack)
        last = deadline.elapsed()

        def proceed() -> bool:
            nonlocal last
            if deadline.limit is None or not trainer.step:
                return deadline.left() > 0
            synchronize(self._data.hardware.device)
            now = deadline.elapsed()
            if trainer.step > self.step:
                # The fastest step, so that a cold or interrupted one does not end training early.
                pace.training = min(pace.training, (now - last) / step_seconds)
            last = now
            if trainer.step == 1:
                return deadline.spare() > 0
            visit_pace = pace.visit or 2 * pace.training
            return (
                deadline.spare() > pace.training * step_seconds + 1.5 * visit_pace * visit_seconds
            )

        trainer.train(until, proceed)
        if trainer.step == self.step:
            return []
        start = deadline.elapsed()
        results = visit(pack, trainer)
        pace.visit = (deadline.elapsed() - start) / visit_seconds
        return results
