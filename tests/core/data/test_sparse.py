import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from tables import QUICK, relative_rmse, run_onnx

from tabpack_core import TabPackClassifier, TabPackRegressor
from tabpack_core.data import sparse as reading

ROWS, WIDTH, CUT = 3000, 20_000, 2500
RARE = np.arange(100, 110)


def make_matrix():
    """Two full columns act together, and ten rare ones among many add to that."""
    rng = np.random.default_rng(0)
    noise = sparse.random_array((ROWS, WIDTH - 110), density=5e-4, rng=rng)
    rare = sparse.random_array((ROWS, 108), density=0.008, rng=rng)
    full = rng.normal(size=(ROWS, 2))
    X = sparse.hstack([full, rare, noise], "csr")
    return X, full.prod(1) + 8 * X[:, RARE].sum(1)


@pytest.fixture(scope="module")
def fitted():
    X, y = make_matrix()
    return TabPackRegressor(**QUICK | {"max_steps": 200, "cv": 2}).fit(X[:CUT], y[:CUT]), X, y


def test_a_wide_matrix_is_learned_from_its_full_and_its_rare_columns(fitted):
    model, X, y = fitted
    assert model.n_features_in_ == WIDTH
    assert relative_rmse(model.predict(X[CUT:]), y[CUT:]) < 0.25
    # A fold that has seen only small values of a rare column must not magnify its held rows'.
    assert model.best_score_ < 0.35 * y.std()


def test_a_wide_matrix_is_never_made_dense():
    X, y = make_matrix()
    tracemalloc.start()
    model = TabPackClassifier(**QUICK | {"max_steps": 5}).fit(X, y > 0, X_val=X, y_val=y > 0)
    model.predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < ROWS * WIDTH * 2


def test_every_form_of_the_rows_gets_the_same_predictions(fitted):
    model, X, _ = fitted
    rows, expected = X[CUT:][:5], model.predict(X[CUT:])[:5]
    halves = sparse.coo_array(rows / 2)
    twice = sparse.coo_array((np.tile(halves.data, 2), np.tile(halves.coords, 2)), rows.shape)
    for other in (sparse.csc_matrix(rows), twice, rows.toarray(), pd.DataFrame(rows.toarray())):
        np.testing.assert_allclose(model.predict(other), expected, atol=1e-5)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(model)).predict(rows), expected, atol=1e-5)
    np.testing.assert_allclose(run_onnx(model, rows)[0], expected, atol=1e-4)
    assert np.isfinite(model.predict(sparse.csr_array((1, WIDTH)))).all()
    gaps = pd.DataFrame(rows.toarray()).astype({0: object})
    gaps.iloc[0, 0] = pd.NA
    np.testing.assert_allclose(model.predict(gaps)[1:], expected[1:], atol=1e-5)
    with pytest.raises(ValueError, match=f"has 7 features, but TabPack is expecting {WIDTH}"):
        model.predict(sparse.coo_matrix(rows[:, :7]))


def test_explanations_are_of_the_matrixs_own_columns(fitted):
    model, X, _ = fitted
    rows = X[CUT:][np.flatnonzero(X[CUT:, 103].toarray() > 0.5)]
    parts = model.explain(rows)
    assert parts.shape == (rows.shape[0], WIDTH + 1)
    np.testing.assert_allclose(parts.sum(axis=1), model.predict(rows), atol=1e-4)
    assert (parts[103] > 2).all()
    assert {*np.argsort(-model.feature_importances_)[:12]} == {0, 1, *RARE}


def test_no_column_of_a_single_row_is_stored(fitted):
    model, X, _ = fitted
    counts = X[:CUT].count_nonzero(0)
    assert (counts == 1).any()
    assert counts[model.ensemble_.encoder.bag.order].min() == 2


def test_a_frame_of_sparse_columns_stays_sparse_and_keeps_its_names(monkeypatch):
    monkeypatch.setattr(reading, "_FEW_CELLS", 0)
    X, y = make_matrix()
    X, quick = X[:, :300], QUICK | {"max_steps": 10}
    frame = pd.DataFrame(X.toarray()).add_prefix("x").rename(columns={"x0": "sparse"})
    frame = frame.astype(pd.SparseDtype(float, 0))
    model, plain = (TabPackRegressor(**quick).fit(own, y) for own in (frame, X))
    assert model.ensemble_.encoder.bag
    np.testing.assert_allclose(model.predict(frame.iloc[:, ::-1]), plain.predict(X), atol=1e-5)
    np.testing.assert_allclose(run_onnx(model, frame)[0], plain.predict(X), atol=1e-4)


def test_full_columns_stay_inputs_however_long_the_matrix(monkeypatch):
    monkeypatch.setattr(reading, "_DENSE_CELLS", 0)
    X = sparse.hstack([np.ones((ROWS, 100)), make_matrix()[0]], "csr")
    assert reading.Bag.find(X).position == 102


def test_a_splitter_sees_the_matrix():
    class ByColumn:
        def split(self, X, y, groups):
            is_held = X[:, [1]].toarray()[:, 0] > 1
            yield np.flatnonzero(~is_held), np.flatnonzero(is_held)

    X, y = make_matrix()
    model = TabPackRegressor(**QUICK | {"max_steps": 2, "cv": ByColumn()}).fit(X, y)
    assert (np.isfinite(model.oof_predictions_) == (X[:, 1].toarray() > 1)).all()


@pytest.mark.parametrize("value", [0.0, np.nan, np.inf, 1e300])
def test_a_matrix_with_nothing_to_learn_gives_finite_predictions(value):
    X = sparse.random_array((600, 10_000), density=1e-3, format="csr", rng=0)
    X.data[::2] = value
    X.data[1::2] *= bool(value)
    model = TabPackRegressor(**QUICK | {"max_steps": 5}).fit(X, np.arange(600) % 7)
    assert np.isfinite(model.predict(X)).all()
