"""The tracks' boxes, which stand on the ground and grow as more of an object is seen."""

import math

import numpy as np

from uniflow_core.common.arrays import Array, Float32, Float64
from uniflow_core.common.jit import inline, plain, serial, unsigned
from uniflow_core.common.types import PointClass
from uniflow_core.tracking.classes import TYPICAL_SIZE_M, is_vehicle
from uniflow_core.tracking.detections import Detections
from uniflow_core.tracking.tracks import SIZES_KEPT, VELOCITY, Track, Tracks, direction, set_xy, xy_of

MIN_SIZE_M = 0.2  # A single face or point still gets a box that can be seen.
_STEERS_M_S = 1.0  # At this speed, and above its own uncertainty, the velocity's direction counts half as the heading.
_VEHICLE_M = 2.5  # No walker is longer.
_VEHICLE_MEMORY_S, _WALKER_MEMORY_S = 60.0, 2.0  # How long a size lasts unseen. Walkers change shape, and company.
_CENTRING = 0.1  # The share of its slack that a box gives up each sweep, so that it cannot drift off its points.
_ABOVE_M = 0.5  # Points further over a box, as of a crown or a bridge, are not in it.
_MEAN_SIGHTINGS = 8  # A walker's size is the mean over so many, which is a stride.
_WHOLE = (0.7, 0.78)  # What shows these shares of its class's typical length and width is taken to be seen whole.
_DENSE_POINTS = 250  # With fewer, the beams are likely to have missed its ends even so.
_SKIN_M = 0.1  # A vehicle is this much wider than its voxels' centroids, as its sides are curved.
_STRAY_SHARE, _BINS = 0.02, 64  # Of the points on each side, which are mirrors, kerbs or noise, and widen no box.
_CELL_M, _CELLS = 2.0, 128  # Of a grid that wraps round, for finding the boxes near a point.
_X, _Y, _COSINE, _SINE, _HALF_LENGTH, _HALF_WIDTH, _TOP = range(7)


@serial
def outlines(tracks: Tracks, margin_m: float) -> Float64:
    """Return the boxes round what has been seen, widened all round, as the compiled functions here take them."""
    outline = np.empty((len(tracks), _TOP + 1))
    for k, track in enumerate(tracks):
        _describe(outline[k], track, xy_of(track["centre_m"]), xy_of(track["size_m"]), margin_m)
    return outline


@serial
def whole_outlines(tracks: Tracks, margins_m: Float64) -> Float64:
    """As `outlines`, with what is unseen of the objects, and a margin for each."""
    outline = np.empty((len(tracks), _TOP + 1))
    for k, track in enumerate(tracks):
        centre_m, size_m = whole(track)
        _describe(outline[k], track, centre_m, size_m, margins_m[k])
    return outline


def ceilings_m(outline: Float64) -> Float64:
    """Return the heights above the ground up to which points count as in the boxes."""
    return outline[:, _TOP]


@serial
def whole(track: Track) -> tuple[complex, complex]:
    """Return the centre of the whole object, which its class completes, and its length and width as x and y."""
    is_walker = track["class"] == PointClass.PEDESTRIAN.value
    sparseness = 0.0 if is_walker else 1 / (1 + (track["points"] / _DENSE_POINTS) ** 2)
    ahead = direction(track["heading"])
    centre_m, size_m = np.empty(2), np.empty(2)
    set_xy(centre_m, xy_of(track["centre_m"]) / ahead)
    for axis in range(2):
        typical_m = TYPICAL_SIZE_M[track["class"], axis]
        seen_m = track["mean_size_m"][axis] if is_walker or axis else track["size_m"][axis]
        seen_m += _SKIN_M * (axis and is_vehicle(track))
        unseen = sparseness if seen_m > _WHOLE[axis] * typical_m else 1.0
        size_m[axis] = seen_m + unseen * max(typical_m - seen_m, 0)
        # The sides that face the sensor are the ones in view, so they stay where they are.
        slack_m = 0.0 if is_walker else (size_m[axis] - track["size_m"][axis]) / 2
        centre_m[axis] += _within(centre_m[axis], abs(slack_m)) * math.copysign(1, slack_m)
    return xy_of(centre_m) * ahead, xy_of(size_m)


@serial
def fit(tracks: Tracks, found: Detections, place_m: Float32, owner: Array, elapsed_s: float) -> None:
    """Turn, grow and move the box of each track that has points, so that it holds them."""
    for k, track in enumerate(tracks):
        if found.points[k]:
            _steer(track)
    outline = outlines(tracks, 0.0)
    low_m, high_m = _extents(outline, place_m, owner)
    for k, track in enumerate(tracks):
        if found.points[k]:
            _hold(track, low_m[k], high_m[k], _in_axes(outline, k, 0.0, 0.0), elapsed_s)


