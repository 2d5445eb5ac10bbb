"""What a fit gives."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypedDict

import numpy as np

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


@dataclass(frozen=True)
class FitResult:
    ensemble: Ensemble
    report: Report
    recipe: Recipe
    cross_fitted: tuple[np.ndarray, np.ndarray] | None = None
    """Positions of validation rows, and their predictions by a selection made without them."""


def make_result(
    ensemble: Ensemble, report: Report, recipe: Recipe, keys: Sequence[int], scores: Sequence[float]
) -> FitResult:
    """List the ensemble's checkpoints, with their members' `keys`, in the report and the recipe."""
    picks, rows = [], []
    for key, item, score in zip(keys, ensemble.selected, scores, strict=True):
        picks.append(Pick(key=key, step=item.step, weight=item.weight, member=vars(item.member)))
        own = {name: value for name, value in vars(item.member).items() if name != "seed"}
        rows.append({"member": key, "step": item.step, "weight": item.weight, "score": score} | own)
    return FitResult(ensemble, replace(report, selected=rows), recipe | {"selected": picks})
