"""The tracks' motion: a Kalman filter on position, velocity and an acceleration that fades."""

import math

import numpy as np

from uniflow_core.common.arrays import Float64
from uniflow_core.common.jit import serial
from uniflow_core.tracking.detections import Detections
from uniflow_core.tracking.tracks import ACCELERATION, POSITION, VELOCITY, Track, Tracks, direction, set_xy, xy_of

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


@serial
def start(track: Track, found: Detections, k: int, noise: float) -> None:
    """Give a new track the place and motion of detection k, with the standard deviation of its velocity."""
    state, covariance = track["state"], track["covariance"]
    centroid_m = xy_of(found.centroid_m[k])
    set_xy(state[POSITION], centroid_m)
    set_xy(track["centre_m"], centroid_m)
    set_xy(track["origin_m"], centroid_m)
    set_xy(state[VELOCITY], xy_of(found.velocity[k]))
    track["points"] = found.points[k]
    track["noise_m_s"] = noise
    track["yaw_rate"] = found.yaw_rate[k]
    track["climb"] = found.climb[k]
    covariance[POSITION, POSITION] = _centroid_noise_m(found, k) ** 2
    covariance[VELOCITY, VELOCITY] = noise**2
    covariance[ACCELERATION, ACCELERATION] = _typical_acceleration(track) ** 2


@serial
def predict(tracks: Tracks, elapsed_s: float, now_from_then: Float64) -> None:
    """Move the tracks, and their boxes, on in time and into a new sweep's frame."""
    fade = math.exp(-elapsed_s / _MANOEUVRE_S)
    kick = (elapsed_s**2 / 6, elapsed_s / 2, 1.0)
    yaw = math.atan2(now_from_then[1, 0], now_from_then[0, 0])
    turn, shift_m = direction(yaw), complex(now_from_then[0, 3], now_from_then[1, 3])
    for track in tracks:
        track["age_s"] += elapsed_s
        track["unseen_s"] += elapsed_s
        track["waited_s"] += elapsed_s
        state, covariance = track["state"], track["covariance"]
        push = (1 - fade**2) * _typical_acceleration(track) ** 2
        _advance(covariance, elapsed_s, fade)
        _advance(covariance.T, elapsed_s, fade)
        for a in range(3):
            for b in range(3):
                covariance[a, b] += push * kick[a] * kick[b]
        covariance[VELOCITY, VELOCITY] += _WANDER_M2_S3 * elapsed_s
        off_centre_m = xy_of(track["centre_m"]) - xy_of(state[POSITION])
        _advance(state, elapsed_s, fade)

        set_xy(track["centre_m"], (xy_of(state[POSITION]) + off_centre_m) * turn + shift_m)
        set_xy(track["origin_m"], xy_of(track["origin_m"]) * turn + shift_m)
        track["heading"] += yaw + track["yaw_rate"] * elapsed_s
        for row in range(3):
            set_xy(state[row], xy_of(state[row]) * turn + shift_m * (row == POSITION))


@serial
def update(track: Track, found: Detections, k: int, noise: float, interval_s: float) -> None:
    """Take detection k, with the standard deviation of its velocity."""
    reads = (0.0, 1.0, -_LAG * interval_s)
    covariance, measured, centroid_m = track["covariance"], xy_of(found.velocity[k]), xy_of(found.centroid_m[k])
    # A confident surprise is a manoeuvre. A doubtful one is a bad match.
    expected, variance, _ = _expect(track, reads)
    excess = max((abs(measured - expected) / _SURPRISE) ** 2 - variance - noise**2, 0)
    blame = found.confidence[k] ** 4
    covariance[VELOCITY, VELOCITY] += blame * excess
    _measure(track, reads, measured, noise**2 + (1 - blame) * excess)

    # The centroid's path is the long baseline that slow and sparse things need. If it leaps, the view has changed.
    leap_m = abs(centroid_m - xy_of(track["state"][POSITION]))
    noise_m = _centroid_noise_m(found, k)
    change_m = found.radius_m[k] * math.log(found.points[k] / track["points"])
    covariance[POSITION, POSITION] += max(leap_m**2 - (_SURPRISE * noise_m) ** 2, 0) + change_m**2
    _measure(track, (1.0, 0.0, 0.0), centroid_m, noise_m**2)

    track["noise_m_s"] = noise
    track["points"] = math.sqrt(track["points"] * found.points[k])
    share = interval_s / (interval_s + min(track["age_s"], MEAN_S))
    track["yaw_rate"] += share * (found.yaw_rate[k] - track["yaw_rate"])
    track["climb"] += share * (found.climb[k] - track["climb"])


@serial
def velocity(track: Track, interval_s: float) -> complex:
    """Return the mean velocity over the last interval."""
    return xy_of(track["state"][VELOCITY]) - interval_s / 2 * xy_of(track["state"][ACCELERATION])


@serial
def sigma_m_s(track: Track) -> float:
    """Return the standard deviation of each component of the velocity.

    The next measurements repeat the last one's error, so no filter removes it.
    """
    return math.sqrt(track["covariance"][VELOCITY, VELOCITY] + track["noise_m_s"] ** 2)


@serial
def noise_m_s(found: Detections, interval_s: float) -> Float64:
    """Return the standard deviation of each component of some detections' velocities."""
    noise = np.empty(len(found.points))
    for k in range(len(noise)):
        speed_m_s = max(abs(xy_of(found.velocity[k])), 0.7)
        noise[k] = _FLOOR_M / interval_s + _DOUBT_SHARE * (1 - found.confidence[k]) * speed_m_s
    return noise


@serial
def _centroid_noise_m(found: Detections, k: int) -> float:
    return float((found.radius_m[k] + 0.15) / math.sqrt(found.points[k]))


@serial
def _typical_acceleration(track: Track) -> float:
    larger_m = max(track["size_m"][0], track["size_m"][1]) - _WALKER_M
    faster_m_s = abs(xy_of(track["state"][VELOCITY])) - _WALKER_M_S
    return float(_VEHICLE_M_S2 * min(max(larger_m, faster_m_s, 0.0), 1.0))


@serial
def _advance(rows: Float64, elapsed_s: float, fade: float) -> None:
    """Multiply three rows by the state's transition matrix."""
    for column in range(rows.shape[1]):
        rows[POSITION, column] += elapsed_s * (rows[VELOCITY, column] + elapsed_s / 2 * rows[ACCELERATION, column])
        rows[VELOCITY, column] += elapsed_s * rows[ACCELERATION, column]
        rows[ACCELERATION, column] *= fade


@serial
def _expect(track: Track, reads: tuple[float, float, float]) -> tuple[complex, float, Float64]:
    """Return a linear function of the state, its variance, and its covariance with the state."""
    value, variance, spread = 0j, 0.0, np.zeros(3)
    for a in range(3):
        for b in range(3):
            spread[a] += track["covariance"][a, b] * reads[b]
        value += reads[a] * xy_of(track["state"][a])
        variance += reads[a] * spread[a]
    return value, variance, spread


@serial
def _measure(track: Track, reads: tuple[float, float, float], value: complex, noise_variance: float) -> None:
    """Update a track with the value of one linear function of the state."""
    expected, variance, spread = _expect(track, reads)
    for a in range(3):
        gain = spread[a] / (variance + noise_variance)
        set_xy(track["state"][a], xy_of(track["state"][a]) + gain * (value - expected))
        for b in range(3):
            track["covariance"][a, b] -= gain * spread[b]
