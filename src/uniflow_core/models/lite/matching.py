"""What an object's probes find in the earlier sweeps, if the object moved in a given way.

A motion is (x, y, yaw): the shift of the object's centre back to the previous sweep, and its turn.
"""

import math
from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Float32, Float64
from uniflow_core.common.jit import plain, prange, serial, threaded
from uniflow_core.models.lite.objects import Objects
from uniflow_core.ops.neighbours import (
    MASS,
    MEAN_X,
    MEAN_Y,
    MEAN_Z,
    NEAR_X,
    NEAR_Y,
    NEAR_Z,
    NEIGHBOURHOOD_COLUMNS,
    XX,
    XY,
    XZ,
    YY,
    YZ,
    ZZ,
    neighbourhood,
    radius_at,
)
from uniflow_core.ops.pillars import Pillars
from uniflow_core.preprocess.prepared import FlatWindow
from uniflow_core.preprocess.visibility import Visibility, lift, look

MATCH_FEATURES = 28
BLIND_MATCH_FEATURES = 24
"""The first ones, which a network without memory reads."""
RESIDUALS = 3

# Columns of a match's features. Those from `_IS_FOUND` to `_NEAR_FLAT` compare the two neighbourhoods.
_IS_FOUND, _OWN_MASS, _FOUND_MASS, _THICKNESS, _LENGTH, _TALLNESS, _LEAN, _OWN_RISE, _OWN_OFFSET = range(9)
_NEAR_ACROSS, _NEAR_ALONG, _MEAN_ACROSS, _MEAN_ALONG, _NEAR_RISE, _MEAN_RISE, _NEAR_FLAT = range(9, 16)
_RANGE, _HEIGHT, _IS_OLDER, _AGE, _FACES_SENSOR, _FACES_SHIFT, _SHIFT, _ARM = range(16, BLIND_MATCH_FEATURES)
# What the earlier sweep saw where the probe would have been, and what the newest sees there.
_WAS_FREE, _WAS_HIDDEN, _IS_FREE, _IS_HIDDEN = range(BLIND_MATCH_FEATURES, MATCH_FEATURES)
_TO_NEAREST, _BETWEEN_MEANS, _FROM_LEAN = range(RESIDUALS)


class Matches(NamedTuple):
    """For each of R earlier sweeps and P probes, two equations: across the local surface, and along it."""

    features: Float32
    """(R, P, MATCH_FEATURES), unchanged by a turn of the scene."""
    jacobian: Float32
    """(R, P, 2, 3): how a change of the motion moves the probe in those two directions; 0 without a match."""
    residual_m: Float32
    """(R, P, 2, RESIDUALS): to the nearest point, between the neighbourhoods' means, and due to the surface's lean."""


class Past(NamedTuple):
    """What probes are matched against."""

    pillars: Pillars
    visibility: Visibility
    ratios: Float64
    """The earlier sweeps' ages, in intervals."""


class Matcher:
    """Matches one window's probes, as often as registration asks."""

    def __init__(self, probes: Float32, objects: Objects, pillars: Pillars, window: FlatWindow) -> None:
        self._probes, self._objects = probes, objects
        self._past = Past(pillars, window.visibility, np.array(window.ages_s[1:]) / window.ages_s[1])
        self._own = own_neighbourhoods(self._probes, pillars)

    def match(self, motion: Float32) -> Matches:
        """Look around the places where (O, 3) motions, kept up steadily, put the probes."""
        return Matches(*_match(self._probes, self._own, motion, self._objects, *self._past))


@serial
def own_neighbourhoods(probes: Float32, pillars: Pillars) -> Float32:
    """Describe the newest sweep around each probe."""
    own = np.empty((len(probes), NEIGHBOURHOOD_COLUMNS), np.float32)
    for p in range(len(probes)):
        x, y, z = float(probes[p, 0]), float(probes[p, 1]), float(probes[p, 2])
        neighbourhood(pillars, plain(0), x, y, z, radius_at(x, y), own[p])
    return own


@serial
def match_object(
    probes: Float32, own: Float32, motion: Float32, centre_m: Float32, past: Past
) -> tuple[Float32, Float32, Float32]:
    """Return one object's `Matches`, with the first two axes as one."""
    pillars, visibility, ratios = past
    count = len(ratios) * len(probes)
    features, found = np.zeros((count, MATCH_FEATURES), np.float32), np.empty(NEIGHBOURHOOD_COLUMNS, np.float32)
    jacobian, residual_m = np.zeros((count, 2, 3), np.float32), np.zeros((count, 2, RESIDUALS), np.float32)
    then = np.empty((count, 3), np.float32)
    for p in range(len(probes)):
        x, y, z = float(probes[p, 0]), float(probes[p, 1]), float(probes[p, 2])
        arm_x, arm_y = x - centre_m[0], y - centre_m[1]
        shift_x, shift_y = motion[0] - motion[2] * arm_y, motion[1] + motion[2] * arm_x
        range_m, shift_m = math.sqrt(x * x + y * y), math.sqrt(shift_x**2 + shift_y**2)
        for r in range(len(ratios)):
            at = r * len(probes) + p
            ratio, row = ratios[r], features[at]
            then_x, then_y = x + ratio * shift_x, y + ratio * shift_y
            neighbourhood(pillars, r + 1, then_x, then_y, z, radius_at(x, y), found)
            then[at, 0], then[at, 1], then[at, 2] = then_x, then_y, z
            nx, ny = _compare(own[p], found, row, residual_m[at])
            row[_RANGE] = math.log((range_m + 2) / 20)
            row[_HEIGHT] = min(z, 5) - 1
            row[_IS_OLDER] = r
            row[_AGE] = min(ratio - 1, 4) / 2
            row[_FACES_SENSOR] = abs(nx * x + ny * y) / (range_m + 0.1)
            row[_FACES_SHIFT] = abs(nx * shift_x + ny * shift_y) / (shift_m + 0.02)
            row[_SHIFT] = math.sqrt(shift_m)
            row[_ARM] = math.sqrt(math.sqrt(arm_x**2 + arm_y**2))
            if row[_IS_FOUND]:
                across, along = jacobian[at, 0], jacobian[at, 1]
                across[0], across[1], across[2] = ratio * nx, ratio * ny, ratio * (ny * arm_x - nx * arm_y)
                along[0], along[1], along[2] = -ratio * ny, ratio * nx, ratio * (nx * arm_x + ny * arm_y)
    if len(visibility.starts):
        lift(visibility, then)
        look(visibility, plain(0), then, features[:, _IS_FREE:])
        for r in range(len(ratios)):
            rows = slice(r * len(probes), (r + 1) * len(probes))
            look(visibility, r + 1, then[rows], features[rows, _WAS_FREE:])
    return features, jacobian, residual_m


