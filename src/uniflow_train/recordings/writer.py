"""Writing a rosbag2 that Humble and Jazzy both accept: a SQLite folder with version 8 metadata, or an MCAP file."""

import re
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Final

from rosbags.interfaces import Connection, Qos, QosDurability, QosHistory, QosLiveliness, QosReliability, QosTime
from rosbags.rosbag2 import CompressionFormat, CompressionMode, StoragePlugin, Writer

from uniflow_core.common.arrays import Float64
from uniflow_core.common.errors import UniflowError
from uniflow_core.io.cloud import Cloud
from uniflow_core.io.laser_scan import ScanCloud
from uniflow_core.io.results import StampedOccupancy, StampedOdometry
from uniflow_train.output import staged
from uniflow_train.recordings import messages

LIDAR_FRAME = "lidar"
BASE_FRAME = "base_link"

_METADATA_VERSION: Final = 8
_FOREVER = QosTime(0, 0)
# Without this, a subscriber that starts after playback does would miss the static transforms,
# and Nav2, which asks for a latched grid, would get none.
_LATCHED = Qos(
    QosHistory.KEEP_LAST, 100, QosReliability.RELIABLE, QosDurability.TRANSIENT_LOCAL, _FOREVER, _FOREVER,
    QosLiveliness.AUTOMATIC, _FOREVER, avoid_ros_namespace_conventions=False,
)  # fmt: skip


class BagWriter:
    """Adds each topic when its first message comes."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._connections: dict[str, Connection] = {}

    def write_cloud(self, topic: str, time_ns: int, cloud: Cloud) -> None:
        """Record a cloud at a time."""
        self._write(topic, messages.CLOUD, time_ns, messages.cloud_message(cloud))

    def write_scan(self, topic: str, time_ns: int, cloud: ScanCloud) -> None:
        """Record a LaserScan at a time."""
        self._write(topic, messages.SCAN, time_ns, messages.scan_message(cloud))

    def write_transforms(self, topic: str, time_ns: int, message: Any) -> None:
        """Record a TFMessage, from ROS 1 or ROS 2, at a time."""
        self._write(topic, messages.TF, time_ns, message)

    def write_odometry(self, topic: str, time_ns: int, odometry: StampedOdometry) -> None:
        """Record a motion at a time."""
        self._write(topic, messages.ODOMETRY, time_ns, messages.odometry_message(odometry))

    def write_occupancy(self, topic: str, time_ns: int, grid: StampedOccupancy) -> None:
        """Record a grid at a time."""
        self._write(topic, messages.OCCUPANCY, time_ns, messages.occupancy_message(grid))

    def write_mount(self, time_ns: int, base_from_lidar: Float64) -> None:
        """Record where the frame `lidar` is on `base_link`."""
        message = messages.transform_message(BASE_FRAME, LIDAR_FRAME, time_ns, base_from_lidar)
        self.write_transforms(messages.STATIC_TF_TOPIC, time_ns, message)

    def write_sweep(self, cloud: Cloud, odom_from_base: Float64) -> None:
        """Record a cloud on /points at its own stamp, after the odometry for that stamp."""
        message = messages.transform_message("odom", BASE_FRAME, cloud.stamp_ns, odom_from_base)
        self.write_transforms(messages.TF_TOPIC, cloud.stamp_ns, message)
        self.write_cloud("/points", cloud.stamp_ns, cloud)

    def _write(self, topic: str, kind: str, time_ns: int, message: Any) -> None:
        if topic not in self._connections:
            offered = [_LATCHED] if topic == messages.STATIC_TF_TOPIC or kind == messages.OCCUPANCY else []
            self._connections[topic] = self._writer.add_connection(
                topic, kind, typestore=messages.typestore(), offered_qos_profiles=offered
            )
        self._writer.write(self._connections[topic], time_ns, messages.encode(message, kind))


@contextmanager
def staged_bag(output: Path, force: bool) -> Iterator[BagWriter]:
    """Write a bag that appears whole or not at all: a compressed file if its name ends in .mcap, else a folder."""
    is_mcap = output.suffix.lower() == ".mcap"
    contents, create = ((), _create_mcap) if is_mcap else (("metadata.yaml", "*.db3"), create_bag)
    with staged(output, force, contents) as draft, create(draft) as bag:
        yield bag


@contextmanager
def _create_mcap(path: Path) -> Iterator[BagWriter]:
    """rosbags writes only folders. The file in one holds its own copy of the metadata."""
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        writer = Writer(Path(scratch, "bag"), version=_METADATA_VERSION, storage_plugin=StoragePlugin.MCAP)
        writer.set_compression(CompressionMode.STORAGE, CompressionFormat.ZSTD)
        with writer:
            yield BagWriter(writer)
        Path(scratch, "bag", "bag.mcap").replace(path)


@contextmanager
def create_bag(path: Path) -> Iterator[BagWriter]:
    """Write a new bag folder."""
    if re.search(r"[?#]|%[0-9A-Fa-f]{2}", str(path)):  # rosbags hands the path to SQLite as a URI, unescaped.
        raise UniflowError("a bag cannot be written under a path with ?, # or a %-escape in it: choose another output")
    try:
        with Writer(path, version=_METADATA_VERSION) as writer:
            yield BagWriter(writer)
    except sqlite3.Error as error:
        raise UniflowError(f"cannot write the bag {path.name} ({error}): free some disk space") from None
