"""`best_score_` over the loss on unseen groups, with and without `groups`."""

import json

import numpy as np
from accuracy import losses
from common import load, parser
from sklearn.model_selection import GroupKFold

from tabpack_core import TabPackClassifier, TabPackRegressor

if __name__ == "__main__":
    folder = parser(__doc__).parse_args().data
    for entry in json.loads((folder / "datasets.json").read_text()):
        if "group" not in entry:
            continue
        X, problem = load(folder, entry["name"])
        y, groups, ratios = X.pop("y").to_numpy(), X.pop(entry["group"]).to_numpy(), []
        kind = TabPackRegressor if problem == "regression" else TabPackClassifier
        for train, test in GroupKFold(3).split(X, y, groups):
            for own in (groups[train], None):
                model = kind(time_limit=5, random_state=0).fit(X.iloc[train], y[train], groups=own)
                loss = losses(problem, y[test], model.ensemble_.predict(X.iloc[test]))["loss"]
                ratios.append([model.best_score_ / loss, loss])
        for name, (ratio, loss) in zip(
            ("with", "without"), np.reshape(ratios, (-1, 2, 2)).mean(0), strict=True
        ):
            print(f"{entry['name']}, {name} groups: {ratio:.2f} of a test loss of {loss:.3f}")
