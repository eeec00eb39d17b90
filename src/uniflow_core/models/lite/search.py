"""Starting points for registration: shifts that lay an object's probes on the previous sweep's points.

The first is sought near the U-Net's guess. The guess can be far out when an object moves further than its own
length, so the others are sought over every shift that a vehicle could make.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Float32, Float64
from uniflow_core.common.jit import plain, serial
from uniflow_core.models.lite.objects import Objects
from uniflow_core.ops.neighbours import agreement
from uniflow_core.ops.pillars import BANDS, Pillars, bin_index

STARTS = 3
START_FEATURES = 16
# Columns of a start's features: how well the earlier sweeps agree with it, and then how plausible it is.
_FIT_FINE, _FIT, _FIT_VACATED, _HAS_OLDER, _OLDER_FIT, _OLDER_FIT_VACATED, _STILL_OCCUPIED = range(7)
_LENGTH, _FROM_GUESS, _ALONG_GUESS, _GUESS_LENGTH, _EXTENT_ALONG, _EXTENT_ACROSS = range(7, 13)
_SIGMA, _VOTER_COUNT, IS_NEAR_GUESS = range(13, START_FEATURES)

# The network was trained on starts that were found with these values.
_TOP_SPEED_M_S = 45.0  # Motorway traffic.
_MAX_SHIFT_M = 10.0  # Bounds the search's time after a long interval.
SURE_M = 0.08  # Registration reaches a guess this good by itself.
_COARSE_M, _FINE_M = 0.25, 0.07  # The steps of the search, and of refining its peaks.
_VOTERS = 32  # At most so many of an object's points vote for a shift.
_STILL_THERE = 0.35  # The vote of an earlier point whose cell is still occupied, and so may not have moved.


class Search(NamedTuple):
    """What a window's objects share."""

    vacated: Float32
    """A weight for each of the pillars' points."""
    even: Float32
    """Ones in place of those."""
    ratios: Float64
    """The earlier sweeps' ages, in intervals."""
    reach_m: float


def make_search(pillars: Pillars, ages_s: tuple[float, ...]) -> Search:
    """Prepare the search in a window."""
    vacated, reach_m = _vacated(pillars), min(_TOP_SPEED_M_S * ages_s[1], _MAX_SHIFT_M)
    return Search(vacated, np.ones_like(vacated), np.array(ages_s[1:]) / ages_s[1], reach_m)


def find_starts(
    probes: Float32, objects: Objects, pillars: Pillars, ages_s: tuple[float, ...]
) -> tuple[Float32, Float32]:
    """Return (O, STARTS, 2) shifts, and (O, STARTS, START_FEATURES) evidence to choose among them."""
    count, search = len(objects.sigma_m), make_search(pillars, ages_s)
    shifts, features = np.empty((count, STARTS, 2), np.float32), np.empty((count, STARTS, START_FEATURES), np.float32)
    for o, (first, last) in enumerate(pairwise(objects.probe_starts)):
        shifts[o], features[o] = search_object(
            probes[first:last], objects.shift_m[o], objects.sigma_m[o], pillars, search
        )
    return shifts, features


