"""Small worlds of boxes, scanned by a spinning LiDAR whose rays are the same in every turn."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from uniflow_core import State, Sweep
from uniflow_core.ops.se3 import invert, make_pose

PERSON, CAR, TRUCK, POLE = (0.45, 0.55, 1.7), (4.3, 1.8, 1.5), (9, 2.5, 3.6), (0.35, 0.35, 6)
BEAMS_16, BEAMS_32, DOME = np.linspace(-15, 15, 16), np.linspace(-22, 9, 32), np.linspace(-6, 55, 32)


class Box(NamedTuple):
    x: float
    y: float
    size: tuple
    vx: float = 0.0
    bottom: float = 0.0


class Scan(NamedTuple):
    sweep: Sweep
    box: np.ndarray
    """Each point's index among the boxes, or -1 on the ground."""
    velocity: np.ndarray
    """Each point's, in the LiDAR's axes."""


def pose(x=0.0, y=0.0, z=0.0, yaw=0.0, roll=0.0):
    return make_pose((x, y, z), Rotation.from_euler("ZX", (yaw, roll), degrees=True).as_quat())


def town(start=-50, end=70):
    """Return houses, lamp posts and parked cars on both sides of the x axis."""
    rng, boxes = np.random.default_rng(7), []
    for side in (-1, 1):
        for x in range(start, end, 14):
            boxes.append(Box(x, side * rng.uniform(15, 19), (rng.uniform(6, 11), 7, rng.uniform(4, 8))))
            boxes.append(Box(x + rng.uniform(0, 9), side * 9.5, POLE))
            boxes.append(Box(x + rng.uniform(0, 6), side * 7.5, CAR))
    return boxes


def room(length, width, height=2.8):
    """Return four walls and a ceiling."""
    sides = [Box(0, y * width / 2, (length, 0.1, height)) for y in (-1, 1)]
    ends = [Box(x * length / 2, 0, (0.1, width, height)) for x in (-1, 1)]
    return [*sides, *ends, Box(0, 0, (length, width, 0.1), bottom=height)]


def scan(boxes, path, time_s, beams=BEAMS_32, period_s=0.0, is_deskewed=False):
    """Scan from `path(time)`, the LiDAR's pose. With a period, the turn starts at the stamp and has point times."""
    bearing, elevation = np.radians(np.arange(0.1, 360, 0.6))[:, None], np.radians(beams)
    flat = np.cos(elevation)
    rays = np.stack(np.broadcast_arrays(flat * np.cos(bearing), flat * np.sin(bearing), np.sin(elevation)), -1)
    times_s = period_s * np.arange(len(rays)) / len(rays)
    poses = np.array([path(time_s + each) for each in (times_s if period_s else [0])])
    starts, ways = poses[:, None, :3, 3], rays @ poses[:, :3, :3].transpose(0, 2, 1) + 1e-12
    range_m, hit = np.where(ways[..., 2] < 0, -starts[..., 2] / ways[..., 2], np.inf), np.full(rays.shape[:2], -1)
    for number, (x, y, size, vx, bottom) in enumerate(boxes):
        low = np.array([x - size[0] / 2, y - size[1] / 2, bottom]) + np.outer(time_s + times_s, (vx, 0, 0))[:, None]
        first, second = (low - starts) / ways, (low + size - starts) / ways
        enters, leaves = np.minimum(first, second).max(-1), np.maximum(first, second).min(-1)
        is_hit = (enters > 0) & (enters < leaves) & (enters < range_m)
        range_m[is_hit], hit[is_hit] = enters[is_hit], number
    seen, at_stamp = range_m < 70, path(time_s)
    range_m = np.where(seen, range_m, 0) + np.random.default_rng(round(1e3 * time_s)).normal(0, 0.01, seen.shape)
    xyz = range_m[..., None] * rays
    if is_deskewed:
        xyz = (starts + range_m[..., None] * ways - at_stamp[:3, 3]) @ at_stamp[:3, :3]
    point_time_s = np.broadcast_to(times_s[:, None], seen.shape)[seen] if period_s else None
    speeds = np.array([*(box.vx for box in boxes), 0])[hit[seen]]
    sweep = Sweep(xyz[seen].astype(np.float32), round(1e9 * time_s), point_time_s=point_time_s)
    return Scan(sweep, hit[seen], np.outer(speeds, at_stamp[0, :3]))


def drive(boxes, path, count=8, told=True, **options):
    """Return scans at 10 Hz. `told` is the path according to the odometry: the true one, another, or None."""
    told = path if told is True else told
    scans = [scan(boxes, path, number / 10, **options) for number in range(count)]
    if told is None:
        return scans
    return [posed(each, told(number / 10), pose(z=path(0)[2, 3])) for number, each in enumerate(scans)]


def posed(scan, odom_from_lidar, base_from_lidar):
    sweep = scan.sweep
    return scan._replace(sweep=Sweep(sweep.xyz, sweep.stamp_ns, odom_from_lidar, base_from_lidar, sweep.point_time_s))


class Outcome(NamedTuple):
    moving_error: float
    """The movers' error over their speed. What is not estimated counts as still."""
    false_moving: float
    """The share of the still boxes' points that move."""
    warnings: list
    flows: list


def outcome(estimator, scans, skip=2):
    """Run an estimator afresh, and judge all but the first scans within 35 m."""
    estimator.reset()
    flows, warnings = [], []
    for each in scans:
        flows.append(estimator.step(each.sweep))
        warnings += estimator.warnings
    return Outcome(*errors(scans[skip:], flows[skip:]), warnings, flows)


def errors(scans, flows):
    is_near = np.concatenate([(np.linalg.norm(each.sweep.xyz, axis=1) < 35) & (each.box >= 0) for each in scans])
    judged = is_near & (np.concatenate([flow.states for flow in flows]) != State.GROUND)
    truth = np.concatenate([each.velocity for each in scans])[judged]
    found = np.nan_to_num(np.concatenate([flow.velocities for flow in flows])[judged])
    speed, error = np.linalg.norm(truth, axis=1), np.linalg.norm(found - truth, axis=1)
    assert speed.any(), "no mover is in view"
    return error[speed > 0].sum() / speed.sum(), (error[speed == 0] >= 0.5).mean()


def travelled_m(flows):
    """Return how far the sensor has come, according to its poses."""
    return np.linalg.norm((invert(flows[0].odom_from_lidar) @ flows[-1].odom_from_lidar)[:3, 3])
