import pytest
from autogluon.tabular import TabularPredictor
from tables import QUICK, make_table


@pytest.fixture
def fit():
    """Fit a predictor with one quick TabPack, on the shared table unless given another."""

    def fit(problem="regression", table=None, settings=None, predictor=None, **arguments):
        if table is None:
            X, y = make_table(problem=problem)
            table = X.assign(y=y)
        own = {name: value for name, value in QUICK.items() if name != "random_state"}
        arguments.setdefault("hyperparameters", {"TABPACK": own | (settings or {})})
        options = {"problem_type": problem, "verbosity": 0} | (predictor or {})
        return TabularPredictor("y", **options).fit(table, raise_on_model_failure=True, **arguments)

    return fit
