"""A million rows with interactions, beside LightGBM at the same time limit.

The table is synthetic: the target is a sum of products, thresholds and ratios of two or three of
its 24 numbers and 6 categories. LightGBM stops at the limit, or early on 50,000 further rows.
"""

import argparse
import time

import lightgbm
import numpy as np
import pandas as pd
from sklearn.metrics import root_mean_squared_error

from tabpack_core import TabPackRegressor

ROWS, OTHERS, NOISE = 1_000_000, 50_000, 1.0


def make_table(n):
    rng = np.random.default_rng(0)
    x = np.hstack([rng.normal(size=(n, 16)), rng.lognormal(size=(n, 8))])
    X, y = pd.DataFrame(x).add_prefix("x"), rng.normal(0, NOISE, n)
    for a, b, c in rng.integers(16, size=(6, 3)):
        y += x[:, a] * np.tanh(x[:, b]) / 2 + (x[:, b] > rng.normal()) * (x[:, c] < rng.normal())
    for a, b, c in rng.integers(8, size=(4, 3)):
        y += np.sin(2 * x[:, c]) * x[:, 16 + a] / (1 + x[:, 16 + a] + x[:, 16 + b])
    for levels in (3, 5, 12, 30, 200, 2000):
        codes = rng.integers(levels, size=n)
        X[f"c{levels}"] = pd.Categorical(codes)
        y += rng.normal(0, 0.4, levels)[codes] * (1 + (x[:, rng.integers(16)] > 0))
    return X, y


def fit_lightgbm(X, y, held, limit, **settings):
    end = time.perf_counter() + limit

    def stop(state):
        if time.perf_counter() > end:
            raise lightgbm.EarlyStopException(state.iteration, state.evaluation_result_list)

    model = lightgbm.LGBMRegressor(n_estimators=10**6, verbose=-1, **settings)
    callbacks = [stop, lightgbm.early_stopping(50, verbose=False)]
    return model.fit(X, y, eval_set=[held], callbacks=callbacks)


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--limits", nargs="+", type=float, default=[20, 200])
    X, y = make_table(ROWS + 2 * OTHERS)
    train, held, test = ((X[at], y[at]) for at in np.s_[:ROWS, ROWS:-OTHERS, -OTHERS:])
    TabPackRegressor(max_steps=2).fit(np.eye(9), np.arange(9))  # Imports and kernels, untimed.
    for limit in options.parse_args().limits:
        for name, fit in {
            "TabPack": lambda T: TabPackRegressor(time_limit=T, random_state=0).fit(*train),
            "LightGBM": lambda T: fit_lightgbm(*train, held, T),
            "LightGBM, 255 leaves": lambda T: fit_lightgbm(*train, held, T, num_leaves=255),
        }.items():
            start = time.perf_counter()
            model, seconds = fit(limit), time.perf_counter() - start
            error = root_mean_squared_error(test[1], model.predict(test[0]))
            print(f"{name}, {limit:g} s: RMSE {error:.4f} in {seconds:.1f} s", flush=True)
