"""Starting points for registration: shifts that lay an object's probes on the previous frame's points.

The first is sought near the U-Net's guess. The guess can be far out when an object moves further than its own
length, so the others are sought over every shift that a vehicle could make.
"""

import math

import numpy as np

from uniflow_core.arrays import Float32, Float64
from uniflow_core.jit import prange, serial, threaded
from uniflow_core.models.lite.objects import Objects
from uniflow_core.models.lite.pillars import BANDS, Pillars, band_of, bin_index, grid_index, point_run, radius_at

STARTS = 3
START_FEATURES = 16

_TOP_SPEED_M_S, _MAX_SHIFT_M = 45.0, 10.0
_SURE_M = 0.08  # Registration reaches a guess this good by itself.
_COARSE_M, _FINE_M = 0.25, 0.07
_VOTERS = 32
_STILL_THERE = 0.35  # The vote of an earlier point whose cell is still occupied, and so may not have moved.


def find_starts(
    probes: Float32, objects: Objects, pillars: Pillars, ages_s: tuple[float, ...]
) -> tuple[Float32, Float32]:
    """Return (O, STARTS, 2) shifts, and (O, STARTS, START_FEATURES) evidence to choose among them."""
    reach_m = min(_TOP_SPEED_M_S * ages_s[1], _MAX_SHIFT_M)
    return _find(probes, objects, pillars, _vacated(pillars), np.array(ages_s[1:]) / ages_s[1], reach_m)


@serial
def _vacated(pillars: Pillars) -> Float32:
    """Weigh each point by whether the newest frame has left its cell empty, below the trees."""
    starts, cells = pillars.starts, len(pillars.coordinates)
    by_cell = np.ones(cells, np.float32)
    for k in range(bin_index(cells, 0, BANDS - 2, 0)):
        if starts[k + 1] > starts[k]:
            by_cell[k % cells] = _STILL_THERE
    weights = np.empty(len(pillars.points), np.float32)
    for k in range(len(starts) - 1):
        for i in range(starts[k], starts[k + 1]):
            weights[i] = by_cell[k % cells]
    return weights


