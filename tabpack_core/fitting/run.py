"""A planned fit as it runs: its record, its result so far, and the work that ends it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean

import numpy as np

from tabpack_core.base.deadline import Deadline, allowance
from tabpack_core.base.network import Checkpoint, share_weight
from tabpack_core.base.threads import ParallelMap
from tabpack_core.data.rows import Rows
from tabpack_core.ensemble import Ensemble
from tabpack_core.fitting import future
from tabpack_core.fitting.encoded import EncodedRows
from tabpack_core.fitting.group import MemberGroup, Pace, step_seconds
from tabpack_core.fitting.loop import train
from tabpack_core.fitting.refit import Wanted, list_networks, retrain
from tabpack_core.fitting.result import FitResult, Pick, Predictions, Recipe, describe_pick
from tabpack_core.fitting.splits import Split
from tabpack_core.fitting.validation import Evaluated, Selector, Validation
from tabpack_core.nn.trainer import TrainingData
from tabpack_core.planning import costs
from tabpack_core.planning.plan import Plan
from tabpack_core.report import Report
from tabpack_core.selection.calibration import calibrate

# A refit that time cuts short still serves if it has this share of its steps.
_NEAR_ENOUGH = 0.75
_CALIBRATION_ROWS = 400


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
    n_predicted: int = 0
    """The rows that are still to be predicted, within the limit, once the ensemble is ready."""
    is_forecast: bool = False
    """Whether the folds may be in time, and so rightly err where a refit on all rows does not."""

    def __post_init__(self) -> None:
        self._report = Report(self.validation.pool.criterion.name, self.plan.space)
        self._task, self._pace, self._n_networks = self.encoded.task, Pace(), 0

    def train(self, on_round: Callable[[FitResult], None]) -> None:
        pool, deadline, report = self.validation.pool, self.deadline, self._report

        def record(evaluated: list[Evaluated]) -> None:
            now, score = deadline.elapsed(), pool.criterion.score
            own = [(now, item.step, c.key, score(c.error)) for item, (c, *_) in evaluated]
            step = max(item.step for item, _ in evaluated)
            report.rounds.append((now, step, len(own), score(pool.error)))
            report.evaluations += own
            self._reserve(step)
            on_round(self._result())

        start_group = partial(MemberGroup, self.data, deadline, self.parallel, pace=self._pace)
        train(self.plan, self.validation, deadline, start_group, record)

    def _reserve(self, step: int) -> None:
        """Keep back the time for what follows training."""
        deadline, ensemble, count = (
            self.deadline,
            self.validation.pool.ensemble,
            self._count_networks(),
        )
        row = count * fmean(candidate.cost for candidate in ensemble)
        row += costs.SECONDS_PER_ENCODED_CELL * len(self.encoded.encoder.columns)
        n_rows = self.n_predicted + 4 * future.N_ROWS * bool(self.encoded.encoder.calendars)
        n_rows += 4 * _CALIBRATION_ROWS * (self._task.classes is None)
        seconds = n_rows * row / self.data.hardware.cores
        deadline.expect("prediction", min(seconds, allowance("prediction", deadline.limit)))
        if self.data.folds[1:]:  # After a holdout, a refit gains too little to end training.
            later = {step: self.plan.schedule.next_evaluation(step)}  # Those picks may move on.
            picks = [p | {"step": later.get(p["step"], p["step"])} for p in self._picks()]
            seconds = self._refit_seconds(list_networks(picks, count))
            deadline.expect("refit", min(seconds, allowance("refit", deadline.limit)))

    def finish(self, *, refits: bool, rng: np.random.Generator) -> FitResult:
        """Settle the selection. If it `refits`, do so for as many picks as time allows."""
        deadline, validation = self.deadline, self.validation
        predictions, deciding = validation.finish(), validation.deciding
        self._task = own = deciding.with_thresholds(predictions)
        if own.quantiles:  # These predictions have other spreads than those that will be served.
            own = replace(own, calibration=calibrate(predictions, deciding.target, deciding.rows.y))
        deadline.done("selection", "metric", "refit")
        reached = self._refit(rng) if refits else []
        if self._task.quantiles or self._task.has_intervals:
            self._task = deciding.calibrated(predictions, self._offsets(reached, rng))
        self._report.score = deciding.score(predictions, own)
        values = Predictions(deciding.rows.index, own.decode(predictions))
        if refits and deciding is validation.selectors[0]:
            return replace(self._result(reached), out_of_fold=values)
        return replace(self._result(reached), cross_fitted=values)

    def positions(self, selector: Selector) -> np.ndarray:
        """Return where a selector's rows are in the table."""
        return np.asarray(np.concatenate([fold.held for fold in self.data.folds])[selector.places])

    def _offsets(self, reached: list[list[Checkpoint]], rng: np.random.Generator) -> np.ndarray:
        """Return how much higher each output of a refit is than that of the folds' networks."""
        deciding = self.validation.deciding
        some = rng.permutation(len(deciding.rows))[:_CALIBRATION_ROWS]
        rows = self.positions(deciding)[some]
        if not reached or self.is_forecast or future.are_later(self.encoded.is_later[rows]):
            return np.zeros(1)
        final = self._result(reached).ensemble.blend(self.encoded.inputs(rows))
        return np.asarray(np.median(final - deciding.blended()[:, some], 1, keepdims=True))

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

    def _picks(self) -> list[Pick]:
        return [
            Pick(key=candidate.key, step=item.step, weight=weight, member=vars(item.member))
            for candidate, item, weight in self.validation.selected()
        ]

    def _refit(self, rng: np.random.Generator) -> list[list[Checkpoint]]:
        picks, spare = self._picks(), self.deadline.spare()
        size, count = len(self.plan.groups[0]) * len(self.data.folds), self._count_networks()
        if spare > self._refit_seconds(list_networks(picks, count)):
            self._n_networks = count
        networks = list_networks(picks, self._n_networks)
        if spare <= _NEAR_ENOUGH / 2 * self._refit_seconds(networks):
            return []
        data = replace(self.data, table=self.encoded.table, folds=self.encoded.all_rows(rng))
        return retrain(networks, size, partial(MemberGroup, data, self.deadline, self.parallel))

    def _count_networks(self) -> int:
        """Return how many networks a refit should have: a small fit keeps a small refit."""
        half = len(self.plan.groups[0]) * len(self.data.folds) // 2
        return min(self.plan.max_ensemble_size, max(half, len(self.validation.pool.ensemble)))

    def _refit_seconds(self, networks: list[list[Wanted]]) -> float:
        steps = dict(sorted((item for own in networks for item in own), key=lambda item: item[1]))
        # Few networks make small packs, so each pays for most of a pack's calls.
        seconds = [n * (step_seconds(m, self.data) + costs.PACK_SECONDS) for m, n in steps.items()]
        return self._pace.typical * max(sum(seconds) / self.data.hardware.workers, *seconds)

    def _result(self, reached: Sequence[list[Checkpoint]] = ()) -> FitResult:
        """Where no refit has been `reached`, the folds' networks serve."""
        picks, selected, rows = self._picks(), [], []
        score = self.validation.deciding.pool.criterion.score
        for at, (candidate, item, weight) in enumerate(self.validation.selected()):
            refits = (
                [own for own in reached[at] if own.step >= _NEAR_ENOUGH * item.step]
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
        )
        ensemble = Ensemble(self.names, self.encoded.encoder, self._task, selected)
        return FitResult(ensemble, replace(self._report, selected=rows), recipe)
