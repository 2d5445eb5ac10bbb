"""Run jobs as Ray tasks. Tables and results go through the object store, not a disk."""

import contextlib
import itertools
import logging
import sys
from collections.abc import Generator, Iterator, Sequence

import ray

from tabarena_configs.errors import InputError, describe
from tabarena_configs.jobs import Job
from tabarena_configs.worker import Failure, Success, fit_job

RETRIES = 3  # For a lost worker or node. An exception in the fit would only repeat.
MAX_SUBMITTED = 2000  # `ray.wait` is linear in its list, and a full sweep has 164,016 jobs.


def run_on_ray(
    jobs: Sequence[Job], address: str
) -> Generator[tuple[Job, Success | Failure], None, None]:
    """Yield each job once, as it finishes."""
    with _connection(address):
        _warn_if_no_node_fits(jobs)
        remote_fit = ray.remote(max_retries=RETRIES)(fit_job)
        tables = {task: ray.put(task.wrapper) for task in {job.task for job in jobs}}
        waiting = iter(jobs)
        submitted: dict[ray.ObjectRef, Job] = {}
        try:
            while True:
                for job in itertools.islice(waiting, MAX_SUBMITTED - len(submitted)):
                    fit = remote_fit.options(num_cpus=job.config.cpus, num_gpus=job.config.gpus)
                    submitted[fit.remote(job.config, tables[job.task], job.split)] = job
                if not submitted:
                    return
                [finished], _ = ray.wait(list(submitted))
                try:
                    outcome = ray.get(finished)
                except ray.exceptions.RayError as error:
                    outcome = Failure.of(error)
                yield submitted.pop(finished), outcome
        finally:
            for reference in submitted:
                ray.cancel(reference)


@contextlib.contextmanager
def _connection(address: str) -> Iterator[None]:
    if ray.is_initialized():  # The caller's own connection, which must outlive the run.
        yield
        return
    try:
        ray.init(address, include_dashboard=False, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, ValueError) as error:
        raise InputError(f"cannot reach Ray at {address!r}: {describe(error)}") from error
    try:
        yield
    finally:
        ray.shutdown()


def _warn_if_no_node_fits(jobs: Sequence[Job]) -> None:
    """Not an error, because an autoscaler may yet add the node."""
    cpus, gpus = max((job.config.cpus, job.config.gpus) for job in jobs)
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    if not any(node.get("CPU", 0) >= cpus and node.get("GPU", 0) >= gpus for node in nodes):
        print(f"Waiting for a Ray node with {cpus} CPUs and {gpus} GPUs.", file=sys.stderr)
