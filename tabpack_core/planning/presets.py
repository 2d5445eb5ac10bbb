"""The two presets: the paper's recipe, and the default that sizes itself to the problem."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

from tabpack_core.base.members import MAX_CONTRASTS
from tabpack_core.base.settings import TrainingRules
from tabpack_core.base.table import Layout
from tabpack_core.data.encoding import EncodingRules
from tabpack_core.planning.schedule import Patience, Schedule

# Written by benchmarks/member_order.py.
_FIRST = json.loads(files("tabpack_core.planning").joinpath("first_members.json").read_text())
# On fewer rows, noise limits a member more than its capacity does.
_FEW_ROWS = 3000
_MAX_EPOCHS = 500


@dataclass(frozen=True)
class Problem:
    """The size of a fit. Each fold trains on `n_rows`, and together they predict `n_validation`."""

    layout: Layout
    n_rows: int
    n_validation: int
    is_regression: bool
    n_folds: int = 1


@dataclass(frozen=True, kw_only=True)
class Preset:
    """The defaults behind `Settings`."""

    encoding: EncodingRules
    transforms: tuple[str, ...]
    contrasts: int
    """The most that a member of its own has."""
    rules: TrainingRules
    follows_metric: bool
    """Whether a metric that needs the median, or positive values, changes the loss."""
    has_intervals: bool
    has_folds: bool
    """Whether a fit without validation rows may use folds, and refits its picks on all rows."""
    n_members: int | None
    """`None` leaves it to the budget."""
    space: Callable[[Problem, float, bool], dict[str, Any]]
    """The ranges, given core-seconds at bfloat16 speed, and whether members have embeddings."""
    first_members: Callable[[Problem], list[dict[str, Any]]]
    batch_sizes: dict[int, int]
    """From each number of rows on."""
    schedule: Callable[[Problem, int], Schedule]
    """Given the batch size."""
    max_validation_rows: float
    bounds_work: bool
    """Whether a fit with no time limit ends after a modelled amount of work."""
    selection: str
    max_ensemble_size: int


def _paper_space(problem: Problem, work: float, has_embeddings: bool) -> dict[str, Any]:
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


def _paper_schedule(problem: Problem, batch_size: int) -> Schedule:
    epoch = math.ceil(problem.n_rows / batch_size)
    return Schedule(epoch, 0, math.inf, Patience(16 * epoch), Patience(32 * epoch), None)


def _auto_space(problem: Problem, work: float, has_embeddings: bool) -> dict[str, Any]:
    widths = [64] if work < 1.5 else [128]
    if work >= 20 and problem.n_rows >= _FEW_ROWS:
        widths = [128, 128, 256] if work < 300 else [128, 256, 384]
    # Embeddings shrink as columns grow many, so that the first layer stays affordable.
    d_embedding = min(8, (500 if work < 20 else 1000) // max(problem.layout.n_numeric, 1))
    return {
        "depth": (1, 3),
        "width": {"choices": widths},
        "dropout": (0, 0.15 if problem.is_regression else 0.4),
        "numeric_transform": ["quantile", "quantile", "robust", "standard"],
        "d_embedding": d_embedding if d_embedding > 1 else 0,
        "sigma": (0.02, 4),
        "sharpness": {"choices": [0, 0, 0, 2, 5, 16]},
        "contrasts": {"choices": [0, MAX_CONTRASTS]},
        "d_level": {"choices": [0, 4]},
        "gates": ["closed", "closed", "open"],
        "smoothing": (0, 0.12) if problem.n_rows < _FEW_ROWS else 0,
        "muon_lr": (4e-3, 0.06),
        "adamw_lr": (2.5e-3, 0.028),
        "weight_decay": (0.01, 0.4) if problem.is_regression else (0.025, 1),
    }


def _auto_first_members(problem: Problem) -> list[dict[str, Any]]:
    ordered = list(_FIRST["regression" if problem.is_regression else "classification"])
    if problem.n_rows >= _FEW_ROWS:
        return ordered
    # Muon learns weak directions as fast as strong ones, and on few rows those are noise.
    twins = [own | {"optimizer": "adamw", "adamw_lr": own["adamw_lr"] / 3} for own in ordered]
    return [*ordered[:4], *twins[:2], *ordered[4:], *twins[2:4]]


def _auto_schedule(problem: Problem, batch_size: int) -> Schedule:
    return Schedule(
        # A validation row costs a fifth of a training row, so this holds evaluation to a tenth.
        interval=max(12, 2 * problem.n_validation // (problem.n_folds * batch_size)),
        growth=0.25,
        max_steps=_MAX_EPOCHS * (math.ceil(problem.n_rows / batch_size) + 1),
        member_patience=Patience(60, 0.7, 1e-3),
        # A gain below one row's worth of the validation loss is luck, and luck never runs out.
        ensemble_patience=Patience(100, 1.0, max(5e-4, 1 / problem.n_validation)),
        finalists=4,
    )


PRESETS = {
    "auto": Preset(
        encoding=EncodingRules(
            32,
            max_levels=None,
            flags_missing=True,
            finds_copies=True,
            finds_levels=True,
            derives=True,
        ),
        transforms=("quantile", "robust", "standard"),
        contrasts=MAX_CONTRASTS,
        rules=TrainingRules(
            newton_schulz_steps=3,
            averaging=0.15,
            starts_at_constant=True,
            muon_interval=2,
            dropout_interval=4,
        ),
        follows_metric=True,
        has_intervals=True,
        has_folds=True,
        n_members=None,
        space=_auto_space,
        first_members=_auto_first_members,
        batch_sizes={0: 128, 4000: 256, 15_000: 512},
        schedule=_auto_schedule,
        max_validation_rows=50_000,
        bounds_work=True,
        selection="blend",
        max_ensemble_size=12,
    ),
    # Sections 3.7 and F.3 of the paper, with the details of its published runs.
    "paper": Preset(
        encoding=EncodingRules(
            4096,
            max_levels=4096,
            flags_missing=False,
            finds_copies=False,
            finds_levels=False,
            derives=False,
        ),
        transforms=("noisy_quantile",),
        contrasts=0,
        rules=TrainingRules(newton_schulz_steps=5, padded_embedding=32),
        follows_metric=False,
        has_intervals=False,
        has_folds=False,
        n_members=64,
        space=_paper_space,
        first_members=lambda problem: [],
        batch_sizes={0: 256, 30_000: 512, 108_000: 1024},
        schedule=_paper_schedule,
        max_validation_rows=math.inf,
        bounds_work=False,
        selection="online",
        max_ensemble_size=32,
    ),
}
