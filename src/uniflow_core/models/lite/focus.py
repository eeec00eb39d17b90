"""Sparing a model the parts of a scene that it has found still, for as long as nothing changes there.

The ground is divided into tiles that stay put. The model is shown a tile, in every sweep of the window, if there or
next to it the range images disagree more than they usually do, the model last had a doubt, or an object is expected.
It is also shown a sector that goes round like a radar's, which finds what moves too subtly for those.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Array, Bool, Float32, Float64, Int32
from uniflow_core.common.jit import serial, single, unsigned
from uniflow_core.common.side_by_side import side_by_side
from uniflow_core.models.flow_model import NO_OBJECT, FlowModel, Forecast, Motion
from uniflow_core.ops.se3 import invert
from uniflow_core.preprocess.prepared import PreparedSweep, Window
from uniflow_core.preprocess.visibility import surprise

_SIDE = 256  # Tiles of 1 m. The grid wraps round, and is wider than a sweep.
_TILES = _SIDE**2

_ROUND_S = 0.6  # The sector's time for one turn.
_FEW_POINTS = 2000  # The sector holds about this many at least, so a small cloud is always shown whole.
# A tile has changed if its surprise exceeds the first, plus the second times its baseline.
_CHANGE, _OVER_BASELINE = 3.0, 2.0
_HABIT = 0.5  # How far the baseline follows each time. At 1, a mover that the model misses once would join it.
_SPARSE_M = 12.0  # Beyond this range a thing has few points, so each counts for more.
_UNCOVERED = 0.1  # The surprise of a point whose place was hidden, beside one whose place was seen to be free.
_CONTEXT_M = 1.0  # Around a tracked object, so that its speed hardly depends on what else happens to be shown.
_SURELY_STILL = 0.85  # A still point with less confidence is in doubt.
_UNSEEN_CONFIDENCE = 0.99  # Of a point that the model is not shown, as nothing has changed there.


class _Visit(NamedTuple):
    """The last sweep that was estimated."""

    stamp_ns: int
    grid_from_odom: Float64
    bearing: float
    """Where its sector ended."""


class Focus:
    """Runs a model on one unbroken series of windows. Time may run either way."""

    def __init__(self, model: FlowModel) -> None:
        self._model = model
        self._last: _Visit | None = None
        self._baseline = np.zeros(_TILES, np.float32)
        """Each tile's surprise when it was found still: foliage always has some."""
        self._doubted: Array = np.empty(0, np.int32)

    def estimate(self, window: Window, forecast: Forecast, ignored: Callable[[PreparedSweep], Array]) -> Motion:
        """As `FlowModel.estimate`. What the model is not shown stands still. `ignored` rows draw no attention."""
        if not self._model.spec.may_be_cropped:
            return self._model.estimate(window, forecast)
        sweep, last = window[0], self._last
        grid_from_level = _flat(last.grid_from_odom @ sweep.odom_from_level) if last else np.eye(4)
        grid_from_odom = grid_from_level @ invert(sweep.odom_from_level)
        own = [ignored(each) for each in window[:2]]
        tiles, come, gone = _survey(window, grid_from_odom, own)
        occupied, bearings, costs, change = _by_tile(tiles[0], come, tiles[1], gone, grid_from_level)

        share = max(abs(sweep.stamp_ns - last.stamp_ns) / 1e9 / _ROUND_S, _FEW_POINTS / len(sweep.xyz)) if last else 1
        is_shown = np.full(_TILES, share >= 1)
        age_s = abs(sweep.stamp_ns - window[-1].stamp_ns) / 1e9
        wanted: Array = _tiles(grid_from_level, _trails(forecast, age_s)).astype(np.int64)
        bearing = 0.0
        if last and share < 1:
            sector, bearing = _sector(bearings, costs, last.bearing, share)
            changed = occupied[change > _CHANGE + _OVER_BASELINE * self._baseline[occupied]]
            wanted = np.concatenate([wanted, occupied[sector], changed, self._doubted])
        _show_around(wanted, is_shown)
        motion = self._estimate_part(window, forecast, tiles, is_shown)

        assert motion.confidence is not None
        is_doubted = (motion.confidence < _SURELY_STILL) | (motion.objects != NO_OBJECT)
        is_doubted[own[0]] = False
        self._doubted = tiles[0].compress(is_doubted)
        self._baseline[occupied] += _HABIT * (change - self._baseline[occupied]) * is_shown[occupied]
        self._baseline[self._doubted] = 0
        self._last = _Visit(sweep.stamp_ns, grid_from_odom, bearing)
        return motion

    def _estimate_part(self, window: Window, forecast: Forecast, tiles: list[Int32], is_shown: Bool) -> Motion:
        crops = [_crop(each.xyz, own, is_shown) for each, own in zip(window, tiles, strict=True)]
        rows, count = crops[0][0], len(window[0].xyz)
        velocity, objects = np.zeros((count, 3), np.float32), np.full(count, NO_OBJECT, np.int32)
        confidence = np.full(count, _UNSEEN_CONFIDENCE, np.float32)
        if not len(rows):
            return Motion(velocity, confidence=confidence, objects=objects)
        # A window's sweeps may not be empty.
        parts = [replace(each, xyz=xyz) if len(xyz) else each for each, (_, xyz) in zip(window, crops, strict=True)]
        part = self._model.estimate(parts, forecast)
        assert part.objects is not None
        assert part.confidence is not None
        _uncrop(rows, (part.velocity, part.confidence, part.objects), velocity, confidence, objects)
        return part._replace(velocity=velocity, confidence=confidence, objects=objects)


