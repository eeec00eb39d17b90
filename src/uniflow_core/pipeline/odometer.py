"""The sensor's pose and twist as other programs want them: at the stamp, in an upright frame, with covariances."""

import numpy as np

from uniflow_core.common.arrays import Float64
from uniflow_core.common.types import Sweep
from uniflow_core.ego_motion.scan_matching import NOISE_SHARE
from uniflow_core.ego_motion.source import MIN_INTERVAL_S
from uniflow_core.io.results import Odometry
from uniflow_core.ops.se3 import adjoint, invert, pose_of, twist_of
from uniflow_core.pipeline.frontend import Prepared

# Standard deviations of one step's motion. They are nominal: only their growth where little holds the pose is measured.
_PROBE_M, _HEIGHT_M, _TURN_RAD = 0.1, 0.01, 0.001
_GIVEN_M = 0.02  # The odometry's own, which the default model was trained to bear.
_UNKNOWN_M, _UNKNOWN_TWIST = 1.0, 30.0  # Where nothing was measured: so wide that a filter ignores the value.
_ROTATION = (1, 1, 1, 0)  # Times a pose.


class Odometer:
    """Given poses are passed on, with the twist as scan matching refined it.

    Otherwise odom starts at the first sweep's base, or without one level at the LiDAR, and runs on through restarts.
    """

    def __init__(self) -> None:
        self._last: Odometry | None = None
        self._reference: tuple[int, Float64] | None = None
        """The stamp and the base's pose that the next twist is measured from."""
        self._odom_from_series = self._odom_from_base = np.eye(4)
        self._first: tuple[Float64, float] | None = None
        """The series' first pose and its delay, until a twist says where that was at the stamp."""

    def restart(self) -> None:
        """Say that the front end's next pose has nothing to do with its last."""
        self._reference = None

    def follow(self, prepared: Prepared, primary: Sweep, source: str) -> Odometry:
        """Take every step, skipped ones too, and return the primary LiDAR's motion. `source` is the ego motion's."""
        sweep, level_from_lidar = prepared.sweep, prepared.sweep.level_from_lidar
        series_from_lidar = sweep.odom_from_level @ level_from_lidar
        step = _step_covariance(prepared, source)
        base_from_lidar = level_from_lidar if primary.base_from_lidar is None else primary.base_from_lidar
        twist = np.zeros(6)
        twist_covariance = np.eye(6) * _UNKNOWN_TWIST**2
        mount = np.eye(4) if primary.base_from_lidar is None else primary.base_from_lidar
        reference = sweep.stamp_ns, series_from_lidar @ invert(mount)
        if self._reference is None:
            self._odom_from_series = self._odom_from_base @ base_from_lidar @ invert(series_from_lidar)
            self._reference = reference
            self._first = (series_from_lidar, prepared.delay_s)
        elif (interval_s := (sweep.stamp_ns - self._reference[0]) / 1e9) >= MIN_INTERVAL_S:
            # A world frame stays put. What is wanted of it is the twist that it would have if it were on the robot.
            before = self._reference[1] @ mount
            twist = twist_of(invert(before) @ series_from_lidar) / interval_s
            twist_covariance = _carried(step, invert(level_from_lidar)) / interval_s**2
            if self._first:
                pose, delay_s = self._first
                self._odom_from_series = self._odom_from_series @ pose @ invert(pose @ pose_of(twist * delay_s))
            self._reference = reference
            self._first = None
        elif self._last:
            twist, twist_covariance = self._last.twist, self._last.twist_covariance

        pose = self._odom_from_series @ series_from_lidar @ pose_of(twist * prepared.delay_s)
        if source == "tf" and primary.odom_from_lidar is not None:
            pose = primary.odom_from_lidar
        pose_covariance = _carried(step, pose @ invert(level_from_lidar) * _ROTATION)
        if self._last and source == "icp":
            pose_covariance += self._last.pose_covariance
        self._odom_from_base = pose @ invert(base_from_lidar)  # After a restart, another LiDAR may be the primary.
        self._last = Odometry(pose, twist, pose_covariance, twist_covariance)
        return self._last


def _step_covariance(prepared: Prepared, source: str) -> Float64:
    """Return that of the step's motion, in its level frame."""
    covariance = np.diag([_GIVEN_M, _GIVEN_M, _HEIGHT_M, *[_TURN_RAD] * 3]) ** 2
    most_m = _UNKNOWN_M if source == "icp" else _GIVEN_M
    if prepared.restart_cause or not len(prepared.sweep.xyz):
        covariance[:2, :2] = np.eye(2) * most_m**2
    if prepared.ego.support is not None:
        probes, axes = np.linalg.eigh(prepared.ego.support)
        variances_m2 = _PROBE_M**2 / np.maximum(probes - NOISE_SHARE * probes.max(), (_PROBE_M / most_m) ** 2)
        covariance[:2, :2] = axes * variances_m2 @ axes.T
    return covariance


def _carried(covariance: Float64, pose: Float64) -> Float64:
    carry = adjoint(pose)
    return np.asarray(carry @ covariance @ carry.T)
