"""Tables as TabArena tasks, held in memory so that they can travel to any worker."""

import hashlib
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.model_selection import RepeatedKFold, RepeatedStratifiedKFold
from tabarena.benchmark.task import UserTask
from tabarena.benchmark.task.in_memory import InMemoryTaskWrapper
from tabarena.benchmark.task.user_task import from_sklearn_splits_to_user_task_splits

from tabarena_configs.errors import InputError
from tabarena_configs.tables import Table, clean_table

OUTER_FOLDS = 3
BAG_FOLDS = 8

Splits = dict[int, dict[int, tuple[list[int], list[int]]]]  # repeat -> fold -> (train, test)


@dataclass(frozen=True, eq=False)
class Task:
    """A table with its outer splits, of which the first `n_splits` run."""

    name: str
    folder: str  # TabArena's name for its raw results.
    wrapper: InMemoryTaskWrapper
    n_splits: int
    has_fixed_splits: bool

    def digests(self) -> list[str]:
        """For each split, a hash of everything that a fit on it can see."""
        data = self.wrapper.combine_X_y()
        levels = [list(data[name].cat.categories) for name in data.select_dtypes("category")]
        schema = (list(data), list(map(str, data.dtypes)), levels, self.wrapper.problem_type)
        table = hashlib.sha256(repr(schema).encode())
        table.update(pd.util.hash_pandas_object(data).to_numpy().tobytes())
        digests = []
        for split in range(self.n_splits):
            repeat, fold = divmod(split, OUTER_FOLDS)
            digest = table.copy()
            for rows in self.wrapper.get_split_indices(fold=fold, repeat=repeat):
                digest.update(hashlib.sha256(rows.tobytes()).digest())
            digests.append(digest.hexdigest())
        return digests


def make_tasks(tables: Sequence[Table], n_splits: int) -> list[Task]:
    """Check every table, and give `n_splits` seeded splits to those without a fixed one."""
    if not tables:
        raise InputError("there is no table to run")
    for name, count in Counter(table.name for table in tables).items():
        if not (isinstance(name, str) and name and name.isprintable()):
            raise InputError(f"task name {name!r} must be printable text")
        if count > 1:
            raise InputError(f"{count} tasks are named {name!r}")
    tasks = []
    for table in tables:
        try:
            tasks.append(_make_task(table, n_splits))
        except InputError as error:
            raise InputError(f"task {table.name!r}: {error}") from None
    return tasks


def _make_task(table: Table, n_splits: int) -> Task:
    data, is_test = clean_table(table)
    target = str(table.target)
    is_regression = table.problem_type == "regression"
    splits = _make_splits(data[target], is_test, is_regression, n_splits)
    for folds in splits.values():
        for train, test in folds.values():
            _check_split(data[target], train, test, is_regression)

    spec = UserTask(task_name=table.name)
    # TabArena's metadata refuses object columns, yet its official tasks reach AutoGluon with
    # theirs. So only the metadata sees them as strings.
    metadata = spec.create_task(
        dataset=data.astype(dict.fromkeys(data.select_dtypes(object), "string")),
        target_feature=target,
        problem_type="regression" if is_regression else "classification",
        splits=splits,
    ).metadata
    wrapper = InMemoryTaskWrapper(dataset=data, splits=splits, metadata=metadata)
    is_fixed = is_test is not None
    return Task(table.name, spec.cache_key, wrapper, 1 if is_fixed else n_splits, is_fixed)


def _make_splits(
    y: pd.Series, is_test: np.ndarray | None, is_regression: bool, n_splits: int
) -> Splits:
    if is_test is not None:
        return {0: {0: (np.flatnonzero(~is_test).tolist(), np.flatnonzero(is_test).tolist())}}
    if len(y) < BAG_FOLDS or not (is_regression or y.value_counts().min() >= OUTER_FOLDS):
        raise InputError(
            f"too few rows to split: it needs {BAG_FOLDS}, and {OUTER_FOLDS} of each class"
        )
    splitter = (RepeatedKFold if is_regression else RepeatedStratifiedKFold)(
        n_splits=OUTER_FOLDS, n_repeats=math.ceil(n_splits / OUTER_FOLDS), random_state=0
    )
    return from_sklearn_splits_to_user_task_splits(splitter.split(y, y), n_splits=OUTER_FOLDS)


def _check_split(y: pd.Series, train: list[int], test: list[int], is_regression: bool) -> None:
    if len(train) < BAG_FOLDS:
        raise InputError(f"{len(train)} training rows are too few for {BAG_FOLDS} folds")
    if is_regression:
        return
    if y.iloc[train].nunique() < y.nunique():
        raise InputError("a class of the target appears only in the test rows")
    if y.nunique() == 2 and y.iloc[test].nunique() < 2:
        raise InputError("the test rows hold one class only, so AUC is undefined")
