"""The encoder in ONNX: from one input a raw column to the table that members read."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from tabpack_core.categorical import CategoricalColumn
from tabpack_core.encoding import Encoder
from tabpack_core.export import numeric
from tabpack_core.export.graph import DOUBLE, FLOAT, ML_DOMAIN, STRING, Graph, Value
from tabpack_core.numeric import NumericColumn
from tabpack_core.pairs import KEY_BASE, Pair


@dataclass(frozen=True)
class Encoded:
    """Each value is [rows, columns], in the encoder's column order, or "" if it has none."""

    numeric: dict[str, Value]
    """By transform."""
    slots: Value
    levels: Value


def encode(graph: Graph, encoder: Encoder, transforms: Iterable[str]) -> Encoded:
    """Declare the graph's inputs, in the training frame's order, and encode them."""
    numbers: dict[int, NumericColumn] = {}
    categories: dict[int, CategoricalColumn] = {}
    values: dict[int, Value] = {}
    for index in np.argsort(encoder.positions).tolist():
        column, position = encoder.columns[index], encoder.positions[index]
        if isinstance(column, NumericColumn):
            numbers[index], values[index] = column, graph.input(position, DOUBLE)
        else:
            categories[index] = column
            values[index] = _codes(graph, graph.input(position, STRING), column)

    def stack(columns: Iterable[int]) -> Value:
        return graph.stack(values[index] for index in columns)

    # Each piece is [columns, rows], with the index of the raw column behind each of its columns.
    statistics, slots, levels = [], [], []
    for index, category in categories.items():
        codes = stack([index])
        if category.n_slots:
            lookup = category.slots(np.arange(len(category.levels) + 1, dtype=np.int64))
            slots.append((graph("Gather", lookup, codes), [index]))
        if category.statistics is not None:
            features = graph(
                "Gather", category.statistics.T.astype(np.float32), values[index], axis=1
            )
            statistics.append((features, [index] * category.n_numeric))
            levels.append((codes, [index]))
    if flagged := {index: column for index, column in numbers.items() if column.n_slots}:
        slots.append((numeric.slots(graph, stack(flagged), [*flagged.values()]), [*flagged]))

    for index, number in numbers.items():
        if number.statistics is not None:
            copies = [index] * (number.n_numeric - 1)
            features = numeric.look_up(graph, stack(copies), number)
            statistics.append((graph("Cast", features, to=FLOAT), copies))

    for index, pair in enumerate(encoder.pairs, start=len(encoder.columns)):
        features = _look_up_pair(graph, values[pair.first], values[pair.second], pair)
        statistics.append((features, [index] * pair.statistics.shape[1]))

    transformed = dict.fromkeys(transforms, statistics)
    if varied := {index: column for index, column in numbers.items() if column.n_numeric}:
        raw = stack(varied)
        for name in transformed:
            piece = graph("Cast", numeric.transform(graph, raw, [*varied.values()], name), to=FLOAT)
            transformed[name] = [(piece, [*varied]), *statistics]
    tables = {name: _join(graph, pieces) for name, pieces in transformed.items()}
    return Encoded(tables, _join(graph, slots), _join(graph, levels))


def missing_category(encoder: Encoder) -> str:
    """Return a string that is no column's level: the empty one, where it can be."""
    categories = [column for column in encoder.columns if isinstance(column, CategoricalColumn)]
    levels = {level for column in categories for level in column.levels}
    name = ""
    while name in levels:
        name += "?"
    return name


def _codes(graph: Graph, names: Value, column: CategoricalColumn) -> Value:
    # The operator needs a key, even for a column without levels.
    codes = column.code_of or {"": 0}
    return graph(
        "LabelEncoder",
        names,
        domain=ML_DOMAIN,
        keys_strings=list(codes),
        values_int64s=list(codes.values()),
        default_int64=0,
    )


def _look_up_pair(graph: Graph, first: Value, second: Value, pair: Pair) -> Value:
    places = graph(
        "LabelEncoder",
        graph("Add", graph("Mul", first, KEY_BASE), second),
        domain=ML_DOMAIN,
        keys_int64s=pair.keys.tolist(),
        values_int64s=list(range(1, len(pair.keys) + 1)),
        default_int64=0,
    )
    return graph("Gather", pair.statistics.T, places, axis=1)


def _join(graph: Graph, pieces: list[tuple[Value, list[int]]]) -> Value:
    if not pieces:
        return ""
    order = np.argsort([index for _, indices in pieces for index in indices], kind="stable")
    joined = graph("Concat", *(piece for piece, _ in pieces), axis=0)
    return graph("Transpose", graph("Gather", joined, order))
