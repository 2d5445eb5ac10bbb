import contextlib
import json
import logging
import os
import pickle
import resource
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pandas as pd
import pytest

import tabarena_configs
from tabarena_configs import Table, sweep
from tabarena_configs.jobs import Job
from tabarena_configs.tasks import Task
from tabarena_configs.worker import fit_job

TINY = {"n_members": 2, "max_steps": 20}


@pytest.fixture(scope="session")
def make_table():
    def make(problem_type="regression", name=None, rows=120, seed=0):
        rng = np.random.default_rng(seed)
        data = pd.DataFrame(rng.normal(size=(rows, 3)), columns=["a", "b", "c"])
        signal = data["a"] + 0.5 * rng.normal(size=rows)
        classes = {"binary": ["no", "yes"], "multiclass": ["low", "mid", "top"]}.get(problem_type)
        data["y"] = pd.qcut(signal, len(classes), classes).astype(str) if classes else signal
        return Table(name or problem_type, data, "y", problem_type)

    return make


@pytest.fixture(scope="session")
def write_tables():
    def write(directory, tables, manifest="tasks.json", use=None):
        directory.mkdir(exist_ok=True)
        entries = []
        for number, table in enumerate(tables):
            table.data.to_parquet(directory / f"{number}.parquet")
            entry = {"name": table.name, "file": f"{number}.parquet", "target": table.target}
            entry |= {"problem_type": table.problem_type, "use": (use or {}).get(table.name)}
            entries.append(entry)
        (directory / manifest).write_text(json.dumps(entries))
        return directory

    return write


@pytest.fixture(scope="session")
def run():
    """`tabarena_configs.run` with the default config only, at a size that fits at once."""

    def quick_run(data=None, **options):
        defaults = {"out": "out", "n_configs": 0, "hyperparameters": TINY, "cpus": 1, "gpus": 0}
        return tabarena_configs.run(data, **defaults | options)

    return quick_run


@pytest.fixture(scope="session")
def arguments():
    """The command line that matches the `run` fixture."""

    def build(data, out, *options):
        tiny = ["--n-configs", "0", "--hyperparameters", json.dumps(TINY), "--cpus", "1"]
        return ["run", "--data", str(data), "--out", str(out), *tiny, "--gpus", "0", *options]

    return build


@pytest.fixture(scope="session")
def executable():
    return str(Path(sys.executable).with_name("tabpack-arena"))


@pytest.fixture(scope="session")
def file_size_limit():
    """Make writes fail halfway, as on a full disk."""

    @contextlib.contextmanager
    def limit(size):
        before = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
        try:
            with mock.patch.object(sys, "dont_write_bytecode", True):  # It would be cut short too.
                yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)

    return limit


@pytest.fixture
def in_process(monkeypatch, caplog):
    """Fit jobs here, for tests that are not about workers: a new one imports for seconds."""

    def fit_here(jobs, memory=None):
        for job in jobs:
            config, table = pickle.loads(pickle.dumps((job.config, job.task.wrapper)))
            with mock.patch.dict(os.environ):  # AutoGluon leaves its memory limit there.
                outcome = fit_job(config, table, job.split, memory)
            yield job, outcome

    monkeypatch.setattr(sweep, "run_locally", fit_here)
    caplog.set_level(logging.ERROR, "autogluon")  # As a fit does, but undone after the test.
    return fit_here


@pytest.fixture(scope="session")
def stub_jobs():
    """One job for each number of GPUs, which a worker can load without importing a model."""

    def make(*gpus):
        task = Task("stub", "stub", None, len(gpus), has_fixed_splits=False)
        configs = [SimpleNamespace(cpus=1, gpus=n) for n in gpus]
        return [Job(config, task, split, "key") for split, config in enumerate(configs)]

    return make
