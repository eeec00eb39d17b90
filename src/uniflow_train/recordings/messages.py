"""PointCloud2, LaserScan, TFMessage and Odometry, to and from bytes."""

from functools import cache
from typing import Any

import numpy as np
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from uniflow_core.common.arrays import Float64
from uniflow_core.common.errors import UniflowError
from uniflow_core.io.cloud import Cloud
from uniflow_core.io.cloud import stamp_ns as nanoseconds_of
from uniflow_core.io.laser_scan import ScanCloud
from uniflow_core.io.results import Odometry, StampedOccupancy, StampedOdometry
from uniflow_core.ops.se3 import make_pose, quaternion_of

CLOUD, TF = "sensor_msgs/msg/PointCloud2", "tf2_msgs/msg/TFMessage"
ODOMETRY, SCAN = "nav_msgs/msg/Odometry", "sensor_msgs/msg/LaserScan"
OCCUPANCY = "nav_msgs/msg/OccupancyGrid"
TF_TOPIC, STATIC_TF_TOPIC, FLOW_TOPIC = "/tf", "/tf_static", "/flow/points"
TRUTH_TOPIC = "/truth/points"


@cache
def typestore(is_ros1: bool = False) -> Typestore:
    """Return the message types. These have been the same in every ROS 2 release."""
    store = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.ROS2_HUMBLE)
    if TF not in store.types:
        store.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", TF))
    return store


def decode(data: bytes, kind: str, is_ros1: bool = False) -> Any:
    """Return the message in some bytes. ROS 2 ignores whatever follows it, which `deserialize_cdr` would refuse."""
    store = typestore(is_ros1)
    if is_ros1:
        return store.deserialize_ros1(data, kind)
    definition = store.get_msgdef(kind)
    read = {b"\0\0": definition.deserialize_cdr_be, b"\0\1": definition.deserialize_cdr_le}[bytes(data[:2])]
    return read(memoryview(data)[4:], 0, definition.cls, store)[0]


def encode(message: Any, kind: str) -> memoryview:
    """Return a message's ROS 2 bytes."""
    return typestore().serialize_cdr(message, kind)


def cloud_message(cloud: Cloud) -> Any:
    """Return a cloud as a PointCloud2."""
    return _make(
        CLOUD,
        header=_header(cloud.stamp_ns, cloud.frame_id),
        height=cloud.height,
        width=cloud.width,
        fields=[_make("sensor_msgs/msg/PointField", *field) for field in cloud.fields],
        is_bigendian=cloud.is_bigendian,
        point_step=cloud.point_step,
        row_step=cloud.row_step,
        data=cloud.data,
        is_dense=cloud.is_dense,
    )


def scan_message(cloud: ScanCloud) -> Any:
    """Return a scan as a LaserScan."""
    return _make(SCAN, _header(cloud.stamp_ns, cloud.frame_id), *cloud.scan)


def transform_message(parent: str, child: str, stamp_ns: int, parent_from_child: Float64) -> Any:
    """Return one pose as a TFMessage."""
    translation = _make("geometry_msgs/msg/Vector3", *parent_from_child[:3, 3].tolist())
    rotation = _make("geometry_msgs/msg/Quaternion", *quaternion_of(parent_from_child).tolist())
    transform = _make("geometry_msgs/msg/Transform", translation, rotation)
    return _make(TF, [_make("geometry_msgs/msg/TransformStamped", _header(stamp_ns, parent), child, transform)])


def odometry_message(stamped: StampedOdometry) -> Any:
    """Return a motion as a nav_msgs/Odometry."""
    odom_from_child, twist, pose_covariance, twist_covariance = stamped.odometry
    position = _make("geometry_msgs/msg/Point", *odom_from_child[:3, 3].tolist())
    orientation = _make("geometry_msgs/msg/Quaternion", *quaternion_of(odom_from_child).tolist())
    pose = _make("geometry_msgs/msg/Pose", position, orientation)
    linear, angular = (_make("geometry_msgs/msg/Vector3", *part) for part in twist.reshape(2, 3).tolist())
    rates = _make("geometry_msgs/msg/Twist", linear, angular)
    return _make(
        ODOMETRY,
        header=_header(stamped.stamp_ns, stamped.frame_id),
        child_frame_id=stamped.child_frame_id,
        pose=_make("geometry_msgs/msg/PoseWithCovariance", pose, pose_covariance.ravel()),
        twist=_make("geometry_msgs/msg/TwistWithCovariance", rates, twist_covariance.ravel()),
    )


def occupancy_message(grid: StampedOccupancy) -> Any:
    """Return a grid as a nav_msgs/OccupancyGrid."""
    header = _header(grid.stamp_ns, grid.frame_id)
    height, width = grid.values.shape
    level = _make("geometry_msgs/msg/Quaternion", 0.0, 0.0, 0.0, 1.0)
    origin = _make("geometry_msgs/msg/Pose", _make("geometry_msgs/msg/Point", *grid.origin_m), level)
    info = _make("nav_msgs/msg/MapMetaData", header.stamp, grid.cell_m, width, height, origin)
    return _make(OCCUPANCY, header, info, grid.values.view(np.int8).ravel())


def read_odometry(message: Any) -> StampedOdometry:
    """Undo `odometry_message`."""
    pose = message.pose.pose
    twist = message.twist.twist
    header = message.header
    position, axis, linear, angular = (
        (each.x, each.y, each.z) for each in (pose.position, pose.orientation, twist.linear, twist.angular)
    )
    quaternion = (*axis, pose.orientation.w)
    rates = np.array([*linear, *angular])
    if not (np.isfinite([*position, *quaternion, *rates]).all() and any(quaternion)):
        raise UniflowError("an odometry message holds no valid pose: run `uniflow_train predict` again")
    covariances = (each.covariance.reshape(6, 6) for each in (message.pose, message.twist))
    odometry = Odometry(make_pose(position, quaternion), rates, *covariances)
    return StampedOdometry(nanoseconds_of(header.stamp), header.frame_id, message.child_frame_id, odometry)


def _header(stamp_ns: int, frame_id: str) -> Any:
    return _make("std_msgs/msg/Header", _make("builtin_interfaces/msg/Time", *divmod(stamp_ns, 10**9)), frame_id)


def _make(kind: str, *values: Any, **named: Any) -> Any:
    return typestore().types[kind](*values, **named)
