"""Small tables and settings that the tests share."""

import numpy as np
import pandas as pd

QUICK = {"n_members": 4, "max_steps": 80, "random_state": 0, "space": {"width": 32}}
# In AutoGluon, a bag of one fit for each fold.
SEPARATE = {"ag.ens.use_child_oof": False}


def make_table(n=400, problem="regression", seed=0):
    """Return features of every basic kind, and a target that depends on most of them."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "a": rng.normal(size=n),
            "b": rng.uniform(-2, 2, n),
            "count": rng.integers(0, 20, n),
            "flag": rng.random(n) < 0.4,
            "colour": rng.choice(["red", "green", "blue"], n),
            "shop": rng.choice([f"shop{i}" for i in range(40)], n),
        }
    )
    y = 2 * X["a"] + X["b"] ** 2 + X["flag"] + (X["colour"] == "red") + rng.normal(0, 0.1, n)
    X.loc[rng.random(n) < 0.1, "count"] = np.nan
    if problem == "binary":
        y = pd.Series(np.where(y > 2, "high", "low"))
    if problem == "multiclass":
        y = pd.Series(np.array(["low", "middle", "high"])[np.digitize(y, [1, 3])])
    return X, y.rename("y")


def make_pair_table(n=8000):
    """Return three columns of 40 levels, and a target that only the first two tell, together."""
    rng = np.random.default_rng(0)
    levels, effects = rng.integers(40, size=(n, 3)), rng.normal(size=(40, 40))
    X = pd.DataFrame(levels, columns=["user", "item", "shop"]).astype("category")
    return X, effects[levels[:, 0], levels[:, 1]] + rng.normal(0, 0.2, n)


def relative_rmse(predictions, y):
    """The RMSE as a share of the mean's."""
    y = np.asarray(y)
    return np.sqrt(np.mean(np.square((np.asarray(predictions) - y) / y.std())))


def count_pairs(model):
    return sum(len(statistic.columns) == 2 for statistic in model.ensemble_.encoder.statistics)


def make_days(n=5000):
    """Return rows in order of time, their target, and its part that is not one day's own level."""
    rng, days = np.random.default_rng(0), np.arange(n) // 25
    X = pd.DataFrame({"day": pd.to_datetime(days + 19_000, unit="D"), "a": rng.normal(size=n)})
    expected = (X["a"] + 3 * (X["day"].dt.weekday == 2)).to_numpy()
    # Each level lasts ten days, and the last one before row 4,000 is the highest.
    levels = np.resize([0, 1, -1, 0.5, -0.5, 0, -1.5, 1.5], n)[days // 10]
    return X, expected + levels + rng.normal(0, 0.1, n), expected


def make_reviews(n=1500, seed=0):
    """Return texts that all differ, and a label that their words tell."""
    rng, words = np.random.default_rng(seed), [f"word{at}" for at in range(200)]
    y = rng.random(n) < 0.5
    moods = [["bad", "awful", "not good"], ["good", "fine", "not bad"]]
    texts = [" ".join([*rng.choice(words, 6), *rng.choice(moods[int(own)], 1)]) for own in y]
    return pd.DataFrame({"review": texts, "n": rng.normal(size=n)}), y


def run_onnx(model, X):
    import onnxruntime  # The GPU tests run without it.

    from tabpack_core.export import onnx_inputs

    model.to_onnx("model.onnx")
    session = onnxruntime.InferenceSession("model.onnx")
    return session.run(None, onnx_inputs(session, X))
