"""What is kept of each track. Places are in the level frame of the last sweep, so the odometry's origin is nothing."""

import math
from typing import Any

import numpy as np

from uniflow_core.common.arrays import Array
from uniflow_core.common.jit import serial
from uniflow_core.common.types import PointClass

POSITION, VELOCITY, ACCELERATION = range(3)
CUES = 18
SIZES_KEPT = 3
"""A size must be seen so many times to last, so that a neighbour's points do not swell a box for good."""

TRACK = np.dtype(
    [
        ("id", np.uint32),  # 0 until it is first listed.
        ("state", np.float64, (3, 2)),  # Of its points' centroid: position, velocity and acceleration, in x and y.
        ("covariance", np.float64, (3, 3)),  # Of those three, the same along any axis.
        ("noise_m_s", np.float64),  # The standard deviation of the last measured velocity.
        ("yaw_rate", np.float64),
        ("climb", np.float64),  # Metres up for each metre along.
        ("centre_m", np.float64, 2),  # Of the box round what has been seen of it.
        ("heading", np.float64),
        ("size_m", np.float64, 3),  # Length, width, and the top's height above the ground.
        ("largest_m", np.float64, (3, SIZES_KEPT)),  # The largest of each that were seen, descending.
        ("mean_size_m", np.float64, 2),  # The mean length and width of late, which is a walker's size.
        ("bottom_m", np.float64),  # The least height above the ground at which it was seen.
        ("class", np.uint8),
        ("votes", np.float64, len(PointClass)),
        ("top_speed_m_s", np.float64),
        ("moves", np.float64),  # The probability that its points move,
        ("existence", np.float64),  # and that it is also the only track on their object.
        ("best_existence", np.float64),  # The highest that it has been.
        ("cues", np.float64, CUES),  # The means of what its sightings said about that.
        ("sightings", np.int64),
        ("points", np.float64),  # How many it typically has, after downsampling.
        ("age_s", np.float64),
        ("unseen_s", np.float64),
        ("waited_s", np.float64),  # Since it last moved.
        ("seen_s", np.float64),
        ("origin_m", np.float64, 2),  # Where its centroid started.
        ("travel_m", np.float64),  # The furthest that it has been from there.
        ("claimed_m", np.float64),  # How far its measured velocities say that it has gone.
        ("apart_s", np.float64),  # How long it was seen as an object of its own, less how long as part of another.
    ],
    align=True,
)

Tracks = Array
"""(K,) of TRACK, oldest first."""
Track = Any
"""One of those, in compiled code."""


def lengths(vectors: Array) -> Array:
    """Return the length of each vector along the last axis."""
    return np.asarray(np.hypot(vectors[..., 0], vectors[..., 1]))


@serial
def xy_of(vector: Array) -> complex:
    """Return a vector's x and y as a complex number, which is how compiled code takes places in the plane."""
    return complex(vector[0], vector[1])


@serial
def set_xy(vector: Array, value: complex) -> None:
    """Undo `xy_of`."""
    vector[0], vector[1] = value.real, value.imag


@serial
def direction(angle: float) -> complex:
    """Return the factor that turns a place by an angle."""
    return complex(math.cos(angle), math.sin(angle))
