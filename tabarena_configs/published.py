"""Published per-task errors, checked and cut down to the splits of a run."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from tabarena_configs.csv_files import read_csv
from tabarena_configs.errors import InputError, describe
from tabarena_configs.tasks import Task

SPLIT = ["dataset", "fold"]  # TabArena's results call the split's index "fold".
TIMES = ["time_train_s", "time_infer_s"]


def load_published(source: pd.DataFrame | str | Path, tasks: Sequence[Task]) -> pd.DataFrame:
    """One row for each published method on each split of `tasks` that it has a result for."""
    try:
        frame = source if isinstance(source, pd.DataFrame) else read_csv(Path(source))
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read the published errors: {describe(error)}") from error
    for column in ("dataset", "method", "metric_error"):
        if column not in frame:
            raise InputError(f"the published errors have no column {column!r}")
    if "fold" not in frame:
        if seeded := [task.name for task in tasks if not task.has_fixed_splits]:
            raise InputError(f"task {seeded[0]!r} needs the published split as a column 'is_test'")
        frame = frame.assign(fold=0)

    frame = frame.reindex(columns=[*SPLIT, "method", "metric_error", *TIMES, "imputed"])
    for column in ("fold", "metric_error", *TIMES):
        frame[column] = pd.to_numeric(frame[column], errors="coerce")
    frame["imputed"] = frame["imputed"].isin([True])
    splits = [(task.name, split) for task in tasks for split in range(task.n_splits)]
    frame = frame[pd.MultiIndex.from_frame(frame[SPLIT]).isin(splits)]
    covered = set(zip(frame["dataset"], frame["fold"], strict=True))
    if absent := [split for split in splits if split not in covered]:
        raise InputError("the published errors lack task {!r}, split {}".format(*absent[0]))

    errors = frame["metric_error"]
    problems = {
        "appears twice": frame.duplicated([*SPLIT, "method"]),
        "is not a finite error of 0 or more": ~(np.isfinite(errors) & (errors > -1e-15)),
    }
    for problem, is_bad in problems.items():
        if is_bad.any():
            row = frame[is_bad].iloc[0]
            raise InputError(f"the published {row['method']!r} on {row['dataset']!r} {problem}")
    return frame
