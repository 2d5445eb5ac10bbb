"""Members that train side by side, in packs that are regrouped as members leave."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from tabpack_core import costs
from tabpack_core.budget import Budget
from tabpack_core.devices import ParallelMap, synchronize
from tabpack_core.members import Member
from tabpack_core.partition import partition
from tabpack_core.trainer import Course, PackTrainer

Visit = Callable[[tuple[int, ...], PackTrainer], list[Any]]


@dataclass
class _Pace:
    """Measured seconds for each modelled core-second, of training and of a visit."""

    training: float = math.inf
    visit: float = 0.0


class Cohort:
    """`members` are keyed by their number in the fit. A visit reads `n_visited_rows` rows."""

    def __init__(
        self,
        members: dict[int, Member],
        course: Course,
        n_visited_rows: int,
        budget: Budget,
        parallel: ParallelMap,
    ) -> None:
        self.running = dict(members)
        self.step = 0
        self.work = 0.0
        self._course, self._budget, self._parallel = course, budget, parallel
        layout, dtype = course.layout, course.hardware.dtype
        n_steps = len(course.recipe.coefficients)
        self._step_seconds = {
            key: costs.step_seconds(member, layout, dtype, course.batch_size, n_steps)
            for key, member in members.items()
        }
        self._visit_seconds = {
            key: n_visited_rows * costs.row_seconds(member, layout, dtype)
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
        """Train to step `until`, or as far as the budget allows, and visit each pack that moved.

        Return all that the visits return. If time ran out, `running` is empty afterwards.
        """
        keys = list(self.running)
        shares = [
            [tuple(keys[index] for index in pack) for pack in share]
            for share in partition(
                list(self.running.values()),
                [self._step_seconds[key] for key in keys],
                self._course.layout,
                self._course.hardware,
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
                if not self._budget.allows() and (self.step or results):
                    break
                if pack not in self._trainers:
                    carried = [states.pop(key) for key in pack] if self.step else None
                    members = [self.running[key] for key in pack]
                    self._trainers[pack] = PackTrainer(members, self._course, self.step, carried)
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
        trainer, budget, pace = self._trainers[pack], self._budget, self._pace
        step_seconds = costs.PACK_SECONDS + sum(self._step_seconds[key] for key in pack)
        visit_seconds = 2 * costs.PACK_SECONDS + sum(self._visit_seconds[key] for key in pack)
        last = budget.elapsed()

        def proceed() -> bool:
            nonlocal last
            if budget.limit is None or not trainer.step:
                return budget.left() > 0
            synchronize(self._course.hardware.device)
            now = budget.elapsed()
            if trainer.step > self.step:
                # The fastest step, so that a cold or interrupted one does not end training early.
                pace.training = min(pace.training, (now - last) / step_seconds)
            last = now
            if trainer.step == 1:
                return budget.allows()
            visit_pace = pace.visit or 2 * pace.training
            return budget.allows(pace.training * step_seconds + 1.5 * visit_pace * visit_seconds)

        trainer.train(until, proceed)
        if trainer.step == self.step:
            return []
        start = budget.elapsed()
        results = visit(pack, trainer)
        pace.visit = (budget.elapsed() - start) / visit_seconds
        return results
