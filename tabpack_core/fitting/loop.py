"""The training loop (section 3 of the paper)."""

from collections.abc import Callable, Iterator
from itertools import count

import torch

from tabpack_core.base.deadline import Deadline
from tabpack_core.base.members import Member
from tabpack_core.fitting.group import MemberGroup, Members, halve
from tabpack_core.fitting.stopping import EarlyStopping
from tabpack_core.fitting.validation import Evaluated, Validation
from tabpack_core.planning.plan import Plan


def train(
    plan: Plan,
    later: Iterator[list[Member]],
    validation: Validation,
    deadline: Deadline,
    start_group: Callable[[Members], MemberGroup],
    on_round: Callable[[list[Evaluated]], None],
) -> None:
    """Train members until they stop helping or the time ends, keeping the ensemble up to date.

    The `later` groups are asked for one by one, once the plan's have ended.
    """
    keys, pool, work = count(), validation.pool, plan.work_limit
    waiting = [{next(keys): member for member in members} for members in plan.groups]
    while members := waiting.pop(0) if waiting else {next(keys): m for m in next(later, ())}:
        group = start_group(members)
        stopping = EarlyStopping(plan.schedule, group, pool, deadline, work)
        while group.running:
            until = plan.schedule.next_evaluation(group.step)
            try:
                checkpoints = group.advance(until, validation.evaluate)
            except torch.OutOfMemoryError as error:
                # A step may be half done, so the members start again. Their checkpoints stay.
                waiting[:0] = halve(group.running, error, is_needed=not (pool.ensemble or waiting))
                break
            evaluated = deadline.elapsed()
            if checkpoints:
                validation.select(checkpoints)
                on_round(checkpoints)
            # Whenever training stops, one more selection follows.
            deadline.expect("selection", 1.5 * (deadline.elapsed() - evaluated))
            group.keep(stopping.survivors([candidates[0] for _, candidates in checkpoints]))
            pool.retire(group.running)
        if stopping.progress() >= 1:
            return
        work -= group.work
