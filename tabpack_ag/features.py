"""Undoing what AutoGluon's feature generator did to dates and text, which TabPack reads itself."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from autogluon.common.features.feature_metadata import FeatureMetadata
from autogluon.common.features.types import S_DATETIME_AS_INT, S_STACK, S_TEXT_NGRAM

MODEL_NAME = "TabPack"
_DATE_PARTS = ("year", "month", "day", "dayofweek", "hour", "minute", "second")
# So few n-grams can be columns like any other.
_FEW_NGRAMS = 48
_CHUNK_CELLS = 2**24
_LAST_SECOND = 2.54e11  # Of the year 9999.
_TEXT = "__ngrams__"


@dataclass(frozen=True)
class Features:
    """The columns that become `times` again, the `ngrams` that become one text, and the rest."""

    times: tuple[tuple[str, float, int], ...] = ()
    """Each with its ticks to a second, and the fewest ticks that any was from 1970."""
    ngrams: tuple[str, ...] = ()
    dropped: tuple[str, ...] = ()

    @classmethod
    def find(cls, X: pd.DataFrame, metadata: FeatureMetadata | None) -> Self:
        def having(kind: str) -> list[str]:
            names = metadata.get_features(required_special_types=[kind]) if metadata else []
            return [name for name in names if name in X]

        dated, ngrams, stacked = map(having, (S_DATETIME_AS_INT, S_TEXT_NGRAM, S_STACK))
        times = [
            name for name in dated if name.rpartition(".")[2] not in _DATE_PARTS or "." not in name
        ]
        dropped = [f"{n}.{part}" for n in times for part in _DATE_PARTS if f"{n}.{part}" in dated]
        if len(stacked) < X.shape[1]:
            # A network can learn a lower TabPack's predictions from the columns. What is left is
            # a trace of the other folds' targets, which would tell it those of held rows.
            dropped += [name for name in stacked if MODEL_NAME in name]
        known = [(name, _guess_ticks(X[name]), X[name].abs().min()) for name in times]
        return cls(tuple(known), tuple(ngrams) * (len(ngrams) > _FEW_NGRAMS), tuple(dropped))

    def __call__(self, X: pd.DataFrame) -> pd.DataFrame:
        if not (self.times or self.ngrams or self.dropped):
            return X
        result = X.drop(columns=[*self.ngrams, *self.dropped])
        for name, ticks, least in self.times:
            values = X[name].to_numpy(np.float64)
            # AutoGluon counts in each table's own unit. Another one is off by a thousandfold.
            is_likely = (abs(values) >= min(least / 30, 1e7 * ticks)) & (
                abs(values) < _LAST_SECOND * ticks
            )
            ticks = ticks if 2 * is_likely.sum() >= len(X) else _guess_ticks(X[name])
            result[name] = (values / ticks * 1e6).round().astype("datetime64[us]")
        if self.ngrams:
            # The marks keep neighbouring columns from being read as a pair of words.
            words = np.array([f"{at}; " for at in range(len(self.ngrams))], object)
            counts, size = X[list(self.ngrams)], _CHUNK_CELLS // len(words) + 1
            chunks = (counts[at : at + size].to_numpy() > 0 for at in range(0, len(X), size))
            result[_TEXT] = ["".join(words[row]) for own in chunks for row in own.copy()]
        return result


def _guess_ticks(values: pd.Series) -> float:
    """Take the largest unit in which the middle one of the different times is before 2262."""
    typical = np.median(np.abs(values.unique().astype(np.float64)))
    return next((ticks for ticks in (1.0, 1e3, 1e6) if typical / ticks < 9.2e9), 1e9)
