"""Dates and durations in every storage, with values that nanoseconds cannot hold."""

import dataclasses
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from autogluon.features import AutoMLPipelineFeatureGenerator

from tabarena_configs import InputError, Table
from tabarena_configs.manifest import read_tables
from tabarena_configs.tables import clean_table
from tabarena_configs.tasks import make_tasks

NEW_YORK = ZoneInfo("America/New_York")


def objects(days, convert):
    return pd.Series([day and convert(day) for day in days], dtype=object)


def array(days, unit):
    return pd.Series(np.array(days, dtype=f"datetime64[{unit}]"))


def arrow(days, kind):
    return pd.Series(pd.arrays.ArrowExtensionArray(pa.array(array(days, "s")).cast(kind)))


TYPED = {
    "date": lambda days: objects(days, datetime.date),
    "datetime": lambda days: objects(days, lambda day: day),
    "zoned datetime": lambda days: objects(days, lambda day: day.replace(tzinfo=UTC)),
    "Timestamp": lambda days: objects(days, pd.Timestamp),
    "datetime64 object": lambda days: objects(days, np.datetime64),
    "s": lambda days: array(days, "s"),
    "ms": lambda days: array(days, "ms"),
    "us": lambda days: array(days, "us"),
    "zoned us": lambda days: array(days, "us").dt.tz_localize("UTC").dt.tz_convert("Etc/GMT-9"),
    "date32": lambda days: arrow(days, pa.date32()),
    "date64": lambda days: arrow(days, pa.date64()),
    "zoned Arrow": lambda days: arrow(days, pa.timestamp("ms", "Asia/Tokyo")),
}
TEXT = {
    "ISO text": lambda days: objects(days, datetime.isoformat).astype("string"),
    "US text": lambda days: objects(days, lambda day: f"{day.month}/{day.day}/{day.year:04}"),
    "period": lambda days: objects(days, lambda day: pd.Period(day, "D")).astype("period[D]"),
}
STORAGES = TYPED | TEXT
DAYS = [datetime(2020, 1, 31), None, datetime(2021, 3, 14)]


def cleaned(column):
    data = pd.DataFrame({"x": column, "y": 0.5})
    return clean_table(Table("t", data, "y", "regression"))[0]["x"]


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("far", [datetime(9999, 12, 31), datetime(1000, 1, 1)], ids=str)
def test_far_date_turns_its_column_into_seconds(storage, far):
    days = [*DAYS, far]
    seconds = [day.replace(tzinfo=UTC).timestamp() if day else np.nan for day in days]
    np.testing.assert_array_equal(cleaned(STORAGES[storage](days)), seconds, strict=True)


@pytest.mark.parametrize("storage", TYPED)
def test_near_dates_stay_dates_in_nanoseconds(storage):
    pd.testing.assert_series_equal(cleaned(TYPED[storage](DAYS)), array(DAYS, "ns").rename("x"))


@pytest.mark.parametrize("text", [["2020-01-31", "unknown"], ["9999-12-31", *"bcdefghijk"]])
def test_text_from_which_autogluon_loses_no_date_stays_text(text):
    assert list(cleaned(text)) == text


def test_first_and_last_moments_survive_a_zone_that_moves_them_out_of_pythons_years():
    moments = [datetime.min.replace(tzinfo=ZoneInfo("Etc/GMT-9")), datetime(9999, 12, 31, 23)]
    moments[1] = moments[1].replace(tzinfo=NEW_YORK)
    seconds = [moment.timestamp() for moment in moments]
    assert list(cleaned(pd.Series(moments, dtype=object))) == seconds


@pytest.mark.parametrize(
    "column",
    [
        pd.Series([timedelta(seconds=90), None, timedelta(days=10**8)], dtype=object),
        pd.Series([np.timedelta64(90, "s"), None, np.timedelta64(10**8, "D")], dtype=object),
        pd.Series(np.array([90, "NaT", 864 * 10**10], dtype="timedelta64[s]")),
        pd.Series([90, None, 864 * 10**10], dtype="int64[pyarrow]").astype("duration[s][pyarrow]"),
    ],
    ids=["timedelta", "timedelta64 object", "s", "Arrow"],
)
def test_huge_duration_becomes_seconds(column):
    np.testing.assert_array_equal(cleaned(column), [90, np.nan, 864e10])


def test_autogluon_keeps_every_storage_and_tells_the_far_date_apart():
    days = [datetime(2020, 1, 1) + timedelta(n) for n in range(30)] + [datetime(9999, 12, 31)]
    columns = {name: make(days[-n:] + days[:-n]) for n, (name, make) in enumerate(STORAGES.items())}
    columns["category"] = objects(days, datetime.date).astype("category")
    [task] = make_tasks([Table("t", pd.DataFrame(columns).assign(y=0.5), "y", "regression")], 1)
    assert task.digests()
    features = AutoMLPipelineFeatureGenerator(verbosity=0).fit_transform(task.wrapper.combine_X_y())
    assert [features[name].argmax() for name in STORAGES] == [
        (n - 1) % len(days) for n in range(len(STORAGES))
    ]


def test_far_date_is_read_from_parquet(tmp_path, make_table, write_tables):
    table = make_table()
    table.data["until"] = [date(9999, 12, 31), date(2020, 1, 1)] * 60
    [read] = read_tables(write_tables(tmp_path, [table]), [], None)
    assert clean_table(read)[0]["until"].max() == datetime(9999, 12, 31, tzinfo=UTC).timestamp()


@pytest.mark.parametrize("storage", ["date", "s", "ISO text"])
def test_far_dates_serve_as_classes_but_not_as_a_regression_target(make_table, storage):
    table = make_table("binary")
    table.data["y"] = STORAGES[storage]([datetime(9999, 12, 31), datetime(2020, 1, 1)] * 60)
    assert list(clean_table(table)[0]["y"]) == [1, 0] * 60
    with pytest.raises(InputError, match="must hold finite numbers"):
        clean_table(dataclasses.replace(table, problem_type="regression"))
