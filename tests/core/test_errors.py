"""Bad input is refused before training, by a message that names the cause."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from tables import QUICK, make_table

from tabpack_core import TabPackClassifier, TabPackRegressor
from tabpack_core.nn.trainer import PackTrainer

X, y = make_table(60)


@pytest.fixture
def no_training(monkeypatch):
    monkeypatch.setattr(PackTrainer, "train", lambda *_: pytest.fail("Training started."))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"preset": "best"}, "preset"),
        ({"n_members": 0}, "n_members"),
        ({"n_members": 2.5}, "n_members"),
        ({"batch_size": -1}, "batch_size"),
        ({"max_steps": "many"}, "max_steps"),
        ({"time_limit": 0}, "time_limit"),
        ({"time_limit": float("nan")}, "time_limit"),
        ({"time_limit": "60"}, "time_limit"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"device": "tpu"}, "device"),
        ({"device": "cuda:99"}, "cuda:99"),
        ({"verbose": "yes"}, "verbose"),
        ({"random_state": -1}, "random_state"),
        ({"selection": "best"}, "selection"),
        ({"metric": "goodness"}, "metric"),
        ({"metric": "accuracy"}, "metric"),
        ({"metric": lambda y_true, y_pred: 0}, "make_scorer"),
        ({"quantiles": [0.5, 1.0]}, "quantiles"),
        ({"space": {"widht": 32}}, "widht"),
        ({"space": {"dropout": (0.5, 0.1)}}, "dropout"),
        ({"space": {"dropout": 1.0}}, "dropout"),
        ({"space": {"depth": (1, 2, 3)}}, "depth"),
        ({"space": {"optimizer": "sgd"}}, "optimizer"),
        ({"space": [1]}, "space"),
        ({"members": []}, "members"),
        ({"members": [{"depth": 0}]}, "depth"),
        ({"members": [{}], "n_members": 2}, "n_members"),
    ],
)
def test_bad_hyperparameters(no_training, settings, cause):
    with pytest.raises(ValueError, match=cause):
        TabPackRegressor(**settings).fit(X, y)


def spoiled(value):
    return pd.Series(np.ones(len(y)), dtype=object).mask(y.index == 3, value)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"y": spoiled(np.nan)}, "target y has missing"),
        ({"y": spoiled(pd.NA)}, "target y has missing"),
        ({"y": spoiled(np.inf)}, "infinite"),
        ({"y": spoiled("high")}, "target y must hold real numbers"),
        ({"y": y[:-1]}, "60 rows"),
        ({"sample_weight": spoiled(np.nan)}, "sample_weight has missing"),
        ({"sample_weight": spoiled(-1)}, "negative"),
        ({"sample_weight": np.zeros(60)}, "zero"),
        ({"sample_weight": np.ones(5)}, "sample_weight has shape"),
        ({"X_val": X}, "y_val"),
        ({"X_val": X, "y_val": spoiled(np.nan)}, "y_val has missing"),
        ({"X_val": X.drop(columns="colour"), "y_val": y}, "'colour'"),
        ({"X": X.rename(columns={"a": "b"})}, "repeated column names: 'b'"),
        ({"X": X[[]]}, "0 feature"),
        ({"X": sparse.csr_array((60, 10**9))}, "limit is 100,000"),
    ],
)
def test_bad_data(no_training, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        TabPackRegressor().fit(**{"X": X, "y": y} | arguments)


@pytest.mark.parametrize(
    ("labels", "cause"),
    [(y, "continuous"), (spoiled(None), "missing"), (spoiled("a"), "all strings or all numbers")],
)
def test_bad_labels(no_training, labels, cause):
    with pytest.raises(ValueError, match=cause):
        TabPackClassifier().fit(X, labels)


def test_an_identifier_as_the_label_is_refused(no_training):
    with pytest.raises(ValueError, match="6,000 classes; the limit is 5,000"):
        TabPackClassifier().fit(np.zeros((6000, 1)), np.arange(6000))


def test_a_table_too_large_for_memory_is_refused(no_training):
    # Too narrow to stay sparse. A wide one does, and needs no such memory.
    with pytest.raises(MemoryError, match="dense form of X"):
        TabPackRegressor().fit(sparse.coo_array((10**10, 200)), [0])


def test_bad_columns_at_predict_time_are_named():
    model = TabPackRegressor(**QUICK).fit(X, y)
    with pytest.raises(ValueError, match="'a'"):
        model.predict(X.rename(columns={"a": "A"}))
    with pytest.raises(ValueError, match="'b' held numbers"):
        model.predict(X.assign(b="high"))


def test_a_failed_fit_keeps_the_earlier_model():
    model = TabPackRegressor(**QUICK).fit(X, y)
    before = model.predict(X)
    with pytest.raises(FloatingPointError, match="learning rates"):
        model.set_params(space={"adamw_lr": 1e30, "width": 8}).fit(X, y)
    np.testing.assert_array_equal(model.predict(X), before)
