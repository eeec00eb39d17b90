"""Tracked objects in another frame."""

import numpy as np

from uniflow_core.common.arrays import Array, Float64
from uniflow_core.ops.se3 import quaternion_of

CENTRE, ORIENTATION, SIZE = ["x", "y", "z"], ["qx", "qy", "qz", "qw"], ["length", "width", "height"]
VELOCITY = ["vx", "vy", "vz"]


def vectors(objects: Array, names: list[str]) -> Float64:
    """Return some of the objects' fields as a (K, len(names)) array."""
    return np.stack([objects[name] for name in names], -1, dtype=np.float64)


def moved(objects: Array, pose: Float64) -> Array:
    """Apply a pose to records of `OBJECT`. The yaw rate is about the box's own z, and stays."""
    (x, y, z, w), turn, result = quaternion_of(pose), pose[:3, :3].T, objects.copy()
    product = np.array([[w, z, -y, -x], [-z, w, x, -y], [y, -x, w, -z], [x, y, z, w]])
    for names, matrix, shift in ((CENTRE, turn, pose[:3, 3]), (VELOCITY, turn, 0), (ORIENTATION, product, 0)):
        for name, values in zip(names, (vectors(objects, names) @ matrix + shift).T, strict=True):
            result[name] = values
    return result
