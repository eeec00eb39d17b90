"""What is seen of a track round each sweep, as a box. `whole_tracks` gives these boxes their one size."""

from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Array, Float64
from uniflow_train.results.hindsight.track import Track

WAITS_M_S = 0.3
"""Slower than this, a track is taken to wait."""

_STEERS_M_S = 1.0  # Below this speed, a velocity says less and less of the heading.
_HEADING_S = 0.3
_WALKER_S, _VEHICLE_S = 0.3, 1.0  # How far to look. A walker changes shape and company, and any path drifts.
_QUANTILE = 0.75  # Of the sweeps, since a neighbour's points swell some.
_TRIMMED = 0.01  # Of a sweep's points, at either side and on top: mirrors, aerials and the range's noise.
_SHAPE_POINTS = 300  # Sweeps are joined until the shape has so many. More would only add the path's drift to its size.
_AXLE_M = 1.4  # From a car's middle to its rear axle, which is the part that goes where the car points.


class Boxes(NamedTuple):
    """One for each sweep of a life, in the chunk's frame."""

    centre_m: Array
    heading: Array
    """Of length 1, along the box's length."""
    size_m: Float64
    """(N, 3): length, width, and the top's height above the ground."""
    shape_m: Float64
    """(N, 3): the same from as few sweeps as will do. It is sharper, but less of the object may be in it."""


def fit_boxes(track: Track, earlier_heading: complex = 0) -> Boxes:
    """`earlier_heading` is the one that the chunk before left it with, if any."""
    heading = _heading(track, earlier_heading)
    seen = np.flatnonzero(track.counts)
    corners_m, tops_m = _extents(track, heading, seen)

    span_s = _WALKER_S + (_VEHICLE_S - _WALKER_S) * track.vehicle_share
    middle_m = np.zeros(len(heading), complex)
    size_m = np.zeros((len(heading), 3))
    shape_m = np.zeros((len(heading), 3))
    for sweep, time_s in enumerate(track.times_s):
        apart_s = abs(track.times_s[seen] - time_s)
        near = np.argsort(apart_s)[: np.count_nonzero(apart_s <= apart_s.min() + span_s)]
        turned_m = corners_m[:, near] / heading[sweep]
        reaches_m = np.array(
            [-turned_m.real.min(0), turned_m.real.max(0), -turned_m.imag.min(0), turned_m.imag.max(0), tops_m[near]]
        )
        middle_m[sweep], size_m[sweep] = _box(reaches_m)
        enough = np.searchsorted(np.cumsum(track.counts[seen[near]]), _SHAPE_POINTS) + 1
        shape_m[sweep] = _box(reaches_m[:, :enough])[1]
    return Boxes(track.in_chunk(np.arange(len(heading)), heading * middle_m), heading * track.turn, size_m, shape_m)


def headings_of(objects: Array) -> Array:
    """Return the way that each level record of `OBJECT` points, as x + iy of length 1."""
    return np.asarray(np.exp(2j * np.arctan2(objects["qz"], objects["qw"])))


def _heading(track: Track, earlier: complex) -> Array:
    """Return it on the body. A box heads where its object goes, and keeps that heading while it waits."""
    speed = abs(track.velocity)
    slip_rad = np.arctan(_AXLE_M * track.yaw_rate / np.maximum(speed, _STEERS_M_S))
    way = track.velocity / track.turn * np.exp(-1j * slip_rad) * np.minimum(speed / _STEERS_M_S, 1) ** 2
    if (speed >= WAITS_M_S).any():
        way = track.running_mean(way, _HEADING_S, abs(way) * (speed >= WAITS_M_S))
    else:
        way = np.full(len(way), earlier or track.path_m[-1] - track.path_m[0])
    return np.asarray(np.exp(1j * np.angle(way)))


def _box(reaches_m: Float64) -> tuple[complex, Float64]:
    """Return the middle and the size, from how far some sweeps reach to each of five sides."""
    back_m, front_m, right_m, left_m, top_m = np.sort(reaches_m)[:, round(_QUANTILE * (reaches_m.shape[1] - 1))]
    return complex(front_m - back_m, left_m - right_m) / 2, np.array([back_m + front_m, right_m + left_m, top_m])


def _extents(track: Track, heading: Array, seen: Array) -> tuple[Array, Float64]:
    """Return the (4, N) corners on the body of each sweep's own box, which suit any other heading too, and its top."""
    points = track.points
    own_m = track.on_body(points.sweep, points.place_m) / heading[points.sweep]
    counts = track.counts[seen]
    starts = np.cumsum(counts) - counts

    def bounds(values: Array, trimmed: float) -> list[Array]:
        ordered = values[np.lexsort((values, points.sweep))]
        skipped = (trimmed * counts).astype(int)
        return [ordered[starts + skipped], ordered[starts + counts - 1 - skipped]]

    corners_m = np.array([x + 1j * y for x in bounds(own_m.real, 0) for y in bounds(own_m.imag, _TRIMMED)])
    return corners_m * heading[seen], bounds(points.height_m, _TRIMMED)[1]
