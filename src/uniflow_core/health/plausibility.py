"""Signs of input that spoils the flow. Each `_fault` returns the cause and the remedy, or nothing."""

import math
from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Array, Bool, Float32
from uniflow_core.common.diagnostics import Issue
from uniflow_core.common.jit import serial
from uniflow_core.common.types import Sweep
from uniflow_core.ego_motion.scan_matching import ScanMatcher
from uniflow_core.models.flow_model import Motion
from uniflow_core.ops.se3 import invert, transform
from uniflow_core.ops.voxel_hash import find_key, first_in_voxels, new_slots, number_key, voxel_key_at
from uniflow_core.preprocess.downsample import GROUND, UNUSED
from uniflow_core.preprocess.gravity import find_up
from uniflow_core.preprocess.prepared import FAR_ORIGIN_M, PreparedSweep, Window, counterpart
from uniflow_core.preprocess.returns import is_return

_SAMPLE, _MIN_SAMPLE = 400, 30
_FLAT_M = 0.002  # No scan of a real surface is thinner.
_MAX_SPREAD_M, _MIN_SPREAD_M = 150.0, 0.15  # Of the points' median distance from their middle.
_FAR_NEAREST_M, _FAR_MEDIAN_M = 30.0, 60.0

_PROBE_VOXEL_M, _MATCH_VOXEL_M, _PROBE_REACH_M, _PROBE_STRIDE = 1.0, 0.4, 40.0, 5
_MOVING_M_S = 0.5
_TOP_SPEED_M_S, _MAX_SHIFT_M, _STARTS = 45.0, 10.0, 3
_MIN_ERROR_M, _MIN_ERROR_M_S, _LEVER_M = 0.03, 0.3, 10.0
_BETTER, _MIN_SUPPORT, _MIN_SHARE = 1.7, 10.0, 0.15  # How much more of the scene another pose must fit.
_STANDING_M, _SIDEWAYS = 0.005, math.radians(10)

_USUAL_GROUND, _OUTDOORS_M, _STEEP = (0.08, 0.7), 20.0, math.cos(math.radians(12))
_TILTED, _THIN = math.cos(math.radians(20)), 0.3


class Alignment(NamedTuple):
    """Shares of the places that are spread evenly over what stands off the ground."""

    aligned: float
    moving: float


def alignment(window: Window, sweep: PreparedSweep, motion: Motion) -> Alignment:
    """Compare the estimated sweep with the other of the window's newest two."""
    other = counterpart(window, sweep)
    rows = first_in_voxels(np.ascontiguousarray(sweep.xyz[::_PROBE_STRIDE]), _PROBE_VOXEL_M) * _PROBE_STRIDE
    rows = rows[(np.hypot(*sweep.xyz[rows, :2].T) < _PROBE_REACH_M) & np.isfinite(motion.velocity[rows, 0])]
    if len(rows) < _MIN_SAMPLE:
        return Alignment(math.nan, 0.0)
    probes = transform(invert(other.odom_from_level) @ sweep.odom_from_level, sweep.xyz[rows])
    is_moving = np.linalg.norm(motion.velocity[rows], axis=1) >= _MOVING_M_S
    return Alignment(float(_share_voxels(probes, other.xyz).mean()), float(is_moving.mean()))


