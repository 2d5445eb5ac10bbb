"""The training loop (section 3 of the paper)."""

import traceback
from collections.abc import Callable
from dataclasses import replace
from itertools import count

import numpy as np
import torch

from tabpack_core.base.deadline import Deadline
from tabpack_core.base.members import Member
from tabpack_core.base.network import Selected
from tabpack_core.fitting.group import MemberGroup
from tabpack_core.fitting.result import Pick
from tabpack_core.fitting.stopping import EarlyStopping
from tabpack_core.fitting.validation import Checkpoints, Validation
from tabpack_core.nn.trainer import PackTrainer
from tabpack_core.planning.plan import Plan

Members = dict[int, Member]


def train(
    plan: Plan,
    validation: Validation,
    deadline: Deadline,
    start_group: Callable[[Members], MemberGroup],
    on_round: Callable[[Checkpoints], None],
) -> None:
    """Train members until they stop helping or the time ends, keeping the ensemble up to date."""
    keys, pool, work = count(), validation.pool, plan.work_limit
    waiting = [{next(keys): member for member in members} for members in plan.groups]
    while waiting:
        group = start_group(waiting.pop(0))
        stopping = EarlyStopping(plan.schedule, group, pool, deadline, work)
        while group.running:
            until = plan.schedule.next_evaluation(group.step)
            try:
                checkpoints = dict(group.advance(until, validation.evaluate))
            except torch.OutOfMemoryError as error:
                # A step may be half done, so the members start again. Their checkpoints stay.
                waiting[:0] = _halve(group.running, error, is_needed=not (pool.ensemble or waiting))
                break
            evaluated = deadline.elapsed()
            if checkpoints:
                validation.select(checkpoints)
                on_round(checkpoints)
            # Whenever training stops, one more selection follows.
            deadline.expect("selection", 1.5 * (deadline.elapsed() - evaluated))
            group.keep(stopping.survivors(checkpoints))
            pool.retire(group.running)
        if stopping.progress() >= 1:
            return
        work -= group.work


def retrain(
    members: Members, picks: list[Pick], start_group: Callable[[Members], MemberGroup]
) -> list[tuple[int, Selected]]:
    """Train to each pick's step, with no validation, and return the members' keys and weights.

    If time runs out, members are taken as they are, and those that never started are left out.
    """
    waiting, results = [members], []
    while waiting:
        members = waiting.pop(0)
        try:
            results += _replay(start_group(members), [p for p in picks if p["key"] in members])
        except torch.OutOfMemoryError as error:
            waiting[:0] = _halve(members, error, is_needed=True)
    total = sum(item.weight for _, item in results)
    return [(key, replace(item, weight=item.weight / total)) for key, item in results]


def _halve(members: Members, error: Exception, *, is_needed: bool) -> list[Members]:
    """Split members that ran out of device memory. A lone one is given up, unless it is needed."""
    traceback.clear_frames(error.__traceback__)  # They hold the packs.
    items = list(members.items())
    if len(items) > 1:
        return [dict(items[: len(items) // 2]), dict(items[len(items) // 2 :])]
    if is_needed:
        raise error
    return []


def _replay(group: MemberGroup, picks: list[Pick]) -> list[tuple[int, Selected]]:
    def snapshots(keys: tuple[int, ...], trainer: PackTrainer) -> list[tuple[int, Selected]]:
        return [(key, trainer.snapshot(index)) for index, key in enumerate(keys)]

    reached: dict[int, Selected] = {}
    results = []
    for pick in sorted(picks, key=lambda pick: pick["step"]):
        group.keep([other["key"] for other in picks if other["step"] >= pick["step"]])
        if group.running and pick["step"] > group.step:
            reached |= dict(group.advance(pick["step"], snapshots))
        item = reached.get(pick["key"])
        if item and all(np.isfinite(value).all() for value in item.parameters.values()):
            results.append((pick["key"], replace(item, weight=pick["weight"])))
    return results
