"""The life of tracks: how they start, are listed, wait, merge and end, and what they give back to the points."""

from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Array, Bool, Float32, Float64
from uniflow_core.common.types import OBJECT
from uniflow_core.models.flow_model import Forecast, Motion
from uniflow_core.ops.se3 import invert
from uniflow_core.preprocess.prepared import PreparedSweep
from uniflow_core.tracking import body, boxes, classes, existence, kalman, parts
from uniflow_core.tracking.association import NO_TRACK, associate
from uniflow_core.tracking.detections import Detections, Movers, at_stamp, by_detection, renumber, summarise
from uniflow_core.tracking.free_space import FreeSpace
from uniflow_core.tracking.tracks import POSITION, TRACK, VELOCITY, Tracks, lengths

MAX_TRACKS = 512
"""Bounds a sweep's time."""

_LISTED_ODDS = 6.0  # A track gets an id when it is so much likelier to exist than not. That is a probability of 0.86.
_KEPT_ODDS = 4.0  # It stays listed down to these, so that it does not flicker.
_PLANAR_ODDS = 1.0  # One planar sighting sums up a second of scans, and legs are soon out of sight.
_NEAR_M, _SOON_S = 25.0, 1.0  # Something small that is further off, now and so soon, can wait for better odds.
_WALKS_M_S = 1.0  # So can what is slower than this, or a vehicle that is slower than a runner,
_PROVING_M = 2.5  # until it has travelled this far.
_FAR_M = 8.0  # Going on lowers the bar further, to a probability of 0.65 after this way.
# Every phantom soon stops or vanishes, and few real movers do. So a track is listed while it stands or is hidden only
# if its existence has once reached this. While it is as high, the track may overrule the model on points in its box.
_SURE = 0.95
_PLANAR_COASTS = 0.8  # In one plane, anything hides a walker. So from this existence on, a hidden one stays listed.

