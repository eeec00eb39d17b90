"""Which track each moving point belongs to, where objects may split and merge."""

from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Array, Bool
from uniflow_core.tracking import boxes, kalman
from uniflow_core.tracking.detections import Detections, Movers
from uniflow_core.tracking.tracks import Tracks, lengths

NO_TRACK = -1

_MARGIN_M = 0.3  # Around a predicted box, for parts that come into view. The track's uncertainty widens it,
_MAX_MARGIN_M = 2.5  # but not as far as the middle of the next lane.
_MOSTLY = 0.5  # With this share of its points in another, a detection or a track is a part of that.
_GATE = 3.0  # Standard deviations by which the velocities of a detection and its track may differ,
_SLACK_M_S, _SLACK_SHARE = 0.4, 0.1  # and then as much as those of one object's parts do: this, and this share.


class Association(NamedTuple):
    """The outcome for R moving points and K tracks."""

    owner: Array
    """(R,): each point's track, or NO_TRACK."""
    host: Array
    """(K,): the older track with which each one shared a detection, or NO_TRACK."""


def associate(tracks: Tracks, movers: Movers, found: Detections, interval_s: float) -> Association:
    """Pair tracks and detections, best first. Then let leftovers of either kind join a pair."""
    if not len(tracks) or not len(movers.rows):
        return Association(np.full(len(movers.rows), NO_TRACK), np.full(len(tracks), NO_TRACK))
    sigma_m_s, expected = kalman.sigma_m_s(tracks), kalman.velocity(tracks, interval_s)
    margin_m = np.minimum(_MARGIN_M + 2 * sigma_m_s * (tracks["unseen_s"] + interval_s), _MAX_MARGIN_M)
    outline = boxes.outlines(tracks, margin_m)
    inside = boxes.count_inside(outline, movers.place_m, movers.detection, len(found.points))
    of_detection, of_track = inside / found.points[:, None], np.minimum(inside / tracks["points"], 1)

    slack_m_s = _SLACK_M_S + _SLACK_SHARE * lengths(expected)
    gate_m_s = _GATE * np.hypot(sigma_m_s, kalman.noise_m_s(found, interval_s)[:, None]) + slack_m_s
    apart = lengths(found.velocity[:, None] - expected) / gate_m_s
    agrees = (apart < 1) & (inside > 0)
    coincides = of_detection * of_track >= _MOSTLY**2  # Parts of each other pair whatever their velocities.
    score = (of_detection + 2 * of_track) / (1 + apart**2)
    track_of, detection_of = _pair(score * (agrees | coincides))

    # A split: a further detection in a track's box, which moves as the track's first one does.
    host = np.full(len(tracks), NO_TRACK)
    paired = np.flatnonzero(detection_of >= 0)
    if not len(paired):
        return Association(track_of[movers.detection], host)
    alike = lengths(found.velocity[:, None] - found.velocity[detection_of[paired]]) < slack_m_s[paired]
    doubtful = found.confidence[:, None] < found.confidence[detection_of[paired]] - 0.2
    part = of_detection[:, paired] * (alike | doubtful)
    track_of = np.where((track_of < 0) & (part.max(1) >= _MOSTLY), paired[part.argmax(1)], track_of)
    owner = track_of[movers.detection]

    # A merge: a track whose points went to another's detection takes back those that are nearer to its box.
    swallowed: Bool = (detection_of < 0) & (tracks["id"] > 0) & (of_track >= _MOSTLY) & agrees
    swallowed &= track_of[:, None] >= 0
    for detection in np.flatnonzero(swallowed.any(1)):
        sharing = np.union1d(np.flatnonzero(swallowed[detection]), track_of[detection])
        rows = np.flatnonzero(movers.detection == detection)
        owner[rows] = sharing[boxes.nearest(outline[sharing], movers.place_m[rows], np.inf)]
        host[sharing[1:]] = sharing[0]
    return Association(owner, host)


def _pair(score: Array) -> tuple[Array, Array]:
    """Return each detection's track and each track's detection, or -1, from (D, K) scores of which 0 forbids."""
    track_of, detection_of = np.full(score.shape[0], NO_TRACK), np.full(score.shape[1], -1)
    pairs = np.argwhere(score)
    for detection, track in pairs[np.argsort(-score[tuple(pairs.T)], kind="stable")].tolist():
        if track_of[detection] < 0 and detection_of[track] < 0:
            track_of[detection], detection_of[track] = track, detection
    return track_of, detection_of
