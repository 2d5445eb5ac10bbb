"""Tables of other libraries keep their names and values."""

import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from tabpack_core.data.columns import Column, Source
from tabpack_core.data.inputs import align_columns, as_frame
from tabpack_core.data.levels import Category, name_levels
from tabpack_core.data.reader import Reader


class OtherFrame:
    columns = ("b", "a")

    def __array__(self, dtype=None, copy=None):
        return np.array([[2, 1]])


BATCH = pa.record_batch({"b": [2], "a": [1]})


@pytest.mark.parametrize("X", [BATCH, pa.table(BATCH).to_reader(), OtherFrame()])
def test_columns_are_matched_by_name(X):
    assert align_columns(X, ["a", "b"], 2).to_numpy().tolist() == [[1, 2]]


@pytest.mark.parametrize("make", [pa.table, pl.DataFrame])
def test_long_identifiers_keep_their_digits_beside_a_null(make):
    ids = [10**17, 10**17 + 1]
    column = Category(0, "category", levels=[*map(str, ids)], n_one_hot=2, flags_missing=True)
    reader = Reader([column], as_frame(make({"id": [*ids, None]}))[0])
    assert reader.read(np.arange(3)).codes.tolist() == [[1, 2, 0]]


def test_integers_of_128_bits_are_numbers():
    X = pl.DataFrame({"x": pl.Series([2**100, 1], dtype=pl.Int128)})
    assert as_frame(X)[0]["x"].tolist() == [2.0**100, 1.0]


@pytest.mark.parametrize("kind", [pa.date32(), pa.date64(), pa.timestamp("us", "Asia/Tokyo")])
def test_arrow_times_reach_beyond_2262(kind):
    last = dt.datetime(9999, 12, 30, tzinfo=dt.UTC)
    X = pd.DataFrame({"x": pd.arrays.ArrowExtensionArray(pa.array([last, None]).cast(kind))})
    numbers = Reader([Column(0, "time")], X).read(np.arange(2)).numbers
    np.testing.assert_array_equal(numbers, [[last.timestamp(), np.nan]])


def test_durations_as_levels_have_the_names_that_saved_models_hold():
    hour = dt.timedelta(hours=1)
    for values in (pd.Categorical([hour]), np.array([hour]), np.array([hour], "m8[s]")):
        assert name_levels(Source("x", values), np.arange(1))[1].tolist() == ["3600000000000"]
