"""Choosing where one label gives way to another, for a metric of labels."""

import numpy as np
from scipy.ndimage import gaussian_filter1d
from sklearn.linear_model import LogisticRegression

from tabpack_core.base.deadline import Proceed
from tabpack_core.base.targets import Target
from tabpack_core.selection.metrics import Metric

_POINTS = 33
MAX_CALLS = _POINTS + 3
_MIN_ROWS, _FEW_EXAMPLES, _DEALT_ROWS = 20, 500, 40_000


def lean(probabilities: np.ndarray, odds: np.ndarray) -> np.ndarray:
    """Return probabilities whose likeliest class is the label under these `odds`."""
    return np.asarray(probabilities * odds / (probabilities @ odds)[:, None])


def choose_odds(
    probabilities: np.ndarray, target: Target, metric: Metric, proceed: Proceed
) -> list[float] | None:
    """Return `Task.odds`, from [rows, classes] probabilities, or `None` for the likeliest class.

    Two classes get any threshold. More get a power of their frequencies, which is one number too.
    """
    n_classes, counts = probabilities.shape[1], np.bincount(target.values, target.row_weights)
    if len(target) < _MIN_ROWS or np.count_nonzero(counts) < 2:
        return None
    real = judged = np.arange(len(target)), target.values
    if n_classes == 2:
        logs = np.log(probabilities + 1e-9) @ [1, -1]
        low, high = np.quantile(logs, [0.002, 0.998]).clip(-9, 9)
        options = np.exp(np.outer(np.linspace(low, high, _POINTS), [0, 1]))
        if target.weights is None and counts.min() < _FEW_EXAMPLES:
            judged = _deal_again(logs, target.values)
    else:
        options = (probabilities.mean(0) + 1e-9) ** np.linspace(0.3, -1.5, _POINTS)[:, None]

    def score(odds: np.ndarray, rows: np.ndarray, y: np.ndarray) -> float:
        return metric.score(y, lean(probabilities, odds)[rows], target.weights)

    plain, scores = score(np.ones(n_classes), *real), np.full(_POINTS, np.nan)
    # From coarse to fine, so that a slow metric still covers the range.
    for at in sorted(range(_POINTS), key=lambda at: -(at & -at or _POINTS)):
        scores[at] = score(options[at], *judged)
        if not proceed():
            break
    if not len(known := np.flatnonzero(np.isfinite(scores))):
        return None
    # A metric of labels is jagged, and its highest point is mostly luck.
    smooth = gaussian_filter1d(np.interp(range(_POINTS), known, scores[known]), 1.0, mode="nearest")
    best = known[smooth[known].argmax()]
    return None if score(options[best], *real) <= plain else list(options[best].tolist())


def _deal_again(logs: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row several times, with labels that evenly follow a logistic curve.

    Where a few examples happen to fall would otherwise decide the threshold.
    """
    rows = logs.argsort().repeat(min(_DEALT_ROWS // len(logs) + 1, 10))
    curve = LogisticRegression(C=1e3).fit(logs[:, None], labels)
    counts = curve.predict_proba(logs[rows, None])[:, 1].cumsum().round()
    return rows, np.diff(counts, prepend=0).astype(labels.dtype)
