"""Calibrating means, quantiles and intervals on rows that the networks did not train on."""

from dataclasses import replace

import numpy as np

from tabpack_core.base.quantiles import GRID, Calibration
from tabpack_core.base.targets import Target, Task

_MAX_ROWS, _MIN_ROWS = 10_000, 20
# Networks see their training rows' errors as too small, and those that overfit as all alike.
_STRETCHES = (1.0, 1.15, 0.85, 1.35, 0.6, 1.7, 0.3, 2.2, 0.0, 3.0)
# All levels of an interval's side share the stretch that is best for one of these.
_SIDES = (0.05, 0.95)
_COMMON_SHARE, _NOISE = 0.02, 0.1
# How far from one a mean's best slope usually is, and at most.
_SLOPE_SPREAD, _MOST_SLOPE = 0.1, 0.3
_FEW_GROUPS = 5


def fit_line(
    predictions: np.ndarray, target: Target, groups: np.ndarray | None = None
) -> list[float] | None:
    """Return `Task.line`. Early stopping and averaging leave the extremes short of the target."""
    if groups is not None and len(np.unique(groups)) < _FEW_GROUPS:
        return None
    task, shares = target.task, target.row_weights / target.row_weights.sum(dtype=float)
    if task.classes or task.quantiles or task.is_median or task.power or len(target) < _MIN_ROWS:
        return None
    own, y = (x - np.average(x, weights=shares) for x in (predictions[0], target.values))
    variance = (shares * own**2).sum() + 1e-12
    slope = (shares * own * y).sum() / variance
    # By the jackknife, so that a slope which a few extreme rows or groups decide counts for little.
    parts = [np.stack([shares * own * (y - slope * own), shares * own**2])]
    parts += [] if groups is None else [np.stack([np.bincount(groups, x) for x in parts[0]])]
    doubt = max(np.square(pulls / (variance - sizes)).sum() for pulls, sizes in parts)
    change = (slope - 1) * _SLOPE_SPREAD**2 / (_SLOPE_SPREAD**2 + doubt)
    change = float(np.clip(change, -_MOST_SLOPE, _MOST_SLOPE))
    return [1 + change, -change * float(np.average(predictions[0], weights=shares))]


def imitate(own: np.ndarray, some: np.ndarray, other: np.ndarray, task: Task) -> np.ndarray:
    """Move `own` [outputs, rows] quantiles to where those of an `other` ensemble usually lie.

    The other has trained on `some` of the rows, which it predicts, so only a line carries over.
    """
    center, other_center = (task.raw_quantiles[2].T @ values for values in (own, other))
    moved = own + np.median(other_center - center[:, some])
    for out, spread, wanted in zip(moved, own - center, other - other_center, strict=True):
        # Relative to the spread, or a few very wide rows would decide.
        weights = (abs(spread[some]) + np.median(abs(spread)) + 1e-3) ** -2.0
        pair = np.stack([spread[some], wanted])
        means = np.average(pair, 1, weights)
        # Not by least squares, which would hide how much of the other's spreads is noise.
        before, after = np.average((pair - means[:, None]) ** 2, 1, weights) + 1e-6
        out += (spread - means[0]) * np.sqrt(after / before) + means[1] - spread
    return np.asarray(moved)


def calibrate(predictions: np.ndarray, target: Target, y: np.ndarray) -> Calibration | None:
    """Stretch each level to its least pinball loss, and shift it to its share of the rows."""
    if len(target) < _MIN_ROWS:
        return None
    rows = np.random.default_rng(0).permutation(len(target))[:_MAX_ROWS]
    values, weights = predictions[:, rows].T, target.row_weights[rows]
    levels, own, center = target.task.raw_quantiles
    errors, spreads = target.values[rows] - (values @ center)[:, 0], (values @ (own - center)).T

    def fit(at: int, stretch: float) -> tuple[float, float]:
        """Return the loss at the best shift, and that shift."""
        level, misses = levels[at], errors - stretch * spreads[at]
        order = misses.argsort()
        # As if there were one more row, since a new one can fall outside all of these.
        shares = weights[order].cumsum(dtype=float) / (weights.sum(dtype=float) + weights.mean())
        shift = float(np.interp(level, shares, misses[order]))
        return float((weights * (misses - shift) * (level - (misses < shift))).sum()), shift

    leaders = np.arange(len(levels))
    if target.task.has_intervals:
        leaders = np.abs(levels[:, None] - _SIDES).argmin(0)[(levels > 0.5).astype(int)]
    best = {
        at: min(_STRETCHES, key=lambda stretch: fit(at, stretch)[0]) for at in {*leaders.tolist()}
    }
    stretches = [best[leader] for leader in leaders.tolist()]
    shifts = [fit(at, stretch)[1] for at, stretch in enumerate(stretches)]
    atoms, radii = _find_atoms(y[rows], target.task.scale)
    result = Calibration(stretches=stretches, shifts=shifts, atoms=atoms, radii=radii, coverages=[])
    if target.task.has_intervals:
        ends = replace(target.task, calibration=result).decode_levels(values.T, GRID)
        middle = len(GRID) // 2
        is_inside = (ends[:, middle::-1] <= y[rows, None]) & (y[rows, None] <= ends[:, middle:])
        result["coverages"] = np.average(is_inside, 0, weights).tolist()
    return result


def _find_atoms(y: np.ndarray, scale: float) -> tuple[list[float], list[float]]:
    """Return the target's ends, where many rows have them, and how far the networks may miss."""
    ends = np.array([y.min(), y.max()])
    shares = (y == ends[:, None]).mean(1)
    ends = ends[(shares >= max(_COMMON_SHARE, _MIN_ROWS / len(y))) & (shares < 1)]
    gaps = [float(np.median(abs(y - end)[y != end])) for end in ends]
    return ends.tolist(), [_NOISE * min(scale, gap) for gap in gaps]
