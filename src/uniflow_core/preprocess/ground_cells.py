"""What each square metre of a levelled sweep says about the ground, and how far it can be believed.

A cell's floor is its lowest layer of returns that is more than a stray or two. Floors that a drivable slope joins form
a patch, and a patch is solid if it holds more returns than a group of reflections does.
"""

import math
from typing import NamedTuple

import numba
import numpy as np

from uniflow_core.common.arrays import Bool, Float32, Int32
from uniflow_core.common.jit import inline, plain, prange, serial, single, threaded, unsigned
from uniflow_core.ops.union_find import root_of

HALF_WIDTH_M = 128
CELLS = 2 * HALF_WIDTH_M
"""Along each side of the grid. Cells are 1 m."""

NEIGHBOUR_CELLS = 2
"""How far a floor speaks for its surroundings. Reaching past the next cell bridges the gaps between near rings."""

_OUTSIDE = CELLS * CELLS  # The cell of points that are off the grid.
_VERTICAL_REACH_M = 1000  # No LiDAR sees the ground from further, so points beyond are off the grid.
_DRIVABLE_SLOPE = 0.25  # A car park's ramp.

# Finding a cell's floor. Heights are integers here, whose minima and counts the processor takes eight at a time.
_MM_PER_M = 1000
_NO_HEIGHT_MM = 2**30
_LAYER_MM = 100  # A layer's thickness.
_STRAY_SHARE = 0.03  # This much of a cell's returns may be strays,
_CROWDED_RETURNS = 16  # and so may any single return of a cell that has this many.
_BULK_SHARE = 0.7  # A surface fills a cell if this share of the returns
_BULK_MM = 120  # lies this near to their mean.
_RISE_MM = (350, 2500)  # Returns this far above a floor rise from it,
_RISE_REACH_M = 0.4  # if they are this near to its lowest point in plan.

# A floor's support.
_RANGE_BAND_M = 4.0  # Floors are compared within rings of this width.
_FULL_SHARE = 0.3  # Full support takes this share of the ring's typical number of returns,
_FULL_RETURNS = 2  # and this many, as a single one may be a stray.
_COUNTED_RETURNS = 16  # A floor counts for no more returns than these, so that one dense cell decides nothing.
_SCANT_RETURNS = 2  # A floor of no more returns may be either far ground or strays.
_OPEN_SCENE_FLOORS = 500  # With fewer fuller floors, a scene is too small to have far ground.

# Patches.
_JOINING_STEP_M = 0.05  # Neighbours join if their heights differ by less than range noise
_JOINING_SLOPE = 0.15  # and a steep road allow.
_JOINING_SUPPORT = 0.4  # Weaker floors join nothing, or the reflections under a wet road would be chained to it.
_SOLID_RETURNS = 128  # More than a group of strays has.
_WIDE_RETURNS = 1024  # More than a vehicle's roof has.


class Floors(NamedTuple):
    """(M,) arrays with an entry for each cell that holds a return, in the sweep's frame."""

    cell: Int32
    """The index in the flattened grid, whose rows run along x."""
    x_m: Float32
    y_m: Float32
    z_m: Float32
    returns: Int32
    """How many lie in the floor's layer."""
    share: Float32
    """Those as a share of the cell's returns."""
    support: Float32
    """From 0 to 1: how well filled the layer is, beside others at its range."""
    is_upright: Bool
    """Whether something rises from the floor, which may then be an object's lowest ring."""


class Patches(NamedTuple):
    """(M,) arrays with an entry for each floor."""

    label: Int32
    is_solid: Bool
    """Whether the floor's patch holds more returns than strays would."""
    is_terrain: Bool
    """Whether the floor is bare, in a patch that is too wide for an object's surface."""


def cells_of(xyz: Float32) -> Int32:
    """Return `Floors.cell` for each of (N, 3) points; `CELLS**2` for those that are not finite or off the grid."""
    return _cells_of(np.ascontiguousarray(xyz).ravel())


def find_floors(xyz: Float32) -> Floors:
    """Return the floors among (N, 3) points in a z-up frame, ignoring those that are not finite or off the grid."""
    parts = min(numba.get_num_threads(), 2)  # Each needs a table of all the cells, so a third would gain nothing.
    cell, starts, (x_m, y_m, z_m), returns, is_upright = _floors(np.ascontiguousarray(xyz), parts)
    share = (returns / np.diff(starts)).astype(np.float32)
    return Floors(cell, x_m, y_m, z_m, returns, share, _support(x_m, y_m, returns, _openness(returns)), is_upright)


