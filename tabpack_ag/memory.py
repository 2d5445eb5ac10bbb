"""AutoGluon's memory estimates, from the plan that the fit will follow."""

from typing import TYPE_CHECKING, Any

import pandas as pd
from autogluon.core.constants import MULTICLASS
from autogluon.core.utils.exceptions import NotEnoughMemoryError

if TYPE_CHECKING:
    from tabpack_ag.model import TabPackModel
    from tabpack_core.costs import Footprint


def estimate_footprint(
    model_class: "type[TabPackModel]",
    device: str,
    *,
    X: pd.DataFrame,
    X_val: pd.DataFrame | None = None,
    hyperparameters: dict[str, Any] | None = None,
    problem_type: str | None = None,
    num_classes: int | None = None,
    time_limit: float | None = None,
    num_cpus: int | str | None = None,
    memory: int | None = None,
    **_: Any,
) -> "Footprint":
    from tabpack_core.devices import find_hardware
    from tabpack_core.forecast import forecast_footprint

    settings = model_class.check_hyperparameters(hyperparameters or {})
    hardware = find_hardware(device, num_cpus if isinstance(num_cpus, int) else None, memory)
    n_outputs = (num_classes or 1) if problem_type == MULTICLASS else 1
    n_validation = len(X) // 8 + 1 if X_val is None else len(X_val)
    try:
        return forecast_footprint(X, n_validation, n_outputs, settings, hardware, time_limit)
    except MemoryError as error:
        raise NotEnoughMemoryError(str(error)) from error
