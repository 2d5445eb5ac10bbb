"""The weakest columns of a wide table, which move as one player and then share its credit."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.linalg import lsqr

from tabpack_core.base.arrays import Runs
from tabpack_core.data.reader import Raw
from tabpack_core.explaining.walks import MAX_PLAYERS, Predictor

_ROWS, _CELLS = 4096, 2**23
# Where a column's bins start. The last ones keep a flag that is seldom set apart.
_EDGES = np.array([0, 0.125, 0.25, 0.375, 0.5, 0.625, 0.75, 0.875, 0.95, 0.999])


class Tail:
    """Fits each column's own effect, by bins, to the predictions of shuffled background rows."""

    def __init__(self, background: Raw, predict: Predictor, texts: np.ndarray) -> None:
        values = np.sort(background.values)
        shape = len(values), min(_ROWS, _CELLS // len(values) + 64)
        picks = np.random.default_rng(0).integers(values.shape[1], size=shape)
        shuffled = np.take_along_axis(values, picks, 1)
        bags = [own[picks[at]] for own, at in zip(background.bags, texts, strict=True)]
        predictions = predict(Raw.split(shuffled, len(background.numbers), bags))
        predictions -= predictions.mean()

        edges = np.nan_to_num(values[:, (_EDGES * values.shape[1]).astype(int)], nan=np.inf)
        self._edges = Runs(edges.ravel(), np.full(len(edges), len(_EDGES)))
        bins = self._find(shuffled).T.ravel()
        starts = np.arange(0, len(bins) + 1, len(values))
        design = csr_array((np.ones(len(bins)), bins, starts), (shape[1], edges.size))
        self._effects, counts = lsqr(design, predictions, damp=5.0, iter_lim=20)[0], design.sum(0)
        # A column that acts only together with another one changes the spread of what is left.
        left = np.abs(predictions - design @ self._effects)
        spreads = (left - left.mean()) @ design / (counts + 100)
        sizes = (counts * (self._effects**2 + spreads**2)).reshape(edges.shape).sum(1) + 1e-150
        sizes[texts] = 2 * sizes.max()
        self.players = np.minimum(np.argsort(-sizes, kind="stable").argsort(), MAX_PLAYERS - 1)
        self._is_inside = self.players == MAX_PLAYERS - 1
        self._shares = sizes / sizes[self._is_inside].sum()

    def _find(self, values: np.ndarray) -> np.ndarray:
        return self._edges.find(np.nan_to_num(values, nan=np.inf))

    def share_out(self, credits: np.ndarray, raw: Raw) -> np.ndarray:
        """From [rows, players] to [rows, columns]."""
        own = self._effects[self._find(raw.values)].T
        inside = own + np.outer(credits[:, -1] - own @ self._is_inside, self._shares)
        return np.where(self._is_inside, inside, credits[:, self.players])
