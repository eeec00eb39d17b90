"""The objects that were tracked in an earlier sweep, which are poor landmarks."""

from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Array, Bool, Float32, Float64
from uniflow_core.common.jit import serial
from uniflow_core.common.types import OBJECT
from uniflow_core.ops.se3 import invert, transform
from uniflow_core.preprocess.prepared import PreparedSweep

MOVER_WEIGHT = 0.02
"""Of a probe on one. Not 0: should a wrong pose set the whole world moving, that must still be able to correct it."""

_MARGIN_M = 0.4  # Around a box, for the errors of its size and of its predicted place.


class KnownMovers(NamedTuple):
    """Records of `OBJECT` in the level frame of the sweep in which they were last tracked."""

    objects: Array
    stamp_ns: int
    odom_from_level: Float64

    def contain(self, sweep: PreparedSweep, xyz: Float32) -> Bool:
        """Mark those of a later sweep's (N, 3) points that lie where one of the objects is expected."""
        places = transform(invert(self.odom_from_level) @ sweep.odom_from_level, xyz)
        return _in_boxes(places, self.objects, (sweep.stamp_ns - self.stamp_ns) / 1e9)


NO_MOVERS = KnownMovers(np.zeros(0, OBJECT), 0, np.eye(4))


@serial
def _in_boxes(xyz: Float32, objects: Array, elapsed_s: float) -> Bool:
    is_inside = np.zeros(len(xyz), np.bool_)
    for box in objects:
        x, y = box["x"] + elapsed_s * box["vx"], box["y"] + elapsed_s * box["vy"]
        cosine = box["qw"] ** 2 - box["qz"] ** 2
        sine = 2 * box["qw"] * box["qz"]
        half_length_m = box["length"] / 2
        half_width_m = box["width"] / 2
        top_m = box["z"] + box["height"] / 2
        for i in range(len(xyz)):
            dx, dy = xyz[i, 0] - x, xyz[i, 1] - y
            beside_m = max(abs(cosine * dx + sine * dy) - half_length_m, abs(cosine * dy - sine * dx) - half_width_m)
            is_inside[i] |= max(beside_m, xyz[i, 2] - top_m) < _MARGIN_M
    return is_inside
