"""Tracing NumPy code into an ONNX graph.

A `Traced` array writes a node for each operation that it takes part in. Code that is traced keeps
to the rules in `base.arrays`. `ndonnx` does the same, but builds a graph 60 times slower or more.
"""

from collections.abc import Iterable, Sequence
from functools import cache
from itertools import count
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.polynomial import Chebyshev, chebyshev
from scipy.special import expit, ndtri

from tabpack_core.base.arrays import sum_bags, take_by
from tabpack_core.export.inputs import encodable

try:
    import onnx
    from onnx import helper, numpy_helper
except ImportError as error:
    raise ImportError("ONNX export needs onnx: pip install 'tabpack-autogluon[onnx]'") from error

# Old versions, so that old runtimes read the file too.
_OPSETS, _IR_VERSION = {"": 17, "ai.onnx.ml": 2}, 8
# Protobuf's limit, less room for the nodes.
_MAX_BYTES = 2**31 - 2**26
_OPERATORS = {
    np.add: "Add",
    np.subtract: "Sub",
    np.multiply: "Mul",
    np.divide: "Div",
    np.matmul: "MatMul",
    np.minimum: "Min",
    np.maximum: "Max",
    np.equal: "Equal",
    np.less: "Less",
    np.less_equal: "LessOrEqual",
    np.greater: "Greater",
    np.isnan: "IsNaN",
    expit: "Sigmoid",
    **{getattr(np, name.lower()): name for name in ("Abs", "Cos", "Exp", "Floor")},
    **{getattr(np, name.lower()): name for name in ("Log", "Sign", "Sqrt", "Tanh")},
}
# The depth of a share of 1e-7, the most extreme that a column holds, with a margin.
_MAX_DEPTH = 3.9


class Graph:
    """The nodes so far. The inputs keep their names where ONNX allows; other values step aside."""

    def __init__(self, names: Iterable[str], *, has_bag: bool = False) -> None:
        wanted = list(names)
        self._taken, self._numbers, self._bytes = set(wanted), count(), 0
        self.input_names = [n if n and _legal(n) == n else self._claim(_legal(n)) for n in wanted]
        self.input_names += [self._claim("sparse")] if has_bag else []
        self._graph = onnx.GraphProto(name="tabpack")
        self._constants: dict[int, tuple[np.ndarray, str]] = {}

    def input(self, position: int, dtype: type, *, is_bag: bool = False) -> "Traced":
        """Declare the next input, of one value a row, or one for each word of its bag."""
        return self._declare(self.input_names[position], dtype, [f"words{position}"] * is_bag)

    def bags(self, position: int) -> "Traced":
        """Declare the input of a column's words: each row's, from 1, padded with zeros."""
        name = self._claim(f"{self.input_names[position]}:words")
        return self._declare(name, np.int64, [f"words{position}"])

    def _declare(self, name: str, dtype: type, sizes: list[str]) -> "Traced":
        example, shape = np.zeros([1] * (1 + len(sizes)), np.dtype(dtype)), ["rows", *sizes]
        self._graph.input.append(helper.make_tensor_value_info(name, _type(example), shape))
        return Traced(self, name, example)

    def output(self, name: str, value: Any) -> None:
        name, shape = self._claim(name), ["rows", *value.example.shape[1:]]
        self._graph.node.append(helper.make_node("Identity", [value.name], [name]))
        self._graph.output.append(helper.make_tensor_value_info(name, _type(value.example), shape))

    def node(self, operator: str, example: np.ndarray, *inputs: Any, **attributes: Any) -> "Traced":
        """Append a node whose result, for one row, is like `example`. An empty one needs none."""
        if not example.size:
            return Traced(self, "", example)
        names = [x.name if isinstance(x, Traced) else self._constant(x) for x in inputs]
        n_results = 1 + (operator == "TopK")
        results = [self._claim(f"{operator}:{next(self._numbers)}") for _ in range(n_results)]
        self._graph.node.append(helper.make_node(operator, names, results, **attributes))
        return Traced(self, results[0], example)

    def stack(self, columns: Sequence["Traced"], dtype: type) -> Any:
        """Return [columns, rows]. The runtime rejects columns of unequal length here."""
        axis = np.array([0])
        rows = [self.node("Unsqueeze", x.example[None], x, axis) for x in columns]
        return self.node("Concat", np.zeros((len(rows), 1), dtype), *rows, axis=0)

    def finish(self, metadata: dict[str, str]) -> onnx.ModelProto:
        model = helper.make_model(
            self._graph,
            opset_imports=[helper.make_opsetid(*item) for item in _OPSETS.items()],
            ir_version=_IR_VERSION,
            producer_name="tabpack-autogluon",
        )
        helper.set_model_props(model, metadata)
        return model

    def _constant(self, value: Any) -> str:
        array = np.asarray(value)
        if id(array) not in self._constants:
            self._bytes += array.nbytes
            if self._bytes > _MAX_BYTES:
                raise ValueError(
                    "The ensemble does not fit in an ONNX file, which holds 2 GB. Fit with a lower "
                    "max_ensemble_size, or a lower width or d_embedding in space."
                )
            name = self._claim(f"constant:{next(self._numbers)}")
            self._graph.initializer.append(numpy_helper.from_array(array, name))
            self._constants[id(array)] = array, name
        return self._constants[id(array)][1]

    def _claim(self, name: str) -> str:
        while not name or name in self._taken:
            name += "_"
        self._taken.add(name)
        return name


