"""From a DataFrame to an encoded table. Fitted once, and shared by every interface."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, Self
from zlib import crc32

import numpy as np
import pandas as pd
import torch

from tabpack_core.budget import Budget
from tabpack_core.categorical import CategoricalColumn
from tabpack_core.columns import Source, find_kind, read_numbers, split_columns
from tabpack_core.devices import ParallelMap, check_free_memory
from tabpack_core.numeric import NumericColumn, transform
from tabpack_core.pairs import Pair, fit_pairs
from tabpack_core.statistics import MAX_LEVELS, level_statistics
from tabpack_core.table import Layout, Table
from tabpack_core.targets import Target

Column = NumericColumn | CategoricalColumn
Arrays = dict[str, np.ndarray]

# Quantiles are read from this many rows at most.
_SAMPLE_ROWS = 50_000
# Rows are encoded in chunks, and their numbers in blocks, so that temporaries stay in cache.
_CHUNK_ROWS, _CHUNK_CELLS, _FEWEST_ROWS = 16_384, 2**21, 1024
_BLOCK_CELLS = 2**15
_PATTERN_ROWS = 1024
# The most of the limit that looking for pairs may take.
_PAIRS_SHARE = 0.15


@dataclass
class _Known:
    """What fit has made for the training rows: codes and out-of-fold statistics."""

    codes: dict[int, np.ndarray] = field(default_factory=dict)
    own: dict[int, np.ndarray] = field(default_factory=dict)
    """Like `codes`, by a column's position in the frame."""
    pairs: list[np.ndarray] = field(default_factory=list)


@dataclass(frozen=True)
class Encoder:
    """The fitted columns, in the order that members see. `positions` finds each in the frame.

    The statistics of `pairs` follow the columns' numbers.
    """

    columns: list[Column]
    positions: list[int]
    transforms: tuple[str, ...]
    pairs: Sequence[Pair] = ()

    def layout(self, n_outputs: int) -> Layout:
        return Layout(
            self._places[-1][0],
            tuple(column.n_slots for column in self.columns if column.n_slots),
            tuple(len(column.levels) + 1 for column in self.columns if _embeds(column)),  # type: ignore[union-attr]
            n_outputs,
        )

    @cached_property
    def _places(self) -> list[list[int]]:
        """Where each column and pair starts among the numbers, slots and levels, and totals."""
        sizes = [(c.n_numeric, c.n_slots > 0, _embeds(c)) for c in self.columns]
        sizes += [(pair.statistics.shape[1], False, False) for pair in self.pairs]
        return list(np.cumsum([(0, 0, 0), *sizes], axis=0).tolist())

    def encode(self, sources: list[Source], rows: np.ndarray) -> Table:
        """Encode `rows` of the columns of a frame, given in the training frame's order."""
        table = self._allocate(len(rows))
        self._fill(table, slice(None), sources, rows, _Known())
        return table

    def _allocate(self, n_rows: int) -> Table:
        n_numeric, n_slots, n_levels = self._places[-1]
        few_slots = not n_slots or all(column.n_slots < 128 for column in self.columns)
        # By NumPy, which asks for huge pages: they are quicker to fill and to read at random.
        arrays = (
            np.empty((len(self.transforms), n_rows, n_numeric), np.float32),
            np.empty((n_rows, n_slots), np.int8 if few_slots else np.int16),
            np.empty((n_rows, n_levels), np.int16),
        )
        return Table(self.transforms, *map(torch.from_numpy, arrays))

    def _fill(
        self, table: Table, into: slice, sources: list[Source], rows: np.ndarray, known: _Known
    ) -> None:
        """Write rows `into` of the table."""
        numeric = table.numeric.numpy()[:, into]
        slots, levels = table.slots.numpy()[into], table.levels.numpy()[into]
        waiting: list[tuple[NumericColumn, np.ndarray, int]] = []
        level_codes: dict[int, np.ndarray] = {}

        def transform_waiting() -> None:
            columns, values, places = zip(*waiting, strict=True)
            for index, block in enumerate(transform(columns, np.array(values), self.transforms)):
                numeric[index].T[list(places)] = block
            waiting.clear()

        for number, (column, index) in enumerate(zip(self.columns, self.positions, strict=True)):
            n_numeric, n_slots = column.n_numeric, column.n_slots
            if not n_numeric and not n_slots:
                continue
            source, (at_numeric, at_slot, at_level) = sources[index], self._places[number]
            codes, own = known.codes.get(index), known.own.get(index)
            end = at_numeric + n_numeric
            if isinstance(column, NumericColumn):
                values = read_numbers(source, rows, column.kind)
                if n_numeric:
                    waiting.append((column, values, at_numeric))
                if column.statistics is not None:
                    features = column.look_up(values) if own is None else own[into]
                    numeric[:, :, at_numeric + 1 : end] = features
            else:
                values = column.codes(source, rows) if codes is None else codes[into]
                if column.statistics is not None:
                    features = column.statistics[values] if own is None else own[into]
                    numeric[:, :, at_numeric:end] = features
                    levels[:, at_level] = level_codes[number] = values
            if n_slots:
                slots[:, at_slot] = column.slots(values)
            if len(waiting) * len(rows) >= _BLOCK_CELLS:
                transform_waiting()
        if waiting:
            transform_waiting()
        for index, pair in enumerate(self.pairs):
            start, end = (self._places[len(self.columns) + index + side][0] for side in (0, 1))
            features = known.pairs[index][into] if known.pairs else pair.look_up(level_codes)
            numeric[:, :, start:end] = features
        numeric[np.isnan(numeric)] = 0

    def to_state(self) -> tuple[dict[str, Any], Arrays]:
        columns = [
            {"type": type(column).__name__, **_plain(asdict(column))} for column in self.columns
        ]
        arrays = {
            f"pair{index}/{name}": getattr(pair, name)
            for index, pair in enumerate(self.pairs)
            for name in ("keys", "statistics")
        }
        state = {
            "columns": columns,
            "positions": self.positions,
            "transforms": list(self.transforms),
            "pairs": [[pair.first, pair.second] for pair in self.pairs],
        }
        return state, arrays

    @classmethod
    def from_state(cls, state: dict[str, Any], arrays: Arrays) -> Self:
        columns: list[Column] = []
        for saved in map(dict, state["columns"]):
            if saved["statistics"] is not None:
                saved["statistics"] = np.array(saved["statistics"])
            if saved.pop("type") == "NumericColumn":
                saved["ranks"] = {name: tuple(np.array(xy)) for name, xy in saved["ranks"].items()}
                columns.append(NumericColumn(**saved))
            else:
                columns.append(CategoricalColumn(**saved))
        pairs = [
            Pair(first, second, arrays[f"pair{index}/keys"], arrays[f"pair{index}/statistics"])
            for index, (first, second) in enumerate(state.get("pairs", []))  # From version 2.
        ]
        return cls(columns, state["positions"], tuple(state["transforms"]), pairs)


