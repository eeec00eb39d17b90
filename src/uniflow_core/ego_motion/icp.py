"""Ego motion from the clouds alone: scan matching, which KISS-ICP starts off wherever the motion is not steady."""

import math
from collections import deque
from dataclasses import replace

import numpy as np
from kiss_icp.mapping import VoxelHashMap
from kiss_icp.registration import Registration

from uniflow_core.common.arrays import Float32, Float64
from uniflow_core.common.jit import serial
from uniflow_core.ego_motion.known_movers import NO_MOVERS, KnownMovers
from uniflow_core.ego_motion.scan_matching import (
    LEVER_M,
    NOISE_SHARE,
    Fit,
    Probes,
    ScanMatcher,
    distance_m,
    index_of,
    planar,
    probes_of,
)
from uniflow_core.ego_motion.source import EgoMotion, Prediction, extremes, is_lost, is_reference
from uniflow_core.ops.elimination import eliminate
from uniflow_core.ops.pillars import Pillars
from uniflow_core.ops.se3 import invert, pose_of, transform, twist_of
from uniflow_core.ops.voxel_hash import first_in_voxels
from uniflow_core.preprocess.deskew import ScanMotion
from uniflow_core.preprocess.downsample import GROUND
from uniflow_core.preprocess.prepared import PreparedSweep

_MAP_VOXEL_M, _MAP_REACH_M, _POINTS_PER_VOXEL = 1.0, 100.0, 12  # KISS-ICP's map is coarse, as it only gives a start.
_MAX_SOURCE = 500  # Points that are registered on it, which bounds the time.
_SEARCH_EVERY = 10  # Sweeps. Traffic that keeps pace can capture the estimate, and nothing nearby would free it.
_GROUND_STRIDE = 7  # A sample of the points is enough. A prime stride meets every beam.
# The prediction is start enough if this many square metres of ground fix the tilt, the correction moves a point at the
# lever's end by less than this, and this share of the last sweep's support remains in every direction.
_WIDE_GROUND, _STEADY_M, _STEADY_SUPPORT = 150, 0.2, 0.6
_STANDING_M = 0.02  # At the lever's end. A smaller step sets nothing moving, and may be a robot's that creeps.


