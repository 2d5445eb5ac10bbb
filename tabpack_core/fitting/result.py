"""What a fit gives."""

from dataclasses import dataclass
from typing import Any, NamedTuple, NotRequired, Self, TypedDict

import numpy as np

from tabpack_core.base.members import HYPERPARAMETERS
from tabpack_core.base.network import to_half
from tabpack_core.base.quantiles import Calibration
from tabpack_core.ensemble import Ensemble
from tabpack_core.report import Report


class Pick(TypedDict):
    key: int
    step: int
    weight: float
    member: dict[str, Any]


class Recipe(TypedDict):
    """What a refit needs to train the selected members again. AutoGluon saves it as a dict."""

    kept_share: float
    batch_size: int
    space: dict[str, Any]
    selected: list[Pick]
    n_networks: NotRequired[int]
    calibration: NotRequired[Calibration | None]
    line: NotRequired[list[float] | None]


class Predictions(NamedTuple):
    """The `values` for some `rows` of a frame."""

    rows: np.ndarray
    values: np.ndarray

    def spread(self, n_rows: int) -> np.ndarray:
        """Return them for all rows: the mean for a row that has several, and NaN for none."""
        sums = np.zeros((n_rows, *self.values.shape[1:]))
        np.add.at(sums, self.rows, self.values)
        with np.errstate(invalid="ignore"):
            return np.asarray((sums.T / np.bincount(self.rows, minlength=n_rows)).T)


@dataclass(frozen=True)
class FitResult:
    ensemble: Ensemble
    report: Report
    recipe: Recipe
    out_of_fold: Predictions | None = None
    """Of training rows, by networks that did not train on them."""
    cross_fitted: Predictions | None = None
    """Of the given validation rows, if those selected, by a selection that has not seen them."""

    def rounded_(self) -> Self:
        """Round the layers' weights, so that they can be saved in half the space with no change."""
        for item in self.ensemble.selected:
            for name, half in to_half(item.parameters).items():
                item.parameters[name][...] = half
        return self


def describe_pick(pick: Pick, score: float) -> dict[str, Any]:
    """Return a row of `Report.members`."""
    own = {name: value for name, value in pick["member"].items() if name in HYPERPARAMETERS}
    return {
        "member": pick["key"],
        "step": pick["step"],
        "weight": pick["weight"],
        "score": score,
    } | own
