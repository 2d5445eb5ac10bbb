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
_MIN_METRIC_CALLS = 12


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
        criterion = make_criterion(metric, self._target, rows.y)
        self._metric = None
        self.seconds_to_finish = 0.0
        if plan.selection == "blend":
            if not isinstance(criterion, Loss):
                start = budget.elapsed()
                criterion.constant_error()  # A broken metric fails here, before any training.
                call, allowed = budget.elapsed() - start, _METRIC_SHARE * (budget.limit or np.inf)
                if _MIN_METRIC_CALLS * call < 3 * allowed:
                    self._metric = metric
                    calls = 10 * len(plan.cohorts[0])
                    self.seconds_to_finish = min(calls * call, allowed + 6 * call)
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
