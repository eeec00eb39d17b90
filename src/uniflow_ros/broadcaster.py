"""The odometry on TF, where that leaves the tree a tree."""

import time
from collections import deque
from collections.abc import Callable

from geometry_msgs.msg import TransformStamped
from tf2_msgs.msg import TFMessage

from uniflow_core.io.results import StampedOdometry
from uniflow_ros.messages import transform_message

_LISTENS_S = 1.0  # At the start, so that latched mounts and other odometry are heard first.
_IN_FLIGHT = 100


class Broadcaster:
    """Give `is_own` every message that is heard on TF. `send` may be called from another thread."""

    def __init__(
        self,
        publish: Callable[[TFMessage], None],
        warn: Callable[[str], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._publish = publish
        self._warn = warn
        self._clock = clock
        self._start_s = clock() + _LISTENS_S
        self._parents: dict[str, str] = {}
        self._sent: deque[tuple[object, ...]] = deque(maxlen=_IN_FLIGHT)

    def is_own(self, message: TFMessage) -> bool:
        """Say whether a message is one of those sent, which must not pass for odometry. Note the others' frames."""
        if len(message.transforms) == 1 and _fingerprint(message.transforms[0]) in self._sent.copy():
            return True
        for each in message.transforms:
            self._parents[each.child_frame_id.lstrip("/")] = each.header.frame_id.lstrip("/")
        return False

    def send(self, stamped: StampedOdometry) -> None:
        """Publish a pose, or warn why not."""
        odom, child = stamped.frame_id, stamped.child_frame_id
        if cause := self._conflict(odom, child):
            self._warn(f"the odometry is not published on TF, because {cause}, or turn publish_tf off")
        elif self._clock() >= self._start_s:
            message = transform_message(stamped)
            self._sent.append(_fingerprint(message.transforms[0]))
            self._publish(message)

    def _conflict(self, odom: str, child: str) -> str:
        above = self._ancestry(child)
        if odom in above[1:]:
            return f"another publisher already puts {child!r} under {odom!r}: stop that and restart this node"
        if above[1:]:
            return f"{child!r} already has the parent {above[1]!r}: set base_frame to the robot's root frame"
        if child in self._ancestry(odom):
            return f"{odom!r} would be its own ancestor, through {child!r}: choose another odom_frame"
        return ""

    def _ancestry(self, frame: str) -> list[str]:
        frames = [frame]
        while (parent := self._parents.get(frames[-1])) and parent not in frames:
            frames.append(parent)
        return frames


def _fingerprint(transform: TransformStamped) -> tuple[object, ...]:
    """rclpy does not say who sent a message, and another LiDAR odometry uses the same stamps."""
    stamp = transform.header.stamp
    place = transform.transform.translation
    turn = transform.transform.rotation
    return stamp.sec, stamp.nanosec, transform.header.frame_id, transform.child_frame_id, place.x, place.y, turn.z
