import dataclasses
import json
import subprocess
import sys
from pathlib import Path

from tabarena.benchmark.experiment import TabArenaV0pt1ExperimentBundle, YamlExperimentSerializer
from tabarena.models import MethodMetadata, get_model_registry, register_model_info
from tabarena.models.utils import get_model_info_from_name
from tabarena.utils.pickle_utils import load_pickle

from tabarena_configs import gen_tabpack, tabpack_info
from tabpack_ag import TabPackModel


def test_200_random_configs_are_distinct_valid_and_plain():
    configs = gen_tabpack.get_searcher_configs(200)
    separate = {"ag_args_ensemble": {"use_child_oof": False}}
    assert gen_tabpack.manual_configs == [separate]
    assert all(separate.items() <= config.items() for config in configs)
    assert len({json.dumps(config, sort_keys=True) for config in configs}) == 200
    # A numpy scalar or a tuple would print differently after the round trip.
    assert repr(json.loads(json.dumps(configs))) == repr(configs)
    for config in configs:
        TabPackModel.check_hyperparameters(config)
        assert TabPackModel.seed_name not in config


def test_first_configs_are_the_same_for_every_count_and_process():
    code = "import tabarena_configs as t; print(t.gen_tabpack.get_searcher_configs(5))"
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert printed.strip() == str(gen_tabpack.get_searcher_configs(200)[:5])


def test_bundle_finds_tabpack_by_name_and_round_trips_through_yaml():
    bundle = TabArenaV0pt1ExperimentBundle(models=[("TabPack", "all")])
    bundle.generate_configs_yaml(configs_path="configs.yaml", num_cpus=8, num_gpus=1)
    experiments = YamlExperimentSerializer.from_yaml("configs.yaml")
    assert len(experiments) == 201
    assert experiments[0].name == tabpack_info.method_metadata.config_default
    assert experiments[1].method_kwargs["model_cls"] is TabPackModel
    loaded = experiments[1].method_kwargs["model_hyperparameters"]
    (config,) = gen_tabpack.get_searcher_configs(1)
    assert config.pop("ag_args_ensemble").items() <= loaded["ag_args_ensemble"].items()
    assert config.items() <= loaded.items()


def test_upstream_wrapper_keeps_its_name_and_ours_stays_reachable(monkeypatch):
    metadata = MethodMetadata.config(method="TabPack", display_name="TabPack", ag_key="TA-TABPACK")
    upstream = dataclasses.replace(tabpack_info, method_metadata=metadata)
    registry = get_model_registry() | {"TabPack": upstream}
    monkeypatch.setattr("tabarena.models._registry._REGISTRY", registry)
    register_model_info(tabpack_info)
    assert get_model_info_from_name("TabPack") is upstream
    assert get_model_info_from_name("TabPack-AG") is tabpack_info


def test_the_one_fit_bag_gets_its_own_row_and_the_default_keeps_eight_fits(
    run, make_table, in_process
):
    report = run([make_table("binary")], one_fit=True)
    assert set(report.leaderboard["method"]) == {"TABPACK (default)", "TABPACK-ONE-FIT (default)"}
    assert report.leaderboard.set_index("method")["elo"]["TABPACK (default)"] == 1000
    results = map(load_pickle, sorted(Path("out/data").glob("*/*/*/results.pkl")))
    bags = (result["simulation_artifacts"]["bag_info"] for result in results)
    assert [len(bag["val_idx_per_child"]) for bag in bags] == [1, 8]
