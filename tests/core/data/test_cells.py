"""The spellings that people and programs use for one value."""

import datetime as dt
import time

import numpy as np
import pandas as pd
import pytest

from tabpack_core.base.deadline import Deadline
from tabpack_core.data.cells import PARSERS, is_doubtful, parse
from tabpack_core.data.kinds import find_columns
from tabpack_core.data.levels import Category
from tabpack_core.data.reader import Reader

SPELLINGS = {
    "2020-03-04 15:06:07": [
        "2020-03-04 17:06:07+02",
        "20200304T150607",
        "2020-03-04 15:06:07.0000000",
        "2020-03-04 15:06:07,000",
        "2020-03-04 15:06:07 EST",
        "Wed Mar  4 15:06:07 2020",
        "Wed Mar 04 15:06:07 +0000 2020",
        "Wed, 04 Mar 2020 15:06:07 GMT",
        "04/Mar/2020:11:36:07 -0330",
        "04MAR2020:15:06:07",
        "March 4th, 2020 at 3:06:07 PM",
    ],
    "2020-03-04": ["2020-Mar-04", "Mar 4, 20", "Wed 03/04/2020", "2020年3月4日", "2020-W10-3"],
    "2020-04-01": ["Apr-20", "04/2020", "2020/04", "2020M04", "Q2 2020", "2020-04-01/2020-04-07"],
    "1969-01-05": ["05-Jan-69", "1/5/69"],
    "2068-01-05": ["05-Jan-68", "1/5/68"],
    "9999-12-31 23:59:00": ["9999-12-31 23:59:00.0000001", "12/31/9999 11:59 PM"],
}


@pytest.mark.parametrize(("iso", "cell"), [(k, c) for k, own in SPELLINGS.items() for c in own])
def test_times(iso, cell):
    assert (
        parse("time", "mdy", cell)
        == dt.datetime.fromisoformat(iso).replace(tzinfo=dt.UTC).timestamp()
    )


@pytest.mark.parametrize(
    ("cell", "minutes"),
    [
        *[(cell, 100) for cell in ["PT100M", "P0DT1H40M0S", "1h 40m", "100 min", "1:40"]],
        *[(cell, -60) for cell in ["-1 day, 23:00:00", "-1 days +23:00:00", "-1:00:00"]],
        ("3 PM", 900),
        ("12:30 a.m.", 30),
    ],
)
def test_durations(cell, minutes):
    assert parse("duration", "clock", cell) == 60 * minutes


@pytest.mark.parametrize(
    ("cell", "expected"),
    [("$(1,234.50)", -1234.5), ("$ -", 0), ("12.50-", -12.5), ("12 kr", 12), ("(5%)", -0.05)],
)
def test_amounts_as_accounts_have_them(cell, expected):
    assert parse("number", "point", cell) == expected


@pytest.mark.parametrize(
    "cell", ["Market 2020", "2020-02-30", "20200102-0001", "09:00-10:00", "1,5 hours", 10**400]
)
def test_what_only_resembles_a_value_is_none(cell):
    assert {parse(kind, own, cell) for kind in PARSERS for own in PARSERS[kind]} == {None}


def test_a_point_is_in_doubt_only_where_it_may_group_thousands():
    cells = ["1.234", "$1.234", "1.234 €", "R$ 1.234"]
    assert [is_doubtful("number", cell) for cell in cells] == [False, False, True, True]


@pytest.mark.parametrize("size", [25, 39, 78, 30_000])
def test_long_text_is_read_in_no_time(size):
    X = pd.DataFrame({"x": [f"1{part * size}x" for part in ["1", " ", " 1", "1s", "1,", ",11"]]})
    start, rows = time.process_time(), np.arange(len(X))
    assert find_columns(X, rows, Deadline(None))[0][0].kind == "category"
    column = Category(0, "category", levels=["a"], n_one_hot=1, flags_missing=True)
    assert not Reader([column], X).read(rows).codes.any()
    assert time.process_time() - start < 1
