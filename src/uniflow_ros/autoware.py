"""Tracked objects as Autoware's message. Importing this needs autoware_perception_msgs."""

import math
import os

import numpy as np
from autoware_perception_msgs.msg import ObjectClassification, Shape, TrackedObject, TrackedObjects

from uniflow_core.common.settings import Settings
from uniflow_core.common.types import PointClass
from uniflow_core.io.results import StampedObjects
from uniflow_core.ops.se3 import make_pose
from uniflow_core.tracking.objects import ORIENTATION, VELOCITY, vectors
from uniflow_ros.messages import boxes, header_message

_RUN = os.urandom(12)  # Ids count from 1 in every node, and after every restart.
# Autoware's classes are finer. Our other vehicles include buses, and our riders motorcyclists.
_LABELS = {
    PointClass.BACKGROUND: ObjectClassification.UNKNOWN,
    PointClass.CAR: ObjectClassification.CAR,
    PointClass.OTHER_VEHICLE: ObjectClassification.TRUCK,
    PointClass.PEDESTRIAN: ObjectClassification.PEDESTRIAN,
    PointClass.VRU: ObjectClassification.BICYCLE,
}


def tracked_objects_message(stamped: StampedObjects, settings: Settings) -> TrackedObjects:
    """Autoware takes each pose in the header's frame, but each twist in its object's own axes."""
    objects = stamped.objects
    message = TrackedObjects(header=header_message(stamped.stamp_ns, stamped.frame_id))
    for each, (pose, size), quaternion, velocity in zip(
        objects, boxes(objects), vectors(objects, ORIENTATION), vectors(objects, VELOCITY), strict=True
    ):
        tracked = TrackedObject(
            existence_probability=float(each["confidence"]),
            classification=[ObjectClassification(label=_LABELS[each["class"]], probability=1.0)],
            shape=Shape(type=Shape.BOUNDING_BOX, dimensions=size),
        )
        tracked.object_id.uuid[:] = np.frombuffer(int(each["id"]).to_bytes(4, "little") + _RUN, np.uint8)
        kinematics = tracked.kinematics
        kinematics.pose_with_covariance.pose = pose
        kinematics.orientation_availability = kinematics.SIGN_UNKNOWN  # A box faces its way, also when it reverses.
        kinematics.is_stationary = math.hypot(*velocity) < settings.moving_speed_m_s
        twist = kinematics.twist_with_covariance.twist
        covariance = kinematics.twist_with_covariance.covariance
        twist.linear.x, twist.linear.y, twist.linear.z = (velocity @ make_pose((0, 0, 0), quaternion)[:3, :3]).tolist()
        twist.angular.z = float(each["yaw_rate"])
        covariance.reshape(6, 6)[:2, :2] = np.eye(2) * each["velocity_sigma"] ** 2 / 2
        message.objects.append(tracked)
    return message
