import io
import json
import os
import pickle
import pickletools
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from tables import QUICK, make_table

from tabpack_core import Ensemble, TabPackClassifier, TabPackRegressor
from tabpack_core.archive import schema
from tabpack_core.archive.migrations import MIGRATIONS
from tabpack_core.base.members import Member
from tabpack_core.base.network import member_shapes
from tabpack_core.base.targets import Task
from tabpack_core.data.calendar import Calendar
from tabpack_core.data.columns import Column
from tabpack_core.data.levels import Category
from tabpack_core.export import to_onnx

# Written once for each format version, and never again: users' files look like these.
SAVED = Path(__file__).parent / "saved"


@pytest.mark.parametrize("name", ["v1_auto_multiclass", "v1_paper_quantiles"])
def test_models_saved_by_earlier_releases_predict_as_they_did(name):
    ensemble = Ensemble.load(SAVED / f"{name}.npz")
    expected = json.loads((SAVED / f"{name}.json").read_text())
    predictions = ensemble.predict(pd.read_csv(SAVED / "rows.csv"))
    np.testing.assert_allclose(predictions, expected, atol=1e-4)


@pytest.mark.parametrize("name", ["v2_auto_pairs", *(f"v{n}_regressor" for n in range(3, 8))])
def test_a_model_saved_with_statistics_predicts_as_it_did(name):
    ensemble = Ensemble.load(SAVED / f"{name}.npz")
    expected = json.loads((SAVED / f"{name}.json").read_text())
    np.testing.assert_allclose(ensemble.predict(expected["rows"]), expected["values"], atol=1e-5)


def test_a_model_saved_with_intervals_gives_them_as_it_did():
    ensemble = Ensemble.load(SAVED / "v5_regressor.npz")
    expected = json.loads((SAVED / "v5_regressor.json").read_text())
    ends = ensemble.predict_interval(expected["rows"])
    np.testing.assert_allclose(ends, expected["intervals"], atol=1e-4)
    np.testing.assert_allclose(
        ensemble.explain(expected["rows"]).sum(axis=1), expected["values"], 0, 1e-4
    )


def test_an_estimator_pickled_by_an_earlier_release_opens_whole():
    model = pickle.loads((SAVED / "v1_auto_multiclass.pkl").read_bytes())
    expected = json.loads((SAVED / "v1_auto_multiclass.json").read_text())
    np.testing.assert_allclose(
        model.predict_proba(pd.read_csv(SAVED / "rows.csv")), expected, atol=1e-4
    )
    assert model.members_["weight"].sum() == pytest.approx(1)
    assert len(model.history_) > 1
    assert model.get_params()["n_members"] == 4


def test_a_file_and_a_pickle_both_keep_the_predictions():
    X, y = make_table(problem="multiclass")
    ensemble = TabPackClassifier(**QUICK).fit(X, y).ensemble_
    ensemble.save("model")
    for copy in (Ensemble.load("model"), pickle.loads(pickle.dumps(ensemble))):
        np.testing.assert_array_equal(copy.predict(X), ensemble.predict(X))
        assert copy.task.classes == ["high", "low", "middle"]


def test_a_fit_is_saved_in_half_precision_and_an_earlier_one_as_it_was():
    earlier = Ensemble.load(SAVED / "v6_regressor.npz")
    fitted = TabPackRegressor(**QUICK).fit(*make_table()).ensemble_
    for ensemble, dtype in [(earlier, np.float32), (fitted, np.float16)]:
        ensemble.save("model.npz")
        assert np.load("model.npz")["0/numeric.weight"].dtype == dtype
        for item, copy in zip(ensemble.selected, Ensemble.load("model.npz").selected, strict=True):
            for name, value in item.parameters.items():
                np.testing.assert_array_equal(copy.parameters[name], value, strict=True)


def test_a_newer_format_is_refused_with_the_remedy():
    with np.load(SAVED / "v1_auto_multiclass.npz") as archive:
        header = json.loads(archive["header"].tobytes()) | {"format_version": 99}
    np.savez("newer.npz", header=np.frombuffer(json.dumps(header).encode(), np.uint8))
    with pytest.raises(ValueError, match=r"format version 99.*Upgrade"):
        Ensemble.load("newer.npz")


def test_a_saved_model_holds_the_selected_members_and_little_else():
    X, y = make_table(20_000)
    settings = QUICK | {"n_members": 12, "max_steps": 10, "max_ensemble_size": 2}
    model = TabPackRegressor(**settings).fit(X, y)
    model.predict(X[:1])
    layout = model.ensemble_.encoder.layout(model.ensemble_.task.loss.n_outputs)
    shapes = [member_shapes(item.member, layout) for item in model.ensemble_.selected]
    weights = 2 * sum(np.prod(shape) for own in shapes for shape in own.values())
    saved = pickle.dumps(model)
    assert len(shapes) <= 2
    assert weights < len(saved) < weights + 50_000
    texts = [str(text) for _, text, _ in pickletools.genops(io.BytesIO(saved))]
    assert not any(text.startswith("torch") for text in texts)


