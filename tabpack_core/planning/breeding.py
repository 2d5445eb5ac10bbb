"""Members for the time that is left: variants of those that the ensemble uses."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from tabpack_core.base.members import Member

VARIED = ("sigma", "sharpness", "muon_lr", "adamw_lr", "weight_decay")
_LOG_SPREAD = 0.5


@dataclass(frozen=True)
class Breeding:
    """So many `generations` may follow the first, of up to `size`, with the `varied` changed."""

    generations: int
    size: int
    varied: tuple[str, ...]

    def children(
        self,
        weights: Mapping[Member, float],
        cost: Callable[[Member], float],
        budget: float,
        rng: np.random.Generator,
    ) -> list[Member]:
        """Share the places out by the parents' `weights`, as far as the `budget` goes."""
        children, counts = [], dict.fromkeys(weights, 0)
        for _ in range(self.size):
            parent = max(weights, key=lambda member: weights[member] / (2 * counts[member] + 1))
            if (budget := budget - cost(parent)) < 0:
                break
            counts[parent] += 1
            factors = rng.lognormal(0, _LOG_SPREAD, len(self.varied)).tolist()
            own = {n: getattr(parent, n) * f for n, f in zip(self.varied, factors, strict=True)}
            children.append(replace(parent, **own, seed=int(rng.integers(2**31))))
        return children
