"""Reading a user's column, in whatever dtype, as numbers or as level names."""

import re
from collections.abc import Sequence
from datetime import datetime
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

_KINDS = {
    **dict.fromkeys(["floating", "integer", "mixed-integer-float", "decimal", "boolean"], "number"),
    **dict.fromkeys(["datetime", "datetime64", "date"], "time"),
    **dict.fromkeys(["timedelta", "timedelta64"], "duration"),
}
_SAMPLE_ROWS, _FEW_ROWS = 10_000, 1000
# Text with fewer distinct values than this loses nothing as a category.
_FEW_VALUES = 33


class Source(NamedTuple):
    """A column's NumPy or pandas array. A Series would cost more than encoding a few rows."""

    name: Any
    values: Any

    def series(self, rows: np.ndarray | slice) -> pd.Series:
        return pd.Series(self.values[rows], dtype=self.values.dtype, copy=False)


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
            arrays[at] = X[name].to_numpy() if isinstance(dtypes[at], np.dtype) else X[name].array
    return [Source(name, arrays[at]) for at, name in enumerate(names)]


def _is_plain(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def find_kind(source: Source) -> str:
    """Return "number", "numeral", "time", "duration" or "category", whatever the storage.

    Numerals are numbers kept as text, among which a stray token such as "?" means missing.
    """
    dtype = source.values.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return "category"
    if dtype.kind in "biuf":
        return "number"
    if dtype.kind == "c":
        raise ValueError(f"Complex data not supported: column {source.name!r}.")
    column = source.series(slice(None))
    inferred = "string" if dtype == "string" else infer_dtype(column)
    if inferred.startswith(("mixed", "unknown")):  # Or only the missing values are of another type.
        inferred = infer_dtype(column.dropna().astype(object))
    if inferred in _KINDS:
        return _KINDS[inferred]
    return "numeral" if _holds_numerals(source) else "category"


def _holds_numerals(source: Source) -> bool:
    n_rows = len(source.values)
    indices, values = read_levels(source, np.arange(0, n_rows, n_rows // _SAMPLE_ROWS + 1))
    if len(values) < _FEW_VALUES:
        return False
    numbers = _parse(pd.Series(values, dtype=object))
    rarely_repeats = len(values) > 0.8 * int(np.count_nonzero(indices >= 0))
    if np.isnan(numbers).mean() < 0.1:
        # Whole numbers that repeat are often codes, such as postcodes.
        return rarely_repeats or bool((numbers[np.isfinite(numbers)] % 1 > 0).any())
    if rarely_repeats and all(re.fullmatch(r"-?\d[\d.]*(,[\d.]+)*", str(v)) for v in values):
        raise ValueError(
            f"Column {source.name!r} holds numbers written with commas, such as "
            f"{values[np.isnan(numbers)][0]!r}, which could mark decimals or thousands. Convert "
            "it to numbers, or to the category dtype."
        )
    return False


def _parse(column: pd.Series) -> np.ndarray:
    objects = column.astype(object)
    # pandas only says which values are numbers: its own parser rounds the last digit.
    is_number = pd.to_numeric(objects, errors="coerce").notna().to_numpy()
    return np.where(is_number, objects.to_numpy(), np.nan).astype(np.float64)


def read_numbers(source: Source, rows: np.ndarray | slice, kind: str) -> np.ndarray:
    """Return `rows` as float64, with times in seconds and NaN for what is missing."""
    values = source.values
    if kind == "number" and values.dtype.kind in "biuf":
        if isinstance(values, np.ndarray):
            return values[rows].astype(np.float64, copy=False)
        return np.asarray(values[rows].to_numpy(np.float64, na_value=np.nan))
    column = source.series(rows)
    if column.isna().all():
        return np.full(len(column), np.nan)
    try:
        return _parse(column) if kind == "numeral" else _convert(column, kind)
    except (TypeError, ValueError, AttributeError) as error:
        raise ValueError(
            f"Column {source.name!r} held {kind}s in fit, but not now: {error}"
        ) from None


def _convert(column: pd.Series, kind: str) -> np.ndarray:
    stored = column.dtype.kind
    if stored not in "OU" + {"number": "", "time": "M", "duration": "m"}[kind]:
        raise TypeError(f"its dtype is {column.dtype}")
    if kind == "number":
        return column.astype(object).where(column.notna(), np.nan).to_numpy(np.float64)
    if kind == "duration":
        spans = pd.TimedeltaIndex(column).to_numpy()
    elif stored == "M":
        spans = pd.DatetimeIndex(pd.to_datetime(column, utc=True)).values - np.datetime64(0, "s")
    else:
        # One by one, since a placeholder such as 9999-12-31 is beyond pandas' nanoseconds.
        indices, values = pd.factorize(column)
        times = (datetime.fromisoformat(v) if isinstance(v, str) else v for v in values)
        return np.array([*(pd.Timestamp(time).timestamp() for time in times), np.nan])[indices]
    return np.asarray(spans / np.timedelta64(1, "s"))


def read_levels(source: Source, rows: np.ndarray | slice) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's index (-1 if missing) into the distinct values, in order of appearance."""
    if isinstance(source.values, pd.Categorical):
        # Through the codes: several times faster than factorizing the column, on few rows.
        indices, used = pd.factorize(source.values.codes[rows])
        known = used >= 0
        indices = np.where(known, np.cumsum(known) - 1, -1)[indices]
        return indices, source.values.categories.to_numpy()[used[known]]
    try:
        indices, values = pd.factorize(source.series(rows))
    except TypeError as error:
        raise TypeError(
            f"Column {source.name!r}: each argument must be a string or a number, not an {error}."
        ) from None
    return indices, values.to_numpy()


def level_name(value: Any) -> str:
    """Name a level so that 1, 1.0 and "1" match, as they do after a trip through a CSV file."""
    if isinstance(value, str):
        return str(value)
    if isinstance(value, bool | np.bool_):
        return str(bool(value))
    if isinstance(value, Integral) or (isinstance(value, Real) and float(value).is_integer()):
        return str(int(value))  # type: ignore[call-overload]
    return str(pd.Timestamp(value) if isinstance(value, np.datetime64) else value)
