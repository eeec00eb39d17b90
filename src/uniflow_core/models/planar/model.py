"""Motion in planar scans, from free space and from each object's path over the last half second."""

from itertools import pairwise
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from uniflow_core.common.arrays import Array, Bool, Float64
from uniflow_core.common.settings import EstimatorSettings
from uniflow_core.models.flow_model import NO_OBJECT, Forecast, Motion
from uniflow_core.models.planar.body import is_carried
from uniflow_core.models.planar.free_space import field_of_view, survey
from uniflow_core.models.planar.grouping import add_sides, foreground, group
from uniflow_core.models.planar.paths import Earlier, Paths, follow
from uniflow_core.preprocess.planar import Views, outline_of, turn_and_shift
from uniflow_core.preprocess.prepared import InputSpec, PreparedSweep, Window

PLANAR = "planar"
"""Its name, for the `model` setting."""

_RANGE_M = 40.0  # Further off, a walker falls between most scanners' rays.
_MIN_INTERVAL_NS = 60_000_000  # So that the history spans 2.4 s at least, at any rate.
_HISTORY = 40  # Scans.
_LOOKS_S = (0.08, 0.18, 0.28, 0.4, 0.52, 0.8, 1.1, 1.5, 2.0, 2.6)  # The ages of the scans that are looked into.
_PATH_S = 1.2  # A walker's stride, over which each object is followed back.
_STEP_S = 0.56  # Half of it. A velocity says little about the travel before that.
_OLD_S = 0.75  # A place that was taken as long ago as this is no resting foot's.
_SLOWEST_M_S = 0.15  # A slower thing stands.
_MIN_POINTS = 2  # A single return may be a stray.
_OWN_M = 0.6  # A forecast whose centre is as near as this, or within the box, gives an object's first guess.
_PROOF_POINTS = 3.0  # Returns in free space that make it 63% sure that something has moved.
_PROOF_SHARE = 0.1  # A long wall needs more: as many again, for each of its returns.
_JITTER_M = 0.04  # By how much the centroid of a thing that stands wanders.
_BEND_SHARE = 0.25  # Of the change in the turn per scan: how far deskewing with the last turn rate misplaces a return.
_LEAST_CONFIDENCE = 0.3  # What is less likely to move is not given to the tracker.


def is_planar(settings: EstimatorSettings) -> bool:
    """Say whether some settings ask for this model, and so for no other."""
    return settings.model.strip().lower() == PLANAR


class _Foreground(NamedTuple):
    """A sweep's R returns that may move."""

    rows: Array
    entered: Float64
    """(R,): how surely each one's place was free before, from 0 to 1."""
    places_m: Array
    is_still: Bool
    """(M,): which of all its returns are known to stand."""
    stood_s: Float64
    """(M,): see `Survey`."""
    surface_s: Float64
    """(M,): the most of that in each one's segment."""


class PlanarModel:
    """See `FlowModel`. docs/reference/planar.md describes the method."""

    has_classes = False
    has_confidence = True

    def __init__(self, range_m: float = 0.0) -> None:
        self.spec = InputSpec(range_m or _RANGE_M, _HISTORY, _MIN_INTERVAL_NS, downsample=False, is_planar=True)
        self._foregrounds = WeakKeyDictionary[PreparedSweep, _Foreground]()

    def estimate(self, window: Window, forecast: Forecast) -> Motion:
        """Find the returns that may move, group them, and follow each group back in time."""
        sweep, looks = window[0], _spread(window[0], window[1:])
        views, own = Views.of(sweep, looks), Views.of(sweep, [sweep])
        scanners = np.append(own.scanners, views.scanners)
        is_in_view = field_of_view(np.vstack([own.ranges_m, views.ranges_m]), scanners, own.steps_rad.min())
        self._foregrounds[sweep] = _find_foreground(sweep, looks, views, is_in_view)
        rows, entered, places_m, is_still, stood_s, surface_s = self._foregrounds[sweep]
        velocity = np.zeros_like(sweep.xyz)
        velocity[~is_still] = np.nan
        confidence = is_still.astype(np.float32)
        owners = np.full(len(velocity), NO_OBJECT, np.int32)
        if not len(rows):
            return Motion(velocity, confidence=confidence, objects=owners, stood_s=surface_s)

        outline = outline_of(sweep)
        normals = outline.normals[rows]
        centres_m, sizes_m, speeds = (
            _complex(each) for each in (forecast.centre_m, forecast.size_m, forecast.velocity)
        )
        headings = np.exp(1j * forecast.heading)
        objects = group(
            places_m, outline.segments[rows], normals != 0, is_still[rows], centres_m, headings, sizes_m, speeds
        )
        sizes = np.bincount(objects)
        guesses = _guesses(places_m, objects, sizes, centres_m, sizes_m, speeds)
        earlier = self._earlier(sweep, looks, is_in_view)
        paths = follow(
            places_m,
            normals,
            objects,
            guesses,
            earlier,
            own.ranges_m,
            own.shifts_m,
            own.steps_rad,
            is_in_view[own.scanners],
        )

        jitter_m = _JITTER_M + _bend_rad(views) * np.bincount(objects, abs(places_m)) / sizes
        surfaces = np.bincount(objects, np.bincount(outline.segments)[outline.segments[rows]]) / sizes
        chance = _chance(paths, np.bincount(objects, entered), sizes, np.maximum(surfaces, sizes), jitter_m)
        confidence[rows] *= 1 - chance[objects]
        owners[rows] = np.where(chance[objects] >= _LEAST_CONFIDENCE, objects, NO_OBJECT)
        add_sides(owners, paths.velocities, outline.places_m, outline.normals, stood_s)
        rows = np.flatnonzero(owners != NO_OBJECT)
        moving = paths.velocities[owners[rows]]
        velocity[rows] = np.column_stack([moving.real, moving.imag, np.zeros(len(rows))])
        confidence[rows] = chance[owners[rows]]
        return Motion(velocity, confidence=confidence, objects=owners, stood_s=surface_s)

    def _earlier(self, sweep: PreparedSweep, looks: list[PreparedSweep], is_in_view: Bool) -> Earlier:
        """A sweep that was not estimated itself, being the first or skipped, is compared with the others now."""
        places_m: list[Array] = []
        ages_s: list[float] = []
        for old in looks:
            age_s = _age_s(sweep, old)
            if age_s > _PATH_S and ages_s:
                break
            found = self._foregrounds.get(old)
            if found is None:
                others = [sweep, *(each for each in looks if each is not old)]
                found = _find_foreground(old, others, Views.of(old, others), is_in_view)
            turn, shift_m = turn_and_shift(sweep, old)
            places_m.append(found.places_m * turn + shift_m)
            ages_s.append(age_s)
        return Earlier(np.concatenate(places_m), np.cumsum([0, *map(len, places_m)]), np.array(ages_s))


