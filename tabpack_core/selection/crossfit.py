"""Judging a selection on rows that it has not seen.

Checkpoints and weights that were chosen on a few validation rows score too well on those rows.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable

import numpy as np

from tabpack_core.base.deadline import Proceed
from tabpack_core.base.targets import Target
from tabpack_core.selection.criteria import MeanLoss, make_criterion
from tabpack_core.selection.metrics import Metric
from tabpack_core.selection.pool import Candidate
from tabpack_core.selection.rules import blend, greedy, mix

_PARTS = 5
# With more validation values than this the optimism is slight, and the history would be large.
_MAX_ROWS, _MAX_VALUES = 4000, 40_000


class PredictionHistory:
    """Every checkpoint's validation predictions, kept only while the validation set is small."""

    def __init__(self, target: Target, groups: np.ndarray | None = None) -> None:
        n_values = len(target) * target.task.n_scored
        self._is_kept = 2 * _PARTS <= len(target) <= _MAX_ROWS and n_values <= _MAX_VALUES
        self._target, self._groups = target, groups
        self._predictions: dict[int, list[np.ndarray]] = defaultdict(list)

    def add(self, candidates: Iterable[Candidate]) -> None:
        for candidate in candidates if self._is_kept else ():
            self._predictions[candidate.key].append(candidate.predictions)

    def cross_fit(self, size: int, proceed: Proceed) -> np.ndarray | None:
        """Predict each part of the rows by checkpoints and a blend chosen on the other parts."""
        if not self._predictions:
            return None
        target, loss = self._target, MeanLoss(self._target)
        parts = _deal(target, _PARTS, self._groups)
        outside = (parts != np.arange(_PARTS)[:, None]) * target.row_weights
        candidates: list[list[np.ndarray]] = [[] for _ in range(_PARTS)]
        for history in map(np.stack, self._predictions.values()):
            losses = loss.loss.by_row(loss.reduce(history))
            best, last = np.einsum("cn,pn->pc", losses, outside).argmin(1), len(history) - 1
            # The one between stands in for the checkpoints that the pool kept along the way.
            for picks, index in zip(candidates, best, strict=True):
                picks += [history[at] for at in sorted({index, (index + last) // 2, last})]
        cross_fitted = np.empty_like(candidates[0][0])
        for part in range(_PARTS):
            predictions, others = np.stack(candidates[part]), np.flatnonzero(parts != part)
            criterion = MeanLoss(target[others])
            weights, _ = blend(loss.reduce(predictions)[..., others], criterion, size, proceed)
            cross_fitted[:, parts == part] = mix(weights, predictions[..., parts == part])
        return cross_fitted


def select_by_metric(
    predictions: np.ndarray,
    incumbent: np.ndarray,
    metric: Metric,
    target: Target,
    y: np.ndarray,
    size: int,
    allowance: Callable[[], Proceed],
    groups: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return weights chosen greedily by `metric` and their cross-fitted predictions, if they win.

    They win if a choice made on each half of the rows beats the `incumbent` on the other half.
    A metric such as accuracy is too noisy to be followed without that test. `allowance` starts
    the time for one half.
    """
    if len(target) < 4:
        return None
    halves = [np.flatnonzero(_deal(target, 2, groups) == half) for half in range(2)]
    try:
        criteria = [make_criterion(metric, target[rows], y[rows]) for rows in halves]
    except ValueError:  # A metric that works on all rows may refuse a half, such as one of zeros.
        return None
    if any(isinstance(criterion, MeanLoss) for criterion in criteria):
        return None
    total, cross_fitted = np.zeros(len(predictions)), np.empty_like(incumbent)
    for seen, unseen in [(0, 1), (1, 0)]:
        weights, _ = greedy(predictions[..., halves[seen]], criteria[seen], size, allowance())
        rows = halves[unseen]
        cross_fitted[:, rows] = mix(weights, predictions[..., rows])
        errors = criteria[unseen].errors(np.stack([cross_fitted[:, rows], incumbent[:, rows]]))
        if not errors[0] < errors[1]:
            return None
        total += weights
    total[np.argsort(-total, kind="stable")[size:]] = 0
    return total / total.sum(), cross_fitted


def _deal(target: Target, n_parts: int, groups: np.ndarray | None) -> np.ndarray:
    """Deal rows, or whole groups, out in the target's order, so that the parts are alike."""
    units = np.arange(len(target))
    if groups is not None and len(np.unique(groups)) >= _PARTS:
        units = np.unique(groups, return_inverse=True)[1]
    means = np.bincount(units, target.values) / np.bincount(units)
    return np.asarray(means.argsort(kind="stable").argsort()[units] % n_parts)


def is_clearly_better(first: np.ndarray, second: np.ndarray, target: Target) -> bool:
    """Whether `first` has the lower loss, by a gap that is neither luck nor slight."""
    loss, shares = target.task.loss, target.row_weights / target.row_weights.sum()
    own, other = loss.by_row(loss.reduce(np.stack([first, second]), target.values))
    gain = ((other - own) * shares).sum()
    error = np.sqrt(np.square((other - own - gain) * shares).sum())
    return len(target) >= 4 * _PARTS and bool(gain > max(3 * error, 0.02 * (other * shares).sum()))
