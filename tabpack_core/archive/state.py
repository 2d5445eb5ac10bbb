"""Between an ensemble's parts and its header and arrays, which are checked as they are read."""

import json
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from tabpack_core.archive import schema
from tabpack_core.archive.migrations import MIGRATIONS
from tabpack_core.archive.schema import pick
from tabpack_core.base.arrays import Curves
from tabpack_core.base.files import replacing
from tabpack_core.base.members import HYPERPARAMETERS, Member, check_value
from tabpack_core.base.network import Selected, member_shapes, to_half
from tabpack_core.base.table import Arrays
from tabpack_core.base.targets import Task
from tabpack_core.data.calendar import PARTS, Calendar
from tabpack_core.data.columns import Column
from tabpack_core.data.encoder import Encoder
from tabpack_core.data.formulas import Formulas
from tabpack_core.data.levels import Category
from tabpack_core.data.numeric import CURVED, Numbers
from tabpack_core.data.reader import Raw
from tabpack_core.data.scores import TOPIC_WORDS
from tabpack_core.data.sparse import Bag, find_bag
from tabpack_core.data.statistics import Statistic

Parts = tuple[list[str] | None, Encoder, Task, Sequence[Selected]]
_CURVES = ["values", "counts", "heights"]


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
    forms = {Column: schema.NUMERIC_COLUMN, Category: schema.CATEGORY, Bag: schema.BAG}
    return [pick(column, forms[type(column)]) for column in columns]


def build_columns(described: list[dict[str, Any]]) -> list[Column]:
    return [
        (Bag if "order" in own else Category if "levels" in own else Column)(**own)
        for own in described
    ]


def to_state(
    names: list[str] | None, encoder: Encoder, task: Task, selected: Sequence[Selected]
) -> tuple[str, Arrays]:
    header = {
        "format_version": schema.FORMAT_VERSION,
        "names": names,
        "task": pick(task, schema.TASK),
        "columns": describe_columns(encoder.columns),
        "statistics": [pick(own, ["columns", "of_words"]) for own in encoder.statistics],
        "calendars": [pick(own, schema.CALENDAR) for own in encoder.calendars],
        "n_gaps": len(encoder.gaps),
        "n_contrasts": len(encoder.contrasts),
        "n_background": encoder.background.codes.shape[1] if encoder.background else 0,
        "selected": [
            {"member": pick(s.member, schema.MEMBER), "step": s.step, "weight": s.weight}
            for s in selected
        ],
    }
    numbers, groups = encoder.numbers, {str(i): _packed(s) for i, s in enumerate(selected)}
    groups["numbers"] = pick(numbers, ["scaling", "n_values", "flags_missing"])
    for name in {item.member.numeric_transform for item in selected} & {*CURVED}:
        groups[name] = pick(numbers.curves[name], _CURVES)
    for name, formulas in pick(encoder, ["gaps", "contrasts"]).items():
        if formulas:
            groups[name] = pick(formulas, ["terms", "units"]) | pick(formulas.curves, _CURVES)
    if background := encoder.background:
        groups["background"] = {"values": background.values}
        for index, bags in enumerate(background.bags):
            groups[f"bags{index}"] = pick(bags, ["indptr", "indices", "data"])
    for index, statistic in enumerate(encoder.statistics):
        groups[f"statistic{index}"] = pick(statistic, ["table", "keys"][: 2 - statistic.of_words])
    arrays = {f"{group}/{name}": own[name] for group, own in sorted(groups.items()) for name in own}
    return json.dumps(header), arrays


def _packed(item: Selected) -> Arrays:
    """Only rounded weights shrink, so that an earlier version's stay as they are."""
    own = item.parameters
    return own | {name: half for name, half in to_half(own).items() if (half == own[name]).all()}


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
    members = [Member(**item["member"]) for item in header["selected"]]
    for name, value in (item for member in members for item in vars(member).items()):
        if name in HYPERPARAMETERS:
            check_value(name, value)
    checked, task, selected = _Checked(arrays), Task(**header["task"]), []
    if task.odds and len(task.odds) != len(task.classes or ()):
        raise ValueError("its thresholds do not match its classes")
    if task.line and len(task.line) != 2:
        raise ValueError("its line is not a slope and an intercept")
    if fitted := task.calibration:
        sizes = {len(own) for own in (fitted["stretches"], fitted["shifts"], task.raw_quantiles[0])}
        if len(sizes) > 1 or len(fitted["atoms"]) != len(fitted["radii"]):
            raise ValueError("its calibration does not match its levels")
    encoder = _build_encoder(header, checked, {member.numeric_transform for member in members})
    layout = encoder.layout(task.loss.n_outputs)
    for index, (member, item) in enumerate(zip(members, header["selected"], strict=True)):
        shapes = member_shapes(member, layout).items()
        own = {name: checked.array(f"{index}/{name}", "f", *shape) for name, shape in shapes}
        own = {name: value.astype(np.float32, copy=False) for name, value in own.items()}
        selected.append(Selected(member, item["step"], item["weight"], own))
    if not abs(sum(item.weight for item in selected) - 1) < 1e-4:
        raise ValueError("its checkpoints' weights do not sum to one")
    return header["names"], encoder, task, selected


