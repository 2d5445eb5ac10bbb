"""TabPack's default and random configs, and its entry in TabArena's model registry."""

import copy
from functools import partial
from typing import Any

from autogluon.core.searcher.local_random_searcher import LocalRandomSearcher
from tabarena.models import MethodMetadata, ModelInfo, register_model_info
from tabarena.models.utils import convert_numpy_dtypes
from tabarena.utils.config_utils import CustomAGConfigGenerator

from tabpack_ag import TabPackModel
from tabpack_ag.search_space import search_space


def sample_configs(n: int) -> list[dict[str, Any]]:
    """The first `n` of one fixed sequence of distinct configs, in plain Python types."""
    searcher = LocalRandomSearcher(search_space=search_space(), random_seed=0)
    searcher.get_config()  # The default comes first, and TabArena runs that one anyway.
    # Without the copy, configs share their nested values and YAML writes those as aliases.
    return [convert_numpy_dtypes(copy.deepcopy(searcher.get_config())) for _ in range(n)]


def config_generator(pinned: dict[str, Any]) -> CustomAGConfigGenerator:
    """TabPack's configs, with `pinned` overriding the default and every random one."""
    return CustomAGConfigGenerator(
        model_cls=TabPackModel,
        search_space_func=partial(_random_configs, pinned),
        manual_configs=[_separate_fits(pinned)],
    )


def _random_configs(pinned: dict[str, Any], n: int) -> list[dict[str, Any]]:
    return [_separate_fits(config | pinned) for config in sample_configs(n)]


def _separate_fits(config: dict[str, Any]) -> dict[str, Any]:
    """TabArena's rules for a model ask for one independent fit in each fold."""
    return config | {
        "ag_args_ensemble": config.get("ag_args_ensemble", {}) | {"use_child_oof": False}
    }


class OneFitModel(TabPackModel):
    """AutoGluon's default bag of TabPack, under a key of its own. To TabArena it is a system."""

    ag_key, ag_name = "TABPACK-ONE-FIT", "TabPackOneFit"


gen_tabpack = config_generator({})

# TabArena's own wrapper, TA-TABPACK, also calls its method "TabPack". Where it is installed it
# keeps that name, and this entry answers to its display name.
tabpack_info = ModelInfo(
    model_cls=TabPackModel,
    search_space=gen_tabpack,
    method_metadata=MethodMetadata.config(
        method="TabPack",
        display_name="TabPack-AG",
        suite="tabpack-autogluon",
        ag_key=TabPackModel.ag_key,
        config_default="TabPack_c1_default_BAG_L1",
        is_bag=True,
        compute="cpu",
        reference_url="https://arxiv.org/abs/2607.05380",
    ),
)
register_model_info(tabpack_info)