class Traced(NDArrayOperatorsMixin):
    """A value in the graph. NumPy works out its type and shape, on an `example` of one row."""

    def __init__(self, graph: Graph, name: str, example: np.ndarray) -> None:
        self.graph, self.name, self.example = graph, name, example

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, out: Any = None) -> Any:
        if ufunc is np.square:
            return self * self
        if ufunc is ndtri:
            return _normal_quantile(self)
        if ufunc not in _OPERATORS or method != "__call__":
            raise NotImplementedError(f"numpy.{ufunc.__name__} has no ONNX form.")
        examples = [_example(x) for x in inputs]
        with np.errstate(all="ignore"):
            result, dtype = ufunc(*examples), np.result_type(*examples)
        operands = [x.astype(dtype) if type(x) is Traced else np.asarray(x, dtype) for x in inputs]
        last: Any = operands[-1]
        if (
            ufunc is np.maximum
            and dtype == np.float32
            and type(last) is not Traced
            and not np.any(last)
        ):
            return self.graph.node("Relu", result, self)  # Runtimes fuse it with the matmul before.
        if ufunc in (np.add, np.subtract) and type(last) is not Traced and dtype == np.float64:
            # onnxruntime drops an Add or a Sub of what would be zero in float32, but not a Sum.
            return self.graph.node("Sum", result, operands[0], ufunc(0, last))
        return self.graph.node(_OPERATORS[ufunc], result, *operands)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function not in _FUNCTIONS:
            raise NotImplementedError(f"numpy.{function.__name__} has no ONNX form.")
        examples = [[*map(_example, x)] if isinstance(x, list) else _example(x) for x in args]
        return _FUNCTIONS[function](self.graph.node, function(*examples, **kwargs), *args)

    def __bool__(self) -> bool:
        raise NotImplementedError("Traced code cannot branch on a value.")

    def astype(self, dtype: Any) -> "Traced":
        if self.example.dtype == dtype:
            return self
        example = np.zeros_like(self.example, dtype)
        return self.graph.node("Cast", example, self, to=_type(example))

    def take(self, index: Any, axis: int) -> "Traced":
        index = np.asarray(index, np.int64)
        if np.array_equal(index, np.arange(self.example.shape[axis])):
            return self
        return self.graph.node("Gather", self.example.take(index, axis), self, index, axis=axis)

    def reshape(self, *shape: int) -> "Traced":
        return self.graph.node("Reshape", self.example.reshape(shape), self, shape)

    @property
    def T(self) -> "Traced":
        return self.graph.node("Transpose", self.example.T, self)


@take_by.register
def _take(index: Traced, table: np.ndarray, axis: int) -> Traced:
    return index.graph.node("Gather", table.take(index.example, axis), table, index, axis=axis)


@sum_bags.register(tuple)
def _sum_bags(bags: tuple[Any, Any], table: np.ndarray) -> Any:
    """`bags` are the words, and their values unless they are those of a text."""
    ids, values = bags
    vectors = take_by(ids * (ids <= len(table)), np.pad(table, [(1, 0), (0, 0)]), 0)
    if values is not None:
        vectors = vectors * ids.graph.node("Unsqueeze", values.example[..., None], values, [2])
    total = np.sum(vectors, 1, keepdims=True).reshape(-1, table.shape[1])
    sizes = np.sum((ids > 0).astype(np.float32), 1, keepdims=True)
    return total / np.sqrt(np.maximum(sizes, 1)) if values is None else total


# Each takes `Graph.node`, the example's result, and the function's own positional arguments.
_FUNCTIONS: dict[Any, Any] = {
    np.where: lambda node, y, *inputs: node("Where", y, *inputs),
    np.concatenate: lambda node, y, xs, axis=0: node(
        "Concat", y, *(x for x in xs if x.example.size), axis=axis
    ),
    np.sum: lambda node, y, x, axis: node("ReduceSum", y, x, [axis % x.example.ndim]),
    np.max: lambda node, y, x, axis: node("ReduceMax", y, x, axes=[axis % x.example.ndim]),
    np.argmax: lambda node, y, x, axis: node("ArgMax", y, x, axis=axis, keepdims=0),
    np.sort: lambda node, y, x, axis: node("TopK", y, x, [y.shape[axis]], axis=axis, largest=0),
}


def _normal_quantile(share: Any) -> Any:
    """`ndtri`, which ONNX lacks: a polynomial in the share's depth, `sqrt(-log(4p(1 - p)))`."""
    depth = np.sqrt(np.abs(np.log(4 * share * (1 - share))))
    unit, (ratio, *coefficients) = depth * (2 / _MAX_DEPTH) - 1, _ratio_coefficients()
    for coefficient in coefficients:
        ratio = ratio * unit + coefficient
    return ratio * depth * np.sign(share - 0.5)


@cache
def _ratio_coefficients() -> list[float]:
    """Fit the quantile's ratio to the depth, which is nearly flat. Highest power first."""

    def ratio(depth: np.ndarray) -> np.ndarray:
        return np.asarray(ndtri((1 + np.sqrt(-np.expm1(-(depth**2)))) / 2) / depth)

    # A degree with an error below float32's rounding, which periodic embeddings would magnify.
    series = Chebyshev.interpolate(ratio, 24, domain=[0, _MAX_DEPTH])
    return list(chebyshev.cheb2poly(series.coef)[::-1].tolist())


def _example(value: Any) -> Any:
    return value.example if isinstance(value, Traced) else value


def _type(array: np.ndarray) -> int:
    return helper.np_dtype_to_tensor_dtype(array.dtype)


def _legal(name: str) -> str:
    """Runtimes pass names as UTF-8 C strings."""
    return encodable(name.replace("\0", "\\x00"))
