"""What an object's probes find in the earlier frames, if the object moved in a given way.

A motion is (x, y, yaw): the shift of the object's centre back to the previous frame, and its turn.
"""

import math
from typing import NamedTuple

import numpy as np

from uniflow_core.arrays import Float32, Float64
from uniflow_core.jit import prange, serial, threaded
from uniflow_core.models.lite.objects import Objects
from uniflow_core.models.lite.pillars import Pillars, band_of, grid_index, point_run, radius_at

MATCH_FEATURES = 24
RESIDUALS = 3

# Columns of a neighbourhood: kernel mass, mean offset, covariance, offset of the nearest point.
_MASS, _X, _Y, _Z, _XX, _XY, _YY, _XZ, _YZ, _ZZ, _NEAR_X, _NEAR_Y, _NEAR_Z = range(13)


class Matches(NamedTuple):
    """For each of R earlier frames and P probes, two equations: across the local surface, and along it."""

    features: Float32
    """(R, P, MATCH_FEATURES), unchanged by a turn of the scene."""
    jacobian: Float32
    """(R, P, 2, 3): how a change of the motion moves the probe in those two directions; 0 without a match."""
    residual_m: Float32
    """(R, P, 2, RESIDUALS): to the nearest point, between the neighbourhoods' means, and due to the surface's lean."""


class Matcher:
    """Matches one window's probes, as often as registration asks."""

    def __init__(self, probes: Float32, objects: Objects, pillars: Pillars, ages_s: tuple[float, ...]) -> None:
        self._probes, self._objects, self._pillars = probes, objects, pillars
        self._ratios = np.array(ages_s[1:]) / ages_s[1]
        self._own = _own_neighbourhoods(self._probes, pillars)

    def match(self, motion: Float32) -> Matches:
        """Look around the places where (O, 3) motions, kept up steadily, put the probes."""
        return Matches(*_match(self._probes, self._own, motion, self._ratios, self._objects, self._pillars))


@serial
def _neighbourhood(pillars: Pillars, frame: int, x: float, y: float, z: float, radius_m: float, out: Float32) -> None:
    """Describe a frame's points within a radius of a place."""
    points = pillars.points
    mass = sx = sy = sz = xx = xy = yy = xz = yz = zz = near_x = near_y = near_z = 0.0
    nearest = np.inf
    for band in range(band_of(z - radius_m), band_of(z + radius_m) + 1):
        for row in range(grid_index(x - radius_m), grid_index(x + radius_m) + 1):
            first, last = point_run(pillars, frame, band, row, y - radius_m, y + radius_m)
            for i in range(first, last):
                dx, dy, dz = points[i, 0] - x, points[i, 1] - y, points[i, 2] - z
                squared = dx * dx + dy * dy + dz * dz
                if squared < radius_m * radius_m:
                    w = (1 - squared / (radius_m * radius_m)) ** 2 + 1e-4
                    mass, sx, sy, sz = mass + w, sx + w * dx, sy + w * dy, sz + w * dz
                    xx, xy, yy = xx + w * dx * dx, xy + w * dx * dy, yy + w * dy * dy
                    xz, yz, zz = xz + w * dx * dz, yz + w * dy * dz, zz + w * dz * dz
                    if squared - 0.5 * dz * dz < nearest:  # Rings wander up and down a surface.
                        nearest, near_x, near_y, near_z = squared - 0.5 * dz * dz, dx, dy, dz
    scale = 1 / max(mass, 1e-9)
    sx, sy, sz = sx * scale, sy * scale, sz * scale
    out[_MASS], out[_X], out[_Y], out[_Z] = mass, sx, sy, sz
    out[_XX], out[_XY], out[_YY] = xx * scale - sx * sx, xy * scale - sx * sy, yy * scale - sy * sy
    out[_XZ], out[_YZ], out[_ZZ] = xz * scale - sx * sz, yz * scale - sy * sz, zz * scale - sz * sz
    out[_NEAR_X], out[_NEAR_Y], out[_NEAR_Z] = near_x, near_y, near_z


@serial
def _own_neighbourhoods(probes: Float32, pillars: Pillars) -> Float32:
    own = np.empty((len(probes), 13), np.float32)
    for p in range(len(probes)):
        x, y, z = float(probes[p, 0]), float(probes[p, 1]), float(probes[p, 2])
        _neighbourhood(pillars, 0, x, y, z, radius_at(x, y), own[p])
    return own


