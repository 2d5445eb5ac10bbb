"""The validation rows' part in a fit: what they score by, and the final choice of weights."""

import numpy as np

from tabpack_core.budget import Budget
from tabpack_core.columns import split_columns
from tabpack_core.criteria import Loss, Metric, make_criterion
from tabpack_core.crossfit import Trail, select_by_metric
from tabpack_core.encoding import Encoder
from tabpack_core.inputs import Rows
from tabpack_core.plan import Plan
from tabpack_core.pool import Pool
from tabpack_core.selection import mix
from tabpack_core.trainer import Course

# The most of the limit that selecting by a metric may take, once training is over.
_METRIC_SHARE = 0.1
# Calls of the metric in that choice, and the seconds for a row of one that we compute ourselves.
_FIXED_CALLS, _CALLS_PER_MEMBER = 8, 10
_FAST_ROW = 20e-9


class Validation:
    """The greedy rules follow the metric throughout. The blend follows the loss, and at the end
    gives way to a choice by the metric if that holds up on unseen rows.
    """

    def __init__(
        self,
        rows: Rows,
        encoder: Encoder,
        course: Course,
        plan: Plan,
        metric: Metric | None,
        budget: Budget,
    ) -> None:
        task = course.target.task
        self._rows, self._budget = rows, budget
        self._target = task.encode(rows.y, rows.weights)
        table = encoder.encode(split_columns(rows.X), rows.index).to(course.hardware.device)
        start = budget.elapsed()
        criterion = make_criterion(metric, self._target, rows.y)
        self._metric, self.seconds_to_finish = None, 0.0
        if plan.selection == "blend" and not isinstance(criterion, Loss):
            call = budget.elapsed() - start if criterion.is_slow else _FAST_ROW * len(rows)
            allowed = _METRIC_SHARE * (budget.limit or np.inf)
            if _FIXED_CALLS * call < 2 * allowed:
                self._metric = metric
                choosing = min(_CALLS_PER_MEMBER * len(plan.cohorts[0]) * call, allowed)
                self.seconds_to_finish = choosing + _FIXED_CALLS * call
            criterion = Loss(self._target)
        self.pool = Pool(table, criterion, plan, budget)
        self.trail = Trail(self._target)

    def finish(self) -> np.ndarray | None:
        """Settle the ensemble, and return any cross-fitted [outputs, rows] predictions."""
        pool, budget = self.pool, self._budget
        if pool.rule != "blend" or not pool.ensemble:
            return None
        honest = self.trail.cross_fit(pool.size, budget.share(0.05))
        if self._metric is None or budget.left() <= 0:
            return honest
        candidates = pool.candidates()
        predictions = np.stack([checkpoint.predictions for checkpoint in candidates])
        weights = np.array([pool.ensemble.get(checkpoint, 0) for checkpoint in candidates])
        choice = select_by_metric(
            predictions,
            mix(weights, predictions) if honest is None else honest,
            self._metric,
            self._target,
            self._rows.y,
            pool.size,
            lambda: budget.share(_METRIC_SHARE / 2),
        )
        if choice is None:
            return honest
        pool.adopt(candidates, choice[0])
        return choice[1]
