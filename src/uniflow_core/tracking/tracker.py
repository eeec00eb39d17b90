"""Following objects from sweep to sweep, and what their tracks give back to the points."""

import math
from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Array, Bool, Float32, Float64
from uniflow_core.common.jit import serial
from uniflow_core.common.types import OBJECT
from uniflow_core.models.flow_model import Forecast, Motion
from uniflow_core.ops.labels import renumber
from uniflow_core.ops.se3 import invert
from uniflow_core.preprocess.ground import surface_z
from uniflow_core.preprocess.prepared import PreparedSweep
from uniflow_core.tracking import boxes, classes, existence, kalman, listing, parts, still_points
from uniflow_core.tracking.association import associate
from uniflow_core.tracking.detections import Detections, Movers, at_stamp, summarise
from uniflow_core.tracking.free_space import FreeSpace
from uniflow_core.tracking.merging import merge
from uniflow_core.tracking.tracks import POSITION, TRACK, VELOCITY, Track, Tracks, set_xy, xy_of

MAX_TRACKS = 512
"""Bounds a sweep's time."""

_FORECAST_S = 1.5  # The model was trained with forecasts up to this old.
_HEAVY_TAILS = 1.35  # Errors are not Gaussian, so the uncertainty that is published is wider than the filter's.


class Tracked(NamedTuple):
    """A sweep's motion after tracking."""

    motion: Motion
    ids: Array
    """(M,) uint32 for the prepared sweep's points; 0 for none."""
    objects: Array
    """Records of OBJECT in its level frame, without their `points`."""

    @classmethod
    def unknown(cls, sweep: PreparedSweep) -> "Tracked":
        """Return the result for a sweep that cannot be estimated."""
        return cls(Motion(np.full_like(sweep.xyz, np.nan)), np.zeros(len(sweep.xyz), np.uint32), np.zeros(0, OBJECT))


