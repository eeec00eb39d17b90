"""Tying our own odometry to TF's. With ICP, or a fixed sensor, the two have one name but different origins."""

from collections import deque

from uniflow_core.common.arrays import Float64
from uniflow_core.io.tf_buffer import TransformBuffer
from uniflow_core.ops.se3 import invert
from uniflow_core.stream.records import PosedCloud

_STEPS = 10  # Clouds do not wait for TF then, so it may only know earlier ones: by 0.2 s at 50 Hz.


class Anchor:
    """Compares the two at the newest step that both know."""

    def __init__(self, transforms: TransformBuffer) -> None:
        self._transforms = transforms
        self._recent = deque[tuple[str, int, Float64]](maxlen=_STEPS)
        self._tf_from_odom: Float64 | None = None

    def tf_from_odom(self, odom_frame: str, posed: PosedCloud, odom_from_lidar: Float64) -> Float64 | None:
        """Take our pose for a cloud, and return our frame's in TF's. None if TF has never had odometry."""
        cloud = posed.received.cloud
        self._recent.appendleft((cloud.frame_id, cloud.stamp_ns, odom_from_lidar))
        if posed.odom_from_lidar is not None:
            self._tf_from_odom = posed.odom_from_lidar @ invert(odom_from_lidar)
        elif self._transforms.joins(odom_frame, cloud.frame_id):
            for frame_id, stamp_ns, own in self._recent:
                if (given := self._transforms.find(odom_frame, frame_id, stamp_ns)) is not None:
                    self._tf_from_odom = given @ invert(own)
                    break
        return self._tf_from_odom
