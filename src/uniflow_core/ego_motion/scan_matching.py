"""How well a sweep lies on earlier ones, and the slide along the ground that makes it lie best.

Scan rings travel with the sensor, so matching point to point holds a moving sensor back. Here a place counts only
in the directions in which its surface is thin, and only as far as that surface is upright.
"""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from uniflow_core.common.arrays import Array, Bool, Float32, Float64, Int32
from uniflow_core.common.jit import inline, plain, prange, serial, single, threaded, unsigned
from uniflow_core.common.side_by_side import side_by_side
from uniflow_core.ego_motion.evidence import Ballot, Evidence
from uniflow_core.ego_motion.known_movers import MOVER_WEIGHT, NO_MOVERS, KnownMovers
from uniflow_core.ego_motion.scan_pattern import read_pattern
from uniflow_core.ops.elimination import eliminate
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
from uniflow_core.ops.se3 import invert
from uniflow_core.ops.voxel_hash import first_in_voxels, new_slots, number_key, scramble, voxel_key_at
from uniflow_core.preprocess.downsample import VOXEL_M
from uniflow_core.preprocess.ground import GroundSurface
from uniflow_core.preprocess.prepared import PreparedSweep, Window

LEVER_M = 10.0
"""The range at which a turn is measured as a distance."""
NOISE_SHARE = 0.08
"""Of the probes on a bare wall, at most this share seem to hold the pose along it too."""

_REACH_M = 80.0  # Further off, a scan is too sparse to show a surface.
_SPACING_M = 0.7  # Between probes: about the width of their neighbourhoods.
_MATCHES = 1200  # In one step, over all the earlier sweeps. A rough step, and a search, take a third.
_PULL = np.array([300.0, 300.0, 30_000.0])  # Towards the given pose, in x, y and yaw: about one probe's worth.
_TOLERANCES_M = (0.2, 0.1, 0.05, 0.03, 0.03, 0.03, 0.03)  # For each step of a fit, down to a LiDAR's noise.
_SETTLED_M = 0.003  # A smaller step ends a fit.
_COLUMN_M = 0.15  # A neighbourhood with less spread along the ground is a pole, or one column of the scan.
_SEARCH_SPEED_M_S, _SEARCH_REACH_M, _SEARCH_STEP_M = 45.0, 10.0, 0.25  # A fit converges from one step away.
_SEARCH_TURNS = np.radians(np.arange(-12, 13, 1.5))  # One step is as much at the lever's end.
_FLAT_WEIGHT = 0.1  # Of a neighbourhood without height. It may be a scan ring, or all that is seen of a far wall.
_BLANK = 2**29  # Half of all lots are this or more, and the other half are plenty.
_DENSE_POINTS = 20_000  # Of as many, a quarter are.


class Fit(NamedTuple):
    """A correction to the newest sweep's pose, in its own axes."""

    slide: Float64
    """4 x 4."""
    support: Float64
    """2 x 2: how many probes hold it, by direction."""
    holds: Float32
    """(P, 3): each probe's share of that as xx, xy and yy."""


def index_of(sweep: PreparedSweep) -> Pillars:
    """Sort a sweep for matching, in its own frame, so that it serves whatever the poses turn out to be."""
    return make_pillars([sweep.ground.flatten(sweep.xyz)])


class Probes(NamedTuple):
    """P places that are spread over a sweep, in random order, and all that is known of them without its pose."""

    xyz: Float32
    flat: Float32
    """With the height above the ground in place of z."""
    is_upright: Bool
    is_grazed: Bool
    pillars: Pillars
    """The whole sweep's `index_of`."""


def probes_of(sweep: PreparedSweep, count: int = _MATCHES) -> Probes:
    """Draw at most so many probes."""

    def draw() -> tuple[Float32, Float32, Bool, Bool]:
        rows, lots = _draw(sweep.xyz)
        xyz = sweep.xyz.take(rows[np.argsort(lots)[:count]], 0)
        return xyz, sweep.ground.flatten(xyz), *read_pattern(xyz, sweep.xyz)

    index, drawn = side_by_side(lambda: index_of(sweep), draw)
    return Probes(*drawn, index)


