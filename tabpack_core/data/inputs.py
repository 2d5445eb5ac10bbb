"""Checking the table that a user passes, and finding the training columns in it."""

import math
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from tabpack_core.base.resources import check_free_memory

MAX_COLUMNS = 100_000
MAX_CLASSES = 5_000


def as_frame(X: Any) -> tuple[pd.DataFrame, list[str] | None]:
    """Return `X` as a pandas frame, and its column names unless they are just positions."""
    if not isinstance(X, pd.DataFrame | np.ndarray):
        X = _to_pandas(X)
    if isinstance(X, pd.DataFrame):
        names = [str(name) for name in X.columns.tolist()]
        if len(set(names)) < len(names):
            repeated = pd.Index(names)[pd.Index(names).duplicated()]
            raise ValueError(f"X has repeated column names: {_some(repeated.unique().tolist())}.")
        return X, None if names == _positions(len(names)) else names
    if sparse.issparse(X):
        check_limits(X.shape[-1])
        check_free_memory(math.prod(X.shape) * X.dtype.itemsize, "The dense form of X")
        X = X.toarray()
    # Lists go as objects, or one string among them would turn every number into text.
    array = np.asarray(X, dtype=object) if isinstance(X, list | tuple) else unmask(X)
    if array.ndim != 2:
        raise ValueError(
            f"X must have rows and columns, got shape {array.shape}. Reshape your data with "
            "X.reshape(-1, 1) for one column, or X.reshape(1, -1) for one row."
        )
    return pd.DataFrame(array, copy=False), None


def _to_pandas(X: Any) -> Any:
    """Convert another library's frame, and leave all else."""
    if isinstance(X, pa.RecordBatch | pa.RecordBatchReader):
        X = pa.table(X)
    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError("X is a lazy frame. Collect it first.")
    if not isinstance(frame, nw.DataFrame):
        # A frame of an unknown library still has names to match by.
        return pd.DataFrame(np.asarray(X), columns=[*X.columns]) if hasattr(X, "columns") else X
    schema = frame.schema
    if wide := [name for name, dtype in schema.items() if dtype in (nw.Int128, nw.UInt128)]:
        frame = frame.with_columns(nw.col(wide).cast(nw.Float64))  # Arrow has no such type.
    converted = frame.to_pandas()
    for name, dtype in converted.dtypes.items():
        # A null makes floats of whole numbers, which then lose the last digits of an identifier.
        if dtype.kind == "f" and schema.get(name) in (nw.Int64, nw.UInt64):
            converted[name] = pd.arrays.ArrowExtensionArray(frame[name].to_arrow())
    return converted


def unmask(values: Any) -> np.ndarray:
    """Return a plain array, in which masked cells are missing."""
    if not np.ma.is_masked(values):
        return np.asarray(values)
    dtype = np.float64 if values.dtype.kind == "f" else object
    return np.where(np.ma.getmask(values), np.nan, np.asarray(values).astype(dtype))


def align_columns(X: Any, names: list[str] | None, n_columns: int) -> pd.DataFrame:
    """Return the training columns of `X`: by name if both have names, else by position."""
    frame, given = as_frame(X)
    # Whole numbers are names too, where they are those of the other side.
    if names is None and given is not None and set(_positions(n_columns)) <= set(given):
        names = _positions(n_columns)
    if given is None and frame is X and names and set(names) <= set(_positions(frame.shape[1])):
        given = _positions(frame.shape[1])
    if names is not None and given is not None and given != names:
        places = {name: index for index, name in enumerate(given)}
        if missing := [name for name in names if name not in places]:
            raise ValueError(f"X lacks columns that the model was fitted on: {_some(missing)}.")
        return frame.iloc[:, [places[name] for name in names]]
    if frame.shape[1] != n_columns:
        raise ValueError(
            f"X has {frame.shape[1]} features, but TabPack is expecting {n_columns} features as "
            "input."
        )
    return frame


def check_limits(n_columns: int, n_classes: int = 0) -> None:
    if n_columns > MAX_COLUMNS:
        raise ValueError(f"X has {n_columns:,} columns; the limit is {MAX_COLUMNS:,}.")
    if n_classes > MAX_CLASSES:
        raise ValueError(
            f"The target has {n_classes:,} classes; the limit is {MAX_CLASSES:,}. If it is a "
            "quantity, use regression."
        )


def _positions(count: int) -> list[str]:
    return [*map(str, range(count))]


def _some(names: list[str]) -> str:
    return ", ".join(map(repr, names[:5])) + (f" and {len(names) - 5} more" * (len(names) > 5))
