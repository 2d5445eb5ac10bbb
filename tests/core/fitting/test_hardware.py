"""Choosing a device, with a simulated card."""

from dataclasses import replace

import pytest
import torch
from packs import MIXED, TASKS, make_data
from tables import QUICK, make_table, relative_rmse

from tabpack_core import TabPackRegressor
from tabpack_core.base.deadline import Deadline
from tabpack_core.base.settings import Settings
from tabpack_core.fitting import group, hardware
from tabpack_core.nn.trainer import PackTrainer


@pytest.fixture
def card(monkeypatch):
    answers = {"is_available": True, "device_count": 1, "current_device": 0}
    answers |= {"get_device_capability": (9, 0), "memory_reserved": 0, "memory_allocated": 0}
    answers["mem_get_info"] = (2**36, 2**36)
    for name in answers:
        monkeypatch.setattr(torch.cuda, name, lambda *_, name=name: answers[name])
    return answers


def test_auto_takes_a_card_at_its_measured_rate_unless_the_table_is_small(
    card, monkeypatch, caplog
):
    monkeypatch.setattr(hardware, "measure_rate", lambda *_: 123.0)
    chosen = hardware.choose_hardware("auto", 1, Settings(), 10**6, memory=2**30)
    assert (chosen.device, chosen.rate) == ("cuda:0", 123)
    assert (chosen.memory, chosen.device_memory) == (2**30, 2**36)
    assert hardware.choose_hardware("auto", 1, Settings(), 2000).is_cpu
    assert not hardware.choose_hardware("auto", 1, Settings(preset="paper"), 2000).is_cpu
    assert not hardware.choose_hardware("cuda", 1, Settings(), 2000).is_cpu
    assert not caplog.records


@pytest.mark.parametrize(("room", "cause"), [(2**28, "256 MiB free"), (2**36, "no kernel image")])
def test_a_full_or_broken_card_gives_a_fit_on_the_cpu_and_one_line(
    card, monkeypatch, caplog, room, cause
):
    def broken(*_):
        raise RuntimeError("CUDA error: no kernel image is available\nMore advice.")

    monkeypatch.setattr(hardware, "measure_rate", broken)
    card["mem_get_info"], (X, y) = (room, 2**36), make_table(2000)
    assert relative_rmse(TabPackRegressor(**QUICK, cv=2).fit(X, y).predict(X), y) < 0.4
    (line,) = caplog.text.splitlines()
    assert cause in line
    with pytest.raises(RuntimeError, match="no kernel image"):
        TabPackRegressor(**QUICK, device="cuda").fit(X, y)


def test_the_rate_is_the_modelled_work_over_the_time_of_the_trial(monkeypatch):
    rates = []
    for seconds in (0.01, 0.04):
        monkeypatch.setattr(hardware.time, "perf_counter", iter([0, seconds]).__next__)
        monkeypatch.setattr(hardware, "synchronize", lambda _: None)
        rates.append(hardware.measure_rate.__wrapped__("meta", has_bfloat16=True))
    assert rates[0] == pytest.approx(4 * rates[1])
    assert 5 < rates[0] < 100


def test_a_card_is_waited_for_once_in_many_steps_and_still_stops_in_time(monkeypatch):
    now, waits, data = [0.0], [], make_data(TASKS["binary"])
    data = replace(data, hardware=replace(data.hardware, device="meta"))

    def step(trainer, _):
        trainer.step, now[0] = trainer.step + 1, now[0] + 0.002

    monkeypatch.setattr(PackTrainer, "_step", step)
    monkeypatch.setattr(group, "synchronize", waits.append)
    members = group.MemberGroup(
        data, Deadline(2, lambda: now[0]), lambda f, xs: [*map(f, xs)], {0: MIXED[0]}
    )
    (steps,) = members.advance(10**6, lambda _, trainer: [trainer.step])
    assert 1.8 < now[0] < 2
    assert len(waits) < steps / 15


@pytest.mark.parametrize(("seconds", "last"), [(1, 3), (1e-3, 5)])
def test_a_card_carries_stopped_members_along_until_regrouping_pays(monkeypatch, seconds, last):
    data = make_data(TASKS["binary"], device="meta")
    monkeypatch.setattr(group, "synchronize", lambda _: None)
    alike = [replace(member, width=16) for member in MIXED]
    monkeypatch.setattr(group, "step_seconds", lambda *_: seconds)
    members = group.MemberGroup(
        data, Deadline(None), lambda f, xs: [*map(f, xs)], dict(enumerate(alike))
    )

    def visit(keys, trainer):
        return [(key, trainer.members[at], len(trainer.members)) for at, key in keys.items()]

    for step, (keys, size) in enumerate([(range(5), 5), ([0, 2, 3, 4], 5), ([0, 2, 4], last)], 1):
        members.keep(keys)
        assert members.advance(step, visit) == [(key, alike[key], size) for key in keys]


def test_mps_running_out_of_memory_shrinks_the_pack_too(monkeypatch):
    step = PackTrainer._step

    def limited(trainer, inputs):
        if len(trainer.members) > 1:
            raise RuntimeError("MPS backend out of memory (MPS allocated: 9.06 GiB)")
        step(trainer, inputs)

    monkeypatch.setattr(PackTrainer, "_step", limited)
    settings = QUICK | {"n_members": 2, "members": [{}, {}], "n_jobs": 1, "max_steps": 12}
    settings["space"] = {"width": 32, "d_level": 0}
    model = TabPackRegressor(**settings).fit(*make_table())
    assert model.history_["running"].max() == 1
    assert model.report_.member_history["member"].nunique() == 2
