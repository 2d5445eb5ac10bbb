"""Reading a cell of text or an object as a number."""

import datetime as dt
import re
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

# Longer text is prose, on which the patterns below would backtrack for minutes.
_LONGEST = 80

# What people and programs write for a missing value, in lower case.
MISSING = {"", "?", "??", "-", "--", "---", "\N{EN DASH}", "\N{EM DASH}", ".", "..", "\\n"}
MISSING |= {"na", "n/a", "n.a.", "<na>", "nan", "nat", "null", "none", "nil", "missing", "unknown"}
MISSING |= {"#n/a", "#div/0!", "#value!", "#ref!", "#num!", "0000-00-00", "0000-00-00 00:00:00"}

_BOOLEANS = dict.fromkeys(["true", "t", "yes", "y"], 1.0)
_BOOLEANS |= dict.fromkeys(["false", "f", "no", "n"], 0.0)

CURRENCY = (
    r"[A-Z]{0,2}[$\xa2-\xa5\u0e3f\u20a0-\u20bf\uffe5]|kr\.?|zł|Kč|Ft|Rs\.?|Rp|円|元|USD|EUR|GBP"
    r"|CHF|JPY|CNY|INR|CAD|AUD|NZD|SGD|HKD|KRW|SEK|NOK|DKK|PLN|CZK|HUF|RUB|TRY|BRL|MXN|ZAR|AED"
)
_DASH = r"[-\u2013\u2212]"
_SIGN = rf"\s*(?:{CURRENCY})\s*"
_AMOUNT = re.compile(
    rf"(?:{_SIGN})?(?:(?P<debit>\()|(?P<minus>{_DASH})|\+)?(?:{_SIGN}| )?"
    r"(?P<digits>[\d.,](?:[\d.,'\u2019\s]*[\d.])?)(?:[eE](?P<power>[-+]?\d+))?"
    rf"(?P<after>-)?(?:{_SIGN}|\s*(?P<percent>%))?(?(debit)\)(?:{_SIGN})?)"
)
_ACCOUNTING_ZERO = re.compile(rf"{_SIGN}{_DASH}|{_DASH}{_SIGN}")
_NO_THREE_DECIMALS = re.compile(r"(?<!R)\$|[£¥\uffe5円元₹₩]|Rs|USD|GBP|JPY|CNY|INR|CAD|AUD|CHF")
_DIGITS = {
    mark: re.compile(rf"(\d*|[1-9]\d{{0,2}}(?:{group}\d\d)*(?:{group}\d{{3}})+)(?:[{mark}](\d*))?")
    for mark, group in [(".", r"[,'\u2019\s]"), (",", r"[.'\u2019\s]")]
}

_CLOCK = (
    r"(?P<hours>\d+)(?::(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d(?:[.,]\d+)?))?|(?=\s?[AaPp]))"
    r"(?:\s?(?P<half>[AaPp])\.?[Mm]\.?|(?(minutes)|(?!)))"
)
_SPAN = re.compile(rf"(?:(?P<days>-?\d+) days?,? \+?|(?P<minus>-))?{_CLOCK}(?:Z|\+\d\d:\d\d)?")
_UNITS = re.compile(
    r"-?(?:\d+(?:\.\d+)? ?(?:(?:day|hour|minute|second)s?|hr|min|sec|[mun]?s|[Ddhm]),? ?)+"
    r"|-?P(?:\d+D)?T(?=\d)(?:\d+H)?(?:\d+M)?(?:[\d.]+S)?|P\d+[DW]"
)
_AT_TIME = re.compile(
    rf"(?:,? +(?:at )?|[T:]){_CLOCK} ?(?:Z|UTC|[A-Z]{{2,3}}T)?"
    r"(?:(?P<east>[-+]\d\d):?(?P<east_minutes>\d\d)?)?"
)
_ISO = re.compile(r"[12]\d{3}-?W\d\d(?:-?\d)?|(?:\d{4}-\d\d-\d\d|(?:19|20)\d{6})(?:[T ].+)?")
_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ", re.IGNORECASE)
_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
_MONTHS = {
    name[:size]: month for month, name in enumerate(_MONTH_NAMES.split(), 1) for size in (3, 4, 9)
}
_DAY, _MONTH = r"(?P<d>\d\d?)(?:st|nd|rd|th)?", r"(?P<m>[A-Za-z]{3,9})\.?"
_YEAR, _LONG_YEAR = r"(?P<y>\d\d|\d{4})", r"(?P<y>(?:1[6-9]|2[0-2])\d\d)"
_NUMERIC_DATE = re.compile(r"(\d{4}|\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d?)")
# Forms whose order is never in doubt. A period counts as its first day.
_OTHER_DATES = [
    re.compile(form)
    for form in (
        rf"{_DAY}[-/. ]*{_MONTH}[-/, ]*{_YEAR}",
        rf"{_MONTH}[-/ ]+{_DAY}[-/, ]+{_YEAR}",
        rf"{_MONTH}(?:-|[/, ]+(?=\d{{4}})){_YEAR}",
        rf"{_LONG_YEAR}[-/ ]{_MONTH}(?:[-/ ]{_DAY})?",
        rf"{_LONG_YEAR}[-/M](?P<m>\d\d)(?:-{_DAY}/\d{{4}}-\d\d-\d\d)?",
        rf"(?P<m>\d\d?)/{_LONG_YEAR}",
        rf"{_LONG_YEAR}年(?P<m>\d\d?)月(?:{_DAY}日)?",
        rf"{_LONG_YEAR}[- ]?Q(?P<q>[1-4])",
        rf"Q(?P<q>[1-4])[-/ ]{_LONG_YEAR}",
    )
]


