"""Walks, which turn a background row into the explained one a player at a time.

A player is a column, or several. It is credited with the change in the prediction as it moves, and
its mean credit over all orders and all background rows is its Shapley value.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from tabpack_core.data.reader import Raw

Predictor = Callable[[Raw], np.ndarray]

_STEPS, _PROBES = 40, 48
MAX_PLAYERS = _STEPS + 1
_PIECE_CELLS = 2**17


@dataclass(frozen=True)
class Walks:
    """Each leaves from one of the `starts`, and moves the players by its row of `ranks`.

    `players` has each column's, and `texts` the columns that bring a bag of words with them.
    """

    starts: Raw
    ranks: np.ndarray
    players: np.ndarray
    texts: np.ndarray
    predict: Predictor

    @cached_property
    def firsts(self) -> np.ndarray:
        return self.predict(self.starts)

    def __call__(self, raw: Raw, ends: np.ndarray) -> np.ndarray:
        """Return the [rows, players] mean credits, given the rows' own predictions."""
        n_walks, n_players = self.ranks.shape
        path = np.empty((n_walks, n_players + 1, len(ends)))
        path[:, 0], path[:, -1] = self.firsts[:, None], ends
        walks, steps = np.mgrid[:n_walks, 1:n_players].reshape(2, -1)
        size = _PIECE_CELLS // (len(ends) * len(self.players) + 1) + 1
        for at in (slice(start, start + size) for start in range(0, len(walks), size)):
            between = self.between(raw, walks[at], steps[at])
            path[walks[at], steps[at]] = self.predict(between).reshape(len(walks[at]), len(ends))
        return np.asarray(
            np.take_along_axis(np.diff(path, axis=1), self.ranks[..., None], 1).mean(0).T
        )

    def between(self, raw: Raw, walks: np.ndarray, steps: np.ndarray) -> Raw:
        """Return all rows as they are after each of some `steps` of some `walks`."""
        n, has_moved = len(raw.codes.T), (steps > self.ranks[walks][:, self.players].T)[..., None]
        values = np.where(has_moved, raw.values[:, None], self.starts.values[:, walks, None])
        picks = np.where(has_moved[self.texts], np.arange(n), n + walks[:, None])
        pairs = zip(raw.bags, self.starts.bags, picks, strict=True)
        bags = [sparse.vstack(pair, "csr")[own.ravel()] for *pair, own in pairs]
        return Raw.split(values.reshape(len(values), -1), len(raw.numbers), bags)


def plan_walks(
    background: Raw,
    players: np.ndarray,
    texts: np.ndarray,
    predictors: Sequence[Predictor],
    shares: np.ndarray,
) -> list[Walks]:
    """Return other walks for each predictor, of `_STEPS` steps in all, to be mixed by `shares`."""
    rng, n_players = np.random.default_rng(0), players.max() + 1
    count = _STEPS // max(n_players - 1, 1)
    count -= count % 2 * (count > 6)  # Of many, an odd one without its reverse does more harm.
    some = rng.permutation(len(background.codes.T))[
        : min(_PROBES, _PROBES * 100 // len(players) + 2)
    ]
    probes = Walks(
        background.rows(some),
        rng.random((len(some), n_players)).argsort(),
        players,
        texts,
        predictors[0],
    )
    # An order and its reverse, from one row, share out exactly what two players do together.
    weights = np.bincount(np.arange(count * len(shares)) // 2, shares.repeat(count))
    starts = _typical_rows(probes, background, weights, rng).repeat(2)
    ranks = _varied_orders(len(starts) // 2, n_players, rng)
    ranks = np.stack([ranks, n_players - 1 - ranks], 1).reshape(-1, n_players)
    parts = (slice(at * count, (at + 1) * count) for at in range(len(predictors)))
    return [
        Walks(background.rows(starts[part]), ranks[part], players, texts, predict)
        for part, predict in zip(parts, predictors, strict=True)
    ]


def _varied_orders(count: int, n_players: int, rng: np.random.Generator) -> np.ndarray:
    """Return [count, players] ranks, each of which agrees least with those before it."""
    options = rng.random((20 * count, n_players)).argsort()
    first, second = np.triu_indices(n_players, 1)
    signs = np.sign(options[:, first] - options[:, second])
    agreements, picks = np.square(signs @ signs.T), [0]
    while len(picks) < count:
        picks.append(int(agreements[picks].sum(0).argmin()))
    return options[picks]


def _typical_rows(
    probes: Walks, background: Raw, weights: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return rows whose weighted mean prediction is that of all, wherever walks have got to."""
    n_probes, n_players = probes.ranks.shape
    mixed = probes.between(
        background, np.arange(n_probes), rng.integers(1, n_players + 1, n_probes)
    )
    effects = probes.predict(mixed).reshape(n_probes, -1)
    effects -= effects.mean(1, keepdims=True)
    products, picks = effects.T @ effects, rng.permutation(effects.shape[1])[: len(weights)]
    for at in [*range(len(picks))] * 4:
        others = np.delete(weights, at) @ products[np.delete(picks, at)]
        picks[at] = (weights[at] * products.diagonal() + 2 * others).argmin()
    return picks
