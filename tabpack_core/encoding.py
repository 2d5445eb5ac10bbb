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
_Numbers = tuple[NumericColumn, np.ndarray, int]
"""A column, some of its raw values, and its place among a table's numbers."""

# Quantiles are read from this many rows at most.
_SAMPLE_ROWS = 50_000
# Rows are encoded in chunks, and their numbers in blocks, so that temporaries stay in cache.
_CHUNK_ROWS, _BLOCK_CELLS = 16_384, 2**15
_PATTERN_ROWS = 1024
# The most of the limit that looking for pairs may take.
_PAIRS_SHARE = 0.15


@dataclass
class _Known:
    """The training rows' codes and out-of-fold statistics, by an encoder's column, then pair."""

    codes: dict[int, np.ndarray] = field(default_factory=dict)
    own: dict[int, np.ndarray] = field(default_factory=dict)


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
        waiting: list[_Numbers] = []
        level_codes: dict[int, np.ndarray] = {}
        for index, column in enumerate(self.columns):
            n_numeric, n_slots = column.n_numeric, column.n_slots
            if not n_numeric and not n_slots:
                continue
            source, (start, at_slot, at_level) = sources[self.positions[index]], self._places[index]
            codes, own, end = known.codes.get(index), known.own.get(index), start + n_numeric
            if isinstance(column, NumericColumn):
                values = read_numbers(source, rows, column.kind)
                if n_numeric:
                    waiting.append((column, values, start))
                if column.statistics is not None:
                    features = column.look_up(values) if own is None else own[into]
                    numeric[:, :, start + 1 : end] = features
            else:
                values = column.codes(source, rows) if codes is None else codes[into]
                if column.statistics is not None:
                    features = column.statistics[values] if own is None else own[into]
                    numeric[:, :, start:end] = features
                    levels[:, at_level] = level_codes[index] = values
            if n_slots:
                slots[:, at_slot] = column.slots(values)
            if len(waiting) * len(rows) >= _BLOCK_CELLS:
                self._write_numbers(numeric, waiting)
                waiting = []
        self._write_numbers(numeric, waiting)
        for index, pair in enumerate(self.pairs, start=len(self.columns)):
            features = known.own[index][into] if known.own else pair.look_up(level_codes)
            numeric[:, :, self._places[index][0] : self._places[index + 1][0]] = features
        numeric[np.isnan(numeric)] = 0

    def _write_numbers(self, numeric: np.ndarray, block: list[_Numbers]) -> None:
        if block:
            columns, values, places = zip(*block, strict=True)
            for index, result in enumerate(transform(columns, np.array(values), self.transforms)):
                numeric[index].T[list(places)] = result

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
    codes: dict[int, np.ndarray] = {}
    own: dict[int, np.ndarray] = {}
    for position, source in enumerate(sources):
        budget.check()
        kind, features = find_kind(source), None
        if kind == "category":
            most = max_one_hot(enriched=enriched)
            category, codes[position] = CategoricalColumn.fit(source, rows, max_one_hot=most)
            if category.has_many_levels:
                size = len(category.levels) + 1
                statistics, features = level_statistics(codes[position], size, target, seed)
                category = replace(category, statistics=statistics)
            columns.append(category)
            patterns.append(crc32(codes[position][:_PATTERN_ROWS].tobytes()))
        else:
            values = read_numbers(source, rows, kind)
            number = NumericColumn.fit(
                values, sample, kind, transforms=transforms, flag_missing=enriched, seed=seed
            )
            if enriched:
                number, features = number.with_statistics(values, sample, target, seed)
            columns.append(number)
            patterns.append(crc32(np.argsort(values[:_PATTERN_ROWS], kind="stable").tobytes()))
        if features is not None:
            own[position] = features

    # Ordered by their contents, the columns give the same fit whatever their order or names.
    positions = sorted(range(len(columns)), key=patterns.__getitem__)
    columns = [columns[position] for position in positions]
    known = _Known(
        *({i: by[at] for i, at in enumerate(positions) if at in by} for by in (codes, own))
    )
    many = {index: known.codes[index] for index, column in enumerate(columns) if _embeds(column)}
    found = fit_pairs(many, known.own, target, seed, budget.share(_PAIRS_SHARE))
    known.own |= {len(columns) + index: features for index, (_, features) in enumerate(found)}
    encoder = Encoder(columns, positions, tuple(transforms), [pair for pair, _ in found])
    check_free_memory(len(rows) * encoder.layout(1).row_bytes(len(transforms)), "The encoded table")
    table = encoder._allocate(len(rows))
    # A short table may be wide, so two workers still share it.
    chunk = min(max(len(rows) // 2 + 1, 1000), _CHUNK_ROWS)

    def fill(start: int) -> None:
        budget.check()
        into = slice(start, start + chunk)
        encoder._fill(table, into, sources, rows[into], known)

    parallel(fill, range(0, len(rows), chunk))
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
