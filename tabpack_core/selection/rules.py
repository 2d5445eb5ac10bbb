"""Choosing an ensemble from cached validation predictions (section 3.5 of the paper).

A rule takes the candidates' reduced predictions, best first, and returns their weights and the
ensemble's error. It asks `proceed` between pieces of work, and on a no returns what it has.
"""

import numpy as np

from tabpack_core.base.deadline import Proceed
from tabpack_core.selection.criteria import Criterion

Choice = tuple[np.ndarray, float]

# Candidates are scored together, as many as stay in cache.
_BATCH_VALUES = 2**17
_PRIOR_STRENGTH = 2.0
_PRIOR_POWER = 3.0
_BLEND_STEPS = 40


def greedy(reduced: np.ndarray, criterion: Criterion, size: int, proceed: Proceed) -> Choice:
    """From the best candidate, add whichever helps most, without replacement, while any does."""
    chosen: list[int] = []
    total, error, has_time = np.zeros_like(reduced[0]), np.inf, True
    remaining = np.arange(len(reduced))
    batch = 1 if criterion.is_slow else max(1, _BATCH_VALUES // total.size)
    while has_time and len(remaining) and len(chosen) < size:
        errors = []
        for start in range(0, len(remaining), batch):
            sums = reduced[remaining[start : start + batch]] + total
            errors.append(criterion.errors(np.multiply(sums, 1 / (len(chosen) + 1), out=sums)))
            if not (has_time := proceed()):
                break
        scanned = np.nan_to_num(np.concatenate(errors), nan=np.inf)
        best = int(scanned.argmin())  # Of equal candidates, the one that is best alone.
        if chosen and scanned[best] >= error:
            break
        error, total = scanned[best], total + reduced[remaining[best]]
        chosen.append(remaining[best])
        remaining = np.delete(remaining, best)
    weights = np.zeros(len(reduced))
    weights[chosen] = 1 / len(chosen)
    return weights, float(error)


def mix(weights: np.ndarray, reduced: np.ndarray) -> np.ndarray:
    """Return the weighted sum. Not through BLAS, whose threads would ignore `n_jobs`."""
    return np.asarray(np.einsum("c,c...->...", weights.astype(reduced.dtype), reduced))


def blend(reduced: np.ndarray, criterion: Criterion, size: int, proceed: Proceed) -> Choice:
    """Minimise the loss, with a pull towards a prior that fades as rows grow many.

    Greedy selection follows the noise of a few validation rows. The prior spreads weight
    widely, leaning to candidates that are good alone, and weight moves from there only as far as
    the rows' likelihood pays for it. The `size` heaviest candidates are kept.
    """
    target = criterion.target
    shares = target.row_weights / target.row_weights.sum()
    pull = _PRIOR_STRENGTH * float(np.square(shares).sum())
    flat = reduced.reshape(len(reduced), -1)
    prior = -_PRIOR_POWER * np.log(np.maximum(criterion.errors(reduced), 0) + 1e-9)

    def assess(logits: np.ndarray) -> tuple[np.ndarray, float, np.ndarray]:
        logits = logits - np.logaddexp.reduce(logits)
        weights = np.exp(logits)
        value, slope = target.task.loss.likelihood(mix(weights, reduced), shares)
        gradient = np.einsum("cn,n->c", flat, slope.ravel().astype(flat.dtype))
        penalty = pull * (logits - prior)
        return logits, value + (weights * penalty).sum(), gradient + penalty

    # Mirror descent, at a rate that grows while steps succeed. 1 / pull would be the exact step
    # for a linear loss, so no larger rate can help.
    (logits, value, gradient), rate = assess(prior), 0.1 / pull
    for _ in range(_BLEND_STEPS):
        trial = assess(logits - rate * gradient)
        gain = value - trial[1]
        if gain >= 0:
            logits, value, gradient = trial
        rate = min(1.5 * rate, 1 / pull) if gain >= 0 else rate / 4
        if 0 <= gain < 0.003 * pull or not proceed():
            break
    weights = np.exp(logits)
    weights[np.argsort(-weights, kind="stable")[size:]] = 0
    weights[weights < 0.02 * weights.max()] = 0
    weights /= weights.sum()
    return weights, float(criterion.errors(mix(weights, reduced)[None])[0])
