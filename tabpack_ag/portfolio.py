"""Adding TabPack to AutoGluon's own sets of models."""

from typing import Any

from autogluon.tabular.configs.hyperparameter_configs import get_hyperparameter_config
from autogluon.tabular.configs.presets_configs import tabular_presets_alias, tabular_presets_dict


def with_tabpack(portfolio: str = "default") -> dict[str, Any]:
    """Return the `hyperparameters` of a preset or a named portfolio, with TabPack added.

    >>> "TABPACK" in with_tabpack("best_quality")
    True
    """
    preset = tabular_presets_dict.get(tabular_presets_alias.get(portfolio, portfolio))
    if preset is not None:
        portfolio = preset.get("hyperparameters", "default")
    # Ahead of the trees, so that it always runs, but on a share of the time.
    share = {"ag_args": {"priority": 95}, "ag_args_fit": {"max_time_limit_ratio": 0.4}}
    return {**get_hyperparameter_config(portfolio), "TABPACK": [share]}
