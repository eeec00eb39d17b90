"""Which tracks are listed as objects, and which end."""

from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Bool
from uniflow_core.common.jit import serial
from uniflow_core.tracking import body, classes, existence
from uniflow_core.tracking.tracks import POSITION, VELOCITY, Track, Tracks, xy_of

SURE = 0.95
"""Every phantom soon stops or vanishes, and few real movers do. So a track is listed while it stands or is hidden only
if its existence has once reached this."""
HIDDEN_S = 3.5  # A track that has an id outlasts a walk behind a kiosk or a bus,
CANDIDATE_S = 0.25  # and any other a sweep or two in which the model misses it.

_KEPT = 2 / 3  # A track stays listed down to this share of the odds that listed it, so that it does not flicker.
_NEAR_M = 25.0  # Something small that is further off can wait for better odds.
_WALKS_M_S = 1.0  # So can what is slower than this, or a vehicle that is slower than a runner,
_PROVING_M = 2.5  # until it has travelled this far.
_FAR_M = 8.0  # Going on lowers the bar further, to a probability of 0.65 after this way.
_WAITS_S = 120.0  # A stopped track outlasts a red light,
_TRAVELLED_M = 0.45  # if it has come a step's length. Otherwise it may have been nothing,
_UNTRAVELLED_WAITS_S = 0.5  # and waits only this long.


class Rules(NamedTuple):
    """What depends on the kind of sensor."""

    odds: float
    """A track gets an id when it is so much likelier to exist than not."""
    coasting: float
    """From this existence on, it stays listed while it is hidden."""
    doubtful_hidden_s: float
    """How long it lasts unseen, if it has never been `SURE`."""


FOR_CLOUDS = Rules(odds=6.0, coasting=SURE, doubtful_hidden_s=HIDDEN_S)
FOR_SCANS = Rules(odds=1.0, coasting=0.8, doubtful_hidden_s=1.0)
"""One planar sighting sums up a second of scans, and in one plane anything hides a walker. So phantoms get ids too, and
must not drift on until they take over a real mover."""


@serial
def review(
    tracks: Tracks, rules: Rules, moving_speed_m_s: float, lists_candidates: bool, last_id: int
) -> tuple[Bool, Bool, int]:
    """Give ids to the tracks that have earned one. Return which tracks are listed, which go on, and the last id."""
    listed, goes_on = np.empty(len(tracks), np.bool_), np.empty(len(tracks), np.bool_)
    for k, track in enumerate(tracks):
        is_wanted = lists_candidates and track["existence"] >= 0.5 and track["waited_s"] == 0
        is_fast_enough = track["top_speed_m_s"] >= moving_speed_m_s
        is_proved = is_fast_enough and (is_wanted or _is_worth_listing(track, rules.odds))
        if track["id"] == 0 and is_proved and not _may_be_body(track):
            track["id"] = last_id = last_id % (2**32 - 1) + 1
        goes_on[k] = _goes_on(track, rules)
        listed[k] = goes_on[k] and is_fast_enough and (is_listed(track, rules) or (is_wanted and track["id"] > 0))
    return listed, goes_on, last_id


@serial
def is_listed(track: Track, rules: Rules) -> bool:
    """A hidden track is listed for no longer than it was seen. It keeps its id for longer."""
    if track["id"] == 0:
        return False
    is_fresh = track["unseen_s"] <= track["seen_s"] + CANDIDATE_S / 2
    if is_fresh and track["best_existence"] >= SURE and track["existence"] >= 0.5:
        return True
    has_vanished = 0 < track["unseen_s"] == track["waited_s"]  # While it moved.
    if is_fresh and has_vanished and track["existence"] >= rules.coasting:
        return True
    return bool(track["waited_s"] == 0 and _is_worth_listing(track, _KEPT * rules.odds))


@serial
def _is_worth_listing(track: Track, odds: float) -> bool:
    """Compare a track's odds with those that a near, brisk newcomer needs."""
    speed_m_s = abs(xy_of(track["state"][VELOCITY]))
    if classes.is_vehicle(track):
        threat = min(speed_m_s / classes.RUNS_M_S, 1)
    else:
        threat = min(speed_m_s / _WALKS_M_S, 1) * _NEAR_M / max(abs(xy_of(track["centre_m"])), _NEAR_M)
    way_m = min(track["travel_m"], track["claimed_m"])  # A centroid also shifts when the view changes.
    urgency = max(threat**2, min(way_m, _FAR_M) / _PROVING_M)
    return bool(track["existence"] * urgency >= (1 - track["existence"]) * odds)


@serial
def _may_be_body(track: Track) -> bool:
    """Say whether a newcomer rides along beside the sensor, for as long as it takes to recognise the robot's body."""
    is_near = abs(xy_of(track["state"][POSITION])) < body.REACH_M
    return bool(is_near and existence.keeps_pace(track) > 0.5 and track["age_s"] < body.PROOF_S)


@serial
def _goes_on(track: Track, rules: Rules) -> bool:
    hidden_s = HIDDEN_S if track["best_existence"] >= SURE else rules.doubtful_hidden_s
    waits_s = _WAITS_S if track["travel_m"] >= _TRAVELLED_M else _UNTRAVELLED_WAITS_S
    return bool(track["unseen_s"] <= (hidden_s if track["id"] else CANDIDATE_S) and track["waited_s"] <= waits_s)
