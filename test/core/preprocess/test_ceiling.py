"""Indoors, the floor is the ground and the ceiling is not."""

import numpy as np
import pytest

from box_world import BEAMS_16, DOME, PERSON, Box, drive, pose, posed, room, scan
from robots import packed_sweeps
from uniflow_core import State, Sweep
from uniflow_core.ops.se3 import invert, transform
from uniflow_core.preprocess.gravity import find_up

ROOM, WALKER = room(18, 11, 3.2), Box(3, -2, PERSON, -1.1)
DESKS = [Box(x, y, (1.4, 0.7, 0.8)) for x in (-6, -2.5, 5) for y in (-3.5, 3.5)]
HUNG, ON_A_ROBOT = pose(z=2.9, roll=180), pose(z=0.35)


def scans(boxes, mount, count=1):
    return drive(boxes, lambda _: mount, count, told=None, beams=DOME)


BEAMS = [Box(x, 0, (0.3, 11, 0.6), bottom=2.6) for x in (-7.5, -4.5, -1.5, 1.5, 4.5, 7.5)]
CUPBOARDS = [Box(x, 1.5, (0.6, 1.2, 1.8)) for x in (-7, -4, 7)]


@pytest.mark.parametrize(
    ("things", "mount"),
    [
        ([*DESKS, WALKER], HUNG),
        ([WALKER], HUNG),
        (DESKS, ON_A_ROBOT),
        ([WALKER], ON_A_ROBOT),
        ([], ON_A_ROBOT),
        (BEAMS, ON_A_ROBOT),
        ([*BEAMS, WALKER], pose(z=1)),
    ],
    ids=["hung in an office", "hung over a walker", "among desks", "by a walker", "bare room", "beams", "garage"],
)
def test_up_is_found_from_what_stands_in_the_room(things, mount):
    assert find_up(scans([*ROOM, *things], mount)[0].sweep.xyz) @ mount[2, :3] > 0.99


def test_a_wrong_guess_in_a_bare_room_ends_when_someone_comes(estimator):
    for each in scans(ROOM, HUNG, 3) + scans([*ROOM, WALKER], HUNG, 14)[3:]:
        flow = estimator.step(each.sweep)
    assert (flow.states[each.box < 0] == State.GROUND).mean() > 0.95
    assert (flow.states[each.box == len(ROOM)] == State.MOVING).mean() > 0.8


def test_desks_alone_may_be_a_ceilings_beams_so_the_mount_is_asked_for(estimator):
    estimator.step(scans([*ROOM, *DESKS], HUNG)[0].sweep)
    assert "publish its mount" in estimator.warnings[0]


def test_a_right_mount_is_not_doubted_under_beams(estimator):
    for each in scans([*ROOM, *BEAMS, WALKER], pose(z=1), 2):
        estimator.step(posed(each, pose(z=1), pose(z=1)).sweep)
        assert not estimator.warnings


def test_a_mount_that_says_upright_under_a_ceiling_is_named(estimator):
    for each in scans([*ROOM, *DESKS, *CUPBOARDS, WALKER], HUNG, 2):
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


def test_a_right_mount_is_not_doubted_under_a_banner(estimator):
    banner = Box(4, 0, (0.1, 2.5, 1.4), bottom=1.8)
    for each in scans([*ROOM, banner], pose(z=1), 2):
        estimator.step(posed(each, pose(z=1), pose(z=1)).sweep)
        assert not estimator.warnings


@pytest.mark.parametrize("beams", [BEAMS_16, DOME], ids=["16 beams", "a dome"])
def test_crowns_over_a_courtyard_are_no_ceiling(beams):
    walls = room(24, 24, 4)[:4]
    crowns = [Box(x, y, (3, 3, 3), bottom=2.5) for x in (-6, 0, 6) for y in (-6, 6)]
    assert find_up(scan([*walls, *crowns], lambda _: pose(z=1.2), 0, beams).sweep.xyz)[2] > 0.99


def test_a_sensor_in_a_wide_garage_is_taken_to_be_upright():
    pillars = [Box(x, y, (0.5, 0.5, 2.8)) for x in range(-20, 21, 8) for y in (-12, -4, 4, 12)]
    assert find_up(scans([*room(100, 90), *pillars], pose(z=0.6))[0].sweep.xyz)[2] > 0.99


def test_a_bank_that_is_wider_than_the_road_is_not_the_ground():
    rng = np.random.default_rng(0)
    road, wall = rng.uniform((-30, -4, 0), (30, 4, 0), (8000, 3)), rng.uniform((-30, -4, 0), (30, -4, 4), (8000, 3))
    bank = rng.uniform((-30, 4, 0), (30, 18, 0), (12_000, 3))
    bank[:, 2] = (bank[:, 1] - 4) / 2
    mount = pose(z=1.8, roll=-15)
    assert find_up(transform(invert(mount), np.vstack([road, wall, bank]))) @ mount[2, :3] > 0.99


def test_a_tilt_that_the_mount_omits_is_named_indoors(estimator):
    for each in drive([*ROOM, *DESKS, *CUPBOARDS], lambda _: pose(z=1, roll=25), 2, None):
        estimator.step(posed(each, pose(z=1), pose(z=1)).sweep)
    assert "tilted by 25 degrees" in estimator.warnings[0]
