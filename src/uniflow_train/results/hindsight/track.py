"""An object over its whole life: its points, and the rigid motion that carries them from sweep to sweep."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Array, Float64
from uniflow_core.tracking import kalman
from uniflow_core.tracking.detections import Detections, Movers, summarise
from uniflow_train.results.hindsight.chunk import Chunk, Pass, as_complex, as_pairs
from uniflow_train.results.hindsight.linking import Sightings
from uniflow_train.results.hindsight.smoothing import Agility, Displacements, smooth

_MARGIN_S = 0.3  # A life reaches this far beyond the sightings, where the object may have been missed.
_WALKER = Agility(0.3, 1.5)
_VEHICLE = Agility(3.0, 2.0)
_WALKER_M = 0.45
_WALKER_M_S = 2.2
_BRISK_M_S = 8.0
_STANDING_M_S = 0.3
_CENTRE_S = 0.5
_TURN_S = 0.25
_CLIMB_S = 0.5
_STEERS_M_S = 3.0  # At this speed, the bend of its path says as much of its turn as the model does.


class Points(NamedTuple):
    """An object's points in all its sweeps, in their order."""

    sweep: Array
    """Counted from the start of its life."""
    rows: Array
    place_m: Array
    height_m: Array


class Track:
    """Arrays have one entry for each sweep of the life, which is the chunk's from `first` on."""

    def __init__(self, chunk: Chunk, sightings: Sightings) -> None:
        margin = chunk.steps([_MARGIN_S])[0]
        self.first = max(min(sightings) - margin, 0)
        self.life = range(self.first, min(max(sightings) + margin + 1, len(chunk)))
        self.times_s = chunk.times_s[self.first : self.life.stop]
        self._chunk = chunk
        self.set_points(sightings)

        passes = [self._summarise(each) for each in (chunk.forward, chunk.backward)]
        self.measured = Displacements.join(*(self._displacements(*each, lead) for lead, each in enumerate(passes)))
        """What the model found, in either direction."""
        self._found = [found for found, _ in passes]
        self.directions = np.count_nonzero([found.points for found in self._found], axis=0)
        """In how many of the two it was measured to move."""
        self.moving, self.still = np.sum([(found.points, still) for found, still in passes], axis=0)
        """How many of its points were, and were not, in both together."""
        self.confidence = self._mean([found.confidence for found in self._found], _TURN_S)
        self.climb = self._mean([found.climb for found in self._found], _CLIMB_S)
        self.path_m = self._first_path()
        self.fit()

    def set_points(self, sightings: Sightings) -> None:
        """Take other points, leaving the motion as it is."""
        chunk = self._chunk
        self.sightings = sightings
        self.points = Points(
            np.repeat(np.array(list(sightings)) - self.first, [len(rows) for rows in sightings.values()]),
            np.concatenate(list(sightings.values())),
            np.concatenate([chunk.places_m[sweep][rows] for sweep, rows in sightings.items()]).astype(complex),
            np.concatenate([chunk.heights_m[sweep][rows] for sweep, rows in sightings.items()]),
        )
        self.counts = np.bincount(self.points.sweep, minlength=len(self.life))
        self.centroid_m = self._sum(self.points.place_m) / np.maximum(self.counts, 1)
        spread_m2 = self._sum(abs(self.points.place_m - self.centroid_m[self.points.sweep]) ** 2).real
        self.radius_m = np.sqrt(spread_m2 / np.maximum(self.counts, 1))

    def fit(self, *more: Displacements) -> None:
        """Smooth the path through the model's measurements and any others, and find the turn along it."""
        measured = Displacements.join(self.measured, *more)
        path_m, belief = smooth(self.times_s, measured, self._agility(), as_pairs(self.path_m))
        self.path_m = as_complex(path_m)
        own = self.measured
        self.velocity = np.gradient(self.path_m, self.times_s)
        self.agreement = self._mean_of(belief[: len(own.start)], own.end, _TURN_S)
        """How well the model's measurements fit the path, from 0 to 1."""
        self.yaw_rate = self._yaw_rate()
        steps = (self.yaw_rate[1:] + self.yaw_rate[:-1]) / 2 * np.diff(self.times_s)
        self.turn = np.exp(1j * np.append(0, np.cumsum(steps)))
        # It turns about its points, wherever on it those lie just now.
        offset_m = self.running_mean(self.centroid_m - self.path_m, _CENTRE_S, self.counts)
        self.centre_m = self.path_m + offset_m
        drift_m = np.append(0, np.cumsum(np.diff(offset_m) / self.turn[1:]))
        self._origin_m = self.centre_m - self.turn * drift_m

    @property
    def vehicle_share(self) -> float:
        """From 0 for a walker to 1 for what is too large or too fast to be one."""
        radius_m = np.median(self.radius_m[self.counts > 0])
        speed = np.quantile(abs(np.diff(self.path_m)) / np.diff(self.times_s), 0.75)
        return float(np.clip(max(radius_m / _WALKER_M - 1, speed - _WALKER_M_S), 0, 1))

    def on_body(self, sweep: Array | int, place_m: Array) -> Array:
        """Return where places lie on the object, in a frame that moves with it."""
        return np.asarray((place_m - self._origin_m[sweep]) / self.turn[sweep])

    def in_chunk(self, sweep: Array | int, body_m: Array) -> Array:
        """Undo `on_body`, for any sweep."""
        return np.asarray(self._origin_m[sweep] + self.turn[sweep] * body_m)

    def velocity_at(self, sweep: int, place_m: Array, lead: int) -> Array:
        """Return the mean velocity of some places over the interval before a sweep, or with a `lead` of 1 after it."""
        end = min(max(sweep + lead, 1), len(self.life) - 1)
        body_m = self.on_body(sweep, place_m)
        shift_m = self.in_chunk(end, body_m) - self.in_chunk(end - 1, body_m)
        return np.asarray(shift_m / (self.times_s[end] - self.times_s[end - 1]))

    def _summarise(self, passes: Sequence[Pass]) -> tuple[Detections, Array]:
        """Return one direction's rigid motion in each sweep, and how many points it left still there."""
        own = [(passes[sweep], rows) for sweep, rows in self.sightings.items()]
        is_moving, velocity, confidence = (
            np.concatenate([getattr(each, name)[rows] for each, rows in own])
            for name in ("is_moving", "velocity", "confidence")
        )
        still = self._sum(np.isfinite(velocity[:, 0]) & ~is_moving).real
        sweep, rows, place_m, height_m = (column[is_moving] for column in self.points)
        flat = as_complex(velocity[is_moving]) * self._chunk.headings[self.first + sweep]
        velocity = np.column_stack([as_pairs(flat), velocity[is_moving, 2]]).astype(np.float32)
        place_m = np.column_stack([as_pairs(place_m), height_m]).astype(np.float32)
        movers = Movers(rows, place_m, velocity, confidence[is_moving].astype(np.float32), sweep)
        return summarise(movers, sweep, len(self.life)), still

    def _displacements(self, found: Detections, still: Array, lead: int) -> Displacements:
        """The forward pass measures the interval before a sweep, and the backward one, with a `lead` of 1, after it."""
        moves, stands = np.flatnonzero(found.points), np.flatnonzero(still > found.points)
        sweeps = np.append(moves, stands)
        end = np.clip(sweeps + lead, 1, len(self.life) - 1)
        interval_s = self.times_s[end] - self.times_s[end - 1]
        noise_m_s = kalman.noise_m_s(found, self._chunk.interval_s) * np.sqrt(self.counts / np.maximum(found.points, 1))
        sigma_m = np.append(noise_m_s[moves], np.full(len(stands), _STANDING_M_S)) * interval_s
        shift_m = np.vstack([found.velocity[moves], np.zeros((len(stands), 2))]) * interval_s[:, None]
        return Displacements(end - 1, end, shift_m, np.eye(2) / sigma_m[:, None, None] ** 2)

    def _first_path(self) -> Array:
        """A running median, which no bad match moves."""
        start, end, shift_m, _ = self.measured
        is_told = shift_m.any(1) | (np.minimum(self.directions[start], self.directions[end]) == 0)
        start, end, shift_m, _ = (column[is_told] for column in self.measured)
        if not len(start):
            return np.zeros(len(self.life), complex)
        velocity = shift_m / (self.times_s[end] - self.times_s[start])[:, None]
        nearest = np.argsort(abs(np.arange(len(self.life) - 1)[:, None] - start), axis=1, kind="stable")[:, :7]
        return np.append(0, np.cumsum(as_complex(np.median(velocity[nearest], axis=1)) * np.diff(self.times_s)))

    def _agility(self) -> Agility:
        share = self.vehicle_share
        briskness = 1 + np.median(abs(np.diff(self.path_m)) / np.diff(self.times_s)) / _BRISK_M_S
        return Agility(
            *(briskness * slow ** (1 - share) * fast**share for slow, fast in zip(_WALKER, _VEHICLE, strict=True))
        )

    def _yaw_rate(self) -> Float64:
        """A walker's turn moves none of its points by much."""
        speed2 = abs(self.velocity) ** 2
        acceleration = np.gradient(self.velocity, self.times_s)
        bend = (acceleration * self.velocity.conj()).imag / (speed2 + 1)
        measured = self._mean([found.yaw_rate for found in self._found], _TURN_S)
        share = speed2 / (speed2 + _STEERS_M_S**2)
        return np.asarray(self.vehicle_share * (share * bend + (1 - share) * measured * speed2 / (speed2 + 0.1)))

    def _mean(self, values: list[Float64], span_s: float) -> Float64:
        """Average what the two directions found, over nearby sweeps."""
        points = [found.points for found in self._found]
        total = points[0] + points[1]
        mean = (values[0] * points[0] + values[1] * points[1]) / np.maximum(total, 1)
        return self.running_mean(mean, span_s, total)

    def _mean_of(self, values: Float64, sweeps: Array, span_s: float) -> Float64:
        counts = np.bincount(sweeps, minlength=len(self.life))
        return self.running_mean(np.bincount(sweeps, values, len(counts)) / np.maximum(counts, 1), span_s, counts)

    def running_mean(self, values: Array, span_s: float, weights: Array) -> Array:
        """Return a weighted mean around each sweep. The kernel's tails are long, so that it bridges any gap."""
        kernel = weights / (1 + ((self.times_s[:, None] - self.times_s) / span_s) ** 2) ** 3
        return np.asarray(kernel @ values / np.maximum(kernel.sum(1), 1e-300))

    def _sum(self, values: Array) -> Array:
        sweep = self.points.sweep
        sweeps = len(self.life)
        return np.bincount(sweep, np.real(values), sweeps) + 1j * np.bincount(sweep, np.imag(values), sweeps)
