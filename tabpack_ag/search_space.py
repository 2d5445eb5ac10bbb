"""What tuning varies, in AutoGluon and in TabArena: only what one run cannot vary by itself."""

from itertools import product
from typing import Any

from autogluon.common.space import Categorical, Space

# Each list's first entry leaves the choice to the default.
_CAPACITY: list[dict[str, Any]] = [
    {},
    {"width": 64},
    {"width": 256},
    {"depth": [3, 4]},
    {"depth": [1, 2]},
]
_INPUTS: list[dict[str, Any]] = [
    {},
    {"d_embedding": 0},
    {"sigma": [0.01, 0.2]},
    {"sigma": [0.5, 8.0]},
    {"numeric_transform": "robust", "activation": "silu"},
]
_REGULARISATION: list[dict[str, Any]] = [
    {},
    {"dropout": [0.0, 0.1], "weight_decay": [0.001, 0.05]},
    {"dropout": [0.2, 0.6], "weight_decay": [0.05, 1.0]},
    {"muon_lr": [0.001, 0.01], "adamw_lr": [0.0005, 0.005]},
    {"optimizer": "adamw", "adamw_lr": [0.0005, 0.008]},
]


def search_space() -> dict[str, Space]:
    spaces = [a | b | c for a, b, c in product(_CAPACITY, _INPUTS, _REGULARISATION)]
    return {
        "space": Categorical(*spaces),
        "batch_size": Categorical(None, 64, 128, 256, 512),
        # No greedy rule: its validation score is too good, so tuning would always pick it.
        "max_ensemble_size": Categorical(None, 6, 24),
    }
