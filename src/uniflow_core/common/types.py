"""What goes into the estimator, and what comes out."""

import math
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from uniflow_core.common.arrays import Array, Float32, Float64, UInt8
from uniflow_core.common.errors import UniflowError

MAX_POINTS = 5_000_000
_UNTURNED = np.eye(3)

_OBJECT_FLOATS = "x y z qx qy qz qw length width height vx vy vz yaw_rate velocity_sigma confidence age_s"
OBJECT = np.dtype(
    [*((name, "<f4") for name in _OBJECT_FLOATS.split()), ("id", "<u4"), ("points", "<u4"), ("class", "u1")], align=True
)
"""A tracked object. docs/reference/node.md explains the fields."""


class State(IntEnum):
    """What is known about a point."""

    NOT_ESTIMATED = 0
    GROUND = 1
    STATIC = 2
    MOVING = 3


class PointClass(IntEnum):
    """What an object is, or what a model with a semantic head takes a point for. VRU is a rider."""

    BACKGROUND = 0
    CAR = 1
    OTHER_VEHICLE = 2
    PEDESTRIAN = 3
    VRU = 4


CLASS_NAMES = {
    PointClass.CAR: "car",
    PointClass.OTHER_VEHICLE: "other_vehicle",
    PointClass.PEDESTRIAN: "pedestrian",
    PointClass.VRU: "rider",
    PointClass.BACKGROUND: "unknown",
}
"""An object's class, wherever it is given as text."""


@dataclass(frozen=True)
class Sweep:
    """One scan of one LiDAR."""

    xyz: Array
    """(N, 3) metres in the sensor's frame. Missing returns may be NaN, infinite or zero."""
    stamp_ns: int
    odom_from_lidar: Float64 | None = None
    """4 x 4: the sensor's pose at the stamp, in a frame that stays put. Without it, see `ego_motion`."""
    base_from_lidar: Float64 | None = None
    """4 x 4: the mount, in a frame whose z is up. Without it, up is odom's z, or else found from the cloud."""
    point_time_s: Array | None = None
    """(N,) seconds after the stamp, for deskewing."""

    def __post_init__(self) -> None:
        shape = np.shape(self.xyz)
        if len(shape) != 2 or shape[1] != 3:
            raise UniflowError(f"xyz has shape {shape}: give an (N, 3) array")
        check_size(shape[0])
        if not isinstance(self.stamp_ns, int | np.integer):
            raise UniflowError(f"stamp_ns is {self.stamp_ns!r}: give whole nanoseconds, as an integer")
        if self.point_time_s is not None and np.shape(self.point_time_s) != shape[:1]:
            raise UniflowError(f"point_time_s has shape {np.shape(self.point_time_s)}: give one time per point")
        for name in ("odom_from_lidar", "base_from_lidar"):
            if (pose := getattr(self, name)) is not None:
                object.__setattr__(self, name, _rigid(name, pose))


@dataclass(frozen=True)
class SweepSource:
    """A sweep, and the way to ask for more about it. One that came as a message also has TF to answer from."""

    sweep: Sweep
    primary_from_lidar: Float64 | None = None
    """Its mount on the step's first LiDAR, if its own poses do not give that."""

    def point_times(self) -> Array | None:
        """Return each point's seconds after the stamp, if it has them."""
        return self.sweep.point_time_s

    def odom_from_lidar_after(self, seconds: float) -> Float64 | None:
        """Return the measured pose at some time after the stamp, if that is known."""
        return None


@dataclass(frozen=True)
class Flow:
    """The result for N points: those of each sweep of the step, one sweep after another."""

    stamp_ns: int
    velocities: Float32
    """(N, 3) m/s over ground, in the axes of the point's own sweep. 0 on ground, NaN where not estimated."""
    states: UInt8
    """(N,) values of `State`."""
    classes: UInt8 | None = None
    """(N,) values of `PointClass`, from a model with a semantic head; 0 on ground and where not estimated."""
    confidence: Float32 | None = None
    """(N,) from 0 to 1, from a model that gives it; 1 on ground, 0 where not estimated."""
    object_ids: Array | None = None
    """(N,) uint32: the `id` of each point's tracked object, or 0."""
    objects: Array | None = None
    """(K,) records of the tracked objects, in the first sweep's frame."""
    odom_from_lidar: Float64 | None = None
    """4 x 4: the first sweep's pose at its stamp: its own, or else from ICP, in a frame whose z is up."""


def check_size(points: int) -> None:
    """Refuse a cloud that is too large."""
    if points > MAX_POINTS:
        raise UniflowError(f"the cloud has {points:,} points, above the limit of {MAX_POINTS:,}: downsample it first")


def _rigid(name: str, value: Array) -> Float64:
    pose = np.array(value, np.float64)
    if pose.shape == (4, 4) and np.isfinite(pose).all():
        rotation = pose[:3, :3]
        distortion = abs(rotation @ rotation.T - _UNTURNED).max()
        is_mirrored = np.linalg.det(rotation) < 0
        if distortion < 1e-2 and not is_mirrored and math.dist(pose[3], (0, 0, 0, 1)) < 1e-5:
            for _ in range(3):  # KISS-ICP ends the process if a rotation is not exact.
                rotation[:] = 1.5 * rotation - 0.5 * rotation @ rotation.T @ rotation
            pose[3] = (0, 0, 0, 1)
            return pose
    raise UniflowError(f"{name} is not a rigid pose: give a 4 x 4 matrix with the translation in its last column")
