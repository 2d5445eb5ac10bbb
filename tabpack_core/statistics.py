"""Target statistics: features that tell a member what the target was, for the same value."""

import numpy as np

from tabpack_core.targets import Target

MAX_LEVELS = 4096
_FOLDS = 10
_PRIOR_ROWS = 5.0
# Embeddings can tell this many values apart by themselves.
_FEW_VALUES = 16
_COMMON_ROWS = 8


def level_statistics(
    codes: np.ndarray, size: int, target: Target, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the frequency and mean target of each of `size` codes, as [codes, features].

    Also return the training rows' own features. Those come from the other folds' rows alone, or
    members would read each row's target back from its input.
    """
    targets, weights = target.summaries
    cells = np.random.default_rng(seed).integers(_FOLDS, size=len(codes)) * size + codes

    def outside_each_fold(values: np.ndarray) -> np.ndarray:
        sums = np.bincount(cells, values, _FOLDS * size).reshape(_FOLDS, size)
        return sums.sum(0) - np.vstack([sums, np.zeros(size)])

    mass = outside_each_fold(weights) + _PRIOR_ROWS
    means = [outside_each_fold(weights * target) / mass for target in targets]
    counts = np.bincount(codes, minlength=size)
    others = np.vstack([np.tile(counts - 1, (_FOLDS, 1)), counts]).clip(0)
    others[:, 0] = 0
    table = np.stack([np.log1p(others), *means], axis=-1).reshape(-1, 1 + len(means))
    sample = table[cells[:: len(cells) // 50_000 + 1]]
    table = ((table - sample.mean(0)) / (sample.std(0) + 1e-9)).clip(-5, 5).astype(np.float32)
    return table[-size:].copy(), table[cells]


def find_codes(known: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return each value's place among the sorted `known` ones, counted from 1, or 0 for none."""
    places = known.searchsorted(values).clip(max=len(known) - 1)
    return np.where(known[places] == values, places + 1, 0)


def find_jagged_values(values: np.ndarray, targets: np.ndarray) -> np.ndarray | None:
    """Return a column's distinct values if they repeat and the target jumps between neighbours.

    Such numbers, like tariffs or codes, act as levels, which no smooth function can follow.
    """
    is_present = ~np.isnan(values)
    distinct, codes, counts = np.unique(values[is_present], return_inverse=True, return_counts=True)
    is_common = counts >= _COMMON_ROWS
    if is_common.sum() <= _FEW_VALUES or len(distinct) > min(len(codes) / 5, MAX_LEVELS):
        return None
    sizes = counts[is_common]
    noise = 1 / sizes[1:-1] + (1 / sizes[:-2] + 1 / sizes[2:]) / 4
    for target in targets[:, is_present]:
        means = np.bincount(codes, target)[is_common] / sizes
        jumps = np.square(means[1:-1] - (means[:-2] + means[2:]) / 2)
        # Chance gives hardly any jumps of three standard errors, and a smooth curve only a few.
        is_jump = jumps > 9 * target.var() * noise
        if is_jump.sum() >= max(6, len(jumps) / 6):
            return distinct
    return None
