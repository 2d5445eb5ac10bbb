"""The two presets: the paper's recipe, and the default that sizes itself to the job."""

import json
from abc import ABC, abstractmethod
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

from tabpack_core.optimizers import FIVE_STEPS, THREE_STEPS
from tabpack_core.schedule import Patience
from tabpack_core.table import Layout
from tabpack_core.trainer import Recipe

# Written by benchmarks/member_order.py.
_OPENERS = json.loads(files("tabpack_core").joinpath("openers.json").read_text())
# On fewer rows, noise limits a member more than its capacity does.
_FEW_ROWS = 3000


@dataclass(frozen=True)
class Job:
    """The size of a fit."""

    layout: Layout
    n_rows: int
    n_validation: int
    is_regression: bool


class Preset(ABC):
    """The defaults behind `Settings`."""

    recipe: Recipe
    transforms: tuple[str, ...]
    selection: str
    max_ensemble_size: int
    is_adaptive: bool
    """Whether inputs are enriched, and members raced and counted by the budget."""

    @abstractmethod
    def space(self, job: Job, work: float, has_embeddings: bool) -> dict[str, Any]:
        """Return the members' ranges, given a budget in core-seconds at bfloat16 speed."""

    def openers(self, job: Job) -> list[dict[str, Any]]:
        """Return hyperparameters for the first members, the most useful first."""
        return []

    @abstractmethod
    def batch_size(self, job: Job) -> int: ...

    @abstractmethod
    def patiences(self, job: Job, epoch: int) -> tuple[Patience, Patience]:
        """Return a member's and the ensemble's patience, given the steps in an epoch."""


class Paper(Preset):
    """Sections 3.7 and F.3 of the paper, with the details of its published runs."""

    recipe = Recipe(FIVE_STEPS, padded_embedding=32)
    transforms = ("noisy_quantile",)
    selection = "online"
    max_ensemble_size = 32
    is_adaptive = False

    def space(self, job: Job, work: float, has_embeddings: bool) -> dict[str, Any]:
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

    def patiences(self, job: Job, epoch: int) -> tuple[Patience, Patience]:
        return Patience(16 * epoch), Patience(32 * epoch)


class Auto(Preset):
    """Small members, raced against the budget."""

    recipe = Recipe(THREE_STEPS, averaging=0.15, starts_at_constant=True)
    transforms = ("quantile", "robust")
    selection = "blend"
    max_ensemble_size = 12
    is_adaptive = True

    def space(self, job: Job, work: float, has_embeddings: bool) -> dict[str, Any]:
        widths = [64] if work < 1.5 else [128]
        if work >= 20 and job.n_rows >= _FEW_ROWS:
            widths = [128, 128, 256] if work < 300 else [128, 256, 384]
        # Embeddings shrink as columns grow many, so that the first layer stays affordable.
        d_embedding = min(8, (500 if work < 20 else 1000) // max(job.layout.n_numeric, 1))
        return {
            "depth": (1, 3),
            "width": {"choices": widths},
            "dropout": (0, 0.15 if job.is_regression else 0.4),
            "numeric_transform": ["quantile", "quantile", "robust"],
            "d_embedding": d_embedding if d_embedding > 1 else 0,
            "sigma": (0.02, 10),
            "d_level": {"choices": [0, 4]},
            "gates": ["closed", "closed", "open"],
            "smoothing": (0, 0.12) if job.n_rows < _FEW_ROWS else 0,
            "muon_lr": (4e-3, 0.06),
            "adamw_lr": (1.5e-3, 0.025),
            "weight_decay": (2e-3, 0.2) if job.is_regression else (0.01, 1),
        }

    def openers(self, job: Job) -> list[dict[str, Any]]:
        ordered = list(_OPENERS["regression" if job.is_regression else "classification"])
        if job.n_rows >= _FEW_ROWS:
            return ordered
        # Muon learns weak directions as fast as strong ones, and on few rows those are noise.
        twins = [own | {"optimizer": "adamw", "adamw_lr": own["adamw_lr"] / 3} for own in ordered]
        return [*ordered[:4], *twins[:2], *ordered[4:], *twins[2:4]]

    def batch_size(self, job: Job) -> int:
        return 128 if job.n_rows < 4000 else 256 if job.n_rows < 15_000 else 512

    def patiences(self, job: Job, epoch: int) -> tuple[Patience, Patience]:
        # A gain below one row's worth of the validation loss is luck, and luck never runs out.
        tolerance = max(5e-4, 1 / job.n_validation)
        return Patience(60, 0.7, 1e-3), Patience(100, 1.0, tolerance)


PRESETS: dict[str, Preset] = {"auto": Auto(), "paper": Paper()}
