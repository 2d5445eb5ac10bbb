"""A whole TabArena run as one function."""

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from autogluon.common.utils.resource_utils import ResourceManager
from filelock import FileLock, Timeout

from tabarena_configs import jobs
from tabarena_configs.errors import InputError, describe
from tabarena_configs.manifest import read_tables, select
from tabarena_configs.published import load_published
from tabarena_configs.report import Report, make_report
from tabarena_configs.store import Store
from tabarena_configs.suite import load_suite
from tabarena_configs.sweep import sweep
from tabarena_configs.tables import Table
from tabarena_configs.tasks import make_tasks

PROTOCOL_CPUS = 8


def run(
    data: Sequence[Table] | str | Path | None = None,
    *,
    out: str | Path,
    suite: str | None = None,
    tasks: Sequence[str] = (),
    use: str | None = None,
    splits: int = 1,
    n_configs: int = 200,
    hyperparameters: Mapping[str, Any] | None = None,
    baselines: Sequence[str] = (),
    baseline_configs: int = 0,
    published: pd.DataFrame | str | Path | None = None,
    time_limit: float = 3600,
    cpus: int | None = None,
    gpus: int | None = None,
    memory: float | None = None,
    ray: str | None = None,
) -> Report:
    """Benchmark TabPack under TabArena's protocol, reusing the results already in `out`.

    `data` is a list of tables or a directory with a manifest. The other arguments are the options
    of `tabpack-arena run`. Bad input raises `InputError` before any fit; a failed job does not
    raise, and is listed in the report.

        table = Table("houses", frame, target="price", problem_type="regression")
        report = run([table], out="results", n_configs=2, time_limit=60, baselines=["LightGBM"])
        print(report.leaderboard)
    """
    if (data is None) == (suite is None):
        raise InputError("give either data or a suite")
    if suite is not None and (splits != 1 or published is not None):
        raise InputError("a suite has its own splits and published errors")
    if use is not None and not isinstance(data, str | Path):
        raise InputError("'use' picks tasks from a manifest, so it needs a data directory")
    if isinstance(tasks, str) or isinstance(baselines, str):
        raise InputError("tasks and baselines must be lists of names")
    _check_count("splits", splits, 1)
    _check_count("n_configs", n_configs, 0)
    _check_count("baseline_configs", baseline_configs, 0)
    if memory is not None and not 0 < memory < math.inf:
        raise InputError(f"memory must be a positive number of GB, not {memory!r}")

    budget = _budget(time_limit, cpus, gpus, is_local=ray in (None, "local"))
    configs = jobs.tabpack_configs(n_configs, dict(hyperparameters or {}), budget)
    for name in baselines:
        configs += jobs.baseline_configs(name, baseline_configs, budget)
    if suite is not None:
        chosen, published = load_suite(suite, tasks)
    else:
        chosen = make_tasks(_tables(data, tasks, use), splits)
    reference = None if published is None else load_published(published, chosen)
    planned = jobs.make_jobs(configs, chosen)

    with _exclusive(Path(out)):
        store = Store(Path(out))
        failures = sweep(planned, store, ray, memory)
        report = make_report(planned, failures, store, reference)
        report.write(Path(out))
    return report


def _tables(data: object, names: Sequence[str], use: str | None) -> list[Table]:
    if isinstance(data, str | Path):
        return read_tables(Path(data), names, use)
    if not (isinstance(data, Sequence) and all(isinstance(table, Table) for table in data)):
        raise InputError("data must be a directory or a list of Table(name, data, target, ...)")
    chosen = select([table.name for table in data], names)
    return [table for table in data if table.name in chosen]


def _check_count(name: str, value: int, least: int) -> None:
    if not isinstance(value, int) or value < least:
        raise InputError(f"{name} must be an integer of {least} or more, not {value!r}")


def _budget(time_limit: float, cpus: int | None, gpus: int | None, is_local: bool) -> jobs.Budget:
    if not 0 < time_limit < math.inf:
        raise InputError(f"time_limit must be a positive number of seconds, not {time_limit!r}")
    cpus_here = ResourceManager.get_cpu_count()
    gpus_here = 0 if gpus == 0 else ResourceManager.get_gpu_count_torch(cuda_only=True)
    cpus = min(PROTOCOL_CPUS, cpus_here) if cpus is None else cpus
    gpus = min(1, gpus_here) if gpus is None else gpus
    _check_count("cpus", cpus, 1)
    _check_count("gpus", gpus, 0)
    for kind, asked, present in (("CPUs", cpus, cpus_here), ("GPUs", gpus, gpus_here)):
        if is_local and asked > present:
            raise InputError(f"a job asks for {asked} {kind}, but this machine has {present}")
    return jobs.Budget(time_limit, cpus, gpus)


@contextlib.contextmanager
def _exclusive(out: Path) -> Iterator[None]:
    """Two runs in one directory would shelve each other's results."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        lock = FileLock(out / ".lock").acquire(blocking=False)
    except Timeout as error:
        raise InputError(f"another run is writing to {out}") from error
    except OSError as error:
        raise InputError(f"cannot write to {out}: {describe(error)}") from error
    with lock:
        yield
