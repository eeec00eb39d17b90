"""Tracked objects in another frame."""

import numpy as np

from uniflow_core.common.arrays import Array, Float64
from uniflow_core.ops.se3 import quaternion_of

CENTRE, ORIENTATION, SIZE = ["x", "y", "z"], ["qx", "qy", "qz", "qw"], ["length", "width", "height"]
VELOCITY = ["vx", "vy", "vz"]
_CENTRE, _ORIENTATION, _VELOCITY = slice(0, 3), slice(3, 7), slice(10, 13)  # Among the floats that begin a record.


def vectors(objects: Array, names: list[str]) -> Float64:
    """Return some of the objects' fields as a (K, len(names)) array."""
    return np.stack([objects[name] for name in names], -1, dtype=np.float64)


def moved(objects: Array, pose: Float64) -> Array:
    """Apply a pose to records of `OBJECT`. The yaw rate is about the box's own z, and stays."""
    (x, y, z, w), turn, result = quaternion_of(pose).tolist(), pose[:3, :3].T, objects.copy()
    floats = np.ndarray((len(result), _VELOCITY.stop), np.float32, result, strides=(result.itemsize, 4))
    floats[:, _CENTRE] = floats[:, _CENTRE] @ turn + pose[:3, 3]
    floats[:, _ORIENTATION] = floats[:, _ORIENTATION] @ ((w, z, -y, -x), (-z, w, x, -y), (y, -x, w, -z), (x, y, z, w))
    floats[:, _VELOCITY] = floats[:, _VELOCITY] @ turn
    return result
