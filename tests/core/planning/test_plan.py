from dataclasses import replace

import numpy as np
import pytest

from tabpack_core.base.members import Member, check_space
from tabpack_core.base.resources import Hardware
from tabpack_core.base.settings import Settings
from tabpack_core.base.table import Layout
from tabpack_core.planning.folds import plan_folds
from tabpack_core.planning.partition import partition
from tabpack_core.planning.plan import make_plan
from tabpack_core.planning.presets import PRESETS, Problem
from tabpack_core.planning.sampling import draw_members

LAYOUT = Layout(8, (3, 2))
LAPTOP = Hardware("cpu", True, 2, 2**33)


def plan(hardware=LAPTOP, limit=None, rows=10_000, layout=LAYOUT, **settings):
    rng = np.random.default_rng(0)
    return make_plan(
        Settings.parse(settings), Problem(layout, rows, 2000, True), hardware, limit, rng
    )


def test_the_paper_preset_is_the_papers_recipe():
    paper = plan(preset="paper", limit=1)
    (members,) = paper.groups
    assert len(members) == 64
    assert {member.width for member in members} == {384}
    assert {member.depth for member in members} == {1, 2, 3}
    assert {member.d_embedding for member in members} == set(range(8, 33, 4))
    assert 20 < sum(member.dropout == 0 for member in members) < 44
    assert (paper.selection, paper.max_ensemble_size) == ("online", 32)
    assert (paper.schedule.interval, paper.schedule.member_patience.steps) == (40, 16 * 40)
    assert PRESETS["paper"].rules.padded_embedding == 32
    sizes = [plan(preset="paper", rows=n).batch_size for n in (29_999, 30_000, 108_000)]
    assert sizes == [256, 512, 1024]


def test_the_default_starts_more_members_with_more_time_or_cores():
    def count(**arguments):
        return sum(map(len, plan(**arguments).groups))

    assert count(limit=0.5) < count(limit=2) < count(limit=60)
    assert count(limit=1) < count(limit=1, hardware=replace(LAPTOP, cores=8))


def test_the_default_opens_with_its_ordered_members_but_keeps_to_the_users_ranges():
    first = PRESETS["auto"].first_members(Problem(LAYOUT, 10_000, 2000, True))
    (members,) = plan(n_members=8, space={"depth": 5}).groups
    assert {member.depth for member in members} == {5}
    assert [m.muon_lr for m in members[:4]] == [own["muon_lr"] for own in first[:4]]
    assert not {m.muon_lr for m in members[4:]} & {own["muon_lr"] for own in first}


@pytest.mark.parametrize("is_regression", [False, True])
def test_the_first_members_are_legal_and_of_every_kind(is_regression):
    first = PRESETS["auto"].first_members(Problem(LAYOUT, 10_000, 2000, is_regression))
    assert Settings.parse({"members": first}).members == first
    for name in ("sharpness", "contrasts"):
        assert {bool(own[name]) for own in first[:4]} == {False, True}
    assert {"quantile", "standard"} <= {own["numeric_transform"] for own in first[:4]}


def test_only_small_tables_get_smoothed_losses_and_adamw_members():
    (small,), (large,) = (plan(rows=rows).groups for rows in (800, 10_000))
    assert {member.optimizer for member in small} == {"muon", "adamw"}
    assert 8 < sum(member.smoothing > 0 for member in small) < 24
    assert {(member.optimizer, member.smoothing) for member in large} == {("muon", 0)}


@pytest.mark.parametrize("columns", [20, 200, 5000])
def test_with_no_limit_the_cores_do_not_change_the_members(columns):
    one, eight = (plan(replace(LAPTOP, cores=n), layout=Layout(columns)).groups for n in (1, 8))
    assert one == eight


def test_members_run_in_waves_when_memory_is_short():
    cohorts = plan(replace(LAPTOP, memory=2**29), preset="paper").groups
    assert len(cohorts) > 1
    assert sum(map(len, cohorts)) == 64
    with pytest.raises(MemoryError, match="one member at a time"):
        plan(replace(LAPTOP, memory=2**28), layout=Layout(50_000), preset="paper")


def test_a_cards_memory_and_the_hosts_are_counted_apart():
    card = replace(LAPTOP, device="cuda:0", memory=2**40, device_memory=2**40)
    host, device, table = plan(card, preset="paper").footprint
    exact = replace(card, memory=int(1.26 * (host + table)), device_memory=int(1.26 * device))
    assert len(plan(exact, preset="paper").groups) == 1
    assert len(plan(replace(exact, device_memory=device), preset="paper").groups) > 1
    for short, message in [("memory", "MiB even"), ("device_memory", "MiB on cuda:0")]:
        with pytest.raises(MemoryError, match=message):
            plan(replace(card, **{short: 2**20}), preset="paper")


