"""The whole ONNX model: encode, run the members, average them and decode."""

import json
from collections.abc import Callable, Iterator
from os import PathLike
from pathlib import Path

import numpy as np
import onnx
from sklearn.utils.validation import check_is_fitted

from tabpack_core.ensemble import Ensemble
from tabpack_core.estimators import TabPackClassifier, TabPackRegressor
from tabpack_core.export.encoding import encode, missing_category
from tabpack_core.export.graph import DOUBLE, Graph, Value, find_exporter
from tabpack_core.export.network import Arrays, Network
from tabpack_core.members import Member
from tabpack_core.objectives import Binary, Multiclass, Objective, Quantiles, Regression
from tabpack_core.targets import Task

# `Objective.predict`, from the outputs and their number.
PREDICTIONS: dict[type[Objective], Callable[[Graph, Value, int], Value]] = {
    Binary: lambda graph, x, _: graph("Sigmoid", x),
    Multiclass: lambda graph, x, _: graph("Softmax", x),
    Regression: lambda graph, x, _: x,
    Quantiles: lambda graph, x, count: graph.node("TopK", 2, x, [count], largest=0)[0],
}


def to_onnx(
    fitted: TabPackClassifier | TabPackRegressor | Ensemble, path: str | PathLike[str]
) -> None:
    """Write one ONNX file that predicts from raw columns, for any number of rows."""
    if isinstance(fitted, TabPackClassifier | TabPackRegressor):
        check_is_fitted(fitted)
        fitted = fitted.ensemble_
    if not isinstance(fitted, Ensemble):
        raise TypeError(
            f"to_onnx takes a TabPack estimator or an Ensemble, got {type(fitted).__name__}."
        )
    Path(path).write_bytes(build_model(fitted).SerializeToString())


def build_model(ensemble: Ensemble) -> onnx.ModelProto:
    """The first output is what `Ensemble.predict` returns."""
    encoder, task, objective = ensemble.encoder, ensemble.task, ensemble.task.objective
    predict = find_exporter(PREDICTIONS, type(objective), "objective")
    graph = Graph(ensemble.names or map(str, range(len(encoder.columns))))
    table = encode(graph, encoder, (item.member.numeric_transform for item in ensemble.selected))
    network = Network(graph, table, encoder.layout(objective.n_outputs))
    terms = [
        graph("Mul", predict(graph, network.forward(member, weights), objective.n_outputs), share)
        for member, weights, share in _folded_members(ensemble)
    ]
    _decode(graph, graph("Cast", graph("Sum", *terms), to=DOUBLE), task)
    labels = {"classes": task.classes, "quantiles": task.quantiles}
    metadata = {name: json.dumps(values) for name, values in labels.items() if values}
    return graph.finish(metadata | {"missing_category": missing_category(encoder)})


def _folded_members(ensemble: Ensemble) -> Iterator[tuple[Member, Arrays, np.ndarray]]:
    """Yield each member, the very weights that its pack computes with, and its share."""
    for pack, shares in ensemble.packs:
        for index, member in enumerate(pack.members):
            weights = {name: value.numpy() for name, value in pack.working.of(index).items()}
            yield member, weights, shares[index : index + 1]


def _decode(graph: Graph, mean: Value, task: Task) -> None:
    """Declare the outputs, as `Task.decode` computes them."""
    if task.classes is None:
        values = graph("Add", graph("Mul", mean, float(task.scale)), float(task.center))
        order = np.argsort(np.argsort(task.quantiles)) if task.quantiles else np.array(0)
        graph.output("prediction", graph("Gather", values, order, axis=1), float, *order.shape)
        return
    if len(task.classes) == 2:
        positive = graph("Clip", mean, 0.0, 1.0)
        probabilities = graph("Concat", graph("Sub", 1.0, positive), positive, axis=1)
    else:
        probabilities = graph("Div", mean, graph("ReduceSum", mean, [1]))
    graph.output("probabilities", probabilities, float, len(task.classes))
    labels = np.array(task.classes)
    if labels.dtype.kind not in "biuf":
        labels = np.array([str(label) for label in task.classes], object)
    best = graph("ArgMax", probabilities, axis=1, keepdims=0)
    graph.output("label", graph("Gather", labels, best), labels.dtype)
