"""A step's objects and odometry with their frames, as the node publishes them and `predict` records them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Float64
from uniflow_core.common.settings import Settings
from uniflow_core.common.types import OBJECT
from uniflow_core.io.results import StampedObjects, StampedOdometry
from uniflow_core.ops.se3 import invert
from uniflow_core.stream.flow_stream import Annotated
from uniflow_core.tracking.objects import moved


class Surroundings(NamedTuple):
    """The objects and the robot's base, in `odom_frame`."""

    objects: StampedObjects
    robot_m: Float64

    @classmethod
    def empty(cls, settings: Settings) -> "Surroundings":
        """Return what is known before the first step."""
        return cls(StampedObjects(0, settings.odom_frame.lstrip("/"), np.zeros(0, OBJECT)), np.zeros(3))


def objects_of(step: Sequence[Annotated], settings: Settings, lidars: int) -> StampedObjects:
    """Return a step's confident objects in its cloud's frame, or with several LiDARs in the base's, if TF has it."""
    cloud, _, flow, posed, *_ = step[0]
    objects = np.zeros(0, OBJECT) if flow.objects is None else flow.objects
    objects = objects[objects["confidence"] >= settings.min_confidence]
    if lidars == 1 or posed.base_from_lidar is None:
        return StampedObjects(cloud.stamp_ns, cloud.frame_id, objects)
    return StampedObjects(cloud.stamp_ns, settings.base_frame.lstrip("/"), moved(objects, posed.base_from_lidar))


def odometry_of(step: Sequence[Annotated], settings: Settings) -> StampedOdometry | None:
    """Return the base's motion at a step, or without a base the primary LiDAR's. None if the step was not placed."""
    cloud, odometry, mount = step[0].cloud, step[0].odometry, step[0].posed.base_from_lidar
    if odometry is None:
        return None
    child = cloud.frame_id if mount is None else settings.base_frame
    odometry = odometry if mount is None else odometry.of(mount)
    return StampedOdometry(cloud.stamp_ns, settings.odom_frame.lstrip("/"), child.lstrip("/"), odometry)


def surroundings_of(step: Sequence[Annotated], settings: Settings) -> Surroundings | None:
    """Return a step's confident objects, and the robot's place. None if the step was not placed."""
    primary = step[0]
    if primary.odometry is None:
        return None
    odom_from_lidar = primary.odometry.odom_from_child
    if primary.tf_from_odom is not None:
        odom_from_lidar = primary.tf_from_odom @ odom_from_lidar
    mount = primary.posed.base_from_lidar
    odom_from_base = odom_from_lidar if mount is None else odom_from_lidar @ invert(mount)
    stamp_ns, _, objects = objects_of(step, settings, lidars=1)
    stamped = StampedObjects(stamp_ns, settings.odom_frame.lstrip("/"), moved(objects, odom_from_lidar))
    return Surroundings(stamped, odom_from_base[:3, 3])
