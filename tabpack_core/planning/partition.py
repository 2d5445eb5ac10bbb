"""Grouping members into packs, and packs among workers. Grouping does not change the maths."""

import math
from collections.abc import Sequence
from itertools import groupby, pairwise, product
from typing import Any

import numpy as np

from tabpack_core.base.blocks import input_blocks
from tabpack_core.base.members import Member
from tabpack_core.base.resources import Hardware
from tabpack_core.base.table import Layout
from tabpack_core.planning import costs


def partition(
    members: Sequence[Member],
    seconds: Sequence[float],
    layout: Layout,
    hardware: Hardware,
    n_folds: int = 1,
) -> list[list[list[int]]]:
    """Return each worker's packs, as indices of members. A member's folds stay together.

    A CPU gets small packs of one shape, so that nothing is padded. An accelerator gets few packs:
    one for each width only if padding would cost more than their calls.
    """
    widths = [member.width for member in members]
    waste = np.dot(seconds, max(widths) / np.array(widths) - 1)
    by_width = hardware.is_cpu or waste > (len(set(widths)) - 1) * costs.pack_seconds(hardware)
    kinds = [_kind(member, layout, by_width, by_inputs=hardware.is_cpu) for member in members]
    shares: list[list[list[int]]] = []
    for share in _share_out(kinds, seconds, hardware.workers):
        shares.append([])
        for _, group in groupby(share, key=kinds.__getitem__):
            indices = sorted(group, key=lambda index: -members[index].depth)
            parameters = n_folds * sum(
                costs.count_parameters(members[index], layout) for index in indices
            )
            pieces = math.ceil(parameters / costs.PACK_PARAMETERS) if hardware.is_cpu else 1
            shares[-1] += [p.tolist() for p in np.array_split(indices, min(pieces, len(indices)))]
    return shares


def _share_out(kinds: list[Any], seconds: Sequence[float], workers: int) -> list[list[int]]:
    """Cut the members, in order of kind, into shares of about equal cost."""
    order = np.array(sorted(range(len(kinds)), key=kinds.__getitem__))
    own = np.array(seconds)[order]
    owners = ((own.cumsum() - own / 2) / own.sum() * workers).astype(int)
    shares = [order[owners == owner].tolist() for owner in np.unique(owners)]
    # Every round waits for its slowest worker, so neighbours swap a member if that evens them.
    for left, right in pairwise(shares):
        gap = sum(seconds[i] for i in left) - sum(seconds[j] for j in right)
        swaps = [
            (abs(gap - 2 * (seconds[i] - seconds[j])), i, j)
            for i, j in product(left, right)
            if kinds[i] == kinds[j]
        ]
        new_gap, i, j = min(swaps, default=(math.inf, 0, 0))
        if new_gap < abs(gap):
            left[left.index(i)], right[right.index(j)] = j, i
    return shares


def _kind(member: Member, layout: Layout, by_width: bool, *, by_inputs: bool) -> tuple[Any, ...]:
    """Return what members must have in common to share a pack."""
    shape = [(block.name, size) for block, size in input_blocks(member, layout).items()]
    return member.activation, member.optimizer, member.width * by_width, *shape * by_inputs
