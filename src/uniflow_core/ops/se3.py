"""Rigid poses as float64 4 x 4 matrices, named `target_from_source`.

A sweep needs dozens of these operations, and on so few numbers Python's own are several times faster than NumPy's.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from uniflow_core.common.arrays import Array, Float32, Float64
from uniflow_core.common.jit import serial, unsigned

_SMALL_ANGLE = 1e-4  # Radians. Below this the formulas' factors are constant, and would divide by zero.


def make_pose(translation_m: ArrayLike, quaternion_xyzw: ArrayLike) -> Float64:
    """Build a pose from a translation and a quaternion in ROS order."""
    quaternion = np.asarray(quaternion_xyzw, float).tolist()
    length = math.hypot(*quaternion)
    if not length > 0:
        raise ValueError("the quaternion has no length")
    x, y, z, w = (each / length for each in quaternion)
    pose = np.eye(4)
    pose[:3, :3] = (
        (x * x - y * y - z * z + w * w, 2 * (x * y - z * w), 2 * (x * z + y * w)),
        (2 * (x * y + z * w), y * y - x * x - z * z + w * w, 2 * (y * z - x * w)),
        (2 * (x * z - y * w), 2 * (y * z + x * w), z * z - x * x - y * y + w * w),
    )
    pose[:3, 3] = translation_m
    return pose


def quaternion_of(pose: Float64) -> Float64:
    """Return the pose's rotation as x, y, z, w."""
    (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = pose[:3, :3].tolist()
    multiples = (
        (1 + xx - yy - zz, xy + yx, xz + zx, zy - yz),
        (xy + yx, 1 - xx + yy - zz, yz + zy, xz - zx),
        (xz + zx, yz + zy, 1 - xx - yy + zz, yx - xy),
        (zy - yz, xz - zx, yx - xy, 1 + xx + yy + zz),
    )
    largest = multiples[max(range(4), key=lambda k: multiples[k][k])]
    return np.array(largest) / math.hypot(*largest)


def invert(pose: Float64) -> Float64:
    """Return the inverse of a rigid pose."""
    (a, b, c, x), (d, e, f, y), (g, h, i, z), _ = pose.tolist()
    rows = (a, d, g, -(a * x + d * y + g * z)), (b, e, h, -(b * x + e * y + h * z)), (c, f, i, -(c * x + f * y + i * z))
    return _from_rows(*rows)


def rotation_to_z(up: Float64) -> Float64:
    """Return the smallest rotation, as a pose, that turns the unit vector `up` onto z."""
    x, y, z = up
    if z < -1 + 1e-9:  # Exactly upside down: every horizontal axis gives a smallest rotation.
        return np.diag([1.0, -1.0, -1.0, 1.0])
    return make_pose((0, 0, 0), (y, -x, 0.0, 1 + z))


def twist_of(pose: Float64) -> Float64:
    """Return the steady (6,) velocity and turn rate, in the moving frame, that give a pose after one unit of time."""
    x, y, z, w = quaternion_of(pose).tolist()
    sine = max(math.hypot(x, y, z), 1e-12)
    angle = 2 * math.atan2(sine, abs(w))
    turn = [each * math.copysign(angle / sine, w) for each in (x, y, z)]
    angle = max(angle, _SMALL_ANGLE)
    bend = (1 - angle / 2 / math.tan(angle / 2)) / angle**2
    return np.array([*_turned(pose[:3, 3].tolist(), turn, -0.5, bend), *turn])


def pose_of(twist: Float64) -> Float64:
    """Undo `twist_of`."""
    velocity, turn = twist[:3].tolist(), twist[3:].tolist()
    angle = max(math.hypot(*turn), _SMALL_ANGLE)
    a, b = math.sin(angle) / angle, (1 - math.cos(angle)) / angle**2
    (u, v, w), (x, y, z) = turn, _turned(velocity, turn, b, (1 - a) / angle**2)
    first = 1 - b * (v * v + w * w), b * u * v - a * w, b * u * w + a * v, x
    second = b * u * v + a * w, 1 - b * (u * u + w * w), b * v * w - a * u, y
    third = b * u * w - a * v, b * v * w + a * u, 1 - b * (u * u + v * v), z
    return _from_rows(first, second, third)


def _from_rows(first: tuple[float, ...], second: tuple[float, ...], third: tuple[float, ...]) -> Float64:
    return np.array((*first, *second, *third, 0.0, 0.0, 0.0, 1.0)).reshape(4, 4)  # Nested rows take twice as long.


def _turned(vector: Sequence[float], turn: Sequence[float], once: float, twice: float) -> tuple[float, float, float]:
    """Add to a vector multiples of its cross product with a turn, taken once and twice, as Rodrigues' formula does."""
    (x, y, z), (u, v, w) = vector, turn
    a, b, c = v * z - w * y, w * x - u * z, u * y - v * x
    return (
        x + once * a + twice * (v * c - w * b),
        y + once * b + twice * (w * a - u * c),
        z + once * c + twice * (u * b - v * a),
    )


def adjoint(target_from_source: Float64) -> Float64:
    """Return the 6 x 6 matrix that turns a body's twist in one frame into its twist in another."""
    turn, (x, y, z), matrix = target_from_source[:3, :3], target_from_source[:3, 3], np.zeros((6, 6))
    matrix[:3, :3] = matrix[3:, 3:] = turn
    matrix[:3, 3:] = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]]) @ turn
    return matrix


def pose_flow(next_from_this: Float64, xyz: Array) -> Float64:
    """Return the total flow of (N, 3) points that stand still."""
    return xyz @ (next_from_this[:3, :3] - np.eye(3)).T + next_from_this[:3, 3]


@serial
def transform(pose: Float64, xyz: Float32) -> Float32:
    """Apply a pose to (N, 3) points."""
    moved, coordinates, matrix = np.empty(3 * len(xyz), np.float32), xyz.ravel(), pose.copy().ravel()
    for i in range(len(xyz)):  # Over flat arrays, as a known stride lets the loop vectorise.
        x, y, z = coordinates[unsigned(3 * i)], coordinates[unsigned(3 * i + 1)], coordinates[unsigned(3 * i + 2)]
        for axis in range(3):
            at = 4 * axis
            moved[unsigned(3 * i + axis)] = matrix[at] * x + matrix[at + 1] * y + matrix[at + 2] * z + matrix[at + 3]
    return moved.reshape(len(xyz), 3)
