"""Made-up rows that stand for the training rows."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.stats import rankdata

from tabpack_core.data.reader import Raw

N_ROWS = 128
_LEAST_ROWS, _SPLITTING_COLUMNS = 6, 100


def make_background(sample: Raw, rng: np.random.Generator) -> Raw:
    """Give each column evenly spaced quantiles, in an order that keeps its ties to the others.

    A made-up row's order comes from a cluster of real ones: their mean ranks, and a random sum of
    their differences from those.
    """
    values = sample.values
    ranks = rankdata(np.nan_to_num(values, nan=np.inf), axis=1)
    clusters = _halve(ranks[:: len(ranks) // _SPLITTING_COLUMNS + 1].T, rng)
    own = clusters[np.arange(N_ROWS) * len(clusters) // N_ROWS]
    draws = rng.standard_normal(own.shape) / np.sqrt(own.shape[1])
    mixes = draws - draws.mean(1, keepdims=True) + 1 / own.shape[1]
    places = np.einsum("crk,rk->cr", ranks[:, own], mixes).argsort(kind="stable").argsort()
    ordered, n = np.sort(values), len(sample.numbers)
    near = ordered[
        :, (_spaced(values.shape[1]) + np.arange(-1, 3)[:, None]).clip(0, values.shape[1] - 1)
    ]
    with np.errstate(invalid="ignore"):  # A number that is rare could identify a row.
        is_common = (near == near[:, 1:2]).sum(1) > 2
        near[:n, 1] = np.where(is_common, near[:, 1], (near / 4).sum(1))[:n]
    values = np.take_along_axis(near[:, 1], places, 1)
    return Raw.split(values, len(sample.numbers), [_draw_bags(own, rng) for own in sample.bags])


def _halve(ranks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return [clusters, rows], by halving each where its [rows, columns] `ranks` vary most."""
    n = len(ranks)
    count = 1 << min(max(n // _LEAST_ROWS, 1), N_ROWS).bit_length() - 1
    clusters = rng.permutation(n)[None, : n // count * count]
    while len(clusters) < count:
        own = ranks[clusters] - ranks[clusters].mean(1, keepdims=True)
        along = rng.standard_normal((*clusters.shape, 1))
        for _ in range(3):
            along = own @ (own.swapaxes(1, 2) @ along)
        clusters = np.take_along_axis(clusters, along[..., 0].argsort(), 1).reshape(
            2 * len(own), -1
        )
    return clusters


def _spaced(count: int) -> np.ndarray:
    return (2 * np.arange(N_ROWS) + 1) * count // (2 * N_ROWS)


def _draw_bags(bags: Any, rng: np.random.Generator) -> Any:
    sizes = rng.permutation(np.sort(np.diff(bags.indptr))[_spaced(bags.shape[0])])
    words = rng.choice(bags.indices, sizes.sum())
    pairs = np.unique([np.arange(N_ROWS).repeat(sizes), words], axis=1)
    # A word's mean value, since each single one is a training row's.
    counts, sums = (np.bincount(bags.indices, own, bags.shape[1]) for own in (None, bags.data))
    values = (sums[pairs[1]] / counts[pairs[1]]).astype(np.float32)
    return csr_array((values, tuple(pairs)), (N_ROWS, bags.shape[1]))
