"""AutoGluon's memory estimates, from the plan that the fit will follow."""

from typing import Any

import pandas as pd
from autogluon.common.features.feature_metadata import FeatureMetadata
from autogluon.core.utils.exceptions import NotEnoughMemoryError

from tabpack_ag.convert import make_task, read_settings
from tabpack_ag.features import Features
from tabpack_core.planning.costs import Footprint
from tabpack_core.planning.forecast import forecast_footprint


def estimate_footprint(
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
    is_fold: bool = True,
    feature_metadata: FeatureMetadata | None = None,
    **_: Any,
) -> Footprint:
    from tabpack_core.nn.devices import find_hardware

    settings, task = read_settings(hyperparameters or {}), make_task(problem_type, num_classes)
    hardware = find_hardware(device, num_cpus if isinstance(num_cpus, int) else None, memory)
    if (usable := X.select_dtypes(["number", "bool", "category"])).empty:
        return Footprint(0, 0)
    usable = Features.find(usable, feature_metadata)(usable)
    n_validation = 0 if X_val is None else len(X_val)
    try:
        return forecast_footprint(
            usable, n_validation, task, settings, hardware, time_limit, is_fold
        )
    except MemoryError as error:
        raise NotEnoughMemoryError(str(error)) from error