def open_pickle(name):
    return pickle.loads((SAVED / name).read_bytes())


@pytest.mark.parametrize("name", ["v2_classifier", "v2_regressor", "v2_paper_quantiles"])
def test_estimators_of_the_first_release_open_whole(name):
    model, saved = open_pickle(f"{name}.pkl"), json.loads((SAVED / f"{name}.json").read_text())
    rows = pd.read_csv(SAVED / "v2_rows.csv", parse_dates=["day"])
    for copy in (model, pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(copy.ensemble_.predict(rows), saved["values"], 0, 1e-5)
    assert model.members_["step"].tolist() == saved["steps"]
    assert model.history_["score"].tolist() == saved["scores"]
    assert model.feature_names_in_.tolist() == list(rows)
    assert clone(model).get_params()["n_members"] == 3


def test_loading_and_predicting_import_no_torch():
    code = f"""
import pickle, sys, pandas as pd
from tabpack_core import Ensemble
rows = pd.read_csv(r"{SAVED / "rows.csv"}")
model = pickle.load(open(r"{SAVED / "v1_auto_multiclass.pkl"}", "rb"))
model.predict(rows.sample(1000, replace=True))
model.to_onnx("model.onnx")
Ensemble.load(r"{SAVED / "v1_paper_quantiles.npz"}").predict(rows)
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_schema_lists_every_field_of_what_is_saved():
    # If this fails, raise the format version, and add a migration and a saved file.
    for kind, form in [
        (Member, schema.MEMBER),
        (Task, schema.TASK),
        (Calendar, schema.CALENDAR),
        (Column, schema.NUMERIC_COLUMN),
    ]:
        assert {field.name for field in fields(kind) if field.compare} == form.keys()
    assert {field.name for field in fields(Category)} == {*schema.NUMERIC_COLUMN, *schema.CATEGORY}
    assert list(MIGRATIONS) == list(range(1, schema.FORMAT_VERSION))


@pytest.fixture(scope="module")
def ensemble():
    return open_pickle("v2_regressor.pkl").ensemble_


@pytest.mark.parametrize("write", [Ensemble.save, to_onnx])
def test_a_failed_write_keeps_the_old_file(ensemble, write, monkeypatch, tmp_path):
    Path("model").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", lambda _: os.close(-1))
    with pytest.raises(OSError, match="descriptor"):
        write(ensemble, "model")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


@pytest.mark.parametrize("is_new", [False, True])
def test_an_archive_with_any_array_missing_cut_or_not_finite_is_refused(ensemble, is_new):
    (Ensemble.load(SAVED / "v5_regressor.npz") if is_new else ensemble).save("model.npz")
    arrays = dict(np.load("model.npz"))
    for name, value in arrays.items():
        others = {key: own for key, own in arrays.items() if key != name}
        changes = {}, {name: value[..., :-1]}, {name: value * np.nan}
        for change in changes[: 3 - (name == "background/values")]:  # Those may be missing.
            np.savez("damaged.npz", **others, **change)
            with pytest.raises(ValueError, match="damaged"):
                Ensemble.load("damaged.npz")


def test_damaged_bytes_are_refused_or_harmless(ensemble):
    ensemble.save("model.npz")
    whole, rng, n_refused = Path("model.npz").read_bytes(), np.random.default_rng(0), 0
    rows = pd.read_csv(SAVED / "v2_rows.csv")
    for at in [0, *rng.integers(len(whole), size=20), *rng.integers(-4000, 0, 20) + len(whole)]:
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 255]) + whole[at + 1 :]):
            Path("damaged.npz").write_bytes(damaged)
            try:
                loaded = Ensemble.load("damaged.npz")
            except ValueError:
                n_refused += 1
            else:
                np.testing.assert_array_equal(loaded.predict(rows), ensemble.predict(rows))
    assert n_refused > 60


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda header: header["task"].pop("scale"), "header.task is malformed"),
        (lambda header: header["selected"][0].update(weight="1"), "weight is malformed"),
        (lambda header: header["selected"].pop(), "do not sum to one"),
        (lambda header: header["selected"][0]["member"].update(activation="x"), "activation"),
        (lambda header: header["names"].pop(), "names"),
    ],
)
def test_a_header_is_checked_against_the_schema(ensemble, change, cause):
    text, arrays = ensemble.__reduce__()[1]
    change(header := json.loads(text))
    with pytest.raises(ValueError, match=cause):
        Ensemble.from_state(json.dumps(header), arrays)
