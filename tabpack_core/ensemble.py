"""The fitted result: the selected members' weights, and how to predict with them in NumPy."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from typing import Any, Self

import numpy as np

from tabpack_core import archive
from tabpack_core.base.network import Network, Selected
from tabpack_core.base.resources import count_cores
from tabpack_core.base.table import Arrays
from tabpack_core.base.targets import Task
from tabpack_core.base.threads import serial_blas, worker_pool
from tabpack_core.data.encoder import Encoder
from tabpack_core.data.inputs import align_columns
from tabpack_core.data.reader import Raw, Reader

# Rows are read in large chunks, and predicted in pieces whose activations stay near the core.
_CHUNK_ROWS, _CHUNK_CELLS, _PIECE_VALUES = 8192, 2**22, 2**17
_ROWS_PER_THREAD = 256


@dataclass(frozen=True, eq=False)
class Ensemble:
    """The part of a fitted model that predicts from raw rows. It needs no torch.

    Get one from an estimator's `ensemble_`, or from `Ensemble.load`.

    Attributes
    ----------
    names : list of str or None
        The training columns, or `None` for an array.
    encoder : Encoder
        How the columns become the members' inputs.
    task : Task
        What is predicted. `task.classes` and `task.quantiles` name the columns of a prediction.
    selected : sequence of Selected
        The checkpoints, each with its `member`, `step`, `weight` and `parameters`.
    """

    names: list[str] | None
    encoder: Encoder
    task: Task
    selected: Sequence[Selected]

    def predict(self, X: Any, *, n_jobs: int | None = None) -> np.ndarray:
        """Predict probabilities, quantiles or values.

        Parameters
        ----------
        X : table
            Rows with the training columns.
        n_jobs : int, optional
            The cores to use. The default is all of them.

        Returns
        -------
        ndarray
            Of shape [rows, classes], [rows, quantiles] or [rows].
        """
        columns = self.encoder.columns
        frame = align_columns(X, self.names, len(columns))
        reader, n, piece = Reader(columns, frame), len(frame), self._piece_rows

        def predict_rows(start: int, stop: int) -> np.ndarray:
            numbers, codes = reader.read(np.arange(start, stop))
            pieces = [slice(at, at + piece) for at in range(0, stop - start or 1, piece)]
            return np.concatenate(
                [self.predict_raw(Raw(numbers[:, p], codes[:, p])) for p in pieces]
            )

        if n <= _ROWS_PER_THREAD:
            with serial_blas:
                return predict_rows(0, n)
        cores, size = count_cores(n_jobs), min(_CHUNK_ROWS, _CHUNK_CELLS // len(columns))
        size = max(math.ceil(n / cores / math.ceil(n / cores / size)), _ROWS_PER_THREAD)
        with worker_pool(cores) as parallel:
            chunks = parallel(lambda at: predict_rows(at, min(at + size, n)), range(0, n, size))
        return np.concatenate(chunks)

    def predict_raw(self, raw: Raw) -> np.ndarray:
        """Predict from columns that have been read. The ONNX graph is a trace of this.

        Parameters
        ----------
        raw : Raw
            The numbers and level codes of some rows.

        Returns
        -------
        ndarray
            As `predict`.
        """
        transforms = sorted({item.member.numeric_transform for item in self.selected})
        inputs, link = self.encoder.encode(raw, transforms), self.task.loss.predict
        shared: Arrays = {}
        first, *others = (link(net(inputs, shared)) * weight for net, weight in self._networks)
        return self.task.decode(sum(others, first))

    @cached_property
    def _networks(self) -> list[tuple[Network, np.float32]]:
        layout = self.encoder.layout(self.task.loss.n_outputs)
        return [
            (Network(s.member, s.parameters, layout), np.float32(s.weight)) for s in self.selected
        ]

    @cached_property
    def _piece_rows(self) -> int:
        sizes = [max(value.shape) for item in self.selected for value in item.parameters.values()]
        return max(_PIECE_VALUES // min(max(sizes), 1024), 1)

    def save(self, path: str | PathLike[str]) -> None:
        """Write one NumPy archive, with a JSON header and no pickle.

        Parameters
        ----------
        path : str or path-like
            The file to write.
        """
        archive.write(path, *self._to_state())

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """Read an archive of this release or any earlier one.

        Parameters
        ----------
        path : str or path-like
            A file that `save` wrote.

        Returns
        -------
        Ensemble
            The saved ensemble.
        """
        return cls.from_state(*archive.read(path))

    @classmethod
    def from_state(cls, header: str, arrays: Arrays) -> Self:
        """Build an ensemble from the entries of an archive, as a pickle does.

        Parameters
        ----------
        header : str
            The JSON header.
        arrays : dict of ndarray
            The other entries.

        Returns
        -------
        Ensemble
            The saved ensemble.
        """
        return cls(*archive.from_state(header, arrays))

    def _to_state(self) -> tuple[str, Arrays]:
        return archive.to_state(self.names, self.encoder, self.task, self.selected)

    def __reduce__(self) -> tuple[Any, ...]:
        # A pickle holds the same versioned format, and none of our classes' insides.
        return Ensemble.from_state, self._to_state()
