"""The ONNX model: one input for each column, and the ensemble's own prediction traced from them."""

import json
from os import PathLike
from typing import Any

import numpy as np

from tabpack_core.archive import describe_columns
from tabpack_core.base.arrays import take
from tabpack_core.base.files import replacing
from tabpack_core.data.columns import Column
from tabpack_core.data.levels import Category
from tabpack_core.data.reader import Raw
from tabpack_core.ensemble import Ensemble
from tabpack_core.export.graph import Graph


def to_onnx(ensemble: Ensemble, path: str | PathLike[str]) -> None:
    """Write one ONNX file that predicts from raw columns, for any number of rows.

    Parameters
    ----------
    ensemble : Ensemble
        A loaded ensemble, or an estimator's `ensemble_`.
    path : str or path-like
        The file to write.
    """
    if not isinstance(ensemble, Ensemble):
        raise TypeError(f"to_onnx takes an Ensemble, got {type(ensemble).__name__}.")
    with replacing(path) as file:
        file.write(build_model(ensemble).SerializeToString())


def build_model(ensemble: Ensemble) -> Any:
    """The first output is what `Ensemble.predict` returns."""
    columns, task = ensemble.encoder.columns, ensemble.task
    graph = Graph(ensemble.names or map(str, range(len(columns))))
    inputs = {c.position: _input(graph, c) for c in sorted(columns, key=lambda c: c.position)}
    numbers = [inputs[column.position] for column in columns if not isinstance(column, Category)]
    codes = [inputs[column.position] for column in columns if isinstance(column, Category)]
    texts = [columns[at].position for at in ensemble.encoder.texts]
    bags = {position: graph.bags(position) for position in sorted(texts)}
    raw = Raw(graph.stack(numbers, float), graph.stack(codes, np.int64), [bags[at] for at in texts])
    result = ensemble.predict_raw(raw)
    graph.output("prediction" if task.classes is None else "probabilities", result)
    if task.classes is not None:
        labels = np.array(task.classes, object if isinstance(task.classes[0], str) else None)
        graph.output("label", take(labels, task.decide(result)))
    lists = {"classes": task.classes, "quantiles": task.quantiles}
    metadata = {name: json.dumps(values) for name, values in lists.items() if values}
    metadata["columns"] = json.dumps(
        {"names": ensemble.names, "columns": describe_columns(columns)}
    )
    return graph.finish(metadata | {"missing_category": missing_category(columns)})


def missing_category(columns: list[Column]) -> str:
    """Return a string that is no column's level: the empty one, where it can be."""
    name = ""
    while any(isinstance(column, Category) and name in column.code_of for column in columns):
        name += "?"
    return name


def _input(graph: Graph, column: Column) -> Any:
    if not isinstance(column, Category):
        return graph.input(column.position, float)
    codes = column.code_of or {"": 0}  # The operator needs a key, even for a column with no level.
    return graph.node(
        "LabelEncoder",
        np.zeros(1, np.int64),
        graph.input(column.position, object),
        domain="ai.onnx.ml",
        keys_strings=list(codes),
        values_int64s=list(codes.values()),
        default_int64=0,
    )
