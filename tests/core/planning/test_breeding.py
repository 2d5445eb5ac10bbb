from collections import Counter

import numpy as np
import pytest
from tables import make_table

from tabpack_core import TabPackRegressor
from tabpack_core.base.members import Member
from tabpack_core.planning.breeding import Breeding

WEIGHTS = {Member(depth=1): 0.7, Member(depth=2, sharpness=3.0): 0.28, Member(depth=3): 0.02}


def children(budget):
    breeding = Breeding(1, 10, ("muon_lr", "sharpness"))
    return breeding.children(WEIGHTS, lambda member: 1.0, budget, np.random.default_rng(0))


def test_children_follow_the_weights_and_keep_their_parents_kind():
    own = children(100)
    assert Counter((m.depth, m.sharpness > 0) for m in own) == {(1, False): 7, (2, True): 3}
    assert len({m.muon_lr for m in own}) == len({m.seed for m in own}) == 10
    assert {m.adamw_lr for m in own} == {Member().adamw_lr}


@pytest.mark.parametrize(("budget", "count"), [(-1, 0), (3.5, 3)])
def test_children_keep_to_the_budget(budget, count):
    assert len(children(budget)) == count


@pytest.mark.parametrize(
    ("settings", "breeds"),
    [({"time_limit": 600}, True), ({}, False), ({"time_limit": 600, "n_members": 32}, False)],
)
def test_only_spare_time_buys_more_members_and_they_keep_to_the_users_space(settings, breeds):
    space = {"width": 8, "muon_lr": (0.02, 0.03)}
    model = TabPackRegressor(space=space, max_steps=24, cv=2, random_state=0, **settings)
    model.fit(*make_table())
    assert (model.report_.member_history["member"].max() >= 32) == breeds
    assert (model.members_["member"].max() >= 32) == breeds
    assert model.members_["muon_lr"].between(0.02, 0.03).all()
