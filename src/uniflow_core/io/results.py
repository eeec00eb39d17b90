"""What `flow/objects`, `flow/odometry` and `flow/predicted_occupancy` carry, without ROS."""

from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Array, Float64, UInt8
from uniflow_core.common.types import OBJECT
from uniflow_core.io.cloud import Cloud
from uniflow_core.ops.se3 import adjoint, invert

OBJECTS_TOPIC, ODOMETRY_TOPIC = "flow/objects", "flow/odometry"
OCCUPANCY_TOPIC = "flow/predicted_occupancy"


class Odometry(NamedTuple):
    """A frame's motion. Covariances are 6 x 6, over translation and then rotation."""

    odom_from_child: Float64
    twist: Float64
    """(6,) m/s and rad/s in the child's axes, over the interval that ends at the stamp."""
    pose_covariance: Float64
    """In odom's axes."""
    twist_covariance: Float64

    def of(self, other_from_child: Float64) -> "Odometry":
        """Return the motion of another frame on the same body."""
        carry = adjoint(other_from_child)
        pose = self.odom_from_child @ invert(other_from_child)
        return Odometry(pose, carry @ self.twist, self.pose_covariance, carry @ self.twist_covariance @ carry.T)


class StampedObjects(NamedTuple):
    """Records of `OBJECT`, with a header."""

    stamp_ns: int
    frame_id: str
    objects: Array

    def cloud(self) -> Cloud:
        """Return one point for each object."""
        columns = {name: self.objects[name] for name in OBJECT.names or ()}
        return Cloud.from_columns(self.stamp_ns, self.frame_id, columns)

    @classmethod
    def read(cls, cloud: Cloud) -> "StampedObjects":
        """Undo `cloud`. Objects that were recorded without a class have 0."""
        objects = np.zeros(len(cloud), OBJECT)
        for name in OBJECT.names or ():
            if name != "class" or cloud.has(name):
                objects[name] = cloud.column(name).ravel()
        return cls(cloud.stamp_ns, cloud.frame_id, objects)


class StampedOdometry(NamedTuple):
    """What a nav_msgs/Odometry holds."""

    stamp_ns: int
    frame_id: str
    child_frame_id: str
    odometry: Odometry


class StampedOccupancy(NamedTuple):
    """What a nav_msgs/OccupancyGrid holds. The grid's axes are its frame's."""

    stamp_ns: int
    frame_id: str
    origin_m: tuple[float, float, float]
    """The first cell's outer corner."""
    cell_m: float
    values: UInt8
    """Indexed by y and then x."""
