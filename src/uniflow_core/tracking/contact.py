"""Giving movers back their wheels and feet, which lie so low that they were taken for ground."""

import math

import numpy as np

from uniflow_core.common.arrays import Array, Float32, Int32
from uniflow_core.common.jit import inline, serial, single, unsigned
from uniflow_core.ops.voxel_hash import find_key, new_slots, number_key, voxel_key
from uniflow_core.preprocess.downsample import GROUND
from uniflow_core.preprocess.ground import surface_z
from uniflow_core.preprocess.prepared import PreparedSweep
from uniflow_core.tracking.classes import AIRBORNE_M

_CELL_M = 0.12  # A point is a mover's if one of that mover's low points is in its cell, or in one next to it.
_BLOCKS = 128  # Of 1 m, along each side of a grid that wraps round.
_CLEAR_M = 0.07  # Above the surface. The road itself strays by less.


def with_wheels(sweep: PreparedSweep, moving: Array) -> Int32:
    """Return the sweep's `rows`, in which what stands off the road under a moving row has that row."""
    if sweep.is_planar:  # It has no ground.
        return sweep.rows
    rows = sweep.rows.copy()
    low = moving[sweep.ground.height_above(sweep.xyz[moving]) < AIRBORNE_M]  # What flies has no wheels.
    if len(low):
        _adopt(sweep.cloud.xyz, sweep.ground.nodes_m, sweep.xyz, low, rows)
    return rows


@inline
def _block(coordinate_m: float) -> int:
    return unsigned(int(single(coordinate_m) + single(8 * _BLOCKS)) & _BLOCKS - 1)


@serial
def _adopt(cloud: Float32, ground_m: Float32, xyz: Float32, low: Array, rows: Int32) -> None:
    most = 9 * len(low)
    slots, keys, above, count = new_slots(most), np.empty(most, np.int64), np.empty(most, np.int32), 0
    is_near = np.zeros((_BLOCKS, _BLOCKS), np.bool_)  # Spares nearly all of the ground the tests below.
    for row in low:
        i, j = math.floor(xyz[row, 0] / _CELL_M), math.floor(xyz[row, 1] / _CELL_M)
        for near in range(9):
            at = number_key(slots, keys, count, voxel_key(0, i + near // 3 - 1, j + near % 3 - 1))
            above[at] = row
            is_near[
                _block(xyz[row, 0] + (near // 3 - 1) * 2 * _CELL_M), _block(xyz[row, 1] + (near % 3 - 1) * 2 * _CELL_M)
            ] = True
            count += at == count
    for point in range(len(rows)):
        x, y = cloud[point, 0], cloud[point, 1]
        if (
            rows[point] == GROUND
            and is_near[_block(x), _block(y)]
            and cloud[point, 2] - surface_z(ground_m, x, y) > _CLEAR_M
        ):
            at = find_key(slots, keys, voxel_key(0, math.floor(x / _CELL_M), math.floor(y / _CELL_M)))
            rows[point] = above[at] if at >= 0 else GROUND
