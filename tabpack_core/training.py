"""The training loop (section 3 of the paper)."""

import traceback
from collections.abc import Callable
from itertools import count

import torch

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
    keys = count()
    waiting = [{next(keys): member for member in members} for members in plan.cohorts]
    work, reserve = plan.work_limit, budget.reserve
    while waiting:
        cohort = start_cohort(waiting.pop(0))
        referee = Referee(plan, cohort, pool, budget, work)
        while cohort.running:
            until = plan.schedule.next_evaluation(cohort.step)
            try:
                checkpoints = cohort.advance(until, pool.evaluate)
            except torch.OutOfMemoryError as error:
                traceback.clear_frames(error.__traceback__)  # They hold the packs.
                # A step may be half done, so the members start again. Their checkpoints stay.
                waiting[:0] = _halve(cohort.running, has_ensemble=bool(pool.ensemble))
                break
            evaluated = budget.elapsed()
            if checkpoints:
                pool.add(checkpoints)
                pool.select(budget.share(0.05))
                on_round(checkpoints)
            # Whenever training stops, one more selection follows.
            budget.reserve = reserve + 1.5 * (budget.elapsed() - evaluated)
            cohort.keep(referee.survivors(checkpoints))
            pool.retire(cohort.running)
        if referee.progress() >= 1:
            return
        work -= cohort.work


def _halve(members: dict[int, Member], *, has_ensemble: bool) -> list[dict[int, Member]]:
    """Split members that ran out of device memory. A lone one is given up, if others got on."""
    items = list(members.items())
    if len(items) > 1:
        return [dict(items[: len(items) // 2]), dict(items[len(items) // 2 :])]
    if has_ensemble:
        return []
    raise MemoryError(
        "The device ran out of memory with one member. Lower batch_size, or the space's width or "
        "d_embedding, or pass device='cpu'."
    )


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
