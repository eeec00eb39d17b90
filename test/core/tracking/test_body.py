"""The robot's own body is no mover, and nothing else is taken for it."""

from dataclasses import replace

import numpy as np
import pytest

from box_world import BEAMS_16, Box, drive, outcome, pose, town
from robots import packed_sweeps
from uniflow_core import FlowEstimator, State, Sweep
from uniflow_core.ops.se3 import make_pose
from uniflow_core.preprocess.prepared import LevelCloud, PreparedSweep
from uniflow_core.tracking.body import Body
from uniflow_core.tracking.detections import Movers
from uniflow_train.simulation.drive import Drive, DriveOptions
from uniflow_train.simulation.layout import Place


def panel(centre, size, rng, count=600):
    """Return points on those faces of a box that the sensor sees."""
    xyz, towards = rng.uniform(-0.5, 0.5, (count, 3)), np.subtract((0, 0, 1.8), centre) / size
    areas = np.prod(size) / np.array(size) * (abs(towards) > 0.5)
    rows, axis = np.arange(count), rng.choice(3, count, p=areas / areas.sum())
    xyz[rows, axis] = 0.5 * np.sign(towards[axis])
    return centre + xyz * size + rng.normal(0, 0.01, xyz.shape)


def drive_with(*parts):
    """Return a drive's sweeps in the base's frame, with boxes that keep pace ahead of the other points."""
    rng = np.random.default_rng(0)
    drive = Drive(3_000_001, DriveOptions(12, Place.TOWN, 32, 1.8, 10, 0.0, True, 0, speed_m_s=8))
    return [
        Sweep(np.vstack([*(panel(*part, rng) for part in parts), s.xyz]), s.stamp_ns, s.world_from_frame, np.eye(4))
        for s in drive
    ]


BONNET, MIRROR = ((1.8, 0, 0.95), (1, 1.5, 0.15)), ((0.8, 1.1, 1.3), (0.1, 0.25, 0.3))
RIDER = ((-1.6, 1.4, 0.85), (1.6, 0.5, 1.7))  # The scene has a mover of its own on the right.


def test_what_the_robot_carries_is_left_out_but_a_rider_who_keeps_pace_is_not(estimator):
    flows = [estimator.step(sweep) for sweep in drive_with(BONNET, MIRROR, RIDER)]
    assert (flows[1].states[:1200] == State.MOVING).mean() > 0.5
    for flow in flows[8:]:
        assert (flow.states[:1200] == State.NOT_ESTIMATED).all()
        assert (flow.states[1200:1800] == State.MOVING).mean() > 0.8
        assert not flow.object_ids[:1200].any()
        assert np.median(flow.object_ids[1200:1800]) == np.median(flows[8].object_ids[1200:1800]) > 0
        assert not (np.hypot(flow.objects["x"] - 1.8, flow.objects["y"]) < 0.7).any()


def test_a_body_box_replaces_the_search():
    estimator = FlowEstimator(device="cpu", body_box_m=[0, 1, 0.5, 1.5, 1, 2])
    flow = [estimator.step(sweep) for sweep in drive_with(BONNET, MIRROR)][-1]
    assert (flow.states[:600] == State.MOVING).mean() > 0.5
    assert (flow.states[600:1200] == State.NOT_ESTIMATED).all()


def test_a_wall_along_the_path_stays_static(estimator):
    rng, sweeps = np.random.default_rng(0), drive_with()
    walled = [replace(s, xyz=np.vstack([rng.uniform((-15, 0.7, 0), (15, 0.72, 2), (9000, 3)), s.xyz])) for s in sweeps]
    flow = [estimator.step(sweep) for sweep in walled][-1]
    assert flow.states[:9000].all()


def test_a_real_cars_body_is_no_object_after_its_first_second(data, estimator):
    counts = []
    for sweep in packed_sweeps("kitti-suburb")[:30]:
        flow = estimator.step(sweep)
        is_near = np.hypot(*sweep.xyz[:, :2].T) < 2.5
        counts.append(
            (np.hypot(flow.objects["x"], flow.objects["y"]) < 2.5).sum() + (flow.states[is_near] == State.MOVING).sum()
        )
    assert max(counts[:4]) > 0
    assert not any(counts[10:])


