import importlib
import json
import pickle
import sys
from dataclasses import replace
from itertools import product

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from scipy.special import ndtri
from sklearn.exceptions import NotFittedError
from tables import QUICK, count_pairs, make_pair_table, make_table, run_onnx

from tabpack_core import TabPackClassifier, TabPackRegressor
from tabpack_core.base.blocks import BLOCKS
from tabpack_core.base.members import HYPERPARAMETERS
from tabpack_core.export import graph, onnx_inputs, to_onnx
from tabpack_core.export.runtime import CompiledEnsemble

BRIEF = QUICK | {"max_steps": 16}
TRANSFORMS = HYPERPARAMETERS["numeric_transform"].options
ACTIVATIONS = HYPERPARAMETERS["activation"].options


def export(fitted):
    to_onnx(getattr(fitted, "ensemble_", fitted), "model.onnx")
    onnx.checker.check_model("model.onnx", full_check=True)
    return onnxruntime.InferenceSession("model.onnx")


def run(session, X):
    """Predict as a user would, with none of TabPack's code."""
    missing = session.get_modelmeta().custom_metadata_map["missing_category"]
    inputs = {}
    for declared, (_, column) in zip(session.get_inputs(), X.items(), strict=True):
        if declared.type == "tensor(string)":
            column = column.astype(object).where(column.notna(), missing).astype(str)
        elif column.dtype.kind == "M":
            column = (column - pd.Timestamp(0)).dt.total_seconds()
        elif column.dtype.kind == "m":
            column = column.dt.total_seconds()
        inputs[declared.name] = column.to_numpy(object if "string" in declared.type else float)
    return session.run(None, inputs)


def rich_table(problem="regression", seed=0):
    X, y = make_table(400, problem, seed)
    rng = np.random.default_rng(seed + 1)
    X["street"] = rng.choice([f"rue {i} é" for i in range(50)], len(X))
    X["size"] = pd.Categorical(rng.choice([1, 2, 3], len(X)))
    X["answer"] = rng.choice(np.array(["", "None", "nan", None], object), len(X))
    X["pair"] = rng.choice([3.0, 7.0, np.nan], len(X))
    X["spike"] = np.where(rng.random(len(X)) < 0.8, 0, rng.lognormal(size=len(X)))
    X["constant"], X["empty"] = 5.0, np.nan
    X["no_level"] = pd.Categorical([None] * len(X), categories=["x"])
    return X, y


def test_numbers_that_act_as_levels_are_exported():
    rng = np.random.default_rng(0)
    tariff = rng.integers(40, size=1500)
    X = pd.DataFrame({"a": rng.normal(size=1500), "tariff": tariff, "b": rng.normal(size=1500)})
    model = TabPackClassifier(**BRIEF).fit(X, tariff % 3)
    assert model.ensemble_.encoder.layout(3).n_numeric == 7
    rows = X[:6].assign(tariff=[0, 7, 7.5, np.nan, np.inf, -3])
    np.testing.assert_allclose(run(export(model), rows)[0], model.predict_proba(rows), atol=1e-4)


def test_pairs_of_levels_are_exported():
    X, y = make_pair_table()
    model = TabPackRegressor(**BRIEF).fit(X.astype(str), y)
    assert count_pairs(model)
    rows = X[:200].astype(str).mask(np.eye(200, 3, dtype=bool), "new")
    assert_close(run(export(model), rows)[0], model.predict(rows))


def awkward_rows(X):
    """The rows with each column's odd values, one cell at a time."""
    X = X.astype({"flag": float, "size": object}).reset_index(drop=True)
    row = 0
    for name, column in X.items():
        is_number = column.dtype.kind == "f"
        if is_number or column.dtype == object:
            odd = [np.nan, np.inf, -np.inf, 1e308, -1e308, 5.0] if is_number else [None, "new", ""]
            X.loc[row : row + len(odd) - 1, name] = odd
            row += len(odd)
    return X


def assert_close(actual, expected, scale=1.0):
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4 * scale, equal_nan=False)


@pytest.fixture(scope="module")
def regressor():
    return TabPackRegressor(**BRIEF).fit(*make_table())


