"""The probability that a track is a real mover, and the only track on it.

A small network reads the means of the track's recent sightings. It is monotonic in every input that has a sign below,
so better evidence never lowers the probability, however unlike the simulator a scene is. `benchmarks/existence.py`
fits it on simulated drives, and checks its calibration on others.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors.numpy import load_file

from uniflow_core.common.arrays import Array, Arrays, Float64
from uniflow_core.preprocess.prepared import PreparedSweep
from uniflow_core.tracking import boxes
from uniflow_core.tracking.detections import Detections, Movers
from uniflow_core.tracking.free_space import FreeSpace, Rays
from uniflow_core.tracking.tracks import Tracks, lengths

WEIGHTS_FILE = Path(__file__).with_suffix(".safetensors")
WEIGHTS = load_file(WEIGHTS_FILE)

_MEMORY = 12  # Sightings. A sighting's weight in the means has fallen to a third after so many more.
_PROVING_M = 3.0  # Nothing that stands seems to go further than this, so more travel proves no more.
_LINE_M = (1.0, 0.3, 0.6)  # No mover is longer than the first, and yet narrower and flatter than the others.

INPUTS = {
    "sightings": 0,
    "travel": 1,
    "shortfall": -1,
    "missed": -1,
    "confidence": 1,
    "speed": 0,
    "surprise": -1,
    "beside_larger": -1,
    "has_rays": 0,
    "points": 0,
    "range": 0,
    "top": 0,
    "keeps_pace": -1,
    "still_around": -1,
    "entered": 1,
    "entered_points": 1,
    "left": 1,
    "left_points": 1,
    "refuted": -1,
    "on_surface": -1,
    "width": 0,
    "height": 0,
}
"""Whether each speaks for a mover, or against one. From `confidence` on, they are means over sightings."""
FROM_RAYS = slice(list(INPUTS).index("has_rays"), None)
"""Without range images these are 0, as the sensor or the model is then unlike those that the weights were fitted on."""
_KEEPS_PACE = list(INPUTS).index("keeps_pace") - list(INPUTS).index("confidence")


class Sighting(NamedTuple):
    """What one sweep shows of K tracks."""

    sweep: PreparedSweep
    movers: Movers
    owner: Array
    """Each mover's track."""
    found: Detections
    still_points: Array
    """How many still points lie in each track's box, or against it."""
    surprise: Float64
    """How far each measured velocity is from the predicted one, over the speed."""


def observe(tracks: Tracks, seen: Sighting, free_space: FreeSpace) -> None:
    """Take one sighting of each track."""
    tracks["sightings"] += 1
    share = 1 / np.minimum(tracks["sightings"], _MEMORY)
    tracks["cues"] += share[:, None] * (_cues(tracks, seen, free_space) - tracks["cues"])
    if seen.sweep.is_planar:  # That model's confidence is the chance to move already, and it joins an object's parts.
        odds = np.exp(tracks["cues"][:, 0]) * np.sqrt(np.minimum(tracks["sightings"], _MEMORY))  # They overlap in time.
        moves, is_alone = odds / (1 + odds), 1.0
    else:
        moves, is_alone = probabilities(inputs(tracks), WEIGHTS).T
        is_alone = is_alone * (1 - _grazing(tracks))
    tracks["moves"] = moves
    tracks["existence"] = moves * is_alone
    tracks["best_existence"] = np.maximum(tracks["best_existence"], tracks["existence"])


def probabilities(inputs: Float64, weights: Arrays) -> Float64:
    """Return (K, 2): that each track's points move, and that if they do, no other track has more of their object."""
    hidden = np.tanh(inputs @ weights["read"] + weights["read_bias"])
    logits = inputs @ weights["linear"] + weights["linear_bias"] + hidden @ weights["judge"]
    return np.asarray(1 / (1 + np.exp(-logits)))


def inputs(tracks: Tracks) -> Float64:
    """Return the `INPUTS` of tracks that have been seen."""
    travelled_m = tracks["travel_m"]
    shortfall = np.maximum(1 - (travelled_m + 0.1) / (tracks["claimed_m"] + 0.1), 0) * (travelled_m < _PROVING_M)
    missed = (tracks["age_s"] - tracks["seen_s"]) / np.maximum(tracks["age_s"], 1e-3)
    sightings = np.log(np.minimum(tracks["sightings"], _MEMORY))
    return np.column_stack([sightings, np.minimum(travelled_m, _PROVING_M), shortfall, missed, tracks["cues"]])


def keeps_pace(tracks: Tracks) -> Float64:
    """Return from 0 to 1 how closely each track has moved with the sensor. Without range images, it is 0."""
    return tracks["cues"][:, _KEEPS_PACE]


def _grazing(tracks: Tracks) -> Float64:
    """Return how surely each track is only the line along which one beam grazes a rail. No ray can refute that."""
    length_m, width_m, top_m = tracks["size_m"].T
    is_line = (length_m > _LINE_M[0]) & (width_m < _LINE_M[1]) & (top_m - tracks["bottom_m"] < _LINE_M[2])
    return np.asarray(is_line * keeps_pace(tracks))


def _cues(tracks: Tracks, seen: Sighting, free_space: FreeSpace) -> Float64:
    found = seen.found
    confidence = found.confidence.clip(0.02, 0.98)
    speed_m_s = lengths(found.velocity) + 0.2
    cues = np.zeros_like(tracks["cues"])
    columns = [
        np.log(confidence / (1 - confidence)),
        np.log(speed_m_s),
        np.minimum(seen.surprise, 1),
        boxes.beside_larger(boxes.whole_outlines(tracks, 0.0), found.centroid_m.copy(), found.points),
    ]
    if seen.sweep.images:
        rays = free_space.test(seen.sweep, seen.sweep.xyz.take(seen.movers.rows, 0), found.velocity[seen.owner])
        share = Rays._make(np.bincount(seen.owner, each, len(tracks)) / found.points for each in rays)
        columns += [
            np.ones(len(tracks)),
            np.log(found.points),
            np.log(lengths(found.centroid_m) + 5),
            np.minimum(tracks["size_m"][:, 2], 4),
            np.exp(-lengths(found.velocity - free_space.sensor_velocity(seen.sweep)) / (0.3 * speed_m_s)),
            seen.still_points / (seen.still_points + found.points),
            share.entered,
            np.log1p(share.entered * found.points),
            share.left,
            np.log1p(share.left * found.points),
            share.refuted,
            share.on_surface,
            np.log(np.minimum(tracks["size_m"][:, 1], 3)),
            np.log(np.clip(tracks["size_m"][:, 2] - tracks["bottom_m"], 0.1, 2)),
        ]
    cues[:, : len(columns)] = np.column_stack(columns)
    return cues
