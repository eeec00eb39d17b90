"""The node's results as rclpy messages."""

from builtin_interfaces.msg import Time
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from geometry_msgs.msg import Point, Pose, Quaternion, Transform, TransformStamped, Twist, Vector3
from nav_msgs.msg import MapMetaData, OccupancyGrid, Odometry
from sensor_msgs.msg import LaserScan, PointCloud2, PointField
from std_msgs.msg import Header
from tf2_msgs.msg import TFMessage

from uniflow_core.common.arrays import Array, Float64
from uniflow_core.io.cloud import Cloud
from uniflow_core.io.laser_scan import ScanCloud
from uniflow_core.io.results import StampedOccupancy, StampedOdometry
from uniflow_core.ops.se3 import quaternion_of
from uniflow_core.tracking.objects import CENTRE, ORIENTATION, SIZE, vectors
from uniflow_ros.health import Status


def cloud_message(cloud: Cloud) -> PointCloud2:
    """Return a cloud as a message."""
    message = PointCloud2(
        header=header_message(cloud.stamp_ns, cloud.frame_id),
        height=cloud.height,
        width=cloud.width,
        fields=[PointField(name=f.name, offset=f.offset, datatype=f.datatype, count=f.elements) for f in cloud.fields],
        is_bigendian=cloud.is_bigendian,
        point_step=cloud.point_step,
        row_step=cloud.row_step,
        is_dense=cloud.is_dense,
    )
    message.data.frombytes(cloud.data.data)  # Setting it would copy it twice more, or check it byte by byte.
    return message


def scan_message(cloud: ScanCloud) -> LaserScan:
    """Return a scan as a message."""
    fields = cloud.scan._asdict()
    ranges, intensities = fields.pop("ranges"), fields.pop("intensities")
    message = LaserScan(header=header_message(cloud.stamp_ns, cloud.frame_id), **fields)
    message.ranges.frombytes(ranges.tobytes())
    message.intensities.frombytes(intensities.tobytes())
    return message


def boxes(objects: Array) -> list[tuple[Pose, Vector3]]:
    """Return the pose and the size of each record of `OBJECT`."""
    rows = zip(*(vectors(objects, names) for names in (CENTRE, ORIENTATION, SIZE)), strict=True)
    return [(_pose(centre_m, quaternion), Vector3(**_axes(size_m))) for centre_m, quaternion, size_m in rows]


def odometry_message(stamped: StampedOdometry) -> Odometry:
    """Return a motion as a message."""
    odom_from_child, twist, pose_covariance, twist_covariance = stamped.odometry
    message = Odometry(header=header_message(stamped.stamp_ns, stamped.frame_id), child_frame_id=stamped.child_frame_id)
    message.pose.pose = _pose(odom_from_child[:3, 3], quaternion_of(odom_from_child))
    message.twist.twist = Twist(linear=Vector3(**_axes(twist[:3])), angular=Vector3(**_axes(twist[3:])))
    message.pose.covariance[:] = pose_covariance.ravel()
    message.twist.covariance[:] = twist_covariance.ravel()
    return message


def occupancy_message(grid: StampedOccupancy) -> OccupancyGrid:
    """Return a grid as a message."""
    header = header_message(grid.stamp_ns, grid.frame_id)
    height, width = grid.values.shape
    x_m, y_m, z_m = grid.origin_m
    origin = Pose(position=Point(x=x_m, y=y_m, z=z_m), orientation=Quaternion(w=1.0))
    info = MapMetaData(map_load_time=header.stamp, resolution=grid.cell_m, width=width, height=height, origin=origin)
    message = OccupancyGrid(header=header, info=info)
    message.data.frombytes(grid.values.tobytes())
    return message


def transform_message(stamped: StampedOdometry) -> TFMessage:
    """Return a motion's pose as a message."""
    pose = stamped.odometry.odom_from_child
    header = header_message(stamped.stamp_ns, stamped.frame_id)
    transform = Transform(translation=Vector3(**_axes(pose[:3, 3])), rotation=Quaternion(**_axes(quaternion_of(pose))))
    link = TransformStamped(header=header, child_frame_id=stamped.child_frame_id, transform=transform)
    return TFMessage(transforms=[link])


def diagnostics_message(name: str, stamp: Time, status: Status, facts: dict[str, str]) -> DiagnosticArray:
    """Return the node's status, with some facts about what is running."""
    values = [KeyValue(key=key, value=value) for key, value in (status.values | facts).items()]
    level = bytes([status.level])
    item = DiagnosticStatus(level=level, name=name, message=status.message, hardware_id=facts["device"], values=values)
    return DiagnosticArray(header=Header(stamp=stamp), status=[item])


def header_message(stamp_ns: int, frame_id: str) -> Header:
    """Return a header."""
    seconds, nanoseconds = divmod(stamp_ns, 10**9)
    return Header(stamp=Time(sec=seconds, nanosec=nanoseconds), frame_id=frame_id)


def _pose(position_m: Float64, quaternion: Float64) -> Pose:
    return Pose(position=Point(**_axes(position_m)), orientation=Quaternion(**_axes(quaternion)))


def _axes(values: Float64) -> dict[str, float]:
    return dict(zip("xyzw", values.tolist(), strict=False))
