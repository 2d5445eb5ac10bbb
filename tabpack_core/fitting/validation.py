"""The validation rows' part in a fit: scoring checkpoints, and choosing the ensemble from them."""

from dataclasses import replace

import numpy as np

from tabpack_core.base.deadline import Deadline, allowance
from tabpack_core.base.network import Checkpoint
from tabpack_core.base.quantiles import Calibration
from tabpack_core.base.targets import Task
from tabpack_core.data.rows import Rows
from tabpack_core.fitting.result import Pick
from tabpack_core.nn.trainer import PackTrainer
from tabpack_core.planning import costs
from tabpack_core.planning.plan import Plan
from tabpack_core.selection.calibration import calibrate, fit_line
from tabpack_core.selection.criteria import MeanLoss, make_criterion
from tabpack_core.selection.crossfit import PredictionHistory, is_clearly_better, select_by_metric
from tabpack_core.selection.metrics import Metric
from tabpack_core.selection.pool import Candidate, Pool
from tabpack_core.selection.rules import mix
from tabpack_core.selection.thresholds import MAX_CALLS, choose_odds, lean

Evaluated = tuple[Checkpoint, list[Candidate]]
"""A checkpoint, and its predictions as a candidate of each selector."""

# Calls of the metric in the final choice, and the seconds for a row of one that we compute.
_FIXED_CALLS, _CALLS_PER_MEMBER = 8, 10
_FAST_ROW = 20e-9


class Selector:
    """Selects on `rows`, whose predictions are at `places` among a pack's.

    The greedy rules follow the metric throughout. The blend follows the loss, and at the end
    gives way to a choice by the metric if that holds up on unseen rows. A metric of labels
    chooses their thresholds instead, so that the probabilities stay calibrated.
    """

    def __init__(
        self,
        rows: Rows,
        places: np.ndarray,
        task: Task,
        plan: Plan,
        metric: Metric | None,
        deadline: Deadline,
    ) -> None:
        self.rows, self.places, self._deadline = rows, places, deadline
        self.target, start = task.encode(rows.y, rows.weights), deadline.elapsed()
        criterion, self._metric = make_criterion(metric, self.target, rows.y), None
        call = deadline.elapsed() - start if criterion.is_slow else _FAST_ROW * len(rows)
        self._of_labels = metric if metric and metric.needs == "labels" else None
        if self._of_labels:
            deadline.expect("metric", min(MAX_CALLS * call, allowance("metric", deadline.limit)))
            criterion = MeanLoss(self.target) if plan.selection == "blend" else criterion
        if plan.selection == "blend" and not isinstance(criterion, MeanLoss):
            if _FIXED_CALLS * call < 2 * (allowed := allowance("metric", deadline.limit)):
                self._metric = metric
                choosing = min(_CALLS_PER_MEMBER * len(plan.groups[0]) * call, allowed)
                deadline.expect("metric", choosing + _FIXED_CALLS * call)
            criterion = MeanLoss(self.target)
        self.pool = Pool(criterion, plan.selection, plan.max_ensemble_size)
        self.history = PredictionHistory(self.target, rows.groups)

    def cross_fit(self) -> np.ndarray:
        """Return the ensemble's predictions. On few rows, its selection has not seen them."""
        pool, proceed = self.pool, self._deadline.begin("selection")
        unseen = self.history.cross_fit(pool.size, proceed) if pool.rule == "blend" else None
        return self.blended() if unseen is None else unseen

    def follow_metric(self, incumbent: np.ndarray) -> np.ndarray:
        """Let the metric have its say, and return the predictions of what is then the ensemble."""
        pool, deadline = self.pool, self._deadline
        if self._metric is None or deadline.left() <= 0:
            return incumbent
        candidates = pool.candidates()
        choice = select_by_metric(
            np.stack([candidate.predictions for candidate in candidates]),
            incumbent,
            self._metric,
            self.target,
            self.rows.y,
            pool.size,
            lambda: deadline.begin("metric", 0.5),
            self.rows.groups,
        )
        if choice is not None:
            pool.adopt(candidates, choice[0])
        return incumbent if choice is None else choice[1]

    def line(self, predictions: np.ndarray) -> list[float] | None:
        """Return the `Task.line` that suits the rows' `predictions`, if the loss alone selects."""
        is_plain = self.pool.rule == "blend" and self._metric is None
        return fit_line(predictions, self.target, self.rows.groups) if is_plain else None

    def with_thresholds(self, predictions: np.ndarray) -> Task:
        """Return the task, with the thresholds that suit the rows' `predictions`."""
        task = self.target.task
        if not self._of_labels or self._deadline.left() <= 0:
            return task
        how = self.target, self._of_labels, self._deadline.begin("metric")
        return replace(task, odds=choose_odds(task.decode(predictions), *how))

    def blended(self) -> np.ndarray:
        return _blend(self.pool.ensemble)

    def calibration(self, predictions: np.ndarray, served: np.ndarray) -> Calibration | None:
        """Return that of an ensemble whose predictions of the rows are like `served`."""
        # Its spreads, around centres that its selection has not flattered.
        unseen = self.target.task.raw_quantiles[2].T @ (predictions - self.blended())
        return calibrate(served + unseen, self.target, self.rows.y)

    def score(self, predictions: np.ndarray, task: Task) -> float:
        """Return the score of the ensemble's `predictions`, as the calibrated `task` gives them."""
        criterion, values = self.pool.criterion, task.decode(predictions)
        if criterion.is_slow and not task.odds:  # A greedy rule has followed it all along.
            return criterion.score(self.pool.error)
        if criterion.is_slow:
            predictions = lean(values, np.array(task.odds)).T[-task.n_scored :]
        elif task.classes is None:
            predictions = task.encode(np.sort(values.reshape(len(values), -1)).T, None).values
        return criterion.score(float(criterion.errors(criterion.reduce(predictions[None]))[0]))


