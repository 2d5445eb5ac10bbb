"""The official suites on TabArena's real task list, with both downloads replaced."""

import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest
from tabarena.benchmark.task.in_memory import InMemoryTaskWrapper
from tabarena.benchmark.task.openml.spec import OpenMLTaskSpec
from tabarena.contexts import TabArenaContext

from tabarena_configs import submission
from tabarena_configs.cli import main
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


def test_a_submission_has_the_results_and_a_model_that_tabarena_finds(in_process, monkeypatch):
    quick = {"tasks": ["diabetes"], "hyperparameters": {"n_members": 2, "max_steps": 5}}
    monkeypatch.setattr(submission, "OPTIONS", submission.OPTIONS | quick | {"n_configs": 0})
    assert main(["submit", "--out", "out", "--cpus", "1"]) == 0
    ZipFile("out/submission.zip").extractall("unpacked")
    assert Path("unpacked/data/TabPack_c1_default_BAG_L1/363629/0_0/results.pkl").exists()
    assert ".pth" in Path("unpacked/README.md").read_text()
    code = """
import tabarena.models as models
models.__path__.append("unpacked/tabarena/models")
info = models.get_model_registry()["TabPack-AG"]
assert (info.model_cls.ag_key, info.method_metadata.compute) == ("TABPACK", "cpu")
from tabarena.models.tabpack_ag import hpo, model
"""
    subprocess.run([sys.executable, "-c", code], check=True)
