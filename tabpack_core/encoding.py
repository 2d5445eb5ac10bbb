"""From a DataFrame to an encoded table. Fitted once, and shared by every interface."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Self
from zlib import crc32

import numpy as np
import pandas as pd
import torch

from tabpack_core.budget import Budget
from tabpack_core.categorical import MAX_LEVELS, CategoricalColumn
from tabpack_core.columns import find_kind, read_numbers, split_columns
from tabpack_core.devices import ParallelMap
from tabpack_core.numeric import NumericColumn
from tabpack_core.table import Layout, Table
from tabpack_core.targets import Target

Column = NumericColumn | CategoricalColumn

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
        known: dict[int, tuple[np.ndarray, np.ndarray | None]],
    ) -> None:
        """Write rows `into` of the table. `known` has the codes and statistics that fit made."""
        numeric = table.numeric.numpy()[:, into]
        slots, levels = table.slots.numpy()[into], table.levels.numpy()[into]
        for column, index, place in zip(self.columns, self.positions, self._places, strict=False):
            if not column.n_numeric and not column.n_slots:
                continue
            source, (at_numeric, at_slot, at_level) = sources[index], place
            if isinstance(column, NumericColumn):
                values = read_numbers(source, rows, column.kind)
                if column.n_numeric:
                    numeric[:, :, at_numeric] = column.transform(values, self.transforms)
            else:
                if index in known:
                    values, statistics = known[index][0][into], known[index][1]
                else:
                    values, statistics = column.codes(source, rows), None
                if column.statistics is not None:
                    features = column.statistics[values] if statistics is None else statistics[into]
                    numeric[:, :, at_numeric : at_numeric + column.n_numeric] = features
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
            if saved.pop("type") == "NumericColumn":
                saved["ranks"] = {name: tuple(np.array(xy)) for name, xy in saved["ranks"].items()}
                columns.append(NumericColumn(**saved))
            else:
                if saved["statistics"] is not None:
                    saved["statistics"] = np.array(saved["statistics"], np.float32)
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

    `enriched` adds what the paper lacks: flags for missing numbers, and statistics and
    embeddings in place of a wide one-hot block for columns with many levels.
    """
    sample = None
    if len(rows) > _SAMPLE_ROWS:
        sample = np.sort(rng.choice(len(rows), _SAMPLE_ROWS, replace=False))
    sources = split_columns(X)
    seed = int(rng.integers(2**31))
    columns: list[Column] = []
    patterns: list[int] = []
    known: dict[int, tuple[np.ndarray, np.ndarray | None]] = {}
    for index, source in enumerate(sources):
        budget.check()
        kind = find_kind(source)
        if kind != "category":
            values = read_numbers(source, rows, kind)
            columns.append(
                NumericColumn.fit(
                    values, sample, kind, transforms=transforms, flag_missing=enriched, seed=seed
                )
            )
            patterns.append(crc32(np.argsort(values[:_PATTERN_ROWS], kind="stable").tobytes()))
            continue
        column, codes = CategoricalColumn.fit(
            source, rows, max_one_hot=max_one_hot(enriched=enriched)
        )
        statistics = None
        if column.has_many_levels:
            column, statistics = column.with_statistics(codes, *target.summaries, seed)
        columns.append(column)
        patterns.append(crc32(codes[:_PATTERN_ROWS].tobytes()))
        known[index] = codes, statistics

    # Ordered by their contents, the columns give the same fit whatever their order or names.
    positions = sorted(range(len(columns)), key=patterns.__getitem__)
    encoder = Encoder([columns[index] for index in positions], positions, tuple(transforms))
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
