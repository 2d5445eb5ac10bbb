import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss
from tables import QUICK

from tabpack_core import TabPackClassifier
from tabpack_core.data.copies import find_copies

rng = np.random.default_rng(0)
MEASURED, COARSE = rng.normal(size=(500, 4)), rng.integers(4, size=(500, 4))


def copies(table):
    return find_copies(
        [lambda column=column: column for column in [*table.T, np.zeros(len(table))]], len(table)
    )


def test_copies_point_to_their_first_row():
    table = np.where(MEASURED > 2.5, np.nan, MEASURED)
    rows = np.r_[np.arange(500), rng.integers(500, size=200)]
    assert copies(table) is None
    assert copies(table[rows]).tolist() == rows.tolist()


def test_rows_that_are_alike_by_chance_are_no_copies_unless_all_were_repeated():
    assert copies(COARSE) is None
    assert set(np.bincount(copies(np.tile(COARSE, (3, 1))))) == {0, 3}


def test_rare_rows_repeat_by_nature_too_where_most_do_unless_a_class_is_oversampled():
    table = np.vstack([COARSE, MEASURED[:20], MEASURED[:20]])
    assert copies(table) is None
    table = np.vstack([COARSE, np.tile(MEASURED[:20], (9, 1))])
    columns = [*table.T, (np.arange(len(table)) >= 500).astype(int)]
    units = find_copies([lambda column=column: column for column in columns], len(table))
    assert len(set(units[500:])) == 20


def test_an_identifier_may_repeat_beside_a_few_coarse_columns():
    assert copies(np.c_[rng.integers(300, size=500), COARSE[:, :2]]) is None


@pytest.mark.parametrize("has_id", [False, True])
def test_copies_do_not_reward_learning_by_heart(has_id):
    X = pd.DataFrame(np.random.default_rng(1).normal(size=(2400, 8)))
    y = X[0] + np.random.default_rng(2).logistic(size=2400) > 0
    X = X.assign(ref=[f"r{i}" for i in X.index]) if has_id else X
    losses = []
    for rows in (np.arange(400), np.tile(np.arange(400), 3)):
        model = TabPackClassifier(**QUICK | {"max_steps": 300}).fit(X.iloc[rows], y[rows])
        losses.append(log_loss(y[400:], model.predict_proba(X[400:])))
    assert losses[1] < 1.03 * losses[0]
    assert not model.ensemble_.encoder.statistics
