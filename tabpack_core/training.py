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

Members = dict[int, Member]
Wanted = tuple[int, int, float]
"""A member's key, a step, and the weight of that checkpoint."""


def train(
    plan: Plan,
    pool: Pool,
    budget: Budget,
    start_cohort: Callable[[Members], Cohort],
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
                # A step may be half done, so the members start again. Their checkpoints stay.
                is_needed = not (pool.ensemble or waiting)
                waiting[:0] = _halve(cohort.running, error, is_needed=is_needed)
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


def retrain(
    members: Members, wanted: list[Wanted], start_cohort: Callable[[Members], Cohort]
) -> list[Selected]:
    """Train to each wanted step, with no validation.

    If time runs out, members are taken as they are, and those that never started are left out.
    """
    waiting, results = [members], []
    while waiting:
        members = waiting.pop(0)
        try:
            results += _replay(start_cohort(members), [w for w in wanted if w[0] in members])
        except torch.OutOfMemoryError as error:
            waiting[:0] = _halve(members, error, is_needed=True)
    total = sum(weight for _, weight in results)
    return [Selected(s.member, s.step, weight / total, s.parameters) for s, weight in results]


def _halve(members: Members, error: Exception, *, is_needed: bool) -> list[Members]:
    """Split members that ran out of device memory. A lone one is given up, unless it is needed."""
    traceback.clear_frames(error.__traceback__)  # They hold the packs.
    items = list(members.items())
    if len(items) > 1:
        return [dict(items[: len(items) // 2]), dict(items[len(items) // 2 :])]
    if is_needed:
        raise error
    return []


def _replay(cohort: Cohort, wanted: list[Wanted]) -> list[tuple[Selected, float]]:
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
    return results
