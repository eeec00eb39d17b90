"""A few sweeps' points sorted into bird's-eye cells and height bands."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Array, Float32, Int32
from uniflow_core.common.jit import inline, plain, serial, unsigned
from uniflow_core.ops.bits import bits_before, count_before
from uniflow_core.ops.lanes import WIDTH

# The grid is the network's input: weights fit only the one that they were trained on.
CELL_M = 0.32
SIDE = 640
HALF_WIDTH_M = SIDE * CELL_M / 2
BANDS = 8
SWEEPS = 3

_BAND_TOPS_M = (0.55, 0.9, 1.25, 1.6, 2.1, 2.9, 4.3)


class Pillars(NamedTuple):
    """The C cells that any sweep occupies. A bin is one sweep's share of one band of one cell."""

    coordinates: Int32
    """(C, 2), in lexicographic order."""
    occupied: Array
    """A bit for each place of the grid, row by row, in uint64 words."""
    words_before: Int32
    """How many cells precede each word; see `bits_before`."""
    starts: Int32
    """Where each bin begins in `points`; see `bin_index`."""
    points: Float32
    """All sweeps' points, sorted by bin, and then zeros, so that whole `lanes` can be read from any of them on."""
    source: Int32
    """Of each of those points, its row among all the sweeps' points as they were given."""
    cell: Int32
    """Of each given point, or -1 outside the grid. The newest sweep's come first."""
    band: Int32


def make_pillars(sweeps: Sequence[Float32]) -> Pillars:
    """Sort up to three sweeps' x, y and height above the ground, newest first.

    The newest must lie within the grid. Older points outside it are left out.
    """
    xyz, firsts = np.concatenate(sweeps), np.cumsum([0, *map(len, sweeps)])
    cell, band = _locate(xyz.ravel(), firsts[1])
    coordinates, occupied, words_before = _number(cell)
    starts, points, source = _sort(xyz, firsts, len(coordinates), cell, band)
    return Pillars(coordinates, occupied, words_before, starts, points, source, cell, band)


@inline
def band_of(height_m: float) -> int:
    """Return the band that holds a height above the ground."""
    band = 0
    for k in range(BANDS - 1):
        band += height_m > _BAND_TOPS_M[k]
    return band


@inline
def grid_index(coordinate_m: float) -> int:
    """Return the row or column of the grid nearest to a coordinate."""
    index = (coordinate_m + HALF_WIDTH_M) / CELL_M
    index = index if index > 0 else 0.0
    return plain(np.int32(index if index < SIDE - 1 else SIDE - 1.0))  # type: ignore[arg-type]


@inline
def bin_index(cells: int, sweep: int, band: int, cell: int) -> int:
    """Number the bins so that a run of cells, within one sweep and band, holds a run of points."""
    return int((sweep * BANDS + band) * cells + cell)


@inline
def point_run(pillars: Pillars, base: int, row: int, low: int, high: int) -> tuple[int, int]:
    """Return the points' range in one row of the grid, from column `low` to `high`, in the bins from `base` on."""
    first = bits_before(pillars.occupied, pillars.words_before, row * SIDE + low)
    last = bits_before(pillars.occupied, pillars.words_before, row * SIDE + high + 1)
    return unsigned(pillars.starts[unsigned(base + first)]), unsigned(pillars.starts[unsigned(base + last)])


@serial
def _locate(coordinates: Float32, newest: int) -> tuple[Int32, Int32]:
    """Return each point's place on the grid, or -1, and its band.

    Points are given as x, y, z, x, y, z and so on: a known stride lets the loop vectorise.
    """
    place, band = np.empty(len(coordinates) // 3, np.int32), np.empty(len(coordinates) // 3, np.int32)
    for i in range(len(place)):
        x, y, z = coordinates[unsigned(3 * i)], coordinates[unsigned(3 * i + 1)], coordinates[unsigned(3 * i + 2)]
        is_inside = (i < newest) | ((abs(x) < HALF_WIDTH_M) & (abs(y) < HALF_WIDTH_M))
        place[i], band[i] = grid_index(x) * SIDE + grid_index(y) if is_inside else -1, band_of(z)
    return place, band


@serial
def _number(cell: Int32) -> tuple[Int32, Array, Int32]:
    """Return `coordinates`, `occupied` and `words_before`. `cell` comes in as places on the grid."""
    occupied = np.zeros(SIDE * SIDE // 64 + 1, np.uint64)
    for place in cell:
        if place >= 0:
            occupied[unsigned(place >> 6)] |= unsigned(1) << unsigned(place & 63)
    words_before, cells = count_before(occupied)
    coordinates = np.empty((cells, 2), np.int32)
    for i in range(len(cell)):
        place = cell[i]
        if place >= 0:
            cell[i] = own = bits_before(occupied, words_before, plain(place))
            row = unsigned(place) // unsigned(SIDE)
            coordinates[unsigned(own), 0], coordinates[unsigned(own), 1] = row, place - plain(row) * SIDE
    return coordinates, occupied, words_before


@serial
def _sort(xyz: Float32, firsts: Array, cells: int, cell: Int32, band: Int32) -> tuple[Int32, Float32, Int32]:
    """Return `starts`, `points` and `source`."""
    starts, ranks = np.zeros(SWEEPS * BANDS * cells + 1, np.int32), np.empty(len(xyz), np.int32)
    for sweep in range(len(firsts) - 1):
        for i in range(unsigned(firsts[sweep]), unsigned(firsts[sweep + 1])):
            if cell[i] >= 0:
                at = unsigned(bin_index(cells, sweep, band[i], cell[i]))
                ranks[i] = starts[at]
                starts[at] += 1
    total, used = 0, (len(firsts) - 1) * BANDS * cells
    for k in range(used):
        starts[k], total = total, total + starts[k]
    for k in range(unsigned(used), unsigned(len(starts))):
        starts[k] = total
    points, source = np.zeros((total + WIDTH, 3), np.float32), np.empty(total, np.int32)
    for sweep in range(len(firsts) - 1):
        for i in range(unsigned(firsts[sweep]), unsigned(firsts[sweep + 1])):
            if cell[i] >= 0:
                at = unsigned(starts[unsigned(bin_index(cells, sweep, band[i], cell[i]))] + ranks[i])
                points[at, 0], points[at, 1], points[at, 2], source[at] = xyz[i, 0], xyz[i, 1], xyz[i, 2], i
    return starts, points, source