def find_patches(floors: Floors) -> Patches:
    """Join neighbouring floors of about the same height."""
    label = _join(floors.cell, floors.z_m, floors.support >= _JOINING_SUPPORT)
    returns = np.bincount(label, np.minimum(floors.returns, _COUNTED_RETURNS)).take(label)
    return Patches(label, returns >= _SOLID_RETURNS, (returns >= _WIDE_RETURNS) & ~floors.is_upright)


def _openness(returns: Int32) -> float:
    """Return 1 for a scene whose floors outnumber any strays, falling to 0 for one of a few cells, as a room is."""
    return min(int(np.count_nonzero(returns > _SCANT_RETURNS)) / _OPEN_SCENE_FLOORS, 1.0) ** 2


@serial
def highest_reachable(cell: Int32, z_m: Float32) -> Float32:
    """Return the height at each of (M,) cells to which a drivable slope leads from all of them.

    Cells are in ascending order, and those of infinite height lead nowhere.
    """
    rise_m, along_m = single(_DRIVABLE_SLOPE), z_m.copy()
    row, column = cell // CELLS - cell[0] // CELLS, cell % CELLS
    for k in range(1, len(cell)):
        if row[k] == row[k - 1]:
            along_m[k] = min(along_m[k], along_m[k - 1] + rise_m * single(column[k] - column[k - 1]))
    for k in range(len(cell) - 2, -1, -1):
        if row[k] == row[k + 1]:
            along_m[k] = min(along_m[k], along_m[k + 1] + rise_m * single(column[k + 1] - column[k]))
    grid = np.full((row[-1] + 1, CELLS), np.inf, np.float32)
    for k in range(len(cell)):  # Each cell fills its row as far as its neighbours there.
        start = column[k - 1] + 1 if k > 0 and row[k - 1] == row[k] else 0
        end = column[k + 1] if k + 1 < len(cell) and row[k + 1] == row[k] else CELLS
        own_row, own_m, own_column = unsigned(row[k]), along_m[k], single(column[k])
        for j in range(unsigned(start), unsigned(end)):
            grid[own_row, j] = min(grid[own_row, j], own_m + rise_m * abs(np.float32(np.int32(j)) - own_column))
    _limit_slope_across_rows(grid)
    for k in range(len(cell)):
        along_m[k] = grid[unsigned(row[k]), unsigned(column[k])]
    return along_m


@serial
def _support(x_m: Float32, y_m: Float32, returns: Int32, scant_weight: float) -> Float32:
    """Return `Floors.support`."""
    bands, support = np.empty(len(returns), np.uint8), np.empty(len(returns), np.float32)
    sums, weights = np.zeros(CELLS, np.float32), np.zeros(CELLS, np.float32)
    for k in range(len(returns)):
        bands[k] = int(math.sqrt(x_m[k] * x_m[k] + y_m[k] * y_m[k]) / _RANGE_BAND_M)
        weight = min(returns[k], _COUNTED_RETURNS)  # In a plain mean, strays would lower what is typical.
        sums[bands[k]] += weight * returns[k]
        weights[bands[k]] += weight
    for k in range(len(returns)):
        full = max(_FULL_SHARE * sums[bands[k]] / weights[bands[k]], _FULL_RETURNS)
        support[k] = min(returns[k] / full, 1.0) * (scant_weight if returns[k] <= _SCANT_RETURNS else 1.0)
    return support


