"""Which cells of the floor the sensor has seen across, and which it has seen an obstacle in."""

import numpy as np
from PIL import Image, ImageDraw

from uniflow_core.common.arrays import Array, Bool, Float64
from uniflow_core.common.errors import UniflowError
from uniflow_core.preprocess.ground import GROUND_MARGIN_M
from uniflow_train.results.mapping.sweeps import MapSweep

MAX_CELLS = 50_000_000
HEADROOM_M = 2.0
"""What is higher than this above the ground, such as a ceiling or a door's lintel, is no obstacle."""

_BEARINGS = 720
_GAP_BEARINGS = 2  # A coarse scanner leaves so many in a row without a ray.
_SPARE_M = 10.0  # The grid grows by this much more than it must, so that it is seldom copied.


def is_obstacle(height_m: Array) -> Bool:
    """Say which heights above the ground are in a robot's way."""
    return np.asarray((height_m >= GROUND_MARGIN_M) & (height_m <= HEADROOM_M))


class FreeSpace:
    """Counts sweeps in a grid that grows. Its arrays are indexed by x and then by y."""

    def __init__(self, cell_m: float) -> None:
        self.cell_m = cell_m
        self.corner = np.zeros(2, np.int64)
        """The first cell's indices, counted from the frame's origin."""
        self.passes = np.zeros((0, 0), np.uint32)
        self.hits = np.zeros((0, 0), np.uint32)

    def add(self, sweep: MapSweep) -> None:
        """Take the next sweep."""
        places_m = sweep.xyz[:, :2] + sweep.origin_m[:2]
        is_in_way = is_obstacle(sweep.height_m)
        is_floor = abs(sweep.height_m) < GROUND_MARGIN_M
        for rows, viewpoint_m in sweep.views:
            sensor_m = (viewpoint_m + sweep.origin_m)[:2]
            rays_m = (places_m[rows] - sensor_m) @ (1, 1j)
            outline_m = _outline(rays_m[is_in_way[rows]], rays_m[is_floor[rows]])
            self._add_passes(self._cells(np.column_stack([outline_m.real, outline_m.imag]) + sensor_m))
        # From above, the floor is also seen behind low obstacles.
        for name, chosen in (("passes", is_floor), ("hits", is_in_way & ~sweep.is_mover)):
            x, y = self._cells(places_m[chosen]).T
            getattr(self, name)[x, y] += 1

    def _add_passes(self, polygon: Array) -> None:
        low, high = polygon.min(0), polygon.max(0) + 1
        image = Image.new("L", tuple((high - low)[::-1].tolist()))
        ImageDraw.Draw(image).polygon((polygon - low)[:, ::-1].ravel().tolist(), fill=1)
        self.passes[low[0] : high[0], low[1] : high[1]] += np.asarray(image)

    def _cells(self, places_m: Float64) -> Array:
        """Return the (N, 2) indices of some places, after growing the grid to hold them."""
        cells = np.floor(places_m / self.cell_m).astype(np.int64)
        if len(cells):
            if not self.passes.size:
                self.corner = cells[0].copy()
            lacking = np.array([self.corner - cells.min(0), cells.max(0) + 1 - self.corner - self.passes.shape]).T
            if (lacking > 0).any():
                self._grow((lacking + round(_SPARE_M / self.cell_m)) * (lacking > 0))
        return np.asarray(cells - self.corner)

    def _grow(self, padding: Array) -> None:
        if (padding.sum(1) + self.passes.shape).prod(dtype=float) > MAX_CELLS:
            raise UniflowError(
                f"the grid has outgrown its limit of {MAX_CELLS:,} cells: "
                f"raise --voxel-m from {self.cell_m:g}, lower --range-m, or map the recording in parts"
            )
        self.passes = np.pad(self.passes, padding)
        self.hits = np.pad(self.hits, padding)
        self.corner = self.corner - padding[:, 0]


def _outline(obstacles_m: Array, floor_m: Array) -> Array:
    """Return the free space round a sensor as a polygon. All places are x + iy, counted from the sensor.

    Along each bearing it reaches to the nearest obstacle, or else to the farthest floor. A miss proves nothing.
    """
    nearest_m = np.full(_BEARINGS, np.inf)
    farthest_m = np.zeros(_BEARINGS)
    np.minimum.at(nearest_m, _bearings(obstacles_m), abs(obstacles_m))
    np.maximum.at(farthest_m, _bearings(floor_m), abs(floor_m))
    reach_m = np.where(np.isfinite(nearest_m), nearest_m, farthest_m)
    if len(seen := np.flatnonzero(reach_m)):
        following = np.searchsorted(seen, np.arange(_BEARINGS))
        before, after = seen[following - 1], seen[following % len(seen)]
        is_bridged = (reach_m == 0) & ((after - before - 1) % _BEARINGS <= _GAP_BEARINGS)
        reach_m = np.where(is_bridged, np.minimum(reach_m[before], reach_m[after]), reach_m)
    edges = np.arange(_BEARINGS)[:, None] + (0, 1)
    return np.asarray((reach_m[:, None] * np.exp(2j * np.pi * edges / _BEARINGS)).ravel())


def _bearings(rays_m: Array) -> Array:
    return np.asarray(np.floor(np.angle(rays_m) / (2 * np.pi) * _BEARINGS).astype(int) % _BEARINGS)
