"""A costmap without a time axis, in which each cell is costed for the time when the robot could be there."""

import math
from typing import Any

import numpy as np

from uniflow_core.common.arrays import Array, Float32, Float64, UInt8
from uniflow_core.common.jit import inline, serial, single
from uniflow_core.common.settings import Settings
from uniflow_core.io.results import StampedObjects, StampedOccupancy
from uniflow_core.tracking.objects import CENTRE, ORIENTATION, VELOCITY, vectors

MAX_VALUE = 98  # Nav2 takes 100 for a wall, and newer releases take 99 for a certain collision.
_CELL_M = 0.1  # The costs are smooth on this scale.
_CELLS = 240  # On each side.
_SLACK_M = 4.0  # How far the robot may be from the centre. Nav2 logs a line whenever the grid moves.
_OVERHEAD_M = 2.5  # What is wholly this far above the robot's base, such as a drone, is not in its way.

# Standard deviations about the earliest time at which the robot could reach a cell.
_EARLY_S = 0.7  # A mover that passes sooner is gone by then. This allows for latency, and for a change of pace.
_LATE_S = 4.0  # A later one still matters, as the robot may linger. It makes the robot leave an oncoming person's lane.

_BODY_M = 0.25  # This much of a box's rim already slopes off, so that a controller can tell which way leads out.
_WANDER_M_S = 0.1  # On each axis: how fast a mover strays from a straight line, even if its velocity is known exactly.
_REACH_SIGMAS = 3.0  # From here on a cost rounds to 0.

# A mover: its centre from the grid's corner, its heading, and in its own axes its velocity and its box's core.
_FIELDS = "x_m y_m cos sin vx vy half_length_m half_width_m sigma_m growth_m_s confidence"
_MOVER = np.dtype([(name, np.float32) for name in _FIELDS.split()], align=True)


class OccupancyPredictor:
    """Remembers only where the grid lies."""

    def __init__(self) -> None:
        self._centre_m = np.zeros(3)

    def predict(self, stamped: StampedObjects, robot_m: Float64, settings: Settings) -> StampedOccupancy:
        """Return the grid round the robot's base. That and the objects are in a frame that stays put, with z up."""
        if np.abs(robot_m - self._centre_m).max() > _SLACK_M:
            self._centre_m = np.round(robot_m)
        corner_m = self._centre_m[:2] - _CELLS * _CELL_M / 2
        objects = stamped.objects[stamped.objects["z"] - stamped.objects["height"] / 2 < robot_m[2] + _OVERHEAD_M]
        movers = _movers(objects, corner_m, settings.robot_radius_m)
        place_m = (robot_m[:2] - corner_m).astype(np.float32)
        values = _grid(movers, place_m, settings.robot_speed_m_s, settings.prediction_horizon_s)
        origin_m = float(corner_m[0]), float(corner_m[1]), float(robot_m[2])
        return StampedOccupancy(stamped.stamp_ns, stamped.frame_id, origin_m, _CELL_M, values)


def _movers(objects: Array, corner_m: Float64, robot_radius_m: float) -> Array:
    x_m, y_m = (vectors(objects, CENTRE[:2]) - corner_m).T
    vx, vy = vectors(objects, VELOCITY[:2]).T
    qx, qy, qz, qw = vectors(objects, ORIENTATION).T
    yaw = np.arctan2(2 * (qw * qz + qx * qy), 1 - 2 * (qy**2 + qz**2))
    cos, sin = np.cos(yaw), np.sin(yaw)
    core_m = np.maximum(vectors(objects, ["length", "width"]) / 2 - _BODY_M, 0)
    sigma_m = np.full(len(objects), robot_radius_m + _BODY_M)
    growth_m_s = np.hypot(objects["velocity_sigma"] / math.sqrt(2), _WANDER_M_S)
    motion = [x_m, y_m, cos, sin, vx * cos + vy * sin, vy * cos - vx * sin]
    movers = np.column_stack([*motion, core_m, sigma_m, growth_m_s, objects["confidence"]])
    return movers[np.isfinite(movers).all(1)].astype(np.float32, order="C").view(_MOVER).ravel()


