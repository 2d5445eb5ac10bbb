"""From a table to the inputs of an ONNX graph."""

import json
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from tabpack_core.archive import build_columns
from tabpack_core.data.columns import Column
from tabpack_core.data.levels import Category
from tabpack_core.data.reader import Reader
from tabpack_core.data.sparse import find_bag, read_table


def onnx_inputs(session: Any, X: Any) -> dict[str, np.ndarray]:
    """Read a table as `predict` does, and return the inputs of an exported model.

    It matches columns by name, parses text and times, finds words, and matches the spellings of
    levels, none of which a graph can do.

    Parameters
    ----------
    session : onnxruntime.InferenceSession
        A session on a file that `to_onnx` wrote.
    X : table
        Rows with the training columns.

    Returns
    -------
    dict of ndarray
        What `session.run` takes.
    """
    metadata = session.get_modelmeta().custom_metadata_map
    if "columns" not in metadata:
        raise ValueError("This ONNX file does not describe its columns. Export the model again.")
    names, columns, levels = _read_columns(metadata["columns"], metadata["missing_category"])
    frame = read_table(X, names, len(columns), find_bag(columns))
    return read_inputs(session, frame, columns, levels)


def read_inputs(
    session: Any, frame: pd.DataFrame, columns: list[Column], levels: list[np.ndarray]
) -> dict[str, np.ndarray]:
    """Take a frame in the training order, and the `level_texts` of its `columns`."""
    raw, declared = Reader(columns, frame).read(np.arange(len(frame))), session.get_inputs()
    values = iter(raw.numbers), map(np.take, levels, raw.codes)
    inputs = {declared[c.position].name: next(values[isinstance(c, Category)]) for c in columns}
    texts = np.argsort([c.position for c in columns if isinstance(c, Category) and c.n_words])
    for item, bags in zip(declared[len(columns) :], (raw.bags[at] for at in texts), strict=True):
        inputs[item.name] = _padded(bags, bags.indices.astype(np.int64) + 1)
    if bag := find_bag(columns):
        inputs[declared[bag.position].name] = _padded(raw.bags[0], raw.bags[0].data)
    return inputs


def _padded(bags: Any, values: np.ndarray) -> np.ndarray:
    sizes = np.diff(bags.indptr)
    padded = np.zeros((len(sizes), sizes.max(initial=1)), values.dtype)
    padded[np.arange(padded.shape[1]) < sizes[:, None]] = values
    return padded


def level_texts(columns: list[Column], missing: str) -> list[np.ndarray]:
    """Return, for each category, the string that the graph takes for each code."""
    levels = (column.levels for column in columns if isinstance(column, Category))
    return [np.array([missing, *map(encodable, own)], object) for own in levels]


def encodable(text: str) -> str:
    """Escape lone surrogates, which UTF-8 cannot hold."""
    return text.encode(errors="backslashreplace").decode()


@lru_cache(maxsize=16)
def _read_columns(text: str, missing: str) -> tuple[list[str] | None, list[Column], list[Any]]:
    saved = json.loads(text)
    columns = build_columns(saved["columns"])
    return saved["names"], columns, level_texts(columns, missing)
