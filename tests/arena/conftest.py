import contextlib
import json
import resource
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tabarena_configs
from tabarena_configs import Table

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
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)

    return limit
