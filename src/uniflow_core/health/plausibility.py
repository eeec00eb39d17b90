"""Signs of input that spoils the flow. Each `_fault` returns the cause and the remedy, or nothing."""

import math

import numpy as np

from uniflow_core.common.arrays import Array, Bool, Float32, Float64
from uniflow_core.common.diagnostics import Issue
from uniflow_core.common.jit import serial
from uniflow_core.common.types import Sweep
from uniflow_core.ops.se3 import invert, transform
from uniflow_core.ops.voxel_hash import find_key, first_in_voxels, new_slots, number_key, voxel_key_at
from uniflow_core.preprocess.ceiling import find_furniture, is_indoors
from uniflow_core.preprocess.downsample import GROUND, UNUSED
from uniflow_core.preprocess.gravity import find_up
from uniflow_core.preprocess.planar import FLAT_M
from uniflow_core.preprocess.prepared import PreparedSweep, Window, counterpart
from uniflow_core.preprocess.returns import MIN_SAMPLE, sample_returns
from uniflow_core.preprocess.world_frame import viewpoint_m

_SLAB_M = 1.0  # The heights of one robot's planar scanners differ by less.
_SCAN_TILT = math.radians(10)  # A scanner at knee height that tilts more meets the floor within 3 m.
_MAX_SPREAD_M, _MIN_SPREAD_M = 150.0, 0.15  # Of the points' median distance from their middle.
_FAR_M = 30.0  # A LiDAR has a tenth of its points nearer than this, and half of them within twice as far.

_PROBE_STRIDE, _PROBE_VOXEL_M = 5, 1.0  # One probe in each voxel, so that near things do not outweigh the rest.
_PROBE_REACH_M = 40.0  # Further off, two scans rarely hit the same place.
_MATCH_VOXEL_M = 0.4  # Two scans of a still surface share a voxel of this size, and a wrong pose parts them.
_ON_FLOOR = np.array([1, 1, 0], np.float32)

_MOUNT_REMEDY = "so points are misjudged: check the LiDAR's mount in TF, and that base_frame's z is up"
_FURNISHED_M2 = 5.0  # A few tables. It takes more to doubt a stated mount than a guessed one.
_GROUND_SHARES = (0.08, 0.7)  # Of the points, outdoors. With less or more, the ground is sought elsewhere.
_STEEP = math.cos(math.radians(12))  # So it is under a ground that is steeper than nearly any road.
_TILTED = math.cos(math.radians(20))  # The ground's fit follows a smaller tilt.
_THIN = 0.3  # An outdoor scene is thinnest upwards. One that is this much thinner another way lies on its side.


def alignment(window: Window, sweep: PreparedSweep) -> float:
    """Return the share of a sweep's places off the ground that the other of the window's newest two occupies too."""
    other = counterpart(window, sweep)
    other_from_own = invert(other.odom_from_level) @ sweep.odom_from_level
    if sweep.is_planar:
        return float(_share_voxels(transform(other_from_own, sweep.xyz) * _ON_FLOOR, other.xyz * _ON_FLOOR).mean())
    probes = _places(sweep.xyz)
    probes = probes[np.hypot(*probes[:, :2].T) < _PROBE_REACH_M]
    if len(probes) < MIN_SAMPLE:
        return math.nan
    return float(_share_voxels(transform(other_from_own, probes), other.xyz).mean())


@np.errstate(invalid="ignore")  # Any bytes may come, signalling NaNs too.
def cloud_fault(sweep: Sweep) -> tuple[Issue, str] | None:
    """Look at a cloud as it came."""
    xyz = sample_returns(sweep.xyz)
    if len(xyz) < MIN_SAMPLE:
        return None
    arms_m = xyz - np.median(xyz, 0)
    spread_m = np.median(np.linalg.norm(arms_m, axis=1))
    if not _MIN_SPREAD_M < spread_m < _MAX_SPREAD_M and arms_m.any(1).mean() > 0.5:
        cause = f"the points lie a median {spread_m:,.4g} from their middle, which cannot be metres"
        return Issue.TOO_SMALL if spread_m < 1 else Issue.OUT_OF_REACH, f"{cause}: have the driver publish metres"
    xyz = xyz - viewpoint_m(sweep)
    nearest_m, median_m = np.quantile(np.hypot(xyz[:, 0], xyz[:, 1]), (0.1, 0.5))
    if nearest_m > _FAR_M and median_m > 2 * max(_FAR_M, spread_m):
        cause = f"the points lie about {median_m:,.0f} m from the origin, as in a world frame, and are out of reach"
        return Issue.OUT_OF_REACH, f"{cause}: set base_frame to a TF frame on the robot"
    centred_m = arms_m - arms_m.mean(0)
    if abs(centred_m @ np.linalg.eigh(centred_m.T @ centred_m)[1][:, 0]).max() < FLAT_M:
        return (
            Issue.PLANAR,
            "every point lies in one plane, and passes for ground: if it is a 2D scanner's, give it in that frame",
        )
    return None


