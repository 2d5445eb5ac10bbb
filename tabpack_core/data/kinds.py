"""Finding what each column means, however it is stored."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tabpack_core.base.deadline import Deadline
from tabpack_core.data.cells import CURRENCY, PARSERS, is_doubtful, is_missing, is_word, parse
from tabpack_core.data.columns import (
    Column,
    Source,
    ambiguity,
    read_cells,
    read_levels,
    read_numbers,
    split_columns,
)
from tabpack_core.data.sparse import BagArray
from tabpack_core.data.words import is_text, split_words

# A column with fewer distinct values than this loses nothing as a category.
_FEW_VALUES = 33
# Whole numbers that repeat are identifiers from this many on, whatever else is among them.
MANY_VALUES = 1000
_SAMPLE_CELLS, _PROBE_CELLS, _MAX_ROWS = 20_000, 24, 200_000
# So many words, such as "refused" and "not asked", may all say that a value is missing.
_FEW_WORDS = 3
# All that a fit does with a text takes about this many times as long as splitting it.
_TEXT_PASSES = 10
_SECONDS_PER_BAG_VALUE = 300e-9


class _Reading(NamedTuple):
    kind: str
    spelling: str
    numbers: list[float | None]


def find_columns(
    X: pd.DataFrame, rows: np.ndarray, deadline: Deadline
) -> tuple[list[Column], float]:
    """Return the columns, and the seconds that a row of those that need parsing takes to read."""
    sources, columns, seconds = split_columns(X), [], 0.0
    n_unknown = sum(not source.stored_kind for source in sources)
    # Enough rows to see identifiers repeat.
    size = int(max(min(_SAMPLE_CELLS / (n_unknown or 1), 2000), 300, 10 * len(rows) ** 0.5))
    sample = rows[np.sort(np.random.default_rng(0).choice(len(rows), min(size, len(rows)), False))]
    for at, source in enumerate(sources):
        if source.stored_kind:
            columns.append(Column(at, source.stored_kind))
            continue
        if isinstance(source.values, BagArray):
            columns.append(source.values.bag)
            seconds += _SECONDS_PER_BAG_VALUE * source.values.matrix.nnz / len(X)
            continue
        deadline.check()
        columns.append(column := _find_column(at, source, sample, rows))
        start = deadline.elapsed()
        if column.kind == "category":
            values = read_levels(source, sample)[1]
            if is_text(values):
                columns[-1], before = replace(column, spelling="words"), deadline.elapsed()
                some = [split_words(str(value)) for value in values[:30]]
                seconds += _TEXT_PASSES * (deadline.elapsed() - before) / len(some)
        else:
            read_numbers(source, sample, column)
        seconds += (deadline.elapsed() - start) / len(sample)
    return columns, seconds


def find_spelling(source: Source, column: Column) -> str:
    """Return how a fitted column's text is spelled in another table, if the fit does not say."""
    if column.kind not in PARSERS or column.spelling in PARSERS[column.kind]:
        return column.spelling
    sample = source.sample()
    if not any(is_doubtful(column.kind, v) or is_word(v) for v in source.values[sample]):
        return column.spelling
    cells = read_cells(source, sample)[1]
    readings = _best_readings(cells, [column.kind])
    return _settle(source, readings, cells, source.sample(_MAX_ROWS)) or column.spelling


def _find_column(at: int, source: Source, sample: np.ndarray, rows: np.ndarray) -> Column:
    dtype, category = source.values.dtype, Column(at, "category")
    if isinstance(dtype, pd.CategoricalDtype) or dtype.name.startswith("dictionary"):
        return category
    if dtype.kind == "c":
        raise ValueError(f"Complex data not supported: column {source.name!r}.")
    indices, cells = read_cells(source, sample)
    if all(map(is_missing, cells)):  # Its values, if it has any, are rare.
        indices, cells = read_cells(source, rows)
        sample = rows[np.array([*(not is_missing(cell) for cell in cells), False])[indices]][:2000]
        indices, cells = read_cells(source, sample)
    if not (readings := _best_readings(cells, PARSERS)):
        return category
    kind, spelling, numbers = readings[0]
    counts = np.bincount(indices + 1, minlength=len(cells) + 1)[1:]
    is_read = np.array([number is not None for number in numbers])
    read = {cells[i]: numbers[i] or 0.0 for i in np.flatnonzero(is_read)}
    values, texts = set(read.values()), [cell for cell in read if isinstance(cell, str)]
    odd: Counter[str] = Counter()
    for i in np.flatnonzero(~is_read):
        if not is_missing(cells[i]):
            odd[str(cells[i])] += counts[i]
    # The other rows that share a row's value, from the pairs that the sample has.
    repeats = (counts * (counts - 1))[is_read].sum() / len(sample) ** 2 * len(rows)
    is_whole = kind == "number" and spelling != "boolean" and all(v % 1 == 0 for v in values)

    if len(values) < _FEW_VALUES:  # Then several ways to be absent are levels too.
        n_ways = (~is_read).sum() + (indices < 0).any()
        are_rare = counts[~is_read].sum() <= max(1, len(sample) / 100)
        are_missing = are_rare or (not odd and (n_ways == 1 or repeats < 0.4))
        if not (are_missing and all(map(is_word, odd))) or (texts and len(values) < 2):
            return category
        if _would_merge(texts) or _mixed_units(kind, read):
            return category
    elif not _are_strays(odd, len(sample)):
        if kind == "number" and (repeats > 2 or (is_whole and any(map(_is_code, odd)))):
            return category
        if len(odd) > _FEW_WORDS or not all(map(is_word, odd)):
            raise ValueError(
                f"Column {source.name!r} holds {kind}s and other values, such as "
                f"{odd.most_common(1)[0][0]!r}. Replace those with {kind}s or None, or "
                'declare it a category with .astype("category").'
            )
    if texts and is_whole and _are_codes(source, texts, repeats, rows):
        return category
    if kind == "duration" and texts and all(re.fullmatch(r"\d+\w", text) for text in texts):
        return category  # 5m and 12D are as likely to be a length and a seat.
    if mixed := _mixed_units(kind, read):
        raise ValueError(
            f"Column {source.name!r} holds {kind}s that may be in different units, such as "
            f"{mixed[0]!r} and {mixed[1]!r}. Convert them to one unit."
        )
    spelling = _settle(source, readings, cells, rows) or "any"
    return Column(at, kind, spelling, any("%" in text for text in texts), sorted(odd))


