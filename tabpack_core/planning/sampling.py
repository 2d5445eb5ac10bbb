"""Drawing members from ranges (section 3.7 of the paper)."""

from typing import Any

import numpy as np
from scipy.stats import qmc

from tabpack_core.base.members import HYPERPARAMETERS, Member, Number, Space


def draw_members(space: Space, count: int, rng: np.random.Generator) -> list[Member]:
    """Draw from a checked space.

    Each member is a plain random draw, but together they form a scrambled Sobol sample. A few
    independent draws often miss the corner, such as both rates high, that a table needs.
    """
    # Sobol's first dimensions cover their pairs best, and `Member` ends with the optimizer's.
    names = [name for name in reversed(HYPERPARAMETERS) if name in space]
    varied = [name for name in names if len(set(space[name])) > 1]
    sobol = qmc.Sobol(max(len(varied), 1), seed=rng).random_base2(max(count - 1, 0).bit_length())
    members = []
    for point in sobol[:count].tolist():
        positions = dict(zip(varied, point, strict=False))
        values = {name: _draw(name, space[name], positions.get(name, 0.0)) for name in names}
        members.append(Member(**values, seed=int(rng.integers(2**31))))
    return members


def _draw(name: str, entry: Any, position: float) -> Any:
    kind = HYPERPARAMETERS[name]
    if isinstance(entry, tuple) and isinstance(kind, Number):
        return kind.draw(entry[0], entry[1], position)
    return entry[int(position * len(entry))]
