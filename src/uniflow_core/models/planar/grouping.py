"""From the returns that may move to objects: two legs are one person, and two people side by side are two."""

import numpy as np

from uniflow_core.common.arrays import Array, Bool, Float64, Int32
from uniflow_core.common.jit import inline, serial
from uniflow_core.models.planar.free_space import Survey
from uniflow_core.preprocess.scan_image import dot, length

NONE = -1

_STRIDE_M = 0.85  # The most that one person's returns span, unless they are known to stride that way,
_LONG_STRIDE_M = 1.1  # and then.
_RESTING_S = 1.0  # No foot rests as long, so what does stands, even if its place was free before.
_LEG_M = 0.25  # The widest that one leg is.
_SHOULDERS_M = 0.7  # The most that they span across the way that the person walks.
_WALKING_M_S = 0.4  # Slower, that way is not known.
_OWN_M = 0.3  # Around a forecast's box, within which returns are taken for that object's.
_APART_M = 0.4  # Two forecasts that are nearer than this are one person's legs.
_TOUCH_M = 0.12  # Parts as near as this are two scanners' views of one thing, or lie either side of a lost ray.
_GRAZED_M = 0.8  # The returns on a side that the rays graze lie up to this far apart.
_ASKEW = 0.2  # Radians between a side and a first measurement of the velocity.
_PARKED_S = 2.3  # What has stood for nearly the whole history is taken for furniture.
_MAX_PARTS = 200  # Bounds the time in foliage or rain. The smallest of any more are left out.


@serial
def foreground(segments: Int32, seen: Survey) -> tuple[Bool, Bool, Float64]:
    """Mark the returns that may move, and those that are known to stand. Also return their segments' `stood_s`.

    One whose place was never in view goes with the rest of its segment.
    """
    free, taken = seen.free, seen.taken
    lead, stands = np.zeros(len(segments)), np.zeros(len(segments), np.bool_)
    stood_s = np.zeros(len(segments))
    for i in range(len(segments)):
        stands[segments[i]] |= seen.has_stood[i]
        stood_s[segments[i]] = max(stood_s[segments[i]], seen.stood_s[i])
        if seen.stood_s[i] > _RESTING_S:
            lead[segments[i]] -= 1
        elif taken[i]:
            lead[segments[i]] += 1 if free[i] > taken[i] else -1
        else:
            lead[segments[i]] += 1 if seen.is_behind[i] else min(free[i], 1.0)
    may_move, is_still = np.empty(len(segments), np.bool_), np.empty(len(segments), np.bool_)
    for i in range(len(segments)):
        may_move[i] = free[i] > taken[i] + 0.9 or (lead[segments[i]] >= 0 and free[i] >= taken[i])
        may_move[i] &= seen.stood_s[i] <= _RESTING_S
        is_still[i] = seen.has_stood[i] if may_move[i] else stands[segments[i]]
    return may_move, is_still, stood_s[segments]


@serial
def add_sides(owners: Int32, velocities: Array, places_m: Array, normals: Array, stood_s: Float64) -> None:
    """Give each mover that is no person the returns that run on from it, if those may be its sides."""
    count = len(velocities)
    straightness, spans_m = np.zeros(count), np.zeros(count)
    firsts, fronts = np.full(count, NONE), np.full(count, NONE)
    for i, k in enumerate(owners):
        if k != NONE:
            if firsts[k] == NONE:
                firsts[k] = fronts[k] = i
            straightness[k] += 1 if normals[i] != 0 else -1
            spans_m[k] = max(spans_m[k], length(places_m[i] - places_m[firsts[k]]))
            fronts[k] = i if dot(places_m[i] - places_m[fronts[k]], velocities[k]) > 0 else fronts[k]
    for step in (1, -1):
        for i, k in enumerate(owners):
            if k == NONE or (straightness[k] <= 0 and spans_m[k] < _LONG_STRIDE_M):
                continue
            last = i
            while (
                0 <= last + step < len(owners)
                and owners[last + step] == NONE
                and length(places_m[last + step] - places_m[last]) < _GRAZED_M
            ):
                last += step
            run = slice(min(i + step, last), max(i + step, last) + 1)
            front_m = places_m[fronts[k]] - places_m[i]
            if last != i and _is_side(velocities[k], front_m, places_m[run] - places_m[i], stood_s[run]):
                owners[run] = k