@serial
def search_object(
    probes: Float32, guess: Float32, sigma_m: float, pillars: Pillars, search: Search
) -> tuple[Float32, Float32]:
    """Return one object's share of `find_starts`."""
    shifts = np.empty((STARTS, 2), np.float32)
    voters = np.ascontiguousarray(probes[:: 1 + (len(probes) - 1) // _VOTERS])
    _propose(voters, guess, sigma_m, pillars, search, shifts)
    return shifts, _describe(voters, guess, sigma_m, pillars, search, shifts)


@serial
def _vacated(pillars: Pillars) -> Float32:
    """Weigh each point by whether the newest sweep has left its cell empty, below the trees."""
    starts, cells = pillars.starts, len(pillars.coordinates)
    by_cell = np.ones(cells, np.float32)
    for band in range(BANDS - 2):
        own = starts[bin_index(cells, 0, band, 0) :]
        for cell in range(cells):
            by_cell[cell] = _STILL_THERE if own[cell + 1] > own[cell] else by_cell[cell]
    weights = np.empty(len(pillars.source), np.float32)
    for i in range(len(weights)):
        weights[i] = by_cell[pillars.cell[pillars.source[i]]]
    return weights


@serial
def _propose(
    voters: Float32, guess: Float32, sigma_m: float, pillars: Pillars, search: Search, shifts: Float32
) -> None:
    vacated, even = search.vacated, search.even
    shifts[:, 0], shifts[:, 1] = guess[0], guess[1]
    if sigma_m < SURE_M:
        return
    _improve(shifts[0], voters, pillars, even, min(max(_FINE_M, sigma_m / 4), 0.3), plain(10), sigma_m)
    half = int(search.reach_m / _COARSE_M)
    score = agreement(voters, pillars, plain(1), vacated, 0.0, 0.0, _COARSE_M, half)
    for k in range(1, STARTS):
        for a in range(len(score)):
            for b in range(len(score)):
                dx, dy = (a - half) * _COARSE_M - shifts[k - 1, 0], (b - half) * _COARSE_M - shifts[k - 1, 1]
                if dx * dx + dy * dy < 0.7**2:
                    score[a, b] = -1
        a, b = divmod(int(score.argmax()), len(score))
        shifts[k, 0], shifts[k, 1] = (a - half) * _COARSE_M, (b - half) * _COARSE_M
        _improve(shifts[k], voters, pillars, even, _FINE_M, plain(4), 2.0)


@serial
def _improve(
    shift: Float32, voters: Float32, pillars: Pillars, even: Float32, step_m: float, half: int, sigma_m: float
) -> None:
    """Move a shift to the best place on a grid around it, trading agreement against distance."""
    score = agreement(voters, pillars, plain(1), even, float(shift[0]), float(shift[1]), step_m, half)
    for a in range(len(score)):
        for b in range(len(score)):
            prior = math.sqrt((a - half) ** 2 + (b - half) ** 2) * step_m / sigma_m
            score[a, b] = 2.5 * math.sqrt(len(voters)) * score[a, b] - prior
    a, b = divmod(int(score.argmax()), len(score))
    shift[0] += (a - half) * step_m
    shift[1] += (b - half) * step_m


@serial
def _describe(
    voters: Float32, guess: Float32, sigma_m: float, pillars: Pillars, search: Search, shifts: Float32
) -> Float32:
    vacated, even, ratios = search.vacated, search.even, search.ratios
    features = np.zeros((STARTS, START_FEATURES), np.float32)
    for k in range(1 if sigma_m < SURE_M else STARTS):
        x, y, row = float(shifts[k, 0]), float(shifts[k, 1]), features[k]
        row[_FIT_FINE] = 3 * agreement(voters, pillars, plain(1), even, x, y, _FINE_M, plain(0))[0, 0]
        row[_FIT] = 3 * agreement(voters, pillars, plain(1), even, x, y, 0.16, plain(0))[0, 0]
        row[_FIT_VACATED] = 3 * agreement(voters, pillars, plain(1), vacated, x, y, 0.16, plain(0))[0, 0]
        if len(ratios) > 1:
            row[_HAS_OLDER] = 1
            row[_OLDER_FIT] = (
                3 * agreement(voters, pillars, plain(2), even, ratios[1] * x, ratios[1] * y, 0.22, plain(0))[0, 0]
            )
            row[_OLDER_FIT_VACATED] = (
                3 * agreement(voters, pillars, plain(2), vacated, ratios[1] * x, ratios[1] * y, 0.22, plain(0))[0, 0]
            )
        row[_STILL_OCCUPIED] = 3 * agreement(voters, pillars, plain(0), even, x, y, 0.16, plain(0))[0, 0]
        length_m, guess_m = math.hypot(x, y) + 1e-3, math.hypot(guess[0], guess[1]) + 1e-3
        row[_LENGTH] = math.sqrt(length_m)
        row[_FROM_GUESS] = math.log1p(math.hypot(x - guess[0], y - guess[1]) / sigma_m)
        row[_ALONG_GUESS] = (x * guess[0] + y * guess[1]) / (length_m * guess_m)
        row[_GUESS_LENGTH] = math.sqrt(guess_m)
        row[_EXTENT_ALONG] = _deviation(voters, x / length_m, y / length_m)
        row[_EXTENT_ACROSS] = _deviation(voters, -y / length_m, x / length_m)
        row[_SIGMA] = math.log(sigma_m) / 2 + 1
        row[_VOTER_COUNT] = math.log(len(voters) / 10)
        row[IS_NEAR_GUESS] = k == 0
    return features


@serial
def _deviation(points: Float32, x: float, y: float) -> float:
    """Return the points' standard deviation along a direction."""
    total = squares = 0.0
    for i in range(len(points)):
        along = (points[i, 0] - points[0, 0]) * x + (points[i, 1] - points[0, 1]) * y
        total, squares = total + along, squares + along * along
    return math.sqrt(max(squares / len(points) - (total / len(points)) ** 2, 0.0))
