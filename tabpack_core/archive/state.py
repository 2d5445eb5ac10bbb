"""Between an ensemble's parts and its header and arrays, which are checked as they are read."""

import json
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from tabpack_core.archive import schema
from tabpack_core.archive.migrations import MIGRATIONS
from tabpack_core.archive.schema import pick
from tabpack_core.base.arrays import Curves
from tabpack_core.base.files import replacing
from tabpack_core.base.members import Member, check_value
from tabpack_core.base.network import Selected, member_shapes
from tabpack_core.base.table import Arrays
from tabpack_core.base.targets import Task
from tabpack_core.data.columns import Column
from tabpack_core.data.encoder import Encoder
from tabpack_core.data.levels import Category
from tabpack_core.data.numeric import RANKED, Numbers
from tabpack_core.data.statistics import Statistic

Parts = tuple[list[str] | None, Encoder, Task, Sequence[Selected]]


def write(path: str | PathLike[str], header: str, arrays: Arrays) -> None:
    with replacing(path) as file:
        np.savez(file, header=np.frombuffer(header.encode(), np.uint8), **arrays)  # type: ignore[arg-type]


def read(path: str | PathLike[str]) -> tuple[str, Arrays]:
    with Path(path).open("rb") as file:
        try:
            arrays = dict(np.lib.npyio.NpzFile(file, allow_pickle=False))
            return arrays.pop("header").tobytes().decode(), arrays
        except MemoryError:
            raise
        except Exception as error:  # Damage takes the zip and array readers by every route.
            cause = "it has no header" if isinstance(error, KeyError) else repr(error)
            message = f"{path} is not a saved TabPack ensemble, or is damaged: {cause}."
            raise ValueError(message) from error


def describe_columns(columns: Sequence[Column]) -> list[dict[str, Any]]:
    forms = (schema.CATEGORY if isinstance(c, Category) else schema.NUMERIC_COLUMN for c in columns)
    return [*map(pick, columns, forms)]


def build_columns(described: list[dict[str, Any]]) -> list[Column]:
    return [(Category if "levels" in own else Column)(**own) for own in described]


def to_state(
    names: list[str] | None, encoder: Encoder, task: Task, selected: Sequence[Selected]
) -> tuple[str, Arrays]:
    header = {
        "format_version": schema.FORMAT_VERSION,
        "names": names,
        "task": pick(task, schema.TASK),
        "columns": describe_columns(encoder.columns),
        "statistics": [statistic.columns for statistic in encoder.statistics],
        "selected": [
            {"member": pick(s.member, schema.MEMBER), "step": s.step, "weight": s.weight}
            for s in selected
        ],
    }
    numbers, groups = encoder.numbers, {str(i): s.parameters for i, s in enumerate(selected)}
    groups["numbers"] = pick(numbers, ["scaling", "n_values", "flags_missing"])
    for name in {item.member.numeric_transform for item in selected} & {*RANKED}:
        groups[name] = pick(numbers.ranks[name], ["values", "counts", "heights"])
    for index, statistic in enumerate(encoder.statistics):
        groups[f"statistic{index}"] = {"keys": statistic.keys, "table": statistic.table}
    arrays = {f"{group}/{name}": own[name] for group, own in sorted(groups.items()) for name in own}
    return json.dumps(header), arrays


def from_state(text: str, arrays: Arrays) -> Parts:
    try:
        header = json.loads(text)
        if (version := header["format_version"]) <= schema.FORMAT_VERSION:
            for earlier in range(version, schema.FORMAT_VERSION):
                header, arrays = MIGRATIONS[earlier](header, arrays)
            return _build(header, arrays)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"The saved model is damaged or incomplete: {cause}.") from error
    raise ValueError(
        f"This model has format version {version}, but this TabPack reads up to version "
        f"{schema.FORMAT_VERSION}. Upgrade tabpack-autogluon to load it."
    )


def _build(header: dict[str, Any], arrays: Arrays) -> Parts:
    if path := schema.mismatch(header, schema.HEADER):
        raise ValueError(f"{path} is malformed")

    def array(name: str, kinds: str, *shape: int) -> np.ndarray:
        """A size of -1 is free."""
        value = arrays[name]
        sizes = tuple(value.shape[axis] if size < 0 else size for axis, size in enumerate(shape))
        if value.dtype.kind not in kinds or value.shape != sizes:
            raise ValueError(f"{name} is {value.dtype} of shape {value.shape}, not of {shape}")
        if not np.isfinite(value).all():
            raise ValueError(f"{name} is not finite")
        return value

    columns = build_columns(header["columns"])
    if sorted(c.position for c in columns) != [*range(len(header["names"] or columns))]:
        raise ValueError("its columns do not match their names")
    members = [Member(**item["member"]) for item in header["selected"]]
    for name, value in (item for member in members for item in vars(member).items()):
        if name != "seed":
            check_value(name, value)
    n = sum(not isinstance(column, Category) for column in columns)
    n_values, ranks = array("numbers/n_values", "i", n), {}
    for name in {member.numeric_transform for member in members} & {*RANKED}:
        counts = array(f"{name}/counts", "i", (n_values > 2).sum())
        knots, heights = (
            array(f"{name}/{part}", "f", counts.sum()) for part in ("values", "heights")
        )
        ranks[name] = Curves(knots, counts, heights)
    scaling, flags = array("numbers/scaling", "f", 4, n, 1), array("numbers/flags_missing", "b", n)
    statistics = []
    for index, own in enumerate(header["statistics"]):
        first = columns[own[0]]
        size = len(first.levels) if isinstance(first, Category) and not own[1:] else -1
        keys = array(f"statistic{index}/keys", "if", size)
        table = array(f"statistic{index}/table", "f", -1, len(keys) + 1)
        statistics.append(Statistic(tuple(own), keys, table))

    encoder = Encoder(columns, Numbers(scaling, n_values, flags, ranks), statistics)
    task, selected = Task(**header["task"]), []
    layout = encoder.layout(task.loss.n_outputs)
    for index, (member, item) in enumerate(zip(members, header["selected"], strict=True)):
        shapes = member_shapes(member, layout).items()
        own = {name: array(f"{index}/{name}", "f", *shape) for name, shape in shapes}
        selected.append(Selected(member, item["step"], item["weight"], own))
    if not abs(sum(item.weight for item in selected) - 1) < 1e-4:
        raise ValueError("its checkpoints' weights do not sum to one")
    return header["names"], encoder, task, selected