@serial
def _is_side(velocity: complex, front_m: complex, arms_m: Array, stood_s: Float64) -> bool:
    """A side that slides along itself keeps its places as a wall does, but only since its front came by.

    The places count from where the side meets the mover.
    """
    way = velocity * (1 / length(velocity))
    ahead_m = dot(front_m, way)
    extent_m = 0.0
    for arm_m in arms_m:
        ahead_m = max(ahead_m, dot(arm_m, way))
        extent_m = max(extent_m, length(arm_m))
    ahead_m += 2 * _OWN_M + extent_m / len(arms_m)  # For the errors of ranges, and the gap up to the next ray.
    for i, arm_m in enumerate(arms_m):
        is_askew = abs(dot(arm_m, 1j * way)) > _OWN_M + _ASKEW * abs(dot(arm_m, way))
        if is_askew or stood_s[i] > _PARKED_S or dot(arm_m, way) + length(velocity) * stood_s[i] > ahead_m:
            return False
    return True


@inline
def _owner(place_m: complex, centres_m: Array, headings: Array, sizes_m: Array) -> int:
    """Return the forecast with the nearest centre, of those whose box a place is near."""
    owner = NONE
    least_m = np.inf
    for k in range(len(centres_m)):
        arm_m = (place_m - centres_m[k]) * headings[k].conjugate()
        beside_m = max(abs(arm_m.real) - sizes_m[k].real / 2, abs(arm_m.imag) - sizes_m[k].imag / 2)
        if beside_m < _OWN_M and length(arm_m) < least_m:
            least_m = length(arm_m)
            owner = k
    return owner


@serial
def _parts(places_m: Array, segments: Int32, is_line: Bool, centres_m: Array, headings: Array, sizes_m: Array) -> Array:
    """Number the runs of neighbouring returns. One that is too wide for a person is cut between two people."""
    parts = np.empty(len(places_m), np.int64)
    count = start = 0
    while start < len(places_m):
        end = start + 1
        lines = int(is_line[start])
        while (
            end < len(places_m)
            and segments[end] == segments[start]
            and length(places_m[end] - places_m[end - 1]) < 2 * _OWN_M
        ):
            lines += is_line[end]
            end += 1
        is_crowd = length(places_m[end - 1] - places_m[start]) > _SHOULDERS_M and 2 * lines < end - start
        before = NONE
        for i in range(start, end):
            owner = _owner(places_m[i], centres_m, headings, sizes_m) if is_crowd else NONE
            count += before != NONE and owner != NONE and length(centres_m[owner] - centres_m[before]) > _APART_M
            before = before if owner == NONE else owner
            parts[i] = count
        count += 1
        start = end
    return parts


