"""The robot's own body: what stays fixed to the sensor while the robot drives, and so looks like a mover."""

import numpy as np

from uniflow_core.common.arrays import Array, Float32, Float64
from uniflow_core.common.jit import serial
from uniflow_core.ops.se3 import invert, pose_flow
from uniflow_core.preprocess.prepared import PreparedSweep
from uniflow_core.tracking.detections import Movers
from uniflow_core.tracking.tracks import lengths

_VOXEL_M, REACH_M = 0.12, 3.0  # Of a grid that is fixed to the sensor, and reaches a car's bumpers from its roof.
_SIDE = 2 * round(REACH_M / _VOXEL_M) + 2  # With a margin of one voxel.
_DRIVING_M_S, PROOF_S = 0.2, 0.35  # The robot must have been so fast for so long, before its body can be told.
_MEMORY_S = 20.0  # Of driving, so that a part can be added or taken off.
_FIXED = 0.7  # The share of the drive for which a place of the body is occupied. The rest is for dropouts.
_NEARLY_ALL = 0.8  # Of a detection's points, which must be fixed and keep pace.
_PACE_M_S, _PACE_SHARE = 0.3, 0.25  # The error of the body's measured velocity: this, and this share of the speed.
_FOOT_M = 0.6  # What comes this near the ground stands on it: legs and wheels are easily missed.
_DECK_M = 0.8  # Within this range, something low and flat is a small robot's own deck.
_CLEARANCE_M = 0.15  # A ray must pass this far under or over a thing to show that it ends there.
_SLIM_M = 0.12  # Nobody is narrower, so what is must be a mast or an aerial.
_FLAT = 0.55  # Height over the plan's diagonal. A rack or a bonnet has less, and even a head and shoulders have more.
_BEARINGS, _SAMPLE = 72, 20_000  # Half as many points hold every beam in each bearing.


class Body:
    """Learns from one unbroken series of sweeps."""

    def __init__(self) -> None:
        self._occupied_s = np.zeros(_SIDE**3, np.float32)
        self._is_body = np.zeros(_SIDE**3, np.bool_)
        self._driven_s = 0.0
        self._stamp_ns: int | None = None

    def known(self, sweep: PreparedSweep) -> Array:
        """Return the sweep's rows that lie where the body has been found so far."""
        if not self._is_body.any():
            return np.empty(0, np.int64)
        near, voxels = _near(sweep.xyz)
        return np.asarray(near[self._is_body[voxels]])

    def find(self, sweep: PreparedSweep, other: PreparedSweep, movers: Movers) -> Array:
        """Return the sweep's rows that are the robot, given the sweep that it was compared with."""
        near, voxels = _near(sweep.xyz)
        interval_s = (other.stamp_ns - sweep.stamp_ns) / 1e9
        this_from_other = invert(sweep.odom_from_level) @ other.odom_from_level
        speed = float(lengths(this_from_other[:2, 3])) / abs(interval_s)
        elapsed_s = abs(interval_s) if self._stamp_ns is None else (sweep.stamp_ns - self._stamp_ns) / 1e9
        self._stamp_ns = sweep.stamp_ns
        if speed >= _DRIVING_M_S:
            self._watch(voxels, elapsed_s)
            if not self._is_body[voxels].all() and self._driven_s >= PROOF_S:
                pace = pose_flow(this_from_other, sweep.xyz[movers.rows]) / interval_s
                self._learn(sweep, movers, pace, near, voxels)
        own = near[self._is_body[voxels]]
        if not len(own) or not len(movers.rows):
            return np.asarray(own)
        # A part's flickering edge is not fixed, but is measured with the rest.
        is_own = np.zeros(len(sweep.xyz), np.bool_)
        is_own[own] = True
        is_mostly_own = 2 * np.bincount(movers.detection, is_own[movers.rows]) > np.bincount(movers.detection)
        is_own[movers.rows[is_mostly_own[movers.detection]]] = True
        return np.asarray(near[is_own[near]])

    def _watch(self, voxels: Array, elapsed_s: float) -> None:
        self._occupied_s[_around(voxels)] += elapsed_s
        self._driven_s += elapsed_s
        if self._driven_s > _MEMORY_S:
            self._occupied_s /= 2
            self._driven_s /= 2
        body = np.flatnonzero(self._is_body)
        self._is_body[body] = self._occupied_s[body] >= _FIXED * self._driven_s

    def _learn(self, sweep: PreparedSweep, movers: Movers, pace: Float64, near: Array, voxels: Array) -> None:
        """A wall beside a straight path is fixed to the sensor too, but is not seen to keep pace."""
        at = np.minimum(np.searchsorted(near, movers.rows), len(near) - 1)
        is_fixed = (near[at] == movers.rows) & (self._occupied_s[voxels[at]] >= _FIXED * self._driven_s)
        is_fixed &= lengths(movers.velocity - pace) < _PACE_M_S + _PACE_SHARE * lengths(pace)
        group = movers.detection
        for detection in np.flatnonzero(np.bincount(group, is_fixed) >= _NEARLY_ALL * np.bincount(group)):
            own = group == detection
            fixed = voxels[at[is_fixed & own]]
            if not self._is_body[fixed].all() and not _may_stand(sweep, movers.rows[own], movers.place_m[own, 2]):
                self._is_body[_around(fixed)] = True


