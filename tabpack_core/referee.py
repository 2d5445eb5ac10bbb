"""Who stops when: early stopping of members and of the ensemble, and racing."""

from tabpack_core.budget import Budget
from tabpack_core.cohort import Cohort
from tabpack_core.plan import Plan
from tabpack_core.pool import Checkpoint, Pool
from tabpack_core.schedule import Watch

# Errors below this share of a constant prediction's count as solved.
_SOLVED = 0.02


class Referee:
    """Judges one cohort, from its start. `work` is what is left of the plan's work limit."""

    def __init__(self, plan: Plan, cohort: Cohort, pool: Pool, budget: Budget, work: float) -> None:
        self._plan, self._cohort, self._pool, self._budget = plan, cohort, pool, budget
        floor = _SOLVED * pool.constant_error
        self._members = {key: Watch(plan.schedule.member_patience, floor) for key in cohort.running}
        self._ensemble = Watch(plan.schedule.ensemble_patience, floor)
        self._is_first = not pool.ensemble
        self._start, self._work = budget.elapsed(), work

    def survivors(self, checkpoints: list[Checkpoint]) -> list[int]:
        """Return the keys of the members that go on after this evaluation."""
        schedule, step, pool = self._plan.schedule, self._cohort.step, self._pool
        for checkpoint in checkpoints:
            self._members[checkpoint.key].update(step, checkpoint.error)
        # A later cohort cannot help the ensemble until it has caught up, so its leader counts.
        leader = min(watch.error for watch in self._members.values())
        self._ensemble.update(step, pool.error if self._is_first else leader)
        progress = self.progress()
        is_over = self._ensemble.has_expired(step) or self._ensemble.is_settled(pool.error)
        if step >= schedule.max_steps or progress >= 1 or is_over:
            return []
        # A member whose latest state is in the blend is still of use, even if worse alone.
        weights = pool.ensemble if pool.rule == "blend" else {}
        ranked = sorted(checkpoints, key=lambda c: (-weights.get(c, 0), pool.best[c.key].error))
        keys = [c.key for c in ranked if c in weights or not self._members[c.key].has_expired(step)]
        return keys[: schedule.places(len(self._members), progress)]

    def progress(self) -> float:
        """Return the share that is spent of the time or work that this cohort had."""
        budget = self._budget
        if not budget.allows():
            return 1.0
        used = budget.elapsed() - self._start
        return max(used / (used + budget.left() - budget.reserve), self._cohort.work / self._work)
