"""Several tracks or detections on one object, which become one track."""

import numpy as np

from uniflow_core.common.arrays import Array, Bool
from uniflow_core.common.jit import serial
from uniflow_core.ops.labels import renumber
from uniflow_core.preprocess.prepared import PreparedSweep
from uniflow_core.tracking import classes, parts
from uniflow_core.tracking.association import NO_TRACK, Association
from uniflow_core.tracking.detections import Movers, summarise
from uniflow_core.tracking.tracks import Tracks

_SEPARATE_S = 1.0  # Two vehicles never overlap, so a track in one is merged within this time.


def merge(
    tracks: Tracks, sweep: PreparedSweep, movers: Movers, associated: Association, elapsed_s: float
) -> tuple[Tracks, Array]:
    """Return the tracks that remain, and each point's group: a track, or from their number on, a new object."""
    owner, host = associated
    labels, group = renumber(np.where(owner == NO_TRACK, len(tracks) + movers.detection, owner))
    whole = parts.join(sweep, movers.place_m, group, summarise(movers, group, len(labels)))
    remains, labels = _merge(tracks, labels, whole, host, elapsed_s)
    return tracks if remains.all() else tracks[remains], labels[group]


@serial
def _merge(tracks: Tracks, labels: Array, whole: Array, host: Array, elapsed_s: float) -> tuple[Bool, Array]:
    """Merge a track into its host once it has seemed a part of that for as long as it was apart.

    Take the groups' ascending labels, and the vehicle that each is a part of. Return the tracks that remain, and the
    groups' new labels.
    """
    count = len(tracks)
    names = _names(tracks, labels, whole)
    is_seen, is_merged = np.zeros(count, np.bool_), np.zeros(count, np.bool_)
    for g, label in enumerate(labels):
        if label < count:
            is_seen[label] = True
            host[label] = host[label] if names[whole[g]] == label else names[whole[g]]
    for k, track in enumerate(tracks):
        if host[k] == NO_TRACK:
            track["apart_s"] += is_seen[k] * elapsed_s
            continue
        track["apart_s"] -= elapsed_s
        if classes.is_vehicle(tracks[host[k]]):
            track["apart_s"] = min(track["apart_s"], _SEPARATE_S)
        is_merged[k] = track["apart_s"] < elapsed_s / 2 or track["id"] == 0

    remains, index, kept = np.empty(count, np.bool_), np.empty(count, np.int64), 0
    for k in range(count):
        remains[k] = not is_merged[k] or is_merged[host[k]]
        index[k] = kept
        kept += remains[k]
    merged = np.empty_like(labels)
    for g, own in enumerate(labels):
        label = own if own < count else names[whole[g]]
        merged[g] = label - count + kept if label >= count else index[label if remains[label] else host[label]]
    return remains, merged


@serial
def _names(tracks: Tracks, labels: Array, whole: Array) -> Array:
    """Return the label that names each vehicle: that of its oldest track with an id, or else the oldest of all."""
    names = np.full(len(labels), NO_TRACK)
    for needs_id in (True, False):
        for g, label in enumerate(labels):
            if names[whole[g]] == NO_TRACK and (not needs_id or (label < len(tracks) and tracks[label]["id"] > 0)):
                names[whole[g]] = label
    return names
