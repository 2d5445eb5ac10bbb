"""The candidates that can still join the ensemble, and the ensemble so far."""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass

import numpy as np

from tabpack_core.base.deadline import Proceed
from tabpack_core.selection.criteria import Criterion
from tabpack_core.selection.rules import blend, greedy


@dataclass(frozen=True, eq=False)
class Candidate:
    """The [outputs, rows] predictions of whatever has this `key`, at some point of its training."""

    key: int
    predictions: np.ndarray
    cost: float
    """Core-seconds to predict a row."""
    reduced: np.ndarray
    error: float


class Pool:
    """The rule decides which candidates stay.

    offline: each key's best.
    online: the ensemble's, the latest of running keys, and the best of stopped ones.
    blend: the ensemble's, and every key's best and latest. A member that has begun to overfit is
    worse alone, but often better in an average.
    """

    def __init__(self, criterion: Criterion, rule: str, size: int) -> None:
        self.criterion, self.rule, self.size = criterion, rule, size
        self.best: dict[int, Candidate] = {}
        self.ensemble: dict[Candidate, float] = {}
        self.error = math.inf
        self._latest: dict[int, Candidate] = {}

    def score(self, key: int, predictions: np.ndarray, cost: float) -> Candidate | None:
        """Return a candidate to `add`, unless it has diverged. Threads may call this."""
        if not np.isfinite(predictions).all():
            return None
        reduced = self.criterion.reduce(predictions[None])
        error = float(self.criterion.errors(reduced)[0])
        return Candidate(key, predictions, cost, reduced[0], error) if error < math.inf else None

    def add(self, candidates: Iterable[Candidate]) -> None:
        for candidate in candidates:
            if candidate.key not in self.best or candidate.error < self.best[candidate.key].error:
                self.best[candidate.key] = candidate
            if self.rule != "offline":
                self._latest[candidate.key] = candidate

    def retire(self, running: Collection[int]) -> None:
        """Take note of which keys have stopped."""
        if self.rule == "online":
            self._latest = {key: latest for key, latest in self._latest.items() if key in running}

    def candidates(self) -> list[Candidate]:
        """Return the candidates, best first."""
        own = {
            "offline": [*self.ensemble, *self.best.values()],
            "online": [*self.ensemble, *(self.best | self._latest).values()],
            "blend": [*self.ensemble, *self.best.values(), *self._latest.values()],
        }
        return sorted(dict.fromkeys(own[self.rule]), key=lambda item: (item.error, item.key))

    def select(self, proceed: Proceed) -> None:
        """Rebuild the ensemble. Online, the new one must beat the old one to replace it."""
        if self.rule == "offline":
            self.ensemble = {}
        candidates, rule = self.candidates(), blend if self.rule == "blend" else greedy
        reduced = np.stack([candidate.reduced for candidate in candidates])
        weights, error = rule(reduced, self.criterion, self.size, proceed)
        if self.rule != "online" or error < self.error:
            self.adopt(candidates, weights)
            self.error = error

    def adopt(self, candidates: list[Candidate], weights: np.ndarray) -> None:
        self.ensemble = {c: w for c, w in zip(candidates, weights.tolist(), strict=True) if w}
