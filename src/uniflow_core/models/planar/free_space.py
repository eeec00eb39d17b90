"""What other scans saw at a place: that it was free, that something stood there, or nothing at all."""

import math
from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Array, Bool, Float32, Float64
from uniflow_core.common.jit import inline, serial
from uniflow_core.preprocess.planar import Views
from uniflow_core.preprocess.scan_image import BIN_RAD, BINS, bin_of, length, wrapped

# The errors of ranges and poses: so many metres, plus a share of the range.
_SAME_M, _SAME_SHARE = 0.05, 0.012  # A return this near is of the same thing.
_BEYOND_M, _BEYOND_SHARE = 0.08, 0.02  # A ray that ends this much further has passed through.
_BESIDE_M, _BESIDE_SHARE = 0.03, 0.01  # Every ray that comes this near must have, and one to each side.
_MAX_BINS = 30  # To each side, which bounds the time for near places.
_MISS = 0.35  # What a ray without a return counts for. The space may be free, or the thing there dark.
_NEARER_M = 0.25  # A dark thing shows only from near by, so a miss from further off than this says nothing.
_SURELY_STILL = 2  # Old scans that find a place taken, with none finding it free.
_RECEDED_M = 2.0  # How far a car in town gets between two scans.
_CREEP_M_S = 0.5  # A return counts as still once a thing as slow as this would have left its place.
TAKEN, JUST_BEHIND = -1.0, -2.0


class Survey(NamedTuple):
    """What some `Views` show of each of M places."""

    free: Float64
    """How many show it free."""
    taken: Float64
    """How many of the old ones show it taken. A foot rests for half a second with each step."""
    is_behind: Bool
    """Whether it is new, and just behind a return. That is all that shows of a thing that moves away."""
    stood_s: Float64
    """The age of the oldest view that shows it taken, of those since it was last free; 0 if none does."""
    has_stood: Bool
    """Whether a slow mover would have left it in that time."""


@inline
def look(ranges_m: Float32, view: int, step_rad: float, arm_m: complex, seen_at_m: float, is_in_view: Bool) -> float:
    """Return how surely an image shows a place free, from 0 to 1, or else TAKEN or JUST_BEHIND.

    `seen_at_m` is the range from which something was seen there at another time.
    """
    range_m = length(arm_m)
    middle = bin_of(arm_m)
    half = int(min(max(_BESIDE_M / (range_m + 1e-3) + _BESIDE_SHARE, step_rad) / BIN_RAD + 1, _MAX_BINS))
    nearest_m = closest_m = np.inf
    for bearing in range(middle - half, middle + half + 1):
        found_m = ranges_m[view, wrapped(bearing)]
        nearest_m = min(nearest_m, found_m)
        closest_m = min(closest_m, abs(found_m - range_m))
    if closest_m < _SAME_M + _SAME_SHARE * range_m:
        return TAKEN
    if nearest_m == np.inf:
        return _MISS if is_in_view[view, middle] and range_m < seen_at_m + _NEARER_M else 0.0
    if nearest_m < range_m and closest_m < _RECEDED_M:
        return JUST_BEHIND
    return 1.0 if nearest_m > range_m + _BEYOND_M + _BEYOND_SHARE * range_m else 0.0


@serial
def field_of_view(ranges_m: Float32, scanners: Array, step_rad: float) -> Bool:
    """Mark for each scanner the bearings along which any of its images has a return. Elsewhere it may be blind."""
    has_return = np.zeros((scanners.max() + 1, BINS), np.bool_)
    for view, scanner in enumerate(scanners):
        for bearing in range(BINS):
            has_return[scanner, bearing] |= ranges_m[view, bearing] < np.inf
    is_in_view = np.zeros_like(has_return)
    half = math.ceil(step_rad / BIN_RAD / 2)
    for scanner in range(len(has_return)):
        for bearing in range(BINS):
            if has_return[scanner, bearing]:
                for beside in range(bearing - half, bearing + half + 1):
                    is_in_view[scanner, wrapped(beside)] = True
    return is_in_view


@serial
def survey(places_m: Array, views: Views, is_old: Bool, is_in_view: Bool) -> Survey:
    """Look each place up in each view. `is_in_view` has a row for each."""
    free, taken, stood_s = np.zeros(len(places_m)), np.zeros(len(places_m)), np.zeros(len(places_m))
    is_behind, has_stood = np.zeros(len(places_m), np.bool_), np.zeros(len(places_m), np.bool_)
    for i in range(len(places_m)):
        range_m = length(places_m[i])
        for view in range(len(views.turns) - 1, -1, -1):
            arm_m = views.turns[view] * places_m[i] + views.shifts_m[view]
            seen = look(views.ranges_m, view, views.steps_rad[view], arm_m, range_m, is_in_view)
            free[i] += max(seen, 0.0)
            is_behind[i] |= seen == JUST_BEHIND
            if seen == TAKEN:
                taken[i] += is_old[view]
                stood_s[i] = max(stood_s[i], views.ages_s[view])
            elif seen == 1:
                stood_s[i] = 0
            if taken[i] >= _SURELY_STILL and not free[i]:
                break
        has_stood[i] = _CREEP_M_S * stood_s[i] > _SAME_M + _SAME_SHARE * range_m
        is_behind[i] &= not has_stood[i]
        taken[i] *= not is_behind[i]  # While the history is short, a mover's back may be where its front was.
    return Survey(free, taken, is_behind, stood_s, has_stood)
