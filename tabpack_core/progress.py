"""Showing a fit as it runs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm.auto import tqdm

from tabpack_core.learner import Learner
from tabpack_core.report import Report


def describe(report: Report) -> str:
    """Sum up the latest round."""
    _, step, running, score = report.rounds[-1]
    members = f"{running} running, {len(report.selected)} selected"
    return f"step {step}, {members}, {report.metric} {score:.5g}"


@contextmanager
def show_progress(verbose: int, limit: float | None) -> Iterator[Callable[[Learner], None] | None]:
    """Give a callback for each round: none at 0, a bar at 1, and from 2 a printed line."""
    if verbose <= 0:
        yield None
    elif verbose >= 2:
        yield lambda learner: print(
            f"TabPack {learner.budget.elapsed():.1f} s: {describe(learner.report)}", flush=True
        )
    else:
        shape = "{bar} {n:.0f}/{total:.0f} s" if limit else "{n:.0f} s"
        # With disable=None, tqdm draws only on a terminal or in a notebook.
        with tqdm(total=limit, disable=None, bar_format=f"TabPack {shape}{{postfix}}") as bar:

            def update(learner: Learner) -> None:
                bar.n = min(learner.budget.elapsed(), limit or float("inf"))
                bar.set_postfix_str(describe(learner.report))

            yield update
