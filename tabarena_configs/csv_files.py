"""CSV files in which names stay text, for pandas and for spreadsheets."""

import csv
from pathlib import Path

import pandas as pd

# A spreadsheet runs a cell that starts like this as a formula, unless an apostrophe precedes it.
_FORMULA = r"'*\s*[=+\-@]"
_NAMES = ("dataset", "method")


def to_csv(frame: pd.DataFrame) -> bytes:
    escaped = {
        name: frame[name].str.replace(f"^({_FORMULA})", r"'\1", regex=True)
        for name in frame.select_dtypes(object).columns
    }
    text = frame.assign(**escaped).to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC)
    return text.encode(errors="backslashreplace")  # A traceback may quote an undecodable path.


def read_csv(path: Path) -> pd.DataFrame:
    """Read per-task errors; a task may well be called "007" or "NA"."""
    frame = pd.read_csv(path, converters=dict.fromkeys(_NAMES, str), float_precision="round_trip")
    for name in frame.columns.intersection(_NAMES):
        frame[name] = frame[name].str.replace(f"^'({_FORMULA})", r"\1", regex=True)
    return frame
