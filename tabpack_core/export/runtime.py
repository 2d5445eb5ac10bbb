"""An ensemble that predicts through onnxruntime."""

from functools import cached_property
from typing import Any

import numpy as np
import onnxruntime
import pandas as pd

from tabpack_core.columns import level_name, read_levels, read_numbers, split_columns
from tabpack_core.ensemble import Ensemble
from tabpack_core.export.encoding import missing_category
from tabpack_core.export.model import build_model
from tabpack_core.inputs import align_columns
from tabpack_core.numeric import NumericColumn

# The session has one thread and takes its rows whole. More go to the ensemble, which spreads
# them over cores in chunks of bounded memory.
_MAX_ROWS = 256


class CompiledEnsemble:
    """Has `Ensemble.predict`, with less delay on few rows. A pickle holds the ensemble alone."""

    def __init__(self, ensemble: Ensemble) -> None:
        self.ensemble = ensemble
        encoder = ensemble.encoder
        self._columns = [encoder.columns[index] for index in np.argsort(encoder.positions)]
        self._missing = missing_category(encoder)

    @cached_property
    def session(self) -> onnxruntime.InferenceSession:
        options = onnxruntime.SessionOptions()
        # Otherwise each fold of a bag would keep a pool of spinning threads.
        options.intra_op_num_threads = 1
        model = build_model(self.ensemble).SerializeToString()
        return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])

    def predict(self, X: Any, *, n_jobs: int | None = None) -> np.ndarray:
        frame = align_columns(X, self.ensemble.names, len(self._columns))
        if len(frame) > _MAX_ROWS:
            return self.ensemble.predict(frame, n_jobs=n_jobs)
        return np.asarray(self.session.run(None, self.inputs(frame))[0])

    def inputs(self, frame: pd.DataFrame) -> dict[str, np.ndarray]:
        """Return the session's inputs, from a frame whose columns are in the training order."""
        inputs, rows = {}, np.arange(len(frame))
        triples = zip(self.session.get_inputs(), self._columns, split_columns(frame), strict=True)
        for declared, column, source in triples:
            if isinstance(column, NumericColumn):
                values = read_numbers(source, rows, column.kind)
            else:
                indices, levels = read_levels(source, rows)
                values = np.array([*map(level_name, levels), self._missing], object)[indices]
            inputs[declared.name] = values
        return inputs

    def __reduce__(self) -> tuple[Any, ...]:
        return CompiledEnsemble, (self.ensemble,)
