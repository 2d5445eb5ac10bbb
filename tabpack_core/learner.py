"""One fit from checked rows to an ensemble: encode, plan, train and select."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from tabpack_core import costs
from tabpack_core.budget import Budget
from tabpack_core.cohort import Cohort
from tabpack_core.criteria import Criterion, Loss, Metric, make_criterion
from tabpack_core.devices import Hardware, ParallelMap, worker_pool
from tabpack_core.encoding import Encoder, fit_encoder
from tabpack_core.ensemble import Ensemble, Selected
from tabpack_core.inputs import MAX_CLASSES, Rows, check_width
from tabpack_core.members import Member
from tabpack_core.plan import Plan, make_plan, plan_rows, plan_transforms
from tabpack_core.pool import Checkpoint, Pool
from tabpack_core.presets import PRESETS
from tabpack_core.report import Report
from tabpack_core.selection import greedy
from tabpack_core.settings import Settings
from tabpack_core.targets import Task
from tabpack_core.trainer import Course
from tabpack_core.training import retrain, train

# Errors below this share of a constant prediction's error count as solved.
_SOLVED = 0.02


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

    def fit(self, rows: Rows, validation: Rows | None) -> Ensemble:
        """Without `validation`, some of `rows` are held out."""
        settings, budget, rng = self.settings, self.budget, self._rng()
        self._check_limits(rows)
        n_outputs, n_columns = self.task.objective.n_outputs, rows.X.shape[1]
        max_rows, max_held = plan_rows(settings, self.hardware, budget.limit, n_columns, n_outputs)
        n_predicted = len(validation.X) if validation and self.predicts_validation else 0
        if validation is None:
            rows, validation = rows.hold_out(max_held, rng)
        kept_share = min(max_rows / len(rows), 1)
        rows, validation = rows.at_most(max_rows, rng), validation.at_most(max_held, rng)

        with self._prepare(rows, plan_transforms(settings), rng) as (encoder, course, parallel):
            target = self.task.encode(validation.y, validation.weights)
            loss, wanted = Loss(target), make_criterion(self.metric, target, validation.y)
            table = encoder.encode(validation.X, validation.index).to(self.hardware.device)
            plan = make_plan(
                settings, course.layout, self.hardware, budget.limit, len(rows), len(table), self.task.classes is None, rng
            )
            course = replace(course, batch_size=plan.batch_size)
            criterion = loss if plan.selection == "blend" else wanted
            pool = Pool(table, criterion, plan.selection, plan.max_ensemble_size)
            constant = course.target.best_constant
            scoring = self._reserve(plan, course, n_predicted, wanted, criterion is not wanted)
            self.report = Report(criterion.name, plan.space)
            self.recipe = {"batch_size": plan.batch_size, "kept_share": kept_share}

            def publish() -> None:
                if pool.ensemble:
                    keys = [checkpoint.key for checkpoint in pool.ensemble]
                    scores = [criterion.score(checkpoint.error) for checkpoint in pool.ensemble]
                    self._publish(encoder, pool.selected(), keys, scores)

            def on_round(cohort: Cohort, checkpoints: list[Checkpoint]) -> None:
                if not checkpoints:
                    return
                now, score = budget.elapsed(), criterion.score
                step = max(checkpoint.step for checkpoint in checkpoints)
                self.report.rounds.append((now, step, len(checkpoints), score(pool.error)))
                self.report.evaluations += [
                    (now, c.step, c.key, score(c.error)) for c in checkpoints
                ]
                publish()
                if self.on_round:
                    self.on_round(self)

            train(
                plan,
                pool,
                budget,
                floor=_SOLVED * abs(criterion.constant_error(constant)),
                start_cohort=lambda members: Cohort(members, course, len(table), budget, parallel),
                on_round=on_round,
            )
            if pool.ensemble and scoring and type(wanted) is not Loss:
                candidates = pool.candidates()
                evidence = wanted.evidence(np.stack([c.predictions for c in candidates]))
                pool.adopt(candidates, greedy(evidence, wanted, pool.size, budget.share(0.15)))
            publish()
        return self._result()

    def refit(self, rows: Rows, recipe: dict[str, Any]) -> Ensemble:
        """Train the members of an earlier fit's `recipe` on all rows, for their recorded steps."""
        rng = self._rng()
        rows = rows.at_most(math.ceil(recipe["kept_share"] * len(rows)), rng)
        members = {item["key"]: Member(**item["member"]) for item in recipe["selected"]}
        wanted = [(item["key"], item["step"], item["weight"]) for item in recipe["selected"]]
        transforms = sorted({member.numeric_transform for member in members.values()})
        with self._prepare(rows, transforms, rng) as (encoder, course, parallel):
            course = replace(course, batch_size=min(recipe["batch_size"], len(rows)))
            selected = retrain(Cohort(members, course, 0, self.budget, parallel), wanted)
        if selected:
            self.recipe = dict(recipe)
            keys = {member: key for key, member in members.items()}
            unscored = [math.nan] * len(selected)
            self._publish(encoder, selected, [keys[item.member] for item in selected], unscored)
        return self._result()

    def _rng(self) -> np.random.Generator:
        return np.random.default_rng(self.settings.random_state)

    def _check_limits(self, rows: Rows) -> None:
        check_width(rows.X.shape[1])
        if (count := len(self.task.classes or ())) > MAX_CLASSES:
            raise ValueError(
                f"The target has {count:,} classes; the limit is {MAX_CLASSES:,}. If it is a "
                "quantity, use regression."
            )

    @contextmanager
    def _prepare(
        self, rows: Rows, transforms: list[str], rng: np.random.Generator
    ) -> Iterator[tuple[Encoder, Course, ParallelMap]]:
        """Start the workers and encode the training rows. The batch size is still to be set."""
        preset, hardware = PRESETS[self.settings.preset], self.hardware
        self.task = self.task.scaled_to(rows.y)
        target = self.task.encode(rows.y, rows.weights)
        with worker_pool(hardware.cores, self.budget.cancel) as parallel:
            encoder, table = fit_encoder(
                rows.X,
                rows.index,
                target,
                transforms=transforms,
                enriched=preset.is_adaptive,
                rng=rng,
                budget=self.budget,
                parallel=parallel,
            )
            layout, shuffle = (
                encoder.layout(self.task.objective.n_outputs),
                rng.permutation(len(rows)),
            )
            table = table.to(hardware.device)
            yield (
                encoder,
                Course(table, target, layout, shuffle, 1, preset.recipe, hardware),
                parallel,
            )

    def _reserve(
        self, plan: Plan, course: Course, n_predicted: int, wanted: Criterion, is_last: bool
    ) -> bool:
        """Keep time back for selecting by the metric at the end, and for the caller's prediction."""
        budget, member = self.budget, plan.cohorts[0][0]
        start = budget.elapsed()
        wanted.constant_error(course.target.best_constant)  # A broken metric fails before training.
        scoring = (budget.elapsed() - start) * len(plan.cohorts[0]) * 8 * is_last
        size = min(plan.max_ensemble_size, len(plan.cohorts[0]))
        row = size * costs.row_seconds(member, course.layout, torch.float32)
        prediction = n_predicted * row / self.hardware.cores
        if budget.limit is not None:
            budget.reserve = min(scoring, 0.15 * budget.limit) + min(prediction, 0.3 * budget.limit)
        return is_last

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
