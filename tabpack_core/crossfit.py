"""Judging a selection on rows that it has not seen.

Checkpoints and weights that were chosen on a few validation rows score too well on those rows.
"""

from collections import defaultdict
from collections.abc import Callable

import numpy as np

from tabpack_core.criteria import Loss, Metric, make_criterion
from tabpack_core.pool import Checkpoint
from tabpack_core.selection import Proceed, blend, greedy, mix
from tabpack_core.targets import Target

_PARTS = 5
# With more validation values than this the optimism is slight, and the trail would be large.
_MAX_ROWS, _MAX_VALUES = 4000, 40_000


class Trail:
    """Every checkpoint's validation predictions, kept only while the validation set is small."""

    def __init__(self, target: Target) -> None:
        n_values = len(target) * target.task.objective.n_outputs
        self._is_kept = 2 * _PARTS <= len(target) <= _MAX_ROWS and n_values <= _MAX_VALUES
        self._target = target
        self._predictions: dict[int, list[np.ndarray]] = defaultdict(list)

    def add(self, checkpoints: list[Checkpoint]) -> None:
        for checkpoint in checkpoints if self._is_kept else ():
            self._predictions[checkpoint.key].append(checkpoint.predictions)

    def cross_fit(self, size: int, proceed: Proceed) -> np.ndarray | None:
        """Predict each part of the rows by checkpoints and a blend chosen on the other parts."""
        if not self._predictions:
            return None
        target, loss = self._target, Loss(self._target)
        parts = _deal(target, _PARTS)
        outside = (parts != np.arange(_PARTS)[:, None]) * target.row_weights
        candidates: list[list[np.ndarray]] = [[] for _ in range(_PARTS)]
        for trail in map(np.stack, self._predictions.values()):
            losses = loss.objective.losses(loss.evidence(trail))
            best, last = np.einsum("cn,pn->pc", losses, outside).argmin(1), len(trail) - 1
            # The one between stands in for the checkpoints that the pool kept along the way.
            for picks, index in zip(candidates, best, strict=True):
                picks += [trail[at] for at in sorted({index, (index + last) // 2, last})]
        honest = np.empty_like(candidates[0][0])
        for part in range(_PARTS):
            predictions, others = np.stack(candidates[part]), np.flatnonzero(parts != part)
            criterion = Loss(target[others])
            weights, _ = blend(
                criterion.evidence(predictions[..., others]), criterion, size, proceed
            )
            honest[:, parts == part] = mix(weights, predictions[..., parts == part])
        return honest


def select_by_metric(
    predictions: np.ndarray,
    incumbent: np.ndarray,
    metric: Metric,
    target: Target,
    y: np.ndarray,
    size: int,
    allowance: Callable[[], Proceed],
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return weights chosen greedily by `metric` and their cross-fitted predictions, if they win.

    They win if a choice made on each half of the rows beats the `incumbent` on the other half.
    A metric such as accuracy is too noisy to be followed without that test. `allowance` starts
    the time for one half.
    """
    if len(target) < 4:
        return None
    halves = [np.flatnonzero(_deal(target, 2) == half) for half in range(2)]
    criteria = [make_criterion(metric, target[rows], y[rows]) for rows in halves]
    if any(isinstance(criterion, Loss) for criterion in criteria):
        return None
    total, honest = np.zeros(len(predictions)), np.empty_like(incumbent)
    for seen, unseen in [(0, 1), (1, 0)]:
        weights, _ = greedy(predictions[..., halves[seen]], criteria[seen], size, allowance())
        rows = halves[unseen]
        honest[:, rows] = mix(weights, predictions[..., rows])
        errors = criteria[unseen].errors(np.stack([honest[:, rows], incumbent[:, rows]]))
        if not errors[0] < errors[1]:
            return None
        total += weights
    total[np.argsort(-total, kind="stable")[size:]] = 0
    return total / total.sum(), honest


def _deal(target: Target, n_parts: int) -> np.ndarray:
    """Deal the rows out in the target's order, so that the parts are alike."""
    parts = np.empty(len(target), int)
    parts[np.argsort(target.values, kind="stable")] = np.arange(len(target)) % n_parts
    return parts