@threaded
def _match(
    probes: Float32,
    own: Float32,
    motion: Float32,
    objects: Objects,
    pillars: Pillars,
    visibility: Visibility,
    ratios: Float64,
) -> tuple[Float32, Float32, Float32]:
    shape = (len(ratios), len(probes))
    features = np.empty((*shape, MATCH_FEATURES), np.float32)
    jacobian, residual_m = np.empty((*shape, 2, 3), np.float32), np.empty((*shape, 2, RESIDUALS), np.float32)
    for o in prange(len(motion)):
        first, last = objects.probe_starts[o], objects.probe_starts[o + 1]
        past = Past(pillars, visibility, ratios)  # Numba cannot pass a nested tuple into a threaded loop.
        parts = match_object(probes[first:last], own[first:last], motion[o], objects.centre_m[o], past)
        for at in range(len(parts[0])):
            r, p = at // (last - first), first + at % (last - first)
            for c in range(MATCH_FEATURES):
                features[r, p, c] = parts[0][at, c]
            for k in range(2):
                for c in range(3):
                    jacobian[r, p, k, c], residual_m[r, p, k, c] = parts[1][at, k, c], parts[2][at, k, c]
    return features, jacobian, residual_m


@serial
def _compare(own: Float32, found: Float32, row: Float32, residual_m: Float32) -> tuple[float, float]:
    """Fill in the residuals and the features that compare, and return the surface's bird's-eye normal."""
    xx, xy, yy, zz = own[XX] + found[XX], own[XY] + found[XY], own[YY] + found[YY], own[ZZ] + found[ZZ]
    spread = math.sqrt((xx - yy) ** 2 + 4 * xy * xy)
    cosine = min(max((xx - yy) / spread, -1.0), 1.0) if spread > 0 else 1.0  # Of twice the surface's direction.
    nx, ny = -math.copysign(math.sqrt(0.5 - 0.5 * cosine), xy), math.sqrt(0.5 + 0.5 * cosine)
    lean = (nx * (own[XZ] + found[XZ]) + ny * (own[YZ] + found[YZ])) / (zz + 0.003)
    row[_OWN_MASS] = 0.5 * math.log(own[MASS] + 0.5)
    row[_FOUND_MASS] = 0.5 * math.log(found[MASS] + 0.5)
    row[_THICKNESS] = 10 * math.sqrt(max(xx + yy - spread, 0) / 2)
    row[_LENGTH] = 6 * math.sqrt(max(xx + yy + spread, 0) / 2)
    row[_TALLNESS] = 6 * math.sqrt(max(zz, 0))
    row[_LEAN] = abs(lean)
    row[_OWN_RISE] = 8 * own[MEAN_Z]
    row[_OWN_OFFSET] = 8 * math.sqrt(own[MEAN_X] ** 2 + own[MEAN_Y] ** 2)
    if found[MASS] > 0:
        # A probe is off its own neighbourhood's mean too, at an edge or a corner; only the change is motion.
        mean_x, mean_y = found[MEAN_X] - own[MEAN_X], found[MEAN_Y] - own[MEAN_Y]
        for k, (ux, uy) in enumerate(((nx, ny), (-ny, nx))):
            residual_m[k, _TO_NEAREST] = ux * found[NEAR_X] + uy * found[NEAR_Y]
            residual_m[k, _BETWEEN_MEANS] = ux * mean_x + uy * mean_y
            row[_NEAR_ACROSS + k] = 4 * math.sqrt(abs(residual_m[k, _TO_NEAREST]))
            row[_MEAN_ACROSS + k] = 4 * math.sqrt(abs(residual_m[k, _BETWEEN_MEANS]))
        residual_m[0, _FROM_LEAN] = -lean * found[NEAR_Z]
        row[_IS_FOUND] = 1
        row[_NEAR_RISE] = 4 * math.sqrt(abs(found[NEAR_Z]))
        row[_MEAN_RISE] = 8 * abs(found[MEAN_Z] - own[MEAN_Z])
        row[_NEAR_FLAT] = 6 * math.sqrt(found[NEAR_X] ** 2 + found[NEAR_Y] ** 2)
    return nx, ny
