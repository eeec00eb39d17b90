"""Send the node a looping drive over DDS: at its own pace, as a flood, and then for long. It needs rclpy.

python benchmarks/soak.py BAG [--minutes M] [--soak-hz HZ] [--stall-s S] [-- ROS arguments for the node]
"""

import argparse
import itertools
import os
import signal
import struct
import subprocess
import sys
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from rclpy.executors import SingleThreadedExecutor
from rclpy.qos import DurabilityPolicy, QoSProfile
from sensor_msgs.msg import PointCloud2
from tf2_msgs.msg import TFMessage
from visualization_msgs.msg import MarkerArray

from uniflow_core.io.cloud import Cloud
from uniflow_core.io.tf_buffer import TransformBuffer
from uniflow_train.recordings import messages
from uniflow_train.recordings.reader import open_bag

FLOOD_HZ = 25
WARM_UP, PARTS = 0.1, 9  # Of the soak; the rest is judged in parts.
STAMP = struct.Struct("<iI")
CLOUD_STAMP_AT, TF_STAMP_AT = 4, 8  # In a message's bytes.


class Drive(NamedTuple):
    """Messages' bytes. Played there and back, so that the tracks never start afresh. ICP may lose a sharp reversal."""

    sweeps: list[tuple[bytes, bytes]]
    """Each cloud, and its pose."""
    mount: bytes


def read_drive(path: Path, point_bytes: int) -> Drive:
    def encoded(parent: str, child: str, pose: np.ndarray) -> bytes:
        return bytes(messages.encode(messages.transform_message(parent, child, 0, pose), messages.TF))

    transforms, clouds = TransformBuffer(), []
    with open_bag(path) as bag:
        sweeps, mount = [], np.eye(4)
        for record in bag.read([bag.cloud_topic(None), *bag.topics_of(messages.TF)]):
            if record.kind == messages.TF:
                transforms.add(record.message, is_static=record.topic == messages.STATIC_TF_TOPIC)
            else:
                clouds.append(Cloud.from_message(record.message))
            while clouds and (pose := transforms.find("odom", clouds[0].frame_id, clouds[0].stamp_ns)) is not None:
                cloud = clouds.pop(0)
                if (found := transforms.find("base_link", cloud.frame_id, cloud.stamp_ns)) is not None:
                    mount = found
                if point_bytes > cloud.point_step:
                    table = np.zeros((len(cloud), point_bytes), np.uint8)
                    table[:, : cloud.point_step] = cloud.records().reshape(-1, 1).view(np.uint8)
                    cloud = replace(
                        cloud, point_step=point_bytes, row_step=cloud.width * point_bytes, data=table.ravel()
                    )
                data = bytes(messages.encode(messages.cloud_message(cloud), messages.CLOUD))
                sweeps.append((data, encoded("odom", "base_link", pose @ np.linalg.inv(mount))))
    if len(sweeps) < 3:
        sys.exit(f"{path} has too few clouds with a pose in odom")
    return Drive(sweeps + sweeps[-2:0:-1], encoded("base_link", cloud.frame_id, mount))


