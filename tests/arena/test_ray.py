import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
import ray
from ray.cluster_utils import Cluster

NODE = {"num_cpus": 1, "node_ip_address": "127.0.0.1"}
# Ray otherwise takes about half a minute to give up on a silent node.
QUICK_HEALTH_CHECKS = {
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 500,
    "health_check_failure_threshold": 4,
}


@pytest.fixture
def cluster():
    head = NODE | {"include_dashboard": False, "_system_config": QUICK_HEALTH_CHECKS}
    cluster = Cluster(initialize_head=True, head_node_args=head)
    yield cluster
    cluster.shutdown()


def fitting_worker(raylet):
    """The node's worker while it is inside a fit, which it does in a scratch directory."""
    for child in raylet.children(recursive=True):
        try:
            if "tabpack-arena-" in child.cwd():
                return child
        except psutil.Error:
            continue
    return None


def test_node_removed_mid_fit_loses_no_job_and_counts_none_twice(cluster, make_table, run, capsys):
    node = cluster.add_node(**NODE)
    raylet = psutil.Process(node.all_processes["raylet"][0].process.pid)
    tables = [make_table()]

    def remove_node_mid_fit():
        deadline = time.monotonic() + 120
        while not (list(Path("out").rglob("results.pkl")) and (worker := fitting_worker(raylet))):
            assert time.monotonic() < deadline, "the second node never ran a job"
            time.sleep(0.02)
        worker.suspend()  # So that its job cannot finish while the node goes down.
        cluster.remove_node(node, allow_graceful=False)
        if worker.is_running():
            worker.kill()

    with ThreadPoolExecutor(1) as pool:
        removal = pool.submit(remove_node_mid_fit)
        report = run(tables, splits=6, ray=cluster.address)
        removal.result()

    assert report.failures.empty, report.failures["traceback"].iloc[0]
    assert list(report.per_task["fold"]) == list(range(6))
    assert report.per_task["metric_error"].is_unique
    assert capsys.readouterr().err.count(" left] ") == 6
    assert len(list(Path("out").rglob("results.pkl"))) == 6
    assert not ray.is_initialized()


def test_local_ray_gives_the_errors_of_a_plain_run(make_table, run):
    tables = [make_table("binary")]
    on_ray = run(tables, out="ray", ray="local").per_task
    plain = run(tables, out="plain").per_task
    assert list(on_ray["metric_error"]) == pytest.approx(list(plain["metric_error"]))
    assert len(plain) == 1
    assert not ray.is_initialized()
