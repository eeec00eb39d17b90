"""Indoors, the floor is the ground and the ceiling is not."""

import numpy as np
import pytest

from box_world import DOME, PERSON, Box, drive, pose, posed, room
from robots import packed_sweeps
from uniflow_core import State, Sweep
from uniflow_core.preprocess.gravity import find_up

ROOM, WALKER = room(18, 11, 3.2), Box(3, -2, PERSON, -1.1)
DESKS = [Box(x, y, (1.4, 0.7, 0.8)) for x in (-6, -2.5, 5) for y in (-3.5, 3.5)]
HUNG, ON_A_ROBOT = pose(z=2.9, roll=180), pose(z=0.35)


def scans(boxes, mount, count=1):
    return drive(boxes, lambda _: mount, count, told=None, beams=DOME)


@pytest.mark.parametrize(
    ("things", "mount"),
    [(DESKS, HUNG), (DESKS, ON_A_ROBOT), ([WALKER], HUNG), ([WALKER], ON_A_ROBOT), ([], ON_A_ROBOT)],
    ids=["hung over desks", "among desks", "hung over a walker", "beside a walker", "in a bare room"],
)
def test_up_is_found_from_what_stands_in_the_room(things, mount):
    assert find_up(scans([*ROOM, *things], mount)[0].sweep.xyz) @ mount[2, :3] > 0.99


def test_a_wrong_guess_in_a_bare_room_ends_when_someone_comes(estimator):
    for each in scans(ROOM, HUNG, 3) + scans([*ROOM, WALKER], HUNG, 14)[3:]:
        flow = estimator.step(each.sweep)
    assert (flow.states[each.box < 0] == State.GROUND).mean() > 0.95
    assert (flow.states[each.box == len(ROOM)] == State.MOVING).mean() > 0.8


def test_a_mount_that_says_upright_under_a_ceiling_is_named(estimator):
    for each in scans([*ROOM, *DESKS, WALKER], HUNG, 2):
        estimator.step(posed(each, np.eye(4), np.eye(4)).sweep)
    assert "upside down" in estimator.warnings[0]


@pytest.mark.parametrize("has_odometry", [True, False])
def test_a_real_room_whose_floor_is_out_of_view_is_named_once(data, estimator, has_odometry):
    warnings = []
    for sweep in packed_sweeps("livox-indoors"):
        flow = estimator.step(sweep if has_odometry else Sweep(sweep.xyz, sweep.stamp_ns))
        warnings += estimator.warnings
    assert not (flow.states[sweep.xyz[:, 2] > 2] == State.GROUND).any()
    assert ["no ground is in view" in line for line in warnings] == [True]
