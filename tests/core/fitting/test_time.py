"""Deadlines, on a clock that only training steps, evaluations and metrics move."""

import signal
import threading

import numpy as np
import pytest
from tables import QUICK, make_table, relative_rmse

from tabpack_core import TabPackClassifier, TabPackRegressor
from tabpack_core.base.deadline import Deadline
from tabpack_core.base.settings import Settings
from tabpack_core.base.targets import Task
from tabpack_core.data import search
from tabpack_core.data.rows import Rows
from tabpack_core.ensemble import Ensemble
from tabpack_core.fitting.fit import Learner
from tabpack_core.nn.devices import find_hardware
from tabpack_core.nn.trainer import PackTrainer
from tabpack_core.planning import plan
from tabpack_core.selection.metrics import Metric


class Clock:
    def __init__(self):
        self.now = self.tick = 0.0
        self.step = self.first_step = 0.01
        self.evaluation, self.network_step, self.pack_step = 0.02, 0.0, 0.0
        self.n_steps = 0

    def __call__(self):
        self.now += self.tick
        return self.now


@pytest.fixture
def clock(monkeypatch):
    clock, step, predict = Clock(), PackTrainer._step, PackTrainer.predict

    def timed_step(trainer, rows):
        clock.now += (clock.step if clock.n_steps else clock.first_step) * len(trainer.members)
        clock.now += clock.network_step * len(trainer.members) * len(trainer.data.folds)
        clock.now += clock.pack_step
        clock.n_steps += 1
        step(trainer, rows)

    def timed_predict(trainer):
        clock.now += clock.evaluation * len(trainer.members)
        return predict(trainer)

    monkeypatch.setattr(PackTrainer, "_step", timed_step)
    monkeypatch.setattr(PackTrainer, "predict", timed_predict)
    return clock


def learn(clock, limit, metric=None, n=2000, without=(), **settings):
    settings = Settings.parse({"random_state": 0, "space": {"width": 32}} | settings)
    X, y = make_table(n)
    learner = Learner(
        settings, Task(), None, find_hardware("cpu", 1), Deadline(limit, clock), metric
    )
    return learner.fit(Rows.check(X.drop(columns=[*without]), y.to_numpy(), None), None)


def error(result):
    X, y = make_table(seed=1)
    return relative_rmse(result.ensemble.predict(X), y)


@pytest.mark.parametrize("preset", ["auto", "paper"])
@pytest.mark.parametrize("limit", [1.0, 3.7, 12.0])
def test_a_fit_uses_its_limit_and_keeps_to_it(clock, preset, limit):
    learn(clock, limit, preset=preset, n_members=4)
    assert 0.7 * limit < clock.now <= limit


def test_training_stops_inside_an_epoch_and_keeps_that_progress(clock):
    members = [{"adamw_lr": 0.005, "muon_lr": 0.02}]
    result = learn(clock, 1.5, n=20_000, preset="paper", members=members, batch_size=32)
    assert clock.now <= 1.5
    assert result.report.members["step"].tolist() == [clock.n_steps]
    assert clock.n_steps < 20_000 / 32 / 2
    assert error(result) < 0.7


def test_steps_since_the_last_evaluation_count(clock):
    history = learn(clock, 0.9, preset="paper", n_members=1, batch_size=32).report.history
    assert history["step"].tolist() == [50, clock.n_steps]


def test_a_cold_first_step_does_not_end_training(clock):
    clock.first_step = 100 * clock.step
    result = learn(clock, 10, n_members=4)
    assert 8 < clock.now <= 10
    assert error(result) < 0.4


def test_slow_evaluations_fit_inside_the_limit(clock):
    clock.evaluation = 0.5
    learn(clock, 11, n_members=4)
    assert clock.now <= 11


@pytest.mark.parametrize("selection", ["blend", "online"])
def test_a_slow_metric_fits_inside_the_limit(clock, selection):
    def slow(y, predictions, weights):
        clock.now += 0.3
        return -np.abs(y - predictions).mean()

    result = learn(clock, 20, Metric("slow", slow, "values"), n_members=4, selection=selection)
    assert clock.now <= 20
    assert error(result) < 0.6


def test_training_on_folds_leaves_time_for_the_refit(clock):
    clock.step, clock.network_step, clock.pack_step = 0, 0.002, 0.002
    result = learn(clock, 2, n_members=2, cv=5)
    assert 1.5 < clock.now <= 2
    assert len(result.ensemble.selected) < 5 * len(result.report.members)


