import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import psutil
import pytest
import ray
from ray.cluster_utils import Cluster

from tabarena_configs import InputError, ray_backend
from tabarena_configs.ray_resources import GB, task_options

# Ray only counts these: the tests need neither the memory nor a card.
NODE = {"num_cpus": 1, "memory": 6 * GB, "node_ip_address": "127.0.0.1"}
# Ray otherwise takes about half a minute to give up on a dead node. A slow one still has the
# default ten seconds for each answer.
QUICK_HEALTH_CHECKS = {
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 100,
    "health_check_failure_threshold": 4,
}


@pytest.fixture(scope="module")
def cluster():
    head = NODE | {"num_gpus": 1, "include_dashboard": False, "_system_config": QUICK_HEALTH_CHECKS}
    cluster = Cluster(initialize_head=True, head_node_args=head)
    yield cluster
    cluster.shutdown()


def wait_for(condition):
    deadline = time.monotonic() + 300
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def fitting_worker(raylet):
    """The node's worker while it is inside a fit, which it does in a scratch directory."""
    for child in raylet.children(recursive=True):
        try:
            if "tabpack-arena-" in child.cwd():
                return child
        except psutil.Error:
            continue
    return None


def test_node_removed_mid_fit_leaves_the_errors_of_a_plain_run_each_counted_once(
    cluster, make_table, run, in_process, capsys
):
    node = cluster.add_node(**NODE)
    raylet = psutil.Process(node.all_processes["raylet"][0].process.pid)
    tables = [make_table("binary")]

    def remove_node_mid_fit():
        try:
            worker = wait_for(lambda: fitting_worker(raylet))
            worker.suspend()  # So that its job cannot finish while the node goes down.
            wait_for(lambda: list(Path("out").rglob("results.pkl")))
        finally:
            cluster.remove_node(node, allow_graceful=False)
        if worker.is_running():
            worker.kill()

    with ThreadPoolExecutor(1) as pool:
        removal = pool.submit(remove_node_mid_fit)
        report = run(tables, splits=2, ray=cluster.address)
        removal.result()

    assert report.failures.empty, report.failures["traceback"].iloc[0]
    assert list(report.per_task["fold"]) == [0, 1]
    assert report.per_task["metric_error"].is_unique
    assert capsys.readouterr().err.count(" left] ") == 2
    assert len(list(Path("out").rglob("results.pkl"))) == 2
    assert not ray.is_initialized()
    [plain] = run(tables, out="plain").per_task["metric_error"]
    assert report.per_task["metric_error"][0] == pytest.approx(plain)


def test_jobs_get_their_memory_and_a_card_serves_one_process_for_one_job(
    cluster, stub_jobs, monkeypatch
):
    def describe_worker(config, task, split, memory):
        granted = ray.get_runtime_context().get_assigned_resources()["memory"] / GB
        return os.getpid(), (os.environ["CUDA_VISIBLE_DEVICES"], granted, memory)

    monkeypatch.setattr(ray_backend, "fit_job", describe_worker)
    jobs = stub_jobs(1, 1, 0)
    outcomes = dict(ray_backend.run_on_ray(jobs, cluster.address))
    pids, workers = zip(*map(outcomes.get, jobs), strict=True)
    assert len(set(pids)) == 3
    assert [(cards != "", *memory) for cards, *memory in workers] == [
        (True, 6, 6),
        (True, 6, 6),
        (False, 6, 6),
    ]


def test_job_that_runs_out_of_memory_on_a_local_ray_fails_after_its_retries(
    make_table, run, monkeypatch
):
    # At this threshold Ray's monitor kills every job, so no memory need be filled.
    monkeypatch.setenv("RAY_memory_usage_threshold", "0")
    monkeypatch.setenv("RAY_memory_monitor_refresh_ms", "50")
    monkeypatch.setattr(ray_backend, "RETRIES", 1)  # Ray takes seconds over each kill.
    with mock.patch.object(ray, "wait", wraps=ray.wait) as wait:
        [cause] = run([make_table()], ray="local").failures["cause"]
    assert cause.startswith("OutOfMemoryError")
    assert len(cause) <= 500
    assert wait.call_count == 2
    assert not ray.is_initialized()


def resources(cpus, gigabytes, gpus=0):
    return {"CPU": cpus, "memory": gigabytes * GB} | ({"GPU": gpus} if gpus else {})


@pytest.mark.parametrize(
    ("cpus", "gpus", "memory", "nodes", "expected"),
    [
        (2, 0, None, [resources(16, 64)], 8),
        (8, 1, None, [resources(64, 128, gpus=2), resources(8, 8)], 64),
        (8, 0, None, [resources(8, 100), resources(16, 48)], 24),
        (1, 0, None, [resources(64, 20)], 4),
        (1, 0, None, [resources(4, 3)], 3),
        (2, 0, 32, [resources(16, 64)], 32),
    ],
)
def test_memory_is_a_share_of_the_tightest_node_that_fits(cpus, gpus, memory, nodes, expected):
    assert task_options(cpus, gpus, memory, nodes, can_grow=False)["memory"] == expected * GB


def test_job_too_large_for_every_node_waits_on_a_cluster_and_is_refused_locally(capsys):
    assert task_options(8, 1, None, [resources(8, 20)], can_grow=True)["num_gpus"] == 1
    assert capsys.readouterr().err == "Waiting for a Ray node with 8 CPUs and 1 GPUs.\n"
    with pytest.raises(InputError, match=r"32 GB; it has 20\.0 GB"):
        task_options(8, 0, 32, [resources(8, 20)], can_grow=False)
