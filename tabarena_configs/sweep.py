"""Run the jobs that have no result yet, and show the progress."""

import contextlib
import sys
import time
from collections.abc import Sequence
from datetime import timedelta

from tabarena_configs.jobs import Job
from tabarena_configs.local_backend import run_locally
from tabarena_configs.ray_backend import run_on_ray
from tabarena_configs.store import Store
from tabarena_configs.worker import Failure


def sweep(
    jobs: Sequence[Job], store: Store, ray: str | None, memory: float | None = None
) -> dict[Job, Failure]:
    """Give every job a result in `store`; return those that failed instead."""
    if n_shelved := store.arrange(jobs):
        _say(f"Moved {n_shelved} results of other jobs, settings or code to {store.shelf}.")
    missing = [job for job in jobs if not store.path(job).exists()]
    _say(f"{len(jobs)} jobs: {len(jobs) - len(missing)} already done, {len(missing)} to run.")
    failures: dict[Job, Failure] = {}
    if not missing:
        return failures
    start = time.monotonic()
    outcomes = run_locally(missing, memory) if ray is None else run_on_ray(missing, ray, memory)
    with contextlib.closing(outcomes):
        for done, (job, outcome) in enumerate(outcomes, start=1):
            if isinstance(outcome, Failure):
                failures[job] = outcome
                status = f"FAILED: {outcome.cause}"
            else:
                store.save(job, outcome.result)
                status = f"error {outcome.error:.5g}, fit {outcome.fit_seconds:.1f} s"
            left = (time.monotonic() - start) / done * (len(missing) - done)
            _say(f"[{done}/{len(missing)}, {timedelta(seconds=round(left))} left] {job}: {status}")
    return failures


def _say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
