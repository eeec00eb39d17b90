"""Undoing the sensor's motion during a scan, while joining a step's sweeps into one level cloud."""

from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Array, Float32, Float64
from uniflow_core.common.jit import inline, prange, serial, single, threaded, unsigned
from uniflow_core.common.settings import EstimatorSettings
from uniflow_core.ops.se3 import invert, pose_of
from uniflow_core.preprocess.prepared import LevelCloud, LidarPart
from uniflow_core.preprocess.sweep_group import Lidar, PointTimes, SweepGroup

_MAX_RANGE_M = 1e4  # No LiDAR sees so far, so such a point marks a missing return.
_KNOTS = 9  # Evenly spaced poses describe the sensor's path during a scan.
_SCAN_KNOTS = 3  # A planar scan's path bends little, and its near returns forgive more.
_JUMP_M, _JUMP_RAD = 0.5, 0.3  # A path this far from a steady one holds a jump of the odometry.


class ScanMotion(NamedTuple):
    """How the primary LiDAR moved during a scan, as (6,) m/s and rad/s in its own axes."""

    twist: Float64
    """It stands in wherever the odometry does not cover the scan."""
    slip: Float64
    """What the clouds have shown the odometry to lack. It is added about the scan's middle, which stays put."""


class _Mask(NamedTuple):
    """Which points are not to be estimated."""

    min_range_m: float
    base_from_lidar: Float64
    body_box_m: Float64
    """(3, 2): least and most along each of the base's axes."""


def deskew(
    group: SweepGroup,
    motion: ScanMotion | None,
    level_from_primary: Float64,
    settings: EstimatorSettings,
    is_planar: bool = False,
) -> LevelCloud:
    """Move each point by the pose for its time. Missing returns and the robot's own body become NaN."""
    base_from_primary = group.primary.base_from_lidar
    body_box_m = np.array(settings.body_box_m, float).reshape(3, 2)
    min_range_m = settings.min_scan_range_m if is_planar else settings.min_range_m
    clouds, parts = [], []
    for lidar in group.lidars:
        mount, base_from_lidar = lidar.primary_from_lidar, lidar.sweep.base_from_lidar
        if base_from_lidar is None:
            base_from_lidar = mount if base_from_primary is None else base_from_primary @ mount
        xyz = lidar.sweep.xyz
        knots_s = lidar.times.knots_s(_SCAN_KNOTS if is_planar else _KNOTS)
        path = _scan_path(lidar, knots_s, motion.twist if motion else None)
        if motion and motion.slip.any():
            path = np.stack([pose_of(motion.slip * time_s) for time_s in knots_s - knots_s.mean()]) @ path
        path = level_from_primary @ path
        if lidar.viewpoint_m.any():
            xyz, lidar_from_near = _around(xyz, lidar.viewpoint_m)
            path, base_from_lidar = path @ lidar_from_near, base_from_lidar @ lidar_from_near
        xyz = np.require(xyz, np.float32, ["C", "A", "W", "E"])
        if len(lidar.times.seconds) or any(settings.body_box_m):
            clouds.append(_move(xyz, path, lidar.times, _Mask(min_range_m, base_from_lidar, body_box_m)))
        else:
            clouds.append(_move_rigidly(xyz.ravel(), path[0].astype(np.float32), min_range_m).reshape(-1, 3))
        parts.append(LidarPart(len(xyz), level_from_primary @ mount))
    joined = clouds[0] if len(clouds) == 1 else np.concatenate(clouds)
    viewpoints_m = group.viewpoints_m() @ level_from_primary[:3, :3].T + level_from_primary[:3, 3]
    return LevelCloud(joined, int(group.primary.stamp_ns), tuple(parts), viewpoints_m)


def _around(xyz: Array, base_m: Float64) -> tuple[Float64, Float64]:
    """Count a world frame's points from the base, where float32 can hold them. Also return the pose that undoes it."""
    lidar_from_near = np.eye(4)
    xyz = np.asarray(xyz, np.float64)
    lidar_from_near[:3, 3] = base_m
    return np.where(xyz.any(1, keepdims=True), xyz - lidar_from_near[:3, 3], np.nan), lidar_from_near


