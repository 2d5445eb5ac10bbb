"""Who stops when: early stopping of members and of the ensemble, and pruning to the finalists."""

from collections.abc import Collection

from tabpack_core.base.deadline import Deadline
from tabpack_core.fitting.group import MemberGroup
from tabpack_core.planning.schedule import Plateau, Schedule
from tabpack_core.selection.criteria import MeanLoss
from tabpack_core.selection.pool import Candidate, Pool

# Errors below this share of a constant prediction's count as solved.
_SOLVED = 0.02


class EarlyStopping:
    """Judges one group, from its start. `work` is what is left of the plan's work limit."""

    def __init__(
        self, schedule: Schedule, group: MemberGroup, pool: Pool, deadline: Deadline, work: float
    ) -> None:
        self._schedule, self._group, self._pool, self._deadline = schedule, group, pool, deadline
        floor = (
            _SOLVED * pool.criterion.constant_error() if isinstance(pool.criterion, MeanLoss) else 0
        )
        self._members = {key: Plateau(schedule.member_patience, floor) for key in group.running}
        self._ensemble = Plateau(schedule.ensemble_patience, floor)
        self._is_first = not pool.ensemble
        self._start, self._work = deadline.elapsed(), work

    def survivors(self, candidates: Collection[Candidate]) -> list[int]:
        """Return the keys of the members that go on after this evaluation."""
        schedule, step, pool = self._schedule, self._group.step, self._pool
        for candidate in candidates:
            self._members[candidate.key].update(step, candidate.error)
        # A later group cannot help the ensemble until it has caught up, so its leader counts.
        leader = min(plateau.error for plateau in self._members.values())
        self._ensemble.update(step, pool.error if self._is_first else leader)
        progress = self.progress()
        is_over = self._ensemble.has_expired(step) or self._ensemble.is_settled(pool.error)
        if step >= schedule.max_steps or progress >= 1 or is_over:
            return []
        # A member whose latest state is in the blend is still of use, even if worse alone.
        weights = pool.ensemble if pool.rule == "blend" else {}
        ranked = sorted(candidates, key=lambda c: (-weights.get(c, 0), pool.best[c.key].error))
        keys = [c.key for c in ranked if c in weights or not self._members[c.key].has_expired(step)]
        return keys[: schedule.places(len(self._members), progress)]

    def progress(self) -> float:
        """Return the share that is spent of the time or work that this group had."""
        if (spare := self._deadline.spare()) <= 0:
            return 1.0
        used = self._deadline.elapsed() - self._start
        return max(used / (used + spare), self._group.work / self._work)
