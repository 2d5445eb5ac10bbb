"""A planned fit as it runs: its record, its result so far, and the work that ends it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import cycle, islice
from statistics import fmean

import numpy as np
import pandas as pd

from tabpack_core.base.deadline import Deadline, allowance
from tabpack_core.base.network import Checkpoint, share_weight
from tabpack_core.base.targets import Task
from tabpack_core.base.threads import ParallelMap
from tabpack_core.data.rows import Rows
from tabpack_core.ensemble import Ensemble
from tabpack_core.fitting import future
from tabpack_core.fitting.budget import Budget
from tabpack_core.fitting.encoded import EncodedRows
from tabpack_core.fitting.group import MemberGroup
from tabpack_core.fitting.loop import train
from tabpack_core.fitting.refit import NEAR_ENOUGH, list_networks, retrain
from tabpack_core.fitting.result import FitResult, Predictions, Recipe, describe_pick
from tabpack_core.fitting.splits import Split
from tabpack_core.fitting.validation import Evaluated, Validation
from tabpack_core.nn.trainer import TrainingData
from tabpack_core.planning import costs
from tabpack_core.planning.plan import Plan
from tabpack_core.report import Report
from tabpack_core.selection.calibration import calibrate, imitate

_CALIBRATION_ROWS = 400
# From so many rows to predict, this share of them is timed.
_MANY_ROWS, _TIMED_SHARE = 100_000, 0.02


@dataclass
class Run:
    names: list[str] | None
    encoded: EncodedRows
    data: TrainingData
    plan: Plan
    validation: Validation
    deadline: Deadline
    parallel: ParallelMap
    kept_share: float
    refits: bool
    """Whether the picks train again on all rows, as many as time allows."""
    n_predicted: int = 0
    """The rows that are still to be predicted, within the limit, once the ensemble is ready."""
    to_predict: pd.DataFrame | None = None
    """The frame that they are in."""
    is_forecast: bool = False
    """Whether the folds may be in time, and so rightly err where a refit on all rows does not."""

    def __post_init__(self) -> None:
        self._report = Report(self.validation.pool.criterion.name, self.plan.space)
        self._task, self._n_networks = self.encoded.task, 0
        self._budget = Budget(self.data, self.plan, self.validation, self.deadline)

    def train(self, on_round: Callable[[FitResult], None], rng: np.random.Generator) -> None:
        pool, deadline, report = self.validation.pool, self.deadline, self._report

        def record(evaluated: list[Evaluated]) -> None:
            now, score = deadline.elapsed(), pool.criterion.score
            own = [(now, item.step, c.key, score(c.error)) for item, (c, *_) in evaluated]
            step = max(item.step for item, _ in evaluated)
            if self._task.classes is None:
                self._task = self._with_line(self._task, self.validation.deciding.blended())
            report.rounds.append((now, step, len(own), self._score_so_far()))
            report.evaluations += own
            self._reserve(step)
            on_round(self._result())

        start_group = partial(
            MemberGroup, self.data, deadline, self.parallel, pace=self._budget.pace
        )
        later = self._budget.generations(rng, refits=self.refits)
        train(self.plan, later, self.validation, deadline, start_group, record)

    def _score_so_far(self) -> float:
        selector = self.validation.deciding
        if self._task.line:
            return selector.score(selector.blended(), self._task)
        return selector.pool.criterion.score(selector.pool.error)

    def _with_line(self, task: Task, predictions: np.ndarray) -> Task:
        # Later rows err together, so their slope is mostly luck.
        is_useful = not (task.classes or self.is_forecast or self.validates_later_rows())
        return replace(task, line=self.validation.deciding.line(predictions)) if is_useful else task

    def _reserve(self, step: int) -> None:
        """Keep back the time for what follows training."""
        deadline = self.deadline
        n_rows = self.n_predicted + 4 * future.N_ROWS * bool(self.encoded.encoder.calendars)
        n_rows += 4 * _CALIBRATION_ROWS * (self._task.classes is None)
        seconds = n_rows * self._row_seconds() * self._prediction_pace
        deadline.expect("prediction", min(seconds, allowance("prediction", deadline.limit)))
        self._budget.reserve_refit(step)

    def _row_seconds(self) -> float:
        """Return the modelled time of a row's prediction."""
        ensemble = self.validation.pool.ensemble
        row = self._budget.most_networks() * fmean(candidate.cost for candidate in ensemble)
        row += costs.SECONDS_PER_ENCODED_CELL * len(self.encoded.encoder.columns)
        return row / self.data.hardware.cores

    @cached_property
    def _prediction_pace(self) -> float:
        """The measured time of predicting over the modelled one, where many rows hang on it."""
        if self.to_predict is None or self.n_predicted < _MANY_ROWS or not self.deadline.limit:
            return 1.0
        X = self.to_predict.iloc[: round(_TIMED_SHARE * self.n_predicted)]
        selected = islice(cycle(self._result().ensemble.selected), self._budget.most_networks())
        ensemble = Ensemble(self.names, self.encoded.encoder, self._task, [*selected])
        ensemble.predict(X.iloc[:1])  # The first call also prepares the networks.
        # New buffers slow so short a call, which is the margin for cores whose speed varies.
        start = self.deadline.elapsed()
        ensemble.predict(X, n_jobs=self.data.hardware.cores)
        return max((self.deadline.elapsed() - start) / len(X) / self._row_seconds(), 1.0)

    def finish(self, rng: np.random.Generator) -> FitResult:
        """Settle the selection, refit, and calibrate."""
        deadline, validation = self.deadline, self.validation
        predictions, deciding = validation.finish(), validation.deciding
        task = deciding.with_thresholds(predictions)
        self._task = self._with_line(task, deciding.blended())
        # The cross-fitted predictions have other spreads than those that will be served.
        own = self._with_line(task, predictions)
        if own.quantiles:
            own = replace(own, calibration=calibrate(predictions, deciding.target, deciding.rows.y))
        deadline.done("selection", "metric", "refit")
        reached = self._refit(rng) if self.refits else []
        if self._task.quantiles or self._task.has_intervals:
            calibration = deciding.calibration(predictions, self._as_served(reached, rng))
            self._task = replace(self._task, calibration=calibration)
        self._report.score = deciding.score(predictions, own)
        values = Predictions(deciding.rows.index, own.decode(predictions))
        if self.refits and deciding is validation.selectors[0]:
            return replace(self._result(reached), out_of_fold=values)
        return replace(self._result(reached), cross_fitted=values)

    def _positions(self) -> np.ndarray:
        """Return where the deciding rows are in the table."""
        held = np.concatenate([fold.held for fold in self.data.folds])
        return np.asarray(held[self.validation.deciding.places])

    def validates_later_rows(self) -> bool:
        return future.are_later(self.encoded.is_later[self._positions()])

    def _as_served(self, reached: list[list[Checkpoint]], rng: np.random.Generator) -> np.ndarray:
        """Return the folds' predictions of the deciding rows, with the spreads of any refit."""
        own = self.validation.deciding.blended()
        some = rng.permutation(own.shape[1])[:_CALIBRATION_ROWS]
        if not reached or self.is_forecast or self.validates_later_rows():
            return own
        final = self._result(reached).ensemble.blend(self.encoded.inputs(self._positions()[some]))
        return imitate(own, some, final, self._task)

    def complete(self, result: FitResult, rows: Rows, splits: Sequence[Split]) -> FitResult:
        """Add an out-of-fold prediction for each row of the frame that selection did not need."""
        assert result.out_of_fold is not None
        parts, is_missing = [result.out_of_fold], np.ones(len(rows.X), bool)
        is_missing[result.out_of_fold.rows] = False

        def add(ensemble: Ensemble, wanted: np.ndarray) -> None:
            if len(wanted := wanted[is_missing[wanted]]):
                values = ensemble.predict(rows.X.iloc[wanted], n_jobs=self.data.hardware.cores)
                parts.append(Predictions(wanted, values))
                is_missing[wanted] = False

        for at, split in enumerate(splits):
            if is_missing[rows.index[split.held]].any():
                own = self.validation.selected()
                selected = [replace(share_weight([item], 1)[at], weight=w) for _, item, w in own]
                encoder = self.encoded.fold_encoder(at)
                add(
                    Ensemble(self.names, encoder, self._task, selected),
                    rows.index[split.held],
                )
        add(result.ensemble, np.arange(len(rows.X)))  # No network has trained on these.
        return replace(
            result, out_of_fold=Predictions(*map(np.concatenate, zip(*parts, strict=True)))
        )

    def _refit(self, rng: np.random.Generator) -> list[list[Checkpoint]]:
        picks, spare = self.validation.picks(), self.deadline.spare()
        size = len(self.plan.groups[0]) * len(self.data.folds)
        self._n_networks = self._budget.affordable_networks(picks, spare)
        if spare <= NEAR_ENOUGH / 2 * self._budget.refit_seconds(picks, self._n_networks):
            return []
        data = replace(self.data, table=self.encoded.table, folds=self.encoded.all_rows(rng))
        networks = list_networks(picks, self._n_networks)
        return retrain(networks, size, partial(MemberGroup, data, self.deadline, self.parallel))

    def _result(self, reached: Sequence[list[Checkpoint]] = ()) -> FitResult:
        """Where no refit has been `reached`, the folds' networks serve."""
        picks, selected, rows = self.validation.picks(), [], []
        score = self.validation.deciding.pool.criterion.score
        for at, (candidate, item, weight) in enumerate(self.validation.selected()):
            refits = (
                [own for own in reached[at] if own.step >= NEAR_ENOUGH * item.step]
                if reached
                else []
            )
            selected += share_weight(refits or [item], weight)
            rows.append(describe_pick(picks[at], score(candidate.error)))
        recipe = Recipe(
            kept_share=self.kept_share,
            batch_size=self.plan.batch_size,
            space=self.plan.space,
            selected=picks,
            n_networks=self._n_networks,
            calibration=self._task.calibration,
            line=self._task.line,
        )
        ensemble = Ensemble(self.names, self.encoded.encoder, self._task, selected)
        return FitResult(ensemble, replace(self._report, selected=rows), recipe)
