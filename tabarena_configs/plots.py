"""Plots of a leaderboard. They use no pyplot, so they need no display and leave no state."""

import io

import matplotlib
import pandas as pd
from matplotlib.figure import Figure

COLOURS = {"published": "#8d99a6", "run": "#d1481f"}


def draw_plots(board: pd.DataFrame) -> dict[str, bytes | None]:
    """Each plot as a PNG by its file name, or None if there is no Elo to show."""
    plots = {"elo.png": _elo, "elo_vs_time.png": _elo_against_time}
    if board["elo"].isna().all():
        return dict.fromkeys(plots)
    with matplotlib.rc_context({"text.parse_math": False, "text.usetex": False}):
        return {name: _png(draw(board.reset_index(drop=True))) for name, draw in plots.items()}


def _png(figure: Figure) -> bytes:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=130)
    return image.getvalue()


def _elo(board: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(8, 1.4 + 0.2 * len(board)), layout="constrained")
    axes = figure.subplots()
    for source, rows in board.groupby("source"):
        elo, interval = rows["elo"].to_numpy(), rows[["elo-", "elo+"]].to_numpy().T
        axes.errorbar(elo, list(rows.index), xerr=interval, fmt="o", color=COLOURS[str(source)])
    axes.set_yticks(board.index, board["method"], fontsize=8)
    for label, source in zip(axes.get_yticklabels(), board["source"], strict=True):
        label.set_fontweight("bold" if source == "run" else "normal")
    axes.set(xlabel="Elo, with 95% interval", ylim=(len(board) - 0.4, -0.6))
    axes.grid(alpha=0.25)
    return figure


def _elo_against_time(board: pd.DataFrame) -> Figure:
    board = board[board["time_train_s"] > 0].sort_values("time_train_s")
    figure = Figure(figsize=(9, 5.5), layout="constrained")
    axes = figure.subplots()
    front = board[board["elo"] == board["elo"].cummax()]
    axes.step(front["time_train_s"], front["elo"], ":", where="post", color="black", linewidth=1)
    # Labels beside the points would overlap, so a legend names this run's rows and the front.
    is_named = (board["source"] == "run") | board.index.isin(front.index)
    named = board[is_named].sort_values(["source", "elo"], ascending=False)
    for number, (_, row) in enumerate(named.iterrows()):
        is_own = row["source"] == "run"
        axes.plot(
            row["time_train_s"],
            row["elo"],
            "osD^vPX"[number % 7],
            label=row["method"],
            markersize=11 if is_own else 6,
            markeredgecolor="black" if is_own else "none",
            alpha=0.85,
        )
    if len(others := board[~is_named]):
        axes.plot(others["time_train_s"], others["elo"], ".", color="#b4bcc4", label="Others")
    axes.set(xscale="log", xlabel="Median fit time of a split, in seconds", ylabel="Elo")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter("")
    axes.set_xlim(board["time_train_s"].min() / 3.2, board["time_train_s"].max() * 3.2)
    axes.grid(alpha=0.25)
    figure.legend(loc="outside right upper", fontsize=8, labelspacing=0.9)
    return figure
