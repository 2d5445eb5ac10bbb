"""What the clock affords once some members have trained: the refit, and more members."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from tabpack_core.base.deadline import Deadline, allowance
from tabpack_core.base.members import Member
from tabpack_core.fitting.group import Pace, step_seconds
from tabpack_core.fitting.refit import NEAR_ENOUGH, list_networks
from tabpack_core.fitting.result import Pick
from tabpack_core.fitting.validation import Validation
from tabpack_core.nn.trainer import TrainingData
from tabpack_core.planning import costs
from tabpack_core.planning.plan import Plan

# A generation follows one that saved this share of the loss, if each of its members can have so
# many times the ensemble's steps.
_WORTH_MORE, _CHILD_STEPS = 0.001, 2.0


@dataclass(frozen=True)
class Budget:
    data: TrainingData
    plan: Plan
    validation: Validation
    deadline: Deadline
    pace: Pace = field(default_factory=Pace)

    def generations(self, rng: np.random.Generator, *, refits: bool) -> Iterator[list[Member]]:
        """Spend time that is left on variants of the ensemble's members, while that pays."""
        pool, data, before = self.validation.pool, self.data, math.inf
        for _ in range(self.plan.breeding.generations):
            if not pool.ensemble or not 0 < pool.error < before * (1 - _WORTH_MORE):
                return
            if refits and not data.folds[1:]:  # After a holdout, the refit gains more than these.
                picks = self.validation.picks()
                self.deadline.expect("refit", self.refit_seconds(picks, self.most_networks()))
            before, seconds = pool.error, self.deadline.spare()
            weights, steps = defaultdict[Member, float](float), 0.0
            for _, item, weight in self.validation.selected():
                weights[item.member] += weight
                steps += weight * item.step
            pace = _CHILD_STEPS * steps * len(data.folds) * self.pace.typical
            calls = costs.pack_seconds(data.hardware) / len(data.folds)
            children = self.plan.breeding.children(
                weights,
                lambda m: step_seconds(m, data),
                seconds * data.hardware.workers / pace - calls,
                rng,
            )
            if len(children) < 2:
                return
            yield children

    def reserve_refit(self, step: int) -> None:
        """Keep back its time. After a holdout, a refit gains too little to end training."""
        if self.data.folds[1:]:
            later = {step: self.plan.schedule.next_evaluation(step)}  # Those picks may move on.
            picks = [p | {"step": later.get(p["step"], p["step"])} for p in self.validation.picks()]
            most = allowance("refit", self.deadline.limit)
            count = self.affordable_networks(picks, most / NEAR_ENOUGH)
            self.deadline.expect("refit", min(self.refit_seconds(picks, count), most))

    def most_networks(self) -> int:
        """Return how many networks a refit should have: a small fit keeps a small refit."""
        half = len(self.plan.groups[0]) * len(self.data.folds) // 2
        return min(self.plan.max_ensemble_size, max(half, len(self.validation.pool.ensemble)))

    def affordable_networks(self, picks: list[Pick], seconds: float) -> int:
        """Return the count for `list_networks`: from the most to one for each pick, or else 0."""
        most, least = self.most_networks(), len(picks)
        counts = dict.fromkeys([most, (most + least) // 2, least])
        return next((n for n in counts if self.refit_seconds(picks, n) < seconds), 0)

    def refit_seconds(self, picks: list[Pick], count: int) -> float:
        # A pick's networks share a pack. Of picks that share a network, the latest counts.
        packs = {
            own[0][0]: (own[0][1], len(own))
            for own in sorted(list_networks(picks, count), key=lambda own: own[0][1])
        }
        each = [(*sizes, step_seconds(member, self.data)) for member, sizes in packs.items()]
        hardware, calls = self.data.hardware, costs.pack_seconds(self.data.hardware)
        if not hardware.is_cpu:  # There, all picks of a kind share one.
            ordered = sorted(packs.items(), key=lambda item: item[1])
            ends = {(m.optimizer, m.activation): steps for m, (steps, _) in ordered}
            return self.pace.typical * (calls * sum(ends.values()) + sum(map(math.prod, each)))
        total = sum(steps * (n * step + calls) for steps, n, step in each)
        longest = max(steps * (step + calls) for steps, _, step in each)
        return self.pace.typical * max(total / hardware.workers, longest)
