"""The flow node. Its callbacks only sort what arrives into steps; a worker thread estimates and publishes."""

import gc
import os
import sys
import threading
import time
import warnings
from collections.abc import Callable
from functools import partial

import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from rclpy.clock import Clock, ClockType
from rclpy.exceptions import ParameterException
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, ReliabilityPolicy
from rclpy.signals import SignalHandlerOptions
from sensor_msgs.msg import LaserScan, PointCloud2
from std_srvs.srv import Trigger
from tf2_msgs.msg import TFMessage

from uniflow_core.common.diagnostics import Issue, Reporter
from uniflow_core.common.errors import UniflowError, brief
from uniflow_core.health.device_check import describe_check
from uniflow_core.io.cloud import Cloud, stamp_ns
from uniflow_core.io.laser_scan import ScanCloud
from uniflow_core.models.planar.model import PLANAR
from uniflow_core.pipeline.compiling import compiling
from uniflow_core.stream.dropped import Drop
from uniflow_core.stream.flow_stream import Annotated, FlowStream
from uniflow_core.stream.merging import flow_topics
from uniflow_core.stream.rate_monitor import RateMonitor
from uniflow_core.stream.records import ReceivedCloud
from uniflow_ros.broadcaster import Broadcaster
from uniflow_ros.health import Health
from uniflow_ros.heap import Heap
from uniflow_ros.inbox import Inbox
from uniflow_ros.messages import diagnostics_message
from uniflow_ros.outputs import Outputs
from uniflow_ros.parameter_files import check_parameter_files
from uniflow_ros.parameters import declare_settings, explain_arguments, follow_changes, misspelt_parameters
from uniflow_ros.qos import advertise, subscribe, unused_overrides
from uniflow_ros.settings import NodeSettings
from uniflow_ros.signals import on_ending
from uniflow_ros.silence import explain_silence
from uniflow_ros.worker import Worker

_LOG_PERIOD_S = 10.0
_CLOUD_DEPTH, _SCAN_DEPTH = 5, 20  # Messages. A multi-layer scanner sends up to 16 at once.


