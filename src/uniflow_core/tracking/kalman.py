"""The tracks' motion: a Kalman filter on position, velocity and an acceleration that fades."""

import math

import numpy as np

from uniflow_core.common.arrays import Array, Float64
from uniflow_core.tracking.detections import Detections
from uniflow_core.tracking.tracks import ACCELERATION, POSITION, VELOCITY, Tracks, lengths

MEAN_S = 0.25
"""Over which a track's unfiltered values are averaged: a few sweeps, which lag little behind a turn."""

# How things move. A vehicle's acceleration lasts. A walker's speed swings with each step, which is no trend to follow.
_VEHICLE_M_S2 = 4.0  # Firm braking.
_MANOEUVRE_S = 1.5  # How long an acceleration lasts.
_WALKER_M = 1.0  # What is a metre larger than this is a vehicle,
_WALKER_M_S = 2.0  # and so is what is a metre a second faster than this.
_WANDER_M2_S3 = 0.1  # Of the velocity, besides the acceleration. It lets the filter follow a walker.

# How well they are measured.
_FLOOR_M = 0.004  # A shift's error at full confidence, so that no measurement has infinite weight.
_DOUBT_SHARE = 0.3  # Of the shift, which is added to its error at no confidence.
_LAG = 0.75  # The age of a measured velocity, in intervals. It is over a half, as older sweeps are matched too.
_SURPRISE = 2.0  # Standard deviations, beyond which either the track or the measurement must be wrong.


def start(tracks: Tracks, found: Detections, interval_s: float) -> None:
    """Give new tracks their first detections' motion."""
    tracks["state"][:, POSITION], tracks["state"][:, VELOCITY] = found.centroid_m, found.velocity
    tracks["noise_m_s"], tracks["yaw_rate"], tracks["climb"] = noise_m_s(found, interval_s), found.yaw_rate, found.climb
    deviations = (_centroid_noise_m(found), tracks["noise_m_s"], _typical_acceleration(tracks))
    for row, deviation in enumerate(deviations):
        tracks["covariance"][:, row, row] = deviation**2


def predict(tracks: Tracks, elapsed_s: float, now_from_then: Float64) -> None:
    """Move the tracks, and their boxes, on in time and into a new sweep's frame."""
    fade = math.exp(-elapsed_s / _MANOEUVRE_S)
    before_m = tracks["state"][:, POSITION].copy()
    step = np.array([[1, elapsed_s, elapsed_s**2 / 2], [0, 1, elapsed_s], [0, 0, fade]])
    kick = np.array([elapsed_s**2 / 6, elapsed_s / 2, 1])
    push = (1 - fade**2) * _typical_acceleration(tracks) ** 2
    tracks["covariance"] = step @ tracks["covariance"] @ step.T + push[:, None, None] * np.outer(kick, kick)
    tracks["covariance"][:, VELOCITY, VELOCITY] += _WANDER_M2_S3 * elapsed_s
    state = step @ tracks["state"]

    yaw = math.atan2(now_from_then[1, 0], now_from_then[0, 0])
    turn = np.array([[math.cos(yaw), math.sin(yaw)], [-math.sin(yaw), math.cos(yaw)]])
    shift_m = now_from_then[:2, 3]
    tracks["centre_m"] = (tracks["centre_m"] + state[:, POSITION] - before_m) @ turn + shift_m
    tracks["origin_m"] = tracks["origin_m"] @ turn + shift_m
    tracks["heading"] += yaw + tracks["yaw_rate"] * elapsed_s
    tracks["state"] = state @ turn
    tracks["state"][:, POSITION] += shift_m


def update(tracks: Tracks, found: Detections, noise: Float64, interval_s: float) -> None:
    """Take one detection for each track, with the standard deviation of its velocity."""
    reads = np.array([0, 1, -_LAG * interval_s])
    # A confident surprise is a manoeuvre. A doubtful one is a bad match.
    expected = tracks["covariance"] @ reads @ reads + noise**2
    excess = np.maximum((lengths(found.velocity - reads @ tracks["state"]) / _SURPRISE) ** 2 - expected, 0)
    blame = found.confidence**4
    tracks["covariance"][:, VELOCITY, VELOCITY] += blame * excess
    _measure(tracks, reads, found.velocity, noise**2 + (1 - blame) * excess)

    # The centroid's path is the long baseline that slow and sparse things need. If it leaps, the view has changed.
    leap_m = lengths(found.centroid_m - tracks["state"][:, POSITION])
    noise_m = _centroid_noise_m(found)
    change = np.log(found.points / tracks["points"])
    slip_m2 = np.maximum(leap_m**2 - (_SURPRISE * noise_m) ** 2, 0) + (found.radius_m * change) ** 2
    tracks["covariance"][:, POSITION, POSITION] += slip_m2
    _measure(tracks, np.array([1.0, 0, 0]), found.centroid_m, noise_m**2)

    tracks["noise_m_s"] = noise
    share = interval_s / (interval_s + np.minimum(tracks["age_s"], MEAN_S))
    tracks["yaw_rate"] += share * (found.yaw_rate - tracks["yaw_rate"])
    tracks["climb"] += share * (found.climb - tracks["climb"])


def velocity(tracks: Tracks, interval_s: float) -> Float64:
    """Return the (K, 2) mean velocities over the last interval."""
    return np.asarray(tracks["state"][:, VELOCITY] - interval_s / 2 * tracks["state"][:, ACCELERATION])


def sigma_m_s(tracks: Tracks) -> Float64:
    """Return the standard deviation of each component of the velocities.

    The next measurements repeat the last one's error, so no filter removes it.
    """
    return np.sqrt(tracks["covariance"][:, VELOCITY, VELOCITY] + tracks["noise_m_s"] ** 2)


def noise_m_s(found: Detections, interval_s: float) -> Float64:
    """Return the standard deviation of each component of some detections' velocities."""
    return _FLOOR_M / interval_s + _DOUBT_SHARE * (1 - found.confidence) * np.maximum(lengths(found.velocity), 0.7)


def _centroid_noise_m(found: Detections) -> Float64:
    return np.asarray((found.radius_m + 0.15) / np.sqrt(found.points))


def _typical_acceleration(tracks: Tracks) -> Float64:
    larger_m = tracks["size_m"][:, :2].max(1) - _WALKER_M
    faster_m_s = lengths(tracks["state"][:, VELOCITY]) - _WALKER_M_S
    return np.interp(np.maximum(larger_m, faster_m_s), (0, 1), (0, _VEHICLE_M_S2))


def _measure(tracks: Tracks, reads: Float64, values: Float64, variance: Array) -> None:
    """Update the tracks with (K, 2) values of one linear function of the state."""
    spread = tracks["covariance"] @ reads
    gain = spread / (spread @ reads + variance)[:, None]
    tracks["state"] += gain[:, :, None] * (values - reads @ tracks["state"])[:, None, :]
    tracks["covariance"] -= gain[:, :, None] * spread[:, None, :]