def _flat(pose: Float64) -> Float64:
    """Keep only a pose's turn and shift along the ground."""
    yaw, flat = math.atan2(pose[1, 0], pose[0, 0]), np.eye(4)
    flat[:2] = (
        (math.cos(yaw), -math.sin(yaw), 0, pose[0, 3] % _SIDE),
        (math.sin(yaw), math.cos(yaw), 0, pose[1, 3] % _SIDE),
    )
    return flat


def _survey(window: Window, grid_from_odom: Float64, ignored: list[Array]) -> tuple[list[Int32], Float32, Float32]:
    """Return each sweep's tiles, and the surprise at each point of the newest two: has it come, or gone?"""

    def seen_by(seer: PreparedSweep, seen: PreparedSweep, hidden: float = 0.0) -> Float32:
        return surprise(seer.images, invert(seer.odom_from_level) @ seen.odom_from_level, seen.xyz, hidden)

    def find_come() -> Float32:
        come = seen_by(window[1], window[0], _UNCOVERED)
        if len(window) > 2:  # Slow things show only over a longer time.
            np.maximum(come, seen_by(window[-1], window[0]), out=come)
        return come

    def find_gone() -> tuple[list[Int32], Float32]:
        tiles = [_tiles(grid_from_odom @ each.odom_from_level, each.xyz.ravel()) for each in window]
        return tiles, seen_by(window[0], window[1])

    come, tiles_and_gone = side_by_side(find_come, find_gone)
    tiles, gone = tiles_and_gone
    come[ignored[0]] = gone[ignored[1]] = 0
    return tiles, come, gone