@threaded
def _match(
    probes: Float32, own: Float32, motion: Float32, ratios: Float64, objects: Objects, pillars: Pillars
) -> tuple[Float32, Float32, Float32]:
    shape = (len(ratios), len(probes))
    features = np.zeros((*shape, MATCH_FEATURES), np.float32)
    jacobian, residual_m = np.zeros((*shape, 2, 3), np.float32), np.zeros((*shape, 2, RESIDUALS), np.float32)
    found = np.empty((*shape, 13), np.float32)
    for p in prange(len(probes)):
        o = objects.probe_object[p]
        x, y, z = float(probes[p, 0]), float(probes[p, 1]), float(probes[p, 2])
        arm_x, arm_y = x - objects.centre_m[o, 0], y - objects.centre_m[o, 1]
        shift_x, shift_y = motion[o, 0] - motion[o, 2] * arm_y, motion[o, 1] + motion[o, 2] * arm_x
        for r in range(len(ratios)):
            ratio, row = ratios[r], features[r, p]
            _neighbourhood(pillars, r + 1, x + ratio * shift_x, y + ratio * shift_y, z, radius_at(x, y), found[r, p])
            nx, ny = _compare(own[p], found[r, p], row, residual_m[r, p])
            range_m, shift_m = math.sqrt(x * x + y * y), math.sqrt(shift_x**2 + shift_y**2)
            row[16], row[17] = math.log((range_m + 2) / 20), min(z, 5) - 1
            row[18], row[19] = r, min(ratio - 1, 4) / 2
            row[20], row[21] = (
                abs(nx * x + ny * y) / (range_m + 0.1),
                abs(nx * shift_x + ny * shift_y) / (shift_m + 0.02),
            )
            row[22], row[23] = math.sqrt(shift_m), math.sqrt(math.sqrt(arm_x**2 + arm_y**2))
            if row[0]:
                across, along = jacobian[r, p, 0], jacobian[r, p, 1]
                across[0], across[1], across[2] = ratio * nx, ratio * ny, ratio * (ny * arm_x - nx * arm_y)
                along[0], along[1], along[2] = -ratio * ny, ratio * nx, ratio * (nx * arm_x + ny * arm_y)
    return features, jacobian, residual_m


@serial
def _compare(own: Float32, found: Float32, row: Float32, residual_m: Float32) -> tuple[float, float]:
    """Fill in the residuals and the first 16 features, and return the surface's bird's-eye normal."""
    xx, xy, yy, zz = own[_XX] + found[_XX], own[_XY] + found[_XY], own[_YY] + found[_YY], own[_ZZ] + found[_ZZ]
    angle = 0.5 * math.atan2(2 * xy, xx - yy)
    nx, ny = -math.sin(angle), math.cos(angle)
    spread = math.sqrt((xx - yy) ** 2 + 4 * xy * xy)
    lean = (nx * (own[_XZ] + found[_XZ]) + ny * (own[_YZ] + found[_YZ])) / (zz + 0.003)
    row[1], row[2] = 0.5 * math.log(own[_MASS] + 0.5), 0.5 * math.log(found[_MASS] + 0.5)
    row[3], row[4] = 10 * math.sqrt(max(xx + yy - spread, 0) / 2), 6 * math.sqrt(max(xx + yy + spread, 0) / 2)
    row[5], row[6] = 6 * math.sqrt(max(zz, 0)), abs(lean)
    row[7], row[8] = 8 * own[_Z], 8 * math.sqrt(own[_X] ** 2 + own[_Y] ** 2)
    if found[_MASS] > 0:
        # A probe is off its own neighbourhood's mean too, at an edge or a corner; only the change is motion.
        mean_x, mean_y = found[_X] - own[_X], found[_Y] - own[_Y]
        for k, (ux, uy) in enumerate(((nx, ny), (-ny, nx))):
            residual_m[k, 0], residual_m[k, 1] = ux * found[_NEAR_X] + uy * found[_NEAR_Y], ux * mean_x + uy * mean_y
            row[9 + k], row[11 + k] = 4 * math.sqrt(abs(residual_m[k, 0])), 4 * math.sqrt(abs(residual_m[k, 1]))
        residual_m[0, 2] = -lean * found[_NEAR_Z]
        row[0], row[13], row[14] = 1, 4 * math.sqrt(abs(found[_NEAR_Z])), 8 * abs(found[_Z] - own[_Z])
        row[15] = 6 * math.sqrt(found[_NEAR_X] ** 2 + found[_NEAR_Y] ** 2)
    return nx, ny
