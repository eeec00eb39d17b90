"""What a sweep knows of a place: its rays passed through it, ended at it, or never reached it.

A mover stands where earlier rays passed through, and rays now pass through where it was. A place that was merely
hidden proves nothing. The points are binned by direction, so no scan pattern is assumed.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Array, Float32, Float64, Int32
from uniflow_core.common.jit import inline, plain, serial, single, unsigned
from uniflow_core.ops.se3 import invert
from uniflow_core.preprocess.ground import GROUND_MARGIN_M, GroundSurface, surface_z

# Pixels are 0.22 to 0.45 degrees wide, and 0.45 high at the horizon. They reach 59 degrees up and down.
# The shipped network was trained on such images.
_COLUMNS, _ROWS = 1024, 160
_ROWS_PER_SLOPE = 128
_SKEW = 16  # Spare pixels after a row. Without them, all of a column's pixels would contend for one set of the cache.
_BEAM_GAP_ROWS = 9  # Beams further apart than this, 4 degrees, say nothing of what lies between them.
_MAX_CM = 65000  # Ranges are held in 16 bits.
_ALL_BITS = 0xFFFF
_NEAREST, _FURTHEST = range(2)
_THROUGH, _HIDDEN, _MOST_THROUGH, _UNOCCUPIED = range(4)
_NOISE_M, _CLEAR_M = 0.04, 0.3  # A ray must end beyond a place by the first to count, and by both to count fully.

_ROOF_HEIGHT_M = 1.8  # Where the sensor is taken to be, if it cannot be at the cloud's origin.
_GRAZING = math.tan(math.radians(3))  # Rays flatter than this cannot make half of the ground's returns.
_GROUND_STRIDE = 37  # A sample of the points is enough. A prime stride meets every beam.


class RangeImage(NamedTuple):
    """One LiDAR's returns by direction."""

    viewpoint_m: Float64
    """(3,) in the sweep's level frame."""
    range_cm: Array
    """(rows, columns, 2): the nearest and the furthest of the returns around each direction; 0 without any."""
    first_row: int
    """The rows under this one, and those over the last, have no returns and are left out."""


class Visibility(NamedTuple):
    """A window's range images, to be asked about places."""

    range_cm: Array
    """(rows, columns, 2): the V images, one after another."""
    rows: Int32
    """(V, 3): each one's first row, the one after its last, and where it starts in `range_cm`."""
    view_from_newest: Float32
    """(V, 3, 4)."""
    starts: Int32
    """Where each sweep's images begin, newest first, and where the last one's end."""
    ground_m: Float32
    """The newest sweep's `GroundSurface.nodes_m`."""


BLIND = Visibility(
    np.empty((0, _COLUMNS, 2), np.uint16),
    np.empty((0, 3), np.int32),
    np.empty((0, 3, 4), np.float32),
    np.empty(0, np.int32),
    np.empty((0, 0), np.float32),
)
"""For a model that does not ask."""


def range_image(xyz: Float32, origin_m: Float64, ground: GroundSurface) -> RangeImage:
    """Bin one LiDAR's (N, 3) level points, NaN where missing, as they were seen from its frame's origin."""
    viewpoint_m = _viewpoint(xyz, origin_m, ground)
    pixels, ranges_cm = _project(xyz.ravel(), _view(np.eye(4), viewpoint_m), 0.0)
    binned, first_row = _bin(pixels, ranges_cm)
    return RangeImage(viewpoint_m, _enclose(binned).reshape(-1, _COLUMNS, 2), first_row)


def surprise(images: Sequence[RangeImage], seer_from_seen: Float64, xyz: Float32, hidden: float) -> Float32:
    """Return for (N, 3) level points 1 where another sweep saw through them, and 0 where it saw a surface.

    Where it could not see, the result is `hidden`.
    """
    through, unseen = look_in(images, seer_from_seen, xyz)
    return np.asarray(through + np.float32(hidden) * unseen if hidden else through)


def look_in(images: Sequence[RangeImage], seer_from_seen: Float64, xyz: Float32) -> tuple[Float32, Float32]:
    """As `look`, for (N, 3) level points and another sweep's images."""
    evidence = _no_evidence(len(xyz))
    for viewpoint_m, range_cm, first_row in images:
        evidence = _compare(range_cm, first_row, _view(seer_from_seen, viewpoint_m), xyz.ravel(), evidence)
    return evidence[_THROUGH], evidence[_HIDDEN]


def make_visibility(
    images: Sequence[Sequence[RangeImage]], poses: Sequence[Float64], ground: GroundSurface
) -> Visibility:
    """Join each sweep's images, given its pose in the newest one's frame, and the newest one's ground."""
    if not images[0]:
        return BLIND
    views = [_view(invert(pose), image.viewpoint_m) for own, pose in zip(images, poses, strict=True) for image in own]
    joined = [image for own in images for image in own]
    ends = np.cumsum([len(image.range_cm) for image in joined])
    rows = [(first, first + len(cm), end - len(cm)) for (_, cm, first), end in zip(joined, ends, strict=True)]
    range_cm = np.concatenate([image.range_cm for image in joined])
    starts = np.cumsum([0, *map(len, images)], dtype=np.int32)
    return Visibility(range_cm, np.array(rows, np.int32), np.array(views, np.float32), starts, ground.nodes_m)


