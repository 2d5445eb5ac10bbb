"""TabPack: many MLPs trained as one packed model, with an ensemble selected as they train."""

from tabpack_core.ensemble import Ensemble
from tabpack_core.estimators import TabPackClassifier, TabPackRegressor

__version__ = "0.2.0"
__all__ = ["Ensemble", "TabPackClassifier", "TabPackRegressor"]
