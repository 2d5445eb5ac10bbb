"""A bagged predictor that the first release saved."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from autogluon.tabular import TabularPredictor
from tables import relative_rmse

from tabpack_ag import inspection


@pytest.mark.parametrize("name", ["bag", "compiled"])
def test_a_predictor_of_the_first_release_predicts_refits_and_shows_its_members(name):
    shutil.unpack_archive(Path(__file__).parent / "saved" / "v2_predictors.zip")
    rows = pd.read_csv("rows.csv")
    predictor = TabularPredictor.load(
        name, require_version_match=False, require_py_version_match=False
    )
    np.testing.assert_allclose(predictor.predict(rows), rows["expected"], 0, 1e-5)
    assert set(inspection.members(predictor)["fold"]) == {0, 1}
    refit = predictor.refit_full()["TabPack_BAG_L1"]
    assert relative_rmse(predictor.predict(rows, model=refit), rows["expected"]) < 0.5
