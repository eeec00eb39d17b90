"""Which of a sweep's points a model sees: those off the ground and in range, perhaps one per voxel."""

import numpy as np

from uniflow_core.common.arrays import Float32, Int32
from uniflow_core.common.jit import inline, plain, serial, single, unsigned
from uniflow_core.ops.bits import bits_before, count_before
from uniflow_core.ops.voxel_hash import new_slots, number_key, voxel_key
from uniflow_core.preprocess.ground import GROUND_MARGIN_M

UNUSED, GROUND = -1, -2
"""In place of a row, for the points that a model does not see."""

VOXEL_M = 0.1
"""The shipped network was trained on centroids of voxels this large."""

_MAX_HEIGHT_M = 50.0  # Points further above or below the ground are not traffic, and would only widen the grids.
_COUNT = 3  # The column after a voxel's sums of x, y and z.


def classify_points(xyz: Float32, height_m: Float32, range_m: float) -> tuple[Int32, Int32]:
    """Return UNUSED, GROUND or 0 for each point, and the points that have 0: those that are kept."""
    return _classify(xyz.ravel(), height_m, float(range_m))


def select_points(xyz: Float32, rows: Int32, kept: Int32, downsample: bool) -> Float32:
    """Given `classify_points`, return the kept points or their voxels' centroids, and write those points' rows."""
    if not downsample:
        rows[kept] = np.arange(len(kept))
        return xyz.take(kept, 0)
    return _reduce(xyz, kept, *_places(xyz.ravel(), kept), rows)


@serial
def _classify(coordinates: Float32, height_m: Float32, range_m: float) -> tuple[Int32, Int32]:
    """Points are given as x, y, z, x, y, z and so on: a known stride lets the loop vectorise."""
    rows, kept, count = np.empty(len(height_m), np.int32), np.empty(len(height_m) + 1, np.int32), 0
    for i in range(len(rows)):
        x, y = coordinates[unsigned(3 * i)], coordinates[unsigned(3 * i + 1)]
        is_used = (x * x + y * y < single(range_m * range_m)) & (abs(height_m[i]) < single(_MAX_HEIGHT_M))
        rows[i] = GROUND * (height_m[i] < single(GROUND_MARGIN_M)) if is_used else UNUSED
    for i in range(len(rows)):
        kept[unsigned(count)] = i
        count += rows[i] == 0
    return rows, kept[:count]


@inline
def _voxel_index(coordinate_m: float) -> int:
    return plain(np.int32(np.floor(coordinate_m * single(1 / VOXEL_M))))  # type: ignore[arg-type]


@serial
def _places(coordinates: Float32, kept: Int32) -> tuple[Int32, int]:
    """Number each kept point's block of 4 x 4 x 4 voxels. Return 64 times that plus its voxel, and the blocks' count.

    A scan stays in a block for several points, so only the first of such a run is looked up.
    """
    keys, within = np.empty(len(coordinates) // 3, np.int64), np.empty(len(coordinates) // 3, np.uint8)
    for n in range(len(keys)):  # For every point, which vectorises.
        i, j = _voxel_index(coordinates[unsigned(3 * n)]), _voxel_index(coordinates[unsigned(3 * n + 1)])
        k = _voxel_index(coordinates[unsigned(3 * n + 2)])
        keys[n], within[n] = voxel_key(i >> 2, j >> 2, k >> 2), (k & 3) * 16 + (i & 3) * 4 + (j & 3)
    heads, places, runs, last = np.empty(len(kept), np.int64), np.empty(len(kept), np.int32), 0, 1 << 62
    for n in range(len(kept)):
        key = keys[unsigned(kept[n])]
        runs += key != last
        heads[unsigned(runs - 1)], places[n], last = key, runs - 1, key
    slots, blocks = new_slots(runs), 0
    for run in range(runs):
        heads[run] = number_key(slots, keys, blocks, heads[run])
        blocks += heads[run] == blocks
    for n in range(len(kept)):
        places[n] = 64 * heads[unsigned(places[n])] + within[unsigned(kept[n])]
    return places, blocks


@serial
def _reduce(xyz: Float32, kept: Int32, places: Int32, blocks: int, rows: Int32) -> Float32:
    """Return the centroids of the kept points' voxels, and write those points' rows."""
    filled = np.zeros(blocks, np.uint64)
    for n in range(len(kept)):
        filled[unsigned(places[n] >> 6)] |= unsigned(1) << unsigned(places[n] & 63)
    before, count = count_before(filled)
    for n in range(len(kept)):  # Numbering and summing apart let the processor look further ahead.
        rows[unsigned(kept[n])] = bits_before(filled, before, plain(places[n]))
    sums = np.zeros((count, 4), np.float32)
    for n in range(len(kept)):
        at = unsigned(kept[n])
        row, x, y, z = unsigned(rows[at]), xyz[at, 0], xyz[at, 1], xyz[at, 2]
        sums[row, 0], sums[row, 1] = sums[row, 0] + x, sums[row, 1] + y
        sums[row, 2], sums[row, _COUNT] = sums[row, 2] + z, sums[row, _COUNT] + single(1)
    centroids = np.empty((count, 3), np.float32)
    for row in range(count):
        for axis in range(3):
            centroids[row, axis] = sums[row, axis] / sums[row, _COUNT]
    return centroids
