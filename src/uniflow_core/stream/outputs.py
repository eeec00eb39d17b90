"""A step's objects and odometry with their frames, as the node publishes them and `predict` records them."""

from collections.abc import Sequence

import numpy as np

from uniflow_core.common.settings import Settings
from uniflow_core.common.types import OBJECT
from uniflow_core.io.results import StampedObjects, StampedOdometry
from uniflow_core.stream.flow_stream import Annotated
from uniflow_core.tracking.objects import moved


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
