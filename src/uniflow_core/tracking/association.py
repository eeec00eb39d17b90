"""Which track each moving point belongs to, where objects may split and merge."""

import math
from typing import Any, NamedTuple

import numpy as np

from uniflow_core.common.arrays import Array, Bool, Float64
from uniflow_core.common.jit import serial
from uniflow_core.common.types import PointClass
from uniflow_core.ops.labels import members
from uniflow_core.tracking import boxes, kalman
from uniflow_core.tracking.classes import is_vehicle
from uniflow_core.tracking.detections import Detections, Movers, by_detection
from uniflow_core.tracking.tracks import Tracks, direction, xy_of

NO_TRACK = -1

_MARGIN_M = 0.3  # Around a predicted box, for parts that come into view. The track's uncertainty widens it,
_MAX_MARGIN_M = 2.5  # but not as far as the middle of the next lane.
_LIMBS_M = 0.6  # No arm or leg is further than this from the middle of the rest, so that is someone else.
_MOSTLY = 0.5  # With this share of its points in another, a detection or a track is a part of that.
_GATE = 3.0  # Standard deviations by which the velocities of a detection and its track may differ,
_SLACK_M_S, _SLACK_SHARE = 0.4, 0.1  # and then as much as those of one object's parts do: this, and this share.

_PAIR = np.dtype(
    [
        ("detection", np.int64),
        ("track", np.int64),
        ("of_detection", np.float64),  # The share of the detection's points that lie in the track's box.
        ("score", np.float64),  # 0 if they cannot be one object.
        ("slack_m_s", np.float64),
        ("is_in_lane", np.bool_),
        ("is_in_vehicle", np.bool_),
        ("may_hold_track", np.bool_),  # Whether the detection may be of this track's object and of others too.
    ],
    align=True,
)


class Association(NamedTuple):
    """The outcome for R moving points and K tracks."""

    owner: Array
    """(R,): each point's track, or NO_TRACK."""
    host: Array
    """(K,): the track that each one seems to be a part of, or NO_TRACK."""


def associate(tracks: Tracks, movers: Movers, interval_s: float, is_planar: bool) -> Association:
    """Pair tracks and detections, best first. Then let leftovers of either kind join a pair."""
    found = by_detection(movers)
    order, starts = members(movers.detection, found.points)

    # Only the pairs that overlap are looked at, so the work grows with the points and not with the pairs.
    outline = boxes.whole_outlines(tracks, _margins_m(tracks, interval_s))
    pairs = _judge(tracks, found, boxes.overlaps(outline, movers.place_m, order, starts), interval_s, is_planar)
    track_of, host, is_swallowed = _pair(tracks, found, pairs, np.argsort(-pairs["score"], kind="stable"))
    owner = track_of[movers.detection]

    # A merge: a track whose points went to another's detection takes back those that are nearer to its box.
    detection, track = pairs["detection"][is_swallowed], pairs["track"][is_swallowed]
    for shared in sorted(set(detection.tolist())):
        sharing = np.union1d(track[detection == shared], track_of[shared])
        rows = order[starts[shared] : starts[shared + 1]]
        owner[rows] = sharing[boxes.nearest(boxes.outlines(tracks[sharing], 0.0), movers.place_m[rows], np.inf)]
        host[sharing[1:]] = sharing[0]
    return Association(owner, host)


@serial
def _margins_m(tracks: Tracks, interval_s: float) -> Float64:
    margins_m = np.empty(len(tracks))
    for k, track in enumerate(tracks):
        # First matches may be far off.
        doubt_m_s = 2 * kalman.sigma_m_s(track) + abs(kalman.velocity(track, interval_s)) / track["sightings"] ** 2
        margins_m[k] = min(_MARGIN_M + doubt_m_s * (track["unseen_s"] + interval_s), _MAX_MARGIN_M)
    return margins_m


