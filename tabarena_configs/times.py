"""Dates and durations, in a form from which AutoGluon loses no value.

AutoGluon counts time in nanoseconds, which span the years 1677 to 2262. It fails on other dates or
reads them as missing, and it misreads coarser units. A column that does not fit becomes seconds
since 1970.
"""

import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
from autogluon.common.features.infer_types import get_types_special
from autogluon.common.features.types import S_DATETIME_AS_OBJECT

_EPOCH, _SECOND = np.datetime64(0, "s"), np.timedelta64(1, "s")
_LIMIT = pd.Timestamp.max.timestamp() - 1


def convert_times(column: pd.Series) -> pd.Series:
    """Convert a column of a NumPy, zoned or Arrow dtype for dates or durations."""
    values = pa.array(column).to_numpy(zero_copy_only=False)  # In UTC, and in the stored unit.
    if values.dtype.kind == "m":
        return pd.Series(values / _SECOND)
    seconds = (values - _EPOCH) / _SECOND
    return pd.Series(seconds if _overflows(seconds) else values.astype("datetime64[ns]"))


def convert_date_objects(values: pd.Series) -> pd.Series:
    seconds = values.map(_seconds).astype(np.float64)
    return seconds if _overflows(seconds) else pd.to_datetime(values, utc=True).dt.tz_localize(None)


def convert_duration_objects(values: pd.Series) -> pd.Series:
    # One by one, since no single unit spans all of them.
    return values.map(
        lambda span: span / _SECOND if isinstance(span, np.timedelta64) else span.total_seconds(),
        na_action="ignore",
    ).astype(np.float64)


def protect_text_dates(text: pd.Series) -> pd.Series:
    """Leave text as it is, unless AutoGluon would parse it as dates and lose some."""
    with warnings.catch_warnings(action="ignore"):  # pandas remarks on zones and day order.
        if S_DATETIME_AS_OBJECT not in get_types_special(text):
            return text
        seconds = text.map({value: _seconds(value) for value in text.dropna().unique()})
    return seconds if _overflows(seconds) else text


def _seconds(date: object) -> float:
    try:
        return float((pd.Timestamp(date).to_datetime64() - _EPOCH) / _SECOND)
    except (ValueError, OverflowError):  # Text such as "unknown", which AutoGluon drops too.
        return np.nan


def _overflows(seconds: np.ndarray | pd.Series) -> bool:
    return bool((np.abs(seconds) > _LIMIT).any())
