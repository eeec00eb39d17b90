"""Which track each moving point belongs to, where objects may split and merge."""

from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Array
from uniflow_core.common.types import PointClass
from uniflow_core.tracking import boxes, kalman
from uniflow_core.tracking.classes import is_vehicle
from uniflow_core.tracking.detections import Detections, Movers
from uniflow_core.tracking.tracks import Tracks, lengths

NO_TRACK = -1

_MARGIN_M = 0.3  # Around a predicted box, for parts that come into view. The track's uncertainty widens it,
_MAX_MARGIN_M = 2.5  # but not as far as the middle of the next lane.
_LIMBS_M = 0.6  # No arm or leg is further than this from the middle of the rest, so that is someone else.
_MOSTLY = 0.5  # With this share of its points in another, a detection or a track is a part of that.
_GATE = 3.0  # Standard deviations by which the velocities of a detection and its track may differ,
_SLACK_M_S, _SLACK_SHARE = 0.4, 0.1  # and then as much as those of one object's parts do: this, and this share.


class Association(NamedTuple):
    """The outcome for R moving points and K tracks."""

    owner: Array
    """(R,): each point's track, or NO_TRACK."""
    host: Array
    """(K,): the track that each one seems to be a part of, or NO_TRACK."""


def associate(
    tracks: Tracks, movers: Movers, found: Detections, interval_s: float, is_planar: bool = False
) -> Association:
    """Pair tracks and detections, best first. Then let leftovers of either kind join a pair."""
    host = np.full(len(tracks), NO_TRACK)
    if not len(tracks) or not len(movers.rows):
        return Association(np.full(len(movers.rows), NO_TRACK), host)
    sigma_m_s, expected = kalman.sigma_m_s(tracks), kalman.velocity(tracks, interval_s)
    doubt_m_s = 2 * sigma_m_s + lengths(expected) / tracks["sightings"].clip(1) ** 2  # First matches may be far off.
    margin_m = np.minimum(_MARGIN_M + doubt_m_s * (tracks["unseen_s"] + interval_s), _MAX_MARGIN_M)
    is_listed = tracks["id"] > 0
    centre_m, size_m = boxes.whole(tracks)
    outline = boxes.outlines_of(centre_m, tracks["heading"], size_m, margin_m)
    order, starts = np.argsort(movers.detection, kind="stable"), np.append(0, np.cumsum(found.points))

    # Only the pairs that overlap are looked at, so the work grows with the points and not with the pairs.
    detection, track, inside = boxes.overlaps(outline, movers.place_m, order, starts)
    of_detection, of_track = inside / found.points[detection], np.minimum(inside / tracks["points"][track], 1)
    slack_m_s = _SLACK_M_S + _SLACK_SHARE * lengths(expected)[track]
    gate_m_s = _GATE * np.hypot(sigma_m_s[track], kalman.noise_m_s(found, interval_s)[detection]) + slack_m_s
    apart = lengths(found.velocity[detection] - expected[track]) / gate_m_s
    # Parts of each other pair whatever their velocities, unless the track's box has long been a guess.
    is_recent = tracks["unseen_s"][track] < 5 * interval_s
    coincides = (of_detection * of_track >= _MOSTLY**2) & is_recent
    # A vehicle's side looks the same when it slides along itself, so only its velocity across the vehicle says much.
    # That holds only within its own width: someone on the pavement beside it may be inside the margin.
    leftwards = np.column_stack([-np.sin(tracks["heading"]), np.cos(tracks["heading"])])[track]
    across_m_s = np.einsum("ij,ij->i", found.velocity[detection], leftwards)
    across_m = np.einsum("ij,ij->i", found.centroid_m[detection] - centre_m[track], leftwards)
    is_in_lane = abs(across_m) < size_m[track, 1] / 2 + _MARGIN_M
    is_in_vehicle = is_listed[track] & is_vehicle(tracks["class"][track]) & is_in_lane & (abs(across_m_s) < slack_m_s)
    coincides |= is_in_vehicle & (apart * gate_m_s < lengths(expected)[track] / 2)  # One bad match may have slowed it.
    score = (of_detection + 2 * of_track) / (1 + apart**2) * (1 + is_listed[track]) / (1 + tracks["unseen_s"][track])
    track_of, detection_of = _pair(detection, track, score * ((apart < 1) | coincides), len(found.points), len(tracks))

    # A split: a further detection in a track's box, which moves as the track's first one does, or is less sure.
    first = detection_of[track]
    alike = lengths(found.velocity[detection] - found.velocity[first]) < slack_m_s
    doubtful = is_in_lane & (found.confidence[detection] < found.confidence[first] - 0.2)
    is_within = (first >= 0) & (first != detection) & (of_detection >= _MOSTLY)
    is_near = lengths(found.centroid_m[detection] - found.centroid_m[first]) <= _LIMBS_M
    is_beside_walker = (tracks["class"][track] == PointClass.PEDESTRIAN.value) & ~is_near
    is_leg = is_near & is_planar  # One rests while the other swings.
    is_part = is_within & ~is_beside_walker & (alike | doubtful | is_in_vehicle | is_leg)
    guest = track_of[detection]
    is_hosted = is_within & is_in_vehicle & (guest != NO_TRACK)
    is_hosted &= tracks["size_m"][guest, 0] < tracks["size_m"][track, 0]
    host[guest[is_hosted]] = track[is_hosted]
    leftover = np.flatnonzero(is_part & (guest == NO_TRACK))
    for pair in leftover[np.argsort(of_detection[leftover], kind="stable")]:
        track_of[detection[pair]] = track[pair]
    owner = track_of[movers.detection]

    # A merge: a track whose points went to another's detection takes back those that are nearer to its box.
    swallowed = (first < 0) & is_listed[track] & (of_track >= _MOSTLY) & (apart < 1) & (track_of[detection] >= 0)
    # The wide box of one that has long been hidden would take over whoever walks through it. In a planar scan, it is
    # sure tracks alone that last so long, and this is how they find their object again.
    swallowed &= is_recent | is_planar
    for shared in np.unique(detection[swallowed]):
        sharing = np.union1d(track[swallowed & (detection == shared)], track_of[shared])
        rows = order[starts[shared] : starts[shared + 1]]
        owner[rows] = sharing[boxes.nearest(boxes.outlines(tracks[sharing], 0.0), movers.place_m[rows], np.inf)]
        host[sharing[1:]] = sharing[0]
    return Association(owner, host)


def _pair(detection: Array, track: Array, score: Array, detections: int, tracks: int) -> tuple[Array, Array]:
    """Return each detection's track and each track's detection, or -1, from pairs' scores of which 0 forbids."""
    track_of, detection_of = [NO_TRACK] * detections, [-1] * tracks
    best = np.argsort(-score, kind="stable")[: np.count_nonzero(score)]
    for d, k in zip(detection[best].tolist(), track[best].tolist(), strict=True):
        if track_of[d] < 0 and detection_of[k] < 0:
            track_of[d], detection_of[k] = k, d
    return np.array(track_of), np.array(detection_of)