@serial
def look(visibility: Visibility, sweep: int, xyz: Float32, out: Float32) -> None:
    """Write how surely, from 0 to 1, a sweep saw through (N, 3) places, and how surely it could not see them.

    These fill the first two columns of N rows, and are both 0 where it saw a surface. Of several LiDARs, one that saw
    a surface outweighs one that saw through. The places are in the newest sweep's level frame: see `lift`.
    """
    evidence = _no_evidence(len(xyz))
    for view in range(visibility.starts[sweep], visibility.starts[sweep + 1]):
        first_row, end_row, start = visibility.rows[view]
        range_cm = visibility.range_cm[start : start + end_row - first_row]
        evidence = _compare(range_cm, plain(first_row), visibility.view_from_newest[view], xyz.ravel(), evidence)
    for i in range(len(xyz)):
        out[i, 0], out[i, 1] = evidence[_THROUGH, i], evidence[_HIDDEN, i]


@serial
def lift(visibility: Visibility, xyz: Float32) -> None:
    """Take (N, 3) places from the flat frame to the level one, by adding the ground's z to their heights."""
    for i in range(len(xyz)):
        xyz[i, 2] += surface_z(visibility.ground_m, xyz[i, 0], xyz[i, 1])


def _view(level_from_points: Float64, viewpoint_m: Float64) -> Float32:
    """Return the (3, 4) pose that takes points to a viewpoint."""
    view = level_from_points[:3].copy()
    view[:, 3] -= viewpoint_m
    return view.astype(np.float32)


def _viewpoint(xyz: Float32, origin_m: Float64, ground: GroundSurface) -> Float64:
    """A cloud in a vehicle's frame has its origin near the road, which no sensor there could see so much of."""
    height_m = float(ground.height_above(origin_m[None].astype(np.float32))[0])
    if height_m >= _ROOF_HEIGHT_M / 2:
        return origin_m
    sample = xyz[::_GROUND_STRIDE].copy()
    on_ground = sample[ground.height_above(sample) < GROUND_MARGIN_M]
    ranges_m = np.hypot(*(on_ground[:, :2] - origin_m[:2]).T)
    typical_m = np.median(ranges_m) if len(ranges_m) else _ROOF_HEIGHT_M / _GRAZING
    return origin_m + (0, 0, _ROOF_HEIGHT_M - height_m) if height_m < _GRAZING * typical_m else origin_m


@inline
def _direction(x: float, y: float, z: float) -> tuple[float, float, float]:
    """Return a fractional row and column, and the range. Ratios stand in for angles, which cost far more."""
    flat_m, tiny = np.sqrt(x * x + y * y), single(1e-6)
    side = y / (abs(x) + abs(y) + tiny)
    quarters = single(1) + side if x >= single(0) else single(3) - side
    row = single(_ROWS / 2) + single(_ROWS_PER_SLOPE) * z / (flat_m + abs(z) + tiny)
    return row, quarters * single(_COLUMNS / 4), np.sqrt(flat_m * flat_m + z * z)


