"""The life of tracks: how they start, prove themselves, wait, merge and end, and what they give back to the points."""

from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Array, Float32, Float64
from uniflow_core.common.types import OBJECT
from uniflow_core.models.flow_model import Forecast, Motion
from uniflow_core.ops.se3 import invert
from uniflow_core.preprocess.prepared import PreparedSweep
from uniflow_core.tracking import boxes, kalman
from uniflow_core.tracking.association import NO_TRACK, associate
from uniflow_core.tracking.classes import classify
from uniflow_core.tracking.detections import Detections, Movers, renumber, summarise
from uniflow_core.tracking.tracks import POSITION, TRACK, VELOCITY, Tracks, lengths

MAX_TRACKS = 512
"""Bounds a sweep's time."""

# A new track is reported at once if its confidence reaches a bar. A false match is seldom slow, so the bar rises.
_BAR_SLOW, _BAR_FAST = 0.35, 0.7  # At a walking pace,
_FAST_M_S = 4.0  # and from this speed up.
_REPEAT_CREDIT = 0.12  # Each further sweep adds to the evidence what its confidence has over a bar this much lower.
_MAX_EVIDENCE = 1.0  # So that a track can lose it again. At minus this, the track ends.
_LENIENCY = 0.4  # The bar is lower by up to this share
_FAR_M = (30.0, 50.0)  # for far things, whose few points leave even true ones in doubt,
_LARGE_POINTS = (80, 250)  # and, from the third sweep on, for large ones, whose speed is in doubt but not their motion.

