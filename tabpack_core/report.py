"""The record of a fit: small, plain, and free of weights and rows."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd


@dataclass
class Report:
    """The record of a fit. Scores are on the validation rows, in the units of `metric`.

    Attributes
    ----------
    metric : str
        The name of the scores.
    space : dict
        The ranges that members were drawn from: `(low, high)` tuples, or lists of choices.
    selected, rounds, evaluations : list
        The rows of `members`, `history` and `member_history`.
    score : float or None
        The final ensemble's. On few rows it is cross-fitted, unlike those of the rounds.
    """

    metric: str = ""
    space: dict[str, Any] = field(default_factory=dict)
    selected: list[dict[str, Any]] = field(default_factory=list)
    rounds: list[tuple[float, int, int, float]] = field(default_factory=list)
    evaluations: list[tuple[float, int, int, float]] = field(default_factory=list)
    score: float | None = None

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
