"""Run jobs as Ray tasks. Tables and results go through the object store, not a disk."""

import contextlib
import logging
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterator, Sequence

import ray

from tabarena_configs.errors import InputError, describe
from tabarena_configs.jobs import Job
from tabarena_configs.ray_resources import GB, task_options
from tabarena_configs.worker import Failure, Success, fit_job

RETRIES = 3  # For a worker that died, ran out of memory or lost its node.
MAX_SUBMITTED = 2000  # `ray.wait` is linear in its list, and a full sweep has 164,016 jobs.


def run_on_ray(
    jobs: Sequence[Job], address: str, memory: float | None = None
) -> Generator[tuple[Job, Success | Failure], None, None]:
    """Yield each job once, as it finishes."""
    with _connection(address):
        submit = _submitter(jobs, memory, can_grow=address != "local")
        waiting, losses = deque(jobs), Counter[Job]()
        submitted: dict[ray.ObjectRef, Job] = {}
        try:
            while waiting or submitted:
                while waiting and len(submitted) < MAX_SUBMITTED:
                    job = waiting.popleft()
                    submitted[submit(job)] = job
                [finished], _ = ray.wait(list(submitted))
                job = submitted.pop(finished)
                try:
                    outcome = ray.get(finished)
                except ray.exceptions.RayError as error:
                    losses[job] += 1
                    if losses[job] <= RETRIES:
                        waiting.appendleft(job)
                        continue
                    outcome = Failure.of(error)
                yield job, outcome
        finally:
            for reference in submitted:
                ray.cancel(reference)


def _submitter(
    jobs: Sequence[Job], memory: float | None, can_grow: bool
) -> Callable[[Job], ray.ObjectRef]:
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    sizes = {(job.config.cpus, job.config.gpus) for job in jobs}
    options = {size: task_options(*size, memory, nodes, can_grow) for size in sizes}
    # With any retries of its own, Ray repeats a task that runs out of memory without end.
    fits = {size: ray.remote(max_retries=0, **options[size])(fit_job) for size in sizes}
    tables = {task: ray.put(task.wrapper) for task in {job.task for job in jobs}}

    def submit(job: Job) -> ray.ObjectRef:
        size = job.config.cpus, job.config.gpus
        granted = options[size]["memory"] / GB or None
        return fits[size].remote(job.config, tables[job.task], job.split, granted)

    return submit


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
