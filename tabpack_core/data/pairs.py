"""Whether a pair of many-level columns, such as a user and an item, deserves statistics."""

import numpy as np

from tabpack_core.base.targets import Target

MAX_COLUMNS, _MAX_PAIRS, _MAX_KEYS = 10, 24, 2**15
# Pairs times rows, which bounds their memory and time on a long table.
_MAX_CELLS = 4_000_000
# Two rows of a pair count each other, so chance reaches 1.4 times as far as these errors say.
STANDARD_ERRORS = 5


def max_pairs(n_columns: int, n_rows: int) -> int:
    """Return the most pairs that so many many-level columns can give."""
    return min(n_columns * (n_columns - 1) // 2, _MAX_PAIRS, _MAX_CELLS // n_rows)


class ScoreTest:
    """Measures what out-of-fold means say about the target, beyond the `known` features."""

    def __init__(self, known: list[np.ndarray], target: Target) -> None:
        summaries, weights = target.summaries
        self._rows = slice(None, None, len(target) // 50_000 + 1)
        self._scales = np.sqrt(weights[None, self._rows], dtype=np.float64)
        inputs = np.vstack([np.ones_like(self._scales), *(own[:, self._rows] for own in known)])
        self._basis = np.linalg.qr((inputs * self._scales).T)[0]
        self._residuals = self._unexplained(summaries)

    def _unexplained(self, values: np.ndarray) -> np.ndarray:
        scaled = values[:, self._rows] * self._scales
        return scaled - scaled @ self._basis @ self._basis.T

    def of(self, own: np.ndarray) -> float:
        """Return the strongest covariance of a mean with its target, in standard errors."""
        products = self._unexplained(own[1:]) * self._residuals
        return float((products.sum(1) / (np.sqrt(np.square(products).sum(1)) + 1e-9)).max())


def most_frequent(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted keys to keep, and each row's place among them from 1, or 0.

    Keys seen once stay, for their frequency.
    """
    distinct, inverse, counts = np.unique(keys, return_inverse=True, return_counts=True)
    is_kept = np.ones(len(distinct), bool)
    is_kept[np.argsort(-counts, kind="stable")[_MAX_KEYS:]] = False
    return distinct[is_kept], (is_kept.cumsum() * is_kept).astype(np.int32)[inverse]
