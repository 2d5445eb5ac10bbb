import importlib
import sys
from dataclasses import replace

import numpy as np
import pytest
from matplotlib.collections import LineCollection
from sklearn.exceptions import NotFittedError
from tables import QUICK, make_table

from tabpack_core import TabPackRegressor
from tabpack_core.base.members import Member
from tabpack_core.plots import plot_history, plot_ranges
from tabpack_core.report import Report


@pytest.fixture(scope="module")
def fitted():
    return TabPackRegressor(**QUICK).fit(*make_table())


def report_of(space, *members):
    """A report whose selected members have these values."""
    defaults = vars(Member()) | {"step": 1, "weight": 1 / len(members), "score": 0.0}
    return Report("rmse", space, [defaults | {"member": i} | m for i, m in enumerate(members)])


def rows(figure):
    figure.savefig("figure.png")
    return {axes.get_ylabel(): axes for axes in figure.axes}


def places(axes):
    return axes.collections[0].get_offsets()[:, 0].tolist()


def test_history_draws_the_ensemble_over_every_member(fitted):
    (axes,) = fitted.plot_history().axes
    (line,) = axes.lines
    np.testing.assert_array_equal(line.get_xydata(), fitted.history_[["time", "score"]])
    groups = [group for group in axes.collections if isinstance(group, LineCollection)]
    assert sum(len(group.get_segments()) for group in groups) == QUICK["n_members"]
    assert all(group.zorder < line.zorder for group in groups)
    assert sorted(axes.collections[-1].get_offsets()[:, 1]) == sorted(fitted.members_["score"])
    assert axes.get_ylabel() == "Validation rmse\nlower is better"


@pytest.mark.parametrize(("metric", "sign"), [("rmse", 1), ("accuracy", -1)])
def test_a_diverged_member_does_not_flatten_the_history(metric, sign):
    report = report_of({}, {"step": 3})
    report.metric = metric
    for step in (1, 2, 3):
        report.rounds.append((step, step, 2, sign / step))
        report.evaluations += [(step, step, 0, sign / step), (step, step, 1, sign * 1e9)]
    low, high = plot_history([report]).axes[0].get_ylim()
    assert -20 < low < sign / 3 < high < 20


def test_a_metric_name_stays_text(fitted):
    figure = plot_history([replace(fitted.report_, metric=r"$\nonsense$ saved")])
    assert list(rows(figure)) == ["Validation $\\nonsense$ saved\nhigher is better"]


def test_ranges_use_the_scale_that_they_are_sampled_on(fitted):
    drawn = rows(fitted.plot_ranges())
    assert "width" not in drawn
    assert (drawn["muon_lr"].get_xscale(), drawn["dropout"].get_xscale()) == ("log", "linear")
    assert set(places(drawn["muon_lr"])) == set(fitted.members_["muon_lr"])
    (low, high), (left, right) = fitted.report_.space["muon_lr"], drawn["muon_lr"].get_xlim()
    assert left < low < high < right


def test_area_follows_the_weight_of_all_of_a_members_checkpoints():
    early, late = ({"member": 0, "dropout": 0.4, "weight": 0.4, "step": step} for step in (1, 2))
    report = report_of({"dropout": (0, 0.5)}, early, late, {"dropout": 0.1, "weight": 0.2})
    axes = rows(plot_ranges([report]))["dropout"]
    heavy, light = axes.collections[0].get_sizes()
    assert places(axes) == [0.4, 0.1]
    assert heavy == pytest.approx(4 * light)
    assert axes.lines[0].get_xdata()[0] == 0.4


def test_zero_on_a_log_range_and_listed_members_outside_the_space_are_shown():
    space = {"weight_decay": (0.0, 1.0), "sigma": (0.1, 1.0), "activation": ["relu"]}
    listed = {"weight_decay": 0.0, "sigma": 50.0, "activation": "silu"}
    drawn = rows(plot_ranges([report_of(space, {}, listed)]))
    assert set(drawn) == set(space)
    for axes in drawn.values():
        left, right = axes.get_xlim()
        assert all(left < place < right for place in places(axes))
    assert [label.get_text() for label in drawn["activation"].get_xticklabels()] == ["relu", "silu"]


def test_a_notebook_gets_a_picture(fitted):
    assert fitted.plot_history()._repr_png_().startswith(b"\x89PNG")


def test_what_cannot_be_drawn_says_why():
    for plot in (plot_history, plot_ranges):
        with pytest.raises(NotFittedError):
            getattr(TabPackRegressor(), plot.__name__)()
        with pytest.raises(ValueError, match="refitted"):
            plot([report_of({}, {})])
    with pytest.raises(ValueError, match="fixed"):
        plot_ranges([report_of({"depth": [2]}, {})])


def test_a_missing_extra_gets_an_install_hint(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.axes", None)
    monkeypatch.delitem(sys.modules, "tabpack_core.plots")
    with pytest.raises(ImportError, match=r"pip install 'tabpack-autogluon\[plot\]'"):
        importlib.import_module("tabpack_core.plots")
