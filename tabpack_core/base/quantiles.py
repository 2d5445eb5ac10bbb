"""From the quantiles that the networks learned to calibrated ones, and to other levels."""

from typing import TypedDict

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri

from tabpack_core.base.arrays import Runs, take


class Calibration(TypedDict):
    stretches: list[float]
    """For each level, the factor on its distance from the centre."""
    shifts: list[float]
    atoms: list[float]
    """The target's ends, if they are common. A quantile within one's radius is that value."""
    radii: list[float]
    coverages: list[float]
    """Of the intervals between the `GRID`'s levels, from the innermost."""


GRID = ndtr(np.linspace(-3.3, 3.3, 23))
"""The levels at which intervals are calibrated."""


def interpolation(known: ArrayLike, wanted: ArrayLike, *, extends: bool = True) -> np.ndarray:
    """Return the [known, wanted] matrix that is exact for a normal distribution."""
    knots, z = ndtri(np.asarray(known)), ndtri(np.asarray(wanted))
    matrix = np.stack([np.interp(z, knots, unit) for unit in np.eye(len(knots))])
    for end, inner, is_beyond in [(0, 1, z < knots[0]), (-1, -2, z > knots[-1])] * extends:
        excess = is_beyond * (z - knots[end]) / (knots[end] - knots[inner])
        matrix[[end, inner]] += excess * [[1], [-1]]
    return matrix


def snap(values: np.ndarray, calibration: Calibration) -> np.ndarray:
    """Or an end at 0.001 would miss all the rows whose count is 0."""
    atoms, radii = np.array(calibration["atoms"]), np.array(calibration["radii"])
    if not len(atoms):
        return values
    index = Runs(atoms - radii, np.array([len(atoms)])).find(values)
    return np.where(
        np.abs(values - take(atoms, index)) < take(radii, index), take(atoms, index), values
    )


def nominal_coverage(coverage: float, calibration: Calibration) -> float:
    """An interval that ends on a common value covers more than its levels say. Undo most."""
    nominal = 2 * GRID[len(GRID) // 2 :] - 1
    allowed = np.interp(
        coverage + 0.2 * (1 - coverage), [*calibration["coverages"], 1], [*nominal, 1]
    )
    return min(coverage, float(allowed)) if calibration["atoms"] else coverage