def scan_fault(sweep: Sweep, level_from_lidar: Float64) -> tuple[Issue, str] | None:
    """Look at a sweep that the planar model was given."""
    if (fault := cloud_fault(sweep)) and fault[0] is Issue.OUT_OF_REACH:
        return fault
    xyz = sample_returns(sweep.xyz)
    if len(xyz) and np.ptp(xyz[:, 2]) > _SLAB_M:
        return Issue.PLANAR, "the planar model is given a 3D cloud, whose ground it takes for walls: leave model empty"
    tilt = math.acos(min(abs(level_from_lidar[2, 2]), 1))
    if tilt > _SCAN_TILT:
        cause = f"TF tilts the scan's plane by {math.degrees(tilt):.0f} degrees, so the floor may seem to move"
        return Issue.WRONG_MOUNT, f"{cause}: mount the scanner level, or check its mount in TF"
    return None


def mount_fault(sweep: PreparedSweep) -> str:
    """Seek the ground elsewhere, if it is steep, or if the scene is too tall or has an odd share of it."""
    places = _places(sweep.cloud.xyz)
    if len(places) < MIN_SAMPLE or not len(sweep.xyz):
        return ""
    variances, axes = np.linalg.eigh(np.cov(places.T))
    ground = np.count_nonzero(sweep.rows == GROUND) / np.count_nonzero(sweep.rows != UNUSED)
    # Outdoors, neither walls nor a ceiling can pass for the ground.
    is_outdoors = not is_indoors(sweep.cloud.xyz[::_PROBE_STRIDE])
    if not is_outdoors and find_furniture(sweep.cloud.xyz).hangs(_FURNISHED_M2):
        return f"the furniture hangs from the ceiling, as if the LiDAR were upside down, {_MOUNT_REMEDY}"
    if is_outdoors and variances[0] < _THIN**2 * places[:, 2].var():
        up = axes[:, 0] * math.copysign(1, axes[2, 0])
    elif sweep.ground.normal()[2] < _STEEP or (is_outdoors and not _GROUND_SHARES[0] < ground < _GROUND_SHARES[1]):
        up = find_up(sweep.cloud.xyz)
    else:
        return ""
    if up[2] > _TILTED or (up[2] < 0 and not is_outdoors):
        return ""
    cause = f"the ground seems to be tilted by {math.degrees(math.acos(max(up[2], -1))):.0f} degrees"
    return f"{cause}, {_MOUNT_REMEDY}"


def _places(xyz: Float32) -> Float32:
    points = np.ascontiguousarray(xyz[::_PROBE_STRIDE])
    return points[first_in_voxels(points, _PROBE_VOXEL_M)]


@serial
def _share_voxels(probes: Float32, xyz: Float32) -> Bool:
    """Say which probes have one of the other points in their voxel."""
    slots = new_slots(8 * len(probes))
    keys = np.empty(len(probes), np.int64)
    count = 0
    numbers: Array = np.empty(len(probes), np.int64)
    for p in range(len(probes)):
        key = voxel_key_at(probes[p, 0], probes[p, 1], probes[p, 2], _MATCH_VOXEL_M)
        numbers[p] = number_key(slots, keys, count, key)
        count += numbers[p] == count
    is_shared = np.zeros(count + 1, np.bool_)
    for i in range(len(xyz)):  # What is not found marks the spare last place.
        is_shared[find_key(slots, keys, voxel_key_at(xyz[i, 0], xyz[i, 1], xyz[i, 2], _MATCH_VOXEL_M))] = True
    return is_shared[numbers]
