"""The topics that carry a step's results. All but the annotated clouds are built only for a subscriber."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from nav_msgs.msg import OccupancyGrid, Odometry
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy
from sensor_msgs.msg import LaserScan, PointCloud2
from visualization_msgs.msg import MarkerArray

from uniflow_core.common.errors import brief
from uniflow_core.common.settings import Settings
from uniflow_core.common.types import State
from uniflow_core.io.laser_scan import ScanCloud
from uniflow_core.io.results import OBJECTS_TOPIC, OCCUPANCY_TOPIC, ODOMETRY_TOPIC, StampedObjects
from uniflow_core.prediction.occupancy import OccupancyPredictor
from uniflow_core.stream.flow_stream import Annotated
from uniflow_core.stream.merging import merge, static_scan_topics
from uniflow_core.stream.outputs import Surroundings, objects_of, odometry_of, surroundings_of
from uniflow_ros.broadcaster import Broadcaster
from uniflow_ros.costmap_feeds import CostmapFeeds, Feed
from uniflow_ros.markers import marker_message
from uniflow_ros.messages import cloud_message, occupancy_message, odometry_message, scan_message
from uniflow_ros.qos import advertise, is_wanted

Encode = Callable[[StampedObjects, Settings], Any]


class Outputs:
    """The publishers of results."""

    def __init__(
        self, node: Node, point_topics: list[str], scans: list[str], broadcaster: Broadcaster | None, settings: Settings
    ) -> None:
        self._points = [advertise(node, PointCloud2, topic) for topic in point_topics]
        self._scans = [advertise(node, LaserScan, topic) for topic in static_scan_topics(scans)]
        self._moving = advertise(node, PointCloud2, "flow/moving")
        self._static = advertise(node, PointCloud2, "flow/static")
        self._obstacles = advertise(node, PointCloud2, "flow/static_obstacles")
        self._odometry = advertise(node, Odometry, ODOMETRY_TOPIC)
        self._broadcaster = broadcaster
        self._objects = [(advertise(node, kind, topic), encode) for topic, kind, encode in _object_topics(node)]
        self.costmap_feeds = CostmapFeeds(node, _costmap_topics(node), settings)

    def publish_points(self, step: list[Annotated]) -> None:
        """Publish each sensor's annotated cloud."""
        for each in step:
            self._points[each.posed.received.sensor].publish(cloud_message(each.cloud))

    def publish_derived(self, step: list[Annotated], settings: Settings) -> None:
        """Publish the rest, the small messages that a planner waits for first."""
        for each in step:
            scan, sensor, _ = each.posed.received
            if isinstance(scan, ScanCloud) and is_wanted(self._scans[sensor]):
                self._scans[sensor].publish(scan_message(scan.static(each.flow.states)))
        wants_odometry = is_wanted(self._odometry)
        if (wants_odometry or self._broadcaster) and (odometry := odometry_of(step, settings)):
            if self._broadcaster:
                self._broadcaster.send(odometry)
            if wants_odometry:
                self._odometry.publish(odometry_message(odometry))
        if self.costmap_feeds.wanted and (surroundings := surroundings_of(step, settings)):
            self.costmap_feeds.publish(surroundings, settings)
        wanted = [(publisher, encode) for publisher, encode in self._objects if is_wanted(publisher)]
        if wanted and step[0].flow.objects is not None:
            objects = objects_of(step, settings, len(self._points))
            for publisher, encode in wanted:
                publisher.publish(encode(objects, settings))
        if any(map(is_wanted, (self._moving, self._static, self._obstacles))):
            # One LiDAR's step has several clouds if each is a sector.
            for each in [merge(step, settings.base_frame)] if len(self._points) > 1 else step:
                self._publish_split(each, settings.min_confidence)

    def _publish_split(self, annotated: Annotated, min_confidence: float) -> None:
        states = annotated.flow.states
        confidence = annotated.flow.confidence
        if is_wanted(self._moving):
            moving = states == State.MOVING.value
            if confidence is not None and min_confidence:
                moving &= confidence >= min_confidence
            self._moving.publish(cloud_message(annotated.cloud.select(moving)))
        if is_wanted(self._static):
            still = (states == State.STATIC.value) | (states == State.GROUND.value)
            self._static.publish(cloud_message(annotated.cloud.select(still)))
        if is_wanted(self._obstacles):
            self._obstacles.publish(cloud_message(annotated.cloud.select(states == State.STATIC.value)))


def _object_topics(node: Node) -> list[tuple[str, type, Encode]]:
    """Return the forms in which objects can be published, with the message packages that are installed."""
    topics: list[tuple[str, type, Encode]] = [(OBJECTS_TOPIC, PointCloud2, lambda each, _: cloud_message(each.cloud()))]
    with _optional(node, "flow/tracked_objects", "autoware_perception_msgs") as topic:
        from autoware_perception_msgs.msg import TrackedObjects

        from uniflow_ros.autoware import tracked_objects_message

        topics.append((topic, TrackedObjects, tracked_objects_message))
    with _optional(node, "flow/detections", "vision_msgs") as topic:
        from vision_msgs.msg import Detection3DArray

        from uniflow_ros.detections import detections_message

        topics.append((topic, Detection3DArray, lambda each, _: detections_message(each)))
    return [*topics, ("flow/markers", MarkerArray, lambda each, _: marker_message(each))]


def _costmap_topics(node: Node) -> list[Feed]:
    """Return the grid, latched as Nav2's static layer expects, and the people, if their package is installed."""
    predictor = OccupancyPredictor()

    def grid_message(surroundings: Surroundings, settings: Settings) -> OccupancyGrid:
        return occupancy_message(predictor.predict(*surroundings, settings))

    latched = advertise(node, OccupancyGrid, OCCUPANCY_TOPIC, depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
    feeds = [Feed(latched, grid_message)]
    with _optional(node, "flow/people", "people_msgs") as topic:
        from people_msgs.msg import People

        from uniflow_ros.people import people_message

        feeds.append(Feed(advertise(node, People, topic), lambda each, _: people_message(each.objects)))
    return feeds


@contextmanager
def _optional(node: Node, topic: str, package: str) -> Iterator[str]:
    try:
        yield topic
    except ImportError as error:
        node.get_logger().info(f"{topic} is not published ({brief(error)}): for that, install and source {package}")
