"""The jobs of a run: one bagged config on one split of one task."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError
from pathlib import Path
from typing import Any

from tabarena.benchmark.experiment import Experiment, TabArenaV0pt1ExperimentBundle
from tabarena.models import ModelInfo
from tabarena.models.utils import get_model_info_from_name
from tabarena.utils.config_utils import AGConfigGenerator, CustomAGConfigGenerator

from tabarena_configs.configs import OneFitModel, config_generator, sample_configs, tabpack_info
from tabarena_configs.errors import InputError, describe
from tabarena_configs.tasks import OUTER_FOLDS, Task
from tabarena_configs.versions import code_version, libraries
from tabpack_ag import TabPackModel


@dataclass(frozen=True)
class Budget:
    """What one bag may use."""

    time_limit: float
    cpus: int
    gpus: int


@dataclass(frozen=True)
class Config:
    """One TabArena experiment, with what a scheduler and a worker must know about it."""

    experiment: Experiment
    family: str  # The model's key, which names its leaderboard rows.
    is_default: bool
    cpus: int
    gpus: int
    libraries: tuple[str, ...]
    version: str


@dataclass(frozen=True, eq=False)
class Job:
    config: Config
    task: Task
    split: int
    key: str  # Changes with the config, budget, table, split or code.

    @property
    def folder(self) -> Path:
        """Where TabArena expects this job's result, under `data/`."""
        repeat, fold = divmod(self.split, OUTER_FOLDS)
        return Path(self.config.experiment.name, self.task.folder, f"{repeat}_{fold}")

    def __str__(self) -> str:
        return f"{self.config.experiment.name} on {self.task.name}, split {self.split}"


def configs_of_tabpack(
    n: int, hyperparameters: dict[str, Any], budget: Budget, one_fit: bool = False
) -> list[Config]:
    """TabPack's default and `n` random configs, all with `hyperparameters` pinned."""
    try:
        # The round trip leaves plain types, which TabArena's YAML needs.
        generator = config_generator(
            pinned := json.loads(json.dumps(hyperparameters, sort_keys=True))
        )
        for config in [*generator.manual_configs, *generator.get_searcher_configs(n)]:
            TabPackModel.check_hyperparameters(config)
    except (TypeError, ValueError) as error:
        raise InputError(f"bad TabPack hyperparameters: {describe(error)}") from error
    configs = _configs(tabpack_info, generator, n, budget)
    if one_fit:
        generator = CustomAGConfigGenerator(OneFitModel, sample_configs, manual_configs=[pinned])
        configs += _configs(tabpack_info, generator, 0, budget)
    return configs


def configs_of_baseline(name: str, n: int, budget: Budget) -> list[Config]:
    """The default and `n` random configs of a model in TabArena's registry."""
    try:
        info = get_model_info_from_name(name)
    except ValueError as error:
        raise InputError(str(error)) from error
    if info is tabpack_info:
        raise InputError("TabPack always runs, so it cannot be a baseline")
    try:
        return _configs(info, info.search_space, n, budget)
    except PackageNotFoundError as error:
        raise InputError(f"baseline {name} needs a package: pip install {error.name}") from error
    except (ImportError, AssertionError, ValueError) as error:
        raise InputError(f"cannot make {n} random configs of {name}: {describe(error)}") from error


def _configs(info: ModelInfo, generator: AGConfigGenerator, n: int, budget: Budget) -> list[Config]:
    distributions = libraries(info)
    version = code_version(distributions, info is tabpack_info)
    gpus = budget.gpus if info.method_metadata.compute == "gpu" else 0
    bundle = TabArenaV0pt1ExperimentBundle(
        models=[(generator, n)],
        sequential_local_fold_fitting=True,  # Otherwise each job starts a Ray of its own.
        model_artifacts_base_path=None,  # The worker's scratch directory.
        verbosity=0,
        model_verbosity=None,
    )
    experiments = bundle.build_experiments(
        time_limit=float(budget.time_limit), num_cpus=budget.cpus, num_gpus=gpus
    )
    family = generator.model_cls.ag_key
    return [
        Config(experiment, family, index == 0, budget.cpus, gpus, distributions, version)
        for index, experiment in enumerate(experiments)
    ]


def make_jobs(configs: Sequence[Config], tasks: Sequence[Task]) -> list[Job]:
    """Every config on every split, config by config so that the pace is soon known."""
    if len({config.experiment.name for config in configs}) < len(configs):
        raise InputError("two baselines are the same model")
    splits = [
        (task, split, digest) for task in tasks for split, digest in enumerate(task.digests())
    ]
    jobs = []
    for config in configs:
        recipe = f"{config.experiment.to_yaml_str()}{config.version}"
        for task, split, digest in splits:
            key = hashlib.sha256(f"{recipe}{digest}".encode()).hexdigest()[:32]
            jobs.append(Job(config, task, split, key))
    return jobs