class Peer:
    """The driver, the odometry and a subscriber, in one."""

    def __init__(self, node: subprocess.Popen, drive: Drive, sensor_hz: float) -> None:
        self.node, self.sent, self.heard, self.counts = node, 0, 0, Counter()
        self.memory_mb: list[tuple[float, float]] = []
        """Resident, and its heaps alone: without libraries, which can be evicted, and the sender's shared memory."""
        self.delays_ms: list[float] = []
        self._sweeps, self._period_ns = itertools.cycle(drive.sweeps), round(1e9 / sensor_hz)
        self._sent_s: list[float] = []
        self._answered = 0
        peer, self._executor = rclpy.create_node("soak"), SingleThreadedExecutor()
        self._executor.add_node(peer)
        peer.create_subscription(DiagnosticArray, "/diagnostics", self._on_report, 10)
        peer.create_subscription(PointCloud2, "/flow/points", self._on_result, 5, raw=True)
        for kind, name in ((PointCloud2, "moving"), (PointCloud2, "objects"), (MarkerArray, "markers")):
            peer.create_subscription(kind, f"/flow/{name}", lambda _: None, 5, raw=True)
        self._clouds = peer.create_publisher(PointCloud2, "/points", 5)
        self._poses = peer.create_publisher(TFMessage, "/tf", 100)
        latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        peer.create_publisher(TFMessage, "/tf_static", latched).publish(drive.mount)
        while len(self.memory_mb) < 2:
            self.spin(time.monotonic() + 0.1)

    def spin(self, until_s: float) -> None:
        if self.node.poll() is not None:
            sys.exit("the node has ended")
        for _ in range(4):
            self._executor.spin_once(0)
        while (left_s := until_s - time.monotonic()) > 0:
            self._executor.spin_once(left_s)

    def send(self) -> None:
        self._sent_s.append(time.monotonic())
        self.sent += 1
        (cloud, pose), stamp = next(self._sweeps), STAMP.pack(*divmod(self.sent * self._period_ns, 10**9))
        for publisher, data, at in ((self._poses, pose, TF_STAMP_AT), (self._clouds, cloud, CLOUD_STAMP_AT)):
            publisher.publish(b"".join([data[:at], stamp, memoryview(data)[at + STAMP.size :]]))

    def pace(self, seconds: float) -> None:
        """Keep one cloud waiting, so that the node is never idle and need skip none."""
        end_s = time.monotonic() + seconds
        while time.monotonic() < end_s:
            if self.sent - self._answered < 2 or time.monotonic() - self._sent_s[-1] > 1:
                self.send()
                if self.sent - self._answered == 1:  # Two at once would cost the first.
                    self.spin(time.monotonic() + 0.01)
            else:
                self._executor.spin_once(0.1)

    def flood(self, seconds: float, rate_hz: float) -> None:
        start_s = time.monotonic()
        for number in range(1, round(seconds * rate_hz) + 1):
            self.send()
            self.spin(start_s + number / rate_hz)

    def stall(self, seconds: float, rate_hz: float) -> None:
        """Stop the node while clouds keep coming, as a busy host does."""
        self.node.send_signal(signal.SIGSTOP)
        try:
            self.flood(seconds, rate_hz)
        finally:
            self.node.send_signal(signal.SIGCONT)

    def cpu_s(self) -> float:
        fields = Path(f"/proc/{self.node.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def _on_result(self, data: bytes) -> None:
        seconds, nanoseconds = STAMP.unpack_from(data, CLOUD_STAMP_AT)
        self.heard, self._answered = self.heard + 1, (seconds * 10**9 + nanoseconds) // self._period_ns
        self.delays_ms.append(1e3 * (time.monotonic() - self._sent_s[self._answered - 1]))

    def _on_report(self, message: DiagnosticArray) -> None:
        status = Path(f"/proc/{self.node.pid}/status").read_text()
        resident, heaps = (int(status.partition(key)[2].split()[0]) / 1024 for key in ("VmRSS:", "RssAnon:"))
        self.memory_mb.append((resident, heaps))
        values = ((each.key, each.value) for each in message.status[0].values)
        self.counts = Counter({key: int(value) for key, value in values if key.startswith(("pub", "drop", "lost"))})


def compare_rates(peer: Peer, rounds: int, seconds: float) -> None:
    """Take turns, so that a change in the host's load meets all alike. 25 Hz is no flood for a node that keeps up."""
    peer.pace(2)
    names = ("its own pace", f"{FLOOD_HZ} Hz", "twice its own pace")
    results, wall_s, cpu_s = Counter(), Counter(), Counter()
    for name in names * rounds:
        heard, start_s, start_cpu_s = peer.heard, time.monotonic(), peer.cpu_s()
        if name == names[0]:
            peer.pace(seconds)
        else:
            peer.flood(seconds, FLOOD_HZ if name == names[1] else 2 * results[names[0]] / wall_s[names[0]])
        results[name] += peer.heard - heard
        wall_s[name] += time.monotonic() - start_s
        cpu_s[name] += peer.cpu_s() - start_cpu_s
    print("fed at                results a second   of its own pace   node's CPU, ms a result")
    for name in names:
        rate_hz, own_hz = (results[each] / wall_s[each] for each in (name, names[0]))
        print(f"{name:20}{rate_hz:18.1f}{rate_hz / own_hz:18.0%}{1e3 * cpu_s[name] / max(results[name], 1):26.1f}")


def soak(peer: Peer, seconds: float, rate_hz: float, stall_s: float) -> None:
    """Neither the warm-up nor the first part has a stall, so whatever stalls leave behind counts as growth."""
    peer.flood(WARM_UP * seconds, rate_hz)
    print("part   results a second   resident MB: median, most, median of heaps   delay, ms: median, 99th percentile")
    part_s, medians_mb = (1 - WARM_UP) * seconds / PARTS, []
    for part in range(1, PARTS + 1):
        peer.memory_mb, peer.delays_ms = [], []
        stalled_s = min(stall_s, part_s / 3) * (part > 1)
        peer.stall(stalled_s, rate_hz)
        peer.flood(part_s - stalled_s, rate_hz)
        medians_mb.append(np.median(peer.memory_mb, 0))
        print(
            f"{part:4}{len(peer.delays_ms) / part_s:19.1f}"
            f"{medians_mb[-1][0]:22.0f}{max(peer.memory_mb)[0]:6.0f}{medians_mb[-1][1]:17.0f}"
            f"{np.median(peer.delays_ms):20.0f}{np.percentile(peer.delays_ms, 99):17.0f}",
            flush=True,
        )
    growths = (np.array(medians_mb) - medians_mb[0]).T / medians_mb[0][0]
    for name, growth in zip(("resident memory", "its heaps"), growths, strict=True):
        print(f"after warm-up, {name} grew by {growth[-1]:.1%} of the resident memory, at most {growth.max():.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("bag", type=Path, help="with one LiDAR, and its poses in odom")
    parser.add_argument("ros_arguments", nargs="*", help="such as -- -p ego_motion:=icp")
    parser.add_argument("--rounds", type=int, default=4, help="of five seconds at each rate; 0 for none")
    parser.add_argument("--minutes", type=float, default=30, help="of the soak; 0 for none")
    parser.add_argument("--soak-hz", type=float, default=FLOOD_HZ, help="clouds sent a second in the soak")
    parser.add_argument("--stall-s", type=float, default=3, help="for which the node is stopped, eight times")
    parser.add_argument("--sensor-hz", type=float, default=FLOOD_HZ, help="the rate that the stamps show")
    parser.add_argument("--point-bytes", type=int, default=0, help="pad each point, as to an Ouster's 48")
    given = parser.parse_intermixed_args()
    drive = read_drive(given.bag, given.point_bytes)
    os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
    os.environ.setdefault("ROS_DOMAIN_ID", "17")
    os.environ.setdefault("FASTRTPS_DEFAULT_PROFILES_FILE", str(Path(__file__).parents[1] / "config/fastdds.xml"))
    rclpy.init()
    node = subprocess.Popen([sys.executable, "-m", "uniflow_ros", "--ros-args", *given.ros_arguments])
    try:
        peer = Peer(node, drive, given.sensor_hz)
        if given.rounds:
            compare_rates(peer, given.rounds, 5)
        if given.minutes:
            soak(peer, 60 * given.minutes, given.soak_hz, given.stall_s)
        peer.spin(time.monotonic() + 3)
        size_mb = np.mean([len(cloud) for cloud, _ in drive.sweeps]) / 1e6
        print(f"sent {peer.sent:,} clouds of {size_mb:.1f} MB, and heard {peer.heard:,} results; {dict(+peer.counts)}")
        print(f"unaccounted for: {peer.sent - peer.counts.total()}")
        peak_kb = int(Path(f"/proc/{node.pid}/status").read_text().partition("VmHWM:")[2].split()[0])
        print(f"the node's peak resident memory: {peak_kb / 1024:.0f} MB")
    finally:
        node.send_signal(signal.SIGINT)
        print(f"the node ended with status {node.wait()}")
        rclpy.try_shutdown()


if __name__ == "__main__":
    main()
