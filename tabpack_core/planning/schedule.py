"""When members are evaluated, and when they and the ensemble stop (section 3.6 of the paper)."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Patience:
    """Waits `steps`, plus `share` of the steps so far, for a gain of more than `tolerance`."""

    steps: float
    share: float = 0.0
    tolerance: float = 0.0


@dataclass
class Plateau:
    """Tracks the last step at which an error fell by enough to count."""

    patience: Patience
    floor: float = 0.0
    """Gains are measured against at least this error, or one near zero would fall forever."""
    error: float = math.inf
    step: int = 0

    def update(self, step: int, error: float) -> None:
        if error < self.error - self.patience.tolerance * max(abs(error), self.floor):
            self.step, self.error = step, error

    def is_settled(self, error: float) -> bool:
        """Whether even a fall to zero would be too small a gain to count."""
        return 0 <= error < self.patience.tolerance * self.floor

    def has_expired(self, step: int) -> bool:
        return step > self.step * (1 + self.patience.share) + self.patience.steps


@dataclass(frozen=True)
class Schedule:
    """Evaluations come every `interval` steps, or every `growth` of the steps so far if more."""

    interval: int
    growth: float
    max_steps: float
    member_patience: Patience
    ensemble_patience: Patience
    finalists: int | None
    """Pruning narrows a group to this many members by the end of its budget, unless `None`."""

    def next_evaluation(self, step: int) -> int:
        return int(min(step + max(self.interval, self.growth * step), self.max_steps))

    def places(self, group_size: int, progress: float) -> int:
        """Return how many members may still run, once `progress` of the budget is spent."""
        if self.finalists is None or group_size <= self.finalists:
            return group_size
        stage = min(max((progress - 0.15) / 0.55, 0), 1)
        return round(group_size * math.pow(self.finalists / group_size, stage))
