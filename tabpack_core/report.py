"""The record of a fit: small, plain, and free of weights and rows."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd


@dataclass
class Report:
    """Scores are on the validation rows, in the units of `metric`."""

    metric: str = ""
    space: dict[str, Any] = field(default_factory=dict)
    """The ranges that members were drawn from: `(low, high)` tuples, or lists of choices."""
    selected: list[dict[str, Any]] = field(default_factory=list)
    rounds: list[tuple[float, int, int, float]] = field(default_factory=list)
    evaluations: list[tuple[float, int, int, float]] = field(default_factory=list)

    @property
    def members(self) -> pd.DataFrame:
        """One row for each selected checkpoint: member, step, weight, score, hyperparameters."""
        return pd.DataFrame(self.selected)

    @property
    def history(self) -> pd.DataFrame:
        """One row for each evaluation of the ensemble."""
        return pd.DataFrame(self.rounds, columns=["time", "step", "running", "score"])

    @property
    def member_history(self) -> pd.DataFrame:
        """One row for each evaluation of each member."""
        return pd.DataFrame(self.evaluations, columns=["time", "step", "member", "score"])
