"""The user's odometry, or a fixed sensor, stands until the scene as a whole contradicts it."""

import numpy as np
import pytest

from box_world import (
    BEAMS_16,
    CAR,
    DOME,
    PERSON,
    POLE,
    TRUCK,
    Box,
    drive,
    outcome,
    pose,
    posed,
    room,
    scan,
    town,
    travelled_m,
)
from uniflow_core import State
from uniflow_core.common.settings import EstimatorSettings
from uniflow_core.common.types import SweepSource
from uniflow_core.ego_motion.scan_pattern import read_pattern
from uniflow_core.ops.se3 import invert
from uniflow_core.preprocess.deskew import ScanMotion, deskew
from uniflow_core.preprocess.sweep_group import SweepGroup

POLES = [Box(x, y, POLE) for x, y in ((-22, 14), (-3, -19), (9, 21), (27, -12), (-17, -23))]
TUNNEL = [Box(0, y, (400, 0.2, 5)) for y in (-4.5, 4.5)]
WALKER = Box(7, 3, PERSON, -1.4)


def straight(speed, height=1.2):
    return lambda time: pose(speed * time, z=height)


def crowd(speed):
    rng = np.random.default_rng(1)
    places = [(x, y) for x in range(-16, 17, 3) for y in range(-16, 17, 3) if np.hypot(x, y) > 2]
    people = [Box(*(place + rng.uniform(-0.6, 0.6, 2)), PERSON, rng.normal(speed, 0.05)) for place in places]
    return people + [Box(x, y, (10, 10, 9)) for x in (-30, 0, 30) for y in (-32, 32)]


@pytest.mark.parametrize(
    ("boxes", "speed"),
    [
        ([*POLES, Box(8, 0, TRUCK, 0.7)], 0.7),
        ([*POLES, Box(8, 0, TRUCK, 1.3)], 1.3),
        ([*TUNNEL, Box(14, 0, CAR, 18), Box(-12, 0, CAR, 18)], 18),
        (crowd(1.2), 1.2),
    ],
    ids=["a slow truck", "a truck", "cars in a tunnel", "a crowd"],
)
def test_exact_odometry_is_not_overruled_by_what_keeps_pace(estimator, boxes, speed):
    result = outcome(estimator, drive(boxes, straight(speed, 2)))
    assert result.moving_error < 0.2
    assert not result.warnings


def test_a_corridors_scan_pattern_does_not_stop_the_robot(estimator):
    boxes = [*room(40, 3), Box(2.5, 0, (1, 0.8, 1.4), 0.9)]
    result = outcome(estimator, drive(boxes, straight(0.9, 0.6), beams=BEAMS_16))
    assert result.moving_error < 0.2
    assert not result.warnings


def turning(rate):
    return lambda time: pose(0.4 * time, z=1.2, yaw=rate * time)


@pytest.mark.parametrize(
    ("path", "told"),
    [(straight(0), straight(1)), (straight(2), straight(0)), (turning(35), turning(60)), (turning(0), turning(80))],
    ids=["wheels slip", "carried off", "a skid turn", "stuck in a turn"],
)
def test_odometry_that_the_scene_contradicts_is_corrected_and_named(estimator, path, told):
    result = outcome(estimator, drive([*town(), WALKER], path, 8, told, period_s=0.1))
    assert all(flow.states.max() > 1 for flow in result.flows[1:])
    assert result.moving_error < 0.2
    assert result.false_moving < 0.02
    assert "the clouds' motion is used" in result.warnings[-1]


@pytest.mark.parametrize("boxes", [crowd(1.2), [*POLES, Box(7, 1, TRUCK, 1)]], ids=["a crowd", "a truck"])
def test_a_fixed_sensor_without_odometry_follows_nothing(estimator, boxes):
    result = outcome(estimator, drive(boxes, straight(0, 2), 12, told=None))
    assert result.moving_error < 0.2
    assert travelled_m(result.flows) < 0.1


