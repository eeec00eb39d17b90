"""A window's points sorted into bird's-eye cells and height bands, and each cell's input features."""

import math
from typing import NamedTuple

import numpy as np

from uniflow_core.arrays import Float32, Float64, Int32
from uniflow_core.frames import Window
from uniflow_core.jit import inline, prange, serial, threaded

CELL_M = 0.32
HALF_WIDTH_M = 102.4
SIDE = 640
BANDS = 8
FRAMES = 3
FEATURES = 8 + BANDS * 17

_BAND_TOPS_M = (0.55, 0.9, 1.25, 1.6, 2.1, 2.9, 4.3)
_BAND_MIDDLES_M = (0.4, 0.725, 1.075, 1.425, 1.85, 2.5, 3.6, 5.5)
_BAND_HEIGHTS_M = (0.3, 0.35, 0.35, 0.35, 0.5, 0.8, 1.4, 2.4)


class Pillars(NamedTuple):
    """The C cells that any frame occupies. A bin is one frame's share of one band of one cell."""

    coordinates: Int32
    """(C, 2), in lexicographic order."""
    cells_before: Int32
    """(SIDE * SIDE + 1,): how many occupied cells precede each place of the grid."""
    starts: Int32
    """Where each bin begins in `points`; see `bin_index`."""
    points: Float32
    """All frames' points, sorted by bin."""
    cell: Int32
    """Of each point of the newest frame, in the window's order."""
    band: Int32


def make_pillars(window: Window) -> Pillars:
    """Sort a window whose newest frame lies within the grid. Older points outside it are left out."""
    counts = [len(points) for points in window.points]
    frame = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
    return Pillars(*_sort(np.concatenate(window.points), frame, counts[0]))


def pillar_features(pillars: Pillars, window: Window) -> Float32:
    """Return (C, FEATURES): where the cell is, how the sensor moved, and each bin's count and centroid."""
    interval_s = window.ages_s[1]
    older = window.ages_s[2] / interval_s if len(window.ages_s) > 2 else 0.0
    context = np.array([*window.ego_shift_m, math.log(interval_s / 0.1), older > 0, max(older - 2, 0)])
    return _features(pillars, np.clip(context, -8, 8))


@inline
def band_of(height_m: float) -> int:
    """Return the band that holds a height above the ground."""
    band = 0
    for top_m in _BAND_TOPS_M:
        band += height_m > top_m
    return band


@inline
def grid_index(coordinate_m: float) -> int:
    """Return the row or column of the grid nearest to a coordinate."""
    return int(min(max((coordinate_m + HALF_WIDTH_M) / CELL_M, 0), SIDE - 1))


@inline
def bin_index(cells: int, frame: int, band: int, cell: int) -> int:
    """Number the bins so that a run of cells, within one frame and band, holds a run of points."""
    return int((frame * BANDS + band) * cells + cell)


@inline
def point_run(pillars: Pillars, frame: int, band: int, row: int, low_y: float, high_y: float) -> tuple[int, int]:
    """Return the range of `pillars.points` in one frame, band and grid row, between two values of y."""
    first = pillars.cells_before[row * SIDE + grid_index(low_y)]
    last = pillars.cells_before[row * SIDE + grid_index(high_y) + 1]
    base = bin_index(len(pillars.coordinates), frame, band, 0)
    return pillars.starts[base + first], pillars.starts[base + last]


@inline
def radius_at(x: float, y: float) -> float:
    """Return the size of a point's neighbourhood, which grows with range as returns thin out."""
    return min(0.33 + 0.006 * math.sqrt(x * x + y * y), 0.8)


@serial
def _sort(xyz: Float32, frame: Int32, newest: int) -> tuple[Int32, Int32, Int32, Float32, Int32, Int32]:
    cell, band = np.full(len(xyz), -1, np.int32), np.empty(len(xyz), np.int32)
    occupied = np.zeros(SIDE * SIDE, np.bool_)
    for i in range(len(xyz)):
        if i < newest or max(abs(xyz[i, 0]), abs(xyz[i, 1])) < HALF_WIDTH_M:
            cell[i], band[i] = grid_index(xyz[i, 0]) * SIDE + grid_index(xyz[i, 1]), band_of(xyz[i, 2])
            occupied[cell[i]] = True
    cells_before, coordinates = np.empty(SIDE * SIDE + 1, np.int32), np.empty((len(xyz), 2), np.int32)
    cells = 0
    for place in range(SIDE * SIDE):
        cells_before[place] = cells
        if occupied[place]:
            coordinates[cells, 0], coordinates[cells, 1] = divmod(place, SIDE)
            cells += 1
    cells_before[-1] = cells

    starts = np.zeros(FRAMES * BANDS * cells + 1, np.int32)
    for i in range(len(xyz)):
        if cell[i] >= 0:
            cell[i] = cells_before[cell[i]]
            starts[bin_index(cells, frame[i], band[i], cell[i])] += 1
    for k in range(1, len(starts)):
        starts[k] += starts[k - 1]
    points = np.empty((starts[-1], 3), np.float32)
    for i in range(len(xyz)):
        if cell[i] >= 0:
            k = bin_index(cells, frame[i], band[i], cell[i])
            starts[k] -= 1
            for axis in range(3):
                points[starts[k], axis] = xyz[i, axis]
    return coordinates[:cells], cells_before, starts, points, cell[:newest], band[:newest]


@threaded
def _features(pillars: Pillars, context: Float64) -> Float32:
    coordinates, starts, points = pillars.coordinates, pillars.starts, pillars.points
    cells = len(coordinates)
    features = np.zeros((cells, FEATURES), np.float32)
    for cell in prange(cells):
        row = features[cell]
        x = (coordinates[cell, 0] + 0.5) * CELL_M - HALF_WIDTH_M
        y = (coordinates[cell, 1] + 0.5) * CELL_M - HALF_WIDTH_M
        range_m = math.sqrt(x * x + y * y)
        row[0], row[1], row[2] = x / range_m, y / range_m, math.log((range_m + 2) / 20)
        for k in range(5):
            row[3 + k] = 0.5 * context[k]
        for band in range(BANDS):
            at = 8 + band * 17
            for frame in range(FRAMES):
                k = bin_index(cells, frame, band, cell)
                count = starts[k + 1] - starts[k]
                if count == 0:
                    continue
                dx = dy = dz = 0.0
                for i in range(starts[k], starts[k + 1]):
                    dx, dy, dz = dx + points[i, 0] - x, dy + points[i, 1] - y, dz + points[i, 2]
                own = at + 4 * frame
                row[own] = 0.5 + 0.35 * math.sqrt(count)
                row[own + 1], row[own + 2] = 2.5 * dx / (count * CELL_M), 2.5 * dy / (count * CELL_M)
                row[own + 3] = min(max(2 * (dz / count - _BAND_MIDDLES_M[band]) / _BAND_HEIGHTS_M[band], -2), 2)
                if frame and row[at]:  # The centroid's shift, which a linear layer could not mask by itself.
                    row[at + 10 + 2 * frame] = 2 * (row[own + 1] - row[at + 1])
                    row[at + 11 + 2 * frame] = 2 * (row[own + 2] - row[at + 2])
            row[at + 16] = row[at] > 0 and row[at + 4] == 0 and row[at + 8] == 0
    return features