@serial
def _by_tile(
    newest: Int32, come: Float32, previous: Int32, gone: Float32, grid_from_level: Float64
) -> tuple[Array, Float64, Float32, Float32]:
    """Return the tiles with points or a surprise, their bearings along the grid's axes, their costs and surprise."""
    points, change = np.zeros(_TILES, np.float32), np.zeros(_TILES, np.float32)
    _tally(newest, np.ones_like(come), points)
    _tally(newest, come, change)
    _tally(previous, gone, change)
    tiles, bearings = np.empty(_TILES, np.int64), np.empty(_TILES)
    offsets_m = np.empty((2, _SIDE))  # From the sensor to each row, and to each column.
    for axis in range(2):
        for k in range(_SIDE):
            offsets_m[axis, k] = (k - grid_from_level[axis, 3] + 0.5 + _SIDE / 2) % _SIDE - _SIDE / 2
    count = 0
    for tile in range(_TILES):
        if points[tile] + change[tile] > 0:
            x_m, y_m = offsets_m[0, tile // _SIDE], offsets_m[1, tile % _SIDE]
            tiles[count], bearings[count], points[count] = tile, math.atan2(y_m, x_m), np.sqrt(points[tile])
            change[count] = change[tile] * max(math.sqrt(x_m**2 + y_m**2) / _SPARSE_M, 1)
            count += 1
    return tiles[:count], bearings[:count], points[:count], change[:count]


def _sector(bearings: Float64, costs: Float32, start: float, share: float) -> tuple[Array, float]:
    """Return the tiles from a bearing on that make up a share of the cost, and the bearing at which they end."""
    order = np.argsort((bearings - start) % math.tau)
    total = np.cumsum(costs[order])
    sector = order[: np.searchsorted(total, share * total[-1]) + 1]
    return sector, float(bearings[sector[-1]]) + 1e-6


@serial
def _trails(forecast: Forecast, age_s: float) -> Float32:
    """Return places, at most 1 m apart, that cover each box and its way during the last seconds: x, y, z and so on."""
    places = []
    for k in range(len(forecast.heading)):
        cosine, sine = math.cos(forecast.heading[k]), math.sin(forecast.heading[k])
        way_m = -age_s * (forecast.velocity[k, 0] * cosine + forecast.velocity[k, 1] * sine)
        length_m, width_m = forecast.size_m[k, 0] + abs(way_m) + 2 * _CONTEXT_M, forecast.size_m[k, 1] + 2 * _CONTEXT_M
        for row in range(int(length_m) + 2):
            for column in range(int(width_m) + 2):
                along_m = way_m / 2 + length_m * (row / (int(length_m) + 1) - 0.5)
                across_m = width_m * (column / (int(width_m) + 1) - 0.5)
                places.append(forecast.centre_m[k, 0] + cosine * along_m - sine * across_m)
                places.append(forecast.centre_m[k, 1] + sine * along_m + cosine * across_m)
                places.append(0.0)
    return np.array(places, np.float32)


@serial
def _tiles(grid_from_level: Float64, coordinates: Float32) -> Int32:
    """Return the tile of each point, given as x, y, z, x, y, z and so on: a known stride lets the loop vectorise."""
    tiles, pose = np.empty(len(coordinates) // 3, np.int32), grid_from_level
    xx, xy, x0 = single(pose[0, 0]), single(pose[0, 1]), single(pose[0, 3] + 16 * _SIDE)  # So that none is negative.
    yx, yy, y0 = single(pose[1, 0]), single(pose[1, 1]), single(pose[1, 3] + 16 * _SIDE)
    for i in range(len(tiles)):
        x, y = coordinates[unsigned(3 * i)], coordinates[unsigned(3 * i + 1)]
        row, column = np.int32(xx * x + xy * y + x0), np.int32(yx * x + yy * y + y0)
        tiles[i] = (row & _SIDE - 1) * _SIDE + (column & _SIDE - 1)
    return tiles


@serial
def _tally(tiles: Int32, values: Float32, totals: Float32) -> None:
    quarter = len(tiles) // 4
    for i in range(quarter):  # Neighbours share a tile, and each sum would wait for the last.
        for part in range(4):
            totals[unsigned(tiles[unsigned(part * quarter + i)])] += values[unsigned(part * quarter + i)]
    for i in range(4 * quarter, len(tiles)):
        totals[unsigned(tiles[i])] += values[i]


@serial
def _show_around(tiles: Array, is_shown: Bool) -> None:
    for tile in tiles:
        for row in range(tile // _SIDE - 1, tile // _SIDE + 2):
            for column in range(tile - 1, tile + 2):
                is_shown[(row & _SIDE - 1) * _SIDE + (column & _SIDE - 1)] = True


@serial
def _crop(xyz: Float32, tiles: Int32, is_shown: Bool) -> tuple[Array, Float32]:
    """Return the rows that are shown, and their points."""
    rows, count = np.empty(len(xyz) + 1, np.int64), 0
    for i in range(len(xyz)):
        rows[unsigned(count)] = i
        count += is_shown[unsigned(tiles[i])]
    kept = np.empty((count, 3), np.float32)
    for k in range(count):
        for axis in range(3):
            kept[k, axis] = xyz[unsigned(rows[k]), axis]
    return rows[:count], kept


@serial
def _uncrop(
    rows: Array, part: tuple[Float32, Float32, Int32], velocity: Float32, confidence: Float32, objects: Int32
) -> None:
    """Write the shown rows' results. Only what belongs to an object, or is not estimated, has a velocity."""
    for k, row in enumerate(rows):
        confidence[row], objects[row] = part[1][k], part[2][k]
        if objects[row] != NO_OBJECT or np.isnan(part[0][k, 0]):
            for axis in range(3):
                velocity[row, axis] = part[0][k, axis]
