"""Whether a bag's validation score is honest, and what that does to the models above it.

Bags of one fit for each fold train on 800 rows, on one core, and are tested on 5,000 others.
A weighted ensemble and a LightGBM stacker are then fitted on the out-of-fold predictions twice:
with TabPack's cross-fitted ones, and with those of the very ensembles that the rows selected.
"""

from unittest.mock import patch

import numpy as np
import pandas as pd
from autogluon.core.models.greedy_ensemble.ensemble_selection import EnsembleSelection
from common import error, fitted, load, parser
from joblib import Parallel, delayed

from tabpack_ag import TabPackModel

TABLES = ["adult", "churn", "bank_marketing", "online_shoppers", "california", "protein"]
BAGS = ["TabPack_BAG_L1", "LightGBM_BAG_L1", "CatBoost_BAG_L1"]


def run(data, table, seed):
    rows, problem = load(data, table)
    rows = rows.sample(frac=1, random_state=seed, ignore_index=True)
    train, test, plain = rows[:800], rows[800:5800], []
    predict = TabPackModel._predict_proba

    def remember(model, X, **arguments):
        plain.append(pd.Series(predict(model, X, **arguments), X.index))
        return plain[-1].to_numpy().copy()

    metric = {"eval_metric": "rmse" if problem == "regression" else "log_loss"}
    options = {"predictor": metric, "num_bag_folds": 8, "num_cpus": 1}
    bounded = {"ag_args_ensemble": {"ag.max_time_limit": 8}}
    models = {"GBM": {}, "CAT": bounded, "TABPACK": bounded | {"ag.ens.use_child_oof": False}}
    with (
        patch.object(TabPackModel, "_predict_proba", remember),
        fitted(train, problem, models, **options) as (fit, _),
    ):
        selected_on = pd.concat(plain[:8]).sort_index()
        board = fit.leaderboard(test).set_index("model").loc[BAGS]
        own, unseen = (
            pd.DataFrame(fit.predict_multi(X, BAGS))
            if problem == "regression"
            else pd.DataFrame(fit.predict_proba_multi(X, BAGS, as_multiclass=False))
            for X in (None, test)
        )
        y, y_test = (fit.transform_labels(part["y"]) for part in (train, test))

    def above(inputs):
        weighted = EnsembleSelection(25, problem, fit.eval_metric)
        weighted.fit(list(inputs.to_numpy().T), y.to_numpy())
        mixed = fit.eval_metric.error(y_test, unseen.to_numpy() @ weighted.weights_)
        with fitted(train.join(inputs), problem, {"GBM": {}}, **options) as (stacker, _):
            return np.array([mixed, error(stacker, test.join(unseen))])

    optimistic = own.assign(**{BAGS[0]: selected_on})
    ratios = dict(zip(["ensemble", "stacker"], above(own) / above(optimistic), strict=True))
    without = fit.eval_metric.error(y, selected_on) / -board["score_test"].iloc[0]
    honesty = (board["score_val"] / board["score_test"]).to_dict()
    return {"table": table, **honesty, "TabPack not cross-fitted": without, **ratios}


if __name__ == "__main__":
    data = parser(__doc__).parse_args().data
    jobs = [delayed(run)(data, table, seed) for table in TABLES for seed in range(2)]
    rows = pd.DataFrame(Parallel(n_jobs=-1)(jobs)).set_index("table")
    print("Validation over test error; then test error with over without cross-fitting.")
    print(pd.concat([rows, rows.mean().to_frame("mean").T]).round(3).to_string())