@pytest.mark.parametrize("preset", ["auto", "paper"])
@pytest.mark.parametrize("problem", ["binary", "multiclass", "regression", "median", "quantiles"])
def test_onnxruntime_alone_predicts_as_we_do(preset, problem):
    X, y = rich_table(problem)
    if problem in ("binary", "multiclass"):
        model = TabPackClassifier(preset=preset, **BRIEF).fit(X, y)
    else:
        quantiles = [0.9, 0.49, 0.5] if problem == "quantiles" else None
        metric = "mean_absolute_error" if problem == "median" else None
        model = TabPackRegressor(preset=preset, quantiles=quantiles, metric=metric, **BRIEF)
        model.fit(X, y)
    session, rows = export(model), awkward_rows(rich_table(seed=1)[0])
    for count in (len(rows), 1, 0):
        assert_close(run(session, rows[:count])[0], model.ensemble_.predict(rows[:count]))
    metadata = session.get_modelmeta().custom_metadata_map
    if problem in ("binary", "multiclass"):
        assert run(session, rows)[1].tolist() == model.predict(rows).tolist()
        assert json.loads(metadata["classes"]) == model.classes_.tolist()
    if problem == "quantiles":
        assert json.loads(metadata["quantiles"]) == quantiles


@pytest.mark.parametrize(("transform", "activation"), list(product(TRANSFORMS, ACTIVATIONS)))
@pytest.mark.parametrize(("sharpness", "lacking"), [(0, "steps"), (20, "periodic")])
def test_every_kind_of_member_exports(transform, activation, sharpness, lacking):
    member = {"numeric_transform": transform, "activation": activation, "d_level": 4, "sigma": 5}
    settings = BRIEF | {
        "n_members": 1,
        "max_steps": 1,
        "max_ensemble_size": 1,
        "members": [member | {"depth": 3, "contrasts": 16, "sharpness": sharpness}],
    }
    X, y = rich_table()
    ensemble = TabPackRegressor(**settings).fit(X, y).ensemble_
    # Gates and level vectors start at zero, where a mistake in their inputs would not show.
    (item,), rng = ensemble.selected, np.random.default_rng(0)
    noisy = {k: v + 0.2 * rng.standard_normal(v.shape, "f") for k, v in item.parameters.items()}
    assert [block.name for block in BLOCKS if f"{block.name}.weight" not in noisy] == [lacking]
    ensemble = replace(ensemble, selected=[replace(item, parameters=noisy)])
    rows = awkward_rows(pd.concat([rich_table(seed=1)[0], X]))
    expected = ensemble.predict(rows)
    assert expected.std() > 0.1
    assert_close(run(export(ensemble), rows)[0], expected, y.std())


def test_the_normal_quantile_is_finer_than_float32():
    tail = np.geomspace(1e-7, 0.5, 5000)
    shares = np.concatenate([tail, 1 - tail, 0.5 + np.geomspace(1e-12, 0.1, 100)])
    builder = graph.Graph(["p"])
    builder.output("z", ndtri(builder.input(0, float)))
    session = onnxruntime.InferenceSession(builder.finish({}).SerializeToString())
    np.testing.assert_allclose(session.run(None, {"p": shares})[0], ndtri(shares), 0, 3e-8)


def test_large_offsets_and_times_keep_their_precision():
    X, y = make_table()
    seconds = pd.to_timedelta(X["b"].round(3) * 100, unit="s").where(X["count"].notna())
    X = X.assign(a=X["a"] + 1e10, b=pd.Timestamp("2024-05-01") + seconds, wait=seconds)
    model = TabPackRegressor(**QUICK).fit(X, y + 1e9)
    assert_close(run(export(model), X)[0], model.predict(X))


@pytest.mark.parametrize("columns", [["a"], ["colour"], ["flag"], ["constant"], ["no_level"]])
def test_tables_that_lack_a_kind_of_column(columns):
    X, y = rich_table()
    model = TabPackRegressor(**BRIEF | {"n_members": 1}).fit(X[columns], y)
    assert_close(run(export(model), X[columns])[0], model.predict(X[columns]))


@pytest.mark.parametrize("labels", [[7], [-1, 5], [False, True], [0.0, 1.0, 4.0], ["é", ""]])
def test_labels_keep_their_type(labels):
    X = make_table(60)[0]
    model = TabPackClassifier(**BRIEF | {"n_members": 1}).fit(X, np.resize(labels, len(X)))
    probabilities, predicted = run(export(model), X)
    assert_close(probabilities, model.predict_proba(X))
    assert predicted.dtype == model.classes_.dtype
    assert predicted.tolist() == model.predict(X).tolist()


def test_odd_column_names_are_safe():
    X, y = rich_table("binary")
    kept = ["label", "probabilities", "label_", "_", "a b/ü:0", "rows", "Gemm:9", "LabelEncoder:0"]
    X = X.iloc[:, :12].set_axis([*kept, 3, "", "x\0y", "\udc80"], axis=1)
    model = TabPackClassifier(**BRIEF).fit(X, y)
    session = export(model)
    inputs = [declared.name for declared in session.get_inputs()]
    assert inputs == [*kept, "3", "__", "x\\x00y", "\\udc80"]
    assert [declared.name for declared in session.get_outputs()] == ["probabilities_", "label__"]
    assert_close(run(session, X)[0], model.predict_proba(X))