@threaded
def _find(
    probes: Float32, objects: Objects, pillars: Pillars, vacated: Float32, ratios: Float64, reach_m: float
) -> tuple[Float32, Float32]:
    count = len(objects.sigma_m)
    shifts, features = np.empty((count, STARTS, 2), np.float32), np.zeros((count, STARTS, START_FEATURES), np.float32)
    even = np.ones(len(vacated), np.float32)
    for turn in prange(count):
        o = turn * 2 if turn * 2 < count else (count - turn) * 2 - 1  # The largest come first: share them out.
        first, last = objects.probe_starts[o], objects.probe_starts[o + 1]
        voters = np.ascontiguousarray(probes[first : last : 1 + (last - first - 1) // _VOTERS])
        _propose(voters, objects.shift_m[o], objects.sigma_m[o], pillars, vacated, even, reach_m, shifts[o])
        _describe(
            voters, objects.shift_m[o], objects.sigma_m[o], pillars, vacated, even, ratios, shifts[o], features[o]
        )
    return shifts, features


@serial
def _propose(
    voters: Float32, guess: Float32, sigma_m: float, pillars: Pillars, vacated: Float32, even: Float32, reach_m: float,
    shifts: Float32,
) -> None:  # fmt: skip
    shifts[:, 0], shifts[:, 1] = guess[0], guess[1]
    if sigma_m < _SURE_M:
        return
    _improve(shifts[0], voters, pillars, even, min(max(_FINE_M, sigma_m / 4), 0.3), 10, sigma_m)
    half = int(reach_m / _COARSE_M)
    score = _agreement(voters, pillars, 1, vacated, 0.0, 0.0, _COARSE_M, half)
    for k in range(1, STARTS):
        for a in range(len(score)):
            for b in range(len(score)):
                dx, dy = (a - half) * _COARSE_M - shifts[k - 1, 0], (b - half) * _COARSE_M - shifts[k - 1, 1]
                if dx * dx + dy * dy < 0.7**2:
                    score[a, b] = -1
        a, b = divmod(int(score.argmax()), len(score))
        shifts[k, 0], shifts[k, 1] = (a - half) * _COARSE_M, (b - half) * _COARSE_M
        _improve(shifts[k], voters, pillars, even, _FINE_M, 4, 2.0)


@serial
def _improve(
    shift: Float32, voters: Float32, pillars: Pillars, even: Float32, step_m: float, half: int, sigma_m: float
) -> None:
    """Move a shift to the best place on a grid around it, trading agreement against distance."""
    score = _agreement(voters, pillars, 1, even, float(shift[0]), float(shift[1]), step_m, half)
    for a in range(len(score)):
        for b in range(len(score)):
            prior = math.sqrt((a - half) ** 2 + (b - half) ** 2) * step_m / sigma_m
            score[a, b] = 2.5 * math.sqrt(len(voters)) * score[a, b] - prior
    a, b = divmod(int(score.argmax()), len(score))
    shift[0] += (a - half) * step_m
    shift[1] += (b - half) * step_m


@serial
def _describe(
    voters: Float32, guess: Float32, sigma_m: float, pillars: Pillars, vacated: Float32, even: Float32, ratios: Float64,
    shifts: Float32, features: Float32,
) -> None:  # fmt: skip
    for k in range(1 if sigma_m < _SURE_M else STARTS):
        x, y, row = float(shifts[k, 0]), float(shifts[k, 1]), features[k]
        row[0] = 3 * _agreement(voters, pillars, 1, even, x, y, _FINE_M, 0)[0, 0]
        row[1] = 3 * _agreement(voters, pillars, 1, even, x, y, 0.16, 0)[0, 0]
        row[2] = 3 * _agreement(voters, pillars, 1, vacated, x, y, 0.16, 0)[0, 0]
        if len(ratios) > 1:
            row[3] = 1
            row[4] = 3 * _agreement(voters, pillars, 2, even, ratios[1] * x, ratios[1] * y, 0.22, 0)[0, 0]
            row[5] = 3 * _agreement(voters, pillars, 2, vacated, ratios[1] * x, ratios[1] * y, 0.22, 0)[0, 0]
        row[6] = 3 * _agreement(voters, pillars, 0, even, x, y, 0.16, 0)[0, 0]  # Is it still there?
        length_m, guess_m = math.hypot(x, y) + 1e-3, math.hypot(guess[0], guess[1]) + 1e-3
        row[7], row[8] = math.sqrt(length_m), math.log1p(math.hypot(x - guess[0], y - guess[1]) / sigma_m)
        row[9], row[10] = (x * guess[0] + y * guess[1]) / (length_m * guess_m), math.sqrt(guess_m)
        row[11] = ((voters[:, 0] * x + voters[:, 1] * y) / length_m).std()
        row[12] = ((voters[:, 1] * x - voters[:, 0] * y) / length_m).std()
        row[13], row[14], row[15] = math.log(sigma_m) / 2 + 1, math.log(len(voters) / 10), k == 0


@serial
def _agreement(
    voters: Float32,
    pillars: Pillars,
    frame: int,
    weights: Float32,
    shift_x: float,
    shift_y: float,
    step_m: float,
    half: int,
) -> Float32:
    """For each shift on a square grid: how near the frame has a point to a shifted voter, on average, from 0 to 1."""
    side, points, reach_m = 2 * half + 1, pillars.points, (half + 2) * step_m
    total, votes = np.zeros(side * side, np.float32), np.zeros(side * side, np.float32)
    for voter in range(len(voters)):
        x, y, z = voters[voter, 0] + shift_x, voters[voter, 1] + shift_y, voters[voter, 2]
        rise_m = 0.6 * radius_at(x, y)
        for band in range(band_of(z - rise_m), band_of(z + rise_m) + 1):
            for row in range(grid_index(x - reach_m), grid_index(x + reach_m) + 1):
                first, last = point_run(pillars, frame, band, row, y - reach_m, y + reach_m)
                for i in range(first, last):
                    if abs(points[i, 2] - z) < rise_m:
                        u, v = (points[i, 0] - x) / step_m + half, (points[i, 1] - y) / step_m + half
                        for a in range(max(int(u - 0.5), 0), min(int(u + 2.5), side)):
                            for b in range(max(int(v - 0.5), 0), min(int(v + 2.5), side)):
                                vote = weights[i] * (1 - ((a - u) ** 2 + (b - v) ** 2) / 3)
                                votes[a * side + b] = max(votes[a * side + b], vote)
        for k in range(len(votes)):
            total[k] += votes[k] / len(voters)
            votes[k] = 0
    return total.reshape(side, side)
