"""What kind of thing an object is, from its size and its speed."""

import numpy as np

from uniflow_core.common.arrays import Array, Float64, UInt8
from uniflow_core.common.types import PointClass

TYPICAL_SIZE_M: Float64 = np.array(
    [(0.2, 0.2, 0.2), (4.4, 1.8, 1.5), (7.0, 2.4, 2.9), (0.5, 0.5, 1.7), (1.8, 0.7, 1.7)]
)
"""Length, width and height, by `PointClass`."""

_AIRBORNE_M = 3.0  # Even behind a van, a lorry shows something lower than this.
_KNEE_HIGH_M = 0.85  # A child who walks alone is taller, and a dog is not.
_RUNS_M_S = 3.5  # Hardly anyone on foot is faster, and hardly any rider is always slower.
_WALKER_LENGTH_M = 1.5  # A stride, or a person with a pram.
_RIDER_M = (2.6, 1.2)  # The length and width of a large motorcycle.
_CAR_M = (6.5, 2.75)  # The length and height of a large van.


def classify(size_m: Array, top_speed_m_s: Array, bottom_m: Array | float = 0.0) -> UInt8:
    """Return the `PointClass` of K objects.

    `size_m` is (K, 3): the length and width that were seen, and the top's height above the ground. That is NaN for a
    planar scanner. `bottom_m` is the height of the lowest point.
    """
    length_m, width_m, top_m = size_m.T
    is_small = (length_m < _RIDER_M[0]) & (width_m < _RIDER_M[1])
    is_slow = top_speed_m_s < _RUNS_M_S
    rules = {
        PointClass.BACKGROUND: is_small & ((bottom_m > _AIRBORNE_M) | (top_m < _KNEE_HIGH_M)),
        PointClass.PEDESTRIAN: is_small & is_slow & (length_m < _WALKER_LENGTH_M),
        PointClass.VRU: is_small,
        PointClass.OTHER_VEHICLE: (length_m > _CAR_M[0]) | (top_m > _CAR_M[1]),
    }
    return np.select(list(rules.values()), [each.value for each in rules], PointClass.CAR.value).astype(np.uint8)
