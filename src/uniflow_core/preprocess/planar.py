"""Recognising planar scans, preparing them, and placing earlier ones around the newest."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Array, Float32, Float64
from uniflow_core.common.jit import serial
from uniflow_core.ops.se3 import transform
from uniflow_core.preprocess.downsample import UNUSED
from uniflow_core.preprocess.ground import GroundSurface
from uniflow_core.preprocess.ground_cells import CELLS
from uniflow_core.preprocess.prepared import MIN_POINTS, LevelCloud, PreparedSweep
from uniflow_core.preprocess.scan_image import Outline, joined, trace
from uniflow_core.preprocess.sweep_group import SweepGroup

FLAT_M = 0.002
"""No 3D scan of a real surface is thinner."""

_USUAL_HEIGHT_M = 0.3  # Of a scanner above the floor, where no mount says.
_NO_PLACES = np.empty(0, np.complex128)


class Views(NamedTuple):
    """V images, and where they lie. A place p of the newest sweep is at `turns * p + shifts_m` in each."""

    ranges_m: Float32
    """(V, BINS)."""
    turns: Array
    shifts_m: Array
    steps_rad: Float64
    ages_s: Float64
    """Without a sign."""
    scanners: Array
    """Each one's number within its sweep."""

    @classmethod
    def of(cls, sweep: PreparedSweep, others: Sequence[PreparedSweep]) -> "Views":
        """Gather some sweeps' images, in their order."""
        rows = []
        for other in others:
            turn, shift_m = turn_and_shift(other, sweep)
            age_s = abs(sweep.stamp_ns - other.stamp_ns) / 1e9
            for scanner, (viewpoint_m, step_rad, ranges_m, _) in enumerate(outline_of(other).images):
                rows.append((ranges_m, turn, shift_m - viewpoint_m, step_rad, age_s, scanner))
        return cls(*map(np.array, zip(*rows, strict=True)))


def turn_and_shift(target: PreparedSweep, source: PreparedSweep) -> tuple[complex, complex]:
    """Return what takes a place from one sweep's level frame to another's."""
    return _turn_and_shift(target.odom_from_level, source.odom_from_level)


def outline_of(sweep: PreparedSweep) -> Outline:
    """Return a planar sweep's."""
    assert sweep.outline is not None
    return sweep.outline


@np.errstate(invalid="ignore", over="ignore")  # Any bytes may come.
def is_flat(xyz: Array) -> bool | None:
    """Say whether (N, 3) points are a planar scan's: all at one z. None if they hold too few returns to tell.

    Under the origin they are rather a 3D LiDAR's, which sees nothing but a simulator's floor.
    """
    stride = 1 + 2 * (len(xyz) // 100)
    for points in (xyz[::stride], xyz):  # The sample settles it for nearly every 3D cloud.
        returns, low_m, high_m = _heights_m(np.array(points, np.float32, order="C"))
        if returns >= MIN_POINTS and high_m - low_m > FLAT_M:
            return False
    return bool(low_m > -FLAT_M) if returns >= MIN_POINTS else None


def prepare_scans(group: SweepGroup, cloud: LevelCloud, odom_from_level: Float64, range_m: float) -> PreparedSweep:
    """Keep every return within range of its scanner. None is ground."""
    parts, used = [], []
    start = 0
    for lidar, (size, level_from_lidar), viewpoint_m in zip(group.lidars, cloud.parts, cloud.viewpoints_m, strict=True):
        own = cloud.xyz[start : start + size]
        blocked = _NO_PLACES
        raw = np.array(lidar.sweep.xyz, np.float32, order="C")
        if not lidar.viewpoint_m.any():
            blocked = _masked_places(raw, transform(level_from_lidar, raw), own)
        kept, part = trace(own, raw, blocked, viewpoint_m, range_m)
        parts.append(part)
        used.append(kept + start)
        start += size
    kept = np.concatenate(used)
    rows = np.full(len(cloud.xyz), UNUSED, np.int32)
    rows[kept] = np.arange(len(kept))
    mount = group.primary.base_from_lidar
    floor = _floor(round(mount[2, 3], 2) if mount is not None and mount[2, 3] > 0.01 else _USUAL_HEIGHT_M)
    xyz = cloud.xyz.take(kept, 0)
    return PreparedSweep(cloud, floor, xyz, rows, odom_from_level, outline=joined(parts))


@lru_cache(maxsize=4)
def _floor(depth_m: float) -> GroundSurface:
    return GroundSurface(np.full((CELLS + 1, CELLS + 1), -depth_m, np.float32))


@serial
def _turn_and_shift(odom_from_target: Float64, odom_from_source: Float64) -> tuple[complex, complex]:
    turn = shift_m = 0j
    for k in range(3):
        axis = complex(odom_from_target[k, 0], odom_from_target[k, 1])
        turn += axis * odom_from_source[k, 0]
        shift_m += axis * (odom_from_source[k, 3] - odom_from_target[k, 3])
    return turn * (1 / max(abs(turn), 1e-9)), shift_m


@serial
def _heights_m(xyz: Float32) -> tuple[int, float, float]:
    """Return the number of returns, and their least and greatest z."""
    returns = 0
    low_m = np.inf
    high_m = -np.inf
    for i in range(len(xyz)):
        if 0 < abs(xyz[i, 0]) + abs(xyz[i, 1]) + abs(xyz[i, 2]) < np.inf:
            low_m, high_m = min(low_m, xyz[i, 2]), max(high_m, xyz[i, 2])
            returns += 1
    return returns, low_m, high_m


@serial
def _masked_places(raw: Float32, level: Float32, deskewed: Float32) -> Array:
    """Return the level places of the returns that deskewing has left out, such as the robot's own."""
    places_m = np.empty(len(raw), np.complex128)
    count = 0
    for i in range(len(raw)):
        if np.isnan(deskewed[i, 0]) and 0 < abs(raw[i, 0]) + abs(raw[i, 1]) < np.inf:
            places_m[count] = complex(level[i, 0], level[i, 1])
            count += 1
    return places_m[:count]
