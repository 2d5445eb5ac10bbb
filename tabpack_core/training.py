"""The training loop (section 3 of the paper)."""

from collections.abc import Callable

from tabpack_core.budget import Budget
from tabpack_core.cohort import Cohort
from tabpack_core.ensemble import Selected
from tabpack_core.members import Member
from tabpack_core.plan import Plan
from tabpack_core.pool import Checkpoint, Pool
from tabpack_core.schedule import Watch
from tabpack_core.trainer import PackTrainer

# A further cohort starts only if the last one cut the ensemble's error by this share.
_COHORT_GAIN = 0.002


def train(
    plan: Plan,
    pool: Pool,
    budget: Budget,
    *,
    floor: float,
    start_cohort: Callable[[dict[int, Member]], Cohort],
    on_round: Callable[[Cohort, list[Checkpoint]], None],
) -> None:
    """Train cohorts until they stop helping or the budget ends, keeping the pool's ensemble fresh.

    An error below `floor` counts as solved, so that gains within it keep nothing running.
    """
    schedule, n_started, work_left, reserve = plan.schedule, 0, plan.work_limit, budget.reserve
    for members in plan.cohorts:
        cohort = start_cohort(dict(enumerate(members, start=n_started)))
        n_started += len(members)
        watches = {key: Watch(schedule.member_patience, floor) for key in cohort.running}
        ensemble_watch = Watch(schedule.ensemble_patience, floor)
        error_before, start, span = pool.error, budget.elapsed(), budget.left() - budget.reserve
        while cohort.running:
            checkpoints = cohort.advance(schedule.next_evaluation(cohort.step), pool.evaluate)
            evaluated = budget.elapsed()
            pool.add(checkpoints)
            pool.select(budget.share(0.05))
            on_round(cohort, checkpoints)
            budget.reserve = reserve + 1.5 * (budget.elapsed() - evaluated)

            for checkpoint in checkpoints:
                watches[checkpoint.key].update(cohort.step, checkpoint.error)
            # Members that start from scratch need time to catch up with an earlier ensemble.
            own_best = min((watch.error for watch in watches.values()), default=pool.error)
            ensemble_watch.update(cohort.step, pool.error + own_best * (n_started > len(members)))
            progress = max((budget.elapsed() - start) / span, cohort.work / work_left)
            is_over = cohort.step >= schedule.max_steps or cohort.work >= work_left
            if is_over or ensemble_watch.has_expired(cohort.step):
                break
            improving = [c for c in checkpoints if not watches[c.key].has_expired(cohort.step)]
            improving.sort(key=lambda checkpoint: pool.best[checkpoint.key].error)
            cohort.keep([c.key for c in improving[: schedule.places(len(members), progress)]])
            pool.retire(cohort.running)

        pool.retire(())
        work_left -= cohort.work
        has_helped = pool.error < error_before - _COHORT_GAIN * max(abs(pool.error), floor)
        # A cohort with far less time than the last would end before it could catch up.
        needs = (budget.elapsed() - start) / 3 if plan.is_open_ended else 0
        if work_left <= 0 or not budget.allows(needs) or (plan.is_open_ended and not has_helped):
            return


def retrain(cohort: Cohort, wanted: list[tuple[int, int, float]]) -> list[Selected]:
    """Train to each wanted `(member's key, step, weight)`, with no validation.

    If time runs out, members are taken as they are, and those that never started are left out.
    """

    def snapshots(keys: tuple[int, ...], trainer: PackTrainer) -> list[tuple[int, Selected]]:
        return [
            (key, Selected(trainer.members[index], trainer.step, 0, trainer.snapshot(index)))
            for index, key in enumerate(keys)
        ]

    reached: dict[int, Selected] = {}
    results = []
    for key, step, weight in sorted(wanted, key=lambda item: item[1]):
        cohort.keep([other for other, last, _ in wanted if last >= step])
        if cohort.running and step > cohort.step:
            reached |= dict(cohort.advance(step, snapshots))
        if key in reached and all(p.isfinite().all() for p in reached[key].parameters.values()):
            results.append((reached[key], weight))
    total = sum(weight for _, weight in results)
    return [Selected(s.member, s.step, weight / total, s.parameters) for s, weight in results]
