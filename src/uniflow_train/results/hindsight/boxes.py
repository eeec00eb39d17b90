"""A track's boxes, each around all that was seen of it in the seconds before and after."""

from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Array, Float64
from uniflow_train.results.hindsight.track import Track

_MIN_SIZE_M = 0.2
_STEERS_M_S = 1.0
_WALKER_S, _VEHICLE_S = 0.3, 2.0  # How far to look. A walker changes shape, and company.
_QUANTILE = 0.75  # Of the sweeps, since a neighbour's points swell some.


class Boxes(NamedTuple):
    """One for each sweep of a life, in the chunk's frame."""

    centre_m: Array
    heading: Array
    """Of length 1, along the box's length."""
    size_m: Float64
    """(N, 3): length, width, and the top's height above the ground."""


def fit_boxes(track: Track) -> Boxes:
    """A box heads where its object goes, and keeps that heading while it waits."""
    way = track.velocity / track.turn * np.minimum(abs(track.velocity) / _STEERS_M_S, 1) ** 2
    way = track.running_mean(way, _WALKER_S, abs(way) + 1e-9)
    heading = np.exp(1j * np.angle(way))  # On the body.
    seen = np.flatnonzero(track.counts)
    points = track.points
    body_m = track.on_body(points.sweep, points.place_m)
    starts = np.searchsorted(points.sweep, seen)
    # Each sweep's extent is kept as the corners of its own box, which can be turned to another sweep's heading.
    own_m = body_m / heading[points.sweep]
    along_m, across_m = (
        [bound.reduceat(part, starts) for bound in (np.minimum, np.maximum)] for part in (own_m.real, own_m.imag)
    )
    corners_m = np.array([x + 1j * y for x in along_m for y in across_m]) * heading[seen]
    tops_m = np.maximum.reduceat(points.height_m, starts)

    span_s = _WALKER_S + (_VEHICLE_S - _WALKER_S) * track.vehicle_share
    centre_m = np.zeros(len(heading), complex)
    size_m = np.zeros((len(heading), 3))
    for sweep, time_s in enumerate(track.times_s):
        apart_s = abs(track.times_s[seen] - time_s)
        near = apart_s <= apart_s.min() + span_s
        turned_m = corners_m[:, near] / heading[sweep]
        reaches_m = np.array(
            [-turned_m.real.min(0), turned_m.real.max(0), -turned_m.imag.min(0), turned_m.imag.max(0), tops_m[near]]
        )
        typical_m = np.sort(reaches_m)[:, round(_QUANTILE * (near.sum() - 1))]
        back_m, front_m, right_m, left_m, top_m = np.maximum(typical_m, reaches_m[:, apart_s[near].argmin()])
        centre_m[sweep] = track.in_chunk(sweep, heading[sweep] * complex(front_m - back_m, left_m - right_m) / 2)
        size_m[sweep] = back_m + front_m, right_m + left_m, top_m
    return Boxes(centre_m, heading * track.turn, np.maximum(size_m, _MIN_SIZE_M))