def test_a_fit_that_will_be_scored_leaves_time_to_predict(clock):
    clock.step = clock.first_step = clock.evaluation = 0.0005
    settings, (X, y) = Settings(n_members=2, random_state=0), make_table(100_000)
    given, used = Rows.check(X, y.to_numpy(), None), []
    for is_scored in (False, True):
        deadline, hardware = Deadline(0.05, clock), find_hardware("cpu", 1)
        learner = Learner(settings, Task(), None, hardware, deadline, is_scored=is_scored)
        learner.fit(given.take(np.arange(500)), given)
        used.append(deadline.elapsed())
    assert used[1] < 0.8 * used[0]


def test_a_bag_of_many_rows_keeps_its_limit_on_cores_that_predict_slowly(clock, monkeypatch):
    predict = Ensemble.predict

    def slow(ensemble, X, **options):
        clock.now += 1e-5 * len(X)
        return predict(ensemble, X, **options)

    monkeypatch.setattr(Ensemble, "predict", slow)
    settings = Settings.parse({"n_members": 2, "random_state": 0, "space": {"width": 32}})
    X, y = make_table(160_000)
    how = find_hardware("cpu", 1), Deadline(4.0, clock)
    learner = Learner(settings, Task(), None, *how, is_scored=True)
    result = learner.fit(Rows.check(X[["a", "b"]], y.to_numpy(), None))
    assert len(result.out_of_fold.rows) == len(X)
    assert 2.5 < clock.now <= 4.0


def test_a_limit_too_short_for_one_step_is_refused_without_training(clock):
    clock.tick = 0.01
    with pytest.raises(TimeoutError, match="time_limit"):
        learn(clock, 0.02)
    assert clock.n_steps == 0


def charge_statistics(monkeypatch, clock, seconds_per_row):
    fit_table = search.fit_table

    def timed(codes, *arguments):
        clock.now += seconds_per_row * len(codes)
        return fit_table(codes, *arguments)

    monkeypatch.setattr(search, "fit_table", timed)


def test_many_folds_statistics_leave_time_to_train(clock, monkeypatch):
    charge_statistics(monkeypatch, clock, 1e-7)
    clock.step = clock.first_step = clock.evaluation = 1e-4
    learn(clock, 0.04, n=20_000, cv=50, n_members=1, max_steps=2)
    assert clock.now <= 0.04


def test_slow_statistics_end_with_the_limit(clock, monkeypatch):
    charge_statistics(monkeypatch, clock, 1e-3)
    with pytest.raises(TimeoutError):
        learn(clock, 1, n=400, without=["count"], cv=50)
    assert clock.now < 1.5


def test_with_no_limit_the_clock_has_no_say(clock, monkeypatch):
    monkeypatch.setattr(plan, "_UNLIMITED_WORK", 0.5)  # So that pruning by modelled work acts.
    X, _ = make_table()
    expected = learn(clock, None, n=150, cv=2).ensemble.predict(X)
    clock.step, clock.tick = 1000.0, 7.0
    np.testing.assert_array_equal(learn(clock, None, n=150, cv=2).ensemble.predict(X), expected)


def test_separable_data_ends_soon_with_no_limit():
    X = np.random.default_rng(0).normal(size=(300, 2))
    X[:, 0] += np.sign(X[:, 0])
    model = TabPackClassifier(n_members=4, random_state=0).fit(X, X[:, 0] > 0)
    assert model.history_["step"].max() < 1000


@pytest.mark.parametrize("settings", [{}, {"preset": "paper", "batch_size": 4}])
def test_ctrl_c_propagates_and_leaves_the_ensemble_so_far(monkeypatch, settings):
    step, once = PackTrainer._step, threading.Semaphore()

    def interrupted(trainer, rows):
        if trainer.step == 400 and once.acquire(blocking=False):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        step(trainer, rows)

    monkeypatch.setattr(PackTrainer, "_step", interrupted)
    model = TabPackRegressor(**QUICK | {"max_steps": 3000} | settings)
    # A process that a shell started in the background ignores the signal.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        model.fit(*make_table(20_000))
    signal.signal(signal.SIGINT, handler)
    # For the paper preset that is inside the first epoch, before any evaluation was due.
    assert 400 < model.history_["step"].max() < 2000
    # With no refit, the folds' networks serve.
    assert len(model.ensemble_.selected) == len(model.members_) * (1 if settings else 5)
    X, y = make_table(seed=1)
    assert relative_rmse(model.predict(X), y) < 1
