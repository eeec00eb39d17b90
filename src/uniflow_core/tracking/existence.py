"""The probability that a track is a real mover, and the only track on it.

A small network reads the means of the track's recent sightings. It is monotonic in every input that has a sign below,
so better evidence never lowers the probability, however unlike the simulator a scene is. `benchmarks/existence.py`
fits it on simulated drives, and checks its calibration on others.
"""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors.numpy import load_file

from uniflow_core.common.arrays import Array, Arrays, Float64
from uniflow_core.common.jit import serial
from uniflow_core.preprocess.prepared import PreparedSweep
from uniflow_core.tracking import boxes
from uniflow_core.tracking.detections import Detections, Movers
from uniflow_core.tracking.free_space import FreeSpace, Rays
from uniflow_core.tracking.tracks import CUES, Track, Tracks, xy_of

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
_FIRST_CUE = list(INPUTS).index("confidence")
_CONFIDENCE, _SURPRISE, _FIRST_RAY_CUE, _KEEPS_PACE = (
    list(INPUTS).index(name) - _FIRST_CUE for name in ("confidence", "surprise", "has_rays", "keeps_pace")
)


class Sighting(NamedTuple):
    """What one sweep shows of K tracks. Those without moving points are not seen."""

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
    """Take one sighting of each track that has points."""
    sweep, movers, owner, found, still_points, surprise = seen
    _add_cues(tracks, found, surprise)
    if sweep.images:
        rays = free_space.test(sweep, sweep.xyz.take(movers.rows, 0), found.velocity.take(owner, 0))
        _add_ray_cues(tracks, found, still_points, owner, rays, complex(*free_space.sensor_velocity(sweep)))
    if sweep.is_planar:  # That model's confidence is the chance to move already, and it joins an object's parts.
        # Its sightings overlap in time, and add to each other only as far as their velocities agree.
        agreeing = (np.minimum(tracks["sightings"], _MEMORY) - 1) * (1 - tracks["cues"][:, _SURPRISE]) ** 4
        odds = np.exp(tracks["cues"][:, _CONFIDENCE]) * np.sqrt(1 + agreeing)
        chances = np.column_stack([odds / (1 + odds), np.ones(len(tracks))])
    else:
        chances = probabilities(inputs(tracks), WEIGHTS)
    _believe(tracks, found, chances)


def probabilities(inputs: Float64, weights: Arrays) -> Float64:
    """Return (K, 2): that each track's points move, and that if they do, no other track has more of their object."""
    hidden = np.tanh(inputs @ weights["read"] + weights["read_bias"])
    logits = inputs @ weights["linear"] + weights["linear_bias"] + hidden @ weights["judge"]
    return np.asarray(1 / (1 + np.exp(-logits)))


@serial
def inputs(tracks: Tracks) -> Float64:
    """Return the `INPUTS` of tracks that have been seen."""
    table = np.empty((len(tracks), _FIRST_CUE + CUES))
    for k, track in enumerate(tracks):
        travelled_m = track["travel_m"]
        shortfall = max(1 - (travelled_m + 0.1) / (track["claimed_m"] + 0.1), 0.0) * (travelled_m < _PROVING_M)
        missed = (track["age_s"] - track["seen_s"]) / max(track["age_s"], 1e-3)
        sightings = math.log(min(track["sightings"], _MEMORY))
        for column, value in enumerate((sightings, min(travelled_m, _PROVING_M), shortfall, missed)):
            table[k, column] = value
        for cue in range(CUES):
            table[k, _FIRST_CUE + cue] = track["cues"][cue]
    return table


@serial
def keeps_pace(track: Track) -> float:
    """Return from 0 to 1 how closely a track has moved with the sensor. Without range images, it is 0."""
    return float(track["cues"][_KEEPS_PACE])


@serial
def _believe(tracks: Tracks, found: Detections, chances: Float64) -> None:
    """Give the tracks that were seen their `probabilities`."""
    for k, track in enumerate(tracks):
        if found.points[k]:
            # No ray can refute the line along which one beam grazes a rail.
            size_m = track["size_m"]
            is_line = size_m[0] > _LINE_M[0] and size_m[1] < _LINE_M[1] and size_m[2] - track["bottom_m"] < _LINE_M[2]
            track["moves"] = chances[k, 0]
            track["existence"] = chances[k, 0] * chances[k, 1] * (1 - is_line * keeps_pace(track))
            track["best_existence"] = max(track["best_existence"], track["existence"])


@serial
def _add_cues(tracks: Tracks, found: Detections, surprise: Float64) -> None:
    """Count a sighting, and take the `INPUTS` from "confidence" to "beside_larger" into the means."""
    beside = boxes.beside_larger(boxes.whole_outlines(tracks, np.zeros(len(tracks))), found.centroid_m, found.points)
    for k, track in enumerate(tracks):
        if found.points[k]:
            track["sightings"] += 1
            confidence = min(max(found.confidence[k], 0.02), 0.98)
            speed_m_s = abs(xy_of(found.velocity[k])) + 0.2
            cues = (math.log(confidence / (1 - confidence)), math.log(speed_m_s), min(surprise[k], 1.0), beside[k])
            for cue, value in enumerate(cues):
                _average(track, cue, value)


@serial
def _add_ray_cues(
    tracks: Tracks, found: Detections, still_points: Array, owner: Array, rays: Rays, sensor_velocity: complex
) -> None:
    """Take the `INPUTS` that are `FROM_RAYS` into the means."""
    sums = np.zeros((len(tracks), len(rays)))
    for column in range(len(rays)):
        for i, value in enumerate(rays[column]):
            sums[owner[i], column] += value
    for k, track in enumerate(tracks):
        points, velocity, size_m = found.points[k], xy_of(found.velocity[k]), track["size_m"]
        if not points:
            continue
        entered, left, refuted, on_surface = sums[k]
        cues = (
            1.0,
            math.log(points),
            math.log(abs(xy_of(found.centroid_m[k])) + 5),
            min(size_m[2], 4.0),
            math.exp(-abs(velocity - sensor_velocity) / (0.3 * (abs(velocity) + 0.2))),
            still_points[k] / (still_points[k] + points),
            entered / points,
            math.log1p(entered),
            left / points,
            math.log1p(left),
            refuted / points,
            on_surface / points,
            math.log(min(size_m[1], 3.0)),
            math.log(min(max(size_m[2] - track["bottom_m"], 0.1), 2.0)),
        )
        for cue, value in enumerate(cues):
            _average(track, _FIRST_RAY_CUE + cue, value)


@serial
def _average(track: Track, cue: int, value: float) -> None:
    track["cues"][cue] += (value - track["cues"][cue]) / min(track["sightings"], _MEMORY)
