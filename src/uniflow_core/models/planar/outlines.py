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
    shift_m = start_m = _box_centre(places_m, axis) - _box_centre(old_m, axis)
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
def _box_centre(places_m: Array, axis: complex) -> complex:
    least_x = least_y = np.inf
    most_x = most_y = -np.inf
    for place_m in places_m:
        turned_m = place_m * axis.conjugate()
        least_x, most_x = min(least_x, turned_m.real), max(most_x, turned_m.real)
        least_y, most_y = min(least_y, turned_m.imag), max(most_y, turned_m.imag)
    return complex(least_x + most_x, least_y + most_y) * axis * 0.5