_HIDDEN_S = 3.5  # A track that has an id outlasts a walk behind a kiosk or a bus,
_CANDIDATE_S = 0.25  # and any other a sweep or two in which the model misses it.
_PLANAR_HIDDEN_S = 1.0  # Planar phantoms get ids too, and must not drift on until they take over a real mover.
_FORECAST_S = 1.5  # The model was trained with forecasts up to this old.
_CARRIED_S = 0.55  # A track lends its velocity to missed points only while its predicted box can be trusted.
_WAITS_S = 120.0  # A stopped track outlasts a red light,
_TRAVELLED_M = 0.45  # if it has come a step's length. Otherwise it may have been nothing,
_UNTRAVELLED_WAITS_S = 0.5  # and waits only this long.
_SEPARATE_S = 1.0  # Two vehicles never overlap, so a track in one is merged within this time.
_STOPS_M_S = 1.0  # A faster thing cannot have stopped since the last sweep.
_STOPPING_S = 1.3  # A foot may have rested so long by the time that a walker is seen to stand.
_STILL_NOISE_M_S = 0.25  # Of the zero velocity of still points: half the speed at which the model finds motion.
_STILL_SHARE = 0.3  # Of its typical number of points, which must stand still in a stopped track's box.
_STILL_MARGIN_M = 0.1  # Around that box, for range noise.
_AGAINST_M = 0.3  # Still points this near to a box may be of the surface that the track is a piece of.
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
        self._next_id = 1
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
        tracks = self.tracks
        self._interval_s = interval_s
        if self._last is not None:
            stamp_ns, odom_from_level = self._last
            self._elapsed_s = elapsed_s = (sweep.stamp_ns - stamp_ns) / 1e9
            kalman.predict(tracks, elapsed_s, invert(sweep.odom_from_level) @ odom_from_level)
            for name in ("age_s", "unseen_s", "waited_s"):
                tracks[name] += elapsed_s
        self._last = sweep.stamp_ns, sweep.odom_from_level
        told = tracks[(tracks["existence"] >= 0.5) & (tracks["unseen_s"] <= _FORECAST_S)]
        centre_m, heading, size_m = (told[name].copy() for name in ("centre_m", "heading", "size_m"))
        return Forecast(centre_m, heading, size_m, kalman.velocity(told, interval_s), kalman.sigma_m_s(told))

    def dismiss(self, place_m: Float32, movers: Movers) -> None:
        """Take points that turned out to be the robot's own. A track that was mostly those ends, and others shrink."""
        outline = boxes.outlines(self.tracks, _STILL_MARGIN_M)
        own, moving = (
            np.bincount(boxes.nearest(outline, each, 0.0) + 1, minlength=len(outline) + 1)[1:]
            for each in (place_m, movers.place_m)
        )
        self.tracks["largest_m"][own > 0] = 0
        enough = _STILL_SHARE * self.tracks["points"]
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
        movers = at_stamp(sweep, movers, point_time_s)
        if sweep.images and len(wall := parts.taken_along(sweep, movers, by_detection(movers), self.free_space)):
            motion = _stopped(motion, movers.rows[wall])
            movers = Movers(*(np.delete(column, wall, 0) for column in movers))
        if not sweep.is_planar:
            movers = parts.part_people(movers, by_detection(movers))
        owner, host = associate(self.tracks, movers, by_detection(movers), self._interval_s, sweep.is_planar)
        owner, is_new = self._merge(*self._join(sweep, movers, owner, host))
        owner = self._start(movers, owner, is_new)
        still_rows, still_owner = self._follow(sweep, motion, movers, owner)

        tracks = self.tracks
        odds = _PLANAR_ODDS if sweep.is_planar else _LISTED_ODDS
        is_wanted = self._lists_candidates & (tracks["existence"] >= 0.5) & (tracks["waited_s"] == 0)
        is_fast_enough = tracks["top_speed_m_s"] >= moving_speed_m_s
        is_proved = (_is_worth_listing(tracks, odds) | is_wanted) & is_fast_enough & ~_may_be_body(tracks)
        proved = np.flatnonzero((tracks["id"] == 0) & is_proved)
        tracks["id"][proved] = (self._next_id + np.arange(len(proved)) - 1) % (2**32 - 1) + 1
        self._next_id += len(proved)

        rows, owner = np.append(movers.rows, still_rows), np.append(owner, still_owner)
        rows, owner = rows[owner != NO_TRACK], owner[owner != NO_TRACK]
        survives = _survives(tracks, sweep.is_planar)
        is_listed = survives & is_fast_enough & (_is_listed(tracks, sweep.is_planar) | is_wanted & (tracks["id"] > 0))
        ids = np.zeros(len(sweep.xyz), np.uint32)
        ids[rows] = (tracks["id"] * is_listed)[owner]
        if motion.objects is not None:
            motion = self._filtered(sweep, motion, rows, owner)
        self.tracks = tracks[survives]
        self.free_space.add(sweep)
        return Tracked(motion, ids, self._objects(sweep, tracks[is_listed]))

    def _objects(self, sweep: PreparedSweep, tracks: Tracks) -> Array:
        objects = np.zeros(len(tracks), OBJECT)
        centre_m, size_m = boxes.whole(tracks)
        bottom_m = np.where(tracks["bottom_m"] > classes.AIRBORNE_M, tracks["bottom_m"], 0) * (tracks["class"] == 0)
        size_m[:, 2] = np.maximum(size_m[:, 2] - bottom_m, boxes.MIN_SIZE_M)
        place_m = np.column_stack([centre_m, -bottom_m - size_m[:, 2] / 2]).astype(np.float32)
        objects["x"], objects["y"] = centre_m.T
        objects["z"] = -sweep.ground.height_above(place_m)
        objects["qz"], objects["qw"] = np.sin(tracks["heading"] / 2), np.cos(tracks["heading"] / 2)
        objects["length"], objects["width"], objects["height"] = size_m.T
        objects["vx"], objects["vy"], objects["vz"] = self._velocities(tracks, centre_m).T
        objects["velocity_sigma"] = _HEAVY_TAILS * np.sqrt(2) * kalman.sigma_m_s(tracks)
        objects["confidence"] = tracks["existence"] * (1 - tracks["unseen_s"] / (2 * _HIDDEN_S))
        for name in ("yaw_rate", "age_s", "id", "class"):
            objects[name] = tracks[name]
        return objects

    def _join(self, sweep: PreparedSweep, movers: Movers, owner: Array, host: Array) -> tuple[Array, Array]:
        """Find the parts of one vehicle. Return each point's group, and each track's host.

        A group is a track, or from the number of tracks on, a new object.
        """
        count = len(self.tracks)
        if not len(owner):
            return owner, host
        labels, group = renumber(np.where(owner == NO_TRACK, count + movers.detection, owner))
        whole = parts.join(sweep, movers.place_m, group, summarise(movers, group, len(labels)))
        # Of the groups in one vehicle, the oldest track with an id names it, or else the oldest of all.
        has_id = np.append(self.tracks["id"] > 0, False)[np.minimum(labels, count)]
        by_rank = np.argsort(~has_id, kind="stable")
        wholes, firsts = np.unique(whole[by_rank], return_index=True)
        named = labels[by_rank[firsts]][np.searchsorted(wholes, whole)]
        is_guest = (labels < count) & (named != labels)
        host[labels[is_guest]] = named[is_guest]
        return np.where(labels < count, labels, named)[group], host

    def _merge(self, group: Array, host: Array) -> tuple[Array, Bool]:
        """Merge a track into its host once it has seemed a part of that for as long as it was apart.

        Return each point's group, and whether that is a new object.
        """
        tracks = self.tracks
        count = len(tracks)
        is_seen = np.bincount(group, minlength=count)[:count] > 0
        tracks["apart_s"] += np.where(host == NO_TRACK, is_seen, -1) * self._elapsed_s
        is_in_vehicle = (host != NO_TRACK) & classes.is_vehicle(tracks["class"][host])
        tracks["apart_s"][is_in_vehicle] = np.minimum(tracks["apart_s"][is_in_vehicle], _SEPARATE_S)
        is_merged = (host != NO_TRACK) & ((tracks["apart_s"] < self._elapsed_s / 2) | (tracks["id"] == 0))
        is_merged &= ~is_merged[host]
        self.tracks = tracks[~is_merged]
        index = np.cumsum(~is_merged) - 1
        is_new = group >= count
        group = group.copy()
        group[~is_new] = np.where(is_merged, index[host], index)[group[~is_new]]
        return group, is_new

    def _start(self, movers: Movers, group: Array, is_new: Bool) -> Array:
        """Give the new objects a track, the most confident first. Return each point's track, or NO_TRACK."""
        if not is_new.any():
            return group
        labels, own = renumber(group[is_new])
        found = summarise(Movers(*(column.compress(is_new, 0) for column in movers)), own, len(labels))
        taken = np.sort(np.argsort(-found.confidence, kind="stable")[: MAX_TRACKS - len(self.tracks)])
        found = Detections(*(column[taken] for column in found))
        tracks = np.zeros(len(taken), TRACK)
        kalman.start(tracks, found, kalman.noise_m_s(found, self._interval_s))
        tracks["centre_m"] = tracks["origin_m"] = found.centroid_m
        tracks["points"] = found.points
        number = np.full(len(labels), NO_TRACK)
        number[taken] = len(self.tracks) + np.arange(len(taken))
        group[is_new] = number[own]
        self.tracks = np.concatenate([self.tracks, tracks], dtype=TRACK)
        return group

    def _follow(self, sweep: PreparedSweep, motion: Motion, movers: Movers, owner: Array) -> tuple[Array, Array]:
        """Update all tracks. Return the points that the model left still but that are a track's, and their tracks."""
        movers, seen, own = _owned(movers, owner)
        tracks = self.tracks[seen]
        found = summarise(parts.agree(movers, own, len(seen)), own, len(seen))
        surprise = self._measure(sweep, tracks, found, movers.place_m, own)
        self.tracks[seen] = tracks

        rows, place_m, beside, is_inside = self._still_points(sweep, motion)
        still_points = np.bincount(beside, minlength=len(self.tracks))[seen]
        existence.observe(
            tracks, existence.Sighting(sweep, movers, own, found, still_points, surprise), self.free_space
        )
        self.tracks[seen] = tracks
        return self._claim(rows[is_inside], place_m.compress(is_inside, 0), beside[is_inside])

    def _measure(self, sweep: PreparedSweep, tracks: Tracks, found: Detections, place_m: Float32, own: Array) -> Array:
        """Update the motion, box and class of tracks that have moving points. Return their `Sighting.surprise`."""
        speed_m_s = lengths(found.velocity)
        surprise = lengths(found.velocity - kalman.velocity(tracks, self._interval_s)) / (speed_m_s + 0.5)
        old = np.flatnonzero(tracks["sightings"])
        followed, again = tracks[old], Detections(*(column[old] for column in found))
        kalman.update(followed, again, kalman.noise_m_s(again, self._interval_s), self._interval_s)
        followed["claimed_m"] += speed_m_s[old] * followed["unseen_s"].clip(max=_CANDIDATE_S)
        followed["seen_s"] += followed["unseen_s"].clip(max=self._elapsed_s)
        tracks[old] = followed
        boxes.fit(tracks, place_m, own, self._elapsed_s)
        tracks["points"] = np.sqrt(tracks["points"] * found.points)
        tracks["travel_m"] = np.maximum(tracks["travel_m"], lengths(tracks["state"][:, POSITION] - tracks["origin_m"]))
        tracks["top_speed_m_s"] = np.maximum(tracks["top_speed_m_s"], lengths(tracks["state"][:, VELOCITY]))
        tracks["unseen_s"] = tracks["waited_s"] = 0
        classes.vote(tracks, found, sweep.is_planar)
        return np.asarray(surprise)

    def _still_points(self, sweep: PreparedSweep, motion: Motion) -> tuple[Array, Float32, Array, Bool]:
        """Return the still points in or against a box: their rows, places and tracks, and whether they are in it."""
        wanted = np.flatnonzero((self.tracks["unseen_s"] == 0) | _is_listed(self.tracks))
        outline = boxes.outlines(self.tracks[wanted], _STILL_MARGIN_M)
        rows, box, outside_m = boxes.points_near(outline, sweep.xyz, _AGAINST_M)
        place_m = sweep.ground.flatten(np.eye(4), sweep.xyz.take(rows, 0))
        is_kept = _is_still(motion, rows) & (place_m[:, 2] < boxes.ceilings_m(outline)[box])
        if motion.stood_s is not None:  # A post that stood there before a track stopped is not that track.
            is_kept &= motion.stood_s[rows] < self.tracks["waited_s"][wanted[box]] + _STOPPING_S
        return rows[is_kept], place_m.compress(is_kept, 0), wanted[box[is_kept]], outside_m[is_kept] < 0

    def _claim(self, rows: Array, place_m: Float32, owner: Array) -> tuple[Array, Array]:
        """Of the still points in tracks' boxes, return those that are that track's, and their tracks.

        Slow tracks have stopped, and are updated so. Others were missed in whole or in part, and carry the points.
        """
        tracks = self.tracks
        unseen_s = tracks["unseen_s"].copy()
        is_listed = _is_listed(tracks)
        is_there = np.bincount(owner, minlength=len(tracks)) >= _STILL_SHARE * tracks["points"]
        is_missed = is_listed & (unseen_s > 0) & is_there

        # One that vanished while it moved is not found again standing: its box may have drifted over a hedge.
        may_stand = (unseen_s <= self._elapsed_s) | (tracks["waited_s"] > unseen_s)
        is_slow = lengths(tracks["state"][:, VELOCITY]) < _STOPS_M_S + np.minimum(kalman.sigma_m_s(tracks), 0.5)
        stands = (is_missed & may_stand & is_slow)[owner]
        if stands.any():
            self._wait(rows[stands], place_m.compress(stands, 0), owner[stands])
        is_sure = is_listed & (tracks["existence"] >= _SURE) & (tracks["sightings"] > 2)
        is_in_view = (unseen_s == 0) & classes.is_vehicle(tracks["class"])
        is_carried = (is_sure & ~is_slow & (is_in_view | (is_missed & (unseen_s <= _CARRIED_S))))[owner]
        return rows[stands | is_carried], owner[stands | is_carried]

    def _wait(self, rows: Array, place_m: Float32, owner: Array) -> None:
        """Update some tracks with points that stand still."""
        zeros = np.zeros((len(rows), 3), np.float32)
        still, seen, own = _owned(Movers(rows, place_m, zeros, zeros[:, 0], owner), owner)
        tracks = self.tracks[seen]
        found = summarise(still, own, len(seen))
        kalman.update(tracks, found, np.full(len(seen), _STILL_NOISE_M_S), self._interval_s)
        tracks["seen_s"] += self._elapsed_s
        tracks["unseen_s"] = 0
        tracks["points"] = np.sqrt(tracks["points"] * found.points)
        self.tracks[seen] = tracks

    def _filtered(self, sweep: PreparedSweep, motion: Motion, rows: Array, owner: Array) -> Motion:
        """Give points their tracks' velocities. Those of a track that is not believed, or has stopped, stand still."""
        tracks = self.tracks
        velocity = motion.velocity.copy()
        is_slow = lengths(kalman.velocity(tracks, self._interval_s)) < 2 * kalman.sigma_m_s(tracks)
        # A false velocity does more harm the higher it is, so a fast candidate needs better than even odds.
        odds = 1 + lengths(tracks["state"][:, VELOCITY]) / classes.RUNS_M_S * (tracks["id"] == 0)
        is_doubted = (tracks["moves"] < odds / (1 + odds))[owner]
        is_still = is_doubted | (is_slow & (tracks["waited_s"] > 0))[owner]
        velocity[rows] = np.where(is_still[:, None], 0, self._velocities(tracks, sweep.xyz.take(rows, 0)[:, :2], owner))
        confidence = motion.confidence
        if confidence is not None:
            confidence = confidence.copy()
            confidence[rows[is_doubted]] = 1 - tracks["moves"][owner[is_doubted]]
            is_carried = ~is_still & ~motion.velocity.take(rows, 0).any(1)
            confidence[rows[is_carried]] = tracks["existence"][owner[is_carried]] / 2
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


