"""Training the selected members again, on all rows, to the steps at which they were selected."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch

from tabpack_core.base.members import Member
from tabpack_core.base.network import Checkpoint
from tabpack_core.fitting.group import MemberGroup, Members, halve
from tabpack_core.fitting.result import Pick
from tabpack_core.nn.trainer import PackTrainer

# A refit that time cuts short still serves if it has this share of its steps.
NEAR_ENOUGH = 0.75

Wanted = tuple[Member, int]
"""A member, whose seed tells its networks apart, and a step."""


def list_networks(picks: Sequence[Pick], count: int) -> list[list[Wanted]]:
    """Return each pick's networks.

    With a `count` of 0, a member's picks are stages of one network, which is the cheapest to train.
    Otherwise there are that many, each with its own seed, and heavy picks get those to spare.
    """
    members, shares = [Member(**pick["member"]) for pick in picks], np.ones(len(picks), int)
    for _ in range(count - len(picks)):
        # A pick adds weight² / networks to the variance that comes from the seeds.
        shares[
            np.argmax(np.square([pick["weight"] for pick in picks]) / shares / (shares + 1))
        ] += 1
    return [
        [
            (replace(member, seed=member.seed + count * (at * count + k)), pick["step"])
            for k in range(n)
        ]
        for at, (member, pick, n) in enumerate(zip(members, picks, shares.tolist(), strict=True))
    ]


def retrain(
    networks: Sequence[Sequence[Wanted]], size: int, start_group: Callable[[Members], MemberGroup]
) -> list[list[Checkpoint]]:
    """Return checkpoints for each pick's `networks`, training `size` of them at a time.

    If time runs out, a network is taken as it is. One that never started, or diverged, has none.
    """
    wanted = [item for own in networks for item in own]
    members = [*enumerate(dict.fromkeys(member for member, _ in wanted))]
    waiting = [dict(members[start : start + size]) for start in range(0, len(members), size)]
    reached: dict[Wanted, Checkpoint] = {}
    while waiting:
        some = waiting.pop(0)
        try:
            reached |= _replay(start_group(some), [w for w in wanted if w[0] in some.values()])
        except torch.OutOfMemoryError as error:
            waiting[:0] = halve(some, error, is_needed=True)
    return [[reached[item] for item in own if item in reached] for own in networks]


def _replay(group: MemberGroup, wanted: list[Wanted]) -> dict[Wanted, Checkpoint]:
    def snapshots(keys: dict[int, int], trainer: PackTrainer) -> list[Checkpoint]:
        return [*map(trainer.snapshot, keys)]

    latest: dict[Member, Checkpoint] = {}
    reached = {}
    for member, step in sorted(wanted, key=lambda item: item[1]):
        needed = {other for other, last in wanted if last >= step}
        group.keep([key for key, other in group.running.items() if other in needed])
        if group.running and step > group.step:
            latest |= {item.member: item for item in group.advance(step, snapshots)}
        if member in latest and all(
            np.isfinite(x).all() for x in latest[member].parameters.values()
        ):
            reached[member, step] = latest[member]
    return reached
