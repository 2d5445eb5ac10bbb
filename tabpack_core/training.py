"""The training loop (section 3 of the paper)."""

from collections.abc import Callable

from tabpack_core.budget import Budget
from tabpack_core.cohort import Cohort
from tabpack_core.ensemble import Selected
from tabpack_core.members import Member
from tabpack_core.plan import Plan
from tabpack_core.pool import Checkpoint, Pool
from tabpack_core.referee import Referee
from tabpack_core.trainer import PackTrainer


def train(
    plan: Plan,
    pool: Pool,
    budget: Budget,
    start_cohort: Callable[[dict[int, Member]], Cohort],
    on_round: Callable[[list[Checkpoint]], None],
) -> None:
    """Train members until they stop helping or the budget ends, keeping the ensemble up to date."""
    n_started, work, reserve = 0, plan.work_limit, budget.reserve
    for members in plan.cohorts:
        cohort = start_cohort(dict(enumerate(members, start=n_started)))
        referee = Referee(plan, cohort, pool, budget, work)
        while cohort.running:
            checkpoints = cohort.advance(plan.schedule.next_evaluation(cohort.step), pool.evaluate)
            evaluated = budget.elapsed()
            if checkpoints:
                pool.add(checkpoints)
                pool.select(budget.share(0.05))
                on_round(checkpoints)
            # Whenever training stops, one more selection follows.
            budget.reserve = reserve + 1.5 * (budget.elapsed() - evaluated)
            cohort.keep(referee.survivors(checkpoints))
            pool.retire(cohort.running)
        if not referee.wants_another_cohort():
            return
        n_started, work = n_started + len(members), work - cohort.work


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
