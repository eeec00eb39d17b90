"""What a sweep knows of a place: its rays passed through it, ended at it, or never reached it.

A mover stands where earlier rays passed through, and rays now pass through where it was. A place that was merely
hidden proves nothing. The points are binned by direction, so no scan pattern is assumed.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Array, Bool, Float32, Float64, Int32
from uniflow_core.common.jit import inline, plain, serial, single, unsigned
from uniflow_core.ops.se3 import invert
from uniflow_core.preprocess.ground import GroundSurface, surface_z

# Pixels are 0.22 to 0.45 degrees wide, and 0.45 high at the horizon. They reach 59 degrees up and down.
# The shipped network was trained on such images.
_COLUMNS, _ROWS = 1024, 160
_ROWS_PER_SLOPE = 128
_BEAM_GAP_ROWS = 9  # Beams further apart than this, 4 degrees, say nothing of what lies between them.
_MAX_CM = 65000  # Ranges are held in 16 bits.
_ALL_BITS = 0xFFFF
_NEAREST, _FURTHEST = range(2)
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
    """A window's range images, to be asked about places in its flat frame."""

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


def range_image(xyz: Float32, is_ground: Bool, origin_m: Float64, ground: GroundSurface) -> RangeImage:
    """Bin one LiDAR's (N, 3) level points, NaN where missing, as they were seen from its frame's origin."""
    viewpoint_m = _viewpoint(xyz, is_ground, origin_m, ground)
    pixels, ranges_cm = _project(xyz.ravel(), _view(np.eye(4), viewpoint_m), 0.0)
    binned, first_row = _bin(pixels, ranges_cm)
    return RangeImage(viewpoint_m, _enclose(binned).reshape(-1, _COLUMNS, 2), first_row)


def surprise(images: Sequence[RangeImage], seer_from_seen: Float64, xyz: Float32, hidden: float) -> Float32:
    """Return for (N, 3) level points 1 where another sweep saw through them, and 0 where it saw a surface.

    Where it could not see, the result is `hidden`. This is `look` for a whole sweep at once.
    """
    most, unoccupied = np.zeros(len(xyz), np.float32), np.ones(len(xyz), np.float32)
    for viewpoint_m, range_cm, first_row in images:
        pixels, ranges_cm = _project(xyz.ravel(), _view(seer_from_seen, viewpoint_m), 0.5)
        _compare(range_cm.view(np.uint32).ravel(), first_row * _COLUMNS, pixels, ranges_cm, hidden, most, unoccupied)
    return np.minimum(most, unoccupied, out=most)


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


@inline
def look(sight: Visibility, sweep: int, x: float, y: float, height_m: float) -> tuple[float, float]:
    """Return how surely, from 0 to 1, a sweep saw through a place, and how surely it could not see it.

    Both are 0 where it saw a surface. Of several LiDARs, one that saw a surface outweighs one that saw through.
    """
    z = single(height_m + surface_z(sight.ground_m, x, y))
    x, y, zero, one, per_m = single(x), single(y), single(0), single(1), single(1 / _CLEAR_M)
    through, hidden, unoccupied = zero, one, one
    for view in range(unsigned(sight.starts[sweep]), unsigned(sight.starts[sweep + 1])):
        pose = sight.view_from_newest
        u = pose[view, 0, 0] * x + pose[view, 0, 1] * y + pose[view, 0, 2] * z + pose[view, 0, 3]
        v = pose[view, 1, 0] * x + pose[view, 1, 1] * y + pose[view, 1, 2] * z + pose[view, 1, 3]
        w = pose[view, 2, 0] * x + pose[view, 2, 1] * y + pose[view, 2, 2] * z + pose[view, 2, 3]
        row, column, range_m = _direction(u, v, w)
        if not single(sight.rows[view, 0]) <= row < single(sight.rows[view, 1]):
            continue
        i = unsigned(int(row) - sight.rows[view, 0] + sight.rows[view, 2])
        j = unsigned(int(column + single(0.5)) & _COLUMNS - 1)
        nearest_m = single(0.01) * single(sight.range_cm[i, j, _NEAREST])
        furthest_m = single(0.01) * single(sight.range_cm[i, j, _FURTHEST])
        beyond = _share((nearest_m - range_m - single(_NOISE_M)) * per_m)
        behind = _share((range_m - furthest_m - single(_NOISE_M)) * per_m)
        through, hidden, unoccupied = max(through, beyond), min(hidden, behind), min(unoccupied, beyond + behind)
    return min(through, unoccupied), hidden


def _view(level_from_points: Float64, viewpoint_m: Float64) -> Float32:
    """Return the (3, 4) pose that takes points to a viewpoint."""
    view = level_from_points[:3].copy()
    view[:, 3] -= viewpoint_m
    return view.astype(np.float32)


