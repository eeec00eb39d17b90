"""The robot's own posts and load, which move through the world as any mover does."""

from collections.abc import Sequence

import numpy as np

from uniflow_core.common.arrays import Array, Bool
from uniflow_core.common.jit import serial
from uniflow_core.preprocess.scan_image import Outline, length

_BODY_M = 1.0  # From a scanner. What keeps its place further off is rather a vehicle that keeps pace.
_RIGID_M = 0.03  # A part of the robot keeps its place in the scanner's frame this well,
_MOSTLY = 0.8  # with this share of its segment's returns, over the earlier scans. The rest are dropouts.


def is_carried(outline: Outline, rows: Array, earlier: Sequence[Outline]) -> Bool:
    """Mark those of some rows that have always been where they are, as their scanner sees them."""
    raw_m = outline.raw_m[rows]
    if not (abs(raw_m) < _BODY_M).any():
        return np.zeros(len(rows), np.bool_)
    matches = sum(_is_matched(raw_m, each.raw_m) for each in earlier) / len(earlier)
    segments = outline.segments[rows]
    return np.asarray(np.bincount(segments, matches) >= _MOSTLY * np.bincount(segments))[segments]


@serial
def _is_matched(places_m: Array, others_m: Array) -> Bool:
    is_matched = np.zeros(len(places_m), np.bool_)
    for other_m in others_m:
        for i in range(len(places_m) if length(other_m) < _BODY_M else 0):
            is_matched[i] |= length(places_m[i] - other_m) < _RIGID_M
    return is_matched