def _are_strays(odd: Counter[str], n_rows: int) -> bool:
    """Whether the text that cannot be read tells no more than that a value is missing."""
    with_digits = sum(count for text, count in odd.items() if not is_word(text))
    are_rare = odd.total() <= max(2, n_rows / 100)
    return with_digits <= max(1, n_rows / 1000) and (len(odd) <= 1 or are_rare)


def _are_codes(source: Source, texts: list[str], repeats: float, rows: np.ndarray) -> bool:
    """Whether whole numbers are text on purpose, as postcodes are, and not by accident."""
    if any(re.fullmatch(r"0\d+|\d{16,}", text) for text in texts):
        return True
    is_plain = all(text.removesuffix(".0").isdigit() for text in texts)
    if not is_plain or (repeats <= 0.4 and len(texts) >= _FEW_VALUES):
        return False
    # One stray, which the sample would miss, makes text of a file's amounts.
    cells = read_cells(source, rows[:: len(rows) // _MAX_ROWS + 1])[1]
    if not (others := [cell for cell in cells if isinstance(cell, str) and not cell.isdigit()]):
        return True
    look_like_codes = any(map(_is_code, others)) or len({*map(len, texts)}) == 1
    return look_like_codes and 0.4 < repeats < len(rows) / MANY_VALUES


def _is_code(text: str) -> bool:
    """Unlike a word, a number, or a bound such as "<5" or "100+"."""
    is_other = is_word(text) or is_missing(text) or parse("number", "point", text) is not None
    return not is_other and text[0].isalnum() and text[-1] != "+"


def _would_merge(texts: list[str]) -> bool:
    """Whether different levels read as one number, as versions 3.1 and 3.10 or Y and T do."""
    own = {text.lower() for text in texts}
    has_versions = any(re.fullmatch(r"\d+\.[1-9]", text) and f"{text}0" in own for text in own)
    return has_versions or {"y", "t"} <= own or {"n", "f"} <= own


def _mixed_units(kind: str, read: dict[Any, float]) -> list[Any]:
    """Return a cell in each unit, if the cells that were read seem to have several."""
    units: dict[Any, Any] = {}
    for cell, number in read.items():
        text = cell if isinstance(cell, str) else ""
        if kind == "number" and (sign := re.search(f"%|{CURRENCY}", text)):
            units[sign[0]] = cell
        elif kind == "duration" and re.fullmatch(r"\d+:\d\d:[\d.]+", text):
            units["hours"] = cell
        elif kind == "duration" and re.fullmatch(r"\d+:\d\d", text) and number > 86400:
            units["minutes"] = cell  # No time of day: 45:30 beside 1:02:03.
    if "%" in units:  # Beside 5%, 0.07 is clear and 7 is not.
        units.update(("", cell) for cell, n in read.items() if abs(n) > 1 and "%" not in str(cell))
    return [*units.values()] if len(units) > 1 else []


def _best_readings(cells: Sequence[Any], kinds: Iterable[str]) -> list[_Reading]:
    """Return the reading that covers most `cells`, then any that do as well with other values."""
    present = [cell for cell in cells if not is_missing(cell)]
    probe, readings = present[:: len(present) // _PROBE_CELLS + 1], []
    for kind in kinds:
        is_in_doubt = any(is_doubtful(kind, cell) for cell in present)
        for spelling in PARSERS[kind]:
            if is_in_doubt or spelling not in ("comma", "dmy", "ymd"):
                n_read = sum(parse(kind, spelling, cell) is not None for cell in probe)
                if n_read and 2 * n_read >= len(probe):
                    numbers = [parse(kind, spelling, cell) for cell in cells]
                    readings.append(_Reading(kind, spelling, numbers))
    fewest = min((reading.numbers.count(None) for reading in readings), default=0)
    tied = [reading for reading in readings if reading.numbers.count(None) == fewest]
    return tied[:1] + [r for r in tied if r.kind == tied[0].kind and r.numbers != tied[0].numbers]


def _settle(source: Source, readings: list[_Reading], cells: list[Any], rows: np.ndarray) -> str:
    """Return the spelling, or "" if no cell tells. A tie is settled on all `rows`, or refused."""
    if readings[1:]:
        kind, cells = readings[0].kind, read_cells(source, rows[:: len(rows) // _MAX_ROWS + 1])[1]
        cells = cells[:: len(cells) // _SAMPLE_CELLS + 1]
        readings = _best_readings(cells, [kind])
    if not readings:
        return ""
    kind, spelling, numbers = readings[0]
    if readings[1:]:
        both = zip(cells, numbers, readings[1].numbers, strict=True)
        raise ambiguity(source, kind, next(cell for cell, one, other in both if one != other))
    texts = [c for c, n in zip(cells, numbers, strict=True) if n is not None and isinstance(c, str)]
    is_told = any(is_doubtful(kind, text) or (kind == "number" and "." in text) for text in texts)
    return spelling if is_told or spelling == "boolean" else ""
