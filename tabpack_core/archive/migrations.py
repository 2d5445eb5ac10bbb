"""From each format version to the next. These name no live class, so they never change."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tabpack_core.base.table import Arrays

State = tuple[dict[str, Any], Arrays]


def _add_pairs(header: dict[str, Any], arrays: Arrays) -> State:
    return header | {"encoder": header["encoder"] | {"pairs": []}}, arrays


def _move_numbers_to_arrays(header: dict[str, Any], arrays: Arrays) -> State:
    encoder, arrays, columns, statistics = header.pop("encoder"), dict(arrays), [], []
    for at, (old, position) in enumerate(
        zip(encoder["columns"], encoder["positions"], strict=True)
    ):
        names = ["levels", "n_one_hot", "flags_missing"] if "levels" in old else ["kind"]
        columns.append({"position": position, "kind": "category"} | {n: old[n] for n in names})
        if old["statistics"] is not None:
            table = np.array(old["statistics"])
            if "levels" in old:
                statistics.append(([at], np.arange(1, len(table)), table.T))
            else:
                statistics.append(([at], table[0], np.pad(table[1:], [(0, 0), (1, 0)])))
    for index, pair in enumerate(encoder["pairs"]):
        first, second = divmod(arrays[f"pair{index}/keys"].astype(np.int64), 4097)
        statistics.append((pair, first * 2**31 + second, arrays[f"pair{index}/statistics"].T))
    for index, (_, keys, table) in enumerate(statistics):
        arrays[f"statistic{index}/keys"] = keys
        arrays[f"statistic{index}/table"] = table.astype(np.float32, order="C")

    numbers = [old for old in encoder["columns"] if "levels" not in old]
    scaling = [[old[name] for old in numbers] for name in ("center", "scale", "low", "high")]
    arrays["numbers/scaling"] = np.array(scaling, float)[..., None]
    for name, dtype in [("n_values", np.int64), ("flags_missing", bool)]:
        arrays[f"numbers/{name}"] = np.array([old[name] for old in numbers], dtype)
    for name in encoder["transforms"]:
        curves = [old["ranks"][name] for old in numbers if name in old["ranks"]]
        arrays[f"{name}/counts"] = np.array([len(knots) for knots, _ in curves], np.int64)
        arrays[f"{name}/values"], arrays[f"{name}/heights"] = np.hstack([[[], []], *curves])
    for item in header["selected"]:
        item["member"].setdefault("smoothing", 0.0)  # It entered version 2 without a new number.
    return header | {"columns": columns, "statistics": [own for own, *_ in statistics]}, arrays


def _add_spellings(header: dict[str, Any], arrays: Arrays) -> State:
    plain = {"spelling": "", "is_percent": False, "strays": []}
    columns = [old if "levels" in old else old | plain for old in header["columns"]]
    return header | {"columns": columns}, arrays


def _add_derived_inputs(header: dict[str, Any], arrays: Arrays) -> State:
    header["task"] |= dict.fromkeys(["power", "calibration", "odds"])
    header["task"] |= {"is_nonnegative": False, "has_intervals": False}
    header["columns"] = [
        old | {"words": []} if "levels" in old else old for old in header["columns"]
    ]
    header["statistics"] = [{"columns": old, "of_words": False} for old in header["statistics"]]
    for item in header["selected"]:
        item["member"] |= {"sharpness": 0.0, "contrasts": 0, "holds": False}
    return header | {"calendars": [], "n_gaps": 0, "n_contrasts": 0, "n_background": 0}, arrays


def _add_line_and_bag_values(header: dict[str, Any], arrays: Arrays) -> State:
    arrays = dict(arrays)
    for name in [name for name in arrays if name.endswith("/indptr")]:
        sizes = np.diff(arrays[name])
        values = np.repeat(sizes.clip(1) ** np.float32(-0.5), sizes).astype(np.float32)
        arrays[name.replace("indptr", "data")] = values
    return header | {"task": header["task"] | {"line": None}}, arrays


MIGRATIONS: dict[int, Callable[[dict[str, Any], Arrays], State]] = {
    1: _add_pairs,
    2: _move_numbers_to_arrays,
    3: _add_spellings,
    4: _add_derived_inputs,
    5: _add_line_and_bag_values,
    6: lambda header, arrays: (header, arrays),  # From here on, weights may be float16.
}
