"""Published per-task errors, checked and cut down to the splits of a run."""

import itertools
import re
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from tabarena_configs.csv_files import read_csv
from tabarena_configs.errors import InputError
from tabarena_configs.tasks import Task

SPLIT = ["dataset", "fold"]  # TabArena's results call the split's index "fold".
TIMES = ["time_train_s", "time_infer_s"]
_COLUMNS = [*SPLIT, "method", "metric_error", *TIMES, "imputed"]
_MISSING = ("", "na", "n/a", "#n/a", "nan", "none", "null")
_TRUE, _FALSE = ("true", "yes", "1", "1.0"), ("false", "no", "0", "0.0")


def load_published(source: pd.DataFrame | str | Path, tasks: Sequence[Task]) -> pd.DataFrame:
    """One row for each published method on each split of `tasks` that it has a result for."""
    try:
        frame = source if isinstance(source, pd.DataFrame) else read_csv(Path(source))
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read the published errors in {source}: {error}") from error
    frame = _known_columns(frame)
    if "fold" not in frame:
        if seeded := [task.name for task in tasks if not task.has_fixed_splits]:
            raise InputError(f"task {seeded[0]!r} needs the published split as a column 'is_test'")
        frame = frame.assign(fold=0)
    frame = _read_cells(_rows_of(tasks, frame.reindex(columns=_COLUMNS)))

    splits = [(task.name, split) for task in tasks for split in range(task.n_splits)]
    _check_spelling(frame, splits)
    frame = frame[pd.MultiIndex.from_frame(frame[SPLIT]).isin(splits)]
    covered = set(zip(frame["dataset"], frame["fold"], strict=True))
    if absent := [split for split in splits if split not in covered]:
        raise InputError("the published errors lack task {!r}, split {}".format(*absent[0]))

    errors = frame["metric_error"]
    problems = {
        "appears twice": frame.duplicated([*SPLIT, "method"]),
        "is not a finite error of 0 or more": ~(np.isfinite(errors) & (errors > -1e-15)),
    }
    for problem, is_bad in problems.items():
        if is_bad.any():
            row = frame[is_bad].iloc[0]
            raise InputError(f"the published {row['method']!r} on {row['dataset']!r} {problem}")
    return frame


def _known_columns(frame: pd.DataFrame) -> pd.DataFrame:
    # An optional column that went unrecognized would be ignored without a word.
    names = pd.Index(["_".join(re.findall(r"\w+", str(name).lower())) for name in frame.columns])
    for column in _COLUMNS:
        if (names == column).sum() > 1:
            raise InputError(f"the published errors have two columns {column!r}")
    for column in ("dataset", "method", "metric_error"):
        if column not in names:
            raise InputError(f"the published errors have no column {column!r} in {list(frame)}")
    return frame.set_axis(names, axis=1).loc[:, names.isin(_COLUMNS)]


def _rows_of(tasks: Sequence[Task], frame: pd.DataFrame) -> pd.DataFrame:
    """The rows that name one of `tasks` in any spelling, as text."""
    text = frame.astype(object).where(frame.notna(), "").astype(str)
    text["method"] = text["method"].str.split().str.join(" ")
    for dataset, method in zip(text["dataset"], text["method"], strict=True):
        if not (dataset and method):
            raise InputError(f"a published row has dataset {dataset!r} and method {method!r}")
    return text[text["dataset"].map(_plain).isin([_plain(task.name) for task in tasks])]


def _read_cells(text: pd.DataFrame) -> pd.DataFrame:
    readers: dict[str, tuple[Callable[[str], float], str]] = {
        "fold": (_split_index, "a whole number"),
        "metric_error": (_number, "a finite error, such as 1234.5"),
        **dict.fromkeys(TIMES, (_number, "a number of seconds, such as 1234.5")),
        "imputed": (_flag, "True or False"),
    }
    for column, (read, expected) in readers.items():
        values = {}
        for row in text.drop_duplicates(column).itertuples():
            cell = getattr(row, column)
            try:
                values[cell] = read(cell.strip().lower())
            except ValueError:
                raise InputError(
                    f"the published {row.method!r} on {row.dataset!r} has {column} {cell!r}, "
                    f"which is not {expected}"
                ) from None
        text = text.assign(**{column: text[column].map(values)})
    return text


def _number(cell: str) -> float:
    return np.nan if cell in _MISSING else float(cell)


def _split_index(cell: str) -> int:
    return int(re.sub(r"\.0+$", "", cell))


def _flag(cell: str) -> bool:
    if cell not in (*_TRUE, *_FALSE, *_MISSING):
        raise ValueError(cell)
    return cell in _TRUE


def _check_spelling(frame: pd.DataFrame, splits: Sequence[tuple[str, int]]) -> None:
    """Refuse a name in a second spelling, which would pass for a missing result and be imputed."""
    rows = set(zip(frame["dataset"], frame["fold"], frame["method"], strict=True))
    lookalikes = {(_plain(task), fold, _plain(name)): (name, task) for task, fold, name in rows}
    for (task, fold), name in itertools.product(splits, frame["method"].unique()):
        found = lookalikes.get((_plain(task), fold, _plain(name)))
        if found and (task, fold, name) not in rows:
            spellings = "{!a} on {!a} beside {!a} on {!a}".format(*found, name, task)
            raise InputError(f"the published errors spell a name in two ways: {spellings}")


def _plain(name: str) -> str:
    return re.sub(r"[\s\x00-\x1f]", "", unicodedata.normalize("NFKC", name)).casefold().rstrip(".")
