"""A column is what it means, however it is stored."""

import datetime as dt
import io
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tables import QUICK

from tabpack_core import TabPackRegressor
from tabpack_core.base.deadline import Deadline
from tabpack_core.data.columns import Column
from tabpack_core.data.kinds import find_columns
from tabpack_core.data.reader import Reader

N, rng = 300, np.random.default_rng(0)
AMOUNTS = pd.Series(rng.normal(500, 2000, N).round(2))
WHOLE = pd.Series(rng.integers(10**7, size=N)).astype(float)
SHARES = pd.Series([float(f"0.{i:03}") for i in rng.integers(1000, size=N)])
DAYS = pd.Series(pd.Timestamp("2019-01-01") + pd.to_timedelta(rng.integers(999, size=N), "D"))
CLOCK = pd.Series(pd.to_timedelta(rng.integers(1440, size=N), "min"))
TIMES, FLAGS, MONTHS = DAYS + CLOCK, pd.Series(rng.random(N) < 0.4), DAYS.dt.to_period("M")
EUROPEAN = str.maketrans(",.", ".,")

FORMS = {
    "text": (AMOUNTS, AMOUNTS.map(" {} ".format)),
    "full width": (AMOUNTS, AMOUNTS.astype(str).str.translate({c: c + 0xFEE0 for c in range(64)})),
    "decimals": (AMOUNTS, AMOUNTS.map(Decimal)),
    "thousands": (AMOUNTS, AMOUNTS.map("{:,.2f}".format)),
    "whole thousands": (WHOLE, WHOLE.map("{:,.0f}".format)),
    "decimal commas": (AMOUNTS, AMOUNTS.map("{:,.2f} €".format).str.translate(EUROPEAN)),
    "spaces": (AMOUNTS, AMOUNTS.map("{:_.2f}".format).str.replace("_", "\xa0")),
    "dollars": (AMOUNTS, AMOUNTS.map(lambda x: f"(${-x:,.2f})" if x < 0 else f"${x:,.2f}")),
    "whole dollars": (WHOLE // 1000, (WHOLE // 1000).map("${:,.0f}".format)),
    "percent": (SHARES, SHARES.map("{:.1%}".format)),
    "true": (FLAGS, FLAGS.map({True: "TRUE", False: "false"})),
    "yes": (FLAGS, FLAGS.map({True: "Yes", False: "No"})),
    "booleans": (FLAGS, FLAGS.astype(object)),
    "dates": (DAYS, DAYS.dt.date),
    "periods": (MONTHS.dt.start_time, MONTHS),
    "months": (MONTHS.dt.start_time, MONTHS.astype(str)),
    "zones": (TIMES, TIMES.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo").astype(str)),
    **{f: (DAYS, DAYS.dt.strftime(f)) for f in ["%F", "%d.%m.%Y", "%m/%d/%y", "%d-%b-%y"]},
    "%B %d, %Y": (DAYS, DAYS.dt.strftime("%B %d, %Y")),
    **{f: (TIMES, TIMES.dt.strftime(f)) for f in ["%FT%TZ", "%Y/%m/%d %R", "%m/%d/%Y %I:%M %p"]},
    "times of day": (CLOCK, TIMES.dt.time),
    "arrow times of day": (CLOCK, TIMES.dt.time.astype("time64[us][pyarrow]")),
    **{f: (CLOCK, TIMES.dt.strftime(f)) for f in ["%T", "%I:%M %p"]},
    "durations": (TIMES - DAYS[0], (TIMES - DAYS[0]).astype(str)),
}


def find(column):
    X = pd.DataFrame({"the column": column})
    return find_columns(X, np.arange(len(X)), Deadline(None))[0]


def read(column, fitted_on=None):
    columns = find(column if fitted_on is None else fitted_on)
    assert columns[0].kind != "category"
    return Reader(columns, pd.DataFrame({"x": column})).read(np.arange(len(column))).numbers[0]


@pytest.mark.parametrize("form", FORMS)
def test_a_column_reads_as_the_clean_one_in_fit_and_later(form):
    clean, other = FORMS[form]
    np.testing.assert_array_equal(read(other), read(clean))
    np.testing.assert_array_equal(read(clean, fitted_on=other), read(clean))
    np.testing.assert_array_equal(read(other[:1], fitted_on=other), read(clean)[:1])
    if form != "percent":
        np.testing.assert_array_equal(read(other, fitted_on=clean), read(clean))


@pytest.mark.parametrize("stray", ["n/a", "", "see note", None])
@pytest.mark.parametrize("form", FORMS)
def test_a_stray_cell_is_a_missing_value(form, stray):
    clean, other = FORMS[form]
    other, expected = other.astype(object).mask(other.index == 0, stray), read(clean).copy()
    expected[0] = np.nan
    np.testing.assert_array_equal(read(other), expected)
    assert np.isnan(read(other[:1], fitted_on=other))


@pytest.mark.parametrize(
    ("column", "cause"),
    [
        ([f"{1 + i % 12:02}/{1 + i % 11:02}/2020" for i in range(N)], "two ways.*dayfirst"),
        ([f"{900 + i:,}" for i in range(N)], "two ways.*thousands"),
        ([f"{900 + i:,} €".replace(",", ".") for i in range(N)], "two ways.*thousands"),
        (AMOUNTS.astype(str).mask(AMOUNTS < 0, "<0.5"), "such as '<0.5'"),
        (WHOLE.map("{:.0f}".format).mask(FLAGS, "100000+"), "such as '100000"),
        (AMOUNTS.map("${}".format).mask(FLAGS, AMOUNTS.map("€{}".format)), "units"),
        (AMOUNTS.astype(str).mask(FLAGS, AMOUNTS.map("{}%".format)), "units"),
        ([f"{'1:' * (i % 2)}{i % 60:02}:{i % 59:02}" for i in range(N)], "units"),
        (DAYS.dt.strftime("%d/%m/%Y").mask(FLAGS, DAYS.dt.strftime("%m/%d/%Y")), "other values"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_remedy(column, cause):
    with pytest.raises(ValueError, match=f"'the column'.*{cause}"):
        find(column)


def test_one_telling_date_among_many_settles_the_order():
    days = ["01/02/2020", "02/02/2020"] * 25_000 + ["13/02/2020"]
    assert read(days)[0] == dt.datetime(2020, 2, 1, tzinfo=dt.UTC).timestamp()


@pytest.mark.parametrize(
    ("fitted_on", "later"),
    [(SHARES, FORMS["percent"][1]), (AMOUNTS, DAYS), (DAYS, WHOLE), (DAYS, ["01/02/2020"])],
)
def test_another_meaning_at_predict_time_is_refused(fitted_on, later):
    with pytest.raises(ValueError, match="'x'"):
        read(later, fitted_on)


@pytest.mark.parametrize(
    "column",
    [
        [f"{i:05}" for i in range(N)],
        [str(10_000 + i % 60) for i in range(N)],
        [str(10**17 + i) for i in range(N)],
        [f"V{i % 7}" if i % 20 == 0 else f"{250 + i % 50}.01" for i in range(N)],
        [f"C{i}" if i % 20 == 0 else str(536_000 + i) for i in range(N)],
        [f"1.{i % 9}.{i % 13}" for i in range(N)],
        ["yes", "no", "maybe"] * 100,
        ["1", "2", "3+"] * 100,
        ["F", "M"] * 150,
        ["Y", "N", "T"] * 100,
        ["3.1", "3.9", "3.10"] * 100,
        ["1,000", "5,000", "10,000+"] * 100,
        [f"{i % 40}D" for i in range(N)],
        ["nan", *(f"{10_000 + i % 2000}.0" for i in range(8000))],
        ["yes", "no", "none", "unknown"] * 75,
    ],
)
def test_codes_and_words_stay_levels(column):
    assert find(column)[0].kind == "category"


@pytest.mark.parametrize("stray", ["?", "see note"])
def test_one_stray_in_a_long_file_leaves_whole_amounts_numbers(stray):
    clean = np.random.default_rng(0).integers(100, 20_000, 50_000)
    np.testing.assert_array_equal(read([stray, *clean.astype(str)]), [np.nan, *clean])


def test_a_few_words_among_amounts_are_missing_values():
    words = np.where(WHOLE % 2, "refused", "not asked")
    np.testing.assert_array_equal(
        read(WHOLE.map("{:.0f}".format).mask(FLAGS, words)), WHOLE.mask(FLAGS)
    )


def test_gaps_do_not_make_levels_of_a_short_or_nearly_empty_column():
    short = ["n/a", "?", *AMOUNTS[:18].astype(str)]
    np.testing.assert_array_equal(read(short), [np.nan, np.nan, *AMOUNTS[:18]])
    np.testing.assert_array_equal(read(["1.5", "2.5", "7"] + [""] * 99_999)[:3], [1.5, 2.5, 7])


@pytest.mark.parametrize("size", [1, 128, 30_000])
def test_a_fit_reads_its_own_table_alike_in_chunks_of_any_size(size):
    clean = np.random.default_rng(0).normal(size=30_000).round(4)
    notes = [f"see {a}{b}" for a in "abcdefgh" for b in "abcdefgh"]
    X = pd.DataFrame({"x": [*notes, *["1.2.x"] * 10 * (size > 1), *clean.astype(str)]})
    reader, rows = Reader(find(X["x"]), X), np.arange(256)
    parts = [reader.read(rows[at : at + size]).numbers[0] for at in rows[::size]]
    np.testing.assert_array_equal(np.concatenate(parts), pd.to_numeric(X["x"][:256], "coerce"))


def test_one_row_reads_as_it_does_in_the_batch():
    for fitted_on in (AMOUNTS.astype(str), FORMS["yes"][1], DAYS.astype(str)):
        assert np.isnan(read(["maybe"], fitted_on))
        assert np.isnan(read([fitted_on[0], "maybe", "maybe"], fitted_on)[1:]).all()
    assert np.isnan(read(["n"], ["n", *WHOLE.map("{:.0f}".format)]))
    for later in (["red"], ["red", "green"]):
        with pytest.raises(ValueError, match="now has 'red'"):
            read(later, AMOUNTS)


def test_a_spelling_that_the_sample_missed_is_never_guessed():
    whole = [f"{i}" for i in range(30_000)]
    X = pd.DataFrame({"x": ["1,200", *whole]})
    with pytest.raises(ValueError, match="two ways"):
        Reader(find(whole), X).read(np.arange(len(X)))
    assert read([whole[0], "$1,200", "1,5", *whole], whole)[:3].tolist() == [0, 1200, 1.5]
    with pytest.raises(ValueError, match="two ways"):
        read(["01/02/2020"], [f"01/01/{year}" for year in range(1980, 2020)])


@pytest.mark.parametrize(
    ("kind", "cell", "expected"),
    [
        ("time", "19700102", 86400),
        ("time", "1970-01-01T03", 10800),
        ("duration", "2h", 7200),
        ("duration", "P1D", 86400),
        ("numeral", "$5", np.nan),
    ],
)
def test_the_columns_of_format_2_read_text_as_they_did(kind, cell, expected):
    reader = Reader([Column(0, kind)], pd.DataFrame({"x": [cell]}))
    np.testing.assert_array_equal(reader.read(np.arange(1)).numbers, [[expected]])


def through_csv(frame, **options):
    return pd.read_csv(
        io.StringIO(frame.to_csv(index=False, **options)), float_precision="round_trip"
    )


def through_arrow(frame):
    return pa.Table.from_pandas(frame)


STORES = {
    "csv": through_csv,
    "objects": lambda frame: frame.astype(object),
    "nullable": lambda frame: frame.convert_dtypes(),
    "arrow": through_arrow,
    "arrow dtypes": lambda frame: through_arrow(frame).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.from_pandas,
}
COLUMNS = {
    "amount": AMOUNTS.mask(SHARES < 0.1),
    "double": AMOUNTS.mask(SHARES < 0.1) * 2,
    "whole": WHOLE.astype(int),
    "flag": FLAGS,
    "day": DAYS.mask(FLAGS),
    "time": TIMES.dt.tz_localize("UTC"),
    "wait": CLOCK,
    "clock": TIMES.dt.time,
    "word": DAYS.dt.day_name().mask(SHARES > 0.9, None),
    "shop": ("shop " + (WHOLE % 40).astype(str)).astype("category"),
}


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(
    names=st.lists(st.sampled_from(list(COLUMNS)), min_size=2, unique=True),
    first=st.sampled_from(list(STORES)),
    later=st.sampled_from(list(STORES)),
)
def test_storage_order_and_library_do_not_change_a_fit(names, first, later):
    X, y = pd.DataFrame(COLUMNS)[names], AMOUNTS + 1000 * FLAGS
    quick = QUICK | {"n_members": 2, "max_steps": 5}
    expected = TabPackRegressor(**quick).fit(X[sorted(names)], y).predict(X)
    model = TabPackRegressor(**quick).fit(STORES[first](X), y)
    assert model.feature_names_in_.tolist() == names
    np.testing.assert_array_equal(model.predict(STORES[later](X.iloc[:, ::-1])), expected)


def test_masked_cells_are_missing():
    masked = np.ma.masked_less(np.c_[WHOLE, WHOLE[::-1]].astype(int), 10**6)
    plain = masked.astype(float).filled(np.nan)
    first, second = (TabPackRegressor(**QUICK).fit(X, AMOUNTS).predict(X) for X in (masked, plain))
    np.testing.assert_array_equal(first, second)
    with pytest.raises(ValueError, match="missing"):
        TabPackRegressor(**QUICK).fit(plain, masked[:, 0])


@pytest.mark.parametrize("names", [[0, 1, 2], [2, 1, 0], [5, 7, 0]])
def test_whole_numbers_are_column_names_too(names):
    X = pd.DataFrame(np.c_[AMOUNTS, WHOLE, SHARES], columns=names)
    model = TabPackRegressor(**QUICK | {"max_steps": 5}).fit(X, AMOUNTS)
    np.testing.assert_array_equal(model.predict(X.iloc[:, ::-1]), model.predict(X))
    np.testing.assert_array_equal(model.predict(X.to_numpy()), model.predict(X))
