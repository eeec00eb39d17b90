"""Undoing the sensor's motion during a scan, while joining a step's sweeps into one level cloud."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Array, Float32, Float64
from uniflow_core.common.errors import UniflowError
from uniflow_core.common.jit import inline, prange, serial, single, threaded, unsigned
from uniflow_core.common.settings import EstimatorSettings
from uniflow_core.common.types import Sweep, SweepSource
from uniflow_core.ops.se3 import invert, pose_of
from uniflow_core.preprocess.prepared import FAR_ORIGIN_M, LevelCloud, LidarPart

_KNOTS = 9  # Evenly spaced poses describe the sensor's path during a scan.
_MAX_POINT_TIME_S = 1.0
_MAX_RANGE_M = 1e4
_JUMP_M, _JUMP_RAD = 0.5, 0.3  # A path this far from a steady one holds a jump of the odometry.
_NO_TIMES = np.empty(0, np.float32)


class PointTimes(NamedTuple):
    """A sweep's seconds after its stamp, or none of them, and their extremes."""

    seconds: Float32 = _NO_TIMES
    first_s: float = 0.0
    last_s: float = 0.0

    @classmethod
    def of(cls, seconds: object) -> "PointTimes":
        """Take a sweep's `point_time_s`."""
        if seconds is None:
            return cls()
        values = np.require(np.asarray(seconds), np.float32, ["C", "A", "W", "E"])
        first_s, last_s = _extremes(values)
        if not first_s < last_s:
            return cls()
        if max(-first_s, last_s) > _MAX_POINT_TIME_S:
            warnings.warn("point_time_s is not seconds after the stamp, so the sweep is not deskewed", stacklevel=1)
            return cls()
        return cls(values, first_s, last_s)

    def knots_s(self) -> Float64:
        """Return the times at which the sensor's pose is needed."""
        return np.linspace(self.first_s, self.last_s, _KNOTS if len(self.seconds) else 1)


@dataclass(frozen=True)
class _Lidar:
    """One sweep, and where and when its points were measured."""

    sweep: Sweep
    times: PointTimes
    primary_from_lidar: Float64
    measured_path: tuple[Float64 | None, ...]
    """`odom_from_lidar` at each knot, or None where the odometry does not reach."""
    delay_s: float = 0.0
    """From the instant that the deskewed cloud describes to the one at which `primary_from_lidar` holds."""


@dataclass(frozen=True)
class SweepGroup:
    """The sweeps of one step, the primary LiDAR's first, ready to be deskewed at any speed."""

    lidars: tuple[_Lidar, ...]

    @classmethod
    def read(cls, sources: Sequence[SweepSource], with_times: bool) -> "SweepGroup":
        """Gather the sweeps' mounts and, if they are to be deskewed, their point times and paths."""
        lidars = []
        for number, source in enumerate(sources):
            times = PointTimes.of(source.point_times() if with_times else None)
            path = tuple(map(source.odom_from_lidar_after, times.knots_s())) if len(times.seconds) else ()
            mount = _primary_from_lidar(sources[0].sweep, source) if number else np.eye(4)
            lidars.append(_Lidar(source.sweep, times, mount, path))
        return cls(tuple(lidars))

    @property
    def primary(self) -> Sweep:
        """The sweep whose stamp and pose the step has."""
        return self.lidars[0].sweep

    @property
    def delay_s(self) -> float:
        """From the instant that the deskewed cloud describes to its stamp."""
        return self.lidars[0].delay_s

    @property
    def needs_twist(self) -> bool:
        """Whether the deskewed cloud depends on the sensor's speed."""
        return any(lidar.delay_s or len(lidar.times.seconds) for lidar in self.lidars)

    def at_mean_time(self) -> "SweepGroup":
        """Let the deskewed cloud describe the points' mean time, and not the stamp."""
        after_s = np.array([(lidar.sweep.stamp_ns - self.primary.stamp_ns) / 1e9 for lidar in self.lidars])
        middles_s = after_s + [(lidar.times.first_s + lidar.times.last_s) / 2 for lidar in self.lidars]
        delays_s = after_s - np.average(middles_s, weights=[len(lidar.sweep.xyz) + 1 for lidar in self.lidars])
        pairs = zip(self.lidars, delays_s.tolist(), strict=True)
        return SweepGroup(tuple(replace(lidar, delay_s=delay_s) for lidar, delay_s in pairs))

    def copy(self) -> "SweepGroup":
        """Return a group to keep. The caller may fill the same arrays with its next sweep."""
        copies = []
        for lidar in self.lidars:
            sweep = replace(lidar.sweep, xyz=np.array(lidar.sweep.xyz))
            copies.append(replace(lidar, sweep=sweep, times=lidar.times._replace(seconds=lidar.times.seconds.copy())))
        return SweepGroup(tuple(copies))


class _Mask(NamedTuple):
    """Which points are not to be estimated."""

    min_range_m: float
    base_from_lidar: Float64
    body_box_m: Float64
    """(3, 2): least and most along each of the base's axes."""


