"""How well a sweep lies on earlier ones, and the slide along the ground that makes it lie best.

Scan rings travel with the sensor, so matching point to point holds a moving sensor back. Here a place counts only
in the directions in which its surface is thin, and only as far as that surface is upright.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter

from uniflow_core.common.arrays import Array, Float32, Float64, Int32
from uniflow_core.common.jit import inline, plain, prange, serial, single, threaded, unsigned
from uniflow_core.ops.neighbours import (
    MASS,
    MEAN_X,
    MEAN_Y,
    NEIGHBOURHOOD_COLUMNS,
    XX,
    XY,
    YY,
    ZZ,
    agreement,
    neighbourhood,
    radius_at,
)
from uniflow_core.ops.pillars import Pillars, make_pillars
from uniflow_core.ops.se3 import invert, transform
from uniflow_core.ops.voxel_hash import first_in_voxels, new_slots, number_key, scramble, voxel_key_at
from uniflow_core.preprocess.downsample import VOXEL_M
from uniflow_core.preprocess.ground import GroundSurface
from uniflow_core.preprocess.prepared import PreparedSweep, Window

_REACH_M, _SPACING_M, _MAX_VOTERS = 80.0, 0.7, 400
_MATCHES, _ROUGH_MATCHES = 1200, 500  # In one step, over all the earlier sweeps.
_PULL = np.diag([300.0, 300.0, 30_000.0])  # Towards the given pose: about one probe's worth.
_TOLERANCES_M = (0.2, 0.1, 0.05, 0.03, 0.03, 0.03, 0.03)
_HOPE = 1.5  # By how much further steps might raise a rough fit's support.
_SETTLED_M = 0.003
_VOTE_STEP_M = 0.25
_SUPPORT = 3  # The row after the three normal equations.
_BLANK = 2**29  # Half of all lots are this or more, and the other half are plenty.
_DENSE_POINTS = 20_000  # Of as many, a quarter are.


class Fit(NamedTuple):
    """A correction to the newest sweep's pose, in its own axes."""

    slide: Float64
    """4 x 4."""
    support: Float64
    """2 x 2: how many probes hold it, by direction."""


def index_of(sweep: PreparedSweep) -> Pillars:
    """Sort a sweep for matching, in its own frame, so that it serves whatever the poses turn out to be."""
    return make_pillars([sweep.ground.flatten(np.eye(4), sweep.xyz)])


class _Earlier(NamedTuple):
    pillars: Pillars
    ground: GroundSurface
    from_newest: Float64


