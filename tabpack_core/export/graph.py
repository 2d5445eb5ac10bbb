"""Writing an ONNX graph as nested calls."""

from collections.abc import Iterable, Mapping
from itertools import count
from typing import Any, TypeVar

import numpy as np
import onnx
from onnx import helper, numpy_helper

DOUBLE, FLOAT = onnx.TensorProto.DOUBLE, onnx.TensorProto.FLOAT
INT64, STRING = onnx.TensorProto.INT64, onnx.TensorProto.STRING
ML_DOMAIN = "ai.onnx.ml"
# Old versions, so that old runtimes read the file too.
_OPSETS = {"": 17, ML_DOMAIN: 2}
_IR_VERSION = 8
# Protobuf's limit, less room for the nodes.
_MAX_BYTES = 2**31 - 2**26

Value = str
"""The name of a tensor in the graph."""
Exporter = TypeVar("Exporter")


class Graph:
    """`graph("Add", x, array)` appends a node and returns its result. Arrays become constants."""

    def __init__(self, input_names: Iterable[str]) -> None:
        """The inputs keep their names where ONNX allows; all other values step aside."""
        wanted = list(input_names)
        self._taken = set(wanted)
        self.input_names = [
            name if name and _legal(name) == name else self._claim(_legal(name)) for name in wanted
        ]
        self._numbers = count()
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []
        self._bytes = 0

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> Value:
        return self.node(operator, 1, *inputs, **attributes)[0]

    def node(self, operator: str, n_results: int, *inputs: Any, **attributes: Any) -> list[Value]:
        names = [item if isinstance(item, str) else self._constant(item) for item in inputs]
        results = [self._claim(f"{operator}:{next(self._numbers)}") for _ in range(n_results)]
        self._nodes.append(helper.make_node(operator, names, results, **attributes))
        return results

    def input(self, position: int, element_type: int) -> Value:
        """Declare the input of one value a row at `position` of `input_names`."""
        name = self.input_names[position]
        self._inputs.append(helper.make_tensor_value_info(name, element_type, ["rows"]))
        return name

    def output(self, name: str, value: Value, dtype: Any, *columns: int) -> None:
        name, element_type = self._claim(name), helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self._nodes.append(helper.make_node("Identity", [value], [name]))
        self._outputs.append(helper.make_tensor_value_info(name, element_type, ["rows", *columns]))

    def stack(self, columns: Iterable[Value]) -> Value:
        """Return [columns, rows]. The runtime rejects columns of unequal length here."""
        axis = self._constant([0])
        return self("Concat", *(self("Unsqueeze", column, axis) for column in columns), axis=0)

    def finish(self, metadata: dict[str, str]) -> onnx.ModelProto:
        model = helper.make_model(
            helper.make_graph(self._nodes, "tabpack", self._inputs, self._outputs, self._constants),
            opset_imports=[helper.make_opsetid(*item) for item in _OPSETS.items()],
            ir_version=_IR_VERSION,
            producer_name="tabpack-autogluon",
        )
        helper.set_model_props(model, metadata)
        return model

    def _constant(self, value: Any) -> Value:
        array = np.asarray(value)
        self._bytes += array.nbytes
        if self._bytes > _MAX_BYTES:
            raise ValueError(
                "The ensemble does not fit in an ONNX file, which holds 2 GB. Fit with a lower "
                "max_ensemble_size, or a lower width or d_embedding in space."
            )
        name = self._claim(f"constant:{next(self._numbers)}")
        self._constants.append(numpy_helper.from_array(array, name))
        return name

    def _claim(self, name: str) -> str:
        while not name or name in self._taken:
            name += "_"
        self._taken.add(name)
        return name


def find_exporter(exporters: Mapping[Any, Exporter], key: Any, noun: str) -> Exporter:
    if key not in exporters:
        name = getattr(key, "__name__", key)
        raise NotImplementedError(f"The {noun} {name!r} has no ONNX exporter.")
    return exporters[key]


def _legal(name: str) -> str:
    """Runtimes pass names as UTF-8 C strings."""
    return name.replace("\0", "\\x00").encode(errors="backslashreplace").decode()
