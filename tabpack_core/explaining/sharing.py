"""The credit of a sparse matrix's bag, which moves as one player, shared among its columns."""

from collections.abc import Callable

import numpy as np

from tabpack_core.data.encoder import Encoder
from tabpack_core.data.reader import Raw
from tabpack_core.data.sparse import Bag


class BagShares:
    """`explain` gives contributions in the order of the frame, whose last column is the bag."""

    def __init__(self, encoder: Encoder, bag: Bag, explain: Callable[[Raw], np.ndarray]) -> None:
        assert encoder.background is not None
        self._bag, self._explain = bag, explain
        # The bag acts through its scores, which are linear in the columns.
        weights = [own for own in encoder.statistics if own.of_words][-1].table[:, 1:].T
        scores, credits = encoder.background.bags[0] @ weights, explain(encoder.background)[:, -2]
        self._slopes = weights @ np.linalg.lstsq(scores - scores.mean(0), credits, 1e-3)[0]
        sizes = np.abs(self._slopes) * bag.sizes + 1e-150
        self._shares = sizes / sizes.sum()

    def spread(self, values: np.ndarray, own: np.ndarray | float = 0.0) -> np.ndarray:
        """From [rows, the frame's columns] to the matrix's, with the words' `own` effects."""
        words = own + np.outer(values[:, -1] - np.atleast_2d(own).sum(1), self._shares)
        words[:, : self._bag.position] += values[:, :-1]
        result = np.zeros((len(values), self._bag.width))
        result[:, self._bag.places] = words
        return result

    def __call__(self, raw: Raw) -> np.ndarray:
        values, own = self._explain(raw), raw.bags[0].toarray() * self._slopes
        return np.column_stack([self.spread(values[:, :-1], own), values[:, -1]])
