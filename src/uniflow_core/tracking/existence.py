"""The probability that a track is a real mover, and the only track on it.

It is a logistic regression on the means of the track's recent sightings. `benchmarks/existence.py` fits the weights on
simulated drives, and checks the calibration on others.
"""

from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Array, Float64
from uniflow_core.tracking.detections import Detections
from uniflow_core.tracking.tracks import POSITION, Tracks, lengths

_MEMORY = 12  # Sightings. A sighting's weight in the means has fallen to a third after so many more.
_PROVING_M = 2.0  # Nothing that stands seems to go further than this, so more travel proves no more.

WEIGHTS = np.array(
    [
        -0.67,
        1.3,
        -0.09,
        -1.03,
        -1.39,
        0.72,
        -0.38,
        1.76,
        0.53,
        0.46,
        -0.81,
        0.45,
        -0.5,
        -0.7,
        0.22,
        -0.04,
        -1.24,
        -0.35,
        -0.1,
        -0.39,
        0.11,
        -0.02,
        -0.35,
    ]
)
"""For a model with range images."""
WEIGHTS_WITHOUT_RAYS = np.array(
    [
        0.29,
        0.52,
        -0.04,
        -0.98,
        -1.34,
        1.09,
        -0.44,
        1.87,
        0.0,
        0.0,
        0.0,
        0.0,
        0.0,
        0.0,
        0.08,
        0.05,
        -1.23,
        0.0,
        0.0,
        0.0,
        0.0,
        0.0,
        0.0,
    ]
)
"""For any other. They leave out free space, and whatever depends on the sensor's density."""


class Sightings(NamedTuple):
    """What is known of K tracks in one sweep, besides their `Detections`."""

    entered: Float64
    """The share of the points that lie in space which was free."""
    on_surface: Float64
    """The share that lie where a surface has been all along."""
    still_points: Array
    """How many still points lie in the track's box, or against it."""
    surprise: Float64
    """How far the measured velocity is from the predicted one, over the speed."""


def observe(tracks: Tracks, found: Detections, seen: Sightings, has_rays: bool) -> None:
    """Take one sighting of each track."""
    confidence = found.confidence.clip(0.02, 0.98)
    cues = [
        np.log(confidence / (1 - confidence)),
        np.log(lengths(found.velocity) + 0.2),
        np.minimum(seen.surprise, 1),
        np.log(found.points),
        np.log(lengths(found.centroid_m) + 5) - 3,
        seen.entered,
        np.log1p(seen.entered * found.points),
        seen.on_surface,
        seen.still_points / (seen.still_points + found.points),
    ]
    tracks["sightings"] += 1
    share = 1 / np.minimum(tracks["sightings"], _MEMORY)
    tracks["cues"] += share[:, None] * (np.column_stack(cues) - tracks["cues"])
    log_odds = features(tracks) @ (WEIGHTS if has_rays else WEIGHTS_WITHOUT_RAYS)
    tracks["existence"] = 1 / (1 + np.exp(-log_odds))


def features(tracks: Tracks) -> Float64:
    """Return the regression's inputs. The cues come twice, as their mean counts for more the more sightings it has."""
    maturity = np.log(np.minimum(tracks["sightings"], _MEMORY))
    travelled_m = travel_m(tracks)
    claimed_m = tracks["claimed_m"]
    return np.column_stack(
        [
            np.ones(len(tracks)),
            maturity,
            np.minimum(travelled_m, _PROVING_M),
            np.maximum(1 - (travelled_m + 0.1) / (claimed_m + 0.1), 0) * (travelled_m < _PROVING_M),
            1 - tracks["seen_s"] / tracks["age_s"].clip(1e-3) * (tracks["age_s"] > 0) - (tracks["age_s"] == 0),
            tracks["cues"],
            tracks["cues"] * maturity[:, None],
        ]
    )


def travel_m(tracks: Tracks) -> Float64:
    """Return the furthest that each track has been from where it started."""
    return np.maximum(tracks["travel_m"], lengths(tracks["state"][:, POSITION] - tracks["origin_m"]))