def _viewpoint(xyz: Float32, is_ground: Bool, origin_m: Float64, ground: GroundSurface) -> Float64:
    """A cloud in a vehicle's frame has its origin near the road, which no sensor there could see so much of."""
    height_m = float(ground.height_above(origin_m[None].astype(np.float32))[0])
    if height_m >= _ROOF_HEIGHT_M / 2:
        return origin_m
    on_ground = xyz[::_GROUND_STRIDE][is_ground[::_GROUND_STRIDE]]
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
def _project(coordinates: Float32, view: Float32, rounding: float) -> tuple[Int32, Array]:
    """Return each point's pixel, or the one after the last, and its range.

    Points are given as x, y, z, x, y, z and so on: a known stride lets the loop vectorise.
    """
    pixels, ranges_cm = np.empty(len(coordinates) // 3, np.int32), np.empty(len(coordinates) // 3, np.uint16)
    for i in range(len(pixels)):
        x, y, z = coordinates[unsigned(3 * i)], coordinates[unsigned(3 * i + 1)], coordinates[unsigned(3 * i + 2)]
        u = view[0, 0] * x + view[0, 1] * y + view[0, 2] * z + view[0, 3]
        v = view[1, 0] * x + view[1, 1] * y + view[1, 2] * z + view[1, 3]
        w = view[2, 0] * x + view[2, 1] * y + view[2, 2] * z + view[2, 3]
        row, column, range_m = _direction(u, v, w)
        is_inside, range_cm = (single(0) <= row) & (row < single(_ROWS)), single(100) * range_m + single(0.5)
        pixel = np.int32(row) * _COLUMNS + (np.int32(column + single(rounding)) & _COLUMNS - 1)
        pixels[i] = pixel if is_inside else _ROWS * _COLUMNS
        ranges_cm[i] = np.int32(range_cm if range_cm < single(_MAX_CM) else single(_MAX_CM))
    return pixels, ranges_cm


@serial
def _compare(
    words: Array, first_pixel: int, pixels: Int32, ranges_cm: Array, hidden: float, most: Float32, unoccupied: Float32
) -> None:
    """Take one image's evidence on some points. Each of its pixels' two ranges come as one word."""
    found = np.zeros(len(pixels), np.uint32)
    for i in range(len(pixels)):  # Apart from the arithmetic, which then vectorises.
        if 0 <= pixels[i] - first_pixel < len(words):
            found[i] = words[unsigned(pixels[i] - first_pixel)]
    found_cm, per_cm, noise_cm = found.view(np.uint16), single(0.01 / _CLEAR_M), single(100 * _NOISE_M)
    for i in range(len(pixels)):
        nearest_cm, furthest_cm = single(found_cm[unsigned(2 * i)]), single(found_cm[unsigned(2 * i + 1)])
        beyond = _share((nearest_cm - single(ranges_cm[i]) - noise_cm) * per_cm)
        behind = _share((single(ranges_cm[i]) - furthest_cm - noise_cm) * per_cm)
        own, either = beyond + single(hidden) * behind, beyond + behind
        most[i], unoccupied[i] = own if own > most[i] else most[i], either if either < unoccupied[i] else unoccupied[i]


@inline
def _share(value: float) -> float:
    """Clip to between 0 and 1."""
    value = value if value > single(0) else single(0)
    return value if value < single(1) else single(1)


@serial
def _bin(pixels: Int32, ranges_cm: Array) -> tuple[Array, int]:
    """Return (rows, columns * 2), the extreme returns in each pixel and the one before it, and the first of those rows.

    The nearest has its bits flipped, so that both are maxima, and 0 without a return.
    """
    count, width = _ROWS * _COLUMNS, 2 * _COLUMNS
    low, high, extremes = count, -1, np.zeros((count + 1, 2), np.uint16)
    for i in range(len(pixels)):
        low, high = min(low, plain(pixels[i])), max(high, plain(pixels[i]) if pixels[i] < count else -1)
    for i in range(len(pixels)):
        at, range_cm = unsigned(pixels[i]), ranges_cm[i]
        nearest, furthest = max(extremes[at, _NEAREST], np.uint16(~range_cm)), max(extremes[at, _FURTHEST], range_cm)
        extremes[at, _NEAREST], extremes[at, _FURTHEST] = nearest, furthest
    first = low // _COLUMNS
    rows, largest = max(high // _COLUMNS + 1 - first, 0), extremes.ravel()[first * width :]
    paired = np.empty((rows, width), np.uint16)
    for row in range(rows):
        own, out = largest[row * width : (row + 1) * width], paired[row]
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
