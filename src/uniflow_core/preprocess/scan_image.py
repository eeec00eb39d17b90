"""Planar scans as images of range by bearing, and the surfaces that their returns trace.

Places and directions are complex numbers, x + iy as seen from above, so that a turn is a product.
"""

import math
from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Array, Float32, Float64, Int32
from uniflow_core.common.jit import inline, serial

BINS = 1440
"""Bearings in an image. A scanner with finer steps keeps its nearest return in each."""
BIN_RAD = 2 * math.pi / BINS

_MAX_STEP_RAD = math.radians(2)  # No scanner is coarser. A wider step lies between the few returns of an empty scene.
_LINK_M, _LINK_STEPS = 0.1, 2.5  # Neighbouring returns are of one thing if they lie within this, plus so many rays.
_LINK_BACK = 3  # Returns, so that a stray one does not cut a surface in two.
_LINE_M, _LINE_STEPS = 0.15, 3.5  # A surface's direction is taken this far to each side, or over so many rays.
_MIN_LINE_M = 0.22  # A leg's outline is shorter.
_ROUGH_M, _ROUGH_SHARE = 0.005, 0.15  # A line's spread across it is under this, plus this share of its spread along it.


class ScanImage(NamedTuple):
    """What one scanner saw along each bearing of the level frame."""

    viewpoint_m: complex
    step_rad: float
    """Between two rays."""
    ranges_m: Float32
    """(BINS,): infinite where there is no return."""
    hits_m: Array
    """(BINS,) complex64: the returns, counted from the viewpoint."""


class Outline(NamedTuple):
    """The M returns of a step's scans. They are ordered by scanner, and then by bearing."""

    places_m: Array
    """(M,) complex, in the level frame."""
    segments: Int32
    """(M,): each one's unbroken run of returns, numbered from 0."""
    normals: Array
    """(M,) complex: of length 1 on a straight surface, and 0 elsewhere."""
    images: tuple[ScanImage, ...]
    raw_m: Array
    """(M,) complex: as they were measured, in their scanners' own frames."""


def trace(cloud: Float32, raw: Float32, blocked: Array, viewpoint_m: Float64, range_m: float) -> tuple[Array, Outline]:
    """Return the rows of one scanner's (N, 3) level points that are used, in their new order, and their outline.

    `raw` holds the same points as they came. `blocked` holds the places of returns that are not to be estimated.
    They still hide what lies behind them.
    """
    origin_m = complex(viewpoint_m[0], viewpoint_m[1])
    rows, arms_m, step_rad = _by_bearing(cloud, origin_m, float(range_m))
    ranges_m, hits_m = _image(arms_m, blocked - origin_m)
    segments = _segments(arms_m, step_rad)
    image = ScanImage(origin_m, step_rad, ranges_m, hits_m)
    raw_m = np.ascontiguousarray(raw[:, :2]).view(np.complex64).take(rows)
    return rows, Outline(arms_m + origin_m, segments, _normals(arms_m, segments, step_rad), (image,), raw_m)


def joined(parts: list[Outline]) -> Outline:
    """Return several scanners' outlines as one."""
    if len(parts) == 1:
        return parts[0]
    firsts = np.cumsum([0, *(part.segments.max(initial=-1) + 1 for part in parts)])
    return Outline(
        np.concatenate([part.places_m for part in parts]),
        np.concatenate([part.segments + first for part, first in zip(parts, firsts, strict=False)], dtype=np.int32),
        np.concatenate([part.normals for part in parts]),
        tuple(part.images[0] for part in parts),
        np.concatenate([part.raw_m for part in parts]),
    )


@inline
def length(vector: complex) -> float:
    """Return a vector's length, several times as fast as `abs` does."""
    return math.sqrt(vector.real**2 + vector.imag**2)


@inline
def dot(first: complex, second: complex) -> float:
    """Return two vectors' scalar product."""
    return first.real * second.real + first.imag * second.imag


@inline
def bin_of(arm_m: complex) -> int:
    """Return the bin in which a scanner sees a place. Rays at round angles lie in the bins' middles."""
    return wrapped(int((_bearing(arm_m) + math.pi) / BIN_RAD + 0.5))


@inline
def _bearing(arm_m: complex) -> float:
    """Return `atan2` to within a hundredth of a bin, several times as fast."""
    x, y = abs(arm_m.real), abs(arm_m.imag)
    ratio = min(x, y) / max(x, y, 1e-9)
    square = ratio * ratio
    angle = ratio * (0.999866 + square * (-0.3302995 + square * (0.180141 + square * (-0.085133 + square * 0.0208351))))
    angle = math.pi / 2 - angle if y > x else angle
    return math.copysign(math.pi - angle if arm_m.real < 0 else angle, arm_m.imag)


