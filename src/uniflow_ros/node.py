"""The flow node. Its callbacks only store what arrives; a worker thread estimates and publishes."""

import signal
import threading
import time
import traceback

import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from rclpy.clock import Clock, ClockType
from rclpy.exceptions import InvalidTopicNameException
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.signals import SignalHandlerOptions
from sensor_msgs.msg import PointCloud2
from visualization_msgs.msg import MarkerArray

from tf2_msgs.msg import TFMessage
from uniflow_core.clouds import Cloud
from uniflow_core.errors import UniflowError
from uniflow_core.stream import Annotated, FlowStream, Trouble
from uniflow_core.sweeps import State
from uniflow_ros.health import Drop, Health
from uniflow_ros.inbox import Inbox
from uniflow_ros.messages import cloud_message, diagnostics_message, marker_message
from uniflow_ros.parameters import declare_settings, misspelt_parameters

_LOG_PERIOD_S = 10.0


class FlowNode(Node):  # type: ignore[misc]
    """PointCloud2 and TF in, every point's velocity out."""

    def __init__(self) -> None:
        super().__init__("flow_node")
        settings = declare_settings(self)
        for line in misspelt_parameters(self):
            self.get_logger().warning(line)
        self.get_logger().info("loading the model; the first start also compiles for this CPU, for about a minute")
        self._stream = FlowStream(settings, self._on_trouble)
        estimator = self._stream.estimator
        self._facts = {"device": estimator.device, "backend": estimator.backend, "model": str(estimator.model_path)}
        self._health, self._logged_s = Health(), dict[str, float]()
        self._inbox = Inbox(self._stream.place, settings.tf_timeout_s, self._on_drop)

        # Reliable publishers suit subscribers of either kind.
        self._points = self.create_publisher(PointCloud2, "flow/points", 5)
        self._moving = self.create_publisher(PointCloud2, "flow/moving", 5)
        self._static = self.create_publisher(PointCloud2, "flow/static", 5)
        self._markers = self.create_publisher(MarkerArray, "flow/markers", 5)
        self._diagnostics = self.create_publisher(DiagnosticArray, "/diagnostics", 5)
        latched = QoSProfile(depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        self.create_subscription(TFMessage, "/tf_static", lambda message: self._on_transforms(message, True), latched)
        self.create_subscription(TFMessage, "/tf", lambda message: self._on_transforms(message, False), 100)
        quality = QoSProfile(depth=5, reliability=ReliabilityPolicy[settings.input_reliability.upper()])
        try:
            self._input = self.create_subscription(PointCloud2, settings.cloud_topics[0], self._on_cloud, quality)
        except InvalidTopicNameException:
            raise UniflowError(
                f"cloud_topics cannot hold {settings.cloud_topics[0]!r}: give a ROS topic name"
            ) from None
        self.create_timer(1.0, self._report, clock=Clock(clock_type=ClockType.STEADY_TIME))

        self._worker = threading.Thread(target=self._work, name="flow", daemon=True)
        self._worker.start()
        self.get_logger().info(f"ready on {estimator.device} ({estimator.backend}), reading {self._input.topic_name}")

    def stop(self) -> None:
        """Let the worker finish its cloud."""
        self._inbox.close()
        self._worker.join()

    def _on_cloud(self, message: PointCloud2) -> None:
        self._health.received()
        try:
            self._inbox.put(Cloud.from_message(message))
        except UniflowError as error:
            self._on_drop(Drop.BAD_MESSAGE, str(error))

    def _on_transforms(self, message: TFMessage, is_static: bool) -> None:
        try:
            self._stream.transforms.add(message, is_static)
        except UniflowError as error:
            self._health.count("invalid_transforms")
            self._warn("transform", str(error))
        self._inbox.retry()

    def _on_drop(self, cause: Drop, reason: str) -> None:
        count = self._health.dropped(cause, reason)
        self._warn(cause.value, f"dropped a cloud ({count} so far for this cause), because {reason}")

    def _on_trouble(self, trouble: Trouble, reason: str) -> None:
        line = f"a cloud is not estimated, because {reason}" if trouble is Trouble.NO_HISTORY else reason
        self._health.troubled(line)
        self._warn(trouble.value, line)

    def _work(self) -> None:
        while job := self._inbox.take():
            try:
                for skipped in job.skipped[-self._stream.estimator.history :]:
                    self._stream.skip(*skipped)
                for annotated in self._stream.process(job.cloud, job.placement):
                    self._publish(annotated, job.arrival_s)
            except Exception as error:  # Such as a GPU out of memory. The next cloud may fare better.
                self._on_drop(Drop.FAILED, f"processing it raised {error!r}")
                self.get_logger().debug(traceback.format_exc())
                self._stream.reset()

    def _publish(self, annotated: Annotated, arrival_s: float) -> None:
        self._points.publish(cloud_message(annotated.cloud))
        self._health.published(arrival_s)
        states = annotated.flow.states
        if self._moving.get_subscription_count():
            self._moving.publish(cloud_message(annotated.cloud.select(states == State.MOVING.value)))
        if self._static.get_subscription_count():
            still = (states == State.STATIC.value) | (states == State.GROUND.value)
            self._static.publish(cloud_message(annotated.cloud.select(still)))
        if self._markers.get_subscription_count():
            self._markers.publish(marker_message(annotated))

    def _report(self) -> None:
        name, now = self.get_fully_qualified_name(), self.get_clock().now().to_msg()
        self._diagnostics.publish(diagnostics_message(name, now, self._health.status(), self._facts))
        if self._health.is_silent():
            self._warn("silence", self._explain_silence())

    def _explain_silence(self) -> str:
        topic = self._input.topic_name
        publishers = self.get_publishers_info_by_topic(topic)
        if publishers:
            offers = ", ".join(
                f"{each.topic_type} ({each.qos_profile.reliability.name.lower()})" for each in publishers
            )
            return f"no clouds arrive on {topic}, whose publishers offer {offers}: check the type and input_reliability"
        clouds = [
            name
            for name, kinds in self.get_topic_names_and_types()
            if "sensor_msgs/msg/PointCloud2" in kinds and name not in {each.topic_name for each in self.publishers}
        ]
        others = ", ".join(name for name in clouds if name != topic) or "none"
        return f"nothing publishes {topic}: start the driver, or remap `points` (other cloud topics: {others})"

    def _warn(self, kind: str, line: str) -> None:
        """Log at most one line of each kind per period. rclpy's own throttle knows only the call site."""
        now_s = time.monotonic()
        if now_s - self._logged_s.get(kind, -float("inf")) >= _LOG_PERIOD_S:
            self._logged_s[kind] = now_s
            self.get_logger().warning(line)


def run() -> None:
    """Spin the node until SIGINT or SIGTERM. rclpy's signal handlers would close the context under the worker."""
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    try:
        node, executor, stop = FlowNode(), SingleThreadedExecutor(), threading.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: stop.set())
        executor.add_node(node)
        try:
            while not stop.is_set():
                executor.spin_once(timeout_sec=0.1)
        finally:
            node.stop()
            executor.shutdown()
            node.destroy_node()
    finally:
        rclpy.shutdown()
