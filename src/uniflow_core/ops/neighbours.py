"""What a sweep in the pillar grid holds around a place."""

import math

import numpy as np

from uniflow_core.common.arrays import Float32
from uniflow_core.common.jit import inline, plain, serial, single, unsigned
from uniflow_core.ops.lanes import WIDTH, columns, if_less, least, numbers, spread, total
from uniflow_core.ops.pillars import Pillars, band_of, bin_index, grid_index, point_run

NEIGHBOURHOOD_COLUMNS = 13
# Kernel mass, mean offset, covariance, and the nearest point's offset.
MASS, MEAN_X, MEAN_Y, MEAN_Z, XX, XY, YY, XZ, YZ, ZZ, NEAR_X, NEAR_Y, NEAR_Z = range(NEIGHBOURHOOD_COLUMNS)

_MARGIN = 2  # Around a grid of votes, so that a point near its edge needs no test for each cell.


@inline
def radius_at(x: float, y: float) -> float:
    """Return the size of a point's neighbourhood, which grows with range as returns thin out."""
    return min(0.33 + 0.006 * math.sqrt(x * x + y * y), 0.8)


@serial
def neighbourhood(pillars: Pillars, sweep: int, x: float, y: float, z: float, radius_m: float, out: Float32) -> None:
    """Describe a sweep's points within a radius of a place, in the columns above."""
    points, cells, zero, one, far = pillars.points, len(pillars.coordinates), spread(0), spread(1), spread(1e9)
    mass = sx = sy = sz = xx = xy = yy = xz = yz = zz = near = zero
    low, high = grid_index(y - radius_m), grid_index(y + radius_m)
    px, py, pz, shrink, nearest = spread(x), spread(y), spread(z), spread(1 / (radius_m * radius_m)), far
    bottom, top = band_of(z - radius_m), band_of(z + radius_m)
    for row in range(grid_index(x - radius_m), grid_index(x + radius_m) + 1):
        for band in range(bottom, top + 1):
            first, last = point_run(pillars, bin_index(cells, sweep, band, 0), row, low, high)
            for i in range(plain(first), plain(last), WIDTH):
                (dx, dy, dz), rows = columns(points, i), spread(i) + numbers()
                dx, dy, dz = dx - px, dy - py, dz - pz
                squared = dx * dx + dy * dy + dz * dz
                room = if_less(rows, spread(plain(last)), one - squared * shrink, zero)
                w = if_less(zero, room, room * room + spread(1e-4), zero)
                wx, wy, wz = w * dx, w * dy, w * dz
                mass, sx, sy, sz = mass + w, sx + wx, sy + wy, sz + wz
                xx, xy, yy = xx + wx * dx, xy + wx * dy, yy + wy * dy
                xz, yz, zz = xz + wx * dz, yz + wy * dz, zz + wz * dz
                # Rings wander up and down a surface, so height counts half.
                distance = if_less(zero, room, squared - spread(0.5) * dz * dz, far)
                near, nearest = if_less(distance, nearest, rows, near), if_less(distance, nearest, distance, nearest)
    out[MASS], out[NEAR_X], out[NEAR_Y], out[NEAR_Z] = total(mass), 0, 0, 0
    if out[MASS] > 0:
        at = int(least(if_less(spread(least(nearest)), nearest, far, near)))
        out[NEAR_X], out[NEAR_Y] = points[at, 0] - single(x), points[at, 1] - single(y)
        out[NEAR_Z] = points[at, 2] - single(z)
    scale = single(1) / max(out[MASS], single(1e-9))
    mx, my, mz = total(sx) * scale, total(sy) * scale, total(sz) * scale
    out[MEAN_X], out[MEAN_Y], out[MEAN_Z] = mx, my, mz
    out[XX], out[XY], out[YY] = total(xx) * scale - mx * mx, total(xy) * scale - mx * my, total(yy) * scale - my * my
    out[XZ], out[YZ], out[ZZ] = total(xz) * scale - mx * mz, total(yz) * scale - my * mz, total(zz) * scale - mz * mz


@serial
def agreement(
    voters: Float32,
    pillars: Pillars,
    sweep: int,
    weights: Float32,
    shift_x: float,
    shift_y: float,
    step_m: float,
    half: int,
) -> Float32:
    """For each shift on a square grid: how near the sweep has a point to a shifted voter, on average, from 0 to 1."""
    side, points, reach_m = 2 * half + 1, pillars.points, (half + 2) * step_m
    wide, cells, per_m = side + 2 * _MARGIN, len(pillars.coordinates), single(1 / step_m)
    sums, votes = np.zeros(wide * wide, np.float32), np.zeros(wide * wide, np.float32)
    middle, end, share, third = single(half + _MARGIN), single(wide - 1.5), single(1 / len(voters)), single(1 / 3)
    for voter in range(len(voters)):
        x, y, z = single(voters[voter, 0] + shift_x), single(voters[voter, 1] + shift_y), voters[voter, 2]
        rise_m, low, high = single(0.6 * radius_at(x, y)), grid_index(y - reach_m), grid_index(y + reach_m)
        for band in range(band_of(z - rise_m), band_of(z + rise_m) + 1):
            for row in range(grid_index(x - reach_m), grid_index(x + reach_m) + 1):
                first, last = point_run(pillars, bin_index(cells, sweep, band, 0), row, low, high)
                for i in range(first, last):
                    u, v = (points[i, 0] - x) * per_m + middle, (points[i, 1] - y) * per_m + middle
                    if (abs(points[i, 2] - z) < rise_m) & (min(u, v) >= single(0.5)) & (max(u, v) < end):
                        a, b = int(u - single(0.5)), int(v - single(0.5))  # The first of the nearest three each way.
                        du, dv, weight = single(a) - u, single(b) - v, weights[i]
                        for j in range(3):
                            for k in range(3):
                                at, eu, ev = unsigned((a + j) * wide + b + k), du + single(j), dv + single(k)
                                votes[at] = max(votes[at], weight - weight * third * (eu * eu + ev * ev))
        for k in range(len(votes)):
            sums[k] += votes[k] * share
            votes[k] = 0
    return sums.reshape(wide, wide)[_MARGIN:-_MARGIN, _MARGIN:-_MARGIN].copy()