_LOST_S = 1.5  # A track outlasts passing behind a parked van.
_CARRIED_S = 0.55  # It lends its velocity to missed points only while its predicted box can be trusted,
_CARRIED_EVIDENCE = 0.8  # and only if it is well proved, or a false track would outlive its one detection.
_WAITS_S = 120.0  # A stopped track outlasts a red light,
_TRAVELLED_M = 1.0  # if it has come this far. Otherwise it may have been nothing,
_UNTRAVELLED_WAITS_S = 0.5  # and waits only this long.
_STOPS_M_S = 1.0  # A faster thing cannot have stopped since the last sweep.
_STILL_NOISE_M_S = 0.25  # Of the zero velocity of still points: half the speed at which the model finds motion.
_STILL_SHARE = 0.3  # Of its typical number of points, which must stand still in a stopped track's box.
_STILL_MARGIN_M = 0.1  # Around that box, for range noise.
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
    """For each sweep, call `forecast` and then `update`. An id is never given twice."""

    def __init__(self) -> None:
        self._next_id = 1
        self.reset()

    def reset(self) -> None:
        """End every track."""
        self._tracks: Tracks = np.zeros(0, TRACK)
        self._last: tuple[int, Float64] | None = None
        self._interval_s = self._elapsed_s = 0.0
        """Over which the motion is measured, and since the last update. They differ with fast or skipped sweeps."""

    def forecast(self, sweep: PreparedSweep, interval_s: float) -> Forecast:
        """Move the tracks on to a sweep, whose motion will be measured over an interval."""
        tracks = self._tracks
        self._interval_s = interval_s
        if self._last is not None:
            stamp_ns, odom_from_level = self._last
            self._elapsed_s = elapsed_s = (sweep.stamp_ns - stamp_ns) / 1e9
            kalman.predict(tracks, elapsed_s, invert(sweep.odom_from_level) @ odom_from_level)
            for name in ("age_s", "unseen_s", "waited_s"):
                tracks[name] += elapsed_s
        self._last = sweep.stamp_ns, sweep.odom_from_level
        told = tracks[tracks["evidence"] >= 0]
        centre_m, heading, size_m = (told[name].copy() for name in ("centre_m", "heading", "size_m"))
        return Forecast(centre_m, heading, size_m, kalman.velocity(told, interval_s), kalman.sigma_m_s(told))

    def dismiss(self, place_m: Float32, movers: Movers) -> None:
        """Take points that turned out to be the robot's own. A track that was mostly those ends, and others shrink."""
        outline = boxes.outlines(self._tracks, _STILL_MARGIN_M)
        kind = np.repeat([0, 1], [len(place_m), len(movers.rows)])
        own, moving = boxes.count_inside(outline, np.vstack([place_m, movers.place_m]), kind, 2)
        self._tracks["largest_m"][own > 0] = 0
        enough = _STILL_SHARE * self._tracks["points"]
        self._tracks = self._tracks[(own < enough) | (moving >= enough)]

    def update(self, sweep: PreparedSweep, motion: Motion, movers: Movers) -> Tracked:
        """Take the model's estimate. If that has rigid objects, their velocities become the filter's."""
        found = summarise(movers, movers.detection, movers.detection.max(initial=-1) + 1)
        owner = self._merge(*associate(self._tracks, movers, found, self._interval_s))
        self._follow(movers, owner)
        still_rows, still_owner = self._claim(sweep, motion)
        owner = self._start(movers, found, owner)

        tracks = self._tracks
        proved = np.flatnonzero((tracks["id"] == 0) & (tracks["evidence"] >= 0))
        tracks["id"][proved] = (self._next_id + np.arange(len(proved)) - 1) % (2**32 - 1) + 1
        self._next_id += len(proved)

        rows, owner = np.append(movers.rows, still_rows), np.append(owner, still_owner)
        rows, owner = rows[owner != NO_TRACK], owner[owner != NO_TRACK]
        ids = np.zeros(len(sweep.xyz), np.uint32)
        survives = _survives(tracks)
        is_reported = survives & (tracks["evidence"] >= 0)
        ids[rows] = (tracks["id"] * is_reported)[owner]
        if motion.objects is not None:
            motion = self._filtered(sweep, motion, rows, owner)
        self._tracks = tracks[survives]
        return Tracked(motion, ids, self._objects(sweep, tracks[is_reported]))

    def _objects(self, sweep: PreparedSweep, tracks: Tracks) -> Array:
        objects = np.zeros(len(tracks), OBJECT)
        length_m, width_m, top_m = tracks["size_m"].T
        place_m = np.column_stack([tracks["centre_m"], -top_m / 2]).astype(np.float32)
        objects["x"], objects["y"], objects["z"] = *tracks["centre_m"].T, -sweep.ground.height_above(place_m)
        objects["qz"], objects["qw"] = np.sin(tracks["heading"] / 2), np.cos(tracks["heading"] / 2)
        objects["length"], objects["width"], objects["height"] = length_m, width_m, top_m
        objects["vx"], objects["vy"], objects["vz"] = self._velocities(tracks, tracks["centre_m"]).T
        objects["velocity_sigma"] = _HEAVY_TAILS * np.sqrt(2) * kalman.sigma_m_s(tracks)
        objects["confidence"] = tracks["confidence"] * (1 - tracks["unseen_s"] / (2 * _LOST_S))
        for name in ("yaw_rate", "age_s", "id"):
            objects[name] = tracks[name]
        objects["class"] = classify(tracks["size_m"], lengths(tracks["state"][:, VELOCITY]))
        return objects

    def _merge(self, owner: Array, host: Array) -> Array:
        """Merge two tracks once they have shared a detection for as long as they were apart."""
        tracks = self._tracks
        is_seen = np.bincount(owner + 1, minlength=len(tracks) + 1)[1:] > 0
        tracks["apart_s"] += np.where(host == NO_TRACK, is_seen, -1) * self._elapsed_s
        is_merged = (host != NO_TRACK) & (tracks["apart_s"] < self._elapsed_s / 2)
        is_merged &= ~is_merged[host]
        self._tracks = tracks[~is_merged]
        index = np.cumsum(~is_merged) - 1
        return np.append(np.where(is_merged, index[host], index), NO_TRACK)[owner]

    def _follow(self, movers: Movers, owner: Array) -> None:
        """Update the tracks that have moving points."""
        movers, seen, own = _owned(movers, owner)
        if not len(seen):
            return
        tracks = self._tracks[seen]
        found = summarise(movers, own, len(seen))
        elapsed_s = self._elapsed_s
        kalman.update(tracks, found, kalman.noise_m_s(found, self._interval_s), self._interval_s)
        boxes.fit(tracks, movers.place_m, own, elapsed_s)
        credit = found.confidence - _bar(found) + _REPEAT_CREDIT
        tracks["evidence"] = np.minimum(tracks["evidence"] + credit, _MAX_EVIDENCE)
        tracks["confidence"] += (found.confidence - tracks["confidence"]) * elapsed_s / (elapsed_s + kalman.MEAN_S)
        tracks["points"] = np.sqrt(tracks["points"] * found.points)
        tracks["travel_m"] += lengths(found.velocity) * elapsed_s
        tracks["unseen_s"] = tracks["waited_s"] = 0
        self._tracks[seen] = tracks

    def _claim(self, sweep: PreparedSweep, motion: Motion) -> tuple[Array, Array]:
        """Return the points that the model left still in a track's box but that are that track's, and their tracks.

        Slow tracks have stopped, and are updated so. Others were missed, and carry the points along.
        """
        tracks = self._tracks
        missed = np.flatnonzero((tracks["evidence"] >= 0) & (tracks["unseen_s"] > 0))
        if not len(missed):
            return missed, missed
        outline = boxes.outlines(tracks[missed], _STILL_MARGIN_M)
        rows = boxes.within_plan(outline, sweep.xyz)
        rows = rows[_is_still(motion, rows)]
        place_m = sweep.ground.flatten(np.eye(4), sweep.xyz.take(rows, 0))
        box = boxes.nearest(outline, place_m, 0.0)
        rows, place_m = rows[box >= 0], place_m.compress(box >= 0, 0)
        owner = missed[box[box >= 0]]
        unseen_s = tracks["unseen_s"].copy()
        is_there = np.bincount(owner, minlength=len(tracks)) >= _STILL_SHARE * tracks["points"]

        # One that vanished while it moved is not found again standing: its box may have drifted over a hedge.
        may_stand = (unseen_s <= self._elapsed_s) | (tracks["waited_s"] > unseen_s)
        is_slow = lengths(tracks["state"][:, VELOCITY]) < _STOPS_M_S + np.minimum(kalman.sigma_m_s(tracks), 0.5)
        stands = (is_there & may_stand & is_slow)[owner]
        if stands.any():
            self._wait(rows[stands], place_m.compress(stands, 0), owner[stands])
        is_carried = (is_there & ~is_slow & (unseen_s <= _CARRIED_S) & (tracks["evidence"] >= _CARRIED_EVIDENCE))[owner]
        return rows[stands | is_carried], owner[stands | is_carried]

    def _wait(self, rows: Array, place_m: Float32, owner: Array) -> None:
        """Update some tracks with points that stand still."""
        zeros = np.zeros((len(rows), 3), np.float32)
        still, seen, own = _owned(Movers(rows, place_m, zeros, zeros[:, 0], owner), owner)
        tracks = self._tracks[seen]
        found = summarise(still, own, len(seen))
        kalman.update(tracks, found, np.full(len(seen), _STILL_NOISE_M_S), self._interval_s)
        tracks["unseen_s"] = 0
        tracks["points"] = np.sqrt(tracks["points"] * found.points)
        self._tracks[seen] = tracks

    def _start(self, movers: Movers, found: Detections, owner: Array) -> Array:
        """Give the detections that have no track a new one, the most confident first. Return all points' tracks."""
        free = np.flatnonzero(np.bincount(movers.detection[owner == NO_TRACK]))
        free = np.sort(free[np.argsort(-found.confidence[free], kind="stable")[: MAX_TRACKS - len(self._tracks)]])
        if not len(free):
            return owner
        number = np.full(len(found.points), NO_TRACK)
        number[free] = np.arange(len(free))
        own = number[movers.detection]
        tracks = np.zeros(len(free), TRACK)
        found = Detections(*(column[free] for column in found))
        kalman.start(tracks, found, self._interval_s)
        tracks["centre_m"], tracks["points"], tracks["confidence"] = found.centroid_m, found.points, found.confidence
        tracks["evidence"] = found.confidence - _bar(found, is_first_pair=not self._elapsed_s)
        boxes.fit(tracks, movers.place_m[own >= 0], own[own >= 0], 0.0)
        owner = np.where(own >= 0, len(self._tracks) + own, owner)
        self._tracks = np.concatenate([self._tracks, tracks], dtype=TRACK)
        return owner

    def _filtered(self, sweep: PreparedSweep, motion: Motion, rows: Array, owner: Array) -> Motion:
        """Give points their tracks' velocities. Those of a track that is in doubt, or has stopped, stand still."""
        tracks = self._tracks
        velocity = motion.velocity.copy()
        is_slow = lengths(kalman.velocity(tracks, self._interval_s)) < 2 * kalman.sigma_m_s(tracks)
        is_doubted = (tracks["evidence"] < 0)[owner]
        is_still = is_doubted | (is_slow & (tracks["waited_s"] > 0))[owner]
        velocity[rows] = np.where(is_still[:, None], 0, self._velocities(tracks, sweep.xyz.take(rows, 0)[:, :2], owner))
        confidence = motion.confidence
        if confidence is not None:
            confidence = confidence.copy()
            confidence[rows[is_doubted]] = 1 - confidence[rows[is_doubted]]
            is_carried = ~is_still & ~motion.velocity.take(rows, 0).any(1)
            confidence[rows[is_carried]] = tracks["confidence"][owner[is_carried]] / 2
        return motion._replace(velocity=velocity, confidence=confidence)

    def _velocities(self, tracks: Tracks, place_m: Array, owner: Array | slice = slice(None)) -> Float64:
        """Return the (N, 3) velocities at some tracks' (N, 2) places."""
        arm_m = place_m - tracks["state"][owner, POSITION]
        steady = kalman.velocity(tracks, self._interval_s)
        flat = steady[owner] + tracks["yaw_rate"][owner, None] * arm_m[:, ::-1] * (-1, 1)
        return np.column_stack([flat, (tracks["climb"] * lengths(steady))[owner]])


