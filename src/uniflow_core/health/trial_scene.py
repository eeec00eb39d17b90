"""A made-up street, seen by a 64-beam LiDAR, on which two devices can be compared and timed."""

from collections.abc import Sequence

import numpy as np

from uniflow_core.common.arrays import Float32
from uniflow_core.preprocess.prepared import InputSpec, LevelCloud, Window, prepare_sweep

Box = tuple[float, float, tuple[float, float, float], float]
"""The middle's x and y, the size, and the speed along x."""

_INTERVAL_NS = 100_000_000
_HEIGHT_M, _REACH_M, _NOISE_M = 1.8, 80, 0.01
_BEAMS, _COLUMNS = 64, 1024
_CAR_M, _PERSON_M = (4.4, 1.8, 1.5), (0.5, 0.5, 1.75)
STREET: Sequence[Box] = (
    *((x, y, (16, 8, 7), 0) for x in (-42, -21, 0, 21, 42) for y in (-18, 17)),
    *((x, y, _CAR_M, 0) for x, y in ((-14, 8), (3, 8), (19, 8), (-6, -9), (24, -9))),
    *((x, y, _CAR_M, speed) for x, y, speed in ((8, 3.5, -9), (-9, 3.5, -6), (13, -3.5, 12), (-7, -3.5, 4))),
    *((x, y, _PERSON_M, speed) for x, y, speed in ((4, -7, 1.4), (-3, 6.5, -1.2))),
)


def trial_window(spec: InputSpec) -> Window:
    """Return as many sweeps as a model reads, prepared as it wants them."""
    rng = np.random.default_rng(0)
    ages = range(spec.history + 1)
    clouds = (LevelCloud.of(scan(STREET, -age * _INTERVAL_NS / 1e9, rng), -age * _INTERVAL_NS) for age in ages)
    return [prepare_sweep(cloud, np.eye(4), spec) for cloud in clouds]


def scan(boxes: Sequence[Box], time_s: float, rng: np.random.Generator, bearings: int = _COLUMNS) -> Float32:
    """Cast rays at the road and the boxes. All are upright, so a column of rays enters and leaves one together."""
    bearing = (np.arange(bearings) + rng.random()) * 2 * np.pi / bearings
    slope = np.linspace(-0.4, 0.1, _BEAMS)
    heading = np.stack([np.cos(bearing), np.sin(bearing)], 1)
    range_m = np.tile(np.where(slope < 0, -_HEIGHT_M / slope, np.inf), (bearings, 1))
    for x, y, size_m, speed_m_s in boxes:
        middle_m = np.array([x + speed_m_s * time_s, y])
        half_m = np.array(size_m[:2]) / 2
        sides_m = np.stack([middle_m - half_m, middle_m + half_m])[:, None] / heading
        enters_m, leaves_m = sides_m.min(0).max(1), sides_m.max(0).min(1)
        columns = np.flatnonzero((enters_m > 0) & (enters_m < leaves_m))
        enters_m = enters_m[columns, None]
        leaves_m = leaves_m[columns, None]
        top_m = size_m[2] - _HEIGHT_M
        hit_m = np.where(slope * enters_m <= top_m, enters_m, top_m / slope)  # On a side, or else on the roof.
        is_hit = (enters_m <= hit_m) & (hit_m <= leaves_m) & (hit_m < range_m[columns])
        range_m[columns] = np.where(is_hit, hit_m, range_m[columns])
    columns, beams = np.nonzero(range_m < _REACH_M)
    found_m = range_m[columns, beams] + rng.normal(0, _NOISE_M, len(beams))
    return (np.column_stack([heading[columns], slope[beams]]) * found_m[:, None]).astype(np.float32)
