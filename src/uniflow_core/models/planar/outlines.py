"""The shift of a rigid object's outline between two scans. Its centroid would also shift as the view of it changes."""

import cmath
import math

import numpy as np

from uniflow_core.common.arrays import Array
from uniflow_core.common.jit import inline, serial
from uniflow_core.preprocess.scan_image import dot, length

_PROBES = 24  # At most, of an outline's returns.
_FACE_REACHES_M = (0.4, 0.2, 0.1)  # For each step of a fit, how far a return may be from its match.
_BOX_POINTS = 1.0  # The box's shift counts as much as so many points on straight faces.
_SHAPE_REACHES_M = (0.08, 0.05, 0.03, 0.025, 0.025)  # Likewise, where a match has lost three quarters of its weight.
_HASTE = 1.5  # Nearest points understate the way that is left, so each step is this much longer.


@serial
def shift_of_faces(places_m: Array, normals: Array, old_m: Array) -> complex:
    """For an object with straight faces. They give the shift across them, and the box around them gives the rest."""
    squares = 0j
    for normal in normals:
        squares += (normal * normal) * (normal * normal)  # The same for all of a box's faces.
    axis = cmath.rect(1.0, cmath.phase(squares) / 4)
    along_m, least_along_m = _shift_of_box(places_m, normals, old_m, axis)
    across_m, least_across_m = _shift_of_box(places_m, normals, old_m, 1j * axis)
    # A vehicle goes along one of its box's axes, so along the other it has moved as little as the outlines allow.
    in_axes_m = complex(along_m, least_across_m) if abs(along_m) > abs(across_m) else complex(least_along_m, across_m)
    shift_m = start_m = axis * in_axes_m
    for reach_m in _FACE_REACHES_M:
        xx = yy = _BOX_POINTS
        xy = 0.0
        pull_m = _BOX_POINTS * (start_m - shift_m)
        for i in range(0, len(places_m), 1 + len(places_m) // _PROBES):
            off_m = _from_nearest(places_m[i] - shift_m, old_m)
            if length(off_m) < reach_m:
                xx += normals[i].real ** 2
                xy += normals[i].real * normals[i].imag
                yy += normals[i].imag ** 2
                pull_m += normals[i] * dot(normals[i], off_m)
        step_m = complex(yy * pull_m.real - xy * pull_m.imag, xx * pull_m.imag - xy * pull_m.real)
        shift_m += step_m * (1 / (xx * yy - xy**2))
    return shift_m


@serial
def shift_of_shape(places_m: Array, old_m: Array, shift_m: complex) -> tuple[complex, float]:
    """Improve a shift by laying the shorter outline on the longer. Also return how far it stays off, on average."""
    sign = 1.0 if span_m(places_m) < span_m(old_m) else -1.0
    probes_m, others_m = (places_m, old_m) if sign > 0 else (old_m, places_m)
    probes_m = probes_m[:: 1 + len(probes_m) // _PROBES]
    squares_m2 = 0.0
    for reach_m in _SHAPE_REACHES_M:
        pull_m = 0j
        total = squares_m2 = 0.0
        for probe_m in probes_m:
            off_m = _from_nearest(probe_m - sign * shift_m, others_m)
            weight = 1 / (1 + dot(off_m, off_m) / reach_m**2) ** 2
            pull_m += weight * off_m
            total += weight
            squares_m2 += dot(off_m, off_m)
        shift_m += pull_m * (sign * _HASTE / total)
    return shift_m, math.sqrt(squares_m2 / len(probes_m))


@inline
def span_m(places_m: Array) -> float:
    """Return the distance between an outline's ends."""
    return length(places_m[-1] - places_m[0])


@inline
def _from_nearest(place_m: complex, others_m: Array) -> complex:
    off_m = complex(np.inf, 0)
    for other_m in others_m:
        if dot(place_m - other_m, place_m - other_m) < dot(off_m, off_m):
            off_m = place_m - other_m
    return off_m


@serial
def _shift_of_box(places_m: Array, normals: Array, old_m: Array, axis: complex) -> tuple[float, float]:
    """Return the likeliest shift along an axis, and the least that is possible if either end is cut short.

    The likeliest is that of an end with a face. The rays graze what lies behind that, so the other end comes and goes.
    """
    (low_m, high_m), (old_low_m, old_high_m) = _extent_m(places_m, axis), _extent_m(old_m, axis)
    of_low_m, of_high_m = low_m - old_low_m, high_m - old_high_m
    least_m = min(max(min(of_low_m, of_high_m), 0.0), max(of_low_m, of_high_m))
    for normal in normals:
        if dot(normal, axis) ** 2 > 0.5:
            return of_low_m if low_m + high_m > 0 else of_high_m, least_m
    return (of_low_m + of_high_m) / 2, least_m


@serial
def _extent_m(places_m: Array, axis: complex) -> tuple[float, float]:
    least_m, most_m = np.inf, -np.inf
    for place_m in places_m:
        least_m, most_m = min(least_m, dot(place_m, axis)), max(most_m, dot(place_m, axis))
    return least_m, most_m
