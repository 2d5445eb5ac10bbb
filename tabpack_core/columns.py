"""Reading a user's column, in whatever dtype, as numbers or as level names."""

from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

_NUMBERS = {"floating", "integer", "mixed-integer-float", "decimal", "boolean"}
_TIMES = {"datetime", "datetime64", "date"}
_DURATIONS = {"timedelta", "timedelta64"}


def split_columns(X: pd.DataFrame) -> list[pd.Series]:
    return [column for _, column in X.items()]


def find_kind(column: pd.Series) -> str:
    """Return "number", "time", "duration" or "category", by the values and not their storage."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return "category"
    if column.dtype.kind in "biuf":
        return "number"
    if column.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: column {column.name!r}.")
    inferred = "string" if column.dtype == "string" else infer_dtype(column)
    if inferred.startswith(("mixed", "unknown")):  # Or only the missing values are of another type.
        inferred = infer_dtype(column.dropna().astype(object))
    if inferred in _NUMBERS or (inferred == "string" and _spells_fractions(column)):
        return "number"
    if inferred in _TIMES:
        return "time"
    return "duration" if inferred in _DURATIONS else "category"


def _spells_fractions(texts: pd.Series) -> bool:
    # Whole numbers kept as text are often codes, so only fractions mark a measurement.
    try:
        texts.iloc[:100].dropna().astype(float)  # Most text fails here, at once.
        return bool((texts.dropna().astype(float) % 1 > 0).any())
    except ValueError:
        return False


def read_numbers(column: pd.Series, rows: np.ndarray, kind: str) -> np.ndarray:
    """Return `rows` as float64, with times in seconds and NaN for what is missing."""
    values = column.values
    if kind == "number" and isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
        # Past pandas, whose cost for each column would dominate on wide tables and single rows.
        return values[rows].astype(np.float64, copy=False)
    name, column = column.name, column.take(rows)
    try:
        if column.isna().all():
            return np.full(len(column), np.nan)
        if isinstance(column.dtype, pd.CategoricalDtype):
            column = column.astype(object)
        is_number, is_time = column.dtype.kind in "biuf", column.dtype.kind in "mM"
        if is_time if kind == "number" else is_number:
            raise TypeError(f"its dtype is {column.dtype}")
        if kind == "time":
            times = pd.DatetimeIndex(pd.to_datetime(column, utc=True, format="ISO8601"))
            column = times.tz_localize(None).to_numpy() - np.datetime64(0, "s")
        if kind != "number":
            return np.asarray(pd.TimedeltaIndex(column).to_numpy() / np.timedelta64(1, "s"))
        if column.dtype.kind in "biuf":
            return column.to_numpy(np.float64, na_value=np.nan)
        return column.astype(object).where(column.notna(), np.nan).to_numpy(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"Column {name!r} held {kind}s in fit, but not now: {error}") from None


def read_levels(column: pd.Series, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's index (-1 if missing) into the distinct values, in order of appearance."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        # Through the codes: several times faster than factorizing the column, on few rows.
        indices, used = pd.factorize(column.array.codes[rows])
        known = used >= 0
        indices = np.where(known, np.cumsum(known) - 1, -1)[indices]
        return indices, column.dtype.categories.to_numpy()[used[known]]
    try:
        indices, values = pd.factorize(column.take(rows))
    except TypeError as error:
        raise TypeError(
            f"Column {column.name!r}: each argument must be a string or a number, not an {error}."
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
