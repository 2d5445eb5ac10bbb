"""The numeric transforms in ONNX, for all columns at once. Tensors are double [columns, rows]."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, chebyshev
from scipy.special import ndtri

from tabpack_core.export.graph import INT64, Graph, Value, find_exporter
from tabpack_core.numeric import PLAIN_BOUND, ROBUST_BOUND, NumericColumn

Columns = Sequence[NumericColumn]
Transform = Callable[[Graph, Value, Columns], Value]

# The depth of a share of 1e-7, the most extreme that a column holds, with a margin.
_MAX_DEPTH = 3.9
# Enough for an error below float32's rounding, which periodic embeddings would magnify.
_DEGREE = 24


def transform(graph: Graph, values: Value, columns: Columns, name: str) -> Value:
    """Return the columns under the transform `name`, with zero for what is missing."""
    return _apply(graph, values, columns, find_exporter(TRANSFORMS, name, "numeric transform"))


def look_up(graph: Graph, values: Value, column: NumericColumn) -> Value:
    """Return the statistics of a column, whose `values` come once for each of them."""
    assert column.statistics is not None
    knots, *features = column.statistics
    curves = [(knots, feature) for feature in features]
    return _apply(
        graph, values, [column], lambda _, scaled, __: _interpolate(graph, scaled, curves)
    )


def _apply(graph: Graph, values: Value, columns: Columns, apply: Transform) -> Value:
    is_missing = graph("IsNaN", values)
    # Runtimes disagree on what Min and Max make of NaN, so none reaches them.
    scaled = _scale(graph, graph("Where", is_missing, 0.0, values), columns)
    low, high = _each(c.low for c in columns), _each(c.high for c in columns)
    scaled = graph("Min", graph("Max", scaled, low), high)
    return graph("Where", is_missing, 0.0, apply(graph, scaled, columns))


def slots(graph: Graph, values: Value, columns: Columns) -> Value:
    """Return each value's one-hot slot, as int64."""
    cases = np.array([-np.inf, np.inf, np.nan])
    low, high, missing = np.array([c.slots(cases) for c in columns], np.int64).T[..., None]
    middle = _each((c.low + c.high) / 2 for c in columns)
    present = graph("Where", graph("Greater", _scale(graph, values, columns), middle), high, low)
    return graph("Where", graph("IsNaN", values), missing, present)


def _each(values: Iterable[float]) -> np.ndarray:
    return np.fromiter(values, np.float64)[:, None]


def _scale(graph: Graph, values: Value, columns: Columns) -> Value:
    centred = graph("Sub", values, _each(c.center for c in columns))
    return graph("Div", centred, _each(c.scale for c in columns))


def _robust(graph: Graph, scaled: Value, columns: Columns) -> Value:
    ratio = graph("Div", scaled, ROBUST_BOUND)
    return graph("Div", scaled, graph("Sqrt", graph("Add", graph("Mul", ratio, ratio), 1.0)))


def _plain(graph: Graph, scaled: Value, columns: Columns) -> Value:
    centred = graph("Mul", scaled, _each(c.scale for c in columns))
    values = graph("Add", centred, _each(c.center for c in columns))
    return graph("Clip", values, -PLAIN_BOUND, PLAIN_BOUND)


def _ranked(name: str, graph: Graph, scaled: Value, columns: Columns) -> Value:
    return normal_quantile(graph, _interpolate(graph, scaled, [c.ranks[name] for c in columns]))


def _interpolate(graph: Graph, x: Value, curves: list[tuple[np.ndarray, np.ndarray]]) -> Value:
    """`np.interp` with one curve a column. ONNX cannot search, so a bisection is unrolled."""
    n_steps = max(len(knots) - 1 for knots, _ in curves).bit_length()
    starts = np.full((len(curves), 2**n_steps), np.inf)
    heights, slopes = np.zeros_like(starts), np.zeros_like(starts)
    for row, (knots, shares) in enumerate(curves):
        starts[row, : len(knots)], heights[row, : len(knots)] = knots, shares
        with np.errstate(all="ignore"):  # Tied knots leave no segment to land on.
            slopes[row, : len(knots) - 1] = np.nan_to_num(np.diff(shares) / np.diff(knots))

    def at(table: np.ndarray, index: Value) -> Value:
        return graph("GatherElements", table, index, axis=1)

    # Each step finds one more bit of the segment's index, among the knots that could decide it.
    index = graph("Expand", np.int64(0), graph("Shape", x))
    for step in 2 ** np.arange(n_steps)[::-1]:
        is_past = graph("GreaterOrEqual", x, at(starts[:, step :: 2 * step], index))
        index = graph("Add", graph("Add", index, index), graph("Cast", is_past, to=INT64))
    run = graph("Max", graph("Sub", x, at(starts, index)), 0.0)
    return graph("Add", graph("Mul", at(slopes, index), run), at(heights, index))


def normal_quantile(graph: Graph, share: Value) -> Value:
    """`ndtri`, which ONNX lacks: a polynomial in the share's depth, `sqrt(-log(4p(1 - p)))`."""
    product = graph("Mul", graph("Mul", share, 4.0), graph("Sub", 1.0, share))
    depth = graph("Sqrt", graph("Abs", graph("Log", product)))
    unit = graph("Sub", graph("Mul", depth, 2 / _MAX_DEPTH), 1.0)
    ratio, *coefficients = _ratio_coefficients()
    for coefficient in coefficients:
        ratio = graph("Add", graph("Mul", ratio, unit), coefficient)
    return graph("Mul", graph("Mul", ratio, depth), graph("Sign", graph("Sub", share, 0.5)))


@cache
def _ratio_coefficients() -> list[Any]:
    """Fit the quantile's ratio to the depth, which is nearly flat. Highest power first."""

    def ratio(depth: np.ndarray) -> np.ndarray:
        return np.asarray(ndtri((1 + np.sqrt(-np.expm1(-(depth**2)))) / 2) / depth)

    series = Chebyshev.interpolate(ratio, _DEGREE, domain=[0, _MAX_DEPTH])
    return list(chebyshev.cheb2poly(series.coef)[::-1])


TRANSFORMS: dict[str, Transform] = {
    "quantile": partial(_ranked, "quantile"),
    "noisy_quantile": partial(_ranked, "noisy_quantile"),
    "robust": _robust,
    "none": _plain,
}
