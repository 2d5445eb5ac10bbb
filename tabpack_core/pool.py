"""The checkpoints that can still join the ensemble, and the ensemble so far."""

import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from tabpack_core.budget import Budget
from tabpack_core.criteria import Criterion, Loss
from tabpack_core.ensemble import Selected
from tabpack_core.members import Member
from tabpack_core.plan import Plan
from tabpack_core.selection import Proceed, blend, greedy
from tabpack_core.table import Table
from tabpack_core.trainer import PackTrainer


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """Member number `key` after `step` steps. Only a candidate keeps its `parameters`."""

    key: int
    member: Member
    step: int
    error: float
    predictions: np.ndarray
    evidence: np.ndarray
    parameters: dict[str, Tensor] | None


class Pool:
    """The rule decides which checkpoints are candidates.

    offline: each member's best.
    online: the ensemble's, running members' latest, and stopped members' best.
    blend: the ensemble's, and every member's best and latest. A member that has begun to overfit
    is worse alone, but often better in an average.
    """

    def __init__(self, validation: Table, criterion: Criterion, plan: Plan, budget: Budget) -> None:
        self.criterion, self.rule, self.size = criterion, plan.selection, plan.max_ensemble_size
        self.constant_error = criterion.constant_error() if isinstance(criterion, Loss) else 0
        self.best: dict[int, Checkpoint] = {}
        self.ensemble: dict[Checkpoint, float] = {}
        self.error = math.inf
        self._validation, self._budget = validation, budget
        self._latest: dict[int, Checkpoint] = {}

    def evaluate(self, keys: tuple[int, ...], trainer: PackTrainer) -> list[Checkpoint]:
        """Score a pack's members. One that has diverged gives no checkpoint."""
        checkpoints: list[Checkpoint] = []
        for index, predictions in enumerate(trainer.predict(self._validation)):
            if checkpoints and self.criterion.is_slow and self._budget.left() <= 0:
                break
            if not np.isfinite(predictions).all():
                continue
            key, predictions = keys[index], predictions.copy()
            evidence = self.criterion.evidence(predictions[None])
            error = float(self.criterion.errors(evidence)[0])
            if not math.isfinite(error):
                continue
            is_candidate = self.rule != "offline" or self._beats_best(key, error)
            parameters = trainer.snapshot(index) if is_candidate else None
            member, step = trainer.members[index], trainer.step
            checkpoints.append(
                Checkpoint(key, member, step, error, predictions, evidence[0], parameters)
            )
        return checkpoints

    def _beats_best(self, key: int, error: float) -> bool:
        return key not in self.best or error < self.best[key].error

    def add(self, checkpoints: list[Checkpoint]) -> None:
        for checkpoint in checkpoints:
            if self._beats_best(checkpoint.key, checkpoint.error):
                self.best[checkpoint.key] = checkpoint
        if self.rule != "offline":
            self._latest |= {checkpoint.key: checkpoint for checkpoint in checkpoints}

    def retire(self, running: Collection[int]) -> None:
        """Take note of which members have stopped."""
        if self.rule == "online":
            self._latest = {key: latest for key, latest in self._latest.items() if key in running}

    def candidates(self) -> list[Checkpoint]:
        """Return the candidates, best first."""
        own = {
            "offline": [*self.best.values()],
            "online": [*self.ensemble, *(self.best | self._latest).values()],
            "blend": [*self.ensemble, *self.best.values(), *self._latest.values()],
        }
        unique = dict.fromkeys(own[self.rule])
        return sorted(unique, key=lambda checkpoint: (checkpoint.error, checkpoint.key))

    def select(self, proceed: Proceed) -> None:
        """Rebuild the ensemble. Online, the new one must beat the old one to replace it."""
        if not (candidates := self.candidates()):
            return
        evidence = np.stack([checkpoint.evidence for checkpoint in candidates])
        rule = blend if self.rule == "blend" else greedy
        weights, error = rule(evidence, self.criterion, self.size, proceed)
        if self.rule != "online" or error < self.error:
            self.adopt(candidates, weights)
            self.error = error

    def adopt(self, candidates: list[Checkpoint], weights: np.ndarray) -> None:
        self.ensemble = {c: w for c, w in zip(candidates, weights.tolist(), strict=True) if w}

    def selected(self) -> list[Selected]:
        return [
            Selected(checkpoint.member, checkpoint.step, weight, checkpoint.parameters or {})
            for checkpoint, weight in self.ensemble.items()
        ]
