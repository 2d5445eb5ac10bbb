"""Adding TabPack to AutoGluon's own sets of models."""

from collections.abc import Sequence
from typing import Any

from autogluon.tabular.configs.hyperparameter_configs import get_hyperparameter_config
from autogluon.tabular.configs.presets_configs import tabular_presets_alias, tabular_presets_dict


def with_tabpack(portfolio: str | Sequence[str | dict[str, Any]] = "default") -> dict[str, Any]:
    """Return the `hyperparameters` of AutoGluon's presets or portfolio, with TabPack added.

    Parameters
    ----------
    portfolio : str or list
        The name of a preset or of a portfolio, or a list of presets. As in AutoGluon, the last
        preset that names a portfolio decides.

    Returns
    -------
    dict
        What `TabularPredictor.fit` takes as `hyperparameters`.

    Examples
    --------
    >>> "TABPACK" in with_tabpack("best_quality")
    True
    """
    chosen: Any = "default"
    for item in [portfolio] if isinstance(portfolio, str | dict) else portfolio:
        if isinstance(item, str):
            name = tabular_presets_alias.get(item, item)
            item = tabular_presets_dict.get(name, {"hyperparameters": name})
        chosen = item.get("hyperparameters", chosen)
    models = get_hyperparameter_config(chosen) if isinstance(chosen, str) else chosen
    # Ahead of the trees, so that it always runs, but on a share of the time.
    share = {"ag_args": {"priority": 95}, "ag_args_fit": {"max_time_limit_ratio": 0.4}}
    return {**models, "TABPACK": [share]}