class Validation:
    """The first selector decides. A second one, on other rows, only if it clearly disagrees."""

    def __init__(self, selectors: list[Selector], deadline: Deadline) -> None:
        self.selectors, self.deciding, self._deadline = selectors, selectors[0], deadline
        self.pool = selectors[0].pool
        self._evaluated: dict[Candidate, Evaluated] = {}

    def evaluate(self, keys: dict[int, int], pack: PackTrainer) -> list[Evaluated]:
        """Score a pack's members. One that has diverged gives no checkpoint."""
        results: list[Evaluated] = []
        predictions = pack.predict()
        for index, key in keys.items():
            if results and self.pool.criterion.is_slow and self._deadline.left() <= 0:
                break
            cost = costs.row_seconds(pack.members[index], pack.data.layout, has_bfloat16=False)
            scored = (
                s.pool.score(key, predictions[index].take(s.places, 1), cost)
                for s in self.selectors
            )
            if len(candidates := [*filter(None, scored)]) == len(self.selectors):
                results.append((pack.snapshot(index), candidates))
        return results

    def select(self, evaluated: list[Evaluated]) -> None:
        """Rebuild the ensemble, and drop the weights that can no longer join it."""
        known = self._evaluated | {c: item for item in evaluated for c in item[1]}
        for at, selector in enumerate(self.selectors):
            selector.pool.add(candidates[at] for _, candidates in evaluated)
            selector.history.add(candidates[at] for _, candidates in evaluated)
        self.pool.select(self._deadline.begin("selection"))
        pools = [selector.pool for selector in self.selectors]
        self._evaluated = {c: known[c] for p in pools for c in [*p.candidates(), *p.best.values()]}

    def selected(self) -> list[tuple[Candidate, Checkpoint, float]]:
        return [(c, self._evaluated[c][0], w) for c, w in self.deciding.pool.ensemble.items()]

    def picks(self) -> list[Pick]:
        return [
            Pick(key=candidate.key, step=item.step, weight=weight, member=vars(item.member))
            for candidate, item, weight in self.selected()
        ]

    def finish(self) -> np.ndarray:
        """Settle the ensemble, and return its [outputs, rows] predictions of the deciding rows."""
        for other in self.selectors[1:] if self._deadline.left() > 0 else ():
            other.pool.select(self._deadline.begin("selection"))
            own = other.cross_fit()
            first = _blend({self._evaluated[c][1][1]: w for c, w in self.pool.ensemble.items()})
            if is_clearly_better(own, first, other.target):
                self.deciding = other
                return other.follow_metric(own)
        return self.deciding.follow_metric(self.deciding.cross_fit())


def _blend(ensemble: dict[Candidate, float]) -> np.ndarray:
    return mix(np.array([*ensemble.values()]), np.stack([c.predictions for c in ensemble]))