class FlowNode(Node):  # type: ignore[misc]
    """PointCloud2 or LaserScan, and TF, in, every point's velocity out."""

    def __init__(self, on_joined: Callable[[Node], None] = lambda _: None) -> None:
        """`on_joined` is called once the node is on the network, before the slow part of its start."""
        try:
            super().__init__("flow_node")
        except ParameterException as error:  # The only one that rclpy declares itself.
            raise UniflowError(f"use_sim_time is refused ({brief(error)}): give true or false") from None
        on_joined(self)
        for line in check_parameter_files(sys.argv, self.get_fully_qualified_name()):
            self.get_logger().warning(line)
        # Only a subclass can list what it was given. Declaring a bad value unchecked would give a traceback.
        given = self._parameter_overrides
        settings = declare_settings(self, given)
        for line in misspelt_parameters(self, given):
            self.get_logger().warning(line)
        self.get_logger().info("loading the model")
        self._logged_s: dict[str, float] = {}
        self._scans = settings.scans(sys.argv)
        inputs = self._scans or settings.cloud_topics
        try:
            self._topics = [self.resolve_topic_name(topic) for topic in inputs]
        except Exception as error:  # rclpy has several, and Humble's differ from Jazzy's.
            name = "scan_topics" if self._scans else "cloud_topics"
            raise UniflowError(f"{name} cannot be {inputs}: give ROS topic names") from error
        outputs = flow_topics(inputs)
        if self._scans:
            settings = settings.model_copy(update={"model": PLANAR})
        self._stream = self._open_stream(settings)
        runtime = self._stream.pipeline.runtime
        for line in describe_check(runtime):
            self.get_logger().info(line)
        self._facts = {
            "device": runtime.device,
            "backend": runtime.backend,
            "model": str(runtime.path or settings.model),
        }
        self._health = Health(sensors=len(outputs))
        self._rates = [RateMonitor() for _ in outputs]
        self._inbox = Inbox(self._stream, self._on_drop)
        self._worker = Worker(self._stream, self._publish, self._on_drop, lambda text: self.get_logger().debug(text))
        follow_changes(self, settings, self._stream.retune)

        self._connect(settings, outputs)
        for line in unused_overrides(self, given):
            self.get_logger().warning(line)

        self._thread = threading.Thread(target=self._work, name="flow", daemon=True)
        self._thread.start()
        self.ready_line = f"ready on {runtime.device} ({runtime.backend}), reading {', '.join(self._topics)}"

    def stop(self) -> None:
        """Let the worker finish its cloud, and leave no prediction behind."""
        self._inbox.close()
        self._thread.join()
        self._outputs.costmap_feeds.close()

    def _open_stream(self, settings: NodeSettings) -> FlowStream:
        """What the core would say on standard error meanwhile goes to the log."""
        log = self.get_logger()
        with warnings.catch_warnings(), compiling(settings, lambda line: log.info(line)):
            warnings.showwarning = lambda message, *_, **__: log.warning(str(message))
            return FlowStream(settings, self._topics, Reporter(self._on_issue, lambda line: log.info(line)))

    def _connect(self, settings: NodeSettings, outputs: list[str]) -> None:
        self._broadcaster = None
        if settings.publish_tf:
            publisher = advertise(self, TFMessage, "/tf", 100)
            self._broadcaster = Broadcaster(publisher.publish, partial(self._on_fault, "publish_tf"))
        self._outputs = Outputs(self, outputs, self._scans, self._broadcaster, settings)
        self._diagnostics = advertise(self, DiagnosticArray, "/diagnostics")
        on_static = partial(self._on_transforms, True)
        on_moving = partial(self._on_transforms, False)
        subscribe(self, TFMessage, "/tf_static", on_static, depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        subscribe(self, TFMessage, "/tf", on_moving, depth=100)
        reliability = ReliabilityPolicy[settings.input_reliability.upper()]
        kind, depth = (LaserScan, _SCAN_DEPTH) if self._scans else (PointCloud2, _CLOUD_DEPTH)
        inputs = [
            subscribe(self, kind, topic, partial(self._on_cloud, sensor), depth=depth, reliability=reliability)
            for sensor, topic in enumerate(self._scans or settings.cloud_topics)
        ]
        self._is_reliable = [each.qos_profile.reliability == ReliabilityPolicy.RELIABLE for each in inputs]
        self.create_service(Trigger, "~/reset", self._on_reset)
        self.create_timer(1.0, self._report, clock=Clock(clock_type=ClockType.STEADY_TIME))

    def _on_cloud(self, sensor: int, message: PointCloud2 | LaserScan) -> None:
        self._health.received(sensor)
        if lost := self._rates[sensor].follow(stamp_ns(message.header.stamp)):
            self._on_loss(sensor, lost)
        try:
            cloud = (ScanCloud if self._scans else Cloud).from_message(message)
            self._inbox.put(ReceivedCloud(cloud, sensor, time.monotonic_ns()))
        except UniflowError as error:
            self._on_drop(Drop.BAD_MESSAGE, str(error))

    def _on_loss(self, sensor: int, lost: int) -> None:
        remedy = "" if self._is_reliable[sensor] else "set input_reliability to reliable, or "
        self._on_issue(
            Issue.LOST,
            f"gaps in the stamps show that clouds are lost before they arrive ({self._health.count('lost', lost)} so "
            f"far, last on {self._topics[sensor]}): {remedy}see Large clouds in docs/guides/troubleshooting.md",
        )

    def _on_transforms(self, is_static: bool, message: TFMessage) -> None:
        if self._broadcaster and self._broadcaster.is_own(message):
            return
        try:
            self._stream.transforms.add(message, is_static)
        except UniflowError as error:
            self._health.count("invalid_transforms")
            self._warn("transform", str(error))
        self._inbox.retry()

    def _on_reset(self, _: Trigger.Request, response: Trigger.Response) -> Trigger.Response:
        self._worker.reset()
        response.success = True
        response.message = "the history and the tracks start afresh with the next cloud"
        self.get_logger().info(f"reset: {response.message}")
        return response

    def _on_drop(self, cause: Drop, reason: str) -> None:
        count = self._health.dropped(cause, reason)
        self._warn(cause.value, f"dropped a cloud ({count} so far for this cause), because {reason}")

    def _on_issue(self, issue: Issue, reason: str) -> None:
        line = f"a cloud is not estimated, because {reason}" if issue is Issue.NO_HISTORY else reason
        self._on_fault(issue.value, line)

    def _on_fault(self, kind: str, line: str) -> None:
        self._health.warned(line)
        self._warn(kind, line)

    def _work(self) -> None:
        heap = Heap()
        while job := self._inbox.take():
            self._worker.run(job)
            del job  # Its clouds need not stay while the next is awaited.
            heap.trim_if_due()

    def _publish(self, step: list[Annotated], arrival_s: float) -> None:
        self._outputs.publish_points(step)
        self._health.published(arrival_s, len(step), step[0].quality)
        try:
            self._outputs.publish_derived(step, self._stream.settings)
        except Exception as error:  # The step is published and counted, and its history is sound.
            self._on_fault("derived", f"publishing the odometry, the objects or the split clouds raised {error!r}")

    def _report(self) -> None:
        if not self._thread.is_alive():
            raise UniflowError("the worker ended with the error above: restart the node")
        silence = ""
        for sensor in reversed(self._health.silent_sensors()):
            silence = explain_silence(self, self._topics[sensor], self._is_reliable[sensor], bool(self._scans))
            self._warn(f"silence {sensor}", silence)
        name = self.get_fully_qualified_name()
        now = self.get_clock().now().to_msg()
        facts = self._facts | {"ego_motion": self._stream.ego_motion}
        self._diagnostics.publish(diagnostics_message(name, now, self._health.status(silence), facts))

    def _warn(self, kind: str, line: str) -> None:
        """Log at most one line of each kind per period. rclpy's own throttle knows only the call site."""
        now_s = time.monotonic()
        if now_s - self._logged_s.get(kind, -float("inf")) >= _LOG_PERIOD_S:
            self._logged_s[kind] = now_s
            self.get_logger().warning(line)


def run() -> None:
    """Spin the node until a signal ends it. rclpy's signal handlers would close the context under the worker."""
    stop = threading.Event()

    def on_joined(node: Node) -> None:
        def leave() -> None:
            """The compiler would swallow an exception, and a bare exit would leak Fast DDS's shared memory."""
            on_ending(stop.set)
            try:
                node.destroy_node()
                rclpy.shutdown()
            finally:
                os._exit(0)

        on_ending(leave)
        if stop.is_set():
            leave()

    on_ending(stop.set)
    try:
        rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    except RuntimeError as error:
        raise UniflowError(explain_arguments(error)) from None
    try:
        node = FlowNode(on_joined)
        executor = SingleThreadedExecutor()
        on_ending(stop.set)
        node.get_logger().info(node.ready_line)  # Only now, so that a signal in answer to it ends the node in order.
        executor.add_node(node)
        gc.freeze()  # A full collection of Numba's objects would take longer than a sweep.
        try:
            while not stop.is_set():
                executor.spin_once(timeout_sec=0.1)
        finally:
            node.stop()
            executor.shutdown()
            node.destroy_node()
    finally:
        rclpy.shutdown()
