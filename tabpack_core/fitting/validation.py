"""The validation rows' part in a fit: scoring checkpoints, and choosing the ensemble from them."""

from dataclasses import replace

import numpy as np

from tabpack_core.base.deadline import Deadline, allowance
from tabpack_core.base.network import Selected
from tabpack_core.base.targets import Target
from tabpack_core.nn.batches import DeviceTable
from tabpack_core.nn.trainer import PackTrainer
from tabpack_core.planning import costs
from tabpack_core.planning.plan import Plan
from tabpack_core.selection.criteria import MeanLoss, make_criterion
from tabpack_core.selection.crossfit import PredictionHistory, select_by_metric
from tabpack_core.selection.metrics import Metric
from tabpack_core.selection.pool import Candidate, Pool
from tabpack_core.selection.rules import mix

Checkpoints = dict[Candidate, Selected]

# Calls of the metric in the final choice, and the seconds for a row of one that we compute.
_FIXED_CALLS, _CALLS_PER_MEMBER = 8, 10
_FAST_ROW = 20e-9


class Validation:
    """The greedy rules follow the metric throughout. The blend follows the loss, and at the end
    gives way to a choice by the metric if that holds up on unseen rows.
    """

    def __init__(
        self,
        table: DeviceTable,
        target: Target,
        y: np.ndarray,
        plan: Plan,
        metric: Metric | None,
        deadline: Deadline,
    ) -> None:
        self._table, self._y, self._deadline = table, y, deadline
        start = deadline.elapsed()
        criterion, self._metric = make_criterion(metric, target, y), None
        if plan.selection == "blend" and not isinstance(criterion, MeanLoss):
            call = deadline.elapsed() - start if criterion.is_slow else _FAST_ROW * len(y)
            if _FIXED_CALLS * call < 2 * (allowed := allowance("metric", deadline.limit)):
                self._metric = metric
                choosing = min(_CALLS_PER_MEMBER * len(plan.groups[0]) * call, allowed)
                deadline.expect("metric", choosing + _FIXED_CALLS * call)
            criterion = MeanLoss(target)
        self.pool = Pool(criterion, plan.selection, plan.max_ensemble_size)
        self._history = PredictionHistory(target)
        self._checkpoints: Checkpoints = {}

    def evaluate(
        self, keys: tuple[int, ...], pack: PackTrainer
    ) -> list[tuple[Candidate, Selected]]:
        """Score a pack's members. One that has diverged gives no checkpoint."""
        results: list[tuple[Candidate, Selected]] = []
        for index, predictions in enumerate(pack.predict(self._table)):
            if results and self.pool.criterion.is_slow and self._deadline.left() <= 0:
                break
            cost = costs.row_seconds(pack.members[index], pack.data.layout, has_bfloat16=False)
            if candidate := self.pool.score(keys[index], predictions.copy(), cost):
                results.append((candidate, pack.snapshot(index)))
        return results

    def select(self, checkpoints: Checkpoints) -> None:
        """Rebuild the ensemble, and drop the weights that can no longer join it."""
        pool, known = self.pool, self._checkpoints | checkpoints
        pool.add(checkpoints)
        self._history.add(checkpoints)
        pool.select(self._deadline.begin("selection"))
        self._checkpoints = {c: known[c] for c in [*pool.candidates(), *pool.best.values()]}

    def selected(self) -> Checkpoints:
        return {c: replace(self._checkpoints[c], weight=w) for c, w in self.pool.ensemble.items()}

    def finish(self) -> np.ndarray | None:
        """Settle the ensemble, and return any cross-fitted [outputs, rows] predictions."""
        pool, deadline = self.pool, self._deadline
        if pool.rule != "blend":
            return None
        cross_fitted = self._history.cross_fit(pool.size, deadline.begin("selection"))
        if self._metric is None or deadline.left() <= 0:
            return cross_fitted
        candidates = pool.candidates()
        predictions = np.stack([candidate.predictions for candidate in candidates])
        weights = np.array([pool.ensemble.get(candidate, 0) for candidate in candidates])
        choice = select_by_metric(
            predictions,
            mix(weights, predictions) if cross_fitted is None else cross_fitted,
            self._metric,
            pool.criterion.target,
            self._y,
            pool.size,
            lambda: deadline.begin("metric", 0.5),
        )
        if choice is None:
            return cross_fitted
        pool.adopt(candidates, choice[0])
        return choice[1]
