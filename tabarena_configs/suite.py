"""The official TabArena tasks and results. Both are downloaded on first use."""

from collections.abc import Sequence

import pandas as pd
from tabarena.benchmark.task.in_memory import InMemoryTaskWrapper
from tabarena.benchmark.task.openml.spec import OpenMLTaskSpec
from tabarena.contexts import TabArenaContext

from tabarena_configs.errors import InputError
from tabarena_configs.manifest import select
from tabarena_configs.tasks import OUTER_FOLDS, Task

SUITES = {"tabarena-lite": "lite", "tabarena": "all"}


def load_suite(suite: str, names: Sequence[str]) -> tuple[list[Task], pd.DataFrame]:
    """Return the suite's tasks and every published method's errors."""
    if suite not in SUITES:
        raise InputError(f"unknown suite {suite!r}; choose from {list(SUITES)}")
    context = TabArenaContext(backend="native")
    collection = context.task_metadata_collection.subset_tasks(subset=SUITES[suite])
    tasks = []
    for name in select(collection.dataset_names(), names):
        entries = [entry for entry in collection if entry.tabarena_task_name == name]  # Per split.
        spec = OpenMLTaskSpec(entries[0].task_id_str).with_task_metadata(entries[0])
        source = spec.load()
        splits: dict[int, dict] = {}
        for split in range(len(entries)):
            repeat, fold = divmod(split, OUTER_FOLDS)
            splits.setdefault(repeat, {})[fold] = source.get_split_indices(fold=fold, repeat=repeat)
        # OpenML's task objects read from a disk cache, which Ray workers do not share.
        wrapper = InMemoryTaskWrapper(
            dataset=source.combine_X_y(), splits=splits, metadata=entries[0]
        )
        tasks.append(Task(name, str(spec.cache_key), wrapper, len(entries), has_fixed_splits=True))
    return tasks, context.load_results()
