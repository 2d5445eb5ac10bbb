"""What tuning varies, in AutoGluon and in TabArena: only what one run cannot vary by itself."""

from itertools import product
from typing import Any

from autogluon.common.space import Categorical, Space

# Each list's first entry leaves the choice to the default. A config is mostly a specialist in one
# kind of input, so that configs err differently and their ensemble gains.
_PLAIN = {"sharpness": 0, "contrasts": 0}
_INPUTS: list[dict[str, Any]] = [
    {},
    {"contrasts": 96, "sharpness": 0, "sigma": [0.02, 0.5]},
    {"contrasts": 96, "d_embedding": 0, "numeric_transform": "robust"},
    {"contrasts": 96, "sharpness": [1.5, 8.0]},
    {"contrasts": 0, "sharpness": [2.0, 10.0], "d_embedding": 16},
    {"contrasts": 0, "sharpness": [10.0, 60.0], "d_embedding": 16, "gates": "closed"},
    _PLAIN | {"sigma": [0.5, 8.0]},
    _PLAIN | {"d_embedding": 0, "numeric_transform": "standard", "activation": "silu"},
]
_CAPACITY: list[dict[str, Any]] = [
    {},
    {"width": 64},
    {"width": 256},
    {"depth": [3, 4]},
    {"depth": 1},
]
_REGULARISATION: list[dict[str, Any]] = [
    {},
    {"dropout": [0.0, 0.05], "weight_decay": [0.005, 0.1]},
    {"dropout": [0.1, 0.5], "weight_decay": [0.1, 1.0]},
    {"optimizer": "adamw", "adamw_lr": [0.001, 0.01]},
]


def search_space() -> dict[str, Space]:
    spaces = [a | b | c for a, b, c in product(_CAPACITY, _INPUTS, _REGULARISATION)]
    return {
        "space": Categorical(*spaces),
        "batch_size": Categorical(None, 64, 128, 256, 512),
        # No greedy rule: its validation score is too good, so tuning would always pick it.
        "max_ensemble_size": Categorical(None, 6, 24),
    }
