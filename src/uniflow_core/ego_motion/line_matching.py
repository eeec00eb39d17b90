"""The slide that lays a planar scan on earlier ones: each probe on its surface, or else on the nearest return."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Array, Float64, Int32
from uniflow_core.common.jit import inline, serial
from uniflow_core.ego_motion.known_movers import MOVER_WEIGHT, KnownMovers
from uniflow_core.ops.elimination import eliminate
from uniflow_core.preprocess.planar import Views, outline_of
from uniflow_core.preprocess.prepared import PreparedSweep
from uniflow_core.preprocess.scan_image import BIN_RAD, bin_of, dot, length, wrapped

NO_SLIDE = np.zeros(3)
FREE = np.array([0.5, 0.5, 0.5])
"""The standard deviations, in metres and radians, of a start that says little."""

_SPACING_M, _MAX_PROBES = 0.15, 160  # A probe stands for this much of the outline, or more where it is long.
_NOISE_M, _NOISE_SHARE = 0.02, 0.003  # Of a return's distance from its surface: this, plus this share of its range.
_NEAR = np.array([4.0, 2.0, 1.0, 1.0])  # For each step of a fit, by how much that is widened,
_FAR = np.array([12.0, 8.0, 6.0, 4.0, 2.0, 1.0, 1.0])  # and the same from a poor start.
_REACH = 2.5  # A match is sought within so many times the noise.
_MAX_BINS = 48  # To each side, which bounds the time for near probes.
_CORNER_WEIGHT = 0.3  # Of a probe off the lines. It may be a leg, and its match is a ray's width off.
_MIN_SEGMENT = 3  # Returns. Fewer are strays, or lie on a wall that the rays graze and travel with the scanner.
# To refute a pose, another must fit so many probes more, as many times as it loses any, and spread as widely.
_CLEAR_PROBES, _CLEAR_RATIO, _CLEAR_RADIUS_M = 6.0, 3.0, 1.0


class LineFit(NamedTuple):
    """A correction to the newest sweep's pose, in its own axes."""

    slide: Float64
    """(3,): x and y in metres, and the yaw."""
    support: Float64
    """2 x 2: how many probes hold it, by direction."""
    fits: Float64
    """(P,): how well each probe lies on the earlier scans, from 0 to its weight."""

    @property
    def score(self) -> float:
        """How many probes fit."""
        return float(self.fits.sum())


class LineMatcher:
    """Probes spread over a planar sweep, and the earlier sweeps that they are laid on."""

    def __init__(self, sweep: PreparedSweep, earlier: Sequence[PreparedSweep], movers: KnownMovers) -> None:
        outline = outline_of(sweep)
        rows, self._weights = _probes(outline.places_m, outline.segments, outline.normals)
        self._places_m, self._normals = outline.places_m[rows], outline.normals[rows]
        if len(movers.objects):
            self._weights[movers.contain(sweep, sweep.xyz.take(rows, 0))] *= MOVER_WEIGHT
        self._views = Views.of(sweep, earlier)
        self._hits_m = np.array([image.hits_m for each in earlier for image in outline_of(each).images])

    def fit(self, start: Float64, sigmas: Float64, is_near: bool = False) -> LineFit:
        """Improve a slide whose x, y and yaw have some standard deviations."""
        return self._solve(start, sigmas, _NEAR if is_near else _FAR)

    def judge(self, slide: Float64) -> LineFit:
        """Return the fit of a slide as it is."""
        return self._solve(slide, np.ones(3), _NEAR[:0])

    def share(self, fit: LineFit) -> float:
        """Return the share of the probes that fit."""
        return fit.score / max(float(self._weights.sum()), 1e-9)

    def refutes(self, fit: LineFit, simpler: LineFit) -> bool:
        """Say whether the scene clearly contradicts a slide that is to be kept while in doubt.

        Any mover supports a pose in which it stands still. What marks the world is that it is spread widely.
        """
        gains = np.maximum(fit.fits - simpler.fits, 0)
        gained = gains.sum()
        if gained < max(_CLEAR_PROBES, _CLEAR_RATIO * (gained + simpler.score - fit.score)):
            return False
        arms_m = self._places_m - gains @ self._places_m / gained
        return bool(gains @ abs(arms_m) ** 2 > gained * _CLEAR_RADIUS_M**2)

    def _solve(self, start: Float64, sigmas: Float64, widths: Float64) -> LineFit:
        views = self._views
        probes = self._places_m, self._normals, self._weights
        return LineFit(
            *_solve(*probes, self._hits_m, views.turns, views.shifts_m, views.steps_rad, start, sigmas, widths)
        )


