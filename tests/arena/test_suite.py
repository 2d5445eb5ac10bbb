"""The official suites on TabArena's real task list, with both downloads replaced."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from tabarena.benchmark.task.in_memory import InMemoryTaskWrapper
from tabarena.benchmark.task.openml.spec import OpenMLTaskSpec
from tabarena.contexts import TabArenaContext

from tabarena_configs.suite import load_suite


@pytest.fixture(autouse=True)
def no_downloads(monkeypatch, make_table):
    def load(spec):
        metadata = spec.task_metadata
        data = make_table(metadata.problem_type).data.rename(columns={"y": metadata.target_name})
        parts = np.arange(len(data)) % 3
        folds = {n: (np.flatnonzero(parts != n), np.flatnonzero(parts == n)) for n in range(3)}
        splits = dict.fromkeys(range(10), folds)
        return InMemoryTaskWrapper(dataset=data, splits=splits, metadata=metadata)

    errors = {"dataset": "diabetes", "fold": [0, 1], "method": "RF (default)", "metric_error": 1.0}
    monkeypatch.setattr(OpenMLTaskSpec, "load", load)
    monkeypatch.setattr(TabArenaContext, "load_results", lambda _: pd.DataFrame(errors))


@pytest.mark.parametrize(("suite", "n_splits"), [("tabarena-lite", 51), ("tabarena", 816)])
def test_suite_has_the_official_number_of_splits(suite, n_splits):
    tasks, _ = load_suite(suite, names=[])
    assert len(tasks) == 51
    assert sum(task.n_splits for task in tasks) == n_splits


def test_suite_results_carry_the_openml_id_and_meet_the_published_ones(run, in_process):
    report = run(suite="tabarena-lite", tasks=["diabetes"])
    assert list(report.leaderboard["method"]) == ["TABPACK (default)", "RF (default)"]
    assert Path("out/data/TabPack_c1_default_BAG_L1/363629/0_0/results.pkl").exists()
