"""A fitted predictor: looking inside it, and compiling it."""

import subprocess
import sys

import numpy as np
import pytest
from autogluon.tabular import TabularPredictor
from tables import QUICK, SEPARATE, make_table

from tabpack_ag import TabPackModel, inspection
from tabpack_core import Ensemble

BRIEF = QUICK | {"n_members": 2, "max_steps": 24}
ONNX = {TabPackModel: {"compiler": "onnx"}}


def fit(path, problem="regression", models=None, **options):
    X, y = make_table(200, problem)
    predictor = TabularPredictor("y", path=str(path), verbosity=0)
    return predictor.fit(X.assign(y=y), hyperparameters=models or {"TABPACK": BRIEF}, **options)


@pytest.fixture(scope="module")
def stacked(tmp_path_factory):
    options = {"num_bag_folds": 2, "num_stack_levels": 1, "dynamic_stacking": False}
    return fit(
        tmp_path_factory.mktemp("stacked"),
        "binary",
        {"TABPACK": BRIEF | SEPARATE},
        refit_full="all",
        **options,
    )


def test_the_default_is_the_best_tabpack_model(tmp_path):
    weak = BRIEF | {"max_steps": 1, "ag_args": {"name": "Weak", "priority": 99}}
    fit(tmp_path, models={"TABPACK": [weak, BRIEF], "DUMMY": {}}, refit_full="all")
    predictor = TabularPredictor.load(str(tmp_path))
    members, history = inspection.members(predictor), inspection.history(predictor)
    assert set(members["model"]) == set(history["model"]) == {"TabPack"}
    assert members["weight"].sum() == pytest.approx(1)
    assert set(inspection.members(predictor, "Weak")["step"]) == {1}
    assert len(inspection.plot_history(predictor, "TabPack_FULL").axes[0].lines) == 1


def test_the_history_ends_below_the_cross_fitted_score(tmp_path):
    predictor = fit(tmp_path, models={"TABPACK": QUICK}, num_bag_folds=8)
    score = -predictor.leaderboard().set_index("model")["score_val"]["TabPack_BAG_L1"]
    child = predictor._trainer.load_model("TabPack_BAG_L1").load_child("S1F1")
    assert score == pytest.approx(child.report.score, rel=1e-4)
    assert 1.0001 < score / inspection.history(predictor)["score"].iloc[-1] < 1.1


@pytest.mark.parametrize("model", ["TabPack_BAG_L1", "TabPack_BAG_L2"])
def test_a_bag_shows_every_fold(stacked, model):
    members = inspection.members(stacked, model)
    assert members.groupby("fold")["weight"].sum().to_dict() == pytest.approx({0: 1, 1: 1})
    assert set(inspection.history(stacked, model)["fold"]) == {0, 1}
    assert len(inspection.plot_history(stacked, model).axes[0].lines) == 2
    markers = inspection.plot_ranges(stacked, model).axes[0].collections[0].get_offsets()
    assert len(markers) == len(members.groupby(["fold", "member"]))


def test_a_refit_shows_the_fold_that_it_repeats(stacked):
    name = "TabPack_BAG_L2"
    for table, columns in ((inspection.members, ["member", "step"]), (inspection.history, "score")):
        original = table(stacked, name).query("fold == 0")[columns]
        assert sorted(table(stacked, f"{name}_FULL")[columns].to_numpy().tolist()) == sorted(
            original.to_numpy().tolist()
        )
    assert inspection.plot_ranges(stacked, f"{name}_FULL").axes


def test_folds_whose_weights_were_not_kept_still_show(tmp_path):
    options = {"refit_full": True, "set_best_to_refit_full": True, "save_bag_folds": False}
    predictor = fit(tmp_path, models={"TABPACK": BRIEF | SEPARATE}, num_bag_folds=2, **options)
    assert set(inspection.history(predictor)["fold"]) == {0, 1}

    predictor.delete_models(models_to_keep="best", dry_run=False)
    assert set(inspection.members(predictor)["model"]) == {"TabPack_BAG_L1_FULL"}
    assert inspection.history(predictor).empty
    with pytest.raises(ValueError, match="no history"):
        inspection.plot_history(predictor)


def test_a_missing_model_says_which_there_are(stacked, tmp_path):
    with pytest.raises(ValueError, match=r"TabPack_BAG_L1.*'WeightedEnsemble_L2'"):
        inspection.members(stacked, "WeightedEnsemble_L2")
    with pytest.raises(ValueError, match=r"no TabPack model.*Dummy"):
        inspection.plot_ranges(fit(tmp_path, models={"DUMMY": {}}))


def test_importing_does_not_import_torch():
    code = (
        "import sys, tabpack_ag.inspection, tabpack_ag.compiler; sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_compiled_stack_predicts_the_same_after_loading(stacked, tmp_path, monkeypatch):
    X = make_table(30, seed=1)[0].assign(colour=["new", None, "red", "blue", "green"] * 6)
    expected = stacked.predict_proba_multi(X)
    stacked.clone(str(tmp_path / "copy"), return_clone=True).compile("all", compiler_configs=ONNX)
    compiled = TabularPredictor.load(str(tmp_path / "copy"))
    with monkeypatch.context() as patch:  # Until it is persisted, it would build one for each call.
        patch.delattr("tabpack_core.export.runtime.build_model")
        for _ in range(2):
            compiled.predict_proba_multi(X)
    compiled.persist("all")
    compiled.predict_proba_multi(X)
    monkeypatch.delattr(Ensemble, "predict")
    for name, probabilities in compiled.predict_proba_multi(X).items():
        np.testing.assert_allclose(probabilities, expected[name], atol=1e-4)
    assert inspection.members(compiled).equals(inspection.members(stacked))


def test_compiling_without_onnxruntime_leaves_the_model_as_it_is(tmp_path, monkeypatch):
    predictor = fit(tmp_path)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    predictor.compile(compiler_configs=ONNX)
    assert isinstance(predictor._trainer.load_model("TabPack").model, Ensemble)
