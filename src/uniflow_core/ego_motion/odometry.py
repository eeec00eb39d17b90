"""Ego motion from the sweeps' own poses, such as TF's: checked for jumps, and refined on the clouds."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Float64
from uniflow_core.ego_motion.scan_matching import Fit, ScanMatcher, index_of, is_better
from uniflow_core.ego_motion.source import MIN_INTERVAL_S, EgoMotion, Prediction, is_reference
from uniflow_core.ops.pillars import Pillars
from uniflow_core.ops.se3 import invert, pose_of, twist_of
from uniflow_core.preprocess.prepared import PreparedSweep

JUMPED = "the odometry jumped"
"""How that cause of a restart begins."""

_TOP_SPEED_M_S, _TOP_TURN_RAD_S = 70.0, 8.0
_SUDDEN_M, _LEVER_M = 0.25, 10.0  # Odometry that leaves a steady path by this, at that range, is checked.
_STILL = 5e-4  # No entry of a standing sensor's pose changes by more.
_REFINING_PROBES = 600
_FIRST_JUMP_M = 4.0


class _Reference(NamedTuple):
    sweep: PreparedSweep
    """With its refined pose."""
    odom_from_lidar: Float64
    """As the odometry gave it."""
    pillars: Pillars | None = None
    """Its `index_of`, if that was needed."""


class _Step(NamedTuple):
    """What the odometry says of the motion since the reference, beside what the last twist would give."""

    twist: Float64
    steady: Float64
    apart_m: float
    apart_rad: float

    @property
    def is_impossible(self) -> bool:
        return math.hypot(*self.twist[:3]) > _TOP_SPEED_M_S or math.hypot(*self.twist[3:]) > _TOP_TURN_RAD_S

    @property
    def is_sudden(self) -> bool:
        return self.apart_m + _LEVER_M * self.apart_rad >= _SUDDEN_M


class OdometrySource:
    """See `EgoMotionSource`."""

    name, is_moving, uses_mean_time = "tf", True, False

    def __init__(self, refines: bool) -> None:
        self._refines = refines
        self._reference: _Reference | None = None
        self._twist: Float64 | None = None
        self._step: _Step | None = None
        """What `predict` found, for `correct`."""
        self._refined_from_odom = np.eye(4)

    def predict(self, measured: Float64 | None, interval_s: float | None) -> Prediction:
        """A motion that may be a jump is not trusted for deskewing."""
        assert measured is not None
        step = self._step = self._step_to(measured, interval_s)
        return Prediction(measured, self._twist if step is None or self._is_doubtful(step) else step.twist)

    def correct(self, sweep: PreparedSweep, interval_s: float | None) -> EgoMotion:
        measured, is_second = sweep.odom_from_level @ sweep.level_from_lidar, self._twist is None
        step, jump, fit = self._step, "", None
        if step and self._is_jump(step, sweep):
            size = f"{step.apart_m:.2f} m and {np.degrees(step.apart_rad):.1f} degrees"
            jump = f"{JUMPED} by {size}: choose an odom_frame that never jumps, or set ego_motion to icp"
            self._refined_from_odom = np.eye(4)
        elif step and (len(sweep.xyz) or not self._is_doubtful(step)):
            self._twist = step.twist
        pose = self._refined_from_odom @ sweep.odom_from_level
        index = index_of(sweep) if self._refines and not jump and self._has_moved(sweep, pose) else None
        if index:
            fit = self._refine(replace(sweep, odom_from_level=pose), index, is_second)
            pose = pose @ fit.slide
            self._refined_from_odom = pose @ invert(sweep.odom_from_level)
        if is_reference(sweep, interval_s):
            self._reference = _Reference(replace(sweep, odom_from_level=pose), measured, index)
        return EgoMotion(pose, self._twist, fit.support if fit else None, jump=jump)

    def rewind(self, first: PreparedSweep) -> None:
        self._reference = _Reference(first, first.odom_from_level @ first.level_from_lidar)
        self._twist, self._refined_from_odom = None, np.eye(4)

    def _step_to(self, measured: Float64, interval_s: float | None) -> _Step | None:
        if self._reference is None or interval_s is None or interval_s < MIN_INTERVAL_S:
            return None
        moved = invert(self._reference.odom_from_lidar) @ measured
        steady = np.eye(4) if self._twist is None else pose_of(self._twist * interval_s)
        apart = invert(steady) @ moved
        apart_rad = math.acos(min(max(apart.trace() / 2 - 1, -1), 1))
        return _Step(twist_of(moved) / interval_s, steady, math.hypot(*apart[:3, 3]), apart_rad)

    def _is_doubtful(self, step: _Step) -> bool:
        return step.is_impossible or (self._twist is not None and step.is_sudden)

    def _is_jump(self, step: _Step, sweep: PreparedSweep) -> bool:
        """The robot may really have swerved, which the clouds can tell."""
        if step.is_impossible or not self._is_doubtful(step) or not len(sweep.xyz):
            return step.is_impossible
        assert self._reference is not None
        reference, odom_from_lidar, _ = self._reference
        previous = replace(reference, odom_from_level=invert(self._refined_from_odom) @ reference.odom_from_level)
        steady = replace(sweep, odom_from_level=odom_from_lidar @ step.steady @ invert(sweep.level_from_lidar))
        return ScanMatcher([steady, previous]).support() > 1.3 * ScanMatcher([sweep, previous]).support() + 1

    def _has_moved(self, sweep: PreparedSweep, pose: Float64) -> bool:
        """Odometry that stands still is believed."""
        if self._reference is None or not len(sweep.xyz):
            return False
        return bool(abs(invert(self._reference.sweep.odom_from_level) @ pose - np.eye(4)).max() > _STILL)

    def _refine(self, sweep: PreparedSweep, index: Pillars, is_second: bool) -> Fit:
        """A few centimetres a sweep would set poles walking."""
        assert self._reference is not None
        previous, _, known = self._reference
        matcher = ScanMatcher([sweep, previous], _REFINING_PROBES, [index, known or index_of(previous)])
        fit = matcher.fit(np.eye(4), is_near=True)
        if is_second:  # No earlier speed shows a jump here, so the clouds must.
            other = matcher.fit(matcher.starts(_FIRST_JUMP_M, 1)[0], rival=fit)
            is_far = math.hypot(*(other.slide - fit.slide)[:2, 3]) > _SUDDEN_M
            if is_far and is_better(other._replace(support=other.support / 2), fit):
                return other
        return fit
