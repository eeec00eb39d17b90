"""The tracks' boxes, which stand on the ground and grow as more of an object is seen."""

import math

import numpy as np

from uniflow_core.common.arrays import Array, Float32, Float64, Int32
from uniflow_core.common.jit import inline, serial, single, unsigned
from uniflow_core.tracking.tracks import SIZES_KEPT, VELOCITY, Tracks, lengths

_MIN_SIZE_M = 0.2  # A single face or point still gets a box that can be seen.
_STEERS_M_S = 1.0  # At this speed, and above its own uncertainty, the velocity's direction counts half as the heading.
_VEHICLE_M = 2.5  # No walker is longer.
_VEHICLE_MEMORY_S, _WALKER_MEMORY_S = 60.0, 2.0  # How long a size lasts unseen. Walkers change shape, and company.
_CENTRING = 0.1  # The share of its slack that a box gives up each sweep, so that it cannot drift off its points.
_ABOVE_M = 0.5  # Points further over a box, as of a crown or a bridge, are not in it.
_X, _Y, _COSINE, _SINE, _HALF_LENGTH, _HALF_WIDTH, _TOP = range(7)


def outlines(tracks: Tracks, margin_m: Array | float) -> Float64:
    """Return the boxes, widened all round, as the compiled functions here take them."""
    length_m, width_m, top_m = tracks["size_m"].T
    axes = np.cos(tracks["heading"]), np.sin(tracks["heading"])
    return np.column_stack(
        [tracks["centre_m"], *axes, length_m / 2 + margin_m, width_m / 2 + margin_m, top_m + _ABOVE_M]
    )


def fit(tracks: Tracks, place_m: Float32, owner: Array, elapsed_s: float) -> None:
    """Turn, grow and move each box so that it holds its points. Every track has some."""
    velocity = tracks["state"][:, VELOCITY]
    speed = lengths(velocity)
    doubt = _STEERS_M_S**2 + 9 * tracks["covariance"][:, VELOCITY, VELOCITY]
    off = (np.arctan2(velocity[:, 1], velocity[:, 0]) - tracks["heading"] + np.pi) % (2 * np.pi) - np.pi
    is_reversed = abs(off) > np.pi / 2  # The box itself need not turn for that.
    off -= np.pi * np.sign(off) * is_reversed
    share = np.where(tracks["age_s"] > 0, speed**2 / (speed**2 + doubt), 1)
    tracks["heading"] += share * off + np.pi * (is_reversed & ((share > 0.5) | (tracks["age_s"] == 0)))

    outline = outlines(tracks, 0.0)
    low_m, high_m = _extents(outline, place_m, owner)
    seen_m = np.maximum(high_m - low_m * (1, 1, 0), _MIN_SIZE_M)
    memory_s = np.where(tracks["size_m"][:, 0] > _VEHICLE_M, _VEHICLE_MEMORY_S, _WALKER_MEMORY_S)
    faded_m = tracks["largest_m"] * np.exp(-elapsed_s / memory_s)[:, None, None]
    tracks["largest_m"] = -np.sort(-np.dstack([faded_m, seen_m]))[..., :SIZES_KEPT]
    tracks["size_m"] = np.maximum(tracks["largest_m"][..., -1], seen_m)

    # The side that faces the sensor is the one in view, so the unseen part lies behind it.
    cosine, sine = outline[:, _COSINE], outline[:, _SINE]
    x, y = tracks["centre_m"].T
    sensor_m = -np.stack([cosine * x + sine * y, cosine * y - sine * x], 1)
    middle_m, slack_m = (low_m + high_m)[:, :2] / 2, (tracks["size_m"] - seen_m)[:, :2] / 2
    behind_m = middle_m + np.clip(middle_m - sensor_m, -slack_m, slack_m)
    along_m, across_m = np.clip(_CENTRING * behind_m, middle_m - slack_m, middle_m + slack_m).T
    tracks["centre_m"] += np.stack([cosine * along_m - sine * across_m, sine * along_m + cosine * across_m], 1)


