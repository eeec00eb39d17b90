"""Following each object back through the last scans, for its velocity and for proof that it has come from elsewhere."""

import cmath
import math
from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Array, Bool, Float32, Float64
from uniflow_core.common.jit import serial
from uniflow_core.models.planar.free_space import look
from uniflow_core.preprocess.scan_image import dot, length

_FASTEST_M_S = 4.0  # Of a small thing without a forecast. A longer thing overlaps itself, and may be faster.
_GATE_M = 0.3  # Around an object's predicted outline, for a leg that is hidden now.
_LINE_M = 0.1  # A straight surface is matched with returns this near to where the box's shift puts it.
_BOX_POINTS = 1.0  # The box's shift counts as much as so many points on straight surfaces.
_MAX_LINE_POINTS = 24
_PASSES = 2


class Earlier(NamedTuple):
    """The returns that may have moved in L earlier scans, newest first, in the newest sweep's level frame."""

    places_m: Array
    starts: Array
    """(L + 1,): where each scan's begin."""
    ages_s: Float64


class Paths(NamedTuple):
    """What was found for K objects."""

    velocities: Array
    """Complex."""
    scatter_m: Float64
    """How far its centroids lie from a steady path, plus how far they may have slipped as its outline changed."""
    span_s: Float64
    """The age of the oldest scan in which it was found; 0 if in none."""
    vacated: Float64
    """The most returns that it had in one scan at places that are free now."""


@serial
def follow(
    places_m: Array,
    normals: Array,
    objects: Array,
    guesses: Array,
    earlier: Earlier,
    ranges_m: Float32,
    shifts_m: Array,
    steps_rad: Float64,
    is_in_view: Bool,
) -> Paths:
    """`guesses` are the objects' velocities, NaN where unknown. The last four are of the newest scans: see `Views`."""
    count = len(guesses)
    sizes, centres_m, radii_m = np.zeros(count), np.zeros(count, np.complex128), np.zeros(count)
    for i, k in enumerate(objects):
        sizes[k] += 1
        centres_m[k] += (places_m[i] - centres_m[k]) * (1 / sizes[k])
    for i, k in enumerate(objects):
        radii_m[k] = max(radii_m[k], length(places_m[i] - centres_m[k]))

    velocities = guesses.copy()
    scans = len(earlier.ages_s)
    ways_m, weights = np.zeros((count, scans), np.complex128), np.zeros((count, scans))
    scatter_m, span_s, vacated = np.zeros(count), np.zeros(count), np.zeros(count)
    for scan in range(scans):
        age_s = earlier.ages_s[scan]
        old_m = earlier.places_m[earlier.starts[scan] : earlier.starts[scan + 1]]
        expected_m, gates_m = centres_m.copy(), radii_m + _GATE_M
        for k in range(count):
            if math.isnan(velocities[k].real):
                gates_m[k] += _FASTEST_M_S * age_s * (scan < 2)
            else:
                expected_m[k] -= velocities[k] * age_s
        for _ in range(_PASSES):
            owners, found, expected_m = _assign(old_m, expected_m, radii_m, gates_m)
            gates_m = radii_m + _GATE_M
        for k in range(count):
            if found[k]:
                way_m = centres_m[k] - expected_m[k]
                ways_m[k, scan] = _on_lines(places_m, normals, objects, k, old_m, owners, way_m)
                weights[k, scan] = min(found[k], sizes[k]) / max(found[k], sizes[k])
                span_s[k] = age_s
                velocity, scatter_m[k] = _steady(ways_m[k], weights[k], earlier.ages_s)
                # One short step is mostly the legs' swing, so a guess serves better until there are more.
                velocities[k] = velocity if scan or scans == 1 or math.isnan(guesses[k].real) else guesses[k]
        left = np.zeros(count)
        for i, k in enumerate(owners):
            seen = 0.0
            for view in range(len(shifts_m) if k >= 0 else 0):
                arm_m = old_m[i] + shifts_m[view]
                seen = max(seen, look(ranges_m, view, steps_rad[view], arm_m, length(centres_m[k]), is_in_view))
            left[k] += seen
        for k in range(count):
            vacated[k] = max(vacated[k], left[k])
    for k in range(count):
        scatter_m[k] += max(radii_m[k] - _GATE_M, 0.0) * (1 - weights[k].max())
    return Paths(velocities, scatter_m, span_s, vacated)


