"""Small things in the air that have changed their place, which must not pass for static if the network misses them.

The network's top band holds every height from 4.3 m up, it measures no climb, and rays that leave for the sky tell it
of no free space. So up there, its "static" may only mean that it saw nothing.
"""

import math

import numpy as np

from uniflow_core.common.arrays import Array, Bool, Float64
from uniflow_core.common.jit import plain, serial
from uniflow_core.ops.pillars import BANDS, Pillars, band_of, bin_index, grid_index, point_run

_OVERHEAD_M = 3.0  # Lower down, a lone patch is more often the roof of a van, or someone behind a hedge.
_SIZE_M = 1.5  # A large drone or bird.
_CLEAR_M = 2.2  # A thing floats if nothing else is this near to one of its points.
_MIN_POINTS = 3  # Fewer are dust, rain, or the tip of a twig.
_MOVING_M_S = 0.5  # The default of `moving_speed_m_s`.
_NOISE_M = 0.1  # A still thing's centroid wanders by about a voxel, as other rays hit it.


def displaced_floaters(pillars: Pillars, ages_s: tuple[float, ...]) -> Array:
    """Return the newest sweep's rows that float, and are not where the oldest sweep saw them."""
    return np.flatnonzero(_mark(pillars, len(ages_s) - 1, max(_MOVING_M_S * ages_s[-1], _NOISE_M)))


@serial
def _mark(pillars: Pillars, oldest: int, least_shift_m: float) -> Bool:
    """Judge each high bin of the newest sweep by the surroundings of its first point."""
    is_displaced = np.zeros(len(pillars.cell), np.bool_)
    cells = len(pillars.coordinates)
    now, then = np.empty(3), np.empty(3)
    for at in range(bin_index(cells, 0, band_of(_OVERHEAD_M), 0), bin_index(cells, 0, BANDS, 0)):
        first, last = plain(pillars.starts[at]), plain(pillars.starts[at + 1])
        if first == last or _gather(pillars, plain(0), first, _SIZE_M, now) < _MIN_POINTS:
            continue
        was_there = _gather(pillars, oldest, first, _CLEAR_M, then) > 0
        shift_m = math.sqrt((now[0] - then[0]) ** 2 + (now[1] - then[1]) ** 2 + (now[2] - then[2]) ** 2)
        for i in range(first, last):
            is_displaced[pillars.source[i]] = shift_m > least_shift_m or not was_there
    return is_displaced


@serial
def _gather(pillars: Pillars, sweep: int, seed: int, size_m: float, centroid: Float64) -> int:
    """Count a sweep's points within _CLEAR_M of a point, and find their centroid. Return 0 if any is beyond size_m."""
    points = pillars.points
    x, y, z = float(points[seed, 0]), float(points[seed, 1]), float(points[seed, 2])
    low, high = grid_index(y - _CLEAR_M), grid_index(y + _CLEAR_M)
    count = 0
    centroid[:] = 0
    for band in range(band_of(z - _CLEAR_M), band_of(z + _CLEAR_M) + 1):
        base = bin_index(len(pillars.coordinates), sweep, band, 0)
        for row in range(grid_index(x - _CLEAR_M), grid_index(x + _CLEAR_M) + 1):
            first, last = point_run(pillars, base, row, low, high)
            for i in range(first, last):
                squared = (points[i, 0] - x) ** 2 + (points[i, 1] - y) ** 2 + (points[i, 2] - z) ** 2
                if squared > _CLEAR_M**2:
                    continue
                if squared > size_m**2:
                    return 0
                count += 1
                for axis in range(3):
                    centroid[axis] += (points[i, axis] - centroid[axis]) / count
    return count
