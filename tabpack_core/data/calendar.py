"""A time's place in the day, the week, the month and the year, all in UTC."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.stats import rankdata

from tabpack_core.base.arrays import take

_DAY, _YEAR = 86_400.0, 365.25
# Times from the year 2200 stand for "never", and are not later rows.
_NEVER = 230 * _YEAR * _DAY
# The calendar repeats every four years, from 1901 to 2099.
_DAYS = np.arange(1461).astype("datetime64[D]")
_MONTHS = _DAYS.astype("datetime64[M]")
_INTO, _LEFT = (_DAYS - _MONTHS).astype(int), ((_MONTHS + 1) - _DAYS).astype(int)
_ANGLES = _MONTHS.astype(int) % 12 * np.pi / 6
_BY_DAY = {
    "day_of_month": _INTO / 10 - 1.5,
    "part_of_month": (_INTO >= 3) * 1.0 + (_INTO >= 15) + (_LEFT <= 3) - 1.5,
    "month_cos": 1.4 * np.cos(_ANGLES),
    "month_sin": 1.4 * np.sin(_ANGLES),
    "day_of_year": (_DAYS - _DAYS.astype("datetime64[Y]")).astype(int) / 120 - 1.5,
}
# The days that the training rows must span for each part, or later rows would have new values.
PARTS = dict.fromkeys(["hour", "hour_cos", "hour_sin"], 1) | {"weekday": 6, "weekend": 6}
PARTS |= {"day_of_month": 60, "part_of_month": 700, "month_cos": 350, "month_sin": 350}
PARTS |= {"day_of_year": 500, "year": 400}
# With a few of these a network could tell each day from all others.
TELLING = ("is_known", "day_of_month", "day_of_year")
_PROXY_AGREEMENT = 0.985


@dataclass(frozen=True)
class Calendar:
    """The `parts` of the encoder's `column`, whose training rows run from `start` to `end`.

    What a network has learned of single days is no guide to later ones. So it is not told which
    day a later row has, unless its member `holds`.
    """

    column: int
    start: float
    end: float
    parts: list[str]
    proxies: Sequence[int] = ()
    """Other columns that only rise or fall with it, such as an order's number."""

    @classmethod
    def fit(cls, column: int, times: np.ndarray) -> Self | None:
        """Return `None` if fewer than three times differ."""
        times = np.unique(times[np.abs(times) < _NEVER])
        if len(times) < 3:
            return None
        # A few mistyped years must not put the end beyond all later rows.
        low, high = np.quantile(times, [0.02, 0.98])
        times = times[(times >= low - (high - low) / 4) & (times <= high + (high - low) / 4)]
        start, end = float(times[0]), float(times[-1])
        parts = [name for name, days in PARTS.items() if end - start >= days * _DAY]
        values = cls(column, start, end, parts)(times[None, :: len(times) // 10_007 + 1])[1:]
        return cls(column, start, end, [p for p, v in zip(parts, values, strict=True) if np.ptp(v)])

    def is_later(self, times: np.ndarray, end: float | None = None) -> np.ndarray:
        end = self.end if end is None else end
        return np.where(times < _NEVER, times, end) > end

    def __call__(self, times: np.ndarray) -> np.ndarray:
        """From [1, rows] seconds to float32 [1 + parts, rows], the first being "is_known"."""
        is_present = np.abs(times) < _NEVER
        times = np.where(is_present, times, self.end)
        days = np.floor(times / _DAY)
        hours, weekdays = times / _DAY - days, days + 3 - 7 * np.floor((days + 3) / 7)
        index = (days - 1461 * np.floor(days / 1461)).astype(np.int64)
        span = self.end - self.start
        years = np.floor(np.minimum(np.maximum(times - self.start, 0.0), span) / (_YEAR * _DAY))
        values = {
            "hour": 3.4 * hours - 1.7,
            "hour_cos": 1.4 * np.cos(2 * np.pi * hours),
            "hour_sin": 1.4 * np.cos(2 * np.pi * (hours - 0.25)),
            "weekday": weekdays / 2 - 1.5,
            "weekend": (weekdays > 4) * 2.0 - 0.6,
            "year": years * (2 / max(span // (_YEAR * _DAY), 1)) - 1,
        }
        parts = [values[p] if p in values else take(_BY_DAY[p], index) for p in self.parts]
        return (np.concatenate([times * 0 + 1, *parts]) * is_present).astype(np.float32)


def find_proxies(times: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """Return whether each of [columns, rows] `numbers` only rises or falls with `times`."""
    both = np.vstack([times, numbers])[:, np.abs(times) < _NEVER]
    ranks = rankdata(np.nan_to_num(both), axis=1) - (both.shape[1] + 1) / 2
    sizes = np.linalg.norm(ranks, axis=1)
    return np.asarray(np.abs(ranks[1:] @ ranks[0]) > _PROXY_AGREEMENT * sizes[1:] * sizes[0])
