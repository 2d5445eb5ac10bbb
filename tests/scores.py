"""Custom metrics, in a module that pickles and Ray's workers can import."""

import numpy as np
import ray


def spread_of_predictions(y_true, y_pred):
    return y_pred.std()


def worst_miss(y_true, y_pred):
    return np.abs(y_true - y_pred).max()


def note_node(y_true, y_pred, folder):
    """Leave a file that names the Ray node on which this ran."""
    (folder / f"node-{ray.get_runtime_context().get_node_id()}").touch()
    return -np.abs(y_true - y_pred).mean()