@serial
def group(
    places_m: Array,
    segments: Int32,
    is_line: Bool,
    has_stood: Bool,
    centres_m: Array,
    headings: Array,
    sizes_m: Array,
    speeds: Array,
) -> Array:
    """Return each place's object, from 0. The last four arrays are a `Forecast`'s, as complex numbers.

    Parts are joined nearest first, for as long as they fit one person or one forecast's box.
    """
    parts = _parts(places_m, segments, is_line, centres_m, headings, sizes_m)
    count = parts[-1] + 1
    ends_m, middles_m, sizes = np.zeros((count, 2), np.complex128), np.zeros(count, np.complex128), np.zeros(count)
    rest, straightness = np.zeros(count), np.zeros(count)
    for i in range(len(places_m)):
        rest[parts[i]] += 1 if has_stood[i] else -1
        straightness[parts[i]] += 1 if is_line[i] else -1
        if not sizes[parts[i]]:
            ends_m[parts[i], 0] = places_m[i]
        ends_m[parts[i], 1] = places_m[i]
        sizes[parts[i]] += 1
        middles_m[parts[i]] += (places_m[i] - middles_m[parts[i]]) * (1 / sizes[parts[i]])
    owners, is_wide = np.empty(count, np.int64), np.empty(count, np.bool_)
    for part in range(count):
        is_wide[part] = length(ends_m[part, 1] - ends_m[part, 0]) > _LEG_M
        owners[part] = _owner(middles_m[part], centres_m, headings, sizes_m)

    kept = np.argsort(-sizes, kind="mergesort")[:_MAX_PARTS]
    pairs, gaps_m = np.empty((len(kept) ** 2 // 2, 2), np.int64), np.empty(len(kept) ** 2 // 2)
    found = 0
    for a in kept:
        for b in kept:
            gap_m = length(middles_m[a] - middles_m[b])
            if a < b and (gap_m < _LONG_STRIDE_M or (owners[a] == owners[b] and owners[a] != NONE)):
                pairs[found, 0], pairs[found, 1], gaps_m[found] = a, b, gap_m
                found += 1
    leaders = np.arange(count)
    for pair in np.argsort(gaps_m[:found], kind="mergesort"):
        a, b = leaders[pairs[pair, 0]], leaders[pairs[pair, 1]]
        longest_m = _LONG_STRIDE_M
        if (rest[a] > 0 and is_wide[b]) or (rest[b] > 0 and is_wide[a]):
            longest_m = 0.0  # One leg rests while the other swings. What rests beside anything wider is a post.
        elif (is_wide[a] or is_wide[b]) and max(straightness[a], straightness[b]) <= 0:
            longest_m = _STRIDE_M  # Legs that are together do not stride.
        if a != b and _belong_together(a, b, longest_m, leaders, ends_m, owners, centres_m, sizes_m, speeds):
            rest[a] += rest[b]
            straightness[a] += straightness[b]
            is_wide[a] |= is_wide[b] or length(middles_m[a] - middles_m[b]) > _LEG_M
            owners[a] = owners[b] if owners[a] == NONE else owners[a]
            for part in range(count):
                leaders[part] = a if leaders[part] == b else leaders[part]

    numbers = np.full(count, NONE)
    objects = 0
    for part in range(count):
        if leaders[part] == part:
            numbers[part] = objects
            objects += 1
    for i in range(len(parts)):
        parts[i] = numbers[leaders[parts[i]]]
    return parts


@serial
def _belong_together(
    a: int,
    b: int,
    longest_m: float,
    leaders: Array,
    ends_m: Array,
    owners: Array,
    centres_m: Array,
    sizes_m: Array,
    speeds: Array,
) -> bool:
    owner = owners[b] if owners[a] == NONE else owners[a]
    is_shared = owner != NONE and owners[a] == owners[b]
    if owners[b] != NONE and length(centres_m[owner] - centres_m[owners[b]]) > _APART_M:
        return False
    way = speeds[owner] * (1 / length(speeds[owner])) if owner != NONE and length(speeds[owner]) > _WALKING_M_S else 0j
    span_m = across_m = 0.0
    gap_m = np.inf
    for first in range(len(leaders)):
        for second in range(len(leaders) if leaders[first] == a else 0):
            for ends in range(4 if leaders[second] == b else 0):
                apart_m = ends_m[first, ends // 2] - ends_m[second, ends % 2]
                span_m = max(span_m, length(apart_m))
                across_m = max(across_m, abs(dot(apart_m, 1j * way)))
                gap_m = min(gap_m, length(apart_m))
    if gap_m < _TOUCH_M or (is_shared and sizes_m[owner].real > _LONG_STRIDE_M + _OWN_M):
        return True
    return across_m < _SHOULDERS_M and span_m < min(longest_m, _LONG_STRIDE_M if way != 0 else _STRIDE_M)
