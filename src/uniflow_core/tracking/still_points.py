"""The points in a track's box that the model left still. Either the object has stopped, or the model missed it."""

from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Array, Bool
from uniflow_core.common.jit import serial
from uniflow_core.models.flow_model import Motion
from uniflow_core.preprocess.prepared import PreparedSweep
from uniflow_core.tracking import boxes, classes, kalman, listing
from uniflow_core.tracking.detections import Detections, Movers, summarise
from uniflow_core.tracking.listing import Rules
from uniflow_core.tracking.tracks import VELOCITY, Tracks, lengths, xy_of

SHARE = 0.3  # Of its typical number of points, which must stand still in a stopped track's box.
MARGIN_M = 0.1  # Around that box, for range noise.

_AGAINST_M = 0.3  # Still points this near to a box may be of the surface that the track is a piece of.
_CARRIED_S = 0.55  # A track lends its velocity to missed points only while its predicted box can be trusted.
_STOPS_M_S = 1.0  # A faster thing cannot have stopped since the last sweep.
_STOPPING_S = 1.3  # A foot may have rested so long by the time that a walker is seen to stand.
_NOISE_M_S = 0.25  # Of the zero velocity of still points: half the speed at which the model finds motion.


class StillPoints(NamedTuple):
    """Those that lie in a track's box."""

    points: Movers
    """Their `detection` is their track."""
    around: Array
    """For each track, how many lie in its box or against it."""


def find(tracks: Tracks, sweep: PreparedSweep, motion: Motion, rules: Rules) -> StillPoints:
    """Look in the boxes of the tracks that are seen or listed."""
    wanted = _wanted(tracks, rules)
    outline = boxes.outlines(tracks, MARGIN_M).take(wanted, 0)
    rows, box, outside_m = boxes.points_near(outline, sweep.xyz, _AGAINST_M)
    place_m = sweep.ground.flatten(sweep.xyz.take(rows, 0))
    owner = wanted[box]
    is_near = _is_still(motion, rows) & (place_m[:, 2] < boxes.ceilings_m(outline)[box])
    if motion.stood_s is not None:  # A post that stood there before a track stopped is not that track.
        is_near &= motion.stood_s[rows] < tracks["waited_s"][owner] + _STOPPING_S
    inside = np.flatnonzero(is_near & (outside_m < 0))
    velocity, confidence = np.zeros((len(inside), 3), np.float32), np.zeros(len(inside), np.float32)
    points = Movers(rows[inside], place_m.take(inside, 0), velocity, confidence, owner[inside])
    return StillPoints(points, np.bincount(owner[is_near], minlength=len(tracks)))


def claim(tracks: Tracks, still: Movers, rules: Rules, interval_s: float, elapsed_s: float) -> tuple[Array, Array]:
    """Return the rows of the points that are their track's, and their tracks.

    Slow tracks have stopped, and are updated so. Others were missed in whole or in part, and carry the points.
    """
    found = summarise(still, still.detection, len(tracks))
    is_claimed = _claim(tracks, found, rules, interval_s, elapsed_s)[still.detection]
    return still.rows[is_claimed], still.detection[is_claimed]


def _is_still(motion: Motion, rows: Array) -> Array:
    if motion.objects is not None:
        return np.asarray((motion.objects[rows] < 0) & np.isfinite(motion.velocity[:, 0][rows]))
    return np.asarray(lengths(motion.velocity[rows]) < 2 * _NOISE_M_S)


@serial
def _wanted(tracks: Tracks, rules: Rules) -> Array:
    wanted, count = np.empty(len(tracks), np.int64), 0
    for k, track in enumerate(tracks):
        wanted[count] = k
        count += track["unseen_s"] == 0 or listing.is_listed(track, rules)
    return wanted[:count]


@serial
def _claim(tracks: Tracks, found: Detections, rules: Rules, interval_s: float, elapsed_s: float) -> Bool:
    claims = np.zeros(len(tracks), np.bool_)
    for k, track in enumerate(tracks):
        if not (found.points[k] and listing.is_listed(track, rules)):
            continue
        unseen_s = track["unseen_s"]
        is_missed = unseen_s > 0 and found.points[k] >= SHARE * track["points"]
        if abs(xy_of(track["state"][VELOCITY])) < _STOPS_M_S + min(kalman.sigma_m_s(track), 0.5):
            # One that vanished while it moved is not found again standing: its box may have drifted over a hedge.
            claims[k] = is_missed and (unseen_s <= elapsed_s or track["waited_s"] > unseen_s)
            if claims[k]:
                kalman.update(track, found, k, _NOISE_M_S, interval_s)
                track["seen_s"] += elapsed_s
                track["unseen_s"] = 0
        elif track["existence"] >= listing.SURE:
            claims[k] = (unseen_s == 0 and classes.is_vehicle(track)) or (is_missed and unseen_s <= _CARRIED_S)
    return claims