def test_a_faster_card_gets_more_members():
    slow, fast = (replace(LAPTOP, device="cuda:0", rate=rate) for rate in (1, 20))
    assert len(plan(slow, 1).groups[0]) < len(plan(fast, 1).groups[0])


def test_members_of_every_kind_and_their_folds_share_two_packs_on_a_card():
    (members,) = plan(rows=800).groups
    assert len({(bool(m.sharpness), bool(m.contrasts)) for m in members}) == 4
    (packs,) = partition(members, [1] * 32, LAYOUT, replace(LAPTOP, device="cuda:0"), 10)
    assert len(packs) == 2


def test_a_listed_member_is_a_plain_mlp_unless_it_or_the_space_says_otherwise():
    (members,) = plan(members=[{}] * 7 + [{"contrasts": 8}]).groups
    assert [(m.sharpness, m.contrasts) for m in members] == [(0, 0)] * 7 + [(0, 8)]
    assert plan(members=[{}], space={"sharpness": 3}).groups[0][0].sharpness == 3


@pytest.mark.parametrize("cores", [1, 2, 8, 64])
def test_cpu_packs_have_one_shape_and_workers_equal_shares(cores):
    (members,) = plan(preset="paper").groups
    hardware, seconds = replace(LAPTOP, cores=cores), [member.depth for member in members]
    shares = partition(members, seconds, LAYOUT, hardware)
    packs = [pack for share in shares for pack in share]
    assert sorted(index for pack in packs for index in pack) == list(range(64))
    assert all(len({members[index].d_embedding for index in pack}) == 1 for pack in packs)
    loads = [sum(seconds[index] for pack in share for index in pack) for share in shares]
    assert len(loads) == hardware.workers
    assert max(loads) <= sum(seconds) / hardware.workers + 3


def test_an_accelerator_gets_one_mixed_pack():
    (members,) = plan(preset="paper").groups
    [[pack]] = partition(members, [1] * 64, LAYOUT, replace(LAPTOP, device="cuda:0"))
    assert [members[index].depth for index in pack] == sorted(m.depth for m in members)[::-1]


@pytest.mark.parametrize(("seconds", "count"), [(1e-3, 1), (0.1, 2)])
def test_a_card_pads_narrow_members_only_while_that_is_cheaper_than_a_pack(seconds, count):
    members = [Member(width=width) for width in [128, 384] * 4]
    (packs,) = partition(members, [seconds] * 8, LAYOUT, replace(LAPTOP, device="cuda:0"))
    assert len(packs) == count


def test_a_small_card_need_not_hold_a_wide_tables_checkpoints():
    card = replace(LAPTOP, device="cuda:0", memory=2**37, device_memory=4 * 2**30)
    groups = plan(card, layout=Layout(1000), preset="paper").groups
    assert sum(map(len, groups)) == 64
    assert len(groups[0]) > 1


def test_draws_follow_the_users_ranges():
    space = {"depth": [2, 4], "sigma": (0.1, 10), "width": {"choices": [8, 24]}, "dropout": 0.2}
    members = draw_members(check_space(space), 64, np.random.default_rng(0))
    np.testing.assert_allclose(np.bincount([m.depth for m in members]), [0, 0, 21, 21, 21], atol=2)
    assert sum(0.1 <= member.sigma < 1 for member in members) == 32
    assert {(member.width, member.dropout) for member in members} == {(8, 0.2), (24, 0.2)}


def folds(rows, limit, needs_all=False, hardware=LAPTOP, layout=LAYOUT, **settings):
    problem = Problem(layout, rows, 0, True)
    return plan_folds(Settings.parse(settings), problem, hardware, limit, needs_all)


def test_folds_follow_the_table_and_the_budget():
    assert [folds(1000, limit) for limit in (0.2, 3, 60)] == [1, 5, 10]
    assert [folds(rows, 60) for rows in (1000, 30_000, 10**6)] == [10, 5, 1]
    assert folds(200, 600, layout=Layout(50_000)) == folds(1000, 60, preset="paper") == 1
    assert (folds(10**6, 1, needs_all=True), folds(10**6, 1, cv=7)) == (3, 7)


@pytest.mark.parametrize("rows", [300, 3000, 30_000])
def test_more_time_or_cores_never_give_fewer_folds(rows):
    counts = [folds(rows, limit) for limit in np.geomspace(0.1, 3600, 30)]
    assert counts == sorted(counts)
    counts = [folds(rows, 5, hardware=replace(LAPTOP, cores=n)) for n in (1, 2, 4, 16, 64)]
    assert counts == sorted(counts)
