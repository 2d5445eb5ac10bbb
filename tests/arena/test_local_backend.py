import os
import signal

import pandas as pd
import psutil
import pytest

from tabarena_configs import local_backend, sweep
from tabarena_configs.cli import main
from tabarena_configs.worker import Failure


@pytest.fixture
def run_stubs(monkeypatch, stub_jobs):
    """Call `fit(split)` in real workers, which then need not import the package."""

    def run(fit, gpus):
        monkeypatch.setattr(local_backend, "fit_job", lambda config, task, split, _: fit(split))
        monkeypatch.setattr(local_backend, "_exit_with_parent", lambda parent: None)
        return (outcome for _, outcome in local_backend.run_locally(stub_jobs(*gpus)))

    return run


def test_killed_worker_costs_one_job_and_sets_the_exit_status(
    tmp_path, make_table, write_tables, arguments, run_stubs, in_process, monkeypatch, capsys
):
    def run_locally(jobs, memory):
        stubs = run_stubs(lambda split: split == 1 and signal.raise_signal(signal.SIGKILL), [0] * 3)
        for job, outcome in zip(jobs, stubs, strict=True):
            yield from [(job, outcome)] if isinstance(outcome, Failure) else in_process([job])

    monkeypatch.setattr(sweep, "run_locally", run_locally)
    data = write_tables(tmp_path / "tables", [make_table()])
    assert main(arguments(data, "out", "--splits", "3")) == 1
    assert "1 jobs failed" in capsys.readouterr().err
    [cause] = pd.read_csv("out/failures.csv")["cause"]
    assert "SIGKILL" in cause
    assert list(pd.read_csv("out/per_task.csv")["fold"]) == [0, 2]


def test_worker_ends_after_a_gpu_job_and_only_then(run_stubs):
    pids = run_stubs(lambda split: os.getpid(), gpus=[1, 1, 0, 0])
    assert [psutil.pid_exists(pid) for pid in pids] == [False, False, True, True]
