"""One fit from checked rows to an ensemble: encode, plan, train and select."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tabpack_core.base.deadline import Deadline, allowance
from tabpack_core.base.members import Member
from tabpack_core.base.resources import Hardware
from tabpack_core.base.settings import Settings
from tabpack_core.base.targets import Task
from tabpack_core.base.threads import ParallelMap
from tabpack_core.data.columns import Column
from tabpack_core.data.encoder import Encoder
from tabpack_core.data.encoding import TrainingColumns, encode_table
from tabpack_core.data.inputs import check_limits
from tabpack_core.data.kinds import find_columns
from tabpack_core.data.reader import Reader
from tabpack_core.data.rows import Rows
from tabpack_core.ensemble import Ensemble
from tabpack_core.fitting.group import MemberGroup
from tabpack_core.fitting.loop import retrain, train
from tabpack_core.fitting.result import FitResult, Recipe, make_result
from tabpack_core.fitting.validation import Checkpoints, Validation
from tabpack_core.nn.batches import DeviceTable
from tabpack_core.nn.devices import training_pool
from tabpack_core.nn.trainer import TrainingData
from tabpack_core.planning.plan import make_plan, plan_rows, plan_transforms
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

    def fit(self, rows: Rows, held: Rows | None, n_predicted: int = 0) -> FitResult:
        """Select on the `held` rows or, without any, on some of `rows`.

        The limit must also cover the caller's prediction of `n_predicted` rows.
        """
        settings, deadline, hardware = self.settings, self.deadline, self.hardware
        rng, n_outputs = np.random.default_rng(settings.random_state), self.task.loss.n_outputs
        check_limits(rows.X.shape[1], len(self.task.classes or ()))
        kinds, parsing = find_columns(rows.X, rows.index, deadline)
        most, most_held = plan_rows(
            settings, hardware, deadline.limit, len(kinds), n_outputs, parsing
        )
        if held is None:
            rows, held = rows.hold_out(most_held, rng)
        kept_share, transforms = min(most / len(rows), 1), plan_transforms(settings)
        rows, held = rows.at_most(most, rng), held.at_most(most_held, rng)

        with training_pool(hardware, deadline.cancel) as parallel:
            task, encoder, table = self._encode(rows, kinds, transforms, rng, parallel)
            problem = Problem(encoder.layout(n_outputs), len(rows), len(held), task.classes is None)
            plan = make_plan(settings, problem, hardware, deadline.limit, rng)
            data = self._training_data(rows, task, encoder, table, plan.batch_size, rng)
            reader = Reader(encoder.columns, held.X)
            encoded = encode_table(
                encoder,
                lambda part: reader.read(held.index[part]),
                len(held),
                transforms,
                None,
                deadline,
                parallel,
            )
            on_device, target = (
                DeviceTable(encoded, hardware.device),
                task.encode(held.y, held.weights),
            )
            validation = Validation(on_device, target, held.y, plan, self.metric, deadline)
            pool, score = validation.pool, validation.pool.criterion.score
            report = Report(pool.criterion.name, plan.space)
            recipe = Recipe(
                kept_share=kept_share, batch_size=plan.batch_size, space=plan.space, selected=[]
            )

            def result() -> FitResult:
                chosen = validation.selected()
                ensemble = Ensemble(self.names, encoder, task, list(chosen.values()))
                keys, scores = [c.key for c in chosen], [score(c.error) for c in chosen]
                return make_result(ensemble, report, recipe, keys, scores)

            def on_round(checkpoints: Checkpoints) -> None:
                now, step = deadline.elapsed(), max(item.step for item in checkpoints.values())
                report.rounds.append((now, step, len(checkpoints), score(pool.error)))
                report.evaluations += [
                    (now, s.step, c.key, score(c.error)) for c, s in checkpoints.items()
                ]
                seconds = n_predicted * sum(c.cost for c in pool.ensemble) / hardware.cores
                deadline.expect("prediction", min(seconds, allowance("prediction", deadline.limit)))
                self.on_round(result())

            start_group = partial(MemberGroup, data, len(held), deadline, parallel)
            train(plan, validation, deadline, start_group, on_round)
            self._check_trained(pool.ensemble)
            if (cross_fitted := validation.finish()) is None:
                return result()
            return replace(result(), cross_fitted=(held.index, task.decode(cross_fitted)))

    def refit(self, rows: Rows, recipe: Recipe) -> FitResult:
        """Train the members of an earlier fit's `recipe` on all rows, for their recorded steps."""
        rng = np.random.default_rng(self.settings.random_state)
        rows = rows.at_most(math.ceil(recipe["kept_share"] * len(rows)), rng)
        members = {pick["key"]: Member(**pick["member"]) for pick in recipe["selected"]}
        transforms = sorted({member.numeric_transform for member in members.values()})
        with training_pool(self.hardware, self.deadline.cancel) as parallel:
            task, encoder, table = self._encode(
                rows, find_columns(rows.X, rows.index, self.deadline)[0], transforms, rng, parallel
            )
            batch_size = min(recipe["batch_size"], len(rows))
            data = self._training_data(rows, task, encoder, table, batch_size, rng)
            start_group = partial(MemberGroup, data, 0, self.deadline, parallel)
            selected = retrain(members, recipe["selected"], start_group)
        self._check_trained(selected)
        ensemble = Ensemble(self.names, encoder, task, [item for _, item in selected])
        keys, report = [key for key, _ in selected], Report(space=recipe["space"])
        return make_result(ensemble, report, recipe, keys, [math.nan] * len(keys))

    def _encode(
        self,
        rows: Rows,
        kinds: list[Column],
        transforms: Sequence[str],
        rng: np.random.Generator,
        parallel: ParallelMap,
    ) -> tuple[Task, Encoder, DeviceTable]:
        preset, deadline = PRESETS[self.settings.preset], self.deadline
        is_median = (
            preset.trains_median and self.metric is not None and self.metric.needs == "median"
        )
        task = replace(self.task, is_median=is_median).scaled_to(rows.y)
        columns = TrainingColumns(
            rows.X, kinds, rows.index, transforms, preset.encoding, rng, deadline
        )
        fitted = columns.fit_statistics(task.encode(rows.y, rows.weights))
        encoder = replace(columns.encoder, statistics=[statistic for statistic, _ in fitted])
        features = [own for _, own in fitted]
        table = encode_table(
            encoder, columns.read, len(rows), transforms, features, deadline, parallel
        )
        return task, encoder, DeviceTable(table, self.hardware.device)

    def _training_data(
        self,
        rows: Rows,
        task: Task,
        encoder: Encoder,
        table: DeviceTable,
        batch_size: int,
        rng: np.random.Generator,
    ) -> TrainingData:
        target, layout = task.encode(rows.y, rows.weights), encoder.layout(task.loss.n_outputs)
        shuffle, rules = rng.permutation(len(rows)), PRESETS[self.settings.preset].rules
        return TrainingData(table, target, layout, shuffle, batch_size, rules, self.hardware)

    def _check_trained(self, selected: object) -> None:
        if not selected and self.deadline.spare() <= 0:
            raise self.deadline.too_short()
        if not selected:
            raise FloatingPointError(
                "No member reached a finite validation score. Lower the learning rates in space or "
                "members, or check that the metric is defined on the validation rows."
            )
