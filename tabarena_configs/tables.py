"""A user's table, checked and put into the dtypes that TabArena and AutoGluon accept."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_hashable

from tabarena_configs.errors import InputError
from tabarena_configs.times import (
    convert_date_objects,
    convert_duration_objects,
    convert_times,
    protect_text_dates,
)

SPLIT_COLUMN = "is_test"
PROBLEM_TYPES = ("binary", "multiclass", "regression")
_NUMBER_KINDS = ("integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty")


@dataclass(frozen=True)
class Table:
    """One task of a run.

    Parameters
    ----------
    name : str
        The task's name in the results, and in the published errors.
    data : DataFrame
        The features and the target. A boolean column ``is_test`` fixes the split and is not a
        feature. Row order decides the inner folds, and the index is ignored.
    target : str
        The name of the column to predict. It must have no missing values.
    problem_type : {"binary", "multiclass", "regression"}
        Sets the error: 1 - AUC, log loss or RMSE.
    """

    name: str
    data: pd.DataFrame
    target: str
    problem_type: str


def clean_table(table: Table) -> tuple[pd.DataFrame, np.ndarray | None]:
    """Return the features and target in their original row order, and `is_test` if present."""
    if table.problem_type not in PROBLEM_TYPES:
        raise InputError(f"problem_type is {table.problem_type!r}, not one of {PROBLEM_TYPES}")
    data = table.data.reset_index(drop=True)
    data.columns = pd.Index([str(column) for column in data.columns])
    target = str(table.target)
    if data.columns.has_duplicates:
        raise InputError(f"column {data.columns[data.columns.duplicated()][0]!r} appears twice")
    if target not in data:
        raise InputError(f"there is no target column {target!r}")
    is_test = _split_mask(data.pop(SPLIT_COLUMN)) if SPLIT_COLUMN in data else None
    if target not in data or data.shape[1] < 2:
        raise InputError(f"it needs a target and a feature besides {SPLIT_COLUMN!r}")
    columns = {
        name: _target(data[name], table.problem_type) if name == target else _feature(data[name])
        for name in data.columns
    }
    return pd.DataFrame(columns), is_test


def _split_mask(column: pd.Series) -> np.ndarray:
    if set(column.astype(object).unique()) != {False, True}:
        raise InputError(f"{SPLIT_COLUMN!r} must hold both True and False, and nothing else")
    return column.to_numpy(dtype=bool)


def _target(column: pd.Series, problem_type: str) -> pd.Series:
    label = f"target {column.name!r}"
    if column.isna().any():
        raise InputError(f"{label} is missing in {column.isna().sum()} rows")
    objects = column.astype(object)
    values = _feature(objects)
    if problem_type == "regression":
        # A date far from today would pass for a number.
        if infer_dtype(objects) not in (*_NUMBER_KINDS, "timedelta") or np.isinf(values).any():
            raise InputError(f"{label} must hold finite numbers for regression")
        return values
    # Sorted codes are what AutoGluon makes of the labels too, so no result changes.
    codes, classes = pd.factorize(column.to_numpy(), sort=True)
    if len(classes) < 2 or (problem_type == "binary" and len(classes) > 2):
        raise InputError(f"{label} has {len(classes)} distinct values, so it is not {problem_type}")
    return pd.Series(codes)


def _feature(column: pd.Series) -> pd.Series:
    """Convert what AutoGluon would drop or fail on, such as nullable and sparse dtypes."""
    dtype = column.dtype
    if isinstance(dtype, pd.CategoricalDtype) or (
        isinstance(dtype, np.dtype) and dtype.kind in "biuf"
    ):
        return column
    if dtype.kind in "Mm" and not isinstance(dtype, pd.SparseDtype):
        return convert_times(column)
    values = column.astype(object).mask(column.isna())
    kind = infer_dtype(values.dropna())
    if kind in _NUMBER_KINDS:
        return values.astype(np.float64)
    if kind in ("date", "datetime", "datetime64"):
        return convert_date_objects(values)
    if kind == "timedelta":
        return convert_duration_objects(values)
    if kind == "complex" or not values.map(is_hashable).all():
        raise InputError(f"column {column.name!r} holds lists, dicts or complex numbers")
    return protect_text_dates(values.map(str, na_action="ignore"))
