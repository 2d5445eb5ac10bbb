"""AutoGluon models that the tests share."""

from tabpack_ag import TabPackModel

TINY = {"n_members": 2, "max_steps": 12}


def make_model(problem, metric, settings=None):
    return TabPackModel(
        path="model",
        name="TabPack",
        problem_type=problem,
        eval_metric=metric,
        hyperparameters=settings,
    )


def load(predictor, name="TabPack"):
    return predictor._trainer.load_model(name)
