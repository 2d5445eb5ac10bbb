"""Folds inside one fit."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import model_selection as splitters
from sklearn.metrics import log_loss, root_mean_squared_error
from tables import QUICK, count_pairs, make_pair_table, make_table, relative_rmse

from tabpack_core import TabPackClassifier, TabPackRegressor
from tabpack_core.data.rows import Rows
from tabpack_core.fitting import splits
from tabpack_core.nn.trainer import PackTrainer

X, y = make_table()
BRIEF = QUICK | {"n_members": 2, "max_steps": 12}


@pytest.fixture
def trained(monkeypatch):
    """The training data of each stage of a fit, in order."""
    seen, train = {}, PackTrainer.train

    def watched(trainer, *arguments):
        seen[id(trainer.data)] = trainer.data
        train(trainer, *arguments)

    monkeypatch.setattr(PackTrainer, "train", watched)
    return seen.values()


def test_members_train_on_five_folds_and_the_picks_again_on_all_rows(trained):
    model = TabPackRegressor(**QUICK).fit(X, y)
    assert [[len(fold.train) for fold in data.folds] for data in trained] == [[320] * 5, [400]]
    networks = pd.DataFrame([(s.step, s.weight, s.member.seed) for s in model.ensemble_.selected])
    assert set(networks[0]) == set(model.members_["step"])
    assert networks[2].nunique() == len(networks) >= 10
    np.testing.assert_allclose(
        networks.groupby(0)[1].sum(), model.members_.groupby("step")["weight"].sum()
    )
    assert model.best_score_ == pytest.approx(
        root_mean_squared_error(y, model.oof_predictions_), rel=1e-4
    )
    assert relative_rmse(model.predict(X), y) < relative_rmse(model.oof_predictions_, y) < 0.4


@pytest.mark.parametrize("arguments", [{"X_val": X[:99], "y_val": y[:99]}, {}])
def test_given_rows_and_the_paper_preset_train_one_network_a_member(trained, arguments):
    model = TabPackRegressor(**BRIEF, preset="auto" if arguments else "paper").fit(
        X, y, **arguments
    )
    assert [[len(fold.train) for fold in data.folds] for data in trained] == [
        [400 if arguments else 320]
    ]
    assert hasattr(model, "oof_predictions_") != bool(arguments)


def test_a_folds_targets_change_nothing_that_its_networks_predict():
    frame, target = make_pair_table(4000)
    frame["tariff"] = np.arange(4000) % 47
    target = target + 3 * np.random.default_rng(1).normal(size=47)[frame["tariff"]]
    cv = list(splitters.KFold(4).split(frame))
    one = BRIEF | {"n_members": 1, "cv": cv, "selection": "offline"}
    first = TabPackRegressor(**one).fit(frame, target)
    second = TabPackRegressor(**one).fit(
        frame, np.where(frame.index < 1000, 1.1 * target + 0.1, target)
    )
    assert (count_pairs(first), len(first.ensemble_.encoder.statistics)) == (1, 5)
    gaps = np.abs(first.oof_predictions_ - second.oof_predictions_)
    assert gaps[:1000].max() < 1e-5 < 1e-2 < gaps[1000:].max()


def test_a_pair_that_only_the_held_rows_tell_of_is_hidden_from_their_fold(trained):
    frame, target = make_pair_table(8000)
    target[4000:] = np.random.default_rng(1).normal(size=4000)
    TabPackRegressor(**BRIEF, cv=splitters.KFold(2)).fit(frame, target)
    assert [len(fold.unseen) for fold in next(iter(trained)).folds] == [2, 0]


def test_a_random_target_with_many_levels_scores_chance():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers([700, 60, 60], size=(2000, 3))).astype("category")
    model = TabPackClassifier(**QUICK).fit(frame, labels := rng.integers(2, size=2000))
    assert model.best_score_ == pytest.approx(log_loss(labels, model.oof_predictions_), rel=1e-4)
    assert model.best_score_ == pytest.approx(np.log(2), abs=0.004)


def test_a_splitter_is_followed_and_rows_that_it_never_holds_have_no_prediction(trained):
    cv, weights = splitters.TimeSeriesSplit(3), np.arange(400) != 150
    model = TabPackRegressor(**BRIEF, cv=cv).fit(X, y, sample_weight=weights)
    assert [len(fold.train) for fold in next(iter(trained)).folds] == [100, 199, 299]
    assert np.flatnonzero(np.isnan(model.oof_predictions_)).tolist() == [*range(100), 150]


def test_a_row_that_several_folds_hold_gets_their_mean():
    model = TabPackRegressor(**QUICK, cv=splitters.RepeatedKFold(n_splits=2, n_repeats=2)).fit(X, y)
    assert relative_rmse(model.oof_predictions_, y) < 0.4


def test_the_score_counts_rows_by_their_weights():
    weights = np.exp(y)
    model = TabPackRegressor(**BRIEF).fit(X, y, sample_weight=weights)
    expected = root_mean_squared_error(y, model.oof_predictions_, sample_weight=weights)
    assert model.best_score_ == pytest.approx(expected, rel=1e-4)


def test_out_of_fold_predictions_are_not_saved_but_the_score_is():
    model = TabPackRegressor(**BRIEF).fit(X, y)
    copy = pickle.loads(pickle.dumps(model))
    assert (hasattr(model, "oof_predictions_"), hasattr(copy, "oof_predictions_")) == (True, False)
    assert copy.best_score_ == model.best_score_


def grouped_table():
    """A column tells each row's group, and the target is the group's own luck."""
    rng, groups = np.random.default_rng(0), np.arange(600) % 30
    return (
        np.c_[rng.normal(size=(30, 3))[groups], rng.normal(size=600)],
        rng.normal(size=30)[groups],
        groups,
    )


@pytest.mark.parametrize("settings", [{}, {"cv": splitters.GroupKFold(3)}, {"preset": "paper"}])
def test_with_groups_the_score_is_that_of_unseen_groups(settings):
    frame, target, groups = grouped_table()
    model = TabPackRegressor(**QUICK | settings).fit(frame, target, groups=groups.astype(str))
    assert model.best_score_ > 0.5
    if not settings:
        assert TabPackRegressor(**QUICK).fit(frame, target).best_score_ < 0.3


def test_groups_are_routed(trained):
    frame, target, groups = grouped_table()
    with sklearn.config_context(enable_metadata_routing=True):
        outer = splitters.GroupKFold(2)
        splitters.cross_validate(
            TabPackRegressor(**BRIEF), frame, target, cv=outer, params={"groups": groups}
        )
    data = next(iter(trained))
    column = np.argmin([len(values.unique()) for values in data.table.numeric[0].T])
    for fold in data.folds:
        train, held = (
            set(data.table.numeric[0, rows, column].tolist()) for rows in (fold.train, fold.held)
        )
        assert len(held) == 3
        assert not train & held


@pytest.mark.parametrize(
    ("cv", "n_rows", "n_groups", "expected"),
    [
        (5, 3, None, 3),
        (5, 99, 2, 2),
        (splitters.GroupKFold(5), 99, 3, 3),
        (splitters.KFold(9), 4, None, 4),
    ],
)
def test_too_few_rows_or_groups_give_fewer_folds(trained, cv, n_rows, n_groups, expected):
    groups = n_groups and np.arange(n_rows) % n_groups
    TabPackRegressor(**BRIEF, cv=cv).fit(X[:n_rows], y[:n_rows], groups=groups)
    assert len(next(iter(trained)).folds) == expected


def test_a_rare_class_gives_fewer_folds(trained):
    assert TabPackClassifier(**BRIEF).fit(X, X.index < 3).oof_predictions_.shape == (400, 2)
    assert [fold.target.values.sum() for fold in next(iter(trained)).folds] == [2, 2, 2]


def test_a_class_that_every_group_has_is_not_rare():
    labels = (X.index % 21 == 0).astype(int)  # Of the groups' first rows, only one has it.
    rows = Rows.check(X, labels, None, groups=X.index % 20)
    assert len(splits.deal(rows, splits.find_units(rows, None), 5, np.random.default_rng(0))) == 5


def test_a_holdout_parts_two_groups_that_begin_with_different_classes():
    rows = Rows.check(X, (X.index % 3 == 0).astype(int), None, groups=X.index % 2)
    split = splits.hold_out(rows, splits.find_units(rows, None), 400, np.random.default_rng(0))
    assert sorted(rows.groups[part].mean() for part in split) == [0, 1]


@pytest.mark.parametrize(
    ("cv", "groups", "cause"),
    [
        (1, None, "cv must be"),
        ("five", None, "cv must be"),
        (2.5, None, "cv must be"),
        (splitters.KFold, None, "cv must be"),
        (splitters.LeaveOneOut(), None, "1 to 100 folds"),
        (splitters.GroupKFold(), None, "cv cannot split.*groups"),
        ([([0, 1], [1, 2])], None, "its own training rows"),
        ([([0, 1], [400])], None, "cv cannot split"),
        (None, [1, 2], "groups has shape"),
        (None, [None] + [1] * 399, "groups has missing"),
    ],
)
def test_a_bad_cv_or_groups_is_refused_before_training(trained, cv, groups, cause):
    with pytest.raises(ValueError, match=cause):
        TabPackRegressor(cv=cv).fit(X, y, groups=groups)
    assert not trained


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    n=st.integers(2, 80),
    n_folds=st.integers(2, 8),
    n_groups=st.integers(2, 80),
    n_classes=st.integers(0, 4),
)
def test_folds_hold_every_row_once_and_keep_groups_whole(n, n_folds, n_groups, n_classes):
    rng = np.random.default_rng(n)
    target = rng.integers(n_classes, size=n) if n_classes else rng.normal(size=n)
    rows = Rows.check(X[:n], target, None, groups=np.arange(n) % n_groups)
    folds = splits.deal(rows, splits.find_units(rows, None), n_folds, rng)
    assert sorted(np.concatenate([held for _, held in folds])) == list(range(n))
    for train, held in folds:
        assert len(train) + len(held) == n > len(held) > 0
        assert not set(rows.groups[train]) & set(rows.groups[held])


def test_on_many_rows_the_history_ends_at_the_out_of_fold_score():
    frame, target = make_table(4500)
    model = TabPackRegressor(**BRIEF).fit(frame, target)
    expected = root_mean_squared_error(target, model.oof_predictions_)
    assert model.history_["score"].iloc[-1] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("seed", range(8))
def test_a_group_that_is_most_of_the_table_is_never_the_holdout(seed):
    rows = Rows.check(X, y.to_numpy(), None, groups=np.minimum(np.arange(400) // 20, 4))
    train, held = splits.hold_out(
        rows, splits.find_units(rows, None), 999, np.random.default_rng(seed)
    )
    assert 0 < len(held) <= 80 < len(train)
