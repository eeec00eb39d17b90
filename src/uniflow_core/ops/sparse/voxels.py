"""Points sorted into the voxels of a regular grid."""

from typing import NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict, PositiveFloat, model_validator

from uniflow_core.common.arrays import Array, Float32, Int32
from uniflow_core.common.jit import prange, serial, threaded
from uniflow_core.ops.sparse.tables import Shape
from uniflow_core.ops.voxel_hash import new_slots, number_key, voxel_key

POINT_FEATURES = 9

_MAX_CELLS = 20_000  # Per axis.


class Grid(BaseModel):
    """A box cut into voxels; each triple is x, y, z."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    voxel_m: tuple[PositiveFloat, PositiveFloat, PositiveFloat]
    lower_m: tuple[float, float, float]
    upper_m: tuple[float, float, float]

    @property
    def shape(self) -> Shape:
        """Rounded, not truncated: 153.6 / 0.2 falls just below 768."""
        return tuple(round((b - a) / v) for a, b, v in zip(self.lower_m, self.upper_m, self.voxel_m, strict=True))

    @model_validator(mode="after")
    def _check_shape(self) -> "Grid":
        if not all(1 <= size <= _MAX_CELLS for size in self.shape):
            raise ValueError(f"the grid has {self.shape} cells, and each axis must have 1 to {_MAX_CELLS}")
        return self


class Voxels(NamedTuple):
    """The n points of a cloud that lie in the grid, and the V voxels that they occupy."""

    rows: Array
    """(n,) ascending rows of the cloud."""
    voxel: Array
    """(n,) rows of `cells`."""
    cells: Int32
    """(V, 3), in no particular order."""
    features: Float32
    """(n, 9): the point, then its offsets from its voxel's mean and from its voxel's centre."""


def voxelise(xyz: Float32, grid: Grid) -> Voxels:
    """Find the voxels of (N, 3) points, leaving out those that are NaN or outside the grid."""
    lower_m, voxel_m = np.array(grid.lower_m, np.float32), np.array(grid.voxel_m, np.float32)
    # By NumPy, whose float32 division is exact, so that a point on a face lands where the reference puts it.
    with np.errstate(over="ignore"):
        places = (xyz.T - lower_m[:, None]) / voxel_m[:, None]
    rows, voxel, cells, means = _assign(xyz, places, np.array(grid.shape))
    return Voxels(
        rows, voxel, cells, _describe(xyz, rows, voxel, means, lower_m + (cells.astype(np.float32) + 0.5) * voxel_m)
    )


@serial
def _assign(xyz: Float32, places: Float32, shape: Array) -> tuple[Array, Array, Int32, Float32]:
    rows, voxel = np.empty(len(xyz), np.int64), np.empty(len(xyz), np.int64)
    cells, sums = np.empty((len(xyz), 3), np.int32), np.empty((len(xyz), 4))
    slots, keys = new_slots(len(xyz)), np.empty(len(xyz), np.int64)
    points = count = 0
    for i in range(len(xyz)):
        if not (0 <= places[0, i] < shape[0] and 0 <= places[1, i] < shape[1] and 0 <= places[2, i] < shape[2]):
            continue
        x, y, z = int(places[0, i]), int(places[1, i]), int(places[2, i])
        v = number_key(slots, keys, count, voxel_key(x, y, z))
        if v == count:
            cells[v, 0], cells[v, 1], cells[v, 2] = x, y, z
            sums[v, 0] = sums[v, 1] = sums[v, 2] = sums[v, 3] = 0
            count += 1
        for axis in range(3):
            sums[v, axis] += xyz[i, axis]
        sums[v, 3] += 1
        rows[points] = i
        voxel[points] = v
        points = points + 1
    return rows[:points], voxel[:points], cells[:count], (sums[:count, :3] / sums[:count, 3:]).astype(np.float32)


@threaded
def _describe(xyz: Float32, rows: Array, voxel: Array, means: Float32, centres: Float32) -> Float32:
    features = np.empty((len(rows), POINT_FEATURES), np.float32)
    for i in prange(len(rows)):
        for axis in range(3):
            value = features[i, axis] = xyz[rows[i], axis]
            features[i, 3 + axis], features[i, 6 + axis] = (
                value - means[voxel[i], axis],
                value - centres[voxel[i], axis],
            )
    return features