@inline
def _in_axes(outline: Float64, k: int, x: float, y: float) -> tuple[float, float]:
    x, y = x - outline[k, _X], y - outline[k, _Y]
    return outline[k, _COSINE] * x + outline[k, _SINE] * y, outline[k, _COSINE] * y - outline[k, _SINE] * x


@inline
def _outside_m(outline: Float64, k: int, place_m: Float32, i: int) -> float:
    """Return how far a point lies outside a box; negative inside it."""
    along_m, across_m = _in_axes(outline, k, place_m[i, 0], place_m[i, 1])
    beside_m = max(abs(along_m) - outline[k, _HALF_LENGTH], abs(across_m) - outline[k, _HALF_WIDTH])
    return float(max(beside_m, place_m[i, 2] - outline[k, _TOP]))


@serial
def count_inside(outline: Float64, place_m: Float32, group: Array, groups: int) -> Int32:
    """Return (groups, K): how many of each group's points lie in each box."""
    counts = np.zeros((groups, len(outline)), np.int32)
    for i in range(len(place_m)):
        for k in range(len(outline)):
            counts[group[i], k] += _outside_m(outline, k, place_m, i) < 0
    return counts


@serial
def nearest(outline: Float64, place_m: Float32, reach_m: float) -> Array:
    """Return the box that each point lies deepest in or nearest to, or -1 if none is within a reach."""
    found, best_m = np.full(len(place_m), -1), np.full(len(place_m), reach_m)
    for k in range(len(outline)):
        radius_m = math.hypot(outline[k, _HALF_LENGTH], outline[k, _HALF_WIDTH]) + 2 * reach_m
        for i in range(len(place_m)):
            if abs(place_m[i, 0] - outline[k, _X]) < radius_m:
                outside_m = _outside_m(outline, k, place_m, i)
                if outside_m < best_m[i]:
                    found[i], best_m[i] = k, outside_m
    return found


@serial
def within_plan(outline: Float64, xyz: Float32) -> Array:
    """Return the rows of all the points that lie in a box as seen from above, and of some near one."""
    is_near, coordinates = np.zeros(len(xyz), np.bool_), xyz.ravel()
    for k in range(len(outline)):
        cosine, sine = abs(outline[k, _COSINE]), abs(outline[k, _SINE])
        along_m, across_m = outline[k, _HALF_LENGTH] + 0.01, outline[k, _HALF_WIDTH] + 0.01
        x, reach_x = single(outline[k, _X]), single(cosine * along_m + sine * across_m)
        y, reach_y = single(outline[k, _Y]), single(sine * along_m + cosine * across_m)
        for i in range(len(xyz)):
            dx, dy = coordinates[unsigned(3 * i)] - x, coordinates[unsigned(3 * i + 1)] - y
            is_near[i] |= (abs(dx) < reach_x) & (abs(dy) < reach_y)
    rows, count = np.empty(len(xyz) + 1, np.int64), 0
    for i in range(len(xyz)):
        rows[unsigned(count)] = i
        count += is_near[i]
    return rows[:count]


@serial
def _extents(outline: Float64, place_m: Float32, owner: Array) -> tuple[Float64, Float64]:
    """Return the (K, 3) least and greatest coordinates of each box's points, in its axes."""
    low_m, high_m = np.full((len(outline), 3), np.inf), np.full((len(outline), 3), -np.inf)
    for i in range(len(place_m)):
        k = owner[i]
        along_m, across_m = _in_axes(outline, k, place_m[i, 0], place_m[i, 1])
        for axis, value_m in enumerate((along_m, across_m, np.float64(place_m[i, 2]))):
            low_m[k, axis], high_m[k, axis] = min(low_m[k, axis], value_m), max(high_m[k, axis], value_m)
    return low_m, high_m
