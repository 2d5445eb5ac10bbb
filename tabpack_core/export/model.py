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
from tabpack_core.data.sparse import Bag
from tabpack_core.ensemble import Ensemble
from tabpack_core.export.graph import Graph
from tabpack_core.export.inputs import encodable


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
    encoder, columns, task = ensemble.encoder, ensemble.encoder.columns, ensemble.task
    names, bag = ensemble.names or [*map(str, range(encoder.n_columns))], encoder.bag
    graph = Graph(
        [names[at] for at in bag.order[: bag.position]] if bag else names, has_bag=bool(bag)
    )
    inputs = {c.position: _input(graph, c) for c in sorted(columns, key=lambda c: c.position)}
    texts = [columns[at].position for at in encoder.texts]
    bags = {at: (graph.bags(at), inputs[at] if bag else None) for at in sorted(texts)}
    if bag:  # It has no levels.
        inputs[bag.position] = np.argmax(inputs[bag.position] * 0, 1)
    numbers = [inputs[column.position] for column in columns if not isinstance(column, Category)]
    codes = [inputs[column.position] for column in columns if isinstance(column, Category)]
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
    if isinstance(column, Bag):
        return graph.input(column.position, np.float32, is_bag=True)
    if not isinstance(column, Category):
        return graph.input(column.position, float)
    codes = column.code_of or {"": 0}  # The operator needs a key, even for a column with no level.
    return graph.node(
        "LabelEncoder",
        np.zeros(1, np.int64),
        graph.input(column.position, object),
        domain="ai.onnx.ml",
        keys_strings=[*map(encodable, codes)],
        values_int64s=list(codes.values()),
        default_int64=0,
    )