class Tracker:
    """For each sweep, call `forecast` and then `update`. An id is never given twice.

    With `lists_candidates`, it lists all that more likely exist than not, for a caller that judges them itself.
    """

    def __init__(self, lists_candidates: bool = False) -> None:
        self._lists_candidates = lists_candidates
        self._last_id = 0
        self.reset()

    def reset(self) -> None:
        """End every track."""
        self.tracks: Tracks = np.zeros(0, TRACK)
        self.free_space = FreeSpace()
        self._last: tuple[int, Float64] | None = None
        self._interval_s = self._elapsed_s = 0.0
        """Over which the motion is measured, and since the last update. They differ with fast or skipped sweeps."""

    def forecast(self, sweep: PreparedSweep, interval_s: float) -> Forecast:
        """Move the tracks on to a sweep, whose motion will be measured over an interval."""
        self._interval_s = interval_s
        if self._last is not None:
            stamp_ns, odom_from_level = self._last
            self._elapsed_s = (sweep.stamp_ns - stamp_ns) / 1e9
            kalman.predict(self.tracks, self._elapsed_s, invert(sweep.odom_from_level) @ odom_from_level)
        self._last = sweep.stamp_ns, sweep.odom_from_level
        return _forecast(self.tracks, interval_s)

    def dismiss(self, place_m: Float32, movers: Movers) -> None:
        """Take points that turned out to be the robot's own. A track that was mostly those ends, and others shrink."""
        outline = boxes.outlines(self.tracks, still_points.MARGIN_M)
        own, moving = (
            np.bincount(boxes.nearest(outline, each, 0.0) + 1, minlength=len(outline) + 1)[1:]
            for each in (place_m, movers.place_m)
        )
        if own.any():
            self.tracks["largest_m"][own > 0] = 0
            enough = still_points.SHARE * self.tracks["points"]
            self.tracks = self.tracks[(own < enough) | (moving >= enough)]

    def update(
        self,
        sweep: PreparedSweep,
        motion: Motion,
        movers: Movers,
        moving_speed_m_s: float = 0.0,
        point_time_s: Float32 | None = None,
    ) -> Tracked:
        """Take the model's estimate. If that has rigid objects, their velocities become the filter's.

        A track is listed only once it has been as fast as `moving_speed_m_s`. `point_time_s` is for the sweep's cloud.
        """
        rules = listing.FOR_SCANS if sweep.is_planar else listing.FOR_CLOUDS

        # Make each detection one whole thing that moves.
        movers = at_stamp(sweep, movers, point_time_s)
        if sweep.images and len(wall := parts.taken_along(sweep, movers, self.free_space)):
            motion = _stopped(motion, movers.rows[wall])
            movers = Movers(*(np.delete(column, wall, 0) for column in movers))
        if not sweep.is_planar:
            movers = parts.part_people(movers)

        # Give each moving point a track.
        associated = associate(self.tracks, movers, self._interval_s, sweep.is_planar)
        self.tracks, owner = merge(self.tracks, sweep, movers, associated, self._elapsed_s)
        if owner.max(initial=-1) >= len(self.tracks):
            movers, owner = self._start(movers, owner)

        # Update the tracks, with those points and with the still ones in their boxes.
        tracks = self.tracks
        found = summarise(parts.agree(movers, owner, len(tracks)), owner, len(tracks))
        surprise = _measure(tracks, found, self._interval_s, self._elapsed_s)
        boxes.fit(tracks, found, movers.place_m, owner, self._elapsed_s)
        classes.vote(tracks, found, sweep.is_planar)
        still = still_points.find(tracks, sweep, motion, rules)
        sighting = existence.Sighting(sweep, movers, owner, found, still.around, surprise)
        existence.observe(tracks, sighting, self.free_space)
        still_rows, still_owner = still_points.claim(tracks, still.points, rules, self._interval_s, self._elapsed_s)
        rows, owner = np.concatenate([movers.rows, still_rows]), np.concatenate([owner, still_owner])
        self.free_space.add(sweep)

        # List the tracks that are believed, and give their points their ids and velocities.
        is_listed, goes_on, self._last_id = listing.review(
            tracks, rules, float(moving_speed_m_s), self._lists_candidates, self._last_id
        )
        ids = np.zeros(len(sweep.xyz), np.uint32)
        ids[rows] = (tracks["id"] * is_listed)[owner]
        if motion.objects is not None:
            motion = self._filtered(sweep, motion, rows, owner)
        self.tracks = tracks if goes_on.all() else tracks[goes_on]
        return Tracked(motion, ids, _objects(tracks, is_listed, sweep.ground.nodes_m, self._interval_s))

    def _start(self, movers: Movers, group: Array) -> tuple[Movers, Array]:
        """Give the new objects a track, the most confident first. Return the points that have one, and their tracks."""
        count = len(self.tracks)
        found = summarise(movers, group, group.max() + 1)
        new = count + np.flatnonzero(found.points[count:])
        taken = np.sort(new[np.argsort(-found.confidence[new], kind="stable")[: MAX_TRACKS - count]])
        self.tracks = _with_new(self.tracks, found, taken, self._interval_s)
        number = np.full(len(found.points), -1)
        number[:count], number[taken] = np.arange(count), np.arange(count, len(self.tracks))
        owner = number[group]
        if len(taken) == len(new):
            return movers, owner
        movers = Movers(*(column.compress(owner >= 0, 0) for column in movers))
        return movers._replace(detection=renumber(movers.detection)[1]), owner[owner >= 0]

    def _filtered(self, sweep: PreparedSweep, motion: Motion, rows: Array, owner: Array) -> Motion:
        velocity = motion.velocity.copy()
        confidence = np.zeros(len(velocity), np.float32) if motion.confidence is None else motion.confidence.copy()
        _give_velocities(self.tracks, self._interval_s, sweep.xyz, rows, owner, velocity, confidence)
        return motion._replace(velocity=velocity, confidence=None if motion.confidence is None else confidence)


def _stopped(motion: Motion, rows: Array) -> Motion:
    velocity = motion.velocity.copy()
    velocity[rows] = 0
    return motion._replace(velocity=velocity)


@serial
def _forecast(tracks: Tracks, interval_s: float) -> Forecast:
    centre_m, velocity, size_m = np.empty((len(tracks), 2)), np.empty((len(tracks), 2)), np.empty((len(tracks), 3))
    heading, sigma_m_s = np.empty(len(tracks)), np.empty(len(tracks))
    told = 0
    for track in tracks:
        set_xy(centre_m[told], xy_of(track["centre_m"]))
        set_xy(velocity[told], kalman.velocity(track, interval_s))
        for axis in range(3):
            size_m[told, axis] = track["size_m"][axis]
        heading[told], sigma_m_s[told] = track["heading"], kalman.sigma_m_s(track)
        told += track["existence"] >= 0.5 and track["unseen_s"] <= _FORECAST_S
    return Forecast(centre_m[:told], heading[:told], size_m[:told], velocity[:told], sigma_m_s[:told])


@serial
def _with_new(tracks: Tracks, found: Detections, taken: Array, interval_s: float) -> Tracks:
    """Return the tracks, and after them a new one for each of some detections."""
    joined = np.zeros(len(tracks) + len(taken), TRACK)
    for k, track in enumerate(tracks):
        joined[k] = track
    noise_m_s = kalman.noise_m_s(found, interval_s)
    for k, detection in enumerate(taken):
        kalman.start(joined[len(tracks) + k], found, detection, noise_m_s[detection])
    return joined


