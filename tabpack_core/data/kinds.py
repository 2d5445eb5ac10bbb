"""Finding what each column means, however it is stored."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tabpack_core.base.deadline import Deadline
from tabpack_core.data.cells import CURRENCY, PARSERS
from tabpack_core.data.columns import (
    Column,
    Source,
    is_missing,
    read_cells,
    read_levels,
    read_numbers,
    split_columns,
)

# A column with fewer distinct values than this loses nothing as a category.
_FEW_VALUES = 33
# Whole numbers that repeat are identifiers from this many on, whatever else is among them.
MANY_VALUES = 1000
_SAMPLE_CELLS, _PROBE_CELLS, _MAX_ROWS = 20_000, 24, 200_000
_REMEDIES = {
    "number": "pd.read_csv(..., thousands=',') or pd.read_csv(..., decimal=',')",
    "time": "pd.to_datetime(column, dayfirst=True) or dayfirst=False",
}


class _Reading(NamedTuple):
    kind: str
    spelling: str
    numbers: list[float | None]


def find_columns(
    X: pd.DataFrame, rows: np.ndarray, deadline: Deadline
) -> tuple[list[Column], float]:
    """Return the columns, and the seconds that a row of those that need parsing takes to read."""
    sources, columns, seconds = split_columns(X), [], 0.0
    n_unknown = sum(not source.stored_kind for source in sources)
    # Enough rows to see identifiers repeat.
    size = int(max(min(_SAMPLE_CELLS / (n_unknown or 1), 2000), 300, 10 * len(rows) ** 0.5))
    sample = rows[np.sort(np.random.default_rng(0).choice(len(rows), min(size, len(rows)), False))]
    for at, source in enumerate(sources):
        if source.stored_kind:
            columns.append(Column(at, source.stored_kind))
            continue
        deadline.check()
        columns.append(column := _find_column(at, source, sample, rows))
        start = deadline.elapsed()
        if column.kind == "category":
            read_levels(source, sample)
        else:
            read_numbers(source, sample, column)
        seconds += (deadline.elapsed() - start) / len(sample)
    return columns, seconds


def find_spelling(source: Source, kind: str) -> str:
    """Return how the text in a column of a known kind is spelled, or refuse to guess."""
    rows = np.arange(len(source.values))
    cells = read_cells(source, rows[:: len(rows) // 2000 + 1])[1]
    return best.spelling if (best := _best_reading(source, cells, rows, kind)) else ""


def _find_column(at: int, source: Source, sample: np.ndarray, rows: np.ndarray) -> Column:
    dtype, category = source.values.dtype, Column(at, "category")
    if isinstance(dtype, pd.CategoricalDtype) or dtype.name.startswith("dictionary"):
        return category
    if dtype.kind == "c":
        raise ValueError(f"Complex data not supported: column {source.name!r}.")
    indices, cells = read_cells(source, sample)
    if all(map(is_missing, cells)):  # Its values, if it has any, are rare.
        sample = rows[pd.notna(source.values[rows])][:2000]
        indices, cells = read_cells(source, sample)
    if not (best := _best_reading(source, cells, rows)):
        return category
    counts = np.bincount(indices + 1, minlength=len(cells) + 1)[1:]
    is_read = np.array([number is not None for number in best.numbers])
    values = {number for number in best.numbers if number is not None}
    texts = [cells[i] for i in np.flatnonzero(is_read) if isinstance(cells[i], str)]
    odd = {str(cells[i]): counts[i] for i in np.flatnonzero(~is_read) if not is_missing(cells[i])}
    # The other rows that share a row's value, from the pairs that the sample has.
    repeats = (counts * (counts - 1))[is_read].sum() / len(sample) ** 2 * len(rows)
    is_whole = best.kind == "number" and all(value % 1 == 0 for value in values)

    if len(values) < _FEW_VALUES:  # Then several ways to be absent are levels too.
        n_ways = (~is_read).sum() + (indices < 0).any()
        are_rare = counts[~is_read].sum() <= max(1, len(sample) / 100)
        has_digits = any(re.search(r"\d", text) for text in odd)
        if has_digits or not (are_rare or (n_ways == 1 and not odd)) or (texts and len(values) < 2):
            return category
    elif not _are_strays(odd, len(sample)):
        if best.kind == "number" and (is_whole or repeats > 2):
            return category
        raise ValueError(
            f"Column {source.name!r} holds {best.kind}s and other values, such as "
            f"{max(odd, key=odd.__getitem__)!r}. Replace those with {best.kind}s or None, or "
            'declare it a category with .astype("category").'
        )
    if (
        texts
        and is_whole
        and best.spelling != "boolean"
        and _are_codes(texts, all(is_read), repeats, len(rows))
    ):
        return category
    is_telling = any(
        re.search(r"[.,]" if best.kind == "number" else r"^\d\d?\D\d", t) for t in texts
    )
    spelling = best.spelling if is_telling or best.spelling == "boolean" else ""
    return Column(at, best.kind, spelling, any(t.endswith("%") for t in texts), sorted(odd))


def _are_strays(odd: dict[str, int], n_rows: int) -> bool:
    """Whether the text that cannot be read tells no more than that a value is missing."""
    with_digits = sum(count for text, count in odd.items() if re.search(r"\d", text))
    are_rare = sum(odd.values()) <= max(2, n_rows / 100)
    return with_digits <= max(1, n_rows / 1000) and (len(odd) <= 1 or are_rare)


def _are_codes(texts: list[str], is_all_read: bool, repeats: float, n_rows: int) -> bool:
    """Whether whole numbers are text on purpose, as postcodes are, and not by accident."""
    if any(re.fullmatch(r"0\d+|\d{16,}", text) for text in texts):
        return True
    if not all(re.fullmatch(r"-?\d+(\.0)?", text) for text in texts):
        return False
    if is_all_read and all(map(str.isdigit, texts)):
        return repeats > 0.4 or len(texts) < _FEW_VALUES
    return 0.4 < repeats < n_rows / MANY_VALUES


def _best_reading(
    source: Source, cells: Sequence[Any], rows: np.ndarray | None, kind: str | None = None
) -> _Reading | None:
    """Return the reading that covers most `cells`. A tie is settled on all `rows`, or refused."""
    texts = "\n".join(cell for cell in cells if isinstance(cell, str))
    present = [cell for cell in cells if not is_missing(cell)]
    probe, readings = present[:: len(present) // _PROBE_CELLS + 1], []
    for (own, spelling), parse in PARSERS.items():
        # As in pandas, a lone point is a decimal one.
        is_moot = spelling == "comma" and not re.search(r",|\..*\.", texts)
        if kind in (None, own) and not is_moot:
            n_read = sum(parse(cell) is not None for cell in probe)
            if n_read and 2 * n_read >= len(probe):
                readings.append(_Reading(own, spelling, [*map(parse, cells)]))
    if not readings:
        return None
    best, *others = sorted(readings, key=lambda reading: reading.numbers.count(None))
    rivals = [other for other in others if other.numbers.count(None) == best.numbers.count(None)]
    pairs = (zip(cells, best.numbers, other.numbers, strict=True) for other in rivals)
    unclear = [cell for pair in pairs for cell, first, second in pair if first != second]
    # Dollars, pounds and yen have no three decimals.
    if not unclear or (re.search(CURRENCY, texts) and not re.search("€|EUR", texts)):
        return best
    if rows is not None:
        more = read_cells(source, rows[:: len(rows) // _MAX_ROWS + 1])[1]
        winner = _best_reading(source, more[:: len(more) // _SAMPLE_CELLS + 1], None, best.kind)
        return next((own for own in readings if winner and own[:2] == winner[:2]), None)
    raise ValueError(
        f"Column {source.name!r} holds {best.kind}s that can be read in two ways, such as "
        f"{unclear[0]!r}. Convert it first, with {_REMEDIES[best.kind]}."
    )
