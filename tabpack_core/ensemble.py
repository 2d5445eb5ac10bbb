"""The fitted result: the selected members' weights, on the CPU, and how to predict with them."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import groupby
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from tabpack_core.columns import split_columns
from tabpack_core.devices import count_cores, torch_threads, worker_pool
from tabpack_core.encoding import Encoder
from tabpack_core.inputs import align_columns
from tabpack_core.members import Member
from tabpack_core.pack import Pack
from tabpack_core.parameters import Parameters
from tabpack_core.partition import pack_kind
from tabpack_core.selection import mix
from tabpack_core.targets import Task

FORMAT_VERSION = 2
_CPU = torch.device("cpu")
_CHUNK_ROWS = 8192
_CHUNK_CELLS = 2**23
_ROWS_PER_THREAD = 256


@dataclass(frozen=True)
class Selected:
    """A member's float32 parameters after `step` steps, and its weight in the ensemble."""

    member: Member
    step: int
    weight: float
    parameters: dict[str, Tensor]


@dataclass(frozen=True, eq=False)
class Ensemble:
    """Predicts from raw rows. `names` are the training columns, or `None` for an array."""

    names: list[str] | None
    encoder: Encoder
    task: Task
    selected: Sequence[Selected]

    def predict(self, X: Any, *, n_jobs: int | None = None) -> np.ndarray:
        """Return [rows, classes] probabilities, [rows, quantiles] quantiles or [rows] values."""
        frame = align_columns(X, self.names, len(self.encoder.columns))
        sources, packs, objective = split_columns(frame), self.packs, self.task.objective

        def predict_rows(start: int, stop: int) -> np.ndarray:
            table = self.encoder.encode(sources, np.arange(start, stop))
            total = np.zeros((objective.n_outputs, len(table)))
            for pack, weights in packs:
                for rows, outputs in pack.outputs(table):
                    total[:, rows] += mix(weights, objective.predict(outputs).numpy())
            return self.task.decode(total)

        n = len(frame)
        if n <= _ROWS_PER_THREAD:
            with torch_threads(1), torch.inference_mode():
                return predict_rows(0, n)
        cores = count_cores(n_jobs)
        size = min(_CHUNK_ROWS, _CHUNK_CELLS // max(len(sources), objective.n_outputs))
        size = max(math.ceil(n / cores / math.ceil(n / cores / size)), _ROWS_PER_THREAD)
        with worker_pool(cores) as parallel:
            chunks = parallel(lambda at: predict_rows(at, min(at + size, n)), range(0, n, size))
        return np.concatenate(chunks)

    @cached_property
    def packs(self) -> list[tuple[Pack, np.ndarray]]:
        """Packs that are ready to predict, each with its members' weights in the ensemble."""
        layout = self.encoder.layout(self.task.objective.n_outputs)

        def kind(item: Selected) -> tuple[Any, ...]:
            return pack_kind(item.member, layout, padded=False)

        packs = []
        ordered = sorted(self.selected, key=lambda item: (kind(item), -item.member.depth))
        for items in (list(group) for _, group in groupby(ordered, key=kind)):
            # Float32, so that a row's prediction does not depend on the rows around it.
            pack = Pack([item.member for item in items], layout, _CPU, torch.float32)
            parameters = Parameters(pack.stacking, _CPU)
            for index, item in enumerate(items):
                parameters.load_(index, item.parameters)
            pack.use(parameters)
            packs.append((pack, np.array([item.weight for item in items], np.float32)))
        return packs

    def save(self, path: str | PathLike[str]) -> None:
        """Write one NumPy archive, with a JSON header and no pickle."""
        header, arrays = self._to_state()
        with Path(path).open("wb") as file:
            np.savez(file, header=np.frombuffer(header.encode(), np.uint8), **arrays)  # type: ignore[arg-type]

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        with np.load(path, allow_pickle=False) as archive:
            if "header" not in archive:
                raise ValueError(f"{path} is not a saved TabPack ensemble.")
            return cls.from_state(archive["header"].tobytes().decode(), dict(archive))

    def __reduce__(self) -> tuple[Any, ...]:
        # A pickle holds the same versioned format, and none of our classes' insides.
        return Ensemble.from_state, self._to_state()

    def _to_state(self) -> tuple[str, dict[str, np.ndarray]]:
        encoder, arrays = self.encoder.to_state()
        header = {
            "format_version": FORMAT_VERSION,
            "names": self.names,
            "encoder": encoder,
            "task": asdict(self.task),
            "selected": [
                {"member": asdict(item.member), "step": item.step, "weight": item.weight}
                for item in self.selected
            ],
        }
        arrays |= {
            f"{index}/{name}": value.numpy()
            for index, item in enumerate(self.selected)
            for name, value in item.parameters.items()
        }
        return json.dumps(header), arrays

    @classmethod
    def from_state(cls, header: str, arrays: dict[str, np.ndarray]) -> Self:
        state = json.loads(header)
        if state["format_version"] > FORMAT_VERSION:
            raise ValueError(
                f"This model has format version {state['format_version']}, but this TabPack reads "
                f"up to version {FORMAT_VERSION}. Upgrade tabpack-autogluon to load it."
            )
        selected = []
        for index, item in enumerate(state["selected"]):
            prefix = f"{index}/"
            own = {
                name.removeprefix(prefix): torch.tensor(value)
                for name, value in arrays.items()
                if name.startswith(prefix)
            }
            selected.append(Selected(Member(**item["member"]), item["step"], item["weight"], own))
        encoder = Encoder.from_state(state["encoder"], arrays)
        return cls(state["names"], encoder, Task(**state["task"]), selected)
