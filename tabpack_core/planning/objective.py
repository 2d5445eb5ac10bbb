"""Which loss a fit trains on, and whether the target allows it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tabpack_core.base.settings import Settings
from tabpack_core.base.targets import Task
from tabpack_core.planning.presets import PRESETS
from tabpack_core.selection.metrics import Metric


def choose_loss(
    task: Task, settings: Settings, metric: Metric | None, targets: Sequence[np.ndarray]
) -> Task:
    """`targets` are those of the training rows, and of any validation rows."""
    preset, name, lowest = PRESETS[settings.preset], settings.loss, min(y.min() for y in targets)
    if task.classes is not None or task.quantiles:
        if name != "auto":
            kind = "quantiles" if task.quantiles else "classes"
            raise ValueError(f"loss={name!r} is for a regression of one value, not for {kind}.")
        return task
    if name == "auto" and metric and preset.follows_metric:
        if metric.needs == "median":
            name = "absolute_error"
        if metric.needs == "positive values" and lowest >= 0 and targets[0].any():
            name = "poisson"
    power = {"poisson": 1.0, "tweedie": settings.tweedie_power}.get(name)
    if power and (lowest < 0 or (power >= 2 and lowest == 0)):
        loss = f"loss={name!r}" + f" with tweedie_power={power:g}" * (name == "tweedie")
        kind = "positive" if power >= 2 else "never negative"
        raise ValueError(f"{loss} needs a target that is {kind}, but y has {lowest:g}.")
    if power and not targets[0].any():
        raise ValueError(f"loss={name!r} needs a target that is not zero throughout.")
    return replace(
        task, is_median=name == "absolute_error", power=power, has_intervals=preset.has_intervals
    )