@serial
def _measure(tracks: Tracks, found: Detections, interval_s: float, elapsed_s: float) -> Float64:
    """Update the motion of the tracks that have moving points. Return their `Sighting.surprise`."""
    surprise, noise_m_s = np.zeros(len(tracks)), kalman.noise_m_s(found, interval_s)
    for k, track in enumerate(tracks):
        if not found.points[k]:
            continue
        measured = xy_of(found.velocity[k])
        surprise[k] = abs(measured - kalman.velocity(track, interval_s)) / (abs(measured) + 0.5)
        if track["sightings"]:
            kalman.update(track, found, k, noise_m_s[k], interval_s)
            track["claimed_m"] += abs(measured) * min(track["unseen_s"], listing.CANDIDATE_S)
            track["seen_s"] += min(track["unseen_s"], elapsed_s)
        track["travel_m"] = max(track["travel_m"], abs(xy_of(track["state"][POSITION]) - xy_of(track["origin_m"])))
        track["top_speed_m_s"] = max(track["top_speed_m_s"], abs(xy_of(track["state"][VELOCITY])))
        track["unseen_s"] = track["waited_s"] = 0
    return surprise


@serial
def _velocity_at(track: Track, place_m: complex, steady: complex) -> complex:
    return complex(steady + 1j * track["yaw_rate"] * (place_m - xy_of(track["state"][POSITION])))


@serial
def _give_velocities(
    tracks: Tracks, interval_s: float, xyz: Float32, rows: Array, owner: Array, velocity: Float32, confidence: Float32
) -> None:
    """Write their tracks' into some rows. Those of a track that is not believed, or has stopped, stand still."""
    steady, climb_m_s = np.empty(len(tracks), np.complex128), np.empty(len(tracks))
    is_doubted, has_stopped = np.empty(len(tracks), np.bool_), np.empty(len(tracks), np.bool_)
    for k, track in enumerate(tracks):
        steady[k] = kalman.velocity(track, interval_s)
        climb_m_s[k] = track["climb"] * abs(steady[k])
        # A false velocity does more harm the higher it is, so a fast candidate needs better than even odds.
        odds = 1 + abs(xy_of(track["state"][VELOCITY])) / classes.RUNS_M_S * (track["id"] == 0)
        is_doubted[k] = track["moves"] < odds / (1 + odds)
        has_stopped[k] = track["waited_s"] > 0 and abs(steady[k]) < 2 * kalman.sigma_m_s(track)
    for i, row in enumerate(rows):
        k = owner[i]
        if is_doubted[k] or has_stopped[k]:
            velocity[row, 0] = velocity[row, 1] = velocity[row, 2] = 0
            confidence[row] = 1 - tracks[k]["moves"] if is_doubted[k] else confidence[row]
            continue
        if velocity[row, 0] == velocity[row, 1] == velocity[row, 2] == 0:  # The model missed it.
            confidence[row] = tracks[k]["existence"] / 2
        flat = _velocity_at(tracks[k], complex(xyz[row, 0], xyz[row, 1]), steady[k])
        velocity[row, 0], velocity[row, 1], velocity[row, 2] = flat.real, flat.imag, climb_m_s[k]


@serial
def _objects(tracks: Tracks, is_listed: Bool, ground_m: Float32, interval_s: float) -> Array:
    objects, count = np.zeros(len(tracks), OBJECT), 0
    for k, track in enumerate(tracks):
        if not is_listed[k]:
            continue
        own = objects[count]
        count += 1
        centre_m, size_m = boxes.whole(track)
        bottom_m = track["bottom_m"] if track["bottom_m"] > classes.AIRBORNE_M and track["class"] == 0 else 0.0
        height_m = max(track["size_m"][2] - bottom_m, boxes.MIN_SIZE_M)
        own["x"], own["y"] = centre_m.real, centre_m.imag
        own["z"] = surface_z(ground_m, centre_m.real, centre_m.imag) + bottom_m + height_m / 2
        own["qz"], own["qw"] = math.sin(track["heading"] / 2), math.cos(track["heading"] / 2)
        own["length"], own["width"], own["height"] = size_m.real, size_m.imag, height_m
        steady = kalman.velocity(track, interval_s)
        flat = _velocity_at(track, centre_m, steady)
        own["vx"], own["vy"], own["vz"] = flat.real, flat.imag, track["climb"] * abs(steady)
        own["yaw_rate"] = track["yaw_rate"]
        own["velocity_sigma"] = _HEAVY_TAILS * math.sqrt(2) * kalman.sigma_m_s(track)
        own["confidence"] = track["existence"] * (1 - track["unseen_s"] / (2 * listing.HIDDEN_S))
        own["age_s"] = track["age_s"]
        own["id"] = track["id"]
        own["class"] = track["class"]
    return objects[:count]
