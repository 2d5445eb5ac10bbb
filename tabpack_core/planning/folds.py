"""How many folds a table and a budget afford."""

import math
from dataclasses import replace
from statistics import fmean

import numpy as np

from tabpack_core.base.deadline import allowance
from tabpack_core.base.resources import Hardware
from tabpack_core.base.settings import Settings
from tabpack_core.planning.costs import (
    SECONDS_PER_SCORED_VALUE,
    SECONDS_PER_STATISTIC_CELL,
    count_parameters,
)
from tabpack_core.planning.plan import GROUP_PARAMETERS, Sizing
from tabpack_core.planning.presets import PRESETS, Problem

# Folds, the fewest members that make them worth it, and the most rows on which they are.
_CHOICES = [(10, 24, 10_000), (5, 6, 100_000)]
_FEWEST = 3
# Folds are counted for members of the usual size, or more time could buy wider ones instead.
_USUAL_CAPACITY = 10.0


def statistics_seconds(n_categories: int, n_folds: int | None, needs_all: bool) -> float:
    """Return what a row's target statistics may take, in folds that no budget makes fewer."""
    return SECONDS_PER_STATISTIC_CELL * n_categories * (n_folds or _FEWEST * needs_all)


def plan_folds(
    settings: Settings,
    problem: Problem,
    hardware: Hardware,
    limit: float | None,
    needs_all: bool,
    n_bag_values: int = 0,
) -> int:
    """Return the number of folds, or 1 for a holdout, unless the caller `needs_all` rows held."""
    if isinstance(count := getattr(settings.cv, "n_splits", settings.cv), int):
        return count
    preset, rng = PRESETS[settings.preset], np.random.default_rng(0)
    chosen = len(settings.members or ()) or settings.n_members or preset.n_members
    # A network needs more steps on more rows, but far from in proportion.
    steps = min(10 * math.sqrt(problem.n_rows) + 100, settings.max_steps or math.inf)
    # Users who size a fit themselves want it no larger than usual.
    choices = _CHOICES[1:] if chosen or settings.max_steps else _CHOICES
    for n_folds, members, most_rows in choices if preset.has_folds or needs_all else ():
        n_rows = math.ceil(problem.n_rows * (1 - 1 / n_folds))
        sizing = Sizing(
            settings,
            replace(problem, n_rows=n_rows, n_folds=n_folds),
            hardware,
            limit,
            _USUAL_CAPACITY,
        )
        sample, members = sizing.listed(rng) or sizing.draw(8, rng), chosen or members
        work = n_folds * members * steps * sizing.step_seconds(sample)
        size = n_folds * fmean(count_parameters(member, problem.layout) for member in sample)
        is_small = (
            problem.n_rows <= most_rows and size * (chosen or members / 2) <= GROUP_PARAMETERS
        )
        scoring = n_folds * n_bag_values * SECONDS_PER_SCORED_VALUE
        if is_small and work <= sizing.work and scoring <= allowance("encoding", limit):
            return n_folds
    return _FEWEST if needs_all else 1
