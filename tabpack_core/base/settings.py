"""The hyperparameters of a fit, checked before any work."""

import difflib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from numbers import Integral
from typing import Any, Self

from tabpack_core.base.members import Choice, Number, Space, check_space, check_value

# Columns of a fitted model's `members_` that are results, so that its rows can be passed back.
_REPORTED = ("member", "step", "weight", "score")
MAX_FOLDS = 100
_COUNT = Number(1, 2**62, step=1)
_KINDS: dict[str, Number | Choice] = {
    "preset": Choice(("auto", "paper")),
    "loss": Choice(("auto", "squared_error", "absolute_error", "poisson", "tweedie")),
    "tweedie_power": Number(1, 3),
    "n_members": Number(1, 10_000, step=1),
    "batch_size": _COUNT,
    "max_steps": _COUNT,
    "selection": Choice(("blend", "online", "offline")),
    "max_ensemble_size": _COUNT,
    "patience": Number(0, 2**62, step=1),
    "ensemble_patience": Number(0, 2**62, step=1),
    "random_state": Number(0, 2**63, step=1),
}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What a user chose. `None` leaves a value to the preset, and the seed to chance."""

    preset: str = "auto"
    loss: str = "auto"
    tweedie_power: float = 1.5
    n_members: int | None = None
    cv: Any = None
    batch_size: int | None = None
    max_steps: int | None = None
    space: Space | None = None
    members: Sequence[Mapping[str, Any]] | None = None
    selection: str | None = None
    max_ensemble_size: int | None = None
    patience: int | None = None
    ensemble_patience: int | None = None
    random_state: int | None = None

    @classmethod
    def parse(cls, hyperparameters: Mapping[str, Any]) -> Self:
        """Return checked settings in plain types, or raise a `ValueError` that names the cause."""
        known = [item.name for item in fields(cls)]
        values = {}
        for name, value in hyperparameters.items():
            if name not in known:
                close = difflib.get_close_matches(str(name), known, n=1)
                hint = f"Did you mean {close[0]!r}?" if close else f"Known: {', '.join(known)}."
                raise ValueError(f"Unknown hyperparameter {name!r}. {hint}")
            if value is not None or name == "preset":
                values[name] = _KINDS[name].check(name, value) if name in _KINDS else value
        if "cv" in values:
            values["cv"] = _check_cv(values["cv"])
        if "space" in values:
            if not isinstance(values["space"], Mapping):
                raise ValueError(f"space must be a dict of ranges, got {values['space']!r}.")
            values["space"] = check_space(values["space"])
        if "members" in values:
            values["members"] = _check_members(values["members"], values.get("n_members"))
        return cls(**values)  # type: ignore[arg-type]


@dataclass(frozen=True)
class TrainingRules:
    """What all members of a fit have in common."""

    newton_schulz_steps: int
    averaging: float = 0.0
    """The share of its steps over which a member's weights are averaged, or 0 for none."""
    starts_at_constant: bool = False
    padded_embedding: int = 0
    """First layers are initialised and scaled as if embeddings were padded to this size."""
    muon_interval: int = 1
    """Muon moves the weights once in so many steps, and that many times as far."""
    dropout_interval: int = 1
    """Masks last so many steps. Each step's rows are new to them all the same."""


def _check_cv(cv: Any) -> Any:
    if isinstance(cv, Integral) and 2 <= int(cv) <= MAX_FOLDS:
        return int(cv)
    if isinstance(cv, str | type) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
        raise ValueError(
            f"cv must be a number of folds from 2 to {MAX_FOLDS}, a scikit-learn splitter, or a "
            f"list of (training, validation) positions, got {cv!r}."
        )
    return cv


def _check_members(members: Any, n_members: Any) -> list[dict[str, Any]]:
    is_list = isinstance(members, list | tuple) and len(members) > 0
    if not is_list or not all(isinstance(member, Mapping) for member in members):
        raise ValueError(f"members must be a non-empty list of dicts, got {members!r}.")
    if n_members not in (None, len(members)):
        raise ValueError(f"n_members is {n_members}, but members lists {len(members)}.")
    return [
        {name: check_value(name, value) for name, value in member.items() if name not in _REPORTED}
        for member in members
    ]


def check_time_limit(value: Any) -> float | None:
    if value is None or value == float("inf"):
        return None
    if isinstance(value, bool) or not hasattr(value, "__float__") or not value > 0:
        raise ValueError(f"time_limit must be a positive number of seconds or None, got {value!r}.")
    return float(value)


def check_n_jobs(value: Any) -> int | None:
    if value is not None and (not isinstance(value, Integral) or value == 0):
        raise ValueError(f"n_jobs must be a non-zero integer or None, got {value!r}.")
    return None if value is None else int(value)
