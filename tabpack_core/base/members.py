"""A member's hyperparameters, and their legal values and ranges."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any

MAX_CONTRASTS = 96
Space = Mapping[str, Any]
"""Hyperparameter name to a fixed value, a `(low, high)` range or `{"choices": [...]}`."""


@dataclass(frozen=True)
class Number:
    """The legal values of a numeric hyperparameter, and how a range of them is sampled."""

    low: float
    high: float
    step: int | None = None
    log: bool = False
    half_zero: bool = False

    def check(self, name: str, value: Any) -> float:
        kind, noun = (Integral, "an integer") if self.step else (Real, "a number")
        valid = isinstance(value, kind) and not isinstance(value, bool)
        if not (valid and self.low <= value <= self.high):
            raise ValueError(
                f"{name} must be {noun} from {self.low:g} to {self.high:g}, got {value!r}."
            )
        return int(value) if self.step else float(value)

    def draw(self, low: float, high: float, position: float) -> float:
        if self.step:
            return low + self.step * int(position * ((high - low) // self.step + 1))
        if low == 0 and (self.half_zero or self.log):
            # Zero has no logarithm, so it gets its own half of the draws.
            if position < 0.5:
                return 0.0
            position = 2 * position - 1
            low = high / 1000 if self.log else 0.0
        if self.log:
            return low * math.exp(position * math.log(high / low)) if high else 0.0
        return low + position * (high - low)


@dataclass(frozen=True)
class Choice:
    """The legal values of a hyperparameter that is picked by name."""

    options: tuple[str, ...]

    def check(self, name: str, value: Any) -> str:
        if not isinstance(value, str) or value not in self.options:
            raise ValueError(f"{name} must be one of {list(self.options)}, got {value!r}.")
        return str(value)


def _hyperparameter(default: Any, kind: Number | Choice) -> Any:
    return field(default=default, metadata={"kind": kind})


@dataclass(frozen=True, kw_only=True)
class Member:
    """One MLP and its optimizer. A field added here can be sampled, listed, saved and plotted."""

    depth: int = _hyperparameter(2, Number(1, 32, step=1))
    width: int = _hyperparameter(384, Number(1, 8192, step=32))
    activation: str = _hyperparameter("relu", Choice(("relu", "silu")))
    dropout: float = _hyperparameter(0.0, Number(0, 0.95, half_zero=True))
    numeric_transform: str = _hyperparameter(
        "quantile", Choice(("quantile", "noisy_quantile", "robust", "standard", "none"))
    )
    d_embedding: int = _hyperparameter(16, Number(0, 512, step=4))
    sigma: float = _hyperparameter(0.1, Number(0, 1e4, log=True))
    sharpness: float = _hyperparameter(0.0, Number(0, 1e4, log=True))
    contrasts: int = _hyperparameter(0, Number(0, MAX_CONTRASTS, step=16))
    d_level: int = _hyperparameter(0, Number(0, 128, step=4))
    gates: str = _hyperparameter("embedded", Choice(("embedded", "closed", "open")))
    smoothing: float = _hyperparameter(0.0, Number(0, 0.9, half_zero=True))
    optimizer: str = _hyperparameter("muon", Choice(("muon", "adamw")))
    muon_lr: float = _hyperparameter(0.01, Number(0, math.inf, log=True))
    adamw_lr: float = _hyperparameter(0.001, Number(0, math.inf, log=True))
    weight_decay: float = _hyperparameter(0.01, Number(0, math.inf, log=True))
    seed: int = 0
    holds: bool = False
    """Whether it takes a later row for one of the last training day, or else of no known day."""


KINDS = ("sharpness", "contrasts")
"""These are zero in a plain MLP, and in a listed member that does not name them."""
HYPERPARAMETERS: dict[str, Number | Choice] = {
    item.name: item.metadata["kind"] for item in fields(Member) if item.metadata
}


def check_value(name: str, value: Any) -> Any:
    """Return a member's hyperparameter as a plain Python value, or say what is wrong with it."""
    if name not in HYPERPARAMETERS:
        raise ValueError(
            f"Unknown member hyperparameter {name!r}. Known: {', '.join(HYPERPARAMETERS)}."
        )
    return HYPERPARAMETERS[name].check(name, value)


def check_space(space: Space) -> dict[str, Any]:
    """Return `space` with every entry as a `(low, high)` tuple or a list of choices."""
    checked: dict[str, Any] = {}
    for name, entry in space.items():
        is_range = isinstance(entry, list | tuple) and isinstance(HYPERPARAMETERS.get(name), Number)
        if isinstance(entry, Mapping) and list(entry) == ["choices"]:
            entry = entry["choices"]
        entries = entry if isinstance(entry, list | tuple) else [entry]
        values = [check_value(name, value) for value in entries]
        if not values or (is_range and (len(values) != 2 or values[0] > values[1])):
            raise ValueError(
                f'space[{name!r}] must be a value, (low, high) or {{"choices": [...]}}, '
                f"got {entry!r}."
            )
        checked[name] = tuple(values) if is_range else values
    return checked
