import dataclasses
import importlib
import subprocess
from pathlib import Path
from subprocess import PIPE

import pandas as pd
import psutil
import pytest

from tabarena_configs import jobs, versions
from tabarena_configs.cli import main
from tabarena_configs.store import Store
from tabarena_configs.tasks import make_tasks
from tabarena_configs.worker import Failure, fit_job

BUDGET = jobs.Budget(time_limit=60, cpus=1, gpus=0)


def plan(table, hyperparameters=None, budget=BUDGET, splits=1, n_configs=0):
    configs = jobs.configs_of_tabpack(n_configs, hyperparameters or {}, budget)
    configs += jobs.configs_of_baseline("LightGBM", 0, budget)
    return jobs.make_jobs(configs, make_tasks([table], splits))


def keys(*args, **kwargs):
    return {job.key for job in plan(*args, **kwargs)}


def test_killed_run_leaves_no_worker_and_resumes_with_the_missing_jobs(
    tmp_path, make_table, write_tables, arguments, executable, capsys, in_process
):
    data = write_tables(tmp_path / "tables", [make_table()], manifest="datasets.json")
    endless = arguments(data, "out", "--splits", "60")  # So that the kill cannot come too late.
    with subprocess.Popen([executable, *endless], stderr=PIPE, stdout=PIPE, text=True) as process:
        try:
            assert any(line.startswith("[1/") for line in process.stderr)
            assert psutil.Process(process.pid).children()
            assert main(arguments(data, "out")) == 2
        finally:
            process.kill()
        process.communicate(timeout=120)  # The pipes close once the worker is gone too.
    assert "another run is writing to out" in capsys.readouterr().err
    before = {path: path.stat().st_mtime_ns for path in Path("out").rglob("results.pkl")}
    assert 1 <= len(before) < 60

    assert main(arguments(data, "out", "--splits", str(len(before) + 1))) == 0
    assert f"{len(before)} already done, 1 to run" in capsys.readouterr().err
    assert before == {path: path.stat().st_mtime_ns for path in before}
    assert list(pd.read_csv("out/per_task.csv")["fold"]) == list(range(len(before) + 1))


def test_stale_result_is_shelved_and_comes_back_with_its_settings(tmp_path, make_table):
    [old, baseline], [new, _] = plan(make_table()), plan(make_table(), {"n_members": 3})
    store = Store(tmp_path)
    store.save(old, b"old")
    store.save(baseline, b"baseline")
    assert store.arrange([new, baseline]) == 1
    assert not store.path(new).exists()
    store.save(new, b"new")
    for job, content in ((old, b"old"), (new, b"new")):
        store.arrange([job, baseline])
        assert store.path(job).read_bytes() == content
    assert store.path(baseline).read_bytes() == b"baseline"


def test_result_that_was_half_written_counts_as_missing(tmp_path, make_table, file_size_limit):
    job, store = plan(make_table())[0], Store(tmp_path)
    with file_size_limit(5000), pytest.raises(OSError, match="too large"):
        store.save(job, bytes(6000))
    assert store.arrange([job]) == 0
    assert [path.name for path in store.path(job).parent.iterdir()] == ["key.txt"]


def test_result_of_unknown_origin_is_kept_but_not_reused(tmp_path, make_table):
    job, store = plan(make_table())[0], Store(tmp_path)
    store.path(job).parent.mkdir(parents=True)
    store.path(job).write_bytes(b"foreign")
    assert store.arrange([job]) == 1
    assert not store.path(job).exists()
    assert [path.read_bytes() for path in store.shelf.rglob("*.pkl")] == [b"foreign"]


@pytest.mark.parametrize("change", [{"time_limit": 61}, {"cpus": 2}])
def test_key_follows_the_budget(make_table, change):
    budget = dataclasses.replace(BUDGET, **change)
    assert not keys(make_table()) & keys(make_table(), budget=budget)


@pytest.mark.parametrize(
    "change",
    [
        lambda data: data.assign(a=data["a"].mask(data.index == 7, 0.0)),
        lambda data: data.iloc[::-1],
        lambda data: data.astype({"a": "category"}),
        lambda data: data.assign(is_test=data.index < 40),
    ],
    ids=["one cell", "row order", "dtype", "split"],
)
def test_key_follows_the_table(make_table, change):
    table = make_table()
    assert not keys(table) & keys(dataclasses.replace(table, data=change(table.data)))


def test_more_configs_or_splits_keep_the_earlier_keys(make_table):
    assert keys(make_table(), n_configs=1) < keys(make_table(), n_configs=3, splits=4)


@pytest.mark.parametrize("package", ["tabpack_core", "tabpack_ag"])
def test_source_edit_changes_only_tabpacks_keys(tmp_path, make_table, monkeypatch, package):
    source = tmp_path / package / "module.py"
    source.parent.mkdir()
    source.write_text("x = 1")
    module = importlib.import_module(package)
    monkeypatch.setattr(module.__spec__.loader, "path", str(source))
    monkeypatch.setattr(jobs, "code_version", versions.code_version.__wrapped__)
    tabpack, baseline = plan(make_table())
    source.write_text("x = 2")
    assert keys(make_table()) & {tabpack.key, baseline.key} == {baseline.key}


def test_worker_with_other_code_refuses_the_job(make_table):
    job = plan(make_table())[0]
    outcome = fit_job(dataclasses.replace(job.config, version="older"), job.task.wrapper, 0)
    assert isinstance(outcome, Failure)
    assert "but the run has older" in outcome.cause
