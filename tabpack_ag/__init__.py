"""TabPack as an AutoGluon model. Importing this registers the key "TABPACK", but not torch."""

from autogluon.tabular.registry import ag_model_registry

from tabpack_ag.model import TabPackModel
from tabpack_ag.portfolio import with_tabpack
from tabpack_core import __version__

if not ag_model_registry.exists(TabPackModel):
    ag_model_registry.add(TabPackModel)

__all__ = ["TabPackModel", "__version__", "with_tabpack"]
