"""Choosing and fitting target statistics from some rows' targets, and from no others'."""

from itertools import combinations, takewhile

import numpy as np

from tabpack_core.base.deadline import Deadline, Proceed
from tabpack_core.base.targets import Target
from tabpack_core.data import pairs
from tabpack_core.data.encoding import TrainingColumns
from tabpack_core.data.scores import fit_scores
from tabpack_core.data.statistics import (
    Fitted,
    Statistic,
    are_identifiers,
    are_jagged,
    find_codes,
    fit_table,
    pair_keys,
)

Key = tuple[str, tuple[int, ...]]
"""What a statistic goes by, "levels", "pair", "values", "identifiers" or "words", and columns."""


class StatisticSearch:
    """Rows with the same one of `units` give each other no statistics."""

    def __init__(
        self, columns: TrainingColumns, units: np.ndarray | None, deadline: Deadline
    ) -> None:
        self._columns, self._units, self._deadline = columns, units, deadline
        self._groupings: dict[Key, tuple[np.ndarray, np.ndarray]] = {}

    def choose(self, rows: np.ndarray, target: Target, proceed: Proceed) -> dict[Key, Fitted]:
        """Fit statistics for many levels, pairs of them, words, and numbers that act as levels.

        `target` is that of `rows`, which rise. `proceed` bounds the search for pairs.
        """
        many = list(self._columns.encoder.many_levels)
        keys: list[Key] = [("levels", (at,)) for at in many]
        keys += [("words", (at,)) for at in self._columns.encoder.texts]
        keys += filter(
            None, (self._test_number(at, rows, target) for at in self._columns.repeating)
        )
        found = {key: self.fit(key, rows, target) for key in keys}
        if not (most := pairs.max_pairs(len(many), len(self._columns))):
            return found
        features = {at: found["levels", (at,)][1][:, rows] for at in many}
        alone = pairs.ScoreTest([], target)
        best = sorted(many, key=lambda at: -alone.of(features[at]))[: pairs.MAX_COLUMNS]
        test, passed = pairs.ScoreTest([features[at] for at in best], target), []
        candidates = sorted(combinations(range(len(best)), 2), key=sum)[: 2 * most]
        for pair in takewhile(lambda _: proceed(), candidates):
            key = "pair", tuple(sorted(best[i] for i in pair))
            fitted = self.fit(key, rows, target)
            if (strength := test.of(fitted[1][:, rows])) > pairs.STANDARD_ERRORS:
                passed.append((strength, key, fitted))
        passed.sort(key=lambda item: -item[0])
        return found | {key: fitted for _, key, fitted in passed[:most]}

    def fit(self, key: Key, rows: np.ndarray, target: Target) -> Fitted:
        """Return the statistic of `rows`, and the features of all rows."""
        self._deadline.check()
        units = None if self._units is None else self._units[rows]
        if key[0] == "words":
            bags = self._columns.bags(key[1][0])
            table, own = fit_scores(bags[rows], target, units, self._columns.seed)
            statistic = Statistic(key[1], np.arange(0), table, of_words=True)
            (features := statistic.weigh(bags))[:, rows] = own
            return statistic, features
        if key not in self._groupings:
            self._groupings[key] = self._group(*key)
        keys, codes = self._groupings[key]
        table, own = fit_table(codes[rows], len(keys) + 1, target, units, self._columns.seed)
        features = table[:, codes]
        features[:, rows] = own
        if key[0] in ("values", "identifiers"):
            features[:, np.isnan(self._columns.column(key[1][0]))] = 0
        return Statistic(key[1], keys, table), features

    def _group(self, kind: str, columns: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        """Return the keys, and each row's place among them from 1, or 0. No target has a say."""
        values = self._columns.column(columns[0])
        if kind == "levels":
            return np.arange(1, values.max() + 1, dtype=np.int64), values
        if kind == "pair":
            return pairs.most_frequent(pair_keys(values, self._columns.column(columns[1])))
        if kind == "values":
            values = self._scaled(columns[0])
            keys = np.unique(values[self._columns.is_sampled & ~np.isnan(values)])
        else:
            whole = values[np.abs(values) < 2**53]
            distinct, counts = np.unique(whole[whole % 1 == 0], return_counts=True)
            keys = distinct[counts > 1].astype(np.int64)
        return keys, find_codes(keys, values[None])[0].astype(np.int32)

    def _scaled(self, at: int) -> np.ndarray:
        encoder = self._columns.encoder
        return encoder.numbers.scaled(self._columns.column(at)[None], [encoder.places[at]])[0]

    def _test_number(self, at: int, rows: np.ndarray, target: Target) -> Key | None:
        self._deadline.check()
        columns, summaries = self._columns, target.summaries[0]
        if self._units is not None:  # Or every value of a copied row would seem to tell its target.
            is_first = columns.is_first[rows]
            rows, summaries = rows[is_first], summaries[:, is_first]
        is_sampled = columns.is_sampled[rows]
        if are_jagged(self._scaled(at)[rows[is_sampled]], summaries[:, is_sampled]):
            return "values", (at,)
        is_many = columns.repeating[at]
        return (
            ("identifiers", (at,))
            if is_many and are_identifiers(columns.column(at)[rows], summaries)
            else None
        )
