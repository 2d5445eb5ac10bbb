"""An ensemble's contributions and importances, in the order of the user's columns."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from tabpack_core.base.network import Blend, Selected
from tabpack_core.base.targets import Task
from tabpack_core.base.threads import serial_blas
from tabpack_core.data.encoder import Encoder
from tabpack_core.data.reader import Raw
from tabpack_core.explaining.sharing import BagShares
from tabpack_core.explaining.tail import Tail
from tabpack_core.explaining.walks import MAX_PLAYERS, plan_walks

# Networks predict much alike, so more walks by fewer of them give a better mean for the work.
_TEAMS = 3
_MAX_OUTPUTS = 6


class Explainer:
    """Columns are in the order of a `Raw`, numbers and then codes, until they are returned."""

    def __init__(self, encoder: Encoder, task: Task, selected: Sequence[Selected]) -> None:
        assert encoder.background is not None
        self._encoder, self._task, self._background = encoder, task, encoder.background
        teams: list[list[Selected]] = [[] for _ in selected[:_TEAMS]]
        for item in sorted(selected, key=lambda item: -item.weight):
            min(teams, key=lambda team: sum(own.weight for own in team)).append(item)
        layout = encoder.layout(task.loss.n_outputs)
        self._shares = np.array([sum(item.weight for item in team) for team in teams])
        self._teams = [
            Blend([replace(item, weight=item.weight / share) for item in team], layout, task.loss)
            for team, share in zip(teams, self._shares, strict=True)
        ]
        is_code = np.array([column.kind == "category" for column in encoder.columns])
        places = encoder.places + len(self._background.numbers) * is_code
        self._order = places[np.argsort([column.position for column in encoder.columns])]
        self._texts = places[encoder.texts]
        self._functions: dict[int, tuple[Callable[[Raw], np.ndarray], BagShares | None]] = {}

    def of(self, output: int) -> Callable[[Raw], np.ndarray]:
        """Return what gives rows their [rows, columns + 1] contributions and baseline."""
        explain, shares = self._ready(output)
        return shares or explain

    def _ready(self, output: int) -> tuple[Callable[[Raw], np.ndarray], BagShares | None]:
        if output not in self._functions:
            with serial_blas:
                explain, bag = self._prepare(output), self._encoder.bag
                self._functions[output] = (
                    explain,
                    BagShares(self._encoder, bag, explain) if bag else None,
                )
        return self._functions[output]

    @cached_property
    def importances(self) -> np.ndarray:
        """Of the background rows. With several outputs, of the largest few together."""
        means = self._decode(self._outputs(0, self._background)).mean(0)
        outputs = np.argsort(-means)[: min(self._task.n_scored, _MAX_OUTPUTS)].tolist()
        parts = []
        for explain, shares in map(self._ready, outputs):
            own = np.abs(explain(self._background)[:, :-1]).mean(0, keepdims=True)
            parts.append(shares.spread(own) if shares else own)
        sizes = np.mean(parts, (0, 1))
        return np.asarray(sizes / (sizes.sum() or 1))

    def _outputs(self, team: int, raw: Raw) -> np.ndarray:
        blend, size = self._teams[team], self._teams[team].piece_rows
        pieces = (raw.rows(slice(at, at + size)) for at in range(0, len(raw.codes.T) or 1, size))
        return np.hstack([blend(self._encoder.encode(own, blend.transforms)) for own in pieces])

    def _decode(self, outputs: np.ndarray) -> np.ndarray:
        values = self._task.decode(outputs)
        return values[:, None] if values.ndim == 1 else values

    def _prepare(self, output: int) -> Callable[[Raw], np.ndarray]:
        def predictor(team: int) -> Callable[[Raw], np.ndarray]:
            return lambda raw: self._decode(self._outputs(team, raw))[:, output]

        background, predictors = self._background, [*map(predictor, range(len(self._teams)))]
        is_wide = len(self._order) > MAX_PLAYERS
        tail = Tail(background, predictors[0], self._texts) if is_wide else None
        players = tail.players if tail else np.arange(len(self._order))
        walks = plan_walks(background, players, self._texts, predictors, self._shares)
        start = self._shares @ [own.firsts.mean() for own in walks]

        def contributions(raw: Raw) -> tuple[np.ndarray, np.ndarray]:
            """Return them up to a constant for each column, and the predictions."""
            outputs = [self._outputs(team, raw) for team in range(len(walks))]
            ends = (self._decode(own)[:, output] for own in outputs)
            values = np.tensordot(
                self._shares, [w(raw, e) for w, e in zip(walks, ends, strict=True)], 1
            )
            # A floor of zero, or sorted quantiles, make the whole differ from its teams' mean.
            whole = self._decode(np.tensordot(self._shares, outputs, 1))[:, output]
            sizes = np.abs(values) + 1e-150
            values += ((whole - start - values.sum(1)) / sizes.sum(1))[:, None] * sizes
            return tail.share_out(values, raw) if tail else values, whole

        # Exact values average zero over the background. That undoes most of the luck of which few
        # of its rows the walks start from.
        bias, baseline = (own.mean(0) for own in contributions(background))

        def explain(raw: Raw) -> np.ndarray:
            values = (contributions(raw)[0] - bias)[:, self._order]
            return np.column_stack([values, np.full(len(values), baseline)])

        return explain
