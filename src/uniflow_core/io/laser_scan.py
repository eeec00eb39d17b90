"""LaserScan, without ROS. A scan travels as a cloud with one point for each ray."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from uniflow_core.common.arrays import Float32, UInt8
from uniflow_core.common.errors import UniflowError
from uniflow_core.common.types import State, check_size
from uniflow_core.io.cloud import Cloud, stamp_ns
from uniflow_core.io.point_times import LONGEST_SCAN_S, SHORTEST_SCAN_S

STATIC_SCAN_TOPIC = "flow/static_scan"

_MAX_SPAN_RAD = 2.2 * math.pi  # Some drivers' last rays overlap their first.


class Scan(NamedTuple):
    """A LaserScan's own fields, but for its header."""

    angle_min: float
    angle_max: float
    angle_increment: float
    time_increment: float
    scan_time: float
    range_min: float
    range_max: float
    ranges: Float32
    intensities: Float32


@dataclass(frozen=True, kw_only=True)
class ScanCloud(Cloud):
    """The fields are x, y and z, NaN without a return, and `intensity` and `time` if the scan has those."""

    scan: Scan

    @classmethod
    @np.errstate(invalid="ignore", over="ignore")  # Any bytes may come, signalling NaNs too.
    def from_message(cls, message: Any) -> "ScanCloud":
        """Take a LaserScan from rclpy or rosbags, refusing one whose rays cannot be placed."""
        *numbers, ranges, intensities = (getattr(message, name) for name in Scan._fields)
        scan = Scan._make([*map(float, numbers), np.array(ranges, np.float32), np.array(intensities, np.float32)])
        stamp = stamp_ns(message.header.stamp)
        _check(scan, stamp)
        rays = np.arange(len(scan.ranges))
        is_return = (scan.ranges > 0) & (scan.ranges >= scan.range_min) & (scan.ranges < scan.range_max)
        ranges_m = np.where(is_return, scan.ranges, np.float32(np.nan))
        angles = scan.angle_min + rays * scan.angle_increment
        columns = {"x": ranges_m * np.cos(angles), "y": ranges_m * np.sin(angles), "z": ranges_m * 0}
        if len(scan.intensities) == len(rays):
            columns["intensity"] = scan.intensities
        # Old RPLIDAR drivers give the time that it took them to read the scan.
        if SHORTEST_SCAN_S < abs(scan.time_increment) * len(rays) < LONGEST_SCAN_S:
            columns["time"] = rays * scan.time_increment
        packed = {name: values.astype(np.float32) for name, values in columns.items()}
        return cls(**vars(Cloud.from_columns(stamp, message.header.frame_id, packed)), scan=scan)

    def static(self, states: UInt8) -> "ScanCloud":
        """Put NaN on the rays of moving points. By REP 117, infinity would claim that the space there is free."""
        ranges = np.where(states == State.MOVING.value, np.float32(np.nan), self.scan.ranges)
        return replace(self, scan=self.scan._replace(ranges=ranges))


def _check(scan: Scan, stamp: int) -> None:
    count = len(scan.ranges)
    check_size(count)
    span_rad = abs(scan.angle_increment) * (count - 1)
    if stamp >= 2**31 * 10**9:
        cause = "the scan's stamp is too large for a message"
    elif not count:
        return
    elif not math.isfinite(scan.angle_min + scan.angle_increment) or (count > 1 and not span_rad):
        cause = f"the scan's angle_min is {scan.angle_min:g} and its angle_increment {scan.angle_increment:g}"
    elif span_rad > _MAX_SPAN_RAD:
        cause = f"the scan's {count} rays span {span_rad:.4g} radians, which is over a turn, as if they were in degrees"
    elif not scan.range_min < scan.range_max:
        cause = f"the scan's range_min is {scan.range_min:g} and its range_max {scan.range_max:g}, so no range is valid"
    else:
        return
    raise UniflowError(f"{cause}: check its publisher")
