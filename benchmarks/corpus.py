"""A folder of tables: which may choose defaults, their test rows, and the error on those."""

import json

import numpy as np
from common import load
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error
from sklearn.model_selection import train_test_split


def table_names(folder, part):
    """Sorted by name, every third table is a check table. The others may choose defaults."""
    names = sorted(entry["name"] for entry in json.loads((folder / "datasets.json").read_text()))
    return [name for at, name in enumerate(names) if (at % 3 == 0) == (part == "check")]


def split(folder, name):
    table, problem = load(folder, name)
    classes = None if problem == "regression" else table["y"]
    return *train_test_split(table, test_size=0.4, random_state=0, stratify=classes), problem


def coded_split(folder, name):
    return coded(*split(folder, name))


def coded(train, test, problem):
    """Return the parts, with classes as their indices."""
    if problem != "regression":
        classes = np.unique(train["y"].astype(str))
        train, test = (t.assign(y=classes.searchsorted(t["y"].astype(str))) for t in (train, test))
    return train, test, problem


def losses(problem, y, predictions):
    """Return the test error, and the loss that the fit itself reports."""
    if problem == "regression":
        return dict.fromkeys(["error", "loss"], root_mean_squared_error(y, predictions))
    loss = log_loss(y, predictions / predictions.sum(1, keepdims=True))  # Some were float32.
    error = 1 - roc_auc_score(y, predictions[:, 1]) if problem == "binary" else loss
    return {"error": error, "loss": loss}
