"""One fit from checked rows to an ensemble: split, encode, plan, train, select and refit."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from tabpack_core.base.deadline import Deadline
from tabpack_core.base.network import share_weight
from tabpack_core.base.resources import Hardware
from tabpack_core.base.settings import Settings
from tabpack_core.base.targets import Task
from tabpack_core.base.threads import ParallelMap
from tabpack_core.data.columns import Column
from tabpack_core.data.encoding import TrainingColumns
from tabpack_core.data.inputs import check_limits
from tabpack_core.data.kinds import find_columns
from tabpack_core.data.rows import Rows
from tabpack_core.ensemble import Ensemble
from tabpack_core.fitting import future
from tabpack_core.fitting import splits as splitting
from tabpack_core.fitting.encoded import EncodedRows
from tabpack_core.fitting.group import MemberGroup
from tabpack_core.fitting.refit import list_networks, retrain
from tabpack_core.fitting.result import FitResult, Recipe, describe_pick
from tabpack_core.fitting.run import Run
from tabpack_core.fitting.splits import Split
from tabpack_core.fitting.validation import Selector, Validation
from tabpack_core.nn.devices import training_pool
from tabpack_core.nn.trainer import TrainingData
from tabpack_core.planning.folds import plan_folds, statistics_seconds
from tabpack_core.planning.plan import (
    make_plan,
    plan_encoding,
    plan_refit,
    plan_rows,
    plan_transforms,
)
from tabpack_core.planning.presets import PRESETS, Problem
from tabpack_core.report import Report
from tabpack_core.selection.metrics import Metric


class _Sample(NamedTuple):
    """The rows that a fit can afford. Without folds, the `extra` ones alone validate."""

    rows: Rows
    extra: Rows | None
    kinds: list[Column]
    has_folds: bool
    listed: list[Split] | None
    """The user's own folds."""
    most_held: float
    kept_share: float


