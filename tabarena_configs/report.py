"""What a run hands back, and its files."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from tabarena_configs.csv_files import to_csv
from tabarena_configs.jobs import Job
from tabarena_configs.plots import draw_plots
from tabarena_configs.published import SPLIT
from tabarena_configs.scoring import leaderboard, per_task_errors
from tabarena_configs.store import Store
from tabarena_configs.worker import Failure
from tabpack_core.base.files import replacing


@dataclass(frozen=True)
class Report:
    """The results of a run, as its three CSV files hold them.

    Parameters
    ----------
    leaderboard, per_task, failures : DataFrame
        Kept as the attributes of the same names.

    Attributes
    ----------
    leaderboard : DataFrame
        One row for each ``method``: ``elo`` with its 95% interval (``elo+``, ``elo-``), the mean
        ``rank``, ``winrate``, the median ``time_train_s`` and ``time_infer_s``, the number of
        ``imputed`` splits, and ``source`` (``"run"`` or ``"published"``).
    per_task : DataFrame
        One row for each ``dataset``, split (``fold``) and ``method`` of the run: the ``metric``,
        the test error ``metric_error``, the validation error ``metric_error_val``, both times and,
        if there are published errors, the ``published_error`` of the method of that name.
    failures : DataFrame
        One row for each failed job: ``dataset``, ``fold``, ``config``, ``cause``, ``traceback``.
    """

    leaderboard: pd.DataFrame
    per_task: pd.DataFrame
    failures: pd.DataFrame

    def write(self, out: Path) -> None:
        """Write the CSV files and the plots. If that fails, the old ones stay as they were.

        Parameters
        ----------
        out : Path
            An existing directory.
        """
        tables = {f"{name}.csv": to_csv(frame) for name, frame in vars(self).items()}
        plots = draw_plots(self.leaderboard)
        # No file is replaced before all are written, so that a full disk cannot mix two runs.
        with contextlib.ExitStack() as stack:
            for name, content in (tables | plots).items():
                if content is not None:
                    file = stack.enter_context(replacing(out / name))
                    file.write(content)
                    file.flush()
        for name, content in plots.items():
            if content is None:
                (out / name).unlink(missing_ok=True)


def make_report(
    jobs: Sequence[Job],
    failures: Mapping[Job, Failure],
    store: Store,
    published: pd.DataFrame | None,
) -> Report:
    per_task = per_task_errors([job for job in jobs if job not in failures], store)
    # TabPack's jobs come first, but a baseline makes the steadier anchor.
    defaults = dict.fromkeys(f"{job.config.family} (default)" for job in jobs)
    board = leaderboard(per_task, published, sorted(defaults, key=lambda name: "TABPACK" in name))
    if published is not None:
        errors = published.set_index([*SPLIT, "method"])["metric_error"]
        rows = pd.MultiIndex.from_frame(per_task[[*SPLIT, "method"]])
        per_task["published_error"] = errors.reindex(rows).to_numpy()
    failed = pd.DataFrame(
        [
            (job.task.name, job.split, job.config.experiment.name, failure.cause, failure.details)
            for job, failure in failures.items()
        ],
        columns=[*SPLIT, "config", "cause", "traceback"],
    )
    return Report(board, per_task, failed)