@inline
def wrapped(bearing: int) -> int:
    """Return the bin for one that lies less than a turn outside the image."""
    return bearing + BINS if bearing < 0 else bearing - BINS if bearing >= BINS else bearing


@serial
def _by_bearing(cloud: Float32, origin_m: complex, range_m: float) -> tuple[Array, Array, float]:
    """Return the returns' rows and places by bearing, starting at a break in the outline, and the rays' step."""
    rows = np.empty(len(cloud), np.int64)
    bearings = np.empty(len(cloud))
    count = 0
    for i in range(len(cloud)):
        arm_m = complex(cloud[i, 0], cloud[i, 1]) - origin_m
        if length(arm_m) < range_m:
            rows[count] = i
            bearings[count] = _bearing(arm_m)
            count += 1
    order = np.argsort(bearings[:count], kind="mergesort")
    steps = np.zeros(101, np.int64)  # A histogram, in hundredths of the widest step.
    first = 0
    widest_m = 0.0
    for k in range(count):
        here, before = rows[order[k]], rows[order[k - 1]]
        gap_m = length(complex(cloud[here, 0] - cloud[before, 0], cloud[here, 1] - cloud[before, 1]))
        if gap_m > widest_m:
            widest_m = gap_m
            first = k
        steps[min(int(100 * abs(bearings[order[k]] - bearings[order[k - 1]]) / _MAX_STEP_RAD), 100)] += 1
    median = 0
    below = steps[0]
    while 2 * below < count:
        median += 1
        below += steps[median]
    sorted_rows = np.empty(count, np.int64)
    arms_m = np.empty(count, np.complex128)
    for k in range(count):
        sorted_rows[k] = row = rows[order[(first + k) % count]]
        arms_m[k] = complex(cloud[row, 0], cloud[row, 1]) - origin_m
    return sorted_rows, arms_m, (median + 1) / 100 * _MAX_STEP_RAD


@serial
def _image(arms_m: Array, blocked_m: Array) -> tuple[Float32, Array]:
    ranges_m = np.full(BINS, np.inf, np.float32)
    hits_m = np.full(BINS, np.inf, np.complex64)
    for arm_m in arms_m:
        at = bin_of(arm_m)
        if length(arm_m) < ranges_m[at]:
            ranges_m[at] = length(arm_m)
            hits_m[at] = arm_m
    for arm_m in blocked_m:
        if length(arm_m) < np.inf:
            ranges_m[bin_of(arm_m)] = min(ranges_m[bin_of(arm_m)], length(arm_m))
    return ranges_m, hits_m


@serial
def _segments(arms_m: Array, step_rad: float) -> Int32:
    segments = np.empty(len(arms_m), np.int32)
    count = 0
    for i in range(len(arms_m)):
        segments[i] = count
        link_m = _LINK_M + _LINK_STEPS * step_rad * length(arms_m[i])
        for j in range(i - 1, max(i - 1 - _LINK_BACK, -1), -1):
            if length(arms_m[i] - arms_m[j]) < link_m:
                segments[i] = segments[j]
                break
        count += segments[i] == count
    return segments


@serial
def _normals(arms_m: Array, segments: Int32, step_rad: float) -> Array:
    """Fit a line around each return. The mean of the squares of a line's points lies at twice its angle."""
    count = len(arms_m)
    sums, squares, norms = np.zeros(count + 1, np.complex128), np.zeros(count + 1, np.complex128), np.zeros(count + 1)
    for i in range(count):
        sums[i + 1] = sums[i] + arms_m[i]
        squares[i + 1] = squares[i] + arms_m[i] * arms_m[i]
        norms[i + 1] = norms[i] + dot(arms_m[i], arms_m[i])
    normals = np.zeros(count, np.complex128)
    first = last = 0
    for i in range(count):
        reach_m = max(_LINE_M, _LINE_STEPS * step_rad * length(arms_m[i]))
        while first < i and (segments[first] != segments[i] or length(arms_m[first] - arms_m[i]) > reach_m):
            first += 1
        last = max(last, i)
        while last + 1 < count and segments[last + 1] == segments[i] and length(arms_m[last + 1] - arms_m[i]) < reach_m:
            last += 1
        if last - first < 2 or length(arms_m[last] - arms_m[first]) < _MIN_LINE_M:
            continue
        share = 1 / (last + 1 - first)
        mean_m = (sums[last + 1] - sums[first]) * share
        elongation = (squares[last + 1] - squares[first]) * share - mean_m * mean_m
        total = (norms[last + 1] - norms[first]) * share - dot(mean_m, mean_m)
        along_m = math.sqrt((total + length(elongation)) / 2)
        if (total - length(elongation)) / 2 < (_ROUGH_M + _ROUGH_SHARE * along_m) ** 2:
            halfway = elongation + length(elongation) * complex(1, 1e-9)  # Between twice the angle and none.
            normals[i] = 1j * halfway * (1 / length(halfway))
    return normals
