"""Choosing where one label gives way to another, for a metric of labels."""

import numpy as np
from scipy.ndimage import gaussian_filter1d

from tabpack_core.base.deadline import Proceed
from tabpack_core.base.targets import Target
from tabpack_core.selection.metrics import Metric

_POINTS = 33
MAX_CALLS = _POINTS + 2
_MIN_ROWS = 20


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
    if n_classes == 2:
        logs = np.log(probabilities + 1e-9) @ [1, -1]
        low, high = np.quantile(logs, [0.002, 0.998]).clip(-9, 9)
        options = np.exp(np.outer(np.linspace(low, high, _POINTS), [0, 1]))
    else:
        options = (probabilities.mean(0) + 1e-9) ** np.linspace(0.3, -1.5, _POINTS)[:, None]

    def score(odds: np.ndarray) -> float:
        return metric.score(target.values, lean(probabilities, odds), target.weights)

    plain, scores = score(np.ones(n_classes)), np.full(_POINTS, np.nan)
    # From coarse to fine, so that a slow metric still covers the range.
    for at in sorted(range(_POINTS), key=lambda at: -(at & -at or _POINTS)):
        scores[at] = score(options[at])
        if not proceed():
            break
    if not len(known := np.flatnonzero(np.isfinite(scores))):
        return None
    # A metric of labels is jagged, and its highest point is mostly luck.
    smooth = gaussian_filter1d(np.interp(range(_POINTS), known, scores[known]), 1.0, mode="nearest")
    best = known[smooth[known].argmax()]
    return None if scores[best] <= plain else list(options[best].tolist())