def deskew(
    group: SweepGroup, twist: Float64 | None, level_from_primary: Float64, settings: EstimatorSettings
) -> LevelCloud:
    """Move each point by the pose for its time. Missing returns and the robot's own body become NaN.

    `twist` is the primary LiDAR's, and stands in wherever the odometry does not cover the scan.
    """
    base_from_primary, body_box_m = group.primary.base_from_lidar, np.array(settings.body_box_m, float).reshape(3, 2)
    clouds, parts = [], []
    for lidar in group.lidars:
        mount, base_from_lidar = lidar.primary_from_lidar, lidar.sweep.base_from_lidar
        if base_from_lidar is None:
            base_from_lidar = mount if base_from_primary is None else base_from_primary @ mount
        xyz, path = lidar.sweep.xyz, level_from_primary @ _scan_path(lidar, twist)
        if np.linalg.norm(base_from_lidar[:3, 3]) >= FAR_ORIGIN_M:
            xyz, lidar_from_near = _around_base(xyz, base_from_lidar)
            path, base_from_lidar = path @ lidar_from_near, base_from_lidar @ lidar_from_near
        xyz = np.require(xyz, np.float32, ["C", "A", "W", "E"])
        if len(lidar.times.seconds) or any(settings.body_box_m):
            clouds.append(_move(xyz, path, lidar.times, _Mask(settings.min_range_m, base_from_lidar, body_box_m)))
        else:
            clouds.append(_move_rigidly(xyz.ravel(), path[0].astype(np.float32), settings.min_range_m).reshape(-1, 3))
        parts.append(LidarPart(len(xyz), level_from_primary @ mount))
    joined = clouds[0] if len(clouds) == 1 else np.concatenate(clouds)
    return LevelCloud(joined, int(group.primary.stamp_ns), tuple(parts))


def _around_base(xyz: Array, base_from_lidar: Float64) -> tuple[Float64, Float64]:
    """Count a world frame's points from the base, where float32 can hold them. Also return the pose that undoes it."""
    lidar_from_near, xyz = np.eye(4), np.asarray(xyz, np.float64)
    lidar_from_near[:3, 3] = invert(base_from_lidar)[:3, 3]
    return np.where(xyz.any(1, keepdims=True), xyz - lidar_from_near[:3, 3], np.nan), lidar_from_near


def _primary_from_lidar(primary: Sweep, other: SweepSource) -> Float64:
    if other.primary_from_lidar is not None:
        return other.primary_from_lidar
    for name in ("odom_from_lidar", "base_from_lidar"):
        if getattr(primary, name) is not None and getattr(other.sweep, name) is not None:
            return np.asarray(invert(getattr(primary, name)) @ getattr(other.sweep, name))
    raise UniflowError("the sweeps cannot be joined: give every one an odom_from_lidar, or a base_from_lidar")


def _scan_path(lidar: _Lidar, twist: Float64 | None) -> Float64:
    """Return (K, 4, 4) `primary_from_lidar` at the knots: measured where it is known, and steady from there on."""
    if not len(lidar.times.seconds) and not lidar.delay_s:
        return lidar.primary_from_lidar[None]
    times_s, mount = lidar.times.knots_s() + lidar.delay_s, lidar.primary_from_lidar
    steady = np.stack([(np.eye(4) if twist is None else pose_of(twist * time_s)) @ mount for time_s in times_s])
    if lidar.sweep.odom_from_lidar is None or all(pose is None for pose in lidar.measured_path):
        return steady
    primary_from_odom = mount @ invert(lidar.sweep.odom_from_lidar)
    known = {k: primary_from_odom @ pose for k, pose in enumerate(lidar.measured_path) if pose is not None}
    nearest = [min(known, key=lambda each: abs(each - k)) for k in range(len(steady))]
    path = np.stack([pose @ invert(steady[k]) @ known[k] for pose, k in zip(steady, nearest, strict=True)])
    apart = abs(path - steady)
    has_jump = apart[:, :3, 3].max() > _JUMP_M or apart[:, :3, :3].max() > _JUMP_RAD
    return steady if twist is not None and has_jump else path


@serial
def _extremes(values: Float32) -> tuple[float, float]:
    low, high = np.inf, -np.inf
    for value in values:
        if abs(value) < np.inf:
            low, high = min(low, value), max(high, value)
    return low, high


@inline
def _coordinate(path: Float64, knot: int, axis: int, x: float, y: float, z: float) -> float:
    return float(path[knot, axis, 0] * x + path[knot, axis, 1] * y + path[knot, axis, 2] * z + path[knot, axis, 3])


@threaded
def _move(xyz: Float32, path: Float64, times: PointTimes, mask: _Mask) -> Float32:
    """Missing returns are masked first, or their zeros would land on the sensor."""
    times_s, first_s, last_s = times
    min_range_m, base, box = mask
    knots_per_s = (len(path) - 1) / max(last_s - first_s, 1e-9)
    moved, has_box = np.empty((len(xyz), 3), np.float32), box[0, 0] < box[0, 1]
    for i in prange(len(xyz)):
        x, y, z = xyz[i, 0], xyz[i, 1], xyz[i, 2]
        is_usable = min_range_m * min_range_m <= x * x + y * y + z * z < _MAX_RANGE_M**2
        is_body = has_box
        for k in range(3 * has_box):
            is_body &= box[k, 0] <= base[k, 0] * x + base[k, 1] * y + base[k, 2] * z + base[k, 3] <= box[k, 1]
        knot, share = 0, 0.0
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
    moved, least_m2 = np.empty(len(coordinates), np.float32), single(min_range_m * min_range_m)
    for i in range(len(coordinates) // 3):
        x, y, z = coordinates[unsigned(3 * i)], coordinates[unsigned(3 * i + 1)], coordinates[unsigned(3 * i + 2)]
        range_m2 = x * x + y * y + z * z
        x = x if (least_m2 <= range_m2) & (range_m2 < single(_MAX_RANGE_M**2)) else single(np.nan)
        for k in range(3):
            moved[unsigned(3 * i + k)] = pose[k, 0] * x + pose[k, 1] * y + pose[k, 2] * z + pose[k, 3]
    return moved
