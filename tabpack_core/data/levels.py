"""A categorical column's levels, and matching values to them."""

import datetime as dt
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import pandas as pd

from tabpack_core.data.columns import Column, Source, read_levels
from tabpack_core.data.words import make_counter, read_bags

_ALIASES = {"1": "True", "0": "False", "True": "1", "False": "0"}
_NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?")


@dataclass(frozen=True, kw_only=True)
class Category(Column):
    """Code 0 is a missing, unseen or rare value. The `levels` follow, by frequency.

    The first `n_one_hot` levels are one-hot. Members may learn an embedding of a column with more.
    """

    levels: list[str]
    n_one_hot: int
    flags_missing: bool
    words: Sequence[str] = ()
    """Those that members learn from as well, if the column is free text."""

    @classmethod
    def fit(
        cls,
        position: int,
        indices: np.ndarray,
        names: np.ndarray,
        is_first: np.ndarray,
        max_one_hot: int,
        most: int | None,
    ) -> tuple[Self, np.ndarray]:
        """From what `name_levels` gives, return a column of `most` levels and the rows' codes.

        Only the rows that are the first of their copies count.
        """
        counts = np.bincount(indices[is_first] + 1, minlength=len(names) + 1)[1:]
        order = np.argsort(-counts, kind="stable")[:most]
        if len(names) > max_one_hot:
            # Levels seen once teach the members what to do with levels never seen.
            order = order[counts[order] > 1]
        lookup = np.zeros(len(names) + 1, np.int16 if len(order) < 2**15 else np.int32)
        lookup[order] = np.arange(1, len(order) + 1)
        flags = bool(len(order) and counts[order].sum() < is_first.sum())
        levels, n_one_hot = names[order].tolist(), min(len(order), max_one_hot)
        fitted = cls(position, "category", levels=levels, n_one_hot=n_one_hot, flags_missing=flags)
        return fitted, lookup[indices]

    @cached_property
    def code_of(self) -> dict[str, int]:
        codes = {name: code for code, name in enumerate(self.levels, start=1)}
        return codes | {a: codes[n] for a, n in _ALIASES.items() if n in codes and a not in codes}

    @cached_property
    def _code_of_loose(self) -> dict[str, int]:
        codes: dict[str, int] = {}
        for code, name in enumerate(map(_loosen, self.levels), start=1):
            codes[name] = 0 if name in codes else code
        return codes

    def codes(self, source: Source, rows: np.ndarray) -> np.ndarray:
        """An unseen spelling counts as a level if it is that one alone, but for its form."""
        indices, values = read_levels(source, rows)
        exact = self.code_of.get
        codes = [
            exact(name) or self._code_of_loose.get(_loosen(name), 0) for name in _names(values)
        ]
        return np.array([*codes, 0])[indices]

    @property
    def n_words(self) -> int:
        return len(self.words)

    @cached_property
    def counter(self) -> Any:
        return make_counter(self.words)

    def bags(self, source: Source, rows: np.ndarray) -> Any:
        indices, values = read_levels(source, rows)
        return read_bags(self.counter, _names(values), indices)


def name_levels(source: Source, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's index (-1 if missing) into the distinct names of the column's values."""
    indices, values = read_levels(source, rows)
    merged, names = pd.factorize(np.array(_names(values), object))
    return np.append(merged, -1).astype(np.int32)[indices], names


def _names(values: np.ndarray) -> list[str]:
    if values.dtype.kind in "iu":
        return [*map(str, values.tolist())]
    return [value if type(value) is str else _name(value) for value in values]


def _name(value: Any) -> str:
    """Name a level so that 1, 1.0 and "1" match, as they do after a trip through a CSV file."""
    if isinstance(value, bool | np.bool_):
        return str(bool(value))
    if isinstance(value, np.datetime64):
        return str(pd.Timestamp(value))
    if isinstance(value, np.timedelta64 | dt.timedelta):  # In nanoseconds, as saved models have it.
        return str(pd.Timedelta(value) // pd.Timedelta(1, "ns"))
    if isinstance(value, Integral) or (isinstance(value, Real) and float(value).is_integer()):
        return str(int(value))  # type: ignore[call-overload]
    return str(value)


def _loosen(name: str) -> str:
    """Drop what storage changes: case, outer spaces, a number's type and width, and midnight."""
    name = name.strip().casefold()
    if name.isdecimal():
        return name.lstrip("0") or "0"
    if _NUMBER.fullmatch(name):
        with np.errstate(over="ignore"):
            return _name(value if (value := float(name)).is_integer() else np.float32(value))
    name = re.sub(r"(?<=\d\d-\d\d)t(?=\d\d:)", " ", name)
    return {"true": "1", "false": "0"}.get(name) or name.removesuffix(" 00:00:00")