def test_a_companion_whose_feet_are_under_the_lowest_beam_is_not_the_robot(estimator):
    for sweep in drive_with(((0.3, -1.5, 0.85), (0.5, 0.5, 1.7))):
        xyz = sweep.xyz - (0, 0, 1.2)
        xyz[xyz[:, 2] < -0.27 * np.hypot(*xyz[:, :2].T)] = np.nan
        mount = make_pose((0, 0, 1.2), (0, 0, 0, 1))
        flow = estimator.step(Sweep(xyz, sweep.stamp_ns, sweep.odom_from_lidar @ mount, mount))
    states = flow.states[:600][np.isfinite(xyz[:600, 0])]
    assert states.all()
    assert (states == State.MOVING).mean() > 0.5


@pytest.mark.parametrize(
    ("behind_m", "sensor_m", "size"),
    [(0.8, 0.4, (0.3, 0.5, 1.7)), (0.75, 1.1, (0.25, 0.35, 1.2)), (1.3, 1.6, (0.3, 0.5, 1.7))],
    ids=["an adult", "a child", "head and shoulders"],
)
def test_someone_who_follows_closely_is_never_the_robot(estimator, behind_m, sensor_m, size):
    boxes = [Box(-behind_m, 0, size, 1), *town()]
    scans = drive(boxes, lambda time: pose(time, z=sensor_m), 12, beams=BEAMS_16)
    assert outcome(estimator, scans, 8).moving_error < 0.2


def test_a_mast_on_the_robot_is_left_out(estimator):
    boxes = [Box(-0.65, 0.1, (0.06, 0.06, 1.5), 1), *town()]
    scans = drive(boxes, lambda time: pose(time, z=0.8), 12, beams=BEAMS_16)
    assert not outcome(estimator, scans).flows[-1].states[scans[-1].box == 0].any()


def test_real_roof_gear_is_never_an_object(data, estimator):
    for number, sweep in enumerate(packed_sweeps("scooters")):
        flow = estimator.step(sweep)
        assert not ((abs(flow.objects["x"]) < 2.2) & (abs(flow.objects["y"]) < 1)).any()
        is_moving_on_car = (flow.states == State.MOVING) & (abs(sweep.xyz[:, :2]) < (2.2, 1)).all(1)
        assert number != 1 or is_moving_on_car.sum() > 1000  # Before the body is known, it seems to move.


@pytest.fixture(scope="module")
def low_cart():
    return drive([Box(-2, 0, (1, 0.7, 0.5), 1), *town()], lambda time: pose(time, z=0.8), 12, beams=BEAMS_16)


def test_a_low_cart_that_follows_is_never_the_robot(estimator, low_cart):
    result = outcome(estimator, low_cart, 8)
    assert result.moving_error < 0.3  # The known miss below must not grow.
    flow, is_cart = result.flows[-1], low_cart[-1].box == 0
    assert flow.states[is_cart].all()
    assert np.median(flow.object_ids[is_cart]) > 0


@pytest.mark.xfail(strict=True, raises=AssertionError, reason="the error is 0.29: the model leaves a third of it still")
def test_a_low_cart_that_follows_is_measured_whole(estimator, low_cart):
    assert outcome(estimator, low_cart, 8).moving_error < 0.2


def learnt_after(seconds_without, seconds_with, speed_m_s=1.0, measured_m_s=None):
    """Say whether a mast is taken for the robot's own, if it is put up in the middle of a drive."""
    body, mast = Body(), np.float32([(-1, 0, z) for z in np.arange(0, 1, 0.05)])
    sweeps = []
    for number in range(10 * (seconds_without + seconds_with)):
        xyz = mast[: len(mast) * (number >= 10 * seconds_without)]
        rows = np.arange(len(xyz), dtype=np.int32)
        place = pose(speed_m_s * number / 10)
        sweeps = [PreparedSweep(LevelCloud.of(xyz, number * 10**8), None, xyz, rows, place), *sweeps[:1]]
        velocity = np.zeros_like(xyz) + np.float32([measured_m_s or speed_m_s, 0, 0])
        if number:
            own = body.find(*sweeps, Movers(rows, xyz, velocity, np.ones(len(xyz), np.float32), 0 * rows))
    return len(own) == len(mast)


def test_a_part_that_is_added_after_a_long_drive_is_learnt_within_half_a_minute():
    assert learnt_after(120, 30)


def test_the_body_is_learnt_on_a_motorway_where_speeds_are_less_exact():
    assert learnt_after(0, 1, 30.0, measured_m_s=28.5)
    assert not learnt_after(0, 1, 30.0, measured_m_s=15.0)