def _number(mark: str, cell: Any) -> float | None:
    if not isinstance(cell, str):
        is_number = isinstance(cell, Real | Decimal | np.bool_)
        return float(cell) if is_number and not isinstance(cell, np.timedelta64) else None
    if cell.lstrip("+-").lower() in ("inf", "infinity"):
        return float(cell)
    if not (amount := _AMOUNT.fullmatch(cell)):
        return 0.0 if _ACCOUNTING_ZERO.fullmatch(cell) else None
    digits = _DIGITS[mark].fullmatch(amount["digits"])
    if not digits or not (digits[1] or digits[2]):
        return None
    if mark == "," and len(digits[2] or "") == 3 and _NO_THREE_DECIMALS.search(cell):
        return None
    is_negative = amount["debit"] or amount["minus"] or amount["after"]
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
        return float(cell.asfreq("s", "start").ordinal)
    if isinstance(cell, str) and _ISO.fullmatch(cell):
        with suppress(ValueError):
            cell = dt.datetime.fromisoformat(cell)
    if isinstance(cell, dt.date | np.datetime64):
        return float(pd.Timestamp(cell).timestamp())
    if not isinstance(cell, str):
        return None
    seconds = 0.0
    if clock := _AT_TIME.search(cell):
        cell, east = cell.replace(clock[0], " ").strip(), clock["east"] or "+0"
        zone = 3600 * int(east) + 60 * int(east[0] + (clock["east_minutes"] or "0"))
        seconds = _seconds(clock) - zone
    if not (parts := _date_parts(order, _WEEKDAY.sub("", cell))):
        return None
    # A short year is read as by `strptime`. pandas would go by today's date.
    year = int(parts["y"]) + (len(parts["y"]) == 2) * (2000 if int(parts["y"]) < 69 else 1900)
    name = parts.get("m") or str(3 * int(parts["q"]) - 2)
    month, day = _MONTHS.get(name.lower()) or int(name), int(parts.get("d") or 1)
    return dt.datetime(year, month, day, tzinfo=dt.UTC).timestamp() + seconds


def _date_parts(order: str, text: str) -> dict[str, str] | None:
    if not (match := _NUMERIC_DATE.fullmatch(text)):
        return next((m.groupdict() for form in _OTHER_DATES if (m := form.fullmatch(text))), None)
    first, mark, second, third = match.groups()
    if len(first) == 4:
        order = "ymd"
    elif order == "ymd" and mark != "-":
        return None
    parts = dict(zip(order, (first, second, third), strict=True))
    # A short year needs the rest in two digits after points, or 1.2.10 would be a date.
    is_short = len(parts["y"]) == 2 and (mark != "." or len(first + second) == 4)
    return parts if len(parts["d"]) <= 2 and (is_short or len(parts["y"]) == 4) else None


def _seconds(clock: re.Match[str]) -> float:
    hours, half, seconds = int(clock["hours"]), clock["half"], clock["seconds"] or "0"
    hours = hours % 12 + 12 * (half in "Pp") if half else hours
    return 3600 * hours + 60 * int(clock["minutes"] or 0) + float(seconds.replace(",", "."))


def _duration(cell: Any) -> float | None:
    """Return seconds. A time of day counts from midnight."""
    if isinstance(cell, dt.time):
        cell = cell.replace(tzinfo=None).isoformat()
    if isinstance(cell, str) and (span := _SPAN.fullmatch(cell)):
        return 86400 * int(span["days"] or 0) + _seconds(span) * (-1 if span["minus"] else 1)
    if isinstance(cell, str) and _UNITS.fullmatch(cell):
        # As plain units, since pandas fails on ISO's PT100M.
        cell = pd.Timedelta(cell.translate(str.maketrans("HMS", "hms", "PT")))
    cell = pd.Timedelta(cell) if isinstance(cell, np.timedelta64) else cell
    return cell.total_seconds() if isinstance(cell, dt.timedelta) else None


# By kind and spelling. Of those that read a column alike, the first is taken.
PARSERS: dict[str, dict[str, Callable[[Any], float | None]]] = {
    "number": {"point": partial(_number, "."), "comma": partial(_number, ","), "boolean": _boolean},
    "time": {order: partial(_time, order) for order in ("mdy", "dmy", "ymd")},
    "duration": {"clock": _duration},
}
# Text that another spelling may read in another way. As in pandas, a lone point is a decimal one,
# unless it is in a currency of countries that write 1.234 for a thousand and more.
_DOUBTFUL = {
    "number": re.compile(r",|\..*\.|^(?=.*\.).*(?:[€₺₫₽]|R\$|kr|zł|Kč|Ft|Rp|EUR|BRL|DKK|TRY)"),
    "time": re.compile(r"^(?:[A-Za-z]+,? )?(\d\d?)[-/.] ?(?!\1[-/.]\d{4})\d\d?[-/.]"),
}


def parse(kind: str, spelling: str, cell: Any) -> float | None:
    """Return the cell as a number, with times in seconds, or `None` if it is not one of `kind`."""
    if isinstance(cell, str) and len(cell) > _LONGEST:
        return None
    try:
        return PARSERS[kind][spelling](cell)
    except (ValueError, OverflowError):
        return None


def is_doubtful(kind: str, cell: Any) -> bool:
    is_text = isinstance(cell, str) and len(cell) <= _LONGEST
    return is_text and kind in _DOUBTFUL and bool(_DOUBTFUL[kind].search(cell))


def is_missing(cell: Any) -> bool:
    return isinstance(cell, str) and cell.lower() in MISSING


def is_word(cell: Any) -> bool:
    """Whether it is text without digits, which cannot be another spelling of a value."""
    return isinstance(cell, str) and not re.search(r"\d", cell)
