"""From raw results to per-task errors and a leaderboard, by TabArena and bencheval."""

import contextlib
import io
from collections.abc import Sequence

import pandas as pd
from bencheval.evaluator import BenchmarkEvaluator
from tabarena.benchmark.task.metadata import TaskMetadataCollection
from tabarena.end_to_end import EndToEnd

from tabarena_configs.jobs import Job
from tabarena_configs.published import SPLIT, TIMES
from tabarena_configs.store import Store

ANCHOR = "RF (default)"
BOOTSTRAP_ROUNDS = 200  # As on TabArena's leaderboard.
PER_TASK = [*SPLIT, "method", "metric", "metric_error", "metric_error_val", *TIMES]
LEADERBOARD = ["method", "elo", "elo+", "elo-", "rank", "winrate", *TIMES, "imputed", "source"]


def per_task_errors(finished: Sequence[Job], store: Store) -> pd.DataFrame:
    """Simulate Default, Tuned and Tuned + Ensembled on each split from the stored predictions."""
    if not finished:
        return pd.DataFrame(columns=PER_TASK)
    tasks = {job.task for job in finished}
    metadata = TaskMetadataCollection.from_source([task.wrapper.metadata for task in tasks])
    with contextlib.redirect_stdout(io.StringIO()):
        results = EndToEnd.from_path_raw(
            store.data,
            file_paths=[store.path(job) for job in finished],
            task_metadata=metadata,
            cache=False,
            backend="native",
            num_cpus=1,
            verbose=False,
        ).get_results()
    names = {task.wrapper.metadata.tabarena_task_name: task.name for task in tasks}
    results["dataset"] = results["dataset"].map(names)

    # Where the default config failed, TabArena presents a random one as the default.
    defaults = [
        (job.task.name, job.split, job.config.family) for job in finished if job.config.is_default
    ]
    has_default = pd.MultiIndex.from_frame(results[[*SPLIT, "config_type"]]).isin(defaults)
    results = results[has_default | (results["method_subtype"] != "default")]
    return results[PER_TASK].sort_values([*SPLIT, "method"], ignore_index=True)


def leaderboard(
    per_task: pd.DataFrame, published: pd.DataFrame | None, anchors: Sequence[str]
) -> pd.DataFrame:
    """Rank the run among the published methods. The first of `anchors` present has Elo 1000."""
    if per_task.empty:
        return pd.DataFrame(columns=LEADERBOARD)
    results = per_task[[*SPLIT, "method", "metric_error", *TIMES]].assign(imputed=False)
    if published is not None:
        is_taken = _family(results["method"]).isin(_family(published["method"]))
        results.loc[is_taken, "method"] = "[New] " + results["method"]
    own_methods = set(results["method"])
    results = pd.concat([results, published], ignore_index=True)
    methods = set(results["method"])

    evaluator = BenchmarkEvaluator(task_col="dataset", seed_column="fold", columns_to_agg_extra=[])
    # TabArena's rule gives a missing result the anchor's. Without that row, it gets the worst.
    has_anchor = (results["method"] == ANCHOR).sum() == results.groupby(SPLIT).ngroups
    filled = evaluator.fillna_data(
        evaluator.clean_data(results),
        fillna_method=ANCHOR if has_anchor else "worst",
        imputed_col="imputed",
    )
    board = results[~results["imputed"]].groupby("method")[TIMES].median()
    board = filled.groupby("method")[["imputed"]].sum().join(board)
    if len(methods) > 1:
        anchor = next((name for name in (ANCHOR, *anchors) if name in methods), None)
        elo = {"calibration_framework": anchor, "BOOTSTRAP_ROUNDS": BOOTSTRAP_ROUNDS}
        ranking = evaluator.leaderboard(filled, elo_kwargs=elo, include_improvability=False)
        board = ranking.join(board).sort_values("elo", ascending=False, kind="stable")
    board["source"] = ["run" if name in own_methods else "published" for name in board.index]
    return board.reset_index().reindex(columns=LEADERBOARD)


def _family(methods: pd.Series) -> pd.Series:
    return methods.str.replace(r" \([^()]*\)$", "", regex=True)
