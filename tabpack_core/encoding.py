"""From a DataFrame to an encoded table. Fitted once, and shared by every interface."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Self
from zlib import crc32

import numpy as np
import pandas as pd
import torch

from tabpack_core.budget import Budget
from tabpack_core.categorical import CategoricalColumn
from tabpack_core.columns import find_kind, read_numbers, split_columns
from tabpack_core.devices import ParallelMap, check_free_memory
from tabpack_core.numeric import NumericColumn
from tabpack_core.statistics import MAX_LEVELS, level_statistics
from tabpack_core.table import Layout, Table
from tabpack_core.targets import Target

Column = NumericColumn | CategoricalColumn
Known = dict[int, tuple[np.ndarray | None, np.ndarray | None]]
"""By a column's position: the training rows' codes and own statistics, which fit has made."""

# Quantiles are read from this many rows at most.
_SAMPLE_ROWS = 50_000
# Columns are encoded this many rows at a time, so that temporaries stay in cache.
_CHUNK_ROWS = 16_384
_PATTERN_ROWS = 1024


@dataclass(frozen=True)
class Encoder:
    """The fitted columns, in the order that members see. `positions` finds each in the frame."""

    columns: list[Column]
    positions: list[int]
    transforms: tuple[str, ...]

    def layout(self, n_outputs: int) -> Layout:
        return Layout(
            sum(column.n_numeric for column in self.columns),
            tuple(column.n_slots for column in self.columns if column.n_slots),
            tuple(len(column.levels) + 1 for column in self.columns if _embeds(column)),  # type: ignore[union-attr]
            n_outputs,
        )

    @cached_property
    def _places(self) -> list[list[int]]:
        """Where each column starts among the numeric, slot and level columns, and their totals."""
        sizes = [(c.n_numeric, c.n_slots > 0, _embeds(c)) for c in self.columns]
        return list(np.cumsum([(0, 0, 0), *sizes], axis=0).tolist())

    def encode(self, sources: list[pd.Series], rows: np.ndarray) -> Table:
        """Encode `rows` of the columns of a frame, given in the training frame's order."""
        table = self._allocate(len(rows))
        self._fill(table, slice(None), sources, rows, {})
        return table

    def _allocate(self, n_rows: int) -> Table:
        n_numeric, n_slots, n_levels = self._places[-1]
        few_slots = all(column.n_slots < 128 for column in self.columns)
        return Table(
            self.transforms,
            torch.empty(len(self.transforms), n_rows, n_numeric, dtype=torch.float32),
            torch.empty(n_rows, n_slots, dtype=torch.int8 if few_slots else torch.int16),
            torch.empty(n_rows, n_levels, dtype=torch.int16),
        )

    def _fill(
        self,
        table: Table,
        into: slice,
        sources: list[pd.Series],
        rows: np.ndarray,
        known: Known,
    ) -> None:
        """Write rows `into` of the table."""
        numeric = table.numeric.numpy()[:, into]
        slots, levels = table.slots.numpy()[into], table.levels.numpy()[into]
        for column, index, place in zip(self.columns, self.positions, self._places, strict=False):
            if not column.n_numeric and not column.n_slots:
                continue
            source, (at_numeric, at_slot, at_level) = sources[index], place
            codes, own = known.get(index, (None, None))
            end = at_numeric + column.n_numeric
            if isinstance(column, NumericColumn):
                values = read_numbers(source, rows, column.kind)
                if column.n_numeric:
                    numeric[:, :, at_numeric] = column.transform(values, self.transforms)
                if column.statistics is not None:
                    features = column.look_up(values) if own is None else own[into]
                    numeric[:, :, at_numeric + 1 : end] = features
            else:
                values = column.codes(source, rows) if codes is None else codes[into]
                if column.statistics is not None:
                    features = column.statistics[values] if own is None else own[into]
                    numeric[:, :, at_numeric:end] = features
                    levels[:, at_level] = values
            if column.n_slots:
                slots[:, at_slot] = column.slots(values)
        numeric[np.isnan(numeric)] = 0

    def to_state(self) -> dict[str, Any]:
        columns = [
            {"type": type(column).__name__, **_plain(asdict(column))} for column in self.columns
        ]
        return {
            "columns": columns,
            "positions": self.positions,
            "transforms": list(self.transforms),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        columns: list[Column] = []
        for saved in map(dict, state["columns"]):
            if saved["statistics"] is not None:
                saved["statistics"] = np.array(saved["statistics"])
            if saved.pop("type") == "NumericColumn":
                saved["ranks"] = {name: tuple(np.array(xy)) for name, xy in saved["ranks"].items()}
                columns.append(NumericColumn(**saved))
            else:
                columns.append(CategoricalColumn(**saved))
        return cls(columns, state["positions"], tuple(state["transforms"]))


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
    columns with many levels and for numbers that act as levels.
    """
    sample: np.ndarray | slice = slice(None)
    if len(rows) > _SAMPLE_ROWS:
        sample = np.sort(rng.choice(len(rows), _SAMPLE_ROWS, replace=False))
    sources = split_columns(X)
    seed = int(rng.integers(2**31))
    columns: list[Column] = []
    patterns: list[int] = []
    known: Known = {}
    for index, source in enumerate(sources):
        budget.check()
        kind = find_kind(source)
        codes = own = None
        if kind == "category":
            most = max_one_hot(enriched=enriched)
            category, codes = CategoricalColumn.fit(source, rows, max_one_hot=most)
            if category.has_many_levels:
                statistics, own = level_statistics(codes, len(category.levels) + 1, target, seed)
                category = replace(category, statistics=statistics)
            columns.append(category)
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
        known[index] = codes, own

    # Ordered by their contents, the columns give the same fit whatever their order or names.
    positions = sorted(range(len(columns)), key=patterns.__getitem__)
    encoder = Encoder([columns[index] for index in positions], positions, tuple(transforms))
    check_free_memory(len(rows) * encoder.layout(1).row_bytes(len(transforms)), "The encoded table")
    table = encoder._allocate(len(rows))

    def fill(start: int) -> None:
        budget.check()
        into = slice(start, start + _CHUNK_ROWS)
        encoder._fill(table, into, sources, rows[into], known)

    parallel(fill, range(0, len(rows), _CHUNK_ROWS))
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
