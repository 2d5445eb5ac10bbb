"""Fitting an encoder on a fit's rows, and encoding them as its table."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import Any
from zlib import crc32

import numpy as np

from tabpack_core.base.deadline import Deadline
from tabpack_core.base.resources import check_free_memory
from tabpack_core.base.table import Layout, Table
from tabpack_core.base.targets import Task
from tabpack_core.base.threads import ParallelMap
from tabpack_core.data.background import make_background
from tabpack_core.data.calendar import Calendar, find_proxies
from tabpack_core.data.columns import Column, read_numbers, split_columns
from tabpack_core.data.copies import find_copies
from tabpack_core.data.encoder import Encoder
from tabpack_core.data.formulas import Formulas, find_contrasts, list_gaps
from tabpack_core.data.kinds import MANY_VALUES
from tabpack_core.data.levels import Category, name_levels
from tabpack_core.data.numeric import Numbers
from tabpack_core.data.reader import Raw
from tabpack_core.data.rows import Rows
from tabpack_core.data.scores import N_SCORES, fit_topics
from tabpack_core.data.sparse import Bag
from tabpack_core.data.statistics import FEW_VALUES, Statistic
from tabpack_core.data.words import find_words, read_bags

# Quantiles are read from this many rows at most.
_SAMPLE_ROWS = 50_000
_PATTERN_ROWS = 1024
# What is derived from the columns is fitted on a smaller sample.
_DERIVING_ROWS, _DERIVING_CELLS = 4000, 1_000_000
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
    finds_copies: bool
    """Whether copies of a row count once, and stay in one fold."""
    finds_levels: bool
    """Whether numbers that act as levels get target statistics."""
    derives: bool
    """Whether times get calendars and gaps, and free text its words."""
    max_contrasts: int = 0


class TrainingColumns:
    """The training rows, read once, and an `encoder` of them that has seen no target."""

    def __init__(
        self,
        rows: Rows,
        kinds: Sequence[Column],
        transforms: Sequence[str],
        rules: EncodingRules,
        rng: np.random.Generator,
        deadline: Deadline,
    ) -> None:
        self._rows, self.transforms, sample = rows.index, transforms, None
        self.is_sampled = np.full(len(rows), len(rows) <= _SAMPLE_ROWS)
        if len(rows) > _SAMPLE_ROWS:
            self.is_sampled[sample := np.sort(rng.choice(len(rows), _SAMPLE_ROWS, False))] = True
        self.seed = int(rng.integers(2**31))
        self._sources, columns, names = split_columns(rows.X), list(kinds), {}
        self._parsed: dict[int, np.ndarray] = {}
        self._bags: dict[int, Any] = {}
        for at, (column, source) in enumerate(zip(kinds, self._sources, strict=True)):
            if isinstance(column, Bag):  # Until copies are found, a sum stands for each row.
                self._bags[at] = column.bags(source, rows.index)
                self._parsed[at] = self._bags[at] @ np.sin(np.arange(1.0, column.n_words + 1))
            elif column.kind == "category":
                deadline.check()
                self._parsed[at], names[at] = name_levels(source, rows.index)
            elif source.stored_kind != "number":
                deadline.check()
                self._parsed[at] = read_numbers(source, rows.index, column)

        # A column that names every row differently is not used, so it tells no copies apart.
        texts = {c.position for c in kinds if c.spelling == "words" and rules.derives}
        used = [
            partial(self._read, c)
            for c in kinds
            if len(names.get(c.position, ())) < len(rows) or c.position in texts
        ]
        self.copies = (
            find_copies([*used, lambda: rows.y], len(rows)) if rules.finds_copies else None
        )
        everything = np.arange(len(rows))
        self.is_first = everything == (everything if self.copies is None else self.copies)
        self._parsed |= {at: np.zeros(len(rows), np.int16) for at in self._bags}
        for at, own in names.items():
            indices = self._parsed[at]
            category, self._parsed[at] = Category.fit(
                at, indices, own, self.is_first, rules.max_one_hot, rules.max_levels
            )
            if at in texts and (words := find_words(own)):
                category = replace(category, words=words)
                self._bags[at] = read_bags(category.counter, own, indices)
                deadline.check()
            columns[at] = category
        columns = self._in_order(columns)

        numeric, size = [c for c in columns if c.kind != "category"], CHUNK_CELLS // len(rows) + 1
        parts = []
        for start in range(0, len(numeric) or 1, size):
            deadline.check()
            values = np.reshape([*map(self._read, numeric[start : start + size])], (-1, len(rows)))
            parts.append(Numbers.fit(values, sample, transforms, rules.flags_missing, self.seed))
        self.encoder = Encoder(columns, Numbers.join([numbers for numbers, _ in parts]))
        counts = np.concatenate([counts for _, counts in parts]) * rules.finds_levels
        is_many = (counts >= MANY_VALUES) & (counts < min(len(rows), _SAMPLE_ROWS))
        repeats = is_many | ((counts > FEW_VALUES) & (counts <= len(rows) / 5))
        places = [at for at, column in enumerate(columns) if column.kind != "category"]
        self.repeating = {places[i]: bool(is_many[i]) for i in np.flatnonzero(repeats)}
        """The numeric columns that may act as levels, and whether they have very many values."""
        self.encoder = self._derive(rules)

    def _derive(self, rules: EncodingRules) -> Encoder:
        """Return the encoder with all that needs several columns, or more than a column's ranks."""
        encoder, rng = self.encoder, np.random.default_rng(self.seed)
        size = min(len(self), _DERIVING_ROWS, max(_DERIVING_CELLS // len(encoder.columns), 100))
        sample = self.read(np.sort(rng.choice(len(self), size, replace=False)))
        kinds = np.array([column.kind for column in encoder.columns])
        times = np.flatnonzero((kinds == "time") & rules.derives).tolist()
        plain, calendars = np.flatnonzero(kinds == "number"), []
        for at in times:
            if calendar := Calendar.fit(at, self.column(at)):
                own = (sample.numbers[encoder.places[columns]] for columns in (at, plain))
                calendars.append(replace(calendar, proxies=plain[find_proxies(*own)].tolist()))
        plain = np.setdiff1d(plain, [at for own in calendars for at in own.proxies])
        terms = find_contrasts(sample.numbers, encoder.places[plain], rules.max_contrasts)
        return replace(
            encoder,
            statistics=[
                Statistic((at,), np.arange(0), fit_topics(self.bags(at)), of_words=True)
                for at in encoder.texts
            ],
            calendars=calendars,
            gaps=Formulas.fit(list_gaps(encoder.places[times].tolist()), sample.numbers),
            contrasts=Formulas.fit(terms, sample.numbers),
            background=make_background(sample, rng),
        )

    def __len__(self) -> int:
        return len(self._rows)

    def least_layout(self, task: Task, n_pairs: int = 0) -> Layout:
        """Return the layout with the statistics that are sure to come, and `n_pairs` more."""
        layout = self.encoder.layout(task.loss.n_outputs)
        n_features = (len(layout.level_counts) + n_pairs) * (1 + task.n_summaries)
        n_features += len(self._bags) * N_SCORES * task.n_summaries
        return replace(layout, n_numeric=layout.n_numeric + n_features, n_statistics=n_features)

    def column(self, at: int) -> np.ndarray:
        """Return the numbers or codes of the encoder's column `at`."""
        return self._read(self.encoder.columns[at])

    @property
    def n_bag_values(self) -> int:
        return sum(bags.nnz for bags in self._bags.values())

    def bags(self, at: int) -> Any:
        return self._bags[self.encoder.columns[at].position]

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

    def _read(self, column: Column, part: slice | np.ndarray = slice(None)) -> np.ndarray:
        if column.position in self._parsed:
            return self._parsed[column.position][part]
        return read_numbers(self._sources[column.position], self._rows[part], column)

    def read(self, part: slice | np.ndarray) -> Raw:
        numbers = [self._read(c, part) for c in self.encoder.columns if c.kind != "category"]
        codes = [self._read(c, part) for c in self.encoder.columns if c.kind == "category"]
        bags = [self.bags(at)[part] for at in self.encoder.texts]
        return Raw.stack(numbers, codes, bags, len(self._rows[part]))


def encode_table(
    encoder: Encoder,
    sources: Sequence[tuple[Callable[[slice], Raw], int, Sequence[np.ndarray]]],
    transforms: Sequence[str],
    deadline: Deadline,
    parallel: ParallelMap,
) -> Table:
    """Encode the `sources`, one after another.

    Each is a reader, its number of rows, and any features that they bring for each statistic.
    """
    starts = [*accumulate((count for _, count, _ in sources), initial=0)]
    n_rows = starts.pop()
    layout = encoder.layout(1)
    check_free_memory(n_rows * layout.row_bytes(len(transforms)), "The encoded table")
    slot_type = np.int8 if max(layout.slot_counts, default=0) < 128 else np.int16
    table = Table(
        tuple(transforms),
        np.empty((len(transforms), n_rows, layout.n_numeric), np.float32),
        np.empty((n_rows, len(layout.slot_counts)), slot_type),
        np.empty((n_rows, len(layout.level_counts)), np.int16),
        np.empty((n_rows, layout.n_contrasts), np.float32),
    )
    size = max(CHUNK_CELLS // (len(encoder.columns) + layout.n_contrasts), 128)

    def fill(piece: tuple[int, int]) -> None:
        deadline.check()
        (read, count, features), start = sources[piece[0]], starts[piece[0]]
        part = slice(piece[1], min(piece[1] + size, count))
        inputs = encoder.encode(read(part), transforms, [feature[:, part] for feature in features])
        into = slice(start + part.start, start + part.stop)
        for index, name in enumerate(transforms):
            table.numeric[index, into] = inputs.numeric[name].T
        table.slots[into], table.levels[into] = inputs.slots.T, inputs.levels.T
        table.contrasts[into] = inputs.contrasts.T

    parallel(fill, [(at, row) for at, own in enumerate(sources) for row in range(0, own[1], size)])
    return table
