"""Pictures of a fit. They use no pyplot, so they need no display and leave no state.

Several reports are the folds of one bag.
"""

from collections.abc import Sequence
from io import BytesIO
from typing import Any

import numpy as np
import pandas as pd

from tabpack_core.base.losses import Binary, Median, Quantiles, Regression, Tweedie
from tabpack_core.base.members import HYPERPARAMETERS, Number
from tabpack_core.report import Report

try:
    from matplotlib.axes import Axes
    from matplotlib.collections import LineCollection
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D
    from matplotlib.patches import Patch
except ImportError as error:
    raise ImportError("Plots need matplotlib: pip install 'tabpack-autogluon[plot]'") from error

_ENSEMBLE, _SELECTED, _OTHER, _BAND = "#d1481f", "#2a6f9e", "#b4bcc4", "#e6eaee"
_LOSSES = {Binary.name, Regression.name, Quantiles.name, Median.name, Tweedie.name}
_MAX_BARS = 20


class _Figure(Figure):
    def _repr_png_(self) -> bytes:
        """Without this, a notebook shows a figure only once pyplot has been set up."""
        image = BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def plot_history(reports: Sequence[Report]) -> Figure:
    """Draw the ensemble's validation score against time, with each member's behind it."""
    reports = [report for report in reports if report.rounds]
    if not reports:
        raise ValueError("This model has no history: it was refitted without validation rows.")
    # A fold whose rows leave the metric undefined reports the loss, which needs another axis.
    metric = reports[0].metric
    reports = [report for report in reports if report.metric == metric]
    figure = _Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.subplots()
    others: list[np.ndarray] = []
    chosen: list[np.ndarray] = []
    checkpoints = []
    for report in reports:
        picked = {(item["member"], item["step"]) for item in report.selected}
        keys = {key for key, _ in picked}
        for key, rows in report.member_history.groupby("member"):
            (chosen if key in keys else others).append(rows[["time", "score"]].to_numpy())
        checkpoints += [(t, s) for t, step, key, s in report.evaluations if (key, step) in picked]

    fade = len(reports) ** -0.5
    if others:
        style = {"color": _OTHER, "linewidth": 0.8, "alpha": 0.8 * fade}
        axes.add_collection(LineCollection(others, label="Other members", **style))
    style = {"color": _SELECTED, "linewidth": 0.9, "alpha": 0.55 * fade}
    axes.add_collection(LineCollection(chosen, label="Selected members", **style))
    times, scores = np.reshape(checkpoints, (-1, 2)).T
    axes.scatter(times, scores, 16 * fade, _SELECTED, label="Selected checkpoints", zorder=4)
    label = "Ensemble" if len(reports) == 1 else "Ensemble of each fold"
    for history in (report.history for report in reports):
        axes.plot(
            history["time"],
            history["score"],
            color=_ENSEMBLE,
            linewidth=2.4 * fade**0.5,
            marker="o",
            markersize=5,
            markevery=[-1],
            zorder=3,
            label=label,
        )
        label = ""

    is_loss = metric in _LOSSES
    _zoom(axes, reports, scores, 1 if is_loss else -1)
    axes.set_xlim(left=0)
    axes.set_xlabel("Seconds since the fit began")
    direction = "lower" if is_loss else "higher"
    axes.set_ylabel(f"Validation {metric}\n{direction} is better", parse_math=False, usetex=False)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.2)
    figure.legend(loc="outside upper center", ncols=4, frameon=False, reverse=True, fontsize=9)
    return figure


def _zoom(axes: Axes, reports: list[Report], selected: np.ndarray, sign: int) -> None:
    """Cut off the worst scores: early and diverged members would flatten all the rest."""
    ensembles = [sign * report.history["score"] for report in reports]
    members = sign * pd.concat([report.member_history for report in reports])["score"]
    best = min(members.min(), *(errors.min() for errors in ensembles))
    needed = max([*(sign * selected), *(errors.median() for errors in ensembles)])
    worst = np.clip(members.quantile(0.6), needed, best + 4 * (needed - best))
    if worst > best:
        span = worst - best
        axes.set_ylim(*sorted([sign * (best - 0.06 * span), sign * (worst + 0.25 * span)]))


