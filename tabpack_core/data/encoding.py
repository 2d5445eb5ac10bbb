"""Fitting an encoder on a fit's rows, and encoding them as its table."""

from collections.abc import Sequence
from dataclasses import dataclass
from zlib import crc32

import numpy as np
import pandas as pd

from tabpack_core.base.deadline import Deadline
from tabpack_core.base.resources import check_free_memory
from tabpack_core.base.table import Table
from tabpack_core.base.targets import Target
from tabpack_core.base.threads import ParallelMap
from tabpack_core.data.columns import find_kind, read_numbers, split_columns
from tabpack_core.data.encoder import Encoder
from tabpack_core.data.numeric import Numbers
from tabpack_core.data.pairs import fit_pairs
from tabpack_core.data.reader import Category, Column, Reader
from tabpack_core.data.statistics import (
    FEW_VALUES,
    Fitted,
    find_codes,
    find_jagged_values,
    fit_statistic,
)

# Quantiles are read from this many rows at most.
_SAMPLE_ROWS = 50_000
_PATTERN_ROWS = 1024
# Work goes in pieces of about this many cells, so that temporaries stay in cache.
CHUNK_CELLS = 2**16


@dataclass(frozen=True)
class EncodingRules:
    """How a preset encodes."""

    max_one_hot: int
    """The most levels of one column that get an input of their own."""
    flags_missing: bool
    """Whether a number that is missing sets a flag."""
    finds_levels: bool
    """Whether numbers that act as levels get target statistics."""


class TrainingColumns:
    """An `encoder` that has seen no target, and what its statistics will need of the rows."""

    def __init__(
        self,
        X: pd.DataFrame,
        rows: np.ndarray,
        transforms: Sequence[str],
        rules: EncodingRules,
        rng: np.random.Generator,
        deadline: Deadline,
    ) -> None:
        self._rows, self._deadline, self._sample = rows, deadline, None
        if len(rows) > _SAMPLE_ROWS:
            self._sample = np.sort(rng.choice(len(rows), _SAMPLE_ROWS, replace=False))
        self._seed = int(rng.integers(2**31))
        self._sources, self._codes, patterns = split_columns(X), {}, {}
        columns: list[Column] = []
        for at, source in enumerate(self._sources):
            deadline.check()
            columns.append(Column(at, kind := find_kind(source)))
            if kind == "category":
                columns[at], self._codes[at] = Category.fit(at, source, rows, rules.max_one_hot)
                patterns[at] = self._codes[at][:_PATTERN_ROWS]
            else:
                patterns[at] = read_numbers(source, rows[:_PATTERN_ROWS], kind).argsort(
                    kind="stable"
                )
        # Ordered by their contents, the columns give the same fit whatever their order or names.
        columns.sort(key=lambda column: crc32(patterns[column.position].tobytes()))

        numeric, size = [c for c in columns if c.kind != "category"], CHUNK_CELLS // len(rows) + 1
        parts = []
        for start in range(0, len(numeric) or 1, size):
            deadline.check()
            values = np.reshape([*map(self._read, numeric[start : start + size])], (-1, len(rows)))
            parts.append(
                Numbers.fit(values, self._sample, transforms, rules.flags_missing, self._seed)
            )
        self.encoder = Encoder(columns, Numbers.join([numbers for numbers, _ in parts]))
        counts = np.concatenate([counts for _, counts in parts])
        self._repeats = rules.finds_levels & (counts > FEW_VALUES) & (counts <= len(rows) / 5)

    def _read(self, column: Column) -> np.ndarray:
        return read_numbers(self._sources[column.position], self._rows, column.kind)

    def fit_statistics(self, target: Target) -> list[Fitted]:
        """Fit statistics for many levels, for pairs of them, and for numbers that act as levels."""
        encoder, seed, found = self.encoder, self._seed, {}
        sample = slice(None) if self._sample is None else self._sample
        codes = {at: self._codes[column.position] for at, column in encoder.many_levels.items()}
        for at, column in enumerate(encoder.columns):
            if at in codes:
                keys = np.arange(1, encoder.many_levels[at].n_codes)
                found[at] = fit_statistic((at,), keys, codes[at], target, seed)
            elif column.kind != "category" and self._repeats[encoder.places[at]]:
                self._deadline.check()
                values = self._read(column)[None]
                scaled = encoder.numbers.scaled(values, [encoder.places[at]])
                knots = find_jagged_values(scaled[0, sample], target.summaries[0][:, sample])
                if knots is not None:
                    own = find_codes(knots, scaled)[0]
                    found[at] = fit_statistic((at,), knots, own, target, seed)
                    found[at][1][:, np.isnan(values[0])] = 0
        features = {at: found[at][1] for at in codes}
        pairs = fit_pairs(codes, features, target, seed, self._deadline.begin("pairs"))
        return [*found.values(), *pairs]


def encode_table(
    encoder: Encoder,
    X: pd.DataFrame,
    rows: np.ndarray,
    transforms: Sequence[str],
    features: Sequence[np.ndarray] | None,
    deadline: Deadline,
    parallel: ParallelMap,
) -> Table:
    """Encode `rows` of `X`, with their own `features` of each statistic if they are given."""
    layout, reader = encoder.layout(1), Reader(encoder.columns, X)
    check_free_memory(len(rows) * layout.row_bytes(len(transforms)), "The encoded table")
    slot_type = np.int8 if max(layout.slot_counts, default=0) < 128 else np.int16
    table = Table(
        tuple(transforms),
        np.empty((len(transforms), len(rows), layout.n_numeric), np.float32),
        np.empty((len(rows), len(layout.slot_counts)), slot_type),
        np.empty((len(rows), len(layout.level_counts)), np.int16),
    )
    size = max(CHUNK_CELLS // len(encoder.columns), 128)

    def fill(start: int) -> None:
        deadline.check()
        into = slice(start, start + size)
        own = features and [feature[:, into] for feature in features]
        inputs = encoder.encode(reader.read(rows[into]), transforms, own)
        for index, name in enumerate(transforms):
            table.numeric[index, into] = inputs.numeric[name].T
        table.slots[into], table.levels[into] = inputs.slots.T, inputs.levels.T

    parallel(fill, range(0, len(rows), size))
    return table
