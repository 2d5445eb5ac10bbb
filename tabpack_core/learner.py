"""One fit from checked rows to an ensemble: encode, plan, train and select."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from tabpack_core.budget import Budget
from tabpack_core.cohort import Cohort
from tabpack_core.criteria import Metric
from tabpack_core.devices import Hardware, ParallelMap, worker_pool
from tabpack_core.encoding import Encoder, fit_encoder
from tabpack_core.ensemble import Ensemble, Selected
from tabpack_core.inputs import Rows, check_limits
from tabpack_core.members import Member
from tabpack_core.plan import make_plan, plan_rows, plan_transforms
from tabpack_core.pool import Checkpoint, Pool
from tabpack_core.presets import PRESETS, Job
from tabpack_core.report import Report
from tabpack_core.settings import Settings
from tabpack_core.table import Layout, Table
from tabpack_core.targets import Target, Task
from tabpack_core.trainer import Course
from tabpack_core.training import retrain, train
from tabpack_core.validation import Validation


@dataclass
class Learner:
    """Holds its result as it goes, so that an interrupted fit still has one."""

    settings: Settings
    task: Task
    names: list[str] | None
    hardware: Hardware
    budget: Budget
    metric: Metric | None = None
    on_round: Callable[["Learner"], None] | None = None
    predicts_validation: bool = False
    """Whether the caller's prediction of the validation rows must fit in the budget too."""

    report: Report = field(default_factory=Report, init=False)
    ensemble: Ensemble | None = field(default=None, init=False)
    recipe: dict[str, Any] = field(default_factory=dict, init=False)
    """What `refit` needs to train the selected members again, in plain types."""
    honest: tuple[np.ndarray, np.ndarray] | None = field(default=None, init=False)
    """Positions of validation rows, and their predictions by a selection made without them."""

    def fit(self, rows: Rows, held: Rows | None) -> Ensemble:
        """Select on the `held` rows or, without any, on some of `rows`."""
        settings, budget, hardware, rng = self.settings, self.budget, self.hardware, self._rng()
        check_limits(rows.X.shape[1], len(self.task.classes or ()))
        n_outputs, n_columns = self.task.objective.n_outputs, rows.X.shape[1]
        max_rows, max_held = plan_rows(settings, hardware, budget.limit, n_columns, n_outputs)
        n_predicted = len(held.X) if held and self.predicts_validation else 0
        if held is None:
            rows, held = rows.hold_out(max_held, rng)
        self.recipe["kept_share"] = min(max_rows / len(rows), 1)
        rows, held = rows.at_most(max_rows, rng), held.at_most(max_held, rng)

        with self._workers() as parallel:
            encoder, table, target = self._encode(rows, plan_transforms(settings), rng, parallel)
            job = Job(encoder.layout(n_outputs), len(rows), len(held), self.task.classes is None)
            plan = make_plan(settings, job, hardware, budget.limit, rng)
            course = self._course(table, target, job.layout, plan.batch_size, rng)
            validation = Validation(held, encoder, course, plan, self.metric, budget)
            pool = validation.pool
            self.report = Report(pool.criterion.name, plan.space)
            self.recipe |= {"batch_size": plan.batch_size, "space": plan.space}
            if budget.limit is not None:
                prediction = n_predicted * plan.predict_seconds / hardware.cores
                budget.reserve += validation.seconds_to_finish + min(prediction, 0.3 * budget.limit)

            def start_cohort(members: dict[int, Member]) -> Cohort:
                return Cohort(members, course, len(held), budget, parallel)

            def on_round(checkpoints: list[Checkpoint]) -> None:
                validation.trail.add(checkpoints)
                self._record(pool, checkpoints)
                self._publish_pool(encoder, pool)
                if self.on_round:
                    self.on_round(self)

            train(plan, pool, budget, start_cohort, on_round)
            if (honest := validation.finish()) is not None:
                self.honest = held.index, self.task.decode(honest)
            self._publish_pool(encoder, pool)
        return self._result()

    def refit(self, rows: Rows, recipe: dict[str, Any]) -> Ensemble:
        """Train the members of an earlier fit's `recipe` on all rows, for their recorded steps."""
        rng = self._rng()
        rows = rows.at_most(math.ceil(recipe["kept_share"] * len(rows)), rng)
        members = {item["key"]: Member(**item["member"]) for item in recipe["selected"]}
        wanted = [(item["key"], item["step"], item["weight"]) for item in recipe["selected"]]
        transforms = sorted({member.numeric_transform for member in members.values()})
        with self._workers() as parallel:
            encoder, table, target = self._encode(rows, transforms, rng, parallel)
            layout = encoder.layout(self.task.objective.n_outputs)
            course = self._course(table, target, layout, min(recipe["batch_size"], len(rows)), rng)
            selected = retrain(
                members, wanted, lambda some: Cohort(some, course, 0, self.budget, parallel)
            )
        if selected:
            self.recipe, self.report = dict(recipe), Report(space=recipe["space"])
            keys = {member: key for key, member in members.items()}
            unscored = [math.nan] * len(selected)
            self._publish(encoder, selected, [keys[item.member] for item in selected], unscored)
        return self._result()

    def _rng(self) -> np.random.Generator:
        return np.random.default_rng(self.settings.random_state)

    @contextmanager
    def _workers(self) -> Iterator[ParallelMap]:
        try:
            with worker_pool(self.hardware.cores, self.budget.cancel) as parallel:
                yield parallel
        except torch.OutOfMemoryError as error:
            raise MemoryError(
                "The device has no room for the table and one member. Lower batch_size, or the "
                "space's width or d_embedding, or train on the CPU."
            ) from error

    def _encode(
        self, rows: Rows, transforms: list[str], rng: np.random.Generator, parallel: ParallelMap
    ) -> tuple[Encoder, Table, Target]:
        is_adaptive = PRESETS[self.settings.preset].is_adaptive
        is_median = is_adaptive and self.metric is not None and self.metric.wants_median
        self.task = replace(self.task, is_median=is_median).scaled_to(rows.y)
        target = self.task.encode(rows.y, rows.weights)
        encoder, table = fit_encoder(
            rows.X,
            rows.index,
            target,
            transforms=transforms,
            enriched=is_adaptive,
            rng=rng,
            budget=self.budget,
            parallel=parallel,
        )
        return encoder, table.to(self.hardware.device), target

    def _course(
        self,
        table: Table,
        target: Target,
        layout: Layout,
        batch_size: int,
        rng: np.random.Generator,
    ) -> Course:
        shuffle, recipe = rng.permutation(len(table)), PRESETS[self.settings.preset].recipe
        return Course(table, target, layout, shuffle, batch_size, recipe, self.hardware)

    def _record(self, pool: Pool, checkpoints: list[Checkpoint]) -> None:
        now, score = self.budget.elapsed(), pool.criterion.score
        step = max(checkpoint.step for checkpoint in checkpoints)
        self.report.rounds.append((now, step, len(checkpoints), score(pool.error)))
        self.report.evaluations += [(now, c.step, c.key, score(c.error)) for c in checkpoints]

    def _publish_pool(self, encoder: Encoder, pool: Pool) -> None:
        if pool.ensemble:
            keys = [checkpoint.key for checkpoint in pool.ensemble]
            scores = [pool.criterion.score(checkpoint.error) for checkpoint in pool.ensemble]
            self._publish(encoder, pool.selected(), keys, scores)

    def _publish(
        self, encoder: Encoder, selected: list[Selected], keys: list[int], scores: list[float]
    ) -> None:
        self.ensemble = Ensemble(self.names, encoder, self.task, selected)
        self.recipe["selected"] = [
            {"key": key, "step": item.step, "weight": item.weight, "member": vars(item.member)}
            for key, item in zip(keys, selected, strict=True)
        ]
        self.report.selected = [
            {"member": key, "step": item.step, "weight": item.weight, "score": score}
            | {name: value for name, value in vars(item.member).items() if name != "seed"}
            for key, item, score in zip(keys, selected, scores, strict=True)
        ]

    def _result(self) -> Ensemble:
        if self.ensemble is not None:
            return self.ensemble
        if not self.budget.allows():
            raise self.budget.too_short()
        raise FloatingPointError(
            "No member reached a finite validation score. Lower the learning rates in space or "
            "members, or check that the metric is defined on the validation rows."
        )
