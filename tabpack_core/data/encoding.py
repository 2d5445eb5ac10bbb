"""Fitting an encoder on a fit's rows, and encoding them as its table."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from zlib import crc32

import numpy as np
import pandas as pd

from tabpack_core.base.deadline import Deadline
from tabpack_core.base.resources import check_free_memory
from tabpack_core.base.table import Table
from tabpack_core.base.targets import Target
from tabpack_core.base.threads import ParallelMap
from tabpack_core.data.columns import Column, read_numbers, split_columns
from tabpack_core.data.encoder import Encoder
from tabpack_core.data.kinds import MANY_VALUES
from tabpack_core.data.levels import Category, name_levels
from tabpack_core.data.numeric import Numbers
from tabpack_core.data.pairs import fit_pairs
from tabpack_core.data.reader import Raw
from tabpack_core.data.statistics import (
    FEW_VALUES,
    Fitted,
    find_codes,
    find_identifiers,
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
    max_levels: int | None
    flags_missing: bool
    """Whether a number that is missing sets a flag."""
    finds_levels: bool
    """Whether numbers that act as levels get target statistics."""


class TrainingColumns:
    """The training rows, read once, and an `encoder` of them that has seen no target."""

    def __init__(
        self,
        X: pd.DataFrame,
        kinds: Sequence[Column],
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
        self._sources, columns = split_columns(X), list(kinds)
        self._parsed: dict[int, np.ndarray] = {}
        for at, (column, source) in enumerate(zip(kinds, self._sources, strict=True)):
            if column.kind == "category":
                deadline.check()
                columns[at], self._parsed[at] = Category.fit(
                    at, *name_levels(source, rows), rules.max_one_hot, rules.max_levels
                )
            elif source.stored_kind != "number":
                deadline.check()
                self._parsed[at] = read_numbers(source, rows, column)
        columns = self._in_order(columns)

        numeric, size = [c for c in columns if c.kind != "category"], CHUNK_CELLS // len(rows) + 1
        parts = []
        for start in range(0, len(numeric) or 1, size):
            deadline.check()
            values = np.reshape([*map(self._read, numeric[start : start + size])], (-1, len(rows)))
            parts.append(
                Numbers.fit(values, self._sample, transforms, rules.flags_missing, self._seed)
            )
        self.encoder = Encoder(columns, Numbers.join([numbers for numbers, _ in parts]))
        counts = np.concatenate([counts for _, counts in parts]) * rules.finds_levels
        self._may_be_jagged = (counts > FEW_VALUES) & (counts <= len(rows) / 5)
        self._may_identify = (counts >= MANY_VALUES) & (counts < min(len(rows), _SAMPLE_ROWS))

    def _in_order(self, columns: list[Column]) -> list[Column]:
        """Order the columns by their contents, so that their order in the frame changes nothing."""

        def pattern(column: Column) -> int:
            values = self._read(column, slice(_PATTERN_ROWS))
            # A number goes by its ranks, which its units do not change.
            ranks = values if column.kind == "category" else values.argsort(kind="stable")
            return crc32(ranks.tobytes())

        def contents(column: Column) -> tuple[int, str]:
            values = np.nan_to_num(self._read(column), nan=np.pi)
            return crc32(values + 0), str(self._sources[column.position].name)

        alike = defaultdict(list)
        for column in columns:
            alike[pattern(column)].append(column)
        groups = (alike[key] for key in sorted(alike))
        return [
            c for group in groups for c in (sorted(group, key=contents) if group[1:] else group)
        ]

    def _read(self, column: Column, part: slice = slice(None)) -> np.ndarray:
        if column.position in self._parsed:
            return self._parsed[column.position][part]
        return read_numbers(self._sources[column.position], self._rows[part], column)

    def read(self, part: slice) -> Raw:
        numbers = [self._read(c, part) for c in self.encoder.columns if c.kind != "category"]
        codes = [self._read(c, part) for c in self.encoder.columns if c.kind == "category"]
        return Raw.stack(numbers, codes, len(self._rows[part]))

    def fit_statistics(self, target: Target) -> list[Fitted]:
        """Fit statistics for many levels, for pairs of them, and for numbers that act as levels."""
        encoder, seed, found = self.encoder, self._seed, {}
        codes = {at: self._read(column) for at, column in encoder.many_levels.items()}
        for at, column in enumerate(encoder.columns):
            if at in codes:
                keys = np.arange(1, len(encoder.many_levels[at].levels) + 1)
                found[at] = fit_statistic((at,), keys, codes[at], target, seed)
            elif column.kind != "category" and (fitted := self._fit_number(at, target)):
                found[at] = fitted
        features = {at: found[at][1] for at in codes}
        pairs = fit_pairs(codes, features, target, seed, self._deadline.begin("pairs"))
        return [*found.values(), *pairs]

    def _fit_number(self, at: int, target: Target) -> Fitted | None:
        place, keys = self.encoder.places[at], None
        if not (self._may_be_jagged[place] or self._may_identify[place]):
            return None
        self._deadline.check()
        values, summaries = self._read(self.encoder.columns[at])[None], target.summaries[0]
        if self._may_be_jagged[place]:
            sample = slice(None) if self._sample is None else self._sample
            scaled = self.encoder.numbers.scaled(values, [place])
            if (keys := find_jagged_values(scaled[0, sample], summaries[:, sample])) is not None:
                values = scaled
        if keys is None and self._may_identify[place]:
            keys = find_identifiers(values[0], summaries)
        if keys is None:
            return None
        statistic, own = fit_statistic((at,), keys, find_codes(keys, values)[0], target, self._seed)
        return statistic, np.where(np.isnan(values), np.float32(0), own)


def encode_table(
    encoder: Encoder,
    read: Callable[[slice], Raw],
    n_rows: int,
    transforms: Sequence[str],
    features: Sequence[np.ndarray] | None,
    deadline: Deadline,
    parallel: ParallelMap,
) -> Table:
    """Encode the rows that `read` gives, with their own `features` of each statistic if given."""
    layout = encoder.layout(1)
    check_free_memory(n_rows * layout.row_bytes(len(transforms)), "The encoded table")
    slot_type = np.int8 if max(layout.slot_counts, default=0) < 128 else np.int16
    table = Table(
        tuple(transforms),
        np.empty((len(transforms), n_rows, layout.n_numeric), np.float32),
        np.empty((n_rows, len(layout.slot_counts)), slot_type),
        np.empty((n_rows, len(layout.level_counts)), np.int16),
    )
    size = max(CHUNK_CELLS // len(encoder.columns), 128)

    def fill(start: int) -> None:
        deadline.check()
        into = slice(start, start + size)
        own = features and [feature[:, into] for feature in features]
        inputs = encoder.encode(read(into), transforms, own)
        for index, name in enumerate(transforms):
            table.numeric[index, into] = inputs.numeric[name].T
        table.slots[into], table.levels[into] = inputs.slots.T, inputs.levels.T

    parallel(fill, range(0, n_rows, size))
    return table
