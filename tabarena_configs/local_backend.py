"""Run jobs one after another on this machine."""

import os
import threading
import time
import warnings
from collections.abc import Generator, Sequence

from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

from tabarena_configs.jobs import Job
from tabarena_configs.worker import Failure, Success, fit_job


def run_locally(
    jobs: Sequence[Job], memory: float | None = None
) -> Generator[tuple[Job, Success | Failure], None, None]:
    """Fit in a child process, so that a crash or an out-of-memory kill costs one job only."""
    pool = _start_pool()
    try:
        for job in jobs:
            try:
                fit = pool.submit(fit_job, job.config, job.task.wrapper, job.split, memory)
                # Only the end of a process frees all that it held on a card.
                outcome, is_spent = fit.result(), job.config.gpus > 0
            except BrokenProcessPool as error:
                outcome, is_spent = Failure.of(error), True
            if is_spent:
                pool.shutdown(kill_workers=True)
                pool = _start_pool()
            yield job, outcome
    finally:
        pool.shutdown(kill_workers=True)


def _start_pool() -> ProcessPoolExecutor:
    # loky replaces a worker that has grown between jobs. No job is lost, so it need not say so.
    warnings.filterwarnings("ignore", "A worker stopped while some jobs", UserWarning)
    # Unlike the standard library's pool, loky's needs no `__main__` guard in the user's script.
    return ProcessPoolExecutor(1, initializer=_exit_with_parent, initargs=(os.getpid(),))


def _exit_with_parent(parent: int) -> None:
    """Keep a killed run from leaving an hour-long fit behind."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
