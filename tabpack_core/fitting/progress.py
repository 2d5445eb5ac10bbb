"""Showing a fit as it runs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm.auto import tqdm

from tabpack_core.report import Report


def describe(report: Report) -> str:
    """Sum up the latest round."""
    _, step, running, score = report.rounds[-1]
    members = f"{running} running, {len(report.selected)} selected"
    return f"step {step}, {members}, {report.metric} {score:.5g}"


@contextmanager
def show_progress(verbose: int, limit: float | None) -> Iterator[Callable[[Report], None]]:
    """Give a callback for each round: silent at 0, a bar at 1, and from 2 a printed line."""
    if verbose <= 0:
        yield lambda report: None
    elif verbose >= 2:
        yield lambda report: print(
            f"TabPack {report.rounds[-1][0]:.1f} s: {describe(report)}", flush=True
        )
    else:
        shape = "{bar} {n:.0f}/{total:.0f} s" if limit else "{n:.0f} s"
        # With disable=None, tqdm draws only on a terminal or in a notebook.
        with tqdm(total=limit, disable=None, bar_format=f"TabPack {shape}{{postfix}}") as bar:

            def update(report: Report) -> None:
                bar.n = min(report.rounds[-1][0], limit or float("inf"))
                bar.set_postfix_str(describe(report))

            yield update