@serial
def _grid(movers: Array, robot_m: Float32, speed_m_s: float, horizon_s: float) -> UInt8:
    """Join the movers' risks as independent ones. The inner loop is all float32, so that it runs in SIMD."""
    free = np.ones((_CELLS, _CELLS), np.float32)
    centres_m = np.empty(_CELLS, np.float32)
    for cell in range(_CELLS):
        centres_m[cell] = (cell + 0.5) * _CELL_M
    robot_x_m, robot_y_m = robot_m[0], robot_m[1]
    for mover in movers:
        cos, sin = mover["cos"], mover["sin"]
        spread_m = _REACH_SIGMAS * math.hypot(mover["sigma_m"], mover["growth_m_s"] * horizon_s)
        reach_m = math.hypot(mover["half_length_m"], mover["half_width_m"]) + spread_m
        first, end = _swept_cells(mover["x_m"], (mover["vx"] * cos - mover["vy"] * sin) * horizon_s, reach_m)
        rows = _swept_cells(mover["y_m"], (mover["vx"] * sin + mover["vy"] * cos) * horizon_s, reach_m)
        xs_m = centres_m[first:end]
        for row in range(*rows):
            y_m = centres_m[row]
            shares = free[row, first:end]
            for i in range(len(shares)):
                east_m, north_m = xs_m[i] - robot_x_m, y_m - robot_y_m
                arrival_s = min(np.sqrt(east_m * east_m + north_m * north_m) / single(speed_m_s), single(horizon_s))
                ahead_m = (xs_m[i] - mover["x_m"]) * cos + (y_m - mover["y_m"]) * sin
                left_m = (y_m - mover["y_m"]) * cos - (xs_m[i] - mover["x_m"]) * sin
                miss = _squared_miss(mover, ahead_m, left_m, arrival_s, single(horizon_s))
                shares[i] *= single(1) - mover["confidence"] * _bell(miss)
    values = np.empty((_CELLS, _CELLS), np.uint8)
    for row in range(_CELLS):
        for column in range(_CELLS):
            values[row, column] = np.int32(single(MAX_VALUE + 0.5) - single(MAX_VALUE) * free[row, column])
    return values


@inline
def _swept_cells(start_m: float, travel_m: float, reach_m: float) -> tuple[int, int]:
    first = (start_m + min(travel_m, 0) - reach_m) / _CELL_M
    last = (start_m + max(travel_m, 0) + reach_m) / _CELL_M
    return int(min(max(first, 0), _CELLS)), int(min(max(last + 1, 0), _CELLS))


@inline
def _squared_miss(mover: Any, ahead_m: float, left_m: float, arrival_s: float, horizon_s: float) -> float:
    """Return by how many standard deviations, of place and time together, a mover misses a cell at its nearest."""
    vx, vy = mover["vx"], mover["vy"]
    # At the arrival, this is what still lies between the core and the cell. The mover closes it at its velocity.
    gap_x_m = _beyond(ahead_m - vx * arrival_s, mover["half_length_m"])
    gap_y_m = _beyond(left_m - vy * arrival_s, mover["half_width_m"])
    closing_m2_s = gap_x_m * vx + gap_y_m * vy
    window_s2 = single(_LATE_S**2) if closing_m2_s > 0 else single(_EARLY_S**2)
    # Both misses are Gaussian, so the time with the least sum is a weighted mean.
    delay_s = closing_m2_s * window_s2 / ((vx * vx + vy * vy) * window_s2 + _variance_m2(mover, arrival_s))
    time_s = min(max(arrival_s + delay_s, single(0)), horizon_s)
    gap_x_m = _beyond(ahead_m - vx * time_s, mover["half_length_m"])
    gap_y_m = _beyond(left_m - vy * time_s, mover["half_width_m"])
    delay_s = time_s - arrival_s
    return (gap_x_m * gap_x_m + gap_y_m * gap_y_m) / _variance_m2(mover, time_s) + delay_s * delay_s / window_s2


@inline
def _variance_m2(mover: Any, time_s: float) -> float:
    stray_m = mover["growth_m_s"] * time_s
    return mover["sigma_m"] * mover["sigma_m"] + stray_m * stray_m


@inline
def _beyond(offset_m: float, half_size_m: float) -> float:
    return offset_m - min(max(offset_m, -half_size_m), half_size_m)


@inline
def _bell(squared_sigmas: float) -> float:
    """Return nearly exp(-x / 2), as (1 - x / 16) ** 8, which has a SIMD form."""
    value = max(single(1) - squared_sigmas / single(16), single(0))
    value *= value
    value *= value
    return value * value
