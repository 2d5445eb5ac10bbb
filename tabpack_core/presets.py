"""The two presets: the paper's recipe, and the default that sizes itself to the job."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from tabpack_core.optimizers import FIVE_STEPS, THREE_STEPS
from tabpack_core.schedule import Patience
from tabpack_core.table import Layout
from tabpack_core.trainer import Recipe


@dataclass(frozen=True)
class Job:
    """The size of a fit. `work` is its budget in core-seconds at full bfloat16 speed."""

    layout: Layout
    n_rows: int
    is_regression: bool
    work: float


class Preset(ABC):
    """The defaults behind `Settings`."""

    recipe: Recipe
    transforms: tuple[str, ...]
    selection: str
    max_ensemble_size: int
    is_adaptive: bool
    """Whether inputs are enriched, and members are stratified, raced and counted by the budget."""

    @abstractmethod
    def space(self, job: Job, has_embeddings: bool) -> dict[str, Any]:
        """Return the members' ranges."""

    @abstractmethod
    def batch_size(self, job: Job) -> int: ...

    @abstractmethod
    def patiences(self, epoch: int) -> tuple[Patience, Patience]:
        """Return a member's and the ensemble's patience, given the steps in an epoch."""


class Paper(Preset):
    """Sections 3.7 and F.3 of the paper, with the details of its published runs."""

    recipe = Recipe(FIVE_STEPS, padded_embedding=32)
    transforms = ("noisy_quantile",)
    selection = "online"
    max_ensemble_size = 32
    is_adaptive = False

    def space(self, job: Job, has_embeddings: bool) -> dict[str, Any]:
        return {
            "depth": (1, 3 if has_embeddings else 4),
            "width": 384,
            "dropout": (0, 0.5),
            "d_embedding": (8, 32),
            "sigma": (0.01, 10),
            "muon_lr": (1e-3, 0.1),
            "adamw_lr": (1e-4, 5e-3),
            "weight_decay": (1e-3, 1),
        }

    def batch_size(self, job: Job) -> int:
        return 256 if job.n_rows < 30_000 else 512 if job.n_rows < 108_000 else 1024

    def patiences(self, epoch: int) -> tuple[Patience, Patience]:
        return Patience(16 * epoch), Patience(32 * epoch)


class Auto(Preset):
    """Small members, raced against the budget."""

    recipe = Recipe(THREE_STEPS, averaging=0.15, starts_at_constant=True)
    transforms = ("quantile", "robust")
    selection = "blend"
    max_ensemble_size = 12
    is_adaptive = True

    def space(self, job: Job, has_embeddings: bool) -> dict[str, Any]:
        room = 500 / max(job.layout.n_numeric, 1)
        is_regression = job.is_regression
        return {
            "depth": (1, 3),
            "width": 128,
            "dropout": (0, 0.15 if is_regression else 0.4),
            "numeric_transform": ["quantile", "quantile", "robust"],
            "d_embedding": min(8, 4 * math.floor(room / 4)),
            "sigma": (0.02, 2),
            "d_level": {"choices": [0, 4]},
            "gates": ["closed", "closed", "open"],
            "muon_lr": (4e-3, 0.06),
            "adamw_lr": (1.5e-3, 0.025),
            "weight_decay": (2e-3, 0.2) if is_regression else (0.01, 1),
        }

    def batch_size(self, job: Job) -> int:
        return 128 if job.n_rows < 4000 else 256 if job.n_rows < 15_000 else 512

    def patiences(self, epoch: int) -> tuple[Patience, Patience]:
        return Patience(60, 0.7, 1e-3), Patience(100, 1.0, 5e-4)


PRESETS: dict[str, Preset] = {"auto": Auto(), "paper": Paper()}
