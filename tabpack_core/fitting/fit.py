"""One fit from checked rows to an ensemble: split, encode, plan, train, select and refit."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tabpack_core.base.deadline import Deadline
from tabpack_core.base.network import share_weight
from tabpack_core.base.resources import Hardware
from tabpack_core.base.settings import Settings
from tabpack_core.base.targets import Task
from tabpack_core.base.threads import ParallelMap
from tabpack_core.data.encoding import TrainingColumns
from tabpack_core.data.inputs import check_limits
from tabpack_core.data.kinds import find_columns
from tabpack_core.data.rows import Rows
from tabpack_core.ensemble import Ensemble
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
from tabpack_core.planning.plan import make_plan, plan_refit, plan_rows, plan_transforms
from tabpack_core.planning.presets import PRESETS, Problem
from tabpack_core.report import Report
from tabpack_core.selection.metrics import Metric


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
    """Whether the caller scores the fit: on the validation rows, or else on every training row.

    That is part of the time limit, and the first need no say in the selection, the second folds.
    """

    def fit(self, rows: Rows, given: Rows | None = None, *, decides: bool = True) -> FitResult:
        """Select on folds of `rows` or, if it `decides`, on the `given` validation rows alone."""
        settings, deadline, hardware = self.settings, self.deadline, self.hardware
        preset, rng = PRESETS[settings.preset], np.random.default_rng(settings.random_state)
        check_limits(rows.X.shape[1], len(self.task.classes or ()))
        needs_all, n_outputs = self.is_scored and given is None, self.task.loss.n_outputs
        has_folds = preset.has_folds or settings.cv is not None or needs_all
        decides = given is not None and (decides or not has_folds)
        listed = None
        if not decides and settings.cv is not None and not isinstance(settings.cv, int):
            listed = splitting.run_splitter(settings.cv, rows)
            if needs_all:
                splitting.check_holds_all(listed, rows)
        kinds, seconds = find_columns(rows.X, rows.index, deadline)
        if not decides:
            n_categories = sum(column.kind == "category" for column in kinds)
            n_fixed = len(listed) if listed else settings.cv
            seconds += statistics_seconds(n_categories, n_fixed, needs_all)
        most, most_held = plan_rows(
            settings, hardware, deadline.limit, len(kinds), n_outputs, seconds
        )
        is_own = given is None and not has_folds
        if is_own:  # Its rows then have no part in the encoding either.
            split = splitting.hold_out(rows, splitting.find_units(rows, None), most_held, rng)
            rows, given, decides = rows.take(split.train), rows.take(split.held), True
        kept_share, rows = min(most / len(rows), 1), rows.at_most(most, rng)
        extra = given and given.at_most(most_held, rng)

        with training_pool(hardware, deadline.cancel) as parallel:
            columns = TrainingColumns(
                rows, kinds, plan_transforms(settings), preset.encoding, rng, deadline
            )
            units = splitting.find_units(rows, columns.copies)
            if decides:
                splits = [Split(np.arange(len(rows)), np.arange(0))]
            elif listed is not None:
                splits = splitting.restrict(listed, rows)
            else:
                problem = Problem(
                    columns.least_layout(self.task), len(rows), 0, self.task.classes is None
                )
                n_folds = plan_folds(settings, problem, hardware, deadline.limit, needs_all)
                # The given rows have already cost the members some training rows.
                at_most = min(most_held, max(len(extra), 2500)) if extra else most_held
                splits = splitting.split_rows(rows, units, n_folds, at_most, rng)
            encoded = self._encode(columns, rows, extra, units, splits, parallel)

            held, sets = _choose_held(rows, extra, splits, most_held, rng)
            n_trained = [len(split.train) for split in splits]
            problem = Problem(
                encoded.layout,
                round(np.mean(n_trained)),
                sum(map(len, held)),
                self.task.classes is None,
                len(splits),
            )
            plan = make_plan(settings, problem, hardware, deadline.limit, rng)
            folds, size = encoded.folds(held, rng), min(plan.batch_size, *n_trained)
            data = TrainingData(
                encoded.fold_table,
                folds,
                encoded.task,
                encoded.layout,
                size,
                preset.rules,
                hardware,
            )
            selectors = [Selector(*own, encoded.task, plan, self.metric, deadline) for own in sets]
            run = Run(
                self.names,
                encoded,
                data,
                plan,
                Validation(selectors, deadline),
                deadline,
                parallel,
                kept_share,
            )
            if self.is_scored:
                run.n_predicted = len(given.X) if given else len(rows.X) - len(sets[0][0])
            run.train(self.on_round)
            self._check_trained(run.validation.pool.ensemble)
            result = run.finish(refits=not decides, rng=rng)
            if is_own:
                return replace(result, out_of_fold=result.cross_fitted, cross_fitted=None)
            return run.complete(result, rows, splits) if needs_all else result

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
            columns = TrainingColumns(rows, kinds, transforms, preset.encoding, rng, deadline)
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
        ensemble = Ensemble(self.names, encoded.encoder, task, selected)
        return FitResult(ensemble, report, recipe | {"selected": picks})

    def _encode(
        self,
        columns: TrainingColumns,
        rows: Rows,
        extra: Rows | None,
        units: np.ndarray | None,
        splits: Sequence[Split],
        parallel: ParallelMap,
    ) -> EncodedRows:
        needs_median = self.metric is not None and self.metric.needs == "median"
        task = replace(
            self.task, is_median=needs_median and PRESETS[self.settings.preset].trains_median
        )
        device = self.hardware.device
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


def _choose_held(
    rows: Rows, extra: Rows | None, splits: Sequence[Split], most: float, rng: np.random.Generator
) -> tuple[list[np.ndarray], list[tuple[Rows, np.ndarray]]]:
    """Return the rows of the table that each fold predicts. Then return the folds' own rows and
    the `extra` ones, which the folds share out, each with their places among the predictions.
    """
    everything = np.concatenate([split.held for split in splits])
    owners = np.repeat(np.arange(len(splits)), [len(split.held) for split in splits])
    kept, weights = rows.take(everything).sample(most, rng)
    own = replace(rows.take(everything[kept]), weights=weights)
    more = np.arange(len(extra) if extra else 0)
    positions = np.append(everything[kept], len(rows) + more)
    owners = np.append(owners[kept], more % len(splits))
    places = owners.argsort(kind="stable").argsort()
    sets = [(own, places[: len(own)]), (extra, places[len(own) :])]
    return [positions[owners == at] for at in range(len(splits))], [(r, p) for r, p in sets if r]