def distance_m(first: Float64, second: Float64) -> float:
    """Return how far apart two slides put a point at the lever's end, at most."""
    apart = first - second
    return math.hypot(apart[0, 3], apart[1, 3]) + LEVER_M * math.hypot(apart[0, 0], apart[1, 0])


def planar(pose: Float64) -> Float64:
    """Keep only a pose's shift and turn along the ground."""
    return slide_of(pose[0, 3], pose[1, 3], math.atan2(pose[1, 0], pose[0, 0]))


class _Earlier(NamedTuple):
    pillars: Pillars
    ground: GroundSurface
    from_newest: Float64


class ScanMatcher:
    """Probes spread over the newest of two or three sweeps, whose poses are roughly right."""

    def __init__(
        self, window: Window, probes: Probes, indices: Sequence[Pillars] = (), movers: KnownMovers = NO_MOVERS
    ) -> None:
        """`probes` are the newest sweep's, and `indices` the earlier ones' `index_of`, if those are at hand."""
        self._newest = newest = window[0]
        others = indices or [index_of(sweep) for sweep in window[1:]]
        self._interval_s = abs(newest.stamp_ns - window[1].stamp_ns) / 1e9
        self._earlier = [
            _Earlier(index, sweep.ground, invert(sweep.odom_from_level) @ newest.odom_from_level)
            for sweep, index in zip(window[1:], others, strict=True)
        ]
        self._probes = probes.xyz
        self._flat = probes.flat
        self._is_upright = probes.is_upright
        self._own = _surroundings(probes.xyz, probes.flat, probes.pillars)
        self._weights = np.where(movers.contain(newest, self._probes), np.float32(MOVER_WEIGHT), np.float32(1))
        self._is_column = self._own[:, XX] + self._own[:, YY] < _COLUMN_M**2
        self._weights[self._is_column & probes.is_grazed] = 0
        self._found: dict[tuple[int, bytes, int], Float32] = {}

    def fit(self, start: Float64, is_near: bool = False) -> Fit:
        """Improve a slide that is within 0.3 m, or if `is_near` 0.15, ever less tolerant of what moves by itself."""
        slide = start
        moved = np.zeros(3)
        for tolerance_m in _TOLERANCES_M[is_near:]:
            is_rough = not is_near and tolerance_m > _TOLERANCES_M[-1]
            equations, fit = self._match(slide, tolerance_m, _MATCHES // 3 if is_rough else _MATCHES)
            x, y, yaw = _step(equations, _PULL if is_near else _PULL / 10, moved)
            slide = slide @ slide_of(x, y, yaw)
            if not is_rough and math.hypot(x, y, 2 * LEVER_M * yaw) < _SETTLED_M:
                break
        if tolerance_m > _TOLERANCES_M[-1]:  # Fits are compared, so all must be judged equally strictly.
            fit = self.judge(fit.slide)
        return fit._replace(slide=slide)

    def judge(self, slide: Float64) -> Fit:
        """Return the fit of a slide as it is."""
        return self._match(slide, _TOLERANCES_M[-1], _MATCHES)[1]

    def best(self, fit: Fit, starts: Iterable[Float64]) -> Fit:
        """Return what the scene supports most: a fit, or one that begins at any of some other slides."""
        for start in starts:
            if distance_m(start, fit.slide) > _TOLERANCES_M[1]:
                fit = self.better(fit, self.fit(start))
        return fit

    def better(self, fit: Fit, other: Fit) -> Fit:
        """Return the fit that the scene supports more, or the first if they are as good as the same."""
        if distance_m(other.slide, fit.slide) < _TOLERANCES_M[-1]:
            return fit
        evidence, against = self.weigh(other, fit)
        return other if evidence.outweighs(against) else fit

    def refutes(self, fit: Fit, simpler: Fit) -> bool:
        """Say whether the scene clearly contradicts a slide that is to be kept while in doubt."""
        evidence, against = self.weigh(fit, simpler)
        return evidence.refutes(against, distance_m(fit.slide, simpler.slide))

    def weigh(self, first: Fit, second: Fit) -> tuple[Evidence, Evidence]:
        """Return the evidence for each of two fits against the other."""
        return self._ballot.count((first.slide, second.slide), (first.holds, second.holds))

    def search(self, count: int) -> list[Float64]:
        """Return the shifts that lay most probes on the previous sweep, and the turn that does."""
        index, ground, from_newest = self._earlier[0]
        half = int(min(_SEARCH_SPEED_M_S * self._interval_s, _SEARCH_REACH_M) / _SEARCH_STEP_M)
        spaced = self._probes[first_in_voxels(self._probes, 2 * _SPACING_M)[: _MATCHES // 3]]
        even = np.ones(len(index.points), np.float32)

        def vote() -> Float32:
            return agreement(ground.flatten(spaced, from_newest), index, 0, even, 0.0, 0.0, _SEARCH_STEP_M, half)

        def overlap(turn: Float64) -> float:
            voters = ground.flatten(spaced[: _MATCHES // 12], from_newest @ turn)
            return float(agreement(voters, index, 0, even, 0.0, 0.0, _SEARCH_STEP_M, 0)[0, 0])

        votes, turn = side_by_side(vote, lambda: max((slide_of(0.0, 0.0, yaw) for yaw in _SEARCH_TURNS), key=overlap))
        peaks = np.argwhere(votes == sliding_window_view(np.pad(votes, 1), (3, 3)).max((2, 3)))
        peaks = peaks[np.argsort(-votes[tuple(peaks.T)], kind="stable")[:count]]
        return [*(slide_of(x, y, 0.0) for x, y in (peaks - half) * _SEARCH_STEP_M @ from_newest[:2, :2]), turn]

    @cached_property
    def _ballot(self) -> Ballot:
        return Ballot(self._newest, self._probes, self._flat[:, 2], self._is_upright, self._is_column)

    def _match(self, slide: Float64, tolerance_m: float, matches: int) -> tuple[Float64, Fit]:
        """Return a slide's normal equations and its fit.

        The probes are in random order. If there are many, each earlier sweep takes those from one end.
        """
        count = min(matches // len(self._earlier), len(self._probes))
        equations = np.zeros((3, 4))
        holds = np.zeros((len(self._probes), 3), np.float32)
        for (index, ground, from_newest), part in zip(self._earlier, (np.s_[:count], np.s_[-count:]), strict=False):
            probes = self._probes[part]
            pose = from_newest @ slide
            key = id(index), pose.tobytes(), count
            if key not in self._found:
                self._found[key] = _surroundings(probes, ground.flatten(probes, pose), index)
            own, found = self._own[part], self._found[key]
            _add_matches(probes, self._weights[part], own, found, pose, tolerance_m, equations, holds[part])
        scale = len(self._probes) / max(count * len(self._earlier), 1)
        return scale * equations, Fit(slide, _support(holds, scale), holds)


def slide_of(x_m: float, y_m: float, yaw: float) -> Float64:
    """Return a shift and a turn along the ground as a pose."""
    cosine, sine = math.cos(yaw), math.sin(yaw)
    return np.array([[cosine, -sine, 0, x_m], [sine, cosine, 0, y_m], [0, 0, 1, 0], [0, 0, 0, 1]])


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
    coordinates = xyz.ravel()
    tickets = np.empty(len(xyz), np.int32)
    for i in range(len(xyz)):  # In 32 bits and over a flat array, so that it vectorises.
        x, y, z = coordinates[unsigned(3 * i)], coordinates[unsigned(3 * i + 1)], coordinates[unsigned(3 * i + 2)]
        mixed = _mix(_mix(_mix(0, x), y), z)
        tickets[i] = mixed >> 2 if x * x + y * y < single(_REACH_M**2) else _BLANK
    entrants = np.empty(len(xyz) + 1, np.int32)
    count = 0
    for i in range(len(xyz)):
        entrants[unsigned(count)] = i
        count += tickets[i] < (_BLANK if len(xyz) < _DENSE_POINTS else _BLANK // 2)
    slots = new_slots(count)
    keys = np.empty(count, np.int64)
    voxels = 0
    rows, lots = np.empty(count, np.int32), np.full(count, _BLANK)
    for k in range(count):
        row = unsigned(entrants[k])
        at = number_key(slots, keys, voxels, voxel_key_at(xyz[row, 0], xyz[row, 1], xyz[row, 2], _SPACING_M))
        rows[at] = entrants[k] if tickets[row] < lots[at] else rows[at]
        lots[at] = min(tickets[row], lots[at])
        voxels += at == voxels
    for at in range(voxels):
        lots[at] = scramble(keys[at])
    return rows[:voxels], lots[:voxels]


@serial
def _step(equations: Float64, pull: Float64, moved: Float64) -> tuple[float, float, float]:
    """Solve normal equations, pulled back by what has been `moved` so far, and add the result to that."""
    for a in range(3):
        equations[a, a] += pull[a]
        equations[a, 3] -= pull[a] * moved[a]
    step = eliminate(equations)
    for a in range(3):
        moved[a] += step[a]
    return step


@serial
def _support(holds: Float32, scale: float) -> Float64:
    xx = xy = yy = 0.0
    for p in range(len(holds)):
        xx, xy, yy = xx + holds[p, 0], xy + holds[p, 1], yy + holds[p, 2]
    return np.array(((scale * xx, scale * xy), (scale * xy, scale * yy)))


@threaded
def _surroundings(probes: Float32, places: Float32, index: Pillars) -> Float32:
    found = np.empty((len(places), NEIGHBOURHOOD_COLUMNS), np.float32)
    for p in prange(len(places)):
        x, y, z = float(places[p, 0]), float(places[p, 1]), float(places[p, 2])
        neighbourhood(index, plain(0), x, y, z, radius_at(probes[p, 0], probes[p, 1]) + 0.1, found[p])
    return found


@serial
def _add_matches(
    places: Float32,
    weights: Float32,
    own: Float32,
    found: Float32,
    found_from_own: Float64,
    tolerance_m: float,
    equations: Float64,
    holds: Float32,
) -> None:
    """Add to the (3, 4) normal equations in x, y and yaw, and to each probe's `holds`."""
    yaw = math.atan2(found_from_own[1, 0], found_from_own[0, 0])
    c, s, c2, s2 = math.cos(yaw), math.sin(yaw), math.cos(2 * yaw), math.sin(2 * yaw)
    for p in range(len(places)):
        if found[p, MASS] <= 0:
            continue
        x, y = places[p, 0], places[p, 1]
        radius_m2 = (radius_at(x, y) + 0.1) ** 2
        # What was found is turned into the probes' axes: its mean by the yaw, and its elongation by twice that.
        dx = c * found[p, MEAN_X] + s * found[p, MEAN_Y] - own[p, MEAN_X]
        dy = c * found[p, MEAN_Y] - s * found[p, MEAN_X] - own[p, MEAN_Y]
        along = found[p, XX] - found[p, YY]
        skew = 2 * found[p, XY]
        along, skew = c2 * along + s2 * skew + own[p, XX] - own[p, YY], c2 * skew - s2 * along + 2 * own[p, XY]
        total = own[p, XX] + own[p, YY] + found[p, XX] + found[p, YY]
        spread = math.sqrt(along**2 + skew**2)
        cosine = min(max(along / spread, -1.0), 1.0) if spread > 0 else 1.0  # Of twice the surface's direction.
        ux, uy = math.sqrt(0.5 + 0.5 * cosine), math.copysign(math.sqrt(0.5 - 0.5 * cosine), skew)
        upright = _FLAT_WEIGHT + min((own[p, ZZ] + found[p, ZZ]) / (0.1 * radius_m2), 1 - _FLAT_WEIGHT)
        # Few points say little about a surface's extent.
        doubt = 0.0008 + 0.1 * radius_m2 / (1 + min(own[p, MASS], found[p, MASS])) ** 3
        for k in range(2):
            variance = max(total + (1 - 2 * k) * spread, 0) / 2 + doubt
            thin = max(1 - variance / (0.16 * radius_m2), 0)
            apart_m = ux * dx + uy * dy
            trust = weights[p] * upright * thin / (1 + apart_m**2 / (tolerance_m**2 + 0.1 * variance)) ** 2
            row = (ux, uy, uy * x - ux * y, apart_m)
            for a in range(3):
                for b in range(4):
                    equations[a, b] += trust / variance * row[a] * row[b]
            for a, product in enumerate((ux * ux, ux * uy, uy * uy)):
                holds[p, a] += trust * product
            ux, uy = -uy, ux