@serial
def _describe(outline: Float64, track: Track, centre_m: complex, size_m: complex, margin_m: float) -> None:
    outline[_X], outline[_Y] = centre_m.real, centre_m.imag
    outline[_COSINE], outline[_SINE] = math.cos(track["heading"]), math.sin(track["heading"])
    outline[_HALF_LENGTH], outline[_HALF_WIDTH] = size_m.real / 2 + margin_m, size_m.imag / 2 + margin_m
    outline[_TOP] = track["size_m"][2] + _ABOVE_M


@serial
def _steer(track: Track) -> None:
    velocity = xy_of(track["state"][VELOCITY])
    doubt = _STEERS_M_S**2 + 9 * track["covariance"][VELOCITY, VELOCITY]
    off = (math.atan2(velocity.imag, velocity.real) - track["heading"] + math.pi) % (2 * math.pi) - math.pi
    is_reversed = abs(off) > math.pi / 2  # The box itself need not turn for that.
    off -= math.copysign(math.pi, off) * is_reversed
    share = abs(velocity) ** 2 / (abs(velocity) ** 2 + doubt) if track["age_s"] > 0 else 1.0
    track["heading"] += share * off + math.pi * (is_reversed and share > 0.5)


@serial
def _hold(track: Track, low_m: Float64, high_m: Float64, sensor_m: tuple[float, float], elapsed_s: float) -> None:
    """Take the points' least and greatest coordinates, and the sensor's place, in the box's axes."""
    fade = math.exp(-elapsed_s / (_VEHICLE_MEMORY_S if track["size_m"][0] > _VEHICLE_M else _WALKER_MEMORY_S))
    track["bottom_m"] = min(track["bottom_m"], low_m[2]) if track["sightings"] else low_m[2]
    _grow(track, plain(2), max(high_m[2], MIN_SIZE_M), fade)
    for axis in range(2):
        seen_m = max(high_m[axis] - low_m[axis], MIN_SIZE_M)
        _grow(track, axis, seen_m, fade)
        mean_m = track["mean_size_m"]
        mean_m[axis] += (seen_m - mean_m[axis]) / min(track["sightings"] + 1, _MEAN_SIGHTINGS)
        # The side that faces the sensor is the one in view, so the unseen part lies behind it.
        middle_m, slack_m = (low_m[axis] + high_m[axis]) / 2, (track["size_m"][axis] - seen_m) / 2
        behind_m = middle_m + _within(middle_m - sensor_m[axis], slack_m)
        shift_m = middle_m + _within(_CENTRING * behind_m - middle_m, slack_m)
        set_xy(track["centre_m"], xy_of(track["centre_m"]) + shift_m * direction(track["heading"] + axis * math.pi / 2))


@serial
def _grow(track: Track, axis: int, seen_m: float, fade: float) -> None:
    """Sort a size into the largest that were seen, which fade."""
    largest_m, left_m = track["largest_m"][axis], seen_m
    for rank in range(SIZES_KEPT):
        largest_m[rank], left_m = max(fade * largest_m[rank], left_m), min(fade * largest_m[rank], left_m)
    track["size_m"][axis] = max(largest_m[-1], seen_m)


@inline
def _within(value: float, most: float) -> float:
    return min(max(value, -most), most)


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
def overlaps(outline: Float64, place_m: Float32, order: Array, starts: Array) -> Array:
    """Return rows of a group and a box that share points, and how many. The groups are given as their `members`."""
    firsts, listed = _grid(outline, 0.0)
    counts, touched = np.zeros(len(outline), np.int64), np.empty(len(outline), np.int64)
    pairs = [(0, 0, 0) for _ in range(0)]
    for group in range(len(starts) - 1):
        met = 0
        for i in order[starts[group] : starts[group + 1]]:
            cell = _cell(place_m[i, 0]) * _CELLS + _cell(place_m[i, 1])
            for at in range(firsts[cell], firsts[cell + 1]):
                k = listed[at]
                if _outside_m(outline, k, place_m, i) < 0:
                    if not counts[k]:
                        touched[met] = k
                        met += 1
                    counts[k] += 1
        for k in touched[:met]:
            pairs.append((group, k, counts[k]))
            counts[k] = 0
    table = np.empty((len(pairs), 3), np.int64)
    for row, pair in enumerate(pairs):
        table[row, 0], table[row, 1], table[row, 2] = pair
    return table


@serial
def points_near(outline: Float64, xyz: Float32, reach_m: float) -> tuple[Array, Array, Float64]:
    """Return the rows within reach of a box as seen from above, the box nearest to each, and how far outside it is."""
    firsts, listed = _grid(outline, reach_m)
    rows, boxes, outside_m = np.empty(len(xyz), np.int64), np.empty(len(xyz), np.int64), np.empty(len(xyz))
    count = 0
    for i in range(len(xyz)):
        cell = unsigned(_cell(xyz[i, 0]) * _CELLS + _cell(xyz[i, 1]))
        best_m = reach_m
        for at in range(firsts[cell], firsts[cell + unsigned(1)]):
            k = listed[at]
            along_m, across_m = _in_axes(outline, k, xyz[i, 0], xyz[i, 1])
            beside_m = max(abs(along_m) - outline[k, _HALF_LENGTH], abs(across_m) - outline[k, _HALF_WIDTH])
            if beside_m < best_m:
                best_m = beside_m
                rows[count], boxes[count], outside_m[count] = i, k, beside_m
        count += best_m < reach_m
    return rows[:count], boxes[:count], outside_m[:count]


