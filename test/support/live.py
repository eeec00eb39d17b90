"""The node as a process, and a real rclpy peer to talk to it."""

import os
import signal
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from nav_msgs.msg import Odometry
from rcl_interfaces.srv import SetParameters
from rclpy.parameter import Parameter
from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.serialization import deserialize_message
from sensor_msgs.msg import PointCloud2
from tf2_msgs.msg import TFMessage
from visualization_msgs.msg import MarkerArray

from uniflow_core.io.cloud import Cloud
from uniflow_train.recordings import messages

PATIENCE_S = 300  # Enough for a first start, which compiles, on a busy machine.
OUTPUTS = {
    "/flow/points": PointCloud2,
    "/flow/moving": PointCloud2,
    "/flow/static": PointCloud2,
    "/flow/markers": MarkerArray,
    "/flow/objects": PointCloud2,
    "/flow/odometry": Odometry,
    "/diagnostics": DiagnosticArray,
}


def start_node(install, log, *arguments):
    """Start the installed executable as `ros2 run` would, in a sourced workspace with the venv active."""
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    environment.pop("NUMBA_CACHE_DIR", None)  # The install has been given the checkout's kernels.
    script = 'source "$0/setup.bash" && exec "$0/uniflow_ros/lib/uniflow_ros/flow_node" --ros-args "$@"'
    with log.open("w") as file:
        command = ["bash", "-c", script, install, *map(str, arguments)]
        return subprocess.Popen(command, stdout=file, stderr=subprocess.STDOUT, env=environment, cwd=install)


class Session:
    def __init__(self, install, log, *arguments, inputs=("/points",), outputs=OUTPUTS, quality=50):
        self.log, self.process = log, start_node(install, log, *arguments)
        rclpy.init()
        self.peer, self.received = rclpy.create_node("peer"), defaultdict(list)
        self.subscriptions = [
            self.peer.create_subscription(kind, topic, lambda m, topic=topic: self.received[topic].append(m), 50)
            for topic, kind in outputs.items()
        ]
        latched = QoSProfile(depth=10, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        self.publishers = {
            **{topic: self.peer.create_publisher(PointCloud2, topic, quality) for topic in inputs},
            "/tf": self.peer.create_publisher(TFMessage, "/tf", 50),
            "/tf_static": self.peer.create_publisher(TFMessage, "/tf_static", latched),
        }

    def connect(self):
        self.wait(lambda: all(publisher.get_subscription_count() for publisher in self.publishers.values()))
        self.wait(lambda: len(self.received["/diagnostics"]) >= 2)  # By now the node has matched this peer too.

    def publish(self, topic, raw):
        """Send a bag's bytes, which real rclpy must be able to read."""
        self.publishers[topic].publish(deserialize_message(bytes(raw), self.publishers[topic].msg_type))

    def send(self, topic, message):
        """Send a cloud or a TFMessage of the product's."""
        is_cloud = isinstance(message, Cloud)
        kind = messages.CLOUD if is_cloud else messages.TF
        self.publish(topic, messages.encode(messages.cloud_message(message) if is_cloud else message, kind))

    def play(self, items, output="/flow/points"):
        """Send records, waiting for each cloud's result so that a slow machine skips none."""
        for topic, _, message in items:
            count = len(self.received[output])
            self.send(topic, message)
            if isinstance(message, Cloud):
                self.wait_for(output, count + 1)

    def says(self, text):
        """Return the status once it, and the log, hold some text."""
        self.wait(lambda: text in self.status().message and text in self.log.read_text())
        return self.status()

    def change(self, name, value):
        parameters = [Parameter(name, value=value).to_parameter_msg()]
        return self.call(SetParameters, "/flow_node/set_parameters", parameters=parameters).results[0]

    def call(self, kind, service, **request):
        client = self.peer.create_client(kind, service)
        self.wait(client.service_is_ready)
        future = client.call_async(kind.Request(**request))
        self.wait(future.done)
        return future.result()

    def status(self):
        return self.received["/diagnostics"][-1].status[0]

    def wait(self, condition):
        deadline = time.monotonic() + PATIENCE_S
        while not condition():
            assert self.process.poll() is None, self.log.read_text()
            assert time.monotonic() < deadline, self.log.read_text()
            rclpy.spin_once(self.peer, timeout_sec=0.02)

    def wait_for(self, topic, count):
        self.wait(lambda: len(self.received[topic]) >= count)

    def diagnostics(self):
        return {item.key: item.value for item in self.status().values}

    def interrupt(self):
        self.process.send_signal(signal.SIGINT)
        return self.process.wait(PATIENCE_S)

    def close(self):
        self.process.kill()
        self.process.wait()
        self.peer.destroy_node()
        rclpy.shutdown()
