"""One job, as it runs in a worker process. Its inputs and its result travel in memory."""

import contextlib
import gc
import io
import tempfile
import textwrap
import traceback
import warnings
from dataclasses import dataclass
from functools import cache
from typing import Self

from tabarena.benchmark.task.in_memory import InMemoryTaskWrapper
from tabarena.utils.pickle_utils import dumps_pickle

from tabarena_configs.errors import describe
from tabarena_configs.jobs import Config
from tabarena_configs.tasks import OUTER_FOLDS
from tabarena_configs.versions import code_version
from tabpack_ag import TabPackModel


@dataclass(frozen=True)
class Success:
    result: bytes  # The content of TabArena's results.pkl.
    error: float
    fit_seconds: float


@dataclass(frozen=True)
class Failure:
    cause: str
    details: str

    @classmethod
    def of(cls, error: BaseException) -> Self:
        cause = textwrap.shorten(describe(error), 500)  # Ray reports a lack of memory in pages.
        return cls(cause, "".join(traceback.format_exception(error)))


def fit_job(
    config: Config, task: InMemoryTaskWrapper, split: int, memory: float | None = None
) -> Success | Failure:
    """Fit and score one bag within `memory` GB. An exception comes back as a `Failure`."""
    try:
        return _fit(config, task, split, memory)
    except Exception as error:
        return Failure.of(error)


def _fit(config: Config, task: InMemoryTaskWrapper, split: int, memory: float | None) -> Success:
    version = code_version(config.libraries, config.family.startswith(TabPackModel.ag_key))
    if version != config.version:
        raise RuntimeError(f"the worker has {version}, but the run has {config.version}")
    _prepare_process()
    # Set on the worker's copy, since memory is no part of a job's key. None means the machine's.
    config.experiment.method_kwargs["fit_kwargs"]["memory_limit"] = memory
    repeat, fold = divmod(split, OUTER_FOLDS)
    name = task.metadata.tabarena_task_name
    with (
        tempfile.TemporaryDirectory(prefix="tabpack-arena-") as scratch,
        contextlib.chdir(scratch),
        # Some models print or warn once for each fold, which would bury the progress lines.
        contextlib.redirect_stdout(io.StringIO()),
        warnings.catch_warnings(action="ignore"),
    ):
        result = config.experiment.run(
            task=task,
            task_name=name,
            cache_task_key=name,
            repeat=repeat,
            fold=fold,
            eval_metric_name=task.eval_metric,
        )
    content = dumps_pickle(result, compress=True)
    return Success(content, result["metric_error"], result["time_train_s"])


@cache
def _prepare_process() -> None:
    # TabArena imports these during every fit, so they belong in the freeze.
    import autogluon.tabular  # noqa: F401
    import torch  # noqa: F401
    from loguru import logger

    logger.disable("tabarena")
    # AutoGluon collects garbage for every fold, and each pass would walk all imported modules.
    gc.freeze()
