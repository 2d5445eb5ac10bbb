"""The fitted result: the selected members' weights, and how to predict with them in NumPy."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.sparse import csr_array, issparse

from tabpack_core import archive
from tabpack_core.base.members import Number
from tabpack_core.base.network import Blend, Selected
from tabpack_core.base.resources import check_free_memory, count_cores
from tabpack_core.base.table import Arrays
from tabpack_core.base.targets import Task
from tabpack_core.base.threads import serial_blas, worker_pool
from tabpack_core.data.encoder import Encoder
from tabpack_core.data.reader import Raw, Reader
from tabpack_core.data.sparse import read_table
from tabpack_core.explaining.explainer import Explainer

# Rows are read in large chunks, and predicted in smaller pieces.
_CHUNK_ROWS, _CHUNK_CELLS = 8192, 2**22
_ROWS_PER_THREAD = 256
# A sparse matrix, for a model of dense columns, is made dense so much at a time.
_DENSE_CELLS = 2**24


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
        return self._map(self.predict_raw, X, n_jobs)

    def predict_interval(
        self, X: Any, coverage: float = 0.9, *, n_jobs: int | None = None
    ) -> np.ndarray:
        """Predict a central interval for the target of each row.

        Parameters
        ----------
        X : table
            Rows with the training columns.
        coverage : float, default=0.9
            The share of rows, like those that validated, whose target is inside.
        n_jobs : int, optional
            The cores to use. The default is all of them.

        Returns
        -------
        ndarray
            Of shape [rows, 2]: the lower and the upper end.
        """
        share = Number(1e-6, 1 - 1e-6).check("coverage", coverage)
        if not self.task.has_intervals:
            raise ValueError(
                'Intervals need a regression that was fitted with preset="auto", without '
                "quantiles, and by release 0.2.0 or later."
            )
        return self._map(
            lambda raw: self.task.decode_interval(self._outputs(raw), share), X, n_jobs
        )

    def explain(self, X: Any, output: int = 0, *, n_jobs: int | None = None) -> pd.DataFrame:
        """Split each row's prediction into a contribution of each column, and a baseline.

        Parameters
        ----------
        X : table
            Rows with the training columns.
        output : int, default=0
            The column of `predict` to explain, where it has several.
        n_jobs : int, optional
            The cores to use. The default is all of them.

        Returns
        -------
        DataFrame
            The training columns and then "baseline", with the index of `X`.
        """
        last = len(self.task.classes or self.task.quantiles or [0]) - 1
        if self.encoder.bag:
            check_free_memory(32 * np.shape(X)[0] * self.encoder.n_columns, "The explanation")
        values = self._map(
            self._explainer.of(int(Number(0, last, step=1).check("output", output))), X, n_jobs
        )
        names, baseline = self.names or range(self.encoder.n_columns), "baseline"
        while baseline in names:
            baseline += "_"
        index = X.index if isinstance(X, pd.DataFrame) else None
        return pd.DataFrame(values, index, [*names, baseline], copy=False)

    def _map(self, function: Callable[[Raw], np.ndarray], X: Any, n_jobs: int | None) -> np.ndarray:
        columns = self.encoder.columns
        most = _DENSE_CELLS // len(columns) + 1
        if issparse(X) and X.ndim == 2 and X.shape[0] > most and not self.encoder.bag:
            X, starts = csr_array(X), range(0, X.shape[0], most)
            return np.concatenate([self._map(function, X[at : at + most], n_jobs) for at in starts])
        frame = read_table(X, self.names, len(columns), self.encoder.bag)
        reader, n, piece = Reader(columns, frame), len(frame), self.blend.piece_rows

        def predict_rows(start: int, stop: int) -> np.ndarray:
            raw, starts = reader.read(np.arange(start, stop)), range(0, stop - start or 1, piece)
            return np.concatenate([function(raw.rows(slice(at, at + piece))) for at in starts])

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
        return self.task.decode(self._outputs(raw))

    def _outputs(self, raw: Raw) -> np.ndarray:
        return self.blend(self.encoder.encode(raw, self.blend.transforms))

    @cached_property
    def blend(self) -> Blend:
        """The networks, ready to predict from encoded rows."""
        return Blend(self.selected, self.encoder.layout(self.task.loss.n_outputs), self.task.loss)

    @cached_property
    def _explainer(self) -> Explainer:
        if self.encoder.background is None:
            raise ValueError(
                "This model was fitted by an earlier release. Fit it again to explain it."
            )
        return Explainer(self.encoder, self.task, self.selected)

    @property
    def importances(self) -> np.ndarray:
        """Each column's share of the mean absolute contribution, in the training order."""
        return self._explainer.importances.copy()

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