def test_an_array_gives_inputs_named_by_position():
    X, y = make_table()
    X = X[["a", "b", "count"]].to_numpy()
    model = TabPackRegressor(**BRIEF).fit(X, y)
    inputs = {str(index): column for index, column in enumerate(X.T)}
    assert_close(export(model).run(["prediction"], inputs)[0], model.predict(X))


def test_the_file_stands_alone_and_uses_standard_operators(regressor, tmp_path):
    to_onnx(regressor.ensemble_, tmp_path / "model")
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
    assert {node.domain for node in onnx.load("model").graph.node} == {"", "ai.onnx.ml"}


@pytest.mark.parametrize("function", [np.arctan, np.cumsum, bool])
def test_an_operation_that_cannot_be_traced_is_refused(function):
    with pytest.raises(NotImplementedError, match=rf"{function.__name__} has no ONNX|branch"):
        function(graph.Graph(["x"]).input(0, float))


def test_what_cannot_be_exported_says_why(regressor, monkeypatch):
    with pytest.raises(NotFittedError):
        TabPackRegressor().to_onnx("model.onnx")
    with pytest.raises(TypeError, match="got dict"):
        to_onnx({}, "model.onnx")
    monkeypatch.setattr(graph, "_MAX_BYTES", 1000)
    with pytest.raises(ValueError, match="max_ensemble_size"):
        regressor.to_onnx("model.onnx")


def test_a_missing_extra_gets_an_install_hint(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    for name in ("", ".model", ".graph"):
        monkeypatch.delitem(sys.modules, f"tabpack_core.export{name}")
    with pytest.raises(ImportError, match=r"pip install 'tabpack-autogluon\[onnx\]'"):
        importlib.import_module("tabpack_core.export")


def test_a_compiled_ensemble_takes_frames_and_survives_pickling():
    X, y = rich_table("multiclass")
    ensemble = TabPackClassifier(**BRIEF).fit(X, y).ensemble_
    rows, compiled = awkward_rows(X).iloc[:, ::-1], CompiledEnsemble(ensemble)
    for _ in range(2):
        for count in (1, 1, 30, len(rows)):
            assert_close(compiled.predict(rows[:count]), ensemble.predict(rows[:count]))
        assert "session" in vars(compiled)
        compiled = pickle.loads(pickle.dumps(compiled))


def test_one_function_gives_the_inputs_of_any_table():
    X, y = rich_table()
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(X.index, "D")
    X = X.assign(day=days.strftime("%d/%m/%Y"), time=days, price=X["a"].map("${:.2f}".format))
    X["id"] = np.arange(400)
    model = TabPackRegressor(**QUICK).fit(X, y)
    rows = X.assign(colour=X["colour"].str.upper(), size=X["size"].astype(float)).iloc[:, ::-1]
    session = export(model)
    assert_close(session.run(None, onnx_inputs(session, rows))[0], model.predict(X))


@pytest.mark.parametrize("scale", [1e-300, 1e-100, 1e-20, 1e100])
@pytest.mark.parametrize("columns", [["a"], ["a", "b"], ["flag"], ["one"]])
def test_tiny_and_huge_numbers_survive_the_runtimes_optimiser(scale, columns):
    X, y = make_table()
    X = X.assign(one=X["a"] * 1e-9 + 1 / scale)[columns] * scale + scale
    model = TabPackRegressor(**QUICK).fit(X, y * scale)
    assert_close(run(export(model), X)[0], model.predict(X), scale)


def test_identifiers_are_exported():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"id": 3 * rng.integers(2000, size=6000)})
    model = TabPackRegressor(**BRIEF).fit(X, rng.normal(size=6000)[X["id"]])
    assert model.ensemble_.encoder.statistics
    rows = pd.DataFrame({"id": [*range(50), np.nan, np.inf, -1, 1.5]})
    assert_close(run(export(model), rows)[0], model.predict(rows))


def test_a_level_that_utf8_cannot_hold_is_exported():
    X = pd.DataFrame({"name": ["a", "b\ud800"] * 50})
    model = TabPackRegressor(**QUICK).fit(X, [0, 1] * 50)
    np.testing.assert_allclose(run_onnx(model, X)[0], model.predict(X), atol=1e-4)
    assert np.ptp(model.predict(X)) > 0.5
