"""TabPack in Ray's workers. tests/conftest.py keeps Ray on loopback."""

from functools import partial
from pathlib import Path

import pytest
import ray
from autogluon.common.utils.resource_utils import RayResourceManager
from autogluon.core.metrics import make_scorer
from ray.cluster_utils import Cluster
from scores import note_node, worst_miss
from tables import SEPARATE, make_table, relative_rmse

X_new, y_new = make_table(seed=1)


@pytest.fixture(autouse=True)
def ray_session(monkeypatch):
    # Workers have to import the custom metrics.
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]))
    # AutoGluon would start the dashboard, whose dozen processes cost more than the test.
    monkeypatch.setattr(ray, "init", partial(ray.init, include_dashboard=False))
    yield
    ray.shutdown()


def test_the_key_alone_works_in_the_worker_of_dynamic_stacking(fit):
    predictor = fit(presets="best_quality", num_bag_folds=2, time_limit=600)
    # AutoGluon only warns if the sub-fit fails, and then has no verdict on the stack.
    assert predictor._stacked_overfitting_occurred is not None
    assert relative_rmse(predictor.predict(X_new), y_new) < 0.5


def test_parallel_folds_share_the_cores_and_take_a_custom_metric(fit):
    scorer = make_scorer("worst", worst_miss, greater_is_better=False)
    predictor = fit(
        settings=SEPARATE | {"ag.ens.fold_fitting_strategy": "auto"},
        predictor={"eval_metric": scorer},
        num_bag_folds=2,
        num_cpus=2,
    )
    assert ray.is_initialized()
    loaded = type(predictor).load(predictor.path)
    folds = loaded.info()["model_info"]["TabPack_BAG_L1"]["children_info"].values()
    assert [fold["num_cpus"] for fold in folds] == [1, 1]
    assert relative_rmse(loaded.predict(X_new), y_new) < 0.5


def test_folds_run_on_both_nodes_of_a_cluster(fit, monkeypatch, tmp_path):
    node = {"num_cpus": 1, "node_ip_address": "127.0.0.1"}
    cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
    try:
        cluster.add_node(**node)
        ray.init(address=cluster.address)
        monkeypatch.setenv("AG_DISTRIBUTED_MODE", "1")
        monkeypatch.setenv("AG_DISTRIBUTED_FILESYSTEM", "NFS")
        # The workaround that docs/autogluon.md gives for AutoGluon 1.6.3.
        count = staticmethod(RayResourceManager.get_gpu_count)
        monkeypatch.setattr(RayResourceManager, "get_gpu_count_torch", count, raising=False)

        predictor = fit(
            settings=SEPARATE | {"ag.ens.fold_fitting_strategy": "auto"},
            predictor={"eval_metric": make_scorer("noted", partial(note_node, folder=tmp_path))},
            num_bag_folds=2,
        )
        assert len(list(tmp_path.glob("node-*"))) == 2
        assert relative_rmse(predictor.predict(X_new), y_new) < 0.5
    finally:
        ray.shutdown()
        cluster.shutdown()