@serial
def _judge(tracks: Tracks, found: Detections, overlaps: Array, interval_s: float, is_planar: bool) -> Array:
    """Return a `_PAIR` for each detection and track that overlap."""
    pairs, noise_m_s = np.zeros(len(overlaps), _PAIR), kalman.noise_m_s(found, interval_s)
    for p, pair in enumerate(pairs):
        d, k, inside = overlaps[p, 0], overlaps[p, 1], overlaps[p, 2]
        track, measured = tracks[k], xy_of(found.velocity[d])
        of_detection, of_track = inside / found.points[d], min(inside / track["points"], 1)
        expected = kalman.velocity(track, interval_s)
        slack_m_s = _SLACK_M_S + _SLACK_SHARE * abs(expected)
        apart = abs(measured - expected) / (_GATE * math.hypot(kalman.sigma_m_s(track), noise_m_s[d]) + slack_m_s)

        # Parts of each other pair whatever their velocities, unless the track's box has long been a guess.
        is_recent = track["unseen_s"] < 5 * interval_s
        coincides = of_detection * of_track >= _MOSTLY**2 and is_recent
        # A vehicle's side looks the same when it slides along itself, so only its velocity across the vehicle says
        # much. That holds only within its own width: someone on the pavement beside it may be inside the margin.
        centre_m, size_m = boxes.whole(track)
        to_box = direction(-track["heading"])
        is_in_lane = abs(((xy_of(found.centroid_m[d]) - centre_m) * to_box).imag) < size_m.imag / 2 + _MARGIN_M
        has_id = track["id"] > 0
        is_in_vehicle = has_id and is_vehicle(track) and is_in_lane and abs((measured * to_box).imag) < slack_m_s
        if apart < 1 or coincides:
            pair["score"] = (of_detection + 2 * of_track) / (1 + apart**2) * (1 + has_id) / (1 + track["unseen_s"])

        pair["detection"], pair["track"] = d, k
        pair["of_detection"] = of_detection
        pair["slack_m_s"] = slack_m_s
        pair["is_in_lane"] = is_in_lane
        pair["is_in_vehicle"] = is_in_vehicle
        # The wide box of one that has long been hidden would take over whoever walks through it. In a planar scan, it
        # is sure tracks alone that last so long, and this is how they find their object again.
        pair["may_hold_track"] = has_id and of_track >= _MOSTLY and apart < 1 and (is_recent or is_planar)
    return pairs


@serial
def _pair(tracks: Tracks, found: Detections, pairs: Array, best: Array) -> tuple[Array, Array, Bool]:
    """Return each detection's track, each track's host, and the pairs whose track has lost its points to another."""
    paired, detection_of = np.full(len(found.points), NO_TRACK), np.full(len(tracks), NO_TRACK)
    for p in best:
        d, k = pairs[p]["detection"], pairs[p]["track"]
        if pairs[p]["score"] > 0 and paired[d] == NO_TRACK and detection_of[k] == NO_TRACK:
            paired[d], detection_of[k] = k, d

    # A split: a further detection in a track's box joins the track that holds most of it.
    track_of, most, host = paired.copy(), np.zeros(len(paired)), np.full(len(tracks), NO_TRACK)
    for pair in pairs:
        d, k = pair["detection"], pair["track"]
        first, guest = detection_of[k], paired[d]
        if first in (NO_TRACK, d) or pair["of_detection"] < max(_MOSTLY, most[d]):
            continue
        if guest == NO_TRACK and _is_part(tracks, found, pair, first):
            track_of[d], most[d] = k, pair["of_detection"]
        elif guest != NO_TRACK and pair["is_in_vehicle"] and tracks[guest]["size_m"][0] < tracks[k]["size_m"][0]:
            host[guest] = k

    is_swallowed = np.empty(len(pairs), np.bool_)
    for p, pair in enumerate(pairs):
        is_left = detection_of[pair["track"]] == NO_TRACK
        is_swallowed[p] = pair["may_hold_track"] and is_left and track_of[pair["detection"]] != NO_TRACK
    return track_of, host, is_swallowed


@serial
def _is_part(tracks: Tracks, found: Detections, pair: Any, first: int) -> bool:
    """Say whether a further detection in a track's box is near its first one, moves as that does, or is less sure."""
    d = pair["detection"]
    is_near = abs(xy_of(found.centroid_m[d]) - xy_of(found.centroid_m[first])) <= _LIMBS_M
    if is_near or tracks[pair["track"]]["class"] == PointClass.PEDESTRIAN.value:
        return bool(is_near)  # Whatever their velocities, as one leg rests while the other swings.
    is_alike = abs(xy_of(found.velocity[d]) - xy_of(found.velocity[first])) < pair["slack_m_s"]
    is_doubtful = pair["is_in_lane"] and found.confidence[d] < found.confidence[first] - 0.2
    return bool(is_alike or is_doubtful or pair["is_in_vehicle"])