class ScanMatcher:
    """Probes spread over the newest of two or three sweeps, whose poses are roughly right."""

    def __init__(self, window: Window, probes: int = 1200, indices: Sequence[Pillars] = ()) -> None:
        """`indices` are the sweeps' `index_of`, if those are at hand."""
        newest, (own, *others) = window[0], indices or [index_of(sweep) for sweep in window]
        self._earlier = [
            _Earlier(index, sweep.ground, invert(sweep.odom_from_level) @ newest.odom_from_level)
            for sweep, index in zip(window[1:], others, strict=True)
        ]
        rows, lots = _draw(newest.xyz)
        self._probes = newest.xyz.take(rows[np.argsort(lots)[:probes]], 0)
        self._own = _surroundings(self._probes, newest.ground.flatten(np.eye(4), self._probes), own)

    def fit(self, start: Float64, is_near: bool = False, rival: Fit | None = None) -> Fit:
        """Improve a slide that is within 0.3 m, or if `is_near` 0.15, ever less tolerant of what moves by itself.

        It is given up, and has no support, once it is far behind a `rival`.
        """
        slide, moved = start, np.zeros(3)
        for tolerance_m in _TOLERANCES_M[is_near:]:
            is_rough = not is_near and tolerance_m > _TOLERANCES_M[-1]
            terms = self._terms(slide, tolerance_m, _ROUGH_MATCHES if is_rough else _MATCHES)
            pull = _PULL if is_near else _PULL / 10
            x, y, yaw = step = np.linalg.solve(terms[:3, :3] + pull, terms[:3, 3] - pull @ moved)
            slide, moved = _slide(x, y, yaw) @ slide, moved + step
            if (
                rival
                and tolerance_m < _TOLERANCES_M[0]
                and _is_beaten(Fit(slide, terms[_SUPPORT].reshape(2, 2)), rival)
            ):
                return Fit(slide, np.zeros((2, 2)))
            if not is_rough and math.hypot(x, y, 20 * yaw) < _SETTLED_M:
                break
        return Fit(slide, terms[_SUPPORT].reshape(2, 2))

    def support(self) -> float:
        """Return about how many probes lie on the earlier sweeps as the poses are, in the mean over directions."""
        return math.sqrt(max(np.linalg.det(self._terms(np.eye(4), 0.1)[_SUPPORT].reshape(2, 2)), 0))

    def as_given(self) -> Fit:
        """Return the fit of the poses as they are, judged as strictly as `fit` judges its result."""
        return Fit(np.eye(4), self._terms(np.eye(4), _TOLERANCES_M[-1])[_SUPPORT].reshape(2, 2))

    def _terms(self, slide: Float64, tolerance_m: float, matches: int = _MATCHES) -> Float64:
        """The probes are in random order. If there are many, each earlier sweep takes those from one end."""
        count, terms = min(matches // len(self._earlier), len(self._probes)), np.zeros((4, 4))
        for (index, ground, from_newest), part in zip(self._earlier, (np.s_[:count], np.s_[-count:]), strict=False):
            probes = self._probes[part]
            found = _surroundings(probes, ground.flatten(from_newest @ slide, probes), index)
            terms += _equations(transform(slide, probes), self._own[part], found, from_newest, tolerance_m)
        return terms * (len(self._probes) / max(count * len(self._earlier), 1))

    def starts(self, reach_m: float, count: int) -> list[Float64]:
        """Return the shifts within a reach, as poses, that lay most of the probes on the previous sweep."""
        index, ground, from_newest = self._earlier[0]
        half, even = int(reach_m / _VOTE_STEP_M), np.ones(len(index.points), np.float32)
        voters = ground.flatten(from_newest, self._probes[first_in_voxels(self._probes, 1.4)[:_MAX_VOTERS]])
        votes = agreement(voters, index, 0, even, 0.0, 0.0, _VOTE_STEP_M, half)
        peaks = np.argwhere(votes == maximum_filter(votes, 3))
        peaks = peaks[np.argsort(-votes[tuple(peaks.T)], kind="stable")[:count]]
        return [_slide(x, y, 0.0) for x, y in (peaks - half) * _VOTE_STEP_M @ from_newest[:2, :2]]


def _slide(x_m: float, y_m: float, yaw: float) -> Float64:
    cosine, sine = math.cos(yaw), math.sin(yaw)
    return np.array([[cosine, -sine, 0, x_m], [sine, cosine, 0, y_m], [0, 0, 1, 0], [0, 0, 0, 1]])


def is_better(fit: Fit, other: Fit) -> bool:
    """Compare two fits by the probes that can tell them apart: a wall along the road supports both."""
    apart = (fit.slide - other.slide)[:2, 3]
    if np.hypot(*apart) < 0.05:
        return bool(np.trace(fit.support) > np.trace(other.support))
    return bool(apart @ fit.support @ apart > apart @ other.support @ apart)


def _is_beaten(unfinished: Fit, rival: Fit) -> bool:
    return is_better(rival, unfinished._replace(support=_HOPE * unfinished.support))


@inline
def _mix(bits: int, coordinate_m: float) -> int:
    """Stir the index of a coordinate's voxel into 32 bits that look random."""
    bits = (bits ^ int(np.int32(np.floor(coordinate_m * single(1 / VOXEL_M))))) * 0x2C1B3C6D & 0xFFFFFFFF
    return bits ^ bits >> 15


@serial
def _draw(xyz: Float32) -> tuple[Int32, Array]:
    """Return the row with the lowest lot in each coarse voxel, and a lot for that voxel.

    Both go by place, so the points' order changes nothing.
    """
    coordinates, tickets = xyz.ravel(), np.empty(len(xyz), np.int32)
    for i in range(len(xyz)):  # In 32 bits and over a flat array, so that it vectorises.
        x, y, z = coordinates[unsigned(3 * i)], coordinates[unsigned(3 * i + 1)], coordinates[unsigned(3 * i + 2)]
        mixed = _mix(_mix(_mix(0, x), y), z)
        tickets[i] = mixed >> 2 if x * x + y * y < single(_REACH_M**2) else _BLANK
    entrants, count = np.empty(len(xyz) + 1, np.int32), 0
    for i in range(len(xyz)):
        entrants[unsigned(count)] = i
        count += tickets[i] < (_BLANK if len(xyz) < _DENSE_POINTS else _BLANK // 2)
    slots, keys, voxels = new_slots(count), np.empty(count, np.int64), 0
    rows, lots = np.empty(count, np.int32), np.full(count, _BLANK)
    for k in range(count):
        row = unsigned(entrants[k])
        at = number_key(slots, keys, voxels, voxel_key_at(xyz[row, 0], xyz[row, 1], xyz[row, 2], _SPACING_M))
        rows[at], lots[at] = entrants[k] if tickets[row] < lots[at] else rows[at], min(tickets[row], lots[at])
        voxels += at == voxels
    for at in range(voxels):
        lots[at] = scramble(keys[at])
    return rows[:voxels], lots[:voxels]


@threaded
def _surroundings(probes: Float32, places: Float32, index: Pillars) -> Float32:
    found = np.empty((len(places), NEIGHBOURHOOD_COLUMNS), np.float32)
    for p in prange(len(places)):
        x, y, z = float(places[p, 0]), float(places[p, 1]), float(places[p, 2])
        neighbourhood(index, plain(0), x, y, z, radius_at(probes[p, 0], probes[p, 1]) + 0.1, found[p])
    return found


@serial
def _equations(places: Float32, own: Float32, found: Float32, found_from_own: Float64, tolerance_m: float) -> Float64:
    """Return three rows of normal equations in x, y and yaw, and a row of their support."""
    terms, yaw = np.zeros((4, 4)), math.atan2(found_from_own[1, 0], found_from_own[0, 0])
    c, s, c2, s2 = math.cos(yaw), math.sin(yaw), math.cos(2 * yaw), math.sin(2 * yaw)
    for p in range(len(places)):
        if found[p, MASS] <= 0:
            continue
        x, y = places[p, 0], places[p, 1]
        radius_m2 = (radius_at(x, y) + 0.1) ** 2
        # What was found is turned into the probes' axes: its mean by the yaw, and its elongation by twice that.
        dx = c * found[p, MEAN_X] + s * found[p, MEAN_Y] - own[p, MEAN_X]
        dy = c * found[p, MEAN_Y] - s * found[p, MEAN_X] - own[p, MEAN_Y]
        along, skew = found[p, XX] - found[p, YY], 2 * found[p, XY]
        along, skew = c2 * along + s2 * skew + own[p, XX] - own[p, YY], c2 * skew - s2 * along + 2 * own[p, XY]
        total, spread = own[p, XX] + own[p, YY] + found[p, XX] + found[p, YY], math.sqrt(along**2 + skew**2)
        cosine = min(max(along / spread, -1.0), 1.0) if spread > 0 else 1.0  # Of twice the surface's direction.
        ux, uy = math.sqrt(0.5 + 0.5 * cosine), math.copysign(math.sqrt(0.5 - 0.5 * cosine), skew)
        upright = 0.1 + min((own[p, ZZ] + found[p, ZZ]) / (0.1 * radius_m2), 0.9)
        # Few points say little about a surface's extent.
        doubt = 0.0008 + 0.1 * radius_m2 / (1 + min(own[p, MASS], found[p, MASS])) ** 3
        for k in range(2):
            variance = max(total + (1 - 2 * k) * spread, 0) / 2 + doubt
            thin, apart_m = max(1 - variance / (0.16 * radius_m2), 0), ux * dx + uy * dy
            trust = upright * thin / (1 + apart_m**2 / (tolerance_m**2 + 0.1 * variance)) ** 2
            row = (ux, uy, uy * x - ux * y, apart_m)
            for a in range(3):
                for b in range(4):
                    terms[a, b] += trust / variance * row[a] * row[b]
            for a in range(4):
                terms[_SUPPORT, a] += trust * row[a // 2] * row[a % 2]
            ux, uy = -uy, ux
    return terms
