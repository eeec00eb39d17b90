"""A tracker's forecast for a training sample, made from its labels and spoilt as a real tracker's is."""

import math
from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Array, Float32, Float64
from uniflow_core.models.flow_model import NO_FORECAST, Forecast

_MOVING_M_S = 0.3
_TRACKED, _STOPPED = 0.85, 0.1  # The shares of the moving objects, and of the still ones, that have a track.
_MISLED = 0.05  # The share of tracks whose velocity is far out.
_CUT, _OVERLONG = 0.25, 0.25  # The shares of boxes that lack a part, and that reach past what is in view.
_GHOSTS = 2.0  # A sample's mean number of tracks on things that stand still.


class _Box(NamedTuple):
    """One row of a `Forecast`."""

    centre_m: Float64
    heading: float
    size_m: Float64
    velocity: Float64
    sigma_m_s: float


def imperfect_forecast(
    xyz: Float32, velocity: Float32, track_id: Array, interval_s: float, rng: np.random.Generator
) -> Forecast:
    """Take N points' x, y and height above the ground, their true (N, 2) velocities, and their objects, or 0."""
    boxes = []
    labelled = np.flatnonzero(track_id > 0)
    for track in np.unique(track_id[labelled]):
        rows = labelled[track_id[labelled] == track]
        true = np.nan_to_num(velocity[rows].mean(0, np.float64))
        if rng.random() < (_TRACKED if math.hypot(*true) >= _MOVING_M_S else _STOPPED):
            boxes.append(_track(xyz[rows], true, interval_s, rng))
    still = np.flatnonzero((np.hypot(*velocity.T) < _MOVING_M_S) & (xyz[:, 2] < 3))
    parked = still[track_id[still] > 0]
    for _ in range(rng.poisson(_GHOSTS) if len(still) else 0):
        seed = xyz[rng.choice(parked if len(parked) and rng.random() < 0.3 else still)]
        near = still[np.hypot(*(xyz[still, :2] - seed[:2]).T) < _log_uniform(0.4, 3, rng)]
        boxes.append(_ghost(xyz[near], rng))
    return Forecast(*map(np.array, zip(*boxes, strict=True))) if boxes else NO_FORECAST


def _track(xyz: Float32, true: Float64, interval_s: float, rng: np.random.Generator) -> _Box:
    speed = math.hypot(*true)
    sigma_m_s = _sigma(speed, rng)
    error = 0.8 * sigma_m_s * rng.standard_t(4, 2)
    if rng.random() < _MISLED:
        error = rng.normal(0, 0.5 + 0.5 * speed, 2)
    box = _around(xyz, true + error, sigma_m_s, rng)
    return box._replace(centre_m=box.centre_m + error * interval_s + rng.normal(0, 0.08, 2))


def _ghost(xyz: Float32, rng: np.random.Generator) -> _Box:
    """Half of them slide along their surface, where nothing contradicts them."""
    angle = rng.uniform(-math.pi, math.pi)
    direction = np.array([math.cos(angle), math.sin(angle)])
    if len(xyz) > 2 and rng.random() < 0.5:
        direction = np.linalg.eigh(np.cov(xyz[:, :2].T))[1][:, 1] * rng.choice((-1, 1))
    speed = _log_uniform(0.3, 20, rng)
    return _around(xyz, speed * direction, _sigma(speed, rng), rng)


def _around(xyz: Float32, velocity: Float64, sigma_m_s: float, rng: np.random.Generator) -> _Box:
    heading = math.atan2(velocity[1], velocity[0])
    axes = np.array([[math.cos(heading), math.sin(heading)], [-math.sin(heading), math.cos(heading)]])
    own = xyz[:, :2] @ axes.T
    low, high = own.min(0) - rng.uniform(-0.05, 0.2, 2), own.max(0) + rng.uniform(-0.05, 0.2, 2)
    for axis, reach_m in enumerate((3.0, 1.2)):
        draw = rng.random()
        length_m = max(high[axis] - low[axis], 0.1)
        grown_m = rng.uniform(0, min(reach_m, 2 * length_m)) * (draw > 1 - _OVERLONG)
        change_m = -rng.uniform(0, 0.5) * length_m if draw < _CUT / (1 + axis) else grown_m
        if rng.random() < 0.5:
            low[axis] -= change_m
        else:
            high[axis] += change_m
    size_m = np.append(np.maximum(high - low, 0.1), xyz[:, 2].max() + rng.uniform(-0.1, 0.4))
    return _Box((low + high) / 2 @ axes, heading, size_m, velocity, sigma_m_s)


def _sigma(speed: float, rng: np.random.Generator) -> float:
    return _log_uniform(0.08, 1.0, rng) * (1 + 0.05 * speed)


def _log_uniform(low: float, high: float, rng: np.random.Generator) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))
