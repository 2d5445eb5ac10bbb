"""Reading a user's column, in whatever dtype, as numbers or as levels."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from tabpack_core.data.cells import PARSERS, is_doubtful, is_missing, is_word, parse

_FEW_ROWS, _SAMPLE_ROWS = 1000, 2000
_STORED = {**dict.fromkeys("biuf", "number"), "M": "time", "m": "duration"}
# East Asian keyboards have wide twins of ASCII's digits and signs.
_FULL_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}
_REMEDIES = {
    "number": "pd.read_csv(..., thousands=',') or pd.read_csv(..., decimal=',', thousands='.')",
    "time": "pd.to_datetime(column, dayfirst=True) or dayfirst=False",
}


@dataclass(frozen=True)
class Column:
    """The column at `position` of the training frame: a "number", "time" or "duration"."""

    position: int
    kind: str
    spelling: str = ""
    """How its text was read: a key of `PARSERS[kind]`, "any" if none told, "" if it had a dtype.

    Until it is fitted, a "category" of free text has "words".
    """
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

    def sample(self, size: int = _SAMPLE_ROWS) -> np.ndarray:
        """Return at most `size` rows, evenly spaced."""
        return np.arange(0, len(self.values), len(self.values) // size + 1)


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
    if stored == column.kind:
        # With a zone too, since both libraries keep times in UTC.
        if isinstance(values.dtype, pd.ArrowDtype):
            spans = np.asarray(pa.array(values))
        else:
            spans = np.asarray(pd.Series(values, copy=False).values)
        spans = spans - np.datetime64(0, "s") if stored == "time" else spans
        return np.asarray(spans / np.timedelta64(1, "s"))
    if column.kind == "numeral":  # Up to format version 2, all other text was a missing value.
        objects = np.asarray(values, object)
        is_number = pd.notna(pd.to_numeric(objects, errors="coerce"))
        return np.where(is_number, objects, np.nan).astype(np.float64)
    if column.kind == "number" and column.spelling != "comma" and not stored:
        with suppress(TypeError, ValueError, OverflowError):
            return np.asarray(values, object).astype(np.float64)
    numbers, wrong = _parse(source, rows, column)
    # The whole column decides, so that no chunk of a table is refused by chance.
    if wrong and (len(rows) == len(source.values) or _parse(source, source.sample(), column)[1]):
        raise ValueError(
            f"Column {source.name!r} held {column.kind}s in fit, but now has {wrong[0]!r}. "
            f"Convert it to {column.kind}s, or to the category dtype before the fit."
        )
    return numbers


def _parse(source: Source, rows: np.ndarray, column: Column) -> tuple[np.ndarray, list[Any]]:
    """Return the numbers, and the unread cells if they are too many to be missing values."""
    indices, cells = read_cells(source, rows)
    numbers = [_parse_cell(source, column, cell) for cell in cells]
    unread = [at for at, n in enumerate(numbers) if n is None and not is_missing(cells[at])]
    unread = [at for at in unread if str(cells[at]) not in column.strays]
    values = [at for at in unread if not is_word(cells[at])]
    if values and np.isin(indices, values).sum() > max(len(rows) > 1, len(rows) / 100):
        unread = values
    # Words among values are strays. So is a lone one, if the fit had text and so may have had it.
    elif numbers.count(None) < len(numbers) or (len(rows) == 1 and column.spelling):
        unread = []
    return np.array([*numbers, None], np.float64)[indices], [cells[at] for at in unread]


def _parse_cell(source: Source, column: Column, cell: Any) -> float | None:
    kind, spellings = column.kind, PARSERS[column.kind]
    # 5% could be the training column's 5 or its 0.05.
    if isinstance(cell, str) and (cell in column.strays or ("%" in cell and not column.is_percent)):
        return None
    if column.spelling in spellings:
        return parse(kind, column.spelling, cell)
    if not is_doubtful(kind, cell):
        return parse(kind, next(iter(spellings)), cell)
    numbers = {parse(kind, spelling, cell) for spelling in spellings} - {None}
    if len(numbers) > 1:
        raise ambiguity(source, kind, cell)
    return next(iter(numbers), None)


def ambiguity(source: Source, kind: str, cell: str) -> ValueError:
    return ValueError(
        f"Column {source.name!r} holds {kind}s that can be read in two ways, such as {cell!r}. "
        f"Convert it first, with {_REMEDIES[kind]}."
    )


def read_cells(source: Source, rows: np.ndarray) -> tuple[np.ndarray, list[Any]]:
    """As `read_levels`, with the values as Python's objects, and text in its plain form."""
    indices, values = read_levels(source, rows)
    return indices, [_plain(value) if isinstance(value, str) else value for value in values]


def _plain(text: str) -> str:
    return (text if text.isascii() else text.translate(_FULL_WIDTH)).strip()


def read_levels(source: Source, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's index (-1 if missing) into the distinct values, in order of appearance."""
    if isinstance(source.values, pd.Categorical):
        # Through the codes: several times faster than factorizing the column, on few rows.
        if len(rows) == 1 and (code := source.values.codes[rows[0]]) >= 0:
            return np.zeros(1, int), np.array([source.values.categories[code]], object)
        indices, used = pd.factorize(source.values.codes[rows])
        known = used >= 0
        indices = np.where(known, np.cumsum(known) - 1, -1)[indices]
        return indices, source.values.categories.take(used[known]).to_numpy()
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