@serial
def _probes(places_m: Array, segments: Int32, normals: Array) -> tuple[Array, Float64]:
    """Return rows that are evenly spaced along the outline, and their weights."""
    sizes = np.zeros(len(places_m), np.int64)
    for segment in segments:
        sizes[segment] += 1
    spaced = np.empty(len(places_m), np.int64)
    count = 0
    for i in range(len(places_m)):
        if sizes[segments[i]] >= _MIN_SEGMENT and (
            not count or length(places_m[i] - places_m[spaced[count - 1]]) > _SPACING_M
        ):
            spaced[count] = i
            count += 1
    rows = np.empty(min(count, _MAX_PROBES), np.int64)
    weights = np.empty(len(rows))
    for k in range(len(rows)):
        rows[k] = spaced[k * count // len(rows)]
        weights[k] = 1.0 if normals[rows[k]] != 0 else _CORNER_WEIGHT
    return rows, weights


@inline
def _nearest(hits_m: Array, view: int, arm_m: complex, within_m: float) -> complex:
    """Return the way from a place to an image's nearest return, which is infinite if none is near."""
    middle = bin_of(arm_m)
    half = int(min(within_m / (length(arm_m) + 1e-3) / BIN_RAD + 1, _MAX_BINS))
    best_m = complex(np.inf, 0)
    least_m2 = within_m**2
    for bearing in range(middle - half, middle + half + 1):
        way_m = hits_m[view, wrapped(bearing)] - arm_m
        if dot(way_m, way_m) < least_m2:
            least_m2 = dot(way_m, way_m)
            best_m = way_m
    return best_m


@serial
def _solve(
    places_m: Array,
    normals: Array,
    weights: Float64,
    hits_m: Array,
    turns: Array,
    shifts_m: Array,
    steps_rad: Float64,
    start: Float64,
    sigmas: Float64,
    widths: Float64,
) -> tuple[Float64, Float64, Float64]:
    """Take a Gauss-Newton step for each width, and then judge the result. Return the fields of a `LineFit`."""
    slide = start.copy()
    fits, support = np.zeros(len(places_m)), np.zeros((2, 2))
    for step in range(len(widths) + 1):
        is_last = step == len(widths)
        width = 1.0 if is_last else widths[step]
        equations = np.zeros((3, 4))
        for a in range(3):
            equations[a, a] = 1 / sigmas[a] ** 2
            equations[a, 3] = (start[a] - slide[a]) / sigmas[a] ** 2
        turn = complex(math.cos(slide[2]), math.sin(slide[2]))
        for p in range(len(places_m)):
            lever_m = turn * places_m[p]
            best = 0.0
            for view in range(len(turns)):
                arm_m = turns[view] * (lever_m + complex(slide[0], slide[1])) + shifts_m[view]
                noise_m = width * (_NOISE_M + _NOISE_SHARE * length(arm_m))
                spacing_m = steps_rad[view] * length(arm_m)
                way_m = _nearest(hits_m, view, arm_m, _REACH * noise_m + 1.5 * spacing_m)
                if way_m.real == np.inf:
                    continue
                way_m *= turns[view].conjugate()
                is_line = normals[p] != 0
                axis = turn * normals[p] if is_line else complex(1, 0)
                variance = noise_m**2 if is_line else noise_m**2 + spacing_m**2 / 4
                off_m2 = dot(axis, way_m) ** 2 if is_line else dot(way_m, way_m)
                trust = weights[p] / (1 + off_m2 / (4 * variance)) ** 2
                best = max(best, trust)
                for _ in range(1 if is_line else 2):
                    row = (axis.real, axis.imag, dot(axis, 1j * lever_m), dot(axis, way_m))
                    for a in range(3):
                        for b in range(4):
                            equations[a, b] += trust / variance * row[a] * row[b]
                    axis *= 1j
            if is_last:
                fits[p] = best
                x, y = normals[p].real, normals[p].imag
                alike = 0.0 if normals[p] != 0 else best
                support[0, 0] += best * x * x + alike
                support[1, 1] += best * y * y + alike
                support[0, 1] = support[1, 0] = support[0, 1] + best * x * y
        if not is_last:
            eliminate(equations)  # The prior keeps the pivots positive.
            for a in range(3):
                slide[a] += equations[a, 3] / equations[a, a]
    return slide, support, fits