class IcpSource:
    """Only neighbouring sweeps need agree, so drift does no harm. See `EgoMotionSource`."""

    name = "icp"
    is_moving = True
    # A wrong speed then skews a cloud both ways, and does not shift it, which would feed back and make the speed swing.
    uses_mean_time = True

    def __init__(self) -> None:
        self._map = VoxelHashMap(_MAP_VOXEL_M, _MAP_REACH_M, _POINTS_PER_VOXEL)
        self._registration = Registration(30, 1e-3, 1)
        self._sweeps: deque[PreparedSweep] = deque(maxlen=3)
        """Newest first."""
        self._indices: deque[Pillars] = deque(maxlen=3)
        self._unmapped = 0
        """How many of those sweeps the map lacks. It is brought up to date only when it is needed."""
        self._support: Float64 | None = None
        self._count = 0
        self._was_standing = True
        self._odom_from_lidar = np.eye(4)
        self._twist: Float64 | None = None

    @property
    def _motion(self) -> ScanMotion | None:
        return None if self._twist is None else ScanMotion(self._twist, np.zeros(6))

    def predict(self, measured: Float64 | None, interval_s: float | None) -> Prediction:
        """Keep up the last speed."""
        if self._twist is None or interval_s is None:
            return Prediction(self._odom_from_lidar, None)
        return Prediction(self._odom_from_lidar @ pose_of(self._twist * interval_s), self._motion)

    def correct(self, sweep: PreparedSweep, interval_s: float | None, movers: KnownMovers) -> EgoMotion:
        if not is_reference(sweep, interval_s):
            is_blind = not len(sweep.xyz) and bool((sweep.rows == GROUND).any())
            return EgoMotion(sweep.odom_from_level, self._motion, is_lost=is_blind)
        if interval_s is None:
            self._remember(sweep, index_of(sweep))
            return EgoMotion(sweep.odom_from_level, None)
        probes = probes_of(sweep)
        rough, fit = self._locate(sweep, probes, movers)
        pose = rough.odom_from_level @ fit.slide
        self._support = fit.support
        stood = self._odom_from_lidar @ invert(sweep.level_from_lidar)
        self._was_standing = distance_m(invert(pose) @ stood, np.eye(4)) < _STANDING_M
        self._twist = twist_of(invert(self._odom_from_lidar) @ (pose @ sweep.level_from_lidar)) / interval_s
        self._remember(replace(sweep, odom_from_level=pose), probes.pillars)
        return EgoMotion(pose, self._motion, fit.support, is_lost(fit.support, NOISE_SHARE))

    def amend(self, sweep: PreparedSweep) -> None:
        self._sweeps[0] = sweep
        self._indices[0] = index_of(sweep)

    def rewind(self, previous: PreparedSweep) -> None:
        """The speed is kept, as a prediction."""
        self._map.clear()
        self._sweeps.clear()
        self._indices.clear()
        self._count = self._unmapped = 0
        self._remember(previous, index_of(previous))

    def _remember(self, sweep: PreparedSweep, index: Pillars) -> None:
        self._sweeps.appendleft(sweep)
        self._indices.appendleft(index)
        self._unmapped = min(self._unmapped + 1, len(self._sweeps))
        self._count += 1
        self._odom_from_lidar = sweep.odom_from_level @ sweep.level_from_lidar

    def _locate(self, sweep: PreparedSweep, probes: Probes, movers: KnownMovers) -> tuple[PreparedSweep, Fit]:
        """Return the sweep at a rough pose, and the slide from there."""
        ground = _ground_points(sweep)
        predicted = sweep.odom_from_level
        if self._twist is not None and self._support is not None and len(ground) >= _WIDE_GROUND:
            rough = on_ground(sweep, ground, self._sweeps[0])
            fit = self._match(rough, probes, predicted, movers)
            change = twist_of(invert(predicted) @ rough.odom_from_level @ fit.slide)
            is_near = math.hypot(*change[:3], *LEVER_M * change[3:]) < _STEADY_M
            if is_near and extremes(fit.support - _STEADY_SUPPORT * self._support)[0] > 0:
                return rough, fit
        rough = on_ground(self._on_map(sweep), ground, self._sweeps[0])
        return rough, self._match(rough, probes, predicted, movers)

    def _on_map(self, sweep: PreparedSweep) -> PreparedSweep:
        """Register with KISS-ICP, which converges from far off."""
        for old in reversed(list(self._sweeps)[: self._unmapped]):
            self._map.update(_spaced(old).astype(np.float64), old.odom_from_level)
        points = _spaced(sweep)
        self._unmapped = 0
        sigma_m = 0.7 if self._twist is None else 0.3
        source = points[first_in_voxels(points, 1.5 * _MAP_VOXEL_M)] if len(points) > _MAX_SOURCE else points
        source = source[:: 1 + len(source) // _MAX_SOURCE].astype(np.float64)
        pose = self._registration.align_points_to_map(source, self._map, sweep.odom_from_level, 3 * sigma_m, sigma_m)
        return replace(sweep, odom_from_level=pose) if np.isfinite(pose).all() else sweep

    def _match(self, sweep: PreparedSweep, probes: Probes, predicted: Float64, movers: KnownMovers) -> Fit:
        """Return the best slide from the sweep's pose, from the predicted one, and now and then from any other.

        A sensor that stood, or has just started, is taken to stand until the scene clearly contradicts that, or
        holds nothing that stands with it.
        """
        ages = sorted({0, len(self._sweeps) - 1})
        window = [sweep, *(self._sweeps[age] for age in ages)]
        indices = [self._indices[age] for age in ages]
        searches = self._count < 4 or self._count % _SEARCH_EVERY == 0
        # What is known of movers rests on the poses so far, which a search is there to doubt.
        matcher = ScanMatcher(window, probes, indices, NO_MOVERS if searches else movers)
        level_from_odom = invert(sweep.odom_from_level)
        steady = np.eye(4)
        standing = planar(level_from_odom @ self._odom_from_lidar @ invert(sweep.level_from_lidar))
        steady[:2, 3] = (level_from_odom @ predicted)[:2, 3]
        starts = [steady, *matcher.search(6 if self._twist is None else 3)] if searches else [steady]
        best = matcher.best(matcher.fit(np.eye(4)), starts)
        if distance_m(best.slide, standing) < _STANDING_M or not (self._was_standing or searches):
            return best
        fixed = matcher.judge(standing)
        if self._was_standing:
            evidence, against = matcher.weigh(best, fixed)
            return best if evidence.is_unopposed(against) or matcher.refutes(best, fixed) else fixed
        return fixed if matcher.refutes(fixed, best) else best


def _spaced(sweep: PreparedSweep) -> Float32:
    return sweep.xyz[first_in_voxels(sweep.xyz, _MAP_VOXEL_M / 2)]


def _ground_points(sweep: PreparedSweep) -> Float32:
    """Return about one for each square metre."""
    ground = sweep.cloud.xyz.take(np.flatnonzero(sweep.rows[::_GROUND_STRIDE] == GROUND) * _GROUND_STRIDE, 0)
    return ground[first_in_voxels(ground, 1.0)]


def on_ground(sweep: PreparedSweep, ground: Float32, previous: PreparedSweep) -> PreparedSweep:
    """Raise, roll and pitch a sweep so that its ground's surface meets the previous one's, at some of its points."""
    moved = transform(invert(previous.odom_from_level) @ sweep.odom_from_level, ground)
    above_m = previous.ground.height_above(moved) - sweep.ground.height_above(ground)
    twist = np.array([0, 0, *_rise_roll_pitch(ground, above_m), 0])
    return replace(sweep, odom_from_level=sweep.odom_from_level @ pose_of(twist))


@serial
def _rise_roll_pitch(xyz: Float32, above_m: Float32) -> tuple[float, float, float]:
    """Return what best undoes some points' heights, ever less tolerant of those that disagree."""
    step = (0.0, 0.0, 0.0)
    for tolerance_m in (0.5, 0.1, 0.03, 0.02):
        equations = np.zeros((3, 4))
        equations[0, 0], equations[1, 1], equations[2, 2] = 0.1, 30, 30
        for i in range(len(xyz)):
            row = (1.0, np.float64(xyz[i, 1]), -np.float64(xyz[i, 0]), -np.float64(above_m[i]))
            weight = 1 / (1 + ((step[0] + step[1] * row[1] + step[2] * row[2] - row[3]) / tolerance_m) ** 2) ** 2
            for a in range(3):
                for b in range(4):
                    equations[a, b] += weight * row[a] * row[b]
        step = eliminate(equations)
    return step
