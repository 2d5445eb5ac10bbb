"""Read a directory of Parquet tables through its manifest."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from tabarena.benchmark.task.metrics import default_eval_metric

from tabarena_configs.errors import InputError, describe
from tabarena_configs.tables import PROBLEM_TYPES, Table

MANIFESTS = ("tasks.json", "datasets.json")
FIELDS = ("name", "file", "target", "problem_type")


def read_tables(directory: Path, names: Sequence[str], use: str | None) -> list[Table]:
    """Load the tables with one of `names` and that `use` field; an empty filter passes all."""
    entries = _read_manifest(directory)
    if use is not None:
        entries = [entry for entry in entries if entry.get("use") == use]
        if not entries:
            raise InputError(f'no task in {directory} has "use": "{use}"')
    chosen = select([entry["name"] for entry in entries], names)
    return [_read_table(directory, entry) for entry in entries if entry["name"] in chosen]


def select(available: Sequence[str], names: Sequence[str]) -> list[str]:
    """The available task names that were asked for, or all of them if none was."""
    if unknown := [name for name in names if name not in available]:
        raise InputError(f"unknown task {unknown[0]!r}; choose from {list(available)}")
    return [name for name in available if name in names or not names]


def _read_manifest(directory: Path) -> list[dict[str, Any]]:
    paths = [directory / name for name in MANIFESTS if (directory / name).is_file()]
    if len(paths) != 1:
        raise InputError(f"{directory} must hold one manifest: {' or '.join(MANIFESTS)}")
    path = paths[0]
    try:
        entries = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path} as JSON: {describe(error)}") from error
    if not (isinstance(entries, list) and entries and all(isinstance(e, dict) for e in entries)):
        raise InputError(f"{path} must be a list of objects, one for each task")
    for number, entry in enumerate(entries, start=1):
        for field in FIELDS:
            if not isinstance(entry.get(field), str):
                raise InputError(f"{path}: entry {number} needs a string {field!r}")
    return entries


def _read_table(directory: Path, entry: dict[str, Any]) -> Table:
    name, path, problem_type = entry["name"], directory / entry["file"], entry["problem_type"]
    if problem_type in PROBLEM_TYPES:
        metric = default_eval_metric(problem_type)
        if entry.get("metric", metric) != metric:
            raise InputError(f"task {name!r}: TabArena scores {problem_type} by {metric} only")
    if not path.exists():
        raise InputError(f"task {name!r}: there is no file {path}")
    try:
        data = pd.read_parquet(path)
    except (OSError, ValueError, OverflowError) as error:
        raise InputError(f"task {name!r}: cannot read {path}: {describe(error)}") from error
    return Table(name, data, entry["target"], problem_type)
