"""Which voxels belong to the static scene.

The flow says what moves now. The tracks add hindsight: whatever lay in a track's way, and was not seen again once the
track had passed, was that track's own object, before it was seen to move or while it was missed.
"""

import math
from collections import defaultdict
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from uniflow_core.common.arrays import Array, Bool, Float32, Float64
from uniflow_core.common.errors import UniflowError
from uniflow_core.preprocess.ground import GROUND_MARGIN_M
from uniflow_train.results.mapping.sweeps import MapSweep
from uniflow_train.results.mapping.tiles import HEIGHT, INTENSITY, VALUES, XYZ, Tile
from uniflow_train.results.mapping.trails import Boxes, Trail, Trails

MAX_VOXELS = 50_000_000

_TILE_M = 32.0
_MAX_STEP_MS = 1000
_ROAD_M = 0.1  # Above the ground's surface. What the flow calls ground reaches higher, and takes in wheels.
_COVER_M = 3.0  # A far road's rings are up to twice this far apart.

_Index = tuple[int, ...]


class MapPoints(NamedTuple):
    """One point for each of N static voxels: the mean of its still points."""

    xyz: Float64
    intensity: Float32 | None
    removed: int
    """How many voxels were movers' or reflections."""


class StaticMap:
    """Holds its voxels and the live tracks' trails, and nothing else of the sweeps that it was given."""

    def __init__(self, voxel_m: float) -> None:
        self._voxel_m = voxel_m
        self._side = math.ceil(_TILE_M / voxel_m)
        self._tiles: dict[_Index, Tile] = {}
        self._trails = Trails()
        self._voxels = 0
        self._has_intensity = True
        self._stamp_ns, self._time_ms = 0, 0
        """The last sweep's stamp, and its time on a clock that only runs forwards."""

    def add(self, sweep: MapSweep) -> None:
        """Take the next sweep."""
        self._time_ms += min(max((sweep.stamp_ns - self._stamp_ns) // 10**6, 1), _MAX_STEP_MS)
        self._stamp_ns = sweep.stamp_ns
        self._has_intensity &= sweep.intensity is not None
        if len(sweep.xyz):
            self._add_points(sweep)
        if self._voxels > MAX_VOXELS:
            raise UniflowError(
                f"the map has outgrown its limit of {MAX_VOXELS:,} voxels: "
                f"raise --voxel-m from {self._voxel_m:g}, lower --range-m, or map the recording in parts"
            )
        self._trails.add(sweep.objects, sweep.origin_m, self._time_ms)
        for trail in self._trails.due(self._time_ms):
            self._sweep_out(trail)

    def finish(self) -> MapPoints:
        """End every track, and return the map."""
        for trail in self._trails.due(math.inf):
            self._sweep_out(trail)
        kept = [(tile.corner_m, tile.voxels["mean"][_is_static(tile.voxels)]) for tile in self._tiles.values()]
        xyz = np.concatenate([np.empty((0, 3)), *(corner_m + means[:, XYZ] for corner_m, means in kept)])
        values = np.concatenate([np.empty((0, VALUES), np.float32), *(means for _, means in kept)])
        is_real = ~_is_reflection(xyz, values[:, HEIGHT])
        intensity = values[is_real, INTENSITY] if kept and self._has_intensity else None
        return MapPoints(xyz[is_real], intensity, self._voxels - int(is_real.sum()))

    def _add_points(self, sweep: MapSweep) -> None:
        xyz = sweep.xyz + sweep.origin_m
        tiles, cells = np.divmod(np.floor(xyz / self._voxel_m).astype(np.int64), self._side)
        values = np.zeros((len(xyz), VALUES), np.float32)
        values[:, XYZ] = xyz - tiles * (self._side * self._voxel_m)
        values[:, HEIGHT] = sweep.height_m
        if sweep.intensity is not None:
            values[:, INTENSITY] = np.nan_to_num(sweep.intensity, posinf=0, neginf=0)
        codes = (tiles - tiles[0]) @ (2**40, 2**20, 1)
        order = np.argsort(codes, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(codes[order])) + 1):
            index = tuple(tiles[rows[0]].tolist())
            if index not in self._tiles:
                self._tiles[index] = Tile(np.array(index) * (self._side * self._voxel_m))
            self._voxels += self._tiles[index].add(self._time_ms, cells[rows], values[rows], sweep.is_mover[rows])

    def _sweep_out(self, trail: Trail) -> None:
        """Mark what a track passed through, unless it only slid along something that is otherwise seen to be still."""
        if (boxes := trail.take()) is None:
            return
        covers = [
            (tile.voxels, boxes.last_cover_ms(np.array(rows), tile.corner_m, tile.voxels))
            for tile, rows in self._tiles_under(boxes)
        ]
        if not trail.is_proved:
            its_own = [voxels[(last_ms > 0) & (voxels["moving"] > 0)] for voxels, last_ms in covers]
            trail.is_proved = sum(np.sign(own["moving"] - own["still"] - 0.5).sum() for own in its_own) > 0
        for voxels, last_ms in covers if trail.is_proved else ():
            voxels["swept_ms"] = np.maximum(voxels["swept_ms"], last_ms)

    def _tiles_under(self, boxes: Boxes) -> list[tuple[Tile, list[int]]]:
        """Return each tile that some of the boxes may reach, with those boxes' rows."""
        rows = defaultdict(list)
        reach_m = boxes.reach_m()
        tile_m = self._side * self._voxel_m
        lows, highs = (((boxes.centre_m + side * reach_m) // tile_m).astype(int) for side in (-1, 1))
        for row, (low, high) in enumerate(zip(lows.tolist(), (highs + 1).tolist(), strict=True)):
            for index in product(*map(range, low, high)):
                rows[index].append(row)
        return [(self._tiles[index], own) for index, own in rows.items() if index in self._tiles]


def _is_reflection(xyz: Float64, height_m: Float32) -> Bool:
    """A ray that a car or a puddle turns aside seems to end under the road. A ditch has no road over it."""
    is_sunken = height_m < -GROUND_MARGIN_M
    road_m = xyz[abs(height_m) < _ROAD_M]
    if not is_sunken.any() or not len(road_m):
        return np.zeros_like(is_sunken)
    distance_m, nearest = KDTree(road_m[:, :2], balanced_tree=False).query(xyz[is_sunken, :2])
    is_sunken[is_sunken] = (distance_m < _COVER_M) & (road_m[nearest, 2] > xyz[is_sunken, 2] + GROUND_MARGIN_M)
    return np.asarray(is_sunken)


def _is_static(voxels: Array) -> Bool:
    """Outside the trails, one still point is enough: movers there are false ones, or too brief to have stood."""
    is_road = voxels["mean"][:, HEIGHT] < _ROAD_M  # A small error in the poses lifts it into the boxes above it.
    has_gone = ((voxels["still_ms"] <= voxels["swept_ms"]) & ~is_road) | (voxels["moving"] > voxels["still"])
    return np.asarray((voxels["still"] > 0) & ~((voxels["swept_ms"] > 0) & has_gone))
