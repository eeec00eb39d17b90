"""Following each object back through the last scans, for its velocity and for proof that it has come from elsewhere."""

import math
from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Array, Bool, Float32, Float64
from uniflow_core.common.jit import serial
from uniflow_core.models.planar.free_space import look
from uniflow_core.models.planar.outlines import shift_of_faces, shift_of_shape, span_m
from uniflow_core.preprocess.scan_image import dot, length

_FASTEST_M_S = 4.0  # Of a small thing without a forecast. A longer thing overlaps itself, and may be faster.
_GATE_M = 0.3  # Around an object's predicted outline, for a leg that is hidden now.
_PASSES = 2  # Of giving earlier returns to objects. The second starts from the centroids of the first.

_FACED_M = 0.5  # The radius from which an object with straight faces is measured by those.
_LEG_M = 0.2  # An outline no wider than this may be one leg, which is rigid too but swings.
_RIGID_M, _RIGID_S = 0.02, 0.22  # A rigid outline fits its earlier ones this well, for so long. Legs' fit half as well.
# How far a place lies off the object's steady path: by noise, or by the legs' swing, and ever more by manoeuvres.
# So a rigid thing is measured over about 0.3 s, and a walker over a stride.
_RIGID_NOISE_M, _GAIT_M = 0.005, 0.06
_MANOEUVRE_M_S2 = 0.6
_GUESS_M_S = 0.7  # How far off a forecast may be, along each axis,
_WALKING_M_S = 1.3  # and zero, for one leg that has no forecast.
_ONE_LEG = 2.5  # One leg swings so many times as far as the middle of two, so those count for more against it.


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
    sigmas_m_s = np.full(count, _GUESS_M_S)
    scans = len(earlier.ages_s)
    ways_m, weights = np.zeros((count, scans), np.complex128), np.zeros((count, scans))
    scatter_m, span_s, vacated = np.zeros(count), np.zeros(count), np.zeros(count)
    rigid_ways_m, excess_m = np.zeros((count, scans), np.complex128), np.zeros(count)  # Of the misfits, summed.
    for scan in range(scans):
        age_s = earlier.ages_s[scan]
        old_m = earlier.places_m[earlier.starts[scan] : earlier.starts[scan + 1]]
        expected_m, gates_m = centres_m.copy(), radii_m + _GATE_M
        for k in range(count):
            if math.isnan(velocities[k].real):
                gates_m[k] += _FASTEST_M_S * age_s * (scan < 2)
            else:
                expected_m[k] -= velocities[k] * age_s
                gates_m[k] += min(sigmas_m_s[k] * age_s, _GATE_M)
        for _ in range(_PASSES):
            owners, found, expected_m = _assign(old_m, expected_m, radii_m, gates_m)
            gates_m = radii_m + _GATE_M
        for k in range(count):
            if not found[k]:
                continue
            ways_m[k, scan] = centres_m[k] - expected_m[k]
            weights[k, scan] = min(found[k], sizes[k]) / max(found[k], sizes[k])
            if excess_m[k] < _RIGID_M:
                own = objects == k
                rigid_ways_m[k, scan], misfit_m = _rigid_way(
                    places_m[own], normals[own], old_m[owners == k], radii_m[k], ways_m[k, scan]
                )
                excess_m[k] += misfit_m - _RIGID_M if age_s < _RIGID_S or not span_s[k] else 0.0
            span_s[k] = age_s
            is_rigid = excess_m[k] < 0
            is_one_leg = not is_rigid and 2 * radii_m[k] < _LEG_M
            prior, prior_m_s = guesses[k], _GUESS_M_S / (_ONE_LEG if is_one_leg else 1.0)
            if math.isnan(prior.real):
                prior, prior_m_s = 0j, _WALKING_M_S / _ONE_LEG if is_one_leg else np.inf
            own_ways_m, noise_m = (rigid_ways_m[k], _RIGID_NOISE_M) if is_rigid else (ways_m[k], _GAIT_M)
            velocities[k], sigmas_m_s[k], scatter_m[k] = _steady(
                own_ways_m, weights[k], earlier.ages_s, noise_m, prior, prior_m_s
            )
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
def _rigid_way(places_m: Array, normals: Array, old_m: Array, radius_m: float, way_m: complex) -> tuple[complex, float]:
    """Improve on a centroid's shift, should the object be rigid. Also return how badly its outlines then fit."""
    if radius_m > _FACED_M and 2 * np.count_nonzero(normals) > len(normals):
        return shift_of_faces(places_m, normals, old_m), 0.0
    if max(span_m(places_m), span_m(old_m)) < _LEG_M:
        return way_m, _RIGID_M
    return shift_of_shape(places_m, old_m, way_m)


@serial
def _steady(
    ways_m: Array, likeness: Float64, ages_s: Float64, noise_m: float, prior: complex, prior_m_s: float
) -> tuple[complex, float, float]:
    """Fit a line through the present place and the earlier ones, given a prior for its velocity.

    Return that velocity, its standard deviation, and the places' scatter about the line.
    """
    weights = np.empty(len(ages_s))
    for scan, age_s in enumerate(ages_s):
        weights[scan] = likeness[scan] / (1 + (_MANOEUVRE_M_S2 * age_s**2 / 2 / noise_m) ** 2)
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
    scatter_m = math.sqrt(max(spread_m2 - dot(product, product) / spread_s2, 0.0) / total)
    prior_s2 = (noise_m / prior_m_s) ** 2
    spread_s2 += prior_s2
    return (product + prior_s2 * prior) * (1 / spread_s2), noise_m / math.sqrt(spread_s2), scatter_m
