"""An ensemble that predicts through onnxruntime."""

from functools import cached_property
from typing import Any

import numpy as np
import onnxruntime

from tabpack_core.data.inputs import align_columns
from tabpack_core.ensemble import Ensemble
from tabpack_core.export.inputs import level_texts, read_inputs
from tabpack_core.export.model import build_model, missing_category

# The session has one thread and takes its rows whole, so it serves only a few at a time.
_MAX_ROWS = 32


class CompiledEnsemble:
    """Has `Ensemble.predict`, with less delay on few rows. A pickle holds the ensemble alone."""

    def __init__(self, ensemble: Ensemble) -> None:
        self.ensemble, self._has_predicted = ensemble, False

    @cached_property
    def session(self) -> onnxruntime.InferenceSession:
        options = onnxruntime.SessionOptions()
        # Otherwise each fold of a bag would keep a pool of spinning threads.
        options.intra_op_num_threads = 1
        model = build_model(self.ensemble).SerializeToString()
        return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])

    @cached_property
    def _levels(self) -> list[np.ndarray]:
        columns = self.ensemble.encoder.columns
        return level_texts(columns, missing_category(columns))

    def predict(self, X: Any, *, n_jobs: int | None = None) -> np.ndarray:
        columns = self.ensemble.encoder.columns
        frame = align_columns(X, self.ensemble.names, len(columns))
        # A predictor that is not persisted loads its models for each call, and building the graph
        # takes longer than a prediction.
        is_first, self._has_predicted = not self._has_predicted, True
        if len(frame) > _MAX_ROWS or is_first:
            return self.ensemble.predict(frame, n_jobs=n_jobs)
        inputs = read_inputs(self.session, frame, columns, self._levels)
        return np.asarray(self.session.run(None, inputs)[0])

    def __reduce__(self) -> tuple[Any, ...]:
        return CompiledEnsemble, (self.ensemble,)