def _spread(sweep: PreparedSweep, earlier: Window) -> list[PreparedSweep]:
    """Choose among the earlier sweeps, ever more sparsely."""
    chosen: list[PreparedSweep] = []
    wanted = iter(_LOOKS_S)
    least_s: float | None = 0.0
    for old in earlier:
        age_s = _age_s(sweep, old)
        if least_s is None:
            break
        if age_s >= least_s:
            chosen.append(old)
            least_s = next((each - 0.03 for each in wanted if each > age_s + 0.03), None)
    return chosen


def _find_foreground(sweep: PreparedSweep, others: Window, views: Views, is_in_view: Bool) -> _Foreground:
    outline = outline_of(sweep)
    is_old = views.ages_s >= min(_OLD_S, views.ages_s.max())
    seen = survey(outline.places_m, views, is_old, is_in_view[views.scanners])
    may_move, is_still, surface_s = foreground(outline.segments, seen)
    rows = np.flatnonzero(may_move)
    is_own = is_carried(outline, rows, [outline_of(each) for each in others])
    is_still[rows[is_own]] = False
    rows = rows[~is_own]
    entered = np.clip(seen.free[rows] - seen.taken[rows], 0, 1)
    return _Foreground(rows, entered, outline.places_m[rows], is_still, seen.stood_s, surface_s)


def _guesses(places_m: Array, objects: Array, sizes: Array, centres_m: Array, sizes_m: Array, speeds: Array) -> Array:
    """Return each object's velocity as the nearest forecast has it, or NaN."""
    if not len(centres_m):
        return np.full(len(sizes), np.nan, complex)
    middles_m = (np.bincount(objects, places_m.real) + 1j * np.bincount(objects, places_m.imag)) / sizes
    apart_m = abs(middles_m[:, None] - centres_m)
    nearest = apart_m.argmin(1)
    return np.where(apart_m.min(1) < np.maximum(sizes_m.real[nearest] / 2, _OWN_M), speeds[nearest], np.nan)


def _bend_rad(views: Views) -> float:
    """Return by how much the last scans may be bent, because the robot's turn rate has been changing."""
    yaws = {0.0: 0.0} | dict(zip(views.ages_s.tolist(), np.angle(views.turns).tolist(), strict=True))
    ages_s = sorted(yaws)
    rates = [(yaws[older] - yaws[age]) / (older - age) for age, older in pairwise(ages_s) if age < _STEP_S]
    return _BEND_SHARE * (max(rates) - min(rates)) * ages_s[1]


def _chance(paths: Paths, entered: Array, sizes: Array, surfaces: Array, jitter_m: Array) -> Float64:
    """Return the probability that each object moves. It must have changed the free space, and have travelled."""
    speeds_m_s = np.where(paths.span_s > 0, abs(paths.velocities), 0)
    proof = (entered + paths.vacated) / (_PROOF_POINTS + _PROOF_SHARE * surfaces)
    travel = speeds_m_s * np.minimum(paths.span_s, _STEP_S) / (2 * (jitter_m + paths.scatter_m))
    is_candidate = (speeds_m_s >= _SLOWEST_M_S) & (sizes >= _MIN_POINTS)
    return np.asarray(np.expm1(-proof) * np.expm1(-(travel**2)) * is_candidate)


def _age_s(sweep: PreparedSweep, old: PreparedSweep) -> float:
    return abs(sweep.stamp_ns - old.stamp_ns) / 1e9


def _complex(vectors: Float64) -> Array:
    return np.asarray(vectors[:, 0] + 1j * vectors[:, 1])