@serial
def _cells_of(coordinates: Float32) -> Int32:
    """Return the cell of each point, given as x, y, z, x, y, z and so on: a known stride lets the loop vectorise."""
    cells = np.empty(len(coordinates) // 3, np.int32)
    edge_m, middle_m = single(HALF_WIDTH_M - NEIGHBOUR_CELLS - 1), single(HALF_WIDTH_M)
    for i in range(len(cells)):
        at = 3 * i
        x, y, z = coordinates[unsigned(at)], coordinates[unsigned(at + 1)], coordinates[unsigned(at + 2)]
        is_inside = (abs(x) < edge_m) & (abs(y) < edge_m) & (abs(z) < single(_VERTICAL_REACH_M))
        cells[i] = np.int32(x + middle_m) * CELLS + np.int32(y + middle_m) if is_inside else _OUTSIDE
    return cells


@threaded
def _floors(xyz: Float32, parts: int) -> tuple[Int32, Int32, Float32, Int32, Bool]:
    """Return the occupied cells, where each one's run of points starts, and what `_describe_runs` finds there.

    The points are sorted by cell, in one or two parts, and keep their order within a cell either way.
    """
    size = -(-len(xyz) // parts)
    cells, ranks = np.empty(len(xyz), np.int32), np.empty(len(xyz), np.int32)
    places = np.empty((parts, _OUTSIDE + 1), np.int32)
    for part in prange(parts):
        own = slice(plain(part) * size, (plain(part) + 1) * size)
        _count_by_cell(xyz[own], cells[own], ranks[own], places[part])
    occupied, starts = _start_runs(places)
    rows, heights_mm = np.empty(starts[-1], np.int32), np.empty(starts[-1], np.int32)
    for part in prange(parts):
        first = plain(part) * size
        _fill_runs(xyz, first, cells[first : first + size], ranks[first : first + size], places[part], rows, heights_mm)
    runs = len(occupied)
    lowest, returns, is_upright = np.empty((3, runs), np.float32), np.empty(runs, np.int32), np.empty(runs, np.bool_)
    for part in prange(parts):
        span = plain(part) * runs // parts, (plain(part) + 1) * runs // parts
        _describe_runs(xyz, starts, rows, heights_mm, span, lowest, returns, is_upright)
    return occupied, starts, lowest, returns, is_upright


@serial
def _count_by_cell(xyz: Float32, cells: Int32, ranks: Int32, counts: Int32) -> None:
    """Write each point's cell and its rank there, and each cell's count."""
    counts[:] = 0
    for i, cell in enumerate(_cells_of(xyz.ravel())):
        rank = counts[unsigned(cell)]
        cells[i], ranks[i] = cell, rank
        counts[unsigned(cell)] = rank + 1


@serial
def _start_runs(places: Int32) -> tuple[Int32, Int32]:
    """Return the occupied cells and where their runs start. Each part's counts become where its share starts."""
    occupied, starts = np.empty(_OUTSIDE + 1, np.int32), np.empty(_OUTSIDE + 1, np.int32)
    first, last = places[0], places[-1]
    count = total = 0
    for cell in range(_OUTSIDE):
        if first[cell] | last[cell]:
            occupied[unsigned(count)], starts[unsigned(count)] = cell, total
            count += 1
            for part in range(len(places)):
                places[part, cell], total = total, total + places[part, cell]
    starts[count] = total
    return occupied[:count], starts[: count + 1]


@serial
def _fill_runs(
    xyz: Float32, first: int, cells: Int32, ranks: Int32, places: Int32, rows: Int32, heights_mm: Int32
) -> None:
    """Write the rows and heights of a part's points, which start at `first`, into their runs."""
    for i in range(len(cells)):
        if cells[i] != _OUTSIDE:
            place = unsigned(places[unsigned(cells[i])] + ranks[i])
            rows[place] = first + i
            heights_mm[place] = int(xyz[unsigned(first + i), 2] * single(_MM_PER_M))


@inline
def _layer_from(heights_mm: Int32, start: int, end: int, least_mm: int) -> tuple[int, int]:
    """Return a run's lowest height from `least_mm` up, and how many heights lie in the layer that starts there."""
    least, none = np.int32(least_mm), np.int32(_NO_HEIGHT_MM)
    bottom = none
    for k in range(unsigned(start), unsigned(end)):
        bottom = min(bottom, heights_mm[k] if heights_mm[k] >= least else none)
    top = np.int32(bottom + _LAYER_MM)
    count = 0
    for k in range(unsigned(start), unsigned(end)):
        count += (heights_mm[k] >= bottom) & (heights_mm[k] < top)
    return int(bottom), count


@inline
def _bulk_from(heights_mm: Int32, start: int, end: int, least_mm: int) -> tuple[int, int]:
    """Return the mean of a run's heights from `least_mm` up, and how many heights lie near it."""
    total_mm = count = near = 0
    for k in range(unsigned(start), unsigned(end)):
        is_counted = heights_mm[k] >= least_mm
        total_mm += heights_mm[k] * is_counted
        count += is_counted
    mean_mm = total_mm // count
    for k in range(unsigned(start), unsigned(end)):
        near += abs(heights_mm[k] - mean_mm) < _BULK_MM
    return mean_mm, near


@inline
def _most_strays(returns: int) -> int:
    """Return how many of a cell's returns are too few to believe."""
    return max(int(_STRAY_SHARE * returns), int(returns >= _CROWDED_RETURNS))


@inline
def _floor_layer(heights_mm: Int32, start: int, end: int) -> tuple[int, int]:
    """Return the bottom of a run's floor and how many heights it holds: its lowest layer, if none is well filled."""
    size = end - start
    lowest = _layer_from(heights_mm, start, end, -_NO_HEIGHT_MM)
    bottom_mm, count = lowest
    while count <= _most_strays(size) and bottom_mm != _NO_HEIGHT_MM:
        bottom_mm, count = _layer_from(heights_mm, start, end, bottom_mm + _LAYER_MM // 2)
    if bottom_mm == _NO_HEIGHT_MM:
        bottom_mm, count = lowest
    if count < _BULK_SHARE * size:
        mean_mm, in_bulk = _bulk_from(heights_mm, start, end, bottom_mm)
        if in_bulk >= _BULK_SHARE * size:  # Nothing can be seen through a surface that fills the cell.
            return _layer_from(heights_mm, start, end, max(mean_mm - _BULK_MM, bottom_mm))
    return bottom_mm, count


@inline
def _has_rise(xyz: Float32, rows: Int32, heights_mm: Int32, start: int, end: int, foot: int) -> bool:
    """Say whether more than a stray of a run's points rise from the one at `foot`."""
    x, y, bottom_mm = xyz[rows[foot], 0], xyz[rows[foot], 1], heights_mm[foot]
    needed = 2 if end - start >= _CROWDED_RETURNS else 1
    for k in range(unsigned(start), unsigned(end)):
        if _RISE_MM[0] < heights_mm[k] - bottom_mm < _RISE_MM[1]:
            row = unsigned(rows[k])
            needed -= math.fabs(xyz[row, 0] - x) + math.fabs(xyz[row, 1] - y) < _RISE_REACH_M
            if not needed:
                return True
    return False


@serial
def _describe_runs(
    xyz: Float32,
    starts: Int32,
    rows: Int32,
    heights_mm: Int32,
    span: tuple[int, int],
    lowest: Float32,
    returns: Int32,
    is_upright: Bool,
) -> None:
    """Write some runs' floors: (3, M) coordinates of the lowest point, `Floors.returns` and `Floors.is_upright`."""
    for run in range(span[0], span[1]):
        start, end = starts[run], starts[run + 1]
        bottom_mm, count = _floor_layer(heights_mm, start, end)
        foot = start
        while heights_mm[unsigned(foot)] != bottom_mm:
            foot += 1
        for axis in range(3):
            lowest[axis, run] = xyz[unsigned(rows[foot]), axis]
        returns[run] = count
        is_upright[run] = count < end - start and _has_rise(xyz, rows, heights_mm, start, end, foot)


@serial
def _join(cell: Int32, z_m: Float32, may_join: Bool) -> Int32:
    """Return each floor's patch."""
    patch = np.empty(len(cell), np.int32)
    firsts = np.zeros(NEIGHBOUR_CELLS + 1, np.int64)  # In this row and those before, the first floor within reach.
    for own in range(len(cell)):
        patch[own] = root = own
        for rows in range(NEIGHBOUR_CELLS + 1):
            middle, other = cell[own] - rows * CELLS, firsts[rows]
            while cell[unsigned(other)] < middle - NEIGHBOUR_CELLS:
                other += 1
            firsts[rows] = other
            while other < own and cell[unsigned(other)] <= middle + NEIGHBOUR_CELLS:
                at = unsigned(other)
                step_m = abs(z_m[own] - z_m[at])
                is_gentle = step_m < _JOINING_STEP_M + _JOINING_SLOPE * max(rows, abs(cell[at] - middle))
                if is_gentle & may_join[own] & may_join[at] & (patch[at] != root):
                    other_root = root_of(patch, other)
                    patch[unsigned(max(root, other_root))] = min(root, other_root)
                    root = min(root, other_root)
                other += 1
    for own in range(len(cell)):
        patch[own] = patch[patch[own]]  # A parent comes before its members, so it already names the root.
    return patch


@serial
def _limit_slope_across_rows(grid: Float32) -> None:
    """Lower the grid until its slope from row to row is drivable."""
    for direction in (1, -1):
        for step in range(1, len(grid)):
            row = step if direction > 0 else len(grid) - 1 - step
            this, last = grid[row], grid[row - direction]
            for column in range(CELLS):
                reached = last[column] + single(_DRIVABLE_SLOPE)
                this[column] = reached if reached < this[column] else this[column]
