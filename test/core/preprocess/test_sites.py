"""LiDARs that stand far apart, and clouds in the world's frame."""

from dataclasses import replace

import numpy as np
import pytest

from box_world import CAR, Box, drive, errors, pose, posed, scan, town, travelled_m
from uniflow_core import Flow, Sweep, UniflowError
from uniflow_core.ops.se3 import invert, transform
from uniflow_core.preprocess.world_frame import viewpoint_m


def run(estimator, boxes, mounts, has_odometry=True, count=9):
    """Return each LiDAR's errors from the third sweep on, and the last flow."""
    estimator.reset()
    scans, shares = [[] for _ in mounts], [[] for _ in mounts]
    for number in range(count):
        step = [posed(scan(boxes, lambda _, m=m: m, number / 10), m if has_odometry else None, m) for m in mounts]
        flow, start = estimator.step(*(each.sweep for each in step)), 0
        assert not estimator.warnings
        for lidar, each in enumerate(step):
            rows, start = slice(start, start + len(each.box)), start + len(each.box)
            scans[lidar].append(each)
            shares[lidar].append(Flow(0, flow.velocities[rows], flow.states[rows]))
    return [errors(own[2:], found[2:]) for own, found in zip(scans, shares, strict=True)], flow


@pytest.mark.parametrize(("apart_m", "has_odometry"), [(30, True), (130, True), (400, False)])
def test_each_far_lidar_is_estimated_around_itself(estimator, apart_m, has_odometry):
    cars = [Box(-9, 3, CAR, 8), Box(apart_m + 24, -3, CAR, -11)]
    mounts = [pose(0, 10.5, 4), pose(apart_m, -10.5, 6, yaw=150)]
    boxes = [*town(-30, 30), *town(apart_m + 15, apart_m + 45), *cars]
    found, flow = run(estimator, boxes, mounts, has_odometry)
    for mount, together in zip(mounts, found, strict=True):
        (alone,), _ = run(estimator, boxes, [mount])
        assert together[0] < alone[0] + 0.05
        assert together[1] < alone[1] + 0.01
    for car in cars:
        assert np.hypot(flow.objects["x"] - car.x - 0.8 * car.vx, flow.objects["y"] + 10.5 - car.y).min() < 1.5


def test_a_car_on_the_border_between_two_sites_is_one_object(estimator):
    *_, flow = run(estimator, [*town(), Box(13, 0, CAR, 6)], [pose(0, 10.5, 4), pose(36, -10.5, 4)], count=10)
    assert np.count_nonzero(flow.objects["points"] > 20) == 1


def test_lidars_past_the_limit_are_refused(estimator):
    xyz = drive(town(), lambda _: pose(z=2), 1)[0].sweep.xyz
    with pytest.raises(UniflowError, match="900 m apart"):
        estimator.step(Sweep(xyz, 0, None, pose(z=2)), Sweep(xyz, 0, None, pose(900, z=2)))


@pytest.mark.parametrize("offset_m", [(25, 0, 0), (0, -90, 0), (0, 0, 300)])
def test_a_cloud_is_in_the_worlds_frame_only_if_it_lies_around_the_base(offset_m):
    xyz, far = drive(town(), lambda _: pose(z=2), 1)[0].sweep.xyz, pose(*offset_m)
    assert not viewpoint_m(Sweep(xyz, 0, None, far)).any()
    np.testing.assert_allclose(viewpoint_m(Sweep(transform(far, xyz), 0, None, invert(far))), offset_m)


def test_a_lidar_on_a_mast_that_looks_at_the_base_is_no_world_frame():
    mount = pose(-18, z=12)
    xyz = scan(town(), lambda _: mount, 0, beams=np.linspace(-50, -10, 32)).sweep.xyz
    assert not viewpoint_m(Sweep(xyz[xyz[:, 0] > abs(xyz[:, 1])], 0, None, mount)).any()


@pytest.mark.parametrize("fault", ["an empty cloud", "a stray pose"])
def test_one_odd_step_does_not_make_a_ships_lidars_fixed_sites(estimator, fault):
    mounts, flows = [pose(25, y, 2) for y in (0, 0.5)], []
    for number in range(8):
        sweeps = [posed(scan(town(), lambda t, m=m: pose(3 * t) @ m, number / 10), None, m).sweep for m in mounts]
        if number == 2:
            spoilt = (
                {"xyz": sweeps[1].xyz * np.nan} if fault == "an empty cloud" else {"base_from_lidar": pose(60, z=2)}
            )
            sweeps[1] = replace(sweeps[1], **spoilt)
        flows.append(estimator.step(*sweeps))
    assert travelled_m(flows[4:]) == pytest.approx(0.9, abs=0.05)