@serial
def _project(coordinates: Float32, view: Float32, rounding: float) -> tuple[Int32, Float32]:
    """Return each point's pixel, or the one after the last, and its range.

    Points are given as x, y, z, x, y, z and so on: a known stride lets the loop vectorise.
    """
    pixels, ranges_cm = np.empty(len(coordinates) // 3, np.int32), np.empty(len(coordinates) // 3, np.float32)
    for i in range(len(pixels)):
        x, y, z = coordinates[unsigned(3 * i)], coordinates[unsigned(3 * i + 1)], coordinates[unsigned(3 * i + 2)]
        u = view[0, 0] * x + view[0, 1] * y + view[0, 2] * z + view[0, 3]
        v = view[1, 0] * x + view[1, 1] * y + view[1, 2] * z + view[1, 3]
        w = view[2, 0] * x + view[2, 1] * y + view[2, 2] * z + view[2, 3]
        row, column, range_m = _direction(u, v, w)
        is_inside, range_cm = (single(0) <= row) & (row < single(_ROWS)), single(100) * range_m
        pixel = np.int32(row) * _COLUMNS + (np.int32(column + single(rounding)) & _COLUMNS - 1)
        pixels[i] = pixel if is_inside else _ROWS * _COLUMNS
        ranges_cm[i] = range_cm if range_cm < single(_MAX_CM) else single(_MAX_CM)
    return pixels, ranges_cm


@serial
def _no_evidence(count: int) -> Float32:
    """Return the rows from _THROUGH to _UNOCCUPIED for points that no image has seen."""
    evidence = np.ones((4, count), np.float32)
    evidence[_THROUGH] = evidence[_MOST_THROUGH] = 0
    return evidence


@serial
def _compare(range_cm: Array, first_row: int, view: Float32, coordinates: Float32, earlier: Float32) -> Float32:
    """Join one image's evidence on some points, given as x, y, z, x, y, z and so on, with that of earlier images."""
    pixels, ranges_cm = _project(coordinates, view, 0.5)
    words, found = range_cm.ravel().view(np.uint32), np.zeros(len(pixels), np.uint32)  # Both ranges as one word.
    for i in range(len(pixels)):  # Apart from the arithmetic, which then vectorises.
        if 0 <= pixels[i] - first_row * _COLUMNS < len(words):
            found[i] = words[unsigned(pixels[i] - first_row * _COLUMNS)]
    found_cm, per_cm, noise_cm = found.view(np.uint16), single(0.01 / _CLEAR_M), single(100 * _NOISE_M)
    evidence = np.empty_like(earlier)  # In place it would take masked stores, which are slow on AMD's processors.
    for i in range(len(pixels)):
        nearest_cm, furthest_cm = single(found_cm[unsigned(2 * i)]), single(found_cm[unsigned(2 * i + 1)])
        beyond = _share((nearest_cm - ranges_cm[i] - noise_cm) * per_cm)
        behind = _share((ranges_cm[i] - furthest_cm - noise_cm) * per_cm)
        most, unoccupied = max(beyond, earlier[_MOST_THROUGH, i]), min(beyond + behind, earlier[_UNOCCUPIED, i])
        evidence[_THROUGH, i], evidence[_HIDDEN, i] = min(most, unoccupied), min(behind, earlier[_HIDDEN, i])
        evidence[_MOST_THROUGH, i], evidence[_UNOCCUPIED, i] = most, unoccupied
    return evidence


@inline
def _share(value: float) -> float:
    """Clip to between 0 and 1."""
    value = value if value > single(0) else single(0)
    return value if value < single(1) else single(1)


@serial
def _bin(pixels: Int32, ranges_cm: Float32) -> tuple[Array, int]:
    """Return (rows, columns * 2), the extreme returns in each pixel and the one before it, and the first of those rows.

    The nearest has its bits flipped, so that both are maxima, and 0 without a return.
    """
    count, width = _ROWS * _COLUMNS, 2 * _COLUMNS
    extremes = np.zeros((_ROWS * (_COLUMNS + _SKEW) + 1, 2), np.uint16)
    low, high = count, -1
    for i in range(len(pixels)):
        low, high = min(low, plain(pixels[i])), max(high, plain(pixels[i]) if pixels[i] < count else -1)
    for i in range(len(pixels)):
        at = unsigned(pixels[i] + pixels[i] // _COLUMNS * _SKEW)
        range_cm = np.uint16(np.int32(ranges_cm[i] + single(0.5)))
        nearest, furthest = max(extremes[at, _NEAREST], np.uint16(~range_cm)), max(extremes[at, _FURTHEST], range_cm)
        extremes[at, _NEAREST], extremes[at, _FURTHEST] = nearest, furthest
    first = low // _COLUMNS
    rows = max(high // _COLUMNS + 1 - first, 0)
    paired = np.empty((rows, width), np.uint16)
    for row in range(rows):
        own, out = extremes.ravel()[(first + row) * 2 * (_COLUMNS + _SKEW) :][:width], paired[row]
        out[0], out[1] = max(own[0], own[-2]), max(own[1], own[-1])
        for j in range(width - 2):
            out[j + 2] = max(own[j], own[j + 2])
    return paired, first


@serial
def _enclose(binned: Array) -> Array:
    """Join each pixel with the next returns below and above. An empty pixel needs one on both sides."""
    own, under, over = binned.ravel(), _next_returns(binned, 0, 1), _next_returns(binned, len(binned) - 1, -1)
    range_cm = np.empty(len(own), np.uint16)
    for k in range(len(own)):
        is_known = (own[k] > 0) | ((under[k] > 0) & (over[k] > 0))
        range_cm[k] = (max(own[k], under[k], over[k]) ^ _ALL_BITS * (k & 1 == _NEAREST)) * is_known
    return range_cm


@serial
def _next_returns(binned: Array, first: int, step: int) -> Array:
    """Return, for each pixel, the last one with a return in the rows before it, as they are walked from `first`."""
    found, last, age = np.empty_like(binned), np.zeros(2 * _COLUMNS, np.uint16), np.zeros(2 * _COLUMNS, np.uint16)
    for walked in range(len(binned)):
        own, out = binned[first + step * walked], found[first + step * walked]
        for j in range(2 * _COLUMNS):
            out[j] = last[j] * (age[j] < _BEAM_GAP_ROWS)
            is_empty = own[j] == 0
            last[j], age[j] = own[j] | last[j] * is_empty, (age[j] + 1) * is_empty
    return found.ravel()