def _stopped(motion: Motion, rows: Array) -> Motion:
    velocity = motion.velocity.copy()
    velocity[rows] = 0
    return motion._replace(velocity=velocity)


def _is_still(motion: Motion, rows: Array) -> Array:
    if motion.objects is not None:
        return np.asarray((motion.objects[rows] < 0) & np.isfinite(motion.velocity[rows, 0]))
    return np.asarray(lengths(motion.velocity[rows]) < 2 * _STILL_NOISE_M_S)


def _is_worth_listing(tracks: Tracks, odds: float) -> Bool:
    """Compare each track's odds with those that a near, brisk newcomer needs."""
    velocity = tracks["state"][:, VELOCITY]
    range_m = np.minimum(lengths(tracks["centre_m"]), lengths(tracks["centre_m"] + _SOON_S * velocity))
    is_vehicle = classes.is_vehicle(tracks["class"])
    nearness = np.where(is_vehicle, 1, _NEAR_M / np.maximum(range_m, _NEAR_M))
    brisk_m_s = np.where(is_vehicle, classes.RUNS_M_S, _WALKS_M_S)
    briskness = np.minimum(lengths(velocity) / brisk_m_s, 1)
    way_m = np.minimum(tracks["travel_m"], tracks["claimed_m"])  # A centroid also shifts when the view changes.
    urgency = np.maximum((nearness * briskness) ** 2, np.minimum(way_m, _FAR_M) / _PROVING_M)
    return np.asarray(tracks["existence"] * urgency >= (1 - tracks["existence"]) * odds)


