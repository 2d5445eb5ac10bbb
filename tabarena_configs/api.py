"""A whole TabArena run as one function."""

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from autogluon.common.utils.resource_utils import ResourceManager
from filelock import FileLock, Timeout

from tabarena_configs.errors import InputError, describe
from tabarena_configs.jobs import Budget, configs_of_baseline, configs_of_tabpack, make_jobs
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
    one_fit: bool = False,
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

    A job is one config, fitted as an 8-fold bag on one outer split. The keywords are the options
    of ``tabpack-arena run``.

    Parameters
    ----------
    data : sequence of Table, str or Path, optional
        Tables, or a directory of Parquet files with a ``tasks.json`` or ``datasets.json``.
    out : str or Path
        The directory for the raw results, the CSV files and the plots.
    suite : {"tabarena-lite", "tabarena"}, optional
        An official suite to download and run instead of `data`.
    tasks : sequence of str, default=()
        The names of the tasks to run. Empty means all.
    use : str, optional
        Run only the tasks whose manifest entry has this ``use``.
    splits : int, default=1
        The number of outer splits of a table without a column ``is_test``.
    n_configs : int, default=200
        The number of TabPack's random configs. With 0, only the default runs.
    hyperparameters : mapping, optional
        Values to set in TabPack's default and in every random config.
    one_fit : bool, default=False
        Also run the default as a bag that is one fit, in the row ``TABPACK-ONE-FIT (default)``.
    baselines : sequence of str, default=()
        Models in TabArena's registry to run as well, such as ``"LightGBM"``.
    baseline_configs : int, default=0
        The number of random configs of each baseline.
    published : DataFrame, str or Path, optional
        Errors to rank the run among, or a CSV file of them. It needs the columns ``dataset``,
        ``method`` and ``metric_error``, and ``fold`` unless every table has ``is_test``.
    time_limit : float, default=3600
        Seconds for one job.
    cpus : int, optional
        CPUs for one job. The default is this machine's, up to 8.
    gpus : int, optional
        GPUs for one job. The default is 1 if this machine has one.
    memory : float, optional
        GB for one job. The default is the machine's or, on Ray, the job's share of a node's.
    ray : str, optional
        The address of a Ray cluster, or ``"local"`` to start one. Without it, jobs run one at a
        time.

    Returns
    -------
    Report
        The leaderboard, the errors on each split, and the failed jobs, which do not raise.

    Raises
    ------
    InputError
        Before any fit, if the tables, the options or the environment cannot work.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> table = Table("diabetes", load_diabetes(as_frame=True).frame, "target", "regression")
    >>> report = run([table], out="results", n_configs=2, time_limit=20)  # doctest: +SKIP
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
    configs = configs_of_tabpack(n_configs, dict(hyperparameters or {}), budget, one_fit)
    for name in baselines:
        configs += configs_of_baseline(name, baseline_configs, budget)
    if suite is not None:
        chosen, published = load_suite(suite, tasks)
    else:
        chosen = make_tasks(_tables(data, tasks, use), splits)
    reference = None if published is None else load_published(published, chosen)
    planned = make_jobs(configs, chosen)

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


def _budget(time_limit: float, cpus: int | None, gpus: int | None, is_local: bool) -> Budget:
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
    return Budget(time_limit, cpus, gpus)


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