@serial
def _assign(old_m: Array, expected_m: Array, radii_m: Float64, gates_m: Float64) -> tuple[Array, Float64, Array]:
    """Give each earlier return to the object that is expected nearest. Also return their numbers and centroids."""
    owners, found, centroids_m = np.empty(len(old_m), np.int64), np.zeros(len(radii_m)), expected_m.copy()
    for i in range(len(old_m)):
        owner = -1
        least_m = np.inf
        for k in range(len(radii_m)):
            apart_m = length(old_m[i] - expected_m[k])
            if apart_m < gates_m[k] and apart_m - radii_m[k] < least_m:
                least_m = apart_m - radii_m[k]
                owner = k
        owners[i] = owner
        if owner >= 0:
            found[owner] += 1
            centroids_m[owner] += (old_m[i] - centroids_m[owner]) * (1 / found[owner])
    return owners, found, centroids_m


@serial
def _on_lines(
    places_m: Array, normals: Array, objects: Array, own: int, old_m: Array, owners: Array, way_m: complex
) -> complex:
    """Improve on the centroid's shift for an object with straight faces. A centroid also shifts as the view changes.

    The faces give the shift across them, and the box around them gives the rest.
    """
    rows = np.empty(len(places_m), np.int64)
    lines = total = 0
    squares = 0j
    for i in range(len(places_m)):
        if objects[i] == own:
            rows[lines] = i
            lines += normals[i] != 0
            total += 1
            squares += (normals[i] * normals[i]) * (normals[i] * normals[i])  # The same for all of a box's faces.
    if 2 * lines < total:
        return way_m
    axis = cmath.rect(1.0, cmath.phase(squares) / 4)
    way_m = start_m = _box_centre(places_m, objects, own, axis) - _box_centre(old_m, owners, own, axis)
    for reach_m in (4 * _LINE_M, 2 * _LINE_M, _LINE_M):
        xx = yy = _BOX_POINTS
        xy = 0.0
        pull_m = _BOX_POINTS * (start_m - way_m)
        for i in rows[: lines : 1 + lines // _MAX_LINE_POINTS]:
            off_m = complex(np.inf, 0)
            for j in range(len(old_m)):
                apart_m = places_m[i] - way_m - old_m[j]
                if owners[j] == own and dot(apart_m, apart_m) < dot(off_m, off_m):
                    off_m = apart_m
            if length(off_m) < reach_m:
                xx += normals[i].real ** 2
                xy += normals[i].real * normals[i].imag
                yy += normals[i].imag ** 2
                pull_m += normals[i] * dot(normals[i], off_m)
        way_m += complex(yy * pull_m.real - xy * pull_m.imag, xx * pull_m.imag - xy * pull_m.real) * (
            1 / (xx * yy - xy**2)
        )
    return way_m


@serial
def _box_centre(places_m: Array, objects: Array, own: int, axis: complex) -> complex:
    least_x = least_y = np.inf
    most_x = most_y = -np.inf
    for i in range(len(places_m)):
        if objects[i] == own:
            turned_m = places_m[i] * axis.conjugate()
            least_x, most_x = min(least_x, turned_m.real), max(most_x, turned_m.real)
            least_y, most_y = min(least_y, turned_m.imag), max(most_y, turned_m.imag)
    return complex(least_x + most_x, least_y + most_y) * axis * 0.5


@serial
def _steady(ways_m: Array, weights: Float64, ages_s: Float64) -> tuple[complex, float]:
    """Fit a line through the present place and the earlier ones. Return its velocity, and their scatter about it."""
    total = 1.0
    mean_s = 0.0
    mean_m = 0j
    for scan in range(len(ages_s)):
        total += weights[scan]
        mean_s += weights[scan] * ages_s[scan]
        mean_m += weights[scan] * ways_m[scan]
    mean_s /= total
    mean_m *= 1 / total
    spread_s2 = mean_s**2
    spread_m2 = dot(mean_m, mean_m)
    product = mean_s * mean_m
    for scan in range(len(ages_s)):
        spread_s2 += weights[scan] * (ages_s[scan] - mean_s) ** 2
        spread_m2 += weights[scan] * dot(ways_m[scan] - mean_m, ways_m[scan] - mean_m)
        product += weights[scan] * (ages_s[scan] - mean_s) * (ways_m[scan] - mean_m)
    return product * (1 / spread_s2), math.sqrt(max(spread_m2 - dot(product, product) / spread_s2, 0.0) / total)