def plot_ranges(reports: Sequence[Report]) -> Figure:
    """Draw where the selected members lie in each range. Widen one whose end they crowd."""
    space = reports[0].space
    if not space:
        raise ValueError("This model has no sampling ranges: it was refitted from a recipe.")
    members = pd.concat([_distinct_members(report) for report in reports], ignore_index=True)
    members["weight"] /= len(reports)
    known = [name for name in HYPERPARAMETERS if name in members]
    names = [name for name in known if len({*space.get(name, ()), *members[name]}) > 1]
    if not names:
        raise ValueError("There is no range to draw: every member hyperparameter was fixed.")

    figure = _Figure(figsize=(8, 0.5 + 0.68 * len(names)), layout="constrained")
    weights = members["weight"].to_numpy()
    areas = weights * min(1100, 200 / weights.max())
    # A member keeps its height in every row, so that equal values do not hide each other.
    heights = (np.arange(len(members)) + 0.5) / len(members) * 1.3 - 0.65
    for name, axes in zip(names, figure.subplots(len(names), squeeze=False)[:, 0], strict=True):
        entry, kind, values = space.get(name, []), HYPERPARAMETERS[name], members[name].tolist()
        if isinstance(entry, tuple) and isinstance(kind, Number):
            places = _draw_range(axes, kind, entry, values)
            order = np.argsort(places)
            median = places[order][np.searchsorted(weights[order].cumsum(), weights.sum() / 2)]
            axes.axvline(median, color=_ENSEMBLE, linewidth=2, zorder=2)
        else:
            places = _draw_choices(axes, entry, values)
        axes.scatter(
            places, heights, areas, _SELECTED, alpha=0.7, edgecolors="white", linewidths=0.5
        ).set(zorder=3, clip_on=False)
        axes.set(ylim=(-1, 1), yticks=[])
        axes.set_ylabel(name, rotation=0, ha="right", va="center")
        axes.tick_params(labelsize=8, length=2, pad=1)
        axes.minorticks_off()
        axes.spines[:].set_visible(False)
    legend = [
        Patch(color=_BAND, label="Sampled"),
        Line2D([], [], color=_SELECTED, marker="o", ls="", label="Selected member, area by weight"),
        Line2D([], [], color=_ENSEMBLE, marker="|", ls="", ms=11, mew=2, label="Weighted median"),
    ]
    figure.legend(handles=legend, loc="outside upper center", ncols=3, frameon=False, fontsize=9)
    return figure


def plot_importances(names: Sequence[str], importances: np.ndarray) -> Figure:
    """Draw the most important columns, and what is left for all others."""
    order = np.argsort(-importances, kind="stable")
    shown, others = order[:_MAX_BARS], order[_MAX_BARS:]
    labels = [" ".join(names[at].split()) for at in shown]
    labels = [text if len(text) <= 40 else f"{text[:20]}…{text[-19:]}" for text in labels]
    figure = _Figure(figsize=(8, 0.9 + 0.28 * (len(shown) + 1)), layout="constrained")
    axes = figure.subplots()
    axes.barh(range(len(shown)), importances[shown], color=_SELECTED)
    if len(others):
        axes.barh(len(shown), importances[others].sum(), color=_OTHER)
        labels.append(f"{len(others):,} others")
    axes.set_yticks(range(len(labels)), labels, parse_math=False, usetex=False)
    axes.invert_yaxis()
    axes.set_xlabel("Share of the mean absolute contribution")
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def _distinct_members(report: Report) -> pd.DataFrame:
    """Several checkpoints of one member count as one member, with their total weight."""
    by_member = report.members.groupby("member")
    return by_member.first().assign(weight=by_member["weight"].sum())


def _draw_range(axes: Axes, kind: Number, ends: tuple[float, float], values: Any) -> np.ndarray:
    """Shade a range on the scale that it is sampled on, and return the values' places."""
    low, high = ends
    axes.axvspan(low, high, color=_BAND, linewidth=0)
    positive = [value for value in (kind.draw(low, high, 0.5), low, high, *values) if value > 0]
    if kind.log and min(low, *values) > 0:
        axes.set_xscale("log")
    elif kind.log:  # Zero has no logarithm, so it stands a little apart.
        axes.set_xscale("symlog", linthresh=min(positive), linscale=0.4)
    if kind.step:
        ticks = [kind.draw(low, high, at) for at in np.linspace(0, 0.999, 9).tolist()]
    elif kind.log:
        start = low or min(positive)
        ticks = [start, *(float(f"{x:.1g}") for x in np.geomspace(start, high or start, 5)[1:-1])]
        ticks = [tick for tick in ticks if low <= tick <= high]
    else:
        ticks = [(low + high) / 2]
    ticks = sorted({low, *ticks, high})
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.margins(x=0.03)
    return np.array(values, float)


def _draw_choices(axes: Axes, choices: Sequence[Any], values: list[Any]) -> np.ndarray:
    """Shade one cell for each choice, and return the values' places, spread over their cells."""
    options = sorted({*choices, *values})
    places = np.array([options.index(value) for value in values], float)
    for index, option in enumerate(options):
        if option in choices:
            axes.axvspan(index - 0.48, index + 0.48, color=_BAND, linewidth=0)
    labels = [option if isinstance(option, str) else f"{option:g}" for option in options]
    axes.set_xticks(range(len(options)), labels)
    margin = 0.48 + 0.03 * (len(options) - 0.04)
    axes.set_xlim(-margin, len(options) - 1 + margin)
    return places + 0.5 * (np.arange(len(values)) * 0.618 % 1 - 0.5)
