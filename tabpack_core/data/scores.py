"""What sparse bags, of a text's words or of a matrix's columns, say of topics and the target."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.linalg import LinearOperator, cg
from sklearn.utils.extmath import randomized_svd

from tabpack_core.base.targets import Target
from tabpack_core.data.statistics import deal_units

_TOPICS, TOPIC_WORDS, _TOPIC_ROWS = 16, 2000, 10_000
N_SCORES, _FOLDS, _ITERATIONS = 2, 5, 12
# A word stands out if, by itself, it moves the target by so many standard errors.
_STANDS_OUT = 3.0
_FEW_ROWS = 5


def fit_topics(bags: csr_array) -> np.ndarray:
    """Return the [topics, 1 + words] table of the directions in which the bags vary most."""
    bags = bags[:: bags.shape[0] // _TOPIC_ROWS + 1, :TOPIC_WORDS]
    inputs, scales = _scaled(bags)
    count = min(_TOPICS, min(bags.shape) // 4 + 1)
    weights = randomized_svd(inputs, count, n_iter=3, random_state=0)[2]
    return _standardised(weights, weights @ inputs.T, scales)[0]


def fit_scores(
    bags: csr_array, target: Target, units: np.ndarray | None, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """As `fit_table`, for two ridge regressions of the target on the rows' `bags`.

    One suits a target that many words move a little. The other heeds only those that stand out.
    """
    (targets, weights), (inputs, scales) = target.summaries, _scaled(bags)
    folds, n_words = deal_units(len(target), units, _FOLDS, seed), len(scales)
    # Arrays are [rows or words, folds, targets]: without each fold's rows, and then with all.
    masks = ((folds[:, None] != np.arange(_FOLDS + 1)) * weights[:, None])[..., None]
    values = targets.T.astype(np.float32)[:, None]
    right, mass = _times(inputs.T, masks * values), _times(inputs.power(2).T, masks)
    noise = (masks * values**2).sum(0) / (masks.sum(0) + 1e-9)
    excess = right**2 / (mass * noise + 1e-20) - _STANDS_OUT**2
    # The prior variances of the words' weights, over that of the noise.
    priors = np.ones_like(right), excess.clip(0) / (mass + 1e-20)
    tables, scores = [], []
    for prior in priors:
        used = np.flatnonzero(prior.any((1, 2)))
        own, solution = inputs[:, used] if len(used) < n_words else inputs, np.zeros_like(right)
        solution[used] = _solve(own, masks, right[used], mass[used], prior[used])
        tables.append(solution[:, -1].T)
        scores.append(_times(own, solution[used])[np.arange(len(folds)), folds].T)
    return _standardised(np.vstack(tables), np.vstack(scores), scales)


def _solve(
    inputs: csr_array, masks: np.ndarray, right: np.ndarray, mass: np.ndarray, prior: np.ndarray
) -> np.ndarray:
    """Solve all regressions as one, in units that give their equations a diagonal of ones."""
    units, penalty = np.sqrt(prior / (1 + prior * mass)), 1 / (1 + prior * mass)

    def product(flat: np.ndarray) -> np.ndarray:
        own = flat.reshape(right.shape)
        return np.ravel(
            units * _times(inputs.T, masks * _times(inputs, units * own)) + penalty * own
        )

    operator = LinearOperator((right.size,) * 2, product, dtype=np.float32)
    solution = cg(operator, (units * right).ravel(), rtol=3e-3, maxiter=_ITERATIONS)[0]
    return np.asarray(units * solution.reshape(right.shape))


def _times(matrix: csr_array, values: np.ndarray) -> np.ndarray:
    _, folds, targets = values.shape
    return np.asarray(matrix @ values.reshape(-1, folds * targets)).reshape(-1, folds, targets)


def _scaled(bags: csr_array) -> tuple[csr_array, np.ndarray]:
    """Weigh the words by their rarity and not their units, for a mean squared length of one."""
    (n_rows, n_words), squares = bags.shape, np.square(bags.data, dtype=np.float64)
    counts, sums = (np.bincount(bags.indices, own, n_words) for own in (squares > 0, squares))
    units = np.sqrt(sums / counts.clip(1))
    # A few values may all be small by chance, and a new row's would then count hugely.
    usual = np.median(units[counts > 0]) if counts.any() else 1.0
    units = np.where(counts < _FEW_ROWS, np.maximum(units, usual), units)
    scales = (1 + np.log((1 + n_rows) / (1 + counts))) * (counts > 0) / units
    scales = (scales / np.sqrt(scales**2 @ sums / n_rows or 1)).astype(np.float32)
    values = bags.data * scales[bags.indices]
    return csr_array((values, bags.indices, bags.indptr), bags.shape), scales


def _standardised(
    weights: np.ndarray, features: np.ndarray, scales: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    mean, spread = features.mean(1, keepdims=True), features.std(1, keepdims=True)
    # Features are clipped at five, which must not flatten what a few rows' rare words say.
    spread = np.maximum(spread, np.quantile(abs(features - mean), 0.9995, 1, keepdims=True) / 5)
    # Texts from a template vary in few directions. The others would magnify rounding.
    spread[spread <= 1e-4 * np.abs(weights).max(1, keepdims=True)] = np.inf
    table, features = np.hstack([-mean, weights * scales]) / spread, (features - mean) / spread
    return table.astype(np.float32), features.clip(-5, 5).astype(np.float32)