def _may_stand(sweep: PreparedSweep, rows: Array, height_m: Float32) -> bool:
    """Say whether some points may be of a person or a vehicle, who must never be masked, however close they keep.

    They cannot be if they are too slim, if they are seen to be flat, or if they are seen to hang in the air.
    """
    xyz = sweep.xyz[rows]
    ranges_m = lengths(xyz)
    width_m = lengths(np.ptp(xyz, axis=0))
    is_low = height_m < _FOOT_M
    if width_m < _SLIM_M:
        return False
    if (is_low & (ranges_m > _DECK_M)).any():
        return True
    behind = sweep.cloud.xyz[:: 1 + 2 * (len(sweep.cloud.xyz) // _SAMPLE)]
    behind = behind[lengths(behind) > ranges_m.min()]
    slopes = behind[:, 2] / np.maximum(lengths(behind), _SLIM_M)
    is_top_seen = (xyz[:, 2] + _CLEARANCE_M < slopes.max(initial=-np.inf) * ranges_m).all()
    if np.ptp(height_m) < _FLAT * width_m and is_top_seen:
        return False
    lowest_slope = np.full(_BEARINGS, np.inf)
    np.minimum.at(lowest_slope, _bearings(behind), slopes)
    is_seen_under = xyz[:, 2] - _CLEARANCE_M > lowest_slope[_bearings(xyz)] * ranges_m
    return bool(is_low.any() or not is_seen_under.all())


def _bearings(xyz: Float32) -> Array:
    return np.asarray(np.floor(np.arctan2(xyz[:, 1], xyz[:, 0]) * (_BEARINGS / (2 * np.pi))).astype(int) % _BEARINGS)


@serial
def _near(xyz: Float32) -> tuple[Array, Array]:
    """Return the rows within reach, ascending, and their voxels."""
    rows = np.empty(len(xyz), np.int64)
    voxels = np.empty(len(xyz), np.int64)
    count = 0
    for i in range(len(xyz)):
        if xyz[i, 0] ** 2 + xyz[i, 1] ** 2 < REACH_M**2 and abs(xyz[i, 2]) < REACH_M:
            rows[count] = i
            voxels[count] = 0
            for axis in range(3):
                voxels[count] = voxels[count] * _SIDE + min(int((xyz[i, axis] + REACH_M) / _VOXEL_M) + 1, _SIDE - 2)
            count += 1
    return rows[:count], voxels[:count]


@serial
def _around(voxels: Array) -> Array:
    """Return some voxels and their neighbours, each once, as noise carries a point across their borders."""
    is_new = np.ones(_SIDE**3, np.bool_)
    found = np.empty(min(27 * len(voxels), _SIDE**3) + 1, np.int64)
    count = 0
    for voxel in voxels:
        for i in range(-1, 2):
            for j in range(-1, 2):
                for k in range(-1, 2):
                    found[count] = other = voxel + (i * _SIDE + j) * _SIDE + k
                    count += is_new[other]
                    is_new[other] = False
    return found[:count]
