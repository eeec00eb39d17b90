"""What kind of thing an object is, from its size and its speed."""

import numpy as np

from uniflow_core.common.arrays import Float64
from uniflow_core.common.jit import serial
from uniflow_core.common.types import PointClass
from uniflow_core.tracking.detections import Detections
from uniflow_core.tracking.tracks import VELOCITY, Track, Tracks, set_xy, xy_of

TYPICAL_SIZE_M: Float64 = np.array(
    [(0.2, 0.2, 0.2), (4.4, 1.8, 1.5), (7.0, 2.4, 2.9), (0.5, 0.5, 1.7), (1.8, 0.7, 1.7)]
)
"""Length, width and height, by `PointClass`."""

AIRBORNE_M = 3.0  # Even behind a van, a lorry shows something lower than this.
_KNEE_HIGH_M = 0.85  # A child who walks alone is taller, and a dog is not.
RUNS_M_S = 3.5  # Hardly anyone on foot is faster, and hardly any rider is always slower.
_WALKS_M_S = 2.0  # Something short and wide that is never faster is people abreast, and not the back of a car.
_WALKER_LENGTH_M = 1.5  # A stride, or a person with a pram.
RIDER_M = (2.6, 1.2)  # The length and width of a large motorcycle.
_CAR_M = (6.5, 2.75)  # The length and height of a large van.
_VOTES_KEPT = 0.98  # From one sighting to the next, so that a wrong class does not last for ever.


@serial
def classify(size_m: Float64, top_speed_m_s: float, bottom_m: float) -> int:
    """Return an object's `PointClass`.

    `size_m` is the length and width that were seen, and the top's height above the ground. That is NaN for a planar
    scanner. `bottom_m` is the height of the lowest point.
    """
    length_m, width_m, top_m = size_m[0], size_m[1], size_m[2]
    is_small = length_m < RIDER_M[0] and width_m < RIDER_M[1]
    if is_small and (bottom_m > AIRBORNE_M or top_m < _KNEE_HIGH_M):
        return PointClass.BACKGROUND.value
    if length_m < _WALKER_LENGTH_M and top_speed_m_s < (RUNS_M_S if is_small else _WALKS_M_S):
        return PointClass.PEDESTRIAN.value
    if is_small:
        return PointClass.VRU.value
    return PointClass.OTHER_VEHICLE.value if length_m > _CAR_M[0] or top_m > _CAR_M[1] else PointClass.CAR.value


@serial
def is_vehicle(track: Track) -> bool:
    """Say whether a track is a car or another vehicle."""
    return bool(PointClass.CAR.value <= track["class"] <= PointClass.OTHER_VEHICLE.value)


@serial
def vote(tracks: Tracks, found: Detections, is_planar: bool) -> None:
    """Let a sighting vote on each track's class. A good view outvotes many poor ones, so the class stays steady."""
    for k, track in enumerate(tracks):
        if not found.points[k]:
            continue
        size_m, votes = track["size_m"].copy(), track["votes"]
        if size_m[0] < RIDER_M[0]:  # A vehicle's size is the most that was seen, but limbs and company come and go.
            set_xy(size_m, xy_of(track["mean_size_m"]))
        if is_planar:
            size_m[2] = np.nan
        seen = classify(size_m, abs(xy_of(track["state"][VELOCITY])), track["bottom_m"])
        for kind in range(len(votes)):
            votes[kind] = _VOTES_KEPT * votes[kind] + found.points[k] * (kind == seen)
        track["class"] = votes.argmax()
