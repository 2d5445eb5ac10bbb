"""Grouping members into packs, and packs among workers. Grouping does not change the maths."""

import math
from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np

from tabpack_core import costs
from tabpack_core.devices import Hardware
from tabpack_core.members import Member
from tabpack_core.parameters import input_blocks
from tabpack_core.table import Layout


def partition(
    members: Sequence[Member], seconds: Sequence[float], layout: Layout, hardware: Hardware
) -> list[list[list[int]]]:
    """Return each worker's packs, as indices of members.

    A CPU gets small packs of one shape, so that nothing is padded. An accelerator gets as few
    packs as it can. Workers take neighbouring members, in shares of about equal cost.
    """

    def kind(index: int) -> tuple[Any, ...]:
        return pack_kind(members[index], layout, padded=not hardware.is_cpu)

    order = sorted(range(len(members)), key=kind)
    ends = np.cumsum([seconds[index] for index in order])
    middles = ends - np.diff(ends, prepend=0) / 2
    owners = (middles / ends[-1] * hardware.workers).astype(int)
    shares: list[list[list[int]]] = []
    for _, share in groupby(zip(owners, order, strict=True), key=lambda pair: pair[0]):
        shares.append([])
        for _, group in groupby((index for _, index in share), key=kind):
            indices = sorted(group, key=lambda index: -members[index].depth)
            parameters = sum(costs.count_parameters(members[index], layout) for index in indices)
            pieces = math.ceil(parameters / costs.PACK_PARAMETERS) if hardware.is_cpu else 1
            shares[-1] += [p.tolist() for p in np.array_split(indices, min(pieces, len(indices)))]
    return shares


def pack_kind(member: Member, layout: Layout, *, padded: bool) -> tuple[Any, ...]:
    """Return what members must have in common to share a pack."""
    shape = [(block.name, size) for block, size in input_blocks(member, layout).items()]
    return member.activation, member.optimizer, *(() if padded else (member.width, *shape))