@pytest.mark.parametrize("speed", [0.1, 1, 9])
def test_sweeps_without_poses_are_registered_by_default(estimator, speed):
    result = outcome(estimator, drive([*town(), WALKER], straight(speed, 1.8), told=None))
    assert result.false_moving < 0.02
    assert travelled_m(result.flows) == pytest.approx(0.7 * speed, abs=0.03 + 0.01 * speed)


def test_a_sensor_without_odometry_does_not_stand_when_nothing_stands_with_it(estimator):
    scans = drive([Box(12, 9, (9, 7, 6))], straight(2), told=None)
    flows = [estimator.step(each.sweep) for each in scans]
    assert travelled_m(flows) == pytest.approx(1.4, abs=0.15)
    assert (flows[-1].states[scans[-1].box == 0] == State.MOVING).mean() < 0.02


@pytest.mark.parametrize("jumped", [pose(2, z=1.2), pose(z=1.2, yaw=20)], ids=["a shift", "a turn"])
def test_a_jump_between_two_sweeps_at_100_hz_publishes_no_motion(estimator, jumped):
    for number in range(12):
        told = jumped if number >= 9 else pose(z=1.2)
        flow = estimator.step(posed(scan(town(), straight(0), number / 100), told, pose(z=1.2)).sweep)
        assert (flow.states == State.MOVING).mean() < 0.01
        assert number != 9 or "jumped" in estimator.restart_cause


def test_rings_and_grazed_walls_are_told_from_poles():
    pole = Box(12, 0, POLE)
    (seen,) = drive([*room(60, 3), pole], straight(0, 0.6), 1, beams=BEAMS_16)
    xyz = seen.sweep.xyz[seen.box >= 0]
    box, (is_upright, is_grazed) = seen.box[seen.box >= 0], read_pattern(xyz, xyz)
    is_far_wall = (box < 2) & (abs(xyz[:, 0]) > 8) & (abs(xyz[:, 0]) < 15)
    assert is_grazed[is_far_wall].mean() > 0.9
    assert is_upright[box == 5].all()
    assert not is_upright[(box == 4) & (abs(xyz[:, 1]) < 0.7) & (xyz[:, 0] < 0)].any()


def test_a_sensor_without_odometry_frees_itself_from_a_truck_that_was_all_it_saw(estimator):
    truck = Box(0, 4, TRUCK, 12)
    scans = drive([truck], straight(12, 1.8), 5, None) + drive([truck, *town()], straight(12, 1.8), 25, None)[5:]
    assert outcome(estimator, scans, 20).false_moving < 0.02


def test_a_slow_tilt_is_followed_where_no_ground_is_in_view(estimator):
    boxes = [*room(18, 11, 3.2), Box(3, -2, PERSON, -1.1), Box(-4, 3, (1, 2, 2))]
    scans = drive(boxes, lambda time: pose(0.5 * time, z=1, roll=5 * time), 21, None, beams=DOME[4:])
    flows = outcome(estimator, scans).flows
    turn = invert(flows[0].odom_from_lidar) @ flows[-1].odom_from_lidar
    assert np.degrees(np.arcsin(turn[2, 1])) == pytest.approx(10, abs=2)  # It lags: see the guide to robots.


@pytest.mark.parametrize("jump", [pose(2), pose(yaw=30)], ids=["a shift", "a turn"])
def test_a_jump_of_the_odometry_during_a_scan_does_not_bend_it(jump):
    class Jumping(SweepSource):
        def odom_from_lidar_after(self, seconds):
            return jump if seconds > 0.05 else np.eye(4)

    sweep = posed(scan(town(), straight(0), 0, period_s=0.1), np.eye(4), np.eye(4)).sweep
    group = SweepGroup.of([Jumping(sweep)]).with_own_times()
    cloud = deskew(group, ScanMotion(np.zeros(6), np.zeros(6)), np.eye(4), EstimatorSettings())
    np.testing.assert_allclose(cloud.xyz, sweep.xyz, atol=1e-4)