@dataclass(frozen=True)
class Learner:
    """`on_round` gets each result so far, which is what an interrupted fit leaves."""

    settings: Settings
    task: Task
    names: list[str] | None
    hardware: Hardware
    deadline: Deadline
    metric: Metric | None = None
    on_round: Callable[[FitResult], None] = lambda result: None
    is_scored: bool = False
    """Whether the caller will score the fit, within its limit: on the rows that it gives for
    validation or, with none, on an out-of-fold prediction of every training row.
    """

    def fit(self, rows: Rows, given: Rows | None = None, *, decides: bool = True) -> FitResult:
        """Select on folds of `rows` or, with `decides`, on the `given` validation rows alone."""
        check_limits(rows.X.shape[1], len(self.task.classes or ()))
        rng = np.random.default_rng(self.settings.random_state)
        needs_all = self.is_scored and given is None
        sample = self._sample(rows, given, decides, needs_all, rng)
        with training_pool(self.hardware, self.deadline.cancel) as parallel:
            columns = self._read(sample.rows, sample.kinds, plan_transforms(self.settings), rng)
            units = splitting.find_units(sample.rows, columns.copies)
            splits = self._split(sample, columns, units, needs_all, rng)
            encoded = self._encode(columns, sample.rows, sample.extra, units, splits, parallel)
            run = self._plan(sample, encoded, splits, rng, parallel)
            if self.is_scored:
                n_held = len(run.validation.deciding.rows)
                run.to_predict = (given or rows).X
                run.n_predicted = len(run.to_predict) - (0 if given else n_held)
            run.train(self.on_round, rng)
            self._check_trained(run.validation.pool.ensemble)
            result = run.finish(rng).rounded_()
            if not run.validates_later_rows():
                result = future.choose_holds(result, columns, sample.rows, self.deadline)
            if given is None and not sample.has_folds:
                return replace(result, out_of_fold=result.cross_fitted, cross_fitted=None)
            return run.complete(result, sample.rows, splits) if needs_all else result

    def _sample(
        self,
        rows: Rows,
        given: Rows | None,
        decides: bool,
        needs_all: bool,
        rng: np.random.Generator,
    ) -> _Sample:
        settings, cv, listed = self.settings, self.settings.cv, None
        has_folds = PRESETS[settings.preset].has_folds or cv is not None or needs_all
        has_folds = has_folds and not (given and decides)
        if has_folds and cv is not None and not isinstance(cv, int):
            listed = splitting.run_splitter(cv, rows)
            if needs_all:
                splitting.check_holds_all(listed, rows)
        kinds, seconds = find_columns(rows.X, rows.index, self.deadline)
        if has_folds:
            n_categories = sum(column.kind == "category" for column in kinds)
            seconds += statistics_seconds(n_categories, len(listed) if listed else cv, needs_all)
        sizes = len(kinds), self.task.n_scored
        most, most_held = plan_rows(settings, self.hardware, self.deadline.limit, *sizes, seconds)
        if given is None and not has_folds:  # Held rows then have no part in the encoding either.
            split = splitting.hold_out(rows, splitting.find_units(rows, None), most_held, rng)
            rows, given = rows.take(split.train), rows.take(split.held)
        kept_share, rows = min(most / len(rows), 1), rows.at_most(most, rng)
        extra = given and given.at_most(most_held, rng)
        return _Sample(rows, extra, kinds, has_folds, listed, most_held, kept_share)

    def _split(
        self,
        sample: _Sample,
        columns: TrainingColumns,
        units: np.ndarray | None,
        needs_all: bool,
        rng: np.random.Generator,
    ) -> list[Split]:
        rows, most = sample.rows, sample.most_held
        if not sample.has_folds:
            return [Split(np.arange(len(rows)), np.arange(0))]
        if sample.listed is not None:
            return splitting.restrict(sample.listed, rows)
        problem = Problem(columns.least_layout(self.task), len(rows), 0, self.task.classes is None)
        how = self.hardware, self.deadline.limit, needs_all, columns.n_bag_values
        n_folds = plan_folds(self.settings, problem, *how)
        if n_folds > 1:
            return splitting.deal(rows, units, n_folds, rng)
        if sample.extra:  # Those have already cost the members some training rows.
            most = min(most, max(len(sample.extra), 2500))
        return [splitting.hold_out(rows, units, most, rng)]

    def _plan(
        self,
        sample: _Sample,
        encoded: EncodedRows,
        splits: list[Split],
        rng: np.random.Generator,
        parallel: ParallelMap,
    ) -> Run:
        task, layout, deadline = encoded.task, encoded.layout, self.deadline
        held, sets = splitting.choose_held(sample.rows, sample.extra, splits, sample.most_held, rng)
        sizes, n_held = [len(split.train) for split in splits], sum(map(len, held))
        problem = Problem(layout, round(np.mean(sizes)), n_held, task.classes is None, len(splits))
        plan = make_plan(self.settings, problem, self.hardware, deadline.limit, rng)
        if any(future.are_later(encoded.is_later[np.concatenate(held)[at]]) for _, at in sets):
            plan = future.with_both_ways(plan)
        how = min(plan.batch_size, *sizes), PRESETS[self.settings.preset].rules, self.hardware
        data = TrainingData(encoded.fold_table, encoded.folds(held, rng), task, layout, *how)
        selectors = [Selector(*own, task, plan, self.metric, deadline) for own in sets]
        n_held = sum(len(split.held) for split in splits)
        return Run(
            self.names,
            encoded,
            data,
            plan,
            Validation(selectors, deadline),
            deadline,
            parallel,
            sample.kept_share,
            refits=sample.has_folds,
            is_forecast=bool(sample.listed) and n_held < len(sample.rows),
        )

    def refit(self, rows: Rows, recipe: Recipe) -> FitResult:
        """Train the members of an earlier fit's `recipe` on all rows, for their recorded steps."""
        rng, picks = np.random.default_rng(self.settings.random_state), recipe["selected"]
        preset, deadline, hardware = PRESETS[self.settings.preset], self.deadline, self.hardware
        rows = rows.at_most(math.ceil(recipe["kept_share"] * len(rows)), rng)
        networks = list_networks(picks, recipe.get("n_networks", 0))
        members = [member for own in networks for member, _ in own]
        transforms = sorted({member.numeric_transform for member in members})
        with training_pool(hardware, deadline.cancel) as parallel:
            kinds, _ = find_columns(rows.X, rows.index, deadline)
            columns = self._read(rows, kinds, transforms, rng)
            whole = [Split(np.arange(len(rows)), np.arange(0))]
            encoded = self._encode(columns, rows, None, columns.copies, whole, parallel)
            task, layout, batch = encoded.task, encoded.layout, min(recipe["batch_size"], len(rows))
            data = TrainingData(
                encoded.table, encoded.all_rows(rng), task, layout, batch, preset.rules, hardware
            )
            size = plan_refit(members, Problem(layout, len(rows), 0, False), hardware, batch)
            reached = retrain(networks, size, partial(MemberGroup, data, deadline, parallel))
        ready = [(pick, own) for pick, own in zip(picks, reached, strict=True) if own]
        self._check_trained(ready)
        total = sum(pick["weight"] for pick, _ in ready)
        picks = [pick | {"weight": pick["weight"] / total} for pick, _ in ready]
        selected = [s for pick, own in ready for s in share_weight(own, pick["weight"] / total)]
        report = Report(space=recipe["space"], selected=[describe_pick(p, math.nan) for p in picks])
        task = replace(task, calibration=recipe.get("calibration"), line=recipe.get("line"))
        ensemble = Ensemble(self.names, encoded.encoder, task, selected)
        return FitResult(ensemble, report, recipe | {"selected": picks}).rounded_()

    def _read(
        self, rows: Rows, kinds: list[Column], transforms: list[str], rng: np.random.Generator
    ) -> TrainingColumns:
        rules = plan_encoding(self.settings, len(rows), self.deadline.limit)
        return TrainingColumns(rows, kinds, transforms, rules, rng, self.deadline)

    def _encode(
        self,
        columns: TrainingColumns,
        rows: Rows,
        extra: Rows | None,
        units: np.ndarray | None,
        splits: Sequence[Split],
        parallel: ParallelMap,
    ) -> EncodedRows:
        task, device = self.task, self.hardware.device
        return EncodedRows(
            columns, rows, extra, units, splits, task, self.deadline, parallel, device
        )

    def _check_trained(self, selected: object) -> None:
        if not selected and self.deadline.spare() <= 0:
            raise self.deadline.too_short()
        if not selected:
            raise FloatingPointError(
                "No member reached a finite validation score. Lower the learning rates in space or "
                "members, or check that the metric is defined on the validation rows."
            )