def fit_encoder(
    X: pd.DataFrame,
    rows: np.ndarray,
    target: Target,
    *,
    transforms: Sequence[str],
    enriched: bool,
    rng: np.random.Generator,
    budget: Budget,
    parallel: ParallelMap,
) -> tuple[Encoder, Table]:
    """Fit on `rows` of `X`, whose `target` is given, and encode them.

    `enriched` adds what the paper lacks: flags for missing numbers, and target statistics for
    columns with many levels, for pairs of them, and for numbers that act as levels.
    """
    sample: np.ndarray | slice = slice(None)
    if len(rows) > _SAMPLE_ROWS:
        sample = np.sort(rng.choice(len(rows), _SAMPLE_ROWS, replace=False))
    sources = split_columns(X)
    seed = int(rng.integers(2**31))
    columns: list[Column] = []
    patterns: list[int] = []
    known = _Known()
    for index, source in enumerate(sources):
        budget.check()
        kind = find_kind(source)
        own = None
        if kind == "category":
            most = max_one_hot(enriched=enriched)
            category, codes = CategoricalColumn.fit(source, rows, max_one_hot=most)
            if category.has_many_levels:
                statistics, own = level_statistics(codes, len(category.levels) + 1, target, seed)
                category = replace(category, statistics=statistics)
            columns.append(category)
            known.codes[index] = codes
            patterns.append(crc32(codes[:_PATTERN_ROWS].tobytes()))
        else:
            values = read_numbers(source, rows, kind)
            number = NumericColumn.fit(
                values, sample, kind, transforms=transforms, flag_missing=enriched, seed=seed
            )
            if enriched:
                number, own = number.with_statistics(values, sample, target, seed)
            columns.append(number)
            patterns.append(crc32(np.argsort(values[:_PATTERN_ROWS], kind="stable").tobytes()))
        if own is not None:
            known.own[index] = own

    # Ordered by their contents, the columns give the same fit whatever their order or names.
    positions = sorted(range(len(columns)), key=patterns.__getitem__)
    many = {at: index for at, index in enumerate(positions) if enriched and _embeds(columns[index])}
    found = fit_pairs(
        {at: known.codes[index] for at, index in many.items()},
        {at: known.own[index] for at, index in many.items()},
        target,
        seed,
        budget.share(_PAIRS_SHARE),
    )
    pairs, known.pairs = [pair for pair, _ in found], [own for _, own in found]
    encoder = Encoder([columns[index] for index in positions], positions, tuple(transforms), pairs)
    check_free_memory(len(rows) * encoder.layout(1).row_bytes(len(transforms)), "The encoded table")
    table = encoder._allocate(len(rows))

    def fill(start: int) -> None:
        budget.check()
        into = slice(start, start + size)
        encoder._fill(table, into, sources, rows[into], known)

    size = min(max(_CHUNK_CELLS // len(sources), _FEWEST_ROWS), _CHUNK_ROWS)
    parallel(fill, range(0, len(rows), size))
    return encoder, table


def max_one_hot(*, enriched: bool) -> int:
    """Return the most levels of one column that get an input of their own."""
    return 32 if enriched else MAX_LEVELS


def _embeds(column: Column) -> bool:
    return isinstance(column, CategoricalColumn) and column.has_many_levels


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    return value.tolist() if isinstance(value, np.ndarray) else value
