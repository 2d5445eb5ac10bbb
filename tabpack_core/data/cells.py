"""Reading a cell of text or an object as a number. A parser returns `None` if it cannot."""

import datetime as dt
import re
from collections.abc import Callable
from decimal import Decimal
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

Parser = Callable[[Any], float | None]

# What people and programs write for a missing value, in lower case.
MISSING = {"", "?", "??", "-", "--", "---", "\N{EN DASH}", "\N{EM DASH}", ".", "..", "\\n"}
MISSING |= {"na", "n/a", "n.a.", "<na>", "nan", "nat", "null", "none", "nil", "missing", "unknown"}
MISSING |= {"#n/a", "#div/0!", "#value!", "#ref!", "#num!", "0000-00-00", "0000-00-00 00:00:00"}

_BOOLEANS = dict.fromkeys(["true", "t", "yes", "y"], 1.0)
_BOOLEANS |= dict.fromkeys(["false", "f", "no", "n"], 0.0)
CURRENCY = r"[A-Z]{0,2}[$\xa2-\xa5\u20a0-\u20bf]|USD|EUR|GBP|CHF|JPY|CAD|AUD"
_AMOUNT = re.compile(
    rf"(?P<debit>\()?(?P<sign>[-+\u2212])?\s*(?:{CURRENCY})?\s*(?P<minus>-)?"
    rf"(?P<digits>[\d.,](?:[\d.,'\u2019\s]*[\d.])?)(?:[eE](?P<power>[-+]?\d+))?"
    rf"\s*(?:{CURRENCY}|(?P<percent>%))?(?(debit)\))"
)
_DIGITS = {
    mark: re.compile(rf"(\d*|[1-9]\d{{0,2}}(?:{group}\d\d)*(?:{group}\d{{3}})+)(?:[{mark}](\d*))?")
    for mark, group in [(".", r"[,'\u2019\s]"), (",", r"[.'\u2019\s]")]
}
_CLOCK = r"(\d+):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?\s*(?:([AaPp])\.?[Mm]\.?)?"
_AT_TIME = rf"(?:,?[ T]{_CLOCK}\s*(?:Z|UTC|GMT|[-+]\d\d:?\d\d)?)?"
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[A-Za-z]{0,6}\.?"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_NUMERIC_DATE = re.compile(rf"(\d{{4}}|\d\d?)([-/.])(\d\d?)\2(\d{{4}}|\d\d?)({_AT_TIME})")
_OTHER_DATE = re.compile(
    rf"(?:[A-Z][a-z]+,? )?(?:{_DAY}[-/ ]?{_MONTH}[-/, ]*\d\d(?:\d\d)?"
    rf"|{_MONTH}[- ](?:{_DAY},? )?\d{{4}}){_AT_TIME}"
    r"|(?:1[6-9]|2[0-2])\d\d(?:-(?:0[1-9]|1[0-2])|-?Q[1-4])"
)
_TIME_OF_DAY, _DAYS = re.compile(_CLOCK), re.compile(r"-?\d+ days?(?:,? \+?\d+:\d\d:[\d.]+)?")


def _number(mark: str, cell: Any) -> float | None:
    if not isinstance(cell, str):
        is_number = isinstance(cell, Real | Decimal | np.bool_)
        return float(cell) if is_number and not isinstance(cell, np.timedelta64) else None
    if cell.lstrip("+-").lower() in ("inf", "infinity"):
        return float(cell)
    amount = _AMOUNT.fullmatch(cell)
    digits = amount and _DIGITS[mark].fullmatch(amount["digits"])
    if not amount or not digits or not (digits[1] or digits[2]):
        return None
    is_negative = amount["debit"] or amount["minus"] or amount["sign"] not in (None, "+")
    whole = re.sub(r"\D", "", digits[1])
    power = int(amount["power"] or 0) - 2 * bool(amount["percent"])
    # By Python, since pandas' parser rounds the last digit.
    return float(f"{'-' * bool(is_negative)}{whole}.{digits[2] or 0}e{power}")


def _boolean(cell: Any) -> float | None:
    if isinstance(cell, str) and cell.lower() in _BOOLEANS:
        return _BOOLEANS[cell.lower()]
    return number if (number := _number(".", cell)) in (0, 1) else None


def _time(order: str, cell: Any) -> float | None:
    """Return seconds since 1970. One by one, since 9999-12-31 is beyond pandas' nanoseconds."""
    if isinstance(cell, pd.Period):
        cell = cell.asfreq("s", "start").strftime("%Y-%m-%d %H:%M:%S")
    if isinstance(cell, str) and not _OTHER_DATE.fullmatch(cell):
        cell = _to_iso(order, cell)
    try:
        is_time = isinstance(cell, str | dt.date | np.datetime64)
        return pd.Timestamp(cell).timestamp() if is_time else None
    except ValueError:
        return None


def _to_iso(order: str, cell: str) -> str | None:
    if not (match := _NUMERIC_DATE.fullmatch(cell)):
        return None
    first, mark, second, third, rest = match.groups()[:5]
    if len(first) == 4:
        order = "ymd"
    elif order == "ymd" and mark != "-":
        return None
    year, month, day = (dict(zip(order, (first, second, third), strict=True))[p] for p in "ymd")
    # A short year needs the rest in two digits after points, or 1.2.10 would be a date.
    if len(year) == 2 and (mark != "." or len(first + second) == 4):
        year = ("20" if int(year) < 69 else "19") + year
    is_valid = len(year) == 4 and len(day) <= 2 and len(month) <= 2 and int(month) <= 12
    return f"{year}-{month:0>2}-{day:0>2}{rest}" if is_valid else None


def _duration(cell: Any) -> float | None:
    """Return seconds. A time of day counts from midnight."""
    if isinstance(cell, dt.time):
        cell = cell.replace(tzinfo=None).isoformat()
    if isinstance(cell, str) and (match := _TIME_OF_DAY.fullmatch(cell)):
        hours, minutes, seconds, half = match.groups()
        hours = int(hours) % 12 + 12 * (half in "Pp") if half else int(hours)
        return float(3600 * hours + 60 * int(minutes) + float(seconds or 0))
    if isinstance(cell, np.timedelta64) or (isinstance(cell, str) and _DAYS.fullmatch(cell)):
        cell = pd.Timedelta(cell)
    return cell.total_seconds() if isinstance(cell, dt.timedelta) else None


# By kind and spelling. Of those that read a column alike, the first is taken.
PARSERS: dict[tuple[str, str], Parser] = {
    ("number", "point"): partial(_number, "."),
    ("number", "comma"): partial(_number, ","),
    ("number", "boolean"): _boolean,
    **{("time", order): partial(_time, order) for order in ("mdy", "dmy", "ymd")},
    ("duration", "clock"): _duration,
}
