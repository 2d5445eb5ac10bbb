"""Reading a user's column, in whatever dtype, as numbers or as levels."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tabpack_core.data.cells import MISSING, PARSERS

_FEW_ROWS = 1000
_STORED = {**dict.fromkeys("biuf", "number"), "M": "time", "m": "duration"}


@dataclass(frozen=True)
class Column:
    """The column at `position` of the training frame: a "number", "time" or "duration"."""

    position: int
    kind: str
    spelling: str = ""
    """How its text was read, if it had any that tells: a key of `PARSERS`."""
    is_percent: bool = False
    strays: Sequence[str] = ()
    """The text, other than the usual, that stood for a missing value."""


class Source(NamedTuple):
    """A column's NumPy or pandas array. A Series would cost more than encoding a few rows."""

    name: Any
    values: Any

    @property
    def stored_kind(self) -> str | None:
        """The kind that its dtype gives it, if any."""
        return _STORED.get(self.values.dtype.kind)


def split_columns(X: pd.DataFrame, is_number: Sequence[bool] | None = None) -> list[Source]:
    """Return the columns of `X`. Those that are wanted as numbers may be converted already."""
    names, dtypes, arrays = X.columns.tolist(), X.dtypes.tolist(), {}
    if len(X) <= _FEW_ROWS:  # Then building a Series for each column would be most of the work.
        is_wanted = is_number or [True] * len(names)
        plain = [at for at, dtype in enumerate(dtypes) if is_wanted[at] and _is_plain(dtype)]
        if len(plain) > min(len(names) - 1, 16):
            part = X if len(plain) == len(names) else X.take(plain, axis=1)
            arrays = dict(zip(plain, part.to_numpy(np.float64).T, strict=True))
    for at, name in enumerate(names):
        if at not in arrays:
            arrays[at] = X[name].values if isinstance(dtypes[at], np.dtype) else X[name].array
    return [Source(name, arrays[at]) for at, name in enumerate(names)]


def _is_plain(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def read_numbers(source: Source, rows: np.ndarray, column: Column) -> np.ndarray:
    """Return `rows` as float64, with times in seconds and NaN for what is missing."""
    values, stored = source.values[rows], source.stored_kind
    if stored == "number" and column.kind in ("number", "numeral"):
        if isinstance(values, np.ndarray):
            return values.astype(np.float64, copy=False)
        return np.asarray(values.to_numpy(np.float64, na_value=np.nan))
    if stored == column.kind and not isinstance(values.dtype, pd.ArrowDtype):
        # With a zone too, since `values` are in UTC.
        spans = pd.Series(values, copy=False).values
        spans = spans - np.datetime64(0, "s") if stored == "time" else spans
        return np.asarray(spans / np.timedelta64(1, "s"))
    if column.kind == "numeral":  # Up to format version 2, all other text was a missing value.
        objects = np.asarray(values, object)
        is_number = pd.notna(pd.to_numeric(objects, errors="coerce"))
        return np.where(is_number, objects, np.nan).astype(np.float64)
    if column.kind == "number" and column.spelling != "comma" and not stored:
        with suppress(TypeError, ValueError):
            return np.asarray(values, object).astype(np.float64)
    return _parse(source, rows, column)


def _parse(source: Source, rows: np.ndarray, column: Column) -> np.ndarray:
    indices, cells = read_cells(source, rows)
    parse = next(
        p for k, p in PARSERS.items() if k[0] == column.kind and column.spelling in ("", k[1])
    )
    numbers, unread = [*map(parse, cells), None], []
    for at, cell in enumerate(cells):
        if isinstance(cell, str) and cell.endswith("%") and not column.is_percent:
            numbers[at] = None  # 5% could be the training column's 5 or its 0.05.
        if numbers[at] is None and not is_missing(cell) and str(cell) not in column.strays:
            unread.append(at)
    # A few strays are missing values, as they are in a fit. More are another kind of column.
    if unread and (np.isin(indices, unread).sum() > max(1, len(rows) / 100) or len(rows) == 1):
        raise ValueError(
            f"Column {source.name!r} held {column.kind}s in fit, but now has {cells[unread[0]]!r}. "
            f"Convert it to {column.kind}s, or to the category dtype before the fit."
        )
    return np.array(numbers, np.float64)[indices]


def is_missing(cell: Any) -> bool:
    return isinstance(cell, str) and cell.lower() in MISSING


def read_cells(source: Source, rows: np.ndarray) -> tuple[np.ndarray, list[Any]]:
    """As `read_levels`, with the values as Python's objects, and text without outer spaces."""
    indices, values = read_levels(source, rows)
    return indices, [value.strip() if isinstance(value, str) else value for value in values]


def read_levels(source: Source, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's index (-1 if missing) into the distinct values, in order of appearance."""
    if isinstance(source.values, pd.Categorical):
        # Through the codes: several times faster than factorizing the column, on few rows.
        indices, used = pd.factorize(source.values.codes[rows])
        known = used >= 0
        indices = np.where(known, np.cumsum(known) - 1, -1)[indices]
        return indices, source.values.categories.to_numpy()[used[known]]
    values = source.values[rows]
    if values.dtype.name.startswith("dictionary"):  # Arrow would go by the dictionary's order.
        values = np.asarray(values, object)
    try:
        indices, values = pd.factorize(values)
    except (TypeError, NotImplementedError) as error:
        raise TypeError(
            f"Column {source.name!r}: each argument must be a string or a number, not an {error}."
        ) from None
    is_plain = isinstance(values, np.ndarray)
    return indices, values if is_plain else np.fromiter(values, object, len(values))