def _scan_path(lidar: Lidar, knots_s: Float64, twist: Float64 | None) -> Float64:
    """Return (K, 4, 4) `primary_from_lidar` at the knots: measured where it is known, and steady from there on."""
    if not len(lidar.times.seconds) and not lidar.delay_s:
        return lidar.primary_from_lidar[None]
    times_s = knots_s + lidar.delay_s
    mount = lidar.primary_from_lidar
    steady = np.array([(np.eye(4) if twist is None else pose_of(twist * time_s)) @ mount for time_s in times_s])
    measured = [lidar.source.odom_from_lidar_after(time_s) for time_s in knots_s]
    if lidar.sweep.odom_from_lidar is None or not len(lidar.times.seconds) or all(pose is None for pose in measured):
        return steady
    primary_from_odom = mount @ invert(lidar.sweep.odom_from_lidar)
    known = {k: primary_from_odom @ pose for k, pose in enumerate(measured) if pose is not None}
    nearest = [min(known, key=lambda each: abs(each - k)) for k in range(len(steady))]
    path = np.stack([pose @ invert(steady[k]) @ known[k] for pose, k in zip(steady, nearest, strict=True)])
    apart = abs(path - steady)
    has_jump = apart[:, :3, 3].max() > _JUMP_M or apart[:, :3, :3].max() > _JUMP_RAD
    return steady if twist is not None and has_jump else path


@inline
def _coordinate(path: Float64, knot: int, axis: int, x: float, y: float, z: float) -> float:
    return float(path[knot, axis, 0] * x + path[knot, axis, 1] * y + path[knot, axis, 2] * z + path[knot, axis, 3])


@threaded
def _move(xyz: Float32, path: Float64, times: PointTimes, mask: _Mask) -> Float32:
    """Missing returns are masked first, or their zeros would land on the sensor."""
    times_s, first_s, last_s = times
    min_range_m, base, box = mask
    knots_per_s = (len(path) - 1) / max(last_s - first_s, 1e-9)
    moved = np.empty((len(xyz), 3), np.float32)
    has_box = box[0, 0] < box[0, 1]
    for i in prange(len(xyz)):
        x, y, z = xyz[i, 0], xyz[i, 1], xyz[i, 2]
        is_usable = min_range_m * min_range_m <= x * x + y * y + z * z < _MAX_RANGE_M**2
        is_body = has_box
        for k in range(3 * has_box):
            is_body &= box[k, 0] <= base[k, 0] * x + base[k, 1] * y + base[k, 2] * z + base[k, 3] <= box[k, 1]
        knot = 0
        share = 0.0
        if len(times_s):
            position = (times_s[i] - first_s) * knots_per_s
            is_usable &= -1 < position < len(path)
            knot = min(int(position), len(path) - 2) if is_usable else 0
            share = position - knot
        for k in range(3):
            value = _coordinate(path, knot, k, x, y, z)
            if share:
                value += share * (_coordinate(path, knot + 1, k, x, y, z) - value)
            moved[i, k] = value if is_usable and not is_body else np.nan
    return moved


@serial
def _move_rigidly(coordinates: Float32, pose: Float32, min_range_m: float) -> Float32:
    """`_move` without times or a box, for x, y, z, x, y, z and so on: a known stride lets the loop vectorise."""
    moved = np.empty(len(coordinates), np.float32)
    least_m2 = single(min_range_m * min_range_m)
    for i in range(len(coordinates) // 3):
        x, y, z = coordinates[unsigned(3 * i)], coordinates[unsigned(3 * i + 1)], coordinates[unsigned(3 * i + 2)]
        range_m2 = x * x + y * y + z * z
        x = x if (least_m2 <= range_m2) & (range_m2 < single(_MAX_RANGE_M**2)) else single(np.nan)
        for k in range(3):
            moved[unsigned(3 * i + k)] = pose[k, 0] * x + pose[k, 1] * y + pose[k, 2] * z + pose[k, 3]
    return moved
