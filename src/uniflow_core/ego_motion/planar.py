"""Ego motion of planar scanners. A scan has few points, so it is matched with older key scans besides the last."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from uniflow_core.common.arrays import Float64
from uniflow_core.ego_motion.known_movers import KnownMovers
from uniflow_core.ego_motion.line_matching import FREE, NO_SLIDE, LineFit, LineMatcher
from uniflow_core.ego_motion.scan_matching import NOISE_SHARE, Fit, slide_of
from uniflow_core.ego_motion.source import EgoMotion, Prediction, is_lost, is_reference
from uniflow_core.ops.se3 import invert, pose_of, twist_of
from uniflow_core.preprocess.deskew import ScanMotion
from uniflow_core.preprocess.planar import turn_and_shift
from uniflow_core.preprocess.prepared import PreparedSweep

_KEYS = 2  # Each costs as much time as the last scan does.
_KEY_M, _KEY_RAD, _KEY_S = 0.4, 0.25, 2.0  # A new key scan is taken after so much motion or time.
_LEVER_M = 3.0  # The range at which a turn is measured as a distance: a room's.
_STANDING_M = 0.015  # At the lever's end. Less is scan matching's noise.
_ODOMETRY_SHARE, _ODOMETRY_M = 0.2, 0.002  # Odometry errs in a step by this share of it, plus this.
_STEADY_M_S = 0.5  # By how much a robot's speed may differ from the one that was last measured.
_GOOD_SHARE, _POOR_SHARE = 0.75, 0.5  # Of the probes. If fewer fit, a free fit is tried, and then other starts.
# In metres and radians: where a knock may have put the robot, in steps that a fit can bridge.
_OTHER_STARTS = np.array([[0, 0, 0.15], [0, 0, -0.15], [0, 0, 0.3], [0, 0, -0.3], [0.4, 0, 0], [-0.4, 0, 0]])
_NO_HOLDS = np.empty((0, 3), np.float32)


class KeyScans:
    """Follows one series of planar sweeps."""

    def __init__(self) -> None:
        self._keys: list[PreparedSweep] = []
        """Newest first."""

    def matcher(self, sweep: PreparedSweep, last: PreparedSweep, movers: KnownMovers) -> LineMatcher:
        """Take a sweep at its predicted pose, and the last one as it was finally prepared and placed."""
        self._keys = older = [key for key in self._keys if key.stamp_ns < last.stamp_ns]
        if not older or _is_far(last, older[0]):
            self._keys = [last, *older[:_KEYS]]
        return LineMatcher(sweep, [last, *older[:_KEYS]], movers)

    def has_stood(self, last: PreparedSweep) -> bool:
        """Say whether the last sweep lies where the newest key scan before it does, or is the first."""
        key = next((key for key in self._keys if key.stamp_ns < last.stamp_ns), last)
        return _distance_m(*turn_and_shift(key, last)) < _STANDING_M

    def refine(
        self,
        sweep: PreparedSweep,
        last: PreparedSweep,
        movers: KnownMovers,
        steady: Sequence[Float64],
        is_doubted: bool,
    ) -> Fit:
        """Correct the odometry within its usual errors, and by more only if the scans clearly contradict it.

        `steady` are other slides that are worth a try. Odometry that `is_doubted` has just been wrong.
        """
        matcher = self.matcher(sweep, last, movers)
        step_m = _distance_m(*turn_and_shift(last, sweep))
        sigmas = (_ODOMETRY_SHARE * step_m + _ODOMETRY_M) / np.array([1, 1, _LEVER_M])
        fit = matcher.fit(NO_SLIDE, sigmas, is_near=True)
        if (abs(fit.slide) > 3 * sigmas).any():  # A few probes on something that keeps pace outweigh the prior.
            fit = matcher.judge(NO_SLIDE)
        if is_doubted or matcher.share(fit) < _GOOD_SHARE:
            free = _best(matcher, [NO_SLIDE, *map(_vector, steady)], FREE)
            if matcher.refutes(free, fit) or (is_doubted and free.score > fit.score + 1):
                fit = free
        return Fit(slide_of(*fit.slide), fit.support, _NO_HOLDS)


class PlanarIcpSource:
    """Ego motion from the scans alone. See `EgoMotionSource`."""

    name = "icp"
    is_moving = True
    uses_mean_time = True  # As for `IcpSource`.

    def __init__(self) -> None:
        self._keys = KeyScans()
        self._last: PreparedSweep | None = None
        self._motion: ScanMotion | None = None

    def predict(self, measured: Float64 | None, interval_s: float | None) -> Prediction:
        """Keep up the last speed."""
        pose = _lidar_pose(self._last) if self._last else np.eye(4)
        if self._motion is None or interval_s is None:
            return Prediction(pose, None)
        return Prediction(pose @ pose_of(self._motion.twist * interval_s), self._motion)

    def correct(self, sweep: PreparedSweep, interval_s: float | None, movers: KnownMovers) -> EgoMotion:
        """A scanner that stood, or has just started, is taken to stand until the scene clearly contradicts that."""
        last = self._last
        if not is_reference(sweep, interval_s):
            return EgoMotion(sweep.odom_from_level, self._motion)
        if last is None or interval_s is None:
            self._last = sweep
            return EgoMotion(sweep.odom_from_level, None)
        matcher = self._keys.matcher(sweep, last, movers)
        standing = _vector(invert(sweep.odom_from_level) @ last.odom_from_level)
        has_stood = self._keys.has_stood(last)
        sigmas = FREE if has_stood else _STEADY_M_S * interval_s * np.array([1, 1, 2])
        fit = matcher.fit(NO_SLIDE, sigmas, is_near=not has_stood)
        if matcher.share(fit) < _GOOD_SHARE:
            fit = max(fit, _best(matcher, [NO_SLIDE, standing], sigmas), key=lambda each: each.score)
        if has_stood and not matcher.refutes(fit, fixed := matcher.judge(standing)):
            fit = fixed
        self._last = placed = replace(sweep, odom_from_level=sweep.odom_from_level @ slide_of(*fit.slide))
        self._motion = ScanMotion(twist_of(invert(_lidar_pose(last)) @ _lidar_pose(placed)) / interval_s, np.zeros(6))
        return EgoMotion(placed.odom_from_level, self._motion, fit.support, is_lost(fit.support, NOISE_SHARE / 4))

    def amend(self, sweep: PreparedSweep) -> None:
        self._last = sweep

    def rewind(self, previous: PreparedSweep) -> None:
        """The speed is kept, as a prediction."""
        self._last = previous


def _best(matcher: LineMatcher, starts: Sequence[Float64], sigmas: Float64) -> LineFit:
    """Fit from some starts, and if the scan then fits poorly, from around them too."""
    best = max((matcher.fit(start, sigmas) for start in starts), key=lambda fit: fit.score)
    for start in _OTHER_STARTS:
        if matcher.share(best) < _POOR_SHARE and matcher.refutes(other := matcher.fit(start, FREE), best):
            best = other
    return best


def _is_far(sweep: PreparedSweep, key: PreparedSweep) -> bool:
    turn, shift_m = turn_and_shift(key, sweep)
    return abs(shift_m) > _KEY_M or abs(turn - 1) > _KEY_RAD or sweep.stamp_ns - key.stamp_ns > 1e9 * _KEY_S


def _distance_m(turn: complex, shift_m: complex) -> float:
    return abs(shift_m) + _LEVER_M * abs(turn - 1)


def _vector(slide: Float64) -> Float64:
    return np.array([slide[0, 3], slide[1, 3], math.atan2(slide[1, 0], slide[0, 0])])


def _lidar_pose(sweep: PreparedSweep) -> Float64:
    return sweep.odom_from_level @ sweep.level_from_lidar