@np.errstate(invalid="ignore")  # Any bytes may come, signalling NaNs too.
def cloud_fault(sweep: Sweep) -> tuple[Issue, str] | None:
    """Look at a cloud as it came."""
    xyz = np.asarray(np.asarray(sweep.xyz)[:: 1 + 2 * (len(sweep.xyz) // (2 * _SAMPLE))], np.float64)
    xyz = xyz[is_return(xyz)]
    if len(xyz) < _MIN_SAMPLE:
        return None
    arms_m = xyz - np.median(xyz, 0)
    spread_m = np.median(np.linalg.norm(arms_m, axis=1))
    if not _MIN_SPREAD_M < spread_m < _MAX_SPREAD_M and arms_m.any(1).mean() > 0.5:
        cause = f"the points lie a median {spread_m:,.4g} from their middle, which cannot be metres"
        return Issue.TOO_SMALL if spread_m < 1 else Issue.OUT_OF_REACH, f"{cause}: have the driver publish metres"
    mount = sweep.base_from_lidar
    if mount is not None and np.linalg.norm(mount[:3, 3]) >= FAR_ORIGIN_M:
        xyz = xyz @ mount[:3, :3].T + mount[:3, 3]
    nearest_m, median_m = np.quantile(np.hypot(xyz[:, 0], xyz[:, 1]), (0.1, 0.5))
    if nearest_m > _FAR_NEAREST_M and median_m > max(_FAR_MEDIAN_M, 2 * spread_m):
        cause = f"the points lie about {median_m:,.0f} m from the origin, as in a world frame, and are out of reach"
        return Issue.OUT_OF_REACH, f"{cause}: set base_frame to a TF frame on the robot"
    centred_m = arms_m - arms_m.mean(0)
    if abs(centred_m @ np.linalg.eigh(centred_m.T @ centred_m)[1][:, 0]).max() < _FLAT_M:
        return (
            Issue.PLANAR,
            "every point lies in one plane, as a 2D scanner's do, and passes for ground: use a 3D LiDAR",
        )
    return None


def mount_fault(sweep: PreparedSweep) -> str:
    """Seek the ground elsewhere, if it is steep, or if the scene is too tall or has an odd share of it."""
    points = np.ascontiguousarray(sweep.cloud.xyz[::_PROBE_STRIDE])
    places = points[first_in_voxels(points, _PROBE_VOXEL_M)]
    if len(places) < _MIN_SAMPLE or not len(sweep.xyz):
        return ""
    variances, axes = np.linalg.eigh(np.cov(places.T))
    ground = np.count_nonzero(sweep.rows == GROUND) / np.count_nonzero(sweep.rows != UNUSED)
    # Indoors, a ceiling is all that many sensors see, and looks like the floor of one that is upside down.
    is_outdoors = np.nanquantile(np.linalg.norm(points, axis=1), 0.9) > _OUTDOORS_M
    if is_outdoors and variances[0] < _THIN**2 * places[:, 2].var():
        up = axes[:, 0] * math.copysign(1, axes[2, 0])
    elif sweep.ground.normal()[2] < _STEEP or (is_outdoors and not _USUAL_GROUND[0] < ground < _USUAL_GROUND[1]):
        up = find_up(sweep.cloud.xyz)
    else:
        return ""
    if up[2] > _TILTED or (up[2] < 0 and not is_outdoors):
        return ""
    cause = f"the ground seems to be tilted by {math.degrees(math.acos(max(up[2], -1))):.0f} degrees"
    return f"{cause}, so points are misjudged: check the LiDAR's mount in TF, and that base_frame's z is up"


def odometry_fault(window: Window, source: str) -> str:
    """Search for a motion of the sensor that fits the clouds much better than the one that was used."""
    newest, previous = window[:2]
    interval_s, matcher = (newest.stamp_ns - previous.stamp_ns) / 1e9, ScanMatcher([newest, previous])
    starts = [np.eye(4), *matcher.starts(min(_TOP_SPEED_M_S * interval_s, _MAX_SHIFT_M), _STARTS)]
    slide, support = max(map(matcher.fit, starts), key=lambda fit: np.linalg.det(fit.support))
    error_m = math.hypot(*slide[:2, 3]) + _LEVER_M * abs(slide[1, 0])
    if error_m < max(_MIN_ERROR_M, _MIN_ERROR_M_S * interval_s):
        return ""
    # Only surfaces across the slide can tell the two apart. They must be many, or one vehicle could pass for the world.
    along: Array = slide[:2, 3] + 1e-9
    given, found = (along @ each @ along / (along @ along) for each in (matcher.as_given().support, support))
    if found < max(_BETTER * given, _MIN_SUPPORT, _MIN_SHARE * np.trace(support)):
        return ""
    moved = invert(previous.odom_from_level) @ newest.odom_from_level
    told_m, seen_m = moved[:2, 3], (moved @ slide)[:2, 3]
    told_m_s, seen_m_s = math.hypot(*told_m) / interval_s, math.hypot(*seen_m) / interval_s
    turn = math.degrees(math.atan2((moved @ slide)[1, 0], (moved @ slide)[0, 0])) / interval_s
    seen = f"the clouds show the sensor moving at {seen_m_s:.1f} m/s and {turn:.0f} degrees a second"
    if source == "none":
        return f"{seen}, but it is taken to be fixed, so still things move: give odometry, or set ego_motion to icp"
    if source == "icp":
        return f"{seen}, but ICP has lost track, so still things move: publish odometry"
    remedy = "or set ego_motion to icp"
    if abs(moved - np.eye(4)).max() < _STANDING_M:
        return f"{seen}, but the odometry is frozen, so still things move: check its publisher, {remedy}"
    angle = abs(math.atan2(told_m[0] * seen_m[1] - told_m[1] * seen_m[0], told_m @ seen_m))
    if angle > _SIDEWAYS and abs(told_m_s - seen_m_s) < 0.3 * seen_m_s:
        cause = f"the clouds show the sensor moving {math.degrees(angle):.0f} degrees off the odometry's direction"
        return f"{cause}, so still things move: check the yaw of the LiDAR's mount in TF"
    cause = f"{seen}, but the odometry disagrees, at {told_m_s:.1f} m/s"
    return f"{cause}, so still things move: check its scale and its stamps, {remedy}"


@serial
def _share_voxels(probes: Float32, xyz: Float32) -> Bool:
    """Say which probes have one of the other points in their voxel."""
    slots, keys, count = new_slots(8 * len(probes)), np.empty(len(probes), np.int64), 0
    numbers: Array = np.empty(len(probes), np.int64)
    for p in range(len(probes)):
        numbers[p] = number_key(
            slots, keys, count, voxel_key_at(probes[p, 0], probes[p, 1], probes[p, 2], _MATCH_VOXEL_M)
        )
        count += numbers[p] == count
    is_shared = np.zeros(count + 1, np.bool_)
    for i in range(len(xyz)):  # What is not found marks the spare last place.
        is_shared[find_key(slots, keys, voxel_key_at(xyz[i, 0], xyz[i, 1], xyz[i, 2], _MATCH_VOXEL_M))] = True
    return is_shared[numbers]
