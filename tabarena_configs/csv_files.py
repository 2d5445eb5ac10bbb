"""CSV files in which names stay text, for pandas and for spreadsheets."""

import csv
import re
from pathlib import Path

import pandas as pd

# A spreadsheet runs a cell that starts like this as a formula, unless an apostrophe precedes it.
_FORMULA = r"'*\s*[=+\-@]"


def to_csv(frame: pd.DataFrame) -> bytes:
    escaped = {
        name: frame[name].str.replace(f"^({_FORMULA})", r"'\1", regex=True)
        for name in frame.select_dtypes(object).columns
    }
    text = frame.assign(**escaped).to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC)
    return text.encode(errors="backslashreplace")  # A traceback may quote an undecodable path.


def read_csv(path: Path) -> pd.DataFrame:
    """Read every cell as text, since a task may well be called "007" or "NA".

    pandas' reader would pad a short row, and shift the columns if all rows are long.
    """
    with path.open(encoding="utf-8-sig", newline="") as file:
        reader = csv.reader(file, skipinitialspace=True, strict=True)
        try:
            lines = [(reader.line_num, row) for row in reader if "".join(row).strip()]
        except UnicodeError as error:
            raise ValueError("it is not UTF-8 text") from error
        except csv.Error as error:
            raise ValueError(
                f"line {reader.line_num} has a stray or open quote: {error}"
            ) from error
    if not lines:
        raise ValueError("it is empty")
    _, header = lines.pop(0)
    if len(header) == 1:
        raise ValueError(f"it must start with column names between commas, not {header[0]!r}")
    for number, row in lines:
        if len(row) != len(header):
            raise ValueError(f"line {number} has {len(row)} cells, and the header {len(header)}")
    rows = [[re.sub(f"^'({_FORMULA})", r"\1", cell) for cell in row] for _, row in lines]
    return pd.DataFrame(rows, columns=header)