def _owned(movers: Movers, owner: Array) -> tuple[Movers, Array, Array]:
    """Return the points that have a track, the tracks that have points, and each such point's index among those."""
    has_track = owner != NO_TRACK
    return Movers(*(column.compress(has_track, 0) for column in movers)), *renumber(owner[has_track])


def _is_still(motion: Motion, rows: Array) -> Array:
    if motion.objects is not None:
        return np.asarray((motion.objects[rows] < 0) & np.isfinite(motion.velocity[rows, 0]))
    return np.asarray(lengths(motion.velocity[rows]) < 2 * _STILL_NOISE_M_S)


def _bar(found: Detections, is_first_pair: bool = False) -> Float64:
    bar = np.interp(lengths(found.velocity), (1, _FAST_M_S), (_BAR_SLOW, _BAR_FAST))
    far = np.interp(lengths(found.centroid_m), _FAR_M, (0, 1))
    large = np.interp(found.points, _LARGE_POINTS, (0, 1))
    return bar * (1 - _LENIENCY * np.maximum(far, 0 if is_first_pair else large))


def _survives(tracks: Tracks) -> Array:
    lost_s = np.where(tracks["id"] > 0, _LOST_S, 0)
    waits_s = np.where(tracks["travel_m"] >= _TRAVELLED_M, _WAITS_S, _UNTRAVELLED_WAITS_S)
    return np.asarray(
        (tracks["unseen_s"] <= lost_s) & (tracks["waited_s"] <= waits_s) & (tracks["evidence"] > -_MAX_EVIDENCE)
    )