def _may_be_body(tracks: Tracks) -> Bool:
    """Mark the newcomers that ride along beside the sensor, for as long as it takes to recognise the robot's body."""
    is_near = lengths(tracks["state"][:, POSITION]) < body.REACH_M
    return np.asarray(is_near & (existence.keeps_pace(tracks) > 0.5) & (tracks["age_s"] < body.PROOF_S))


def _is_listed(tracks: Tracks, is_planar: bool = False) -> Bool:
    """A hidden track is listed for no longer than it was seen. It keeps its id for longer."""
    is_fresh = tracks["unseen_s"] <= tracks["seen_s"] + _CANDIDATE_S / 2
    is_sure = (tracks["best_existence"] >= _SURE) & (tracks["existence"] >= 0.5) & is_fresh
    is_likely = (tracks["waited_s"] == 0) & _is_worth_listing(tracks, _KEPT_ODDS)
    if is_planar:
        is_likely = (tracks["waited_s"] == 0) & (tracks["existence"] >= 0.5)
        is_likely |= (tracks["unseen_s"] > 0) & is_fresh & (tracks["existence"] >= _PLANAR_COASTS)
    return np.asarray((tracks["id"] > 0) & (is_sure | is_likely))


def _survives(tracks: Tracks, is_planar: bool) -> Bool:
    lost_s = np.where(tracks["id"] > 0, _HIDDEN_S, _CANDIDATE_S)
    if is_planar:
        lost_s[(tracks["id"] > 0) & (tracks["best_existence"] < _SURE)] = _PLANAR_HIDDEN_S
    waits_s = np.where(tracks["travel_m"] >= _TRAVELLED_M, _WAITS_S, _UNTRAVELLED_WAITS_S)
    return np.asarray((tracks["unseen_s"] <= lost_s) & (tracks["waited_s"] <= waits_s))
