"""Choosing an ensemble from cached validation predictions (section 3.5 of the paper).

A rule takes the candidates' evidence, best candidate first, and returns their weights. It asks
`proceed` between pieces of work, and returns what it has when the answer is no.
"""

from collections.abc import Callable

import numpy as np

from tabpack_core.criteria import Criterion

Proceed = Callable[[], bool]


def greedy(evidence: np.ndarray, criterion: Criterion, size: int, proceed: Proceed) -> np.ndarray:
    """From the best candidate, add whichever helps most, without replacement, while any does."""
    chosen, total, error = [], np.zeros_like(evidence[0]), np.inf
    remaining = np.arange(len(evidence))
    while len(remaining) and len(chosen) < size:
        errors = []
        for start in range(0, len(remaining), criterion.batch):
            if errors and not proceed():
                break
            sums = evidence[remaining[start : start + criterion.batch]] + total
            errors.append(criterion.errors(np.multiply(sums, 1 / (len(chosen) + 1), out=sums)))
        scanned = np.nan_to_num(np.concatenate(errors), nan=np.inf)
        best = int(scanned.argmin())  # Of equal candidates, the one that is best alone.
        if chosen and scanned[best] >= error:
            break
        error, total = scanned[best], total + evidence[remaining[best]]
        chosen.append(remaining[best])
        remaining = np.delete(remaining, best)
        if not proceed():
            break
    weights = np.zeros(len(evidence))
    weights[chosen] = 1 / len(chosen)
    return weights


def mix(weights: np.ndarray, evidence: np.ndarray) -> np.ndarray:
    """Return the weighted sum. Not through BLAS, whose threads would ignore `n_jobs`."""
    return np.asarray(np.einsum("c,c...->...", weights.astype(evidence.dtype), evidence))


def blend(evidence: np.ndarray, criterion: Criterion, size: int, proceed: Proceed) -> np.ndarray:
    return greedy(evidence, criterion, size, proceed)
