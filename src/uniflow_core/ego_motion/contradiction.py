"""What to tell a user whose odometry the clouds contradict."""

import math

import numpy as np

from uniflow_core.common.arrays import Float64
from uniflow_core.common.diagnostics import Restart, RestartCause
from uniflow_core.ego_motion.scan_matching import distance_m

_HARMLESS_M = 0.07  # At the lever's end, in 0.1 s. Wheel odometry is often this far off.
_NOISE_M = 0.03  # Odometry that says that nothing moves is wrong by whatever exceeds this.
_FROZEN = 0.005  # No entry of a frozen odometry's step is further from the identity's.
_SIDEWAYS = math.radians(10)  # A robot that drifts in a bend is less far off its odometry's direction.


def jump(apart_m: float, apart_rad: float) -> RestartCause:
    """Describe a step that leaves the steady path."""
    return RestartCause(Restart.ODOMETRY_JUMPED, (apart_m, math.degrees(apart_rad)))


def contradiction(told: Float64, seen: Float64, interval_s: float, is_fixed: bool, is_corrected: bool) -> str:
    """Name the likely cause of two steps' difference and its remedy, unless it is too small to do harm."""
    is_frozen = abs(told - np.eye(4)).max() < _FROZEN
    if distance_m(told, seen) < (_NOISE_M if is_frozen else _HARMLESS_M) * max(interval_s / 0.1, 1):
        return ""
    effect = "so the clouds' motion is used" if is_corrected else "so still things move"
    shown = f"the clouds show the sensor moving at {_rates(seen, interval_s)}"
    if is_fixed:
        return f"{shown}, but it is taken to be fixed, {effect}: give odometry, or set ego_motion to icp"
    if is_frozen:
        return f"{shown}, but the odometry is frozen, {effect}: check its publisher"
    told_m, seen_m = complex(*told[:2, 3]), complex(*seen[:2, 3])
    angle = abs(np.angle(seen_m * told_m.conjugate()))
    is_as_fast = abs(abs(told_m) - abs(seen_m)) < 0.3 * abs(seen_m)
    if angle > _SIDEWAYS and is_as_fast and abs(told_m - seen_m) > distance_m(told, seen) / 2:
        cause = f"the clouds show the sensor moving {math.degrees(angle):.0f} degrees off the odometry's direction"
        return f"{cause}, {effect}: check the yaw of the LiDAR's mount in TF"
    cause = f"{shown}, but the odometry disagrees, at {_rates(told, interval_s)}"
    return f"{cause}, {effect}: check its scale and its stamps, and look for wheels that slip"


def _rates(step: Float64, interval_s: float) -> str:
    speed_m_s = math.hypot(*step[:2, 3]) / interval_s
    turn_deg_s = math.degrees(math.atan2(step[1, 0], step[0, 0])) / interval_s
    return f"{speed_m_s:.1f} m/s and {round(turn_deg_s)} degrees a second"
