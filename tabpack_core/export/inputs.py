"""From a table to the inputs of an ONNX graph."""

import json
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from tabpack_core.archive import build_columns
from tabpack_core.data.columns import Column
from tabpack_core.data.inputs import align_columns
from tabpack_core.data.levels import Category
from tabpack_core.data.reader import Reader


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
    return read_inputs(session, align_columns(X, names, len(columns)), columns, levels)


def read_inputs(
    session: Any, frame: pd.DataFrame, columns: list[Column], levels: list[np.ndarray]
) -> dict[str, np.ndarray]:
    """Take a frame in the training order, and the `level_texts` of its `columns`."""
    raw, declared = Reader(columns, frame).read(np.arange(len(frame))), session.get_inputs()
    values = iter(raw.numbers), map(np.take, levels, raw.codes)
    inputs = {declared[c.position].name: next(values[isinstance(c, Category)]) for c in columns}
    texts = np.argsort([c.position for c in columns if isinstance(c, Category) and c.words])
    own = zip(declared[len(columns) :], texts, strict=True)
    return inputs | {item.name: _padded(raw.bags[at]) for item, at in own}


def _padded(bags: Any) -> np.ndarray:
    sizes = np.diff(bags.indptr)
    words = np.zeros((len(sizes), sizes.max(initial=1)), np.int64)
    words[np.arange(words.shape[1]) < sizes[:, None]] = bags.indices + 1
    return words


def level_texts(columns: list[Column], missing: str) -> list[np.ndarray]:
    """Return, for each category, the string that the graph takes for each code."""
    return [np.array([missing, *c.levels], object) for c in columns if isinstance(c, Category)]


@lru_cache(maxsize=16)
def _read_columns(text: str, missing: str) -> tuple[list[str] | None, list[Column], list[Any]]:
    saved = json.loads(text)
    columns = build_columns(saved["columns"])
    return saved["names"], columns, level_texts(columns, missing)