class _Checked:
    """Gives a saved model's arrays, if they have the types and shapes that its header implies."""

    def __init__(self, arrays: Arrays) -> None:
        self._arrays = arrays

    def array(self, name: str, kinds: str, *shape: int, is_finite: bool = True) -> np.ndarray:
        """A size of -1 is free."""
        value = self._arrays[name]
        sizes = tuple(value.shape[axis] if size < 0 else size for axis, size in enumerate(shape))
        if value.dtype.kind not in kinds or value.shape != sizes:
            raise ValueError(f"{name} is {value.dtype} of shape {value.shape}, not of {shape}")
        if is_finite and not np.isfinite(value).all():
            raise ValueError(f"{name} is not finite")
        return value

    def curves(self, name: str, count: int) -> Curves:
        counts = self.array(f"{name}/counts", "i", count)
        knots, heights = (
            self.array(f"{name}/{p}", "f", counts.sum()) for p in ("values", "heights")
        )
        return Curves(knots, counts, heights)

    def formulas(self, name: str, count: int) -> Formulas:
        if not count:
            return Formulas.fit()
        terms = self.array(f"{name}/terms", "i", 3, count)
        units = self.array(f"{name}/units", "f", 2, count, 1)
        return Formulas(terms, units, self.curves(name, count))

    def background(self, columns: list[Column], n_rows: int) -> Raw:
        values = self.array("background/values", "f", len(columns), n_rows, is_finite=False)
        categories, bags = [column for column in columns if isinstance(column, Category)], []
        for index, n_words in enumerate(c.n_words for c in categories if c.n_words):
            starts = self.array(f"bags{index}/indptr", "i", n_rows + 1)
            words = self.array(f"bags{index}/indices", "i", starts[-1])
            data = self.array(f"bags{index}/data", "f", starts[-1])
            bags.append(csr_array((data, words, starts), (n_rows, n_words)))
            bags[-1].check_format()
        return Raw.split(values, len(columns) - len(categories), bags)


def _build_encoder(header: dict[str, Any], checked: _Checked, transforms: set[str]) -> Encoder:
    columns, array = build_columns(header["columns"]), checked.array
    width = bag.width if (bag := find_bag(columns)) else len(columns)
    is_whole = sorted(c.position for c in columns) == [*range(len(columns))]
    if not is_whole or len(header["names"] or range(width)) != width:
        raise ValueError("its columns do not match their names")
    if bag and not (
        len(bag.sizes) == bag.n_words and 0 <= min(bag.order) <= max(bag.order) < width
    ):
        raise ValueError("its sparse columns do not match their number")
    n = sum(not isinstance(column, Category) for column in columns)
    n_values = array("numbers/n_values", "i", n)
    curves = {name: checked.curves(name, (n_values > 2).sum()) for name in transforms & {*CURVED}}
    scaling, flags = array("numbers/scaling", "f", 4, n, 1), array("numbers/flags_missing", "b", n)
    statistics = []
    for index, item in enumerate(header["statistics"]):
        own, keys, first = tuple(item["columns"]), np.arange(0), columns[item["columns"][0]]
        if item["of_words"] and isinstance(first, Category):
            is_topics = index < sum(bool(getattr(column, "n_words", 0)) for column in columns)
            width = 1 + (min(first.n_words, TOPIC_WORDS) if is_topics else first.n_words)
        else:
            size = len(first.levels) if isinstance(first, Category) and not own[1:] else -1
            width = len(keys := array(f"statistic{index}/keys", "if", size)) + 1
        table = array(f"statistic{index}/table", "f", -1, width)
        statistics.append(Statistic(own, keys, table, item["of_words"]))
    calendars = [Calendar(**own) for own in header["calendars"]]
    if any(columns[own.column].kind != "time" or {*own.parts} - {*PARTS} for own in calendars):
        raise ValueError("a calendar is not of a time")
    return Encoder(
        columns,
        Numbers(scaling, n_values, flags, curves),
        statistics,
        calendars,
        checked.formulas("gaps", header["n_gaps"]),
        checked.formulas("contrasts", header["n_contrasts"]),
        checked.background(columns, header["n_background"]) if header["n_background"] else None,
    )