@inline
def _cell(coordinate_m: float) -> int:
    return int(coordinate_m / _CELL_M + 64 * _CELLS) & _CELLS - 1


@serial
def _grid(outline: Float64, reach_m: float) -> tuple[Array, Array]:
    """Return the boxes that reach into each cell: those of cell c are `listed[firsts[c] : firsts[c + 1]]`."""
    firsts, listed = np.zeros(_CELLS**2 + 2, np.int32), np.empty(0, np.int32)
    for is_filling in (False, True):  # The first round counts.
        for k in range(len(outline)):
            cosine, sine = abs(outline[k, _COSINE]), abs(outline[k, _SINE])
            along_m, across_m = outline[k, _HALF_LENGTH] + reach_m, outline[k, _HALF_WIDTH] + reach_m
            x_m, y_m = cosine * along_m + sine * across_m, sine * along_m + cosine * across_m
            row, column = _cell(outline[k, _X] - x_m), _cell(outline[k, _Y] - y_m)
            for i in range(row, row + min(int(2 * x_m / _CELL_M) + 2, _CELLS)):
                for j in range(column, column + min(int(2 * y_m / _CELL_M) + 2, _CELLS)):
                    cell = (i & _CELLS - 1) * _CELLS + (j & _CELLS - 1)
                    if is_filling:
                        listed[firsts[cell + 1]] = k
                    firsts[cell + 2 - is_filling] += 1
        if not is_filling:
            for cell in range(1, len(firsts)):
                firsts[cell] += firsts[cell - 1]
            listed = np.empty(firsts[-1], np.int32)
    return firsts, listed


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
def beside_larger(outline: Float64, centroid_m: Float64, points: Array) -> Float64:
    """Return for each box 1 if its centroid lies in one that has far more points, falling to 0 some metres off."""
    most = np.zeros(len(outline))
    for k in range(len(outline)):
        for other in range(len(outline) if points[k] else 0):
            if points[other] > points[k]:
                along_m, across_m = _in_axes(outline, other, centroid_m[k, 0], centroid_m[k, 1])
                ahead = max(abs(along_m) - outline[other, _HALF_LENGTH], 0) / outline[other, _HALF_LENGTH]
                beside_m = max(abs(across_m) - outline[other, _HALF_WIDTH], 0)
                most[k] = max(most[k], (1 - points[k] / points[other]) / (1 + ahead**2 + 4 * beside_m**2))
    return most


@serial
def group_extents(
    place_m: Float32, order: Array, starts: Array, groups: Array, ahead: Float64
) -> tuple[Float64, Float64]:
    """Return some groups' least and greatest coordinates along a direction, across it, and up. See `members`."""
    low_m, high_m = np.full((len(groups), 3), np.inf), np.full((len(groups), 3), -np.inf)
    for k, group in enumerate(groups):
        for i in order[starts[group] : starts[group + 1]]:
            x, y, height_m = place_m[i, 0], place_m[i, 1], np.float64(place_m[i, 2])
            for axis, value_m in enumerate((ahead[0] * x + ahead[1] * y, ahead[0] * y - ahead[1] * x, height_m)):
                low_m[k, axis], high_m[k, axis] = min(low_m[k, axis], value_m), max(high_m[k, axis], value_m)
    return low_m, high_m


@serial
def _extents(outline: Float64, place_m: Float32, owner: Array) -> tuple[Float64, Float64]:
    """Return the (K, 3) least and greatest coordinates of each box's points in its axes, without stray ones."""
    low_m, high_m = np.full((len(outline), 3), np.inf), np.full((len(outline), 3), -np.inf)
    for i in range(len(place_m)):
        k = owner[i]
        along_m, across_m = _in_axes(outline, k, place_m[i, 0], place_m[i, 1])
        for axis, value_m in enumerate((along_m, across_m, np.float64(place_m[i, 2]))):
            low_m[k, axis], high_m[k, axis] = min(low_m[k, axis], value_m), max(high_m[k, axis], value_m)
    counts, step_m = np.zeros((len(outline), _BINS)), (high_m[:, 1] - low_m[:, 1]) / _BINS + 1e-6
    for i in range(len(place_m)):
        k = owner[i]
        counts[k, int((_in_axes(outline, k, place_m[i, 0], place_m[i, 1])[1] - low_m[k, 1]) / step_m[k])] += 1
    for k in range(len(outline)):
        strays, left, right = _STRAY_SHARE * counts[k].sum(), 0.0, 0.0
        for at in range(_BINS if strays else 0):
            left += counts[k, at]
            right += counts[k, _BINS - 1 - at]
            low_m[k, 1] += step_m[k] * (left < strays)
            high_m[k, 1] -= step_m[k] * (right < strays)
    return low_m, high_m
