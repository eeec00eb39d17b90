"""Streaming clouds and transforms from a rosbag2 folder, a .db3 or .mcap file, or a ROS 1 bag."""

from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import zstandard

from uniflow_core.common.errors import UniflowError
from uniflow_core.io.results import OBJECTS_TOPIC
from uniflow_train.recordings.bag_files import MCAP_START, METADATA, ROS1_START, SQLITE_START, bag_files
from uniflow_train.recordings.damage import parsing
from uniflow_train.recordings.messages import CLOUD, SCAN, STATIC_TF_TOPIC, TF, TF_TOPIC, TRUTH_TOPIC, decode
from uniflow_train.recordings.storage.base import Channel, Storage, temporary_copy
from uniflow_train.recordings.storage.mcap_file import McapFile
from uniflow_train.recordings.storage.ros1_file import Ros1File
from uniflow_train.recordings.storage.sqlite_file import SqliteFile

_STORAGES: dict[bytes, Callable[[Path, ExitStack], Storage]] = {
    SQLITE_START: SqliteFile,
    MCAP_START: McapFile,
    ROS1_START: Ros1File,
}
_ALIASES = {
    "sensor_msgs/PointCloud2": CLOUD,
    "sensor_msgs/LaserScan": SCAN,
    "tf2_msgs/TFMessage": TF,
    "tf/tfMessage": TF,
    "tf/msg/tfMessage": TF,
}


class Topic(NamedTuple):
    """A topic's message type, and how many messages it has."""

    kind: str
    messages: int


@dataclass(frozen=True)
class Record:
    """A message, with the time at which it was recorded."""

    topic: str
    time_ns: int
    kind: str
    data: bytes
    file: Path
    is_ros1: bool

    @cached_property
    def message(self) -> Any:
        """It is decoded only now, so that a reader can go on after one that is malformed."""
        with parsing(self.file, "copy or record the bag again", f"has a message whose bytes are no {self.kind}"):
            data = self.data
            if not self.is_ros1 and data.startswith(zstandard.FRAME_HEADER):  # No CDR message starts so.
                data = zstandard.ZstdDecompressor().decompressobj().decompress(data)
            return decode(data, self.kind, self.is_ros1)


class Bag:
    """An open bag. Only what is asked for is decoded, so other types cannot get in the way."""

    def __init__(self, path: Path, stack: ExitStack, warn: Callable[[str], None]) -> None:
        self.path = path
        self.warn = warn
        self._skipped: dict[str, tuple[int, str]] = {}
        """For each topic, how many messages were malformed, and the first one's fault."""
        opened = {file: _open(file, stack) for file in bag_files(path, warn)}
        self._files = {file: storage for file, storage in opened.items() if storage}
        for file in (each for each in opened if each not in self._files):
            cause = f"{file} does not start as SQLite, MCAP or a ROS 1 bag of format 2.0 does"
            if not self._files:
                raise UniflowError(f"{cause}: give the recording itself")
            warn(f"{cause}, and is left out: if it is a copy, copy it again")
        self.topics: dict[str, Topic] = {}
        for storage in self._files.values():
            for channel, messages in storage.counts.items():
                topic, kind = _standard(channel)
                before = self.topics.get(topic, Topic(kind, 0))
                if before.kind == kind:
                    self.topics[topic] = Topic(kind, before.messages + messages)
                elif channel.kind in (CLOUD, SCAN, TF) or not before.messages:  # One name can carry several types.
                    self.topics[topic] = Topic(kind, messages)
        filled = [storage for storage in self._files.values() if storage.counts.total()]
        start_ns = min((storage.start_ns for storage in filled), default=0)
        self.duration_s = (max((storage.end_ns for storage in filled), default=0) - start_ns) / 1e9
        for file, storage in self._files.items():
            if storage.is_whole:
                continue
            if not filled:
                raise UniflowError(f"{file} is cut off or damaged before its first message: copy or record it again")
            whole_s = (storage.end_ns - start_ns) / 1e9
            where = f"{whole_s:.2f} s into the recording" if storage.counts.total() else "at its start"
            warn(f"{file} is cut off or damaged {where}, and can be read no further: if it is a copy, copy it again")

    def topics_of(self, kind: str) -> list[str]:
        """Return the topics of one type that have messages."""
        return sorted(name for name, topic in self.topics.items() if topic.kind == kind and topic.messages)

    def cloud_topic(self, wanted: str | None, or_scan: bool = False) -> str:
        """Return the named topic, or the only one that holds neither objects nor an exported scene's labels.

        With `or_scan`, a LaserScan topic may be named too, and where there is no cloud, the only one is taken.
        """
        clouds = self.topics_of(CLOUD)
        found = clouds + self.topics_of(SCAN) * or_scan
        if not found:
            others = ", ".join(f"{name} ({topic.kind}, {topic.messages})" for name, topic in self.topics.items())
            raise UniflowError(
                f"{self.path} has no PointCloud2 messages: record a cloud topic (it has {others or 'none'})"
            )
        sensors = [name for name in clouds if name != TRUTH_TOPIC and not name.endswith(f"/{OBJECTS_TOPIC}")]
        if wanted is None and len(sensors := sensors or clouds or found) == 1:
            return sensors[0]
        if wanted is None or _absolute(wanted) not in found:
            kind = "cloud" if clouds else "scan"
            cause = f"has several {kind} topics" if wanted is None else f"has no {kind}s on {wanted}"
            raise UniflowError(f"{self.path} {cause}: choose one of {', '.join(found)} with --topic")
        return _absolute(wanted)

    @contextmanager
    def skipping(self, record: Record) -> Iterator[None]:
        """Count a message whose decoding fails, and go on. The warning comes as the bag is closed."""
        try:
            yield
        except UniflowError as error:
            count, first = self._skipped.get(record.topic, (0, f"at {record.time_ns / 1e9:.3f} s {error}"))
            self._skipped[record.topic] = count + 1, first

    def warn_of_skipped(self) -> None:
        """Name the topics that had such messages."""
        for topic, (count, first) in self._skipped.items():
            self.warn(f"skipped {count} of the messages on {topic}, the first because {first}")

    def transform_topics(self, cloud_topic: str) -> dict[str, str]:
        """Map the TF topics that serve a cloud topic to /tf or /tf_static.

        They are those in the namespaces that enclose it, or else those of the only namespace that has any.
        """
        found = {name: name.rpartition("/") for name in self.topics_of(TF)}
        spaces = {name: space for name, (space, _, last) in found.items() if f"/{last}" in (TF_TOPIC, STATIC_TF_TOPIC)}
        is_only = len(set(spaces.values())) == 1
        return {
            name: name.removeprefix(space)
            for name, space in spaces.items()
            if is_only or cloud_topic.startswith(f"{space}/")
        }

    def read(self, topics: Collection[str]) -> Iterator[Record]:
        """Yield the messages of some cloud and TF topics, in the order of recording."""
        wanted = {(topic, self.topics[topic].kind) for topic in topics}
        for file, storage in self._files.items():
            channels = {each for each in storage.counts if _standard(each) in wanted}
            # These were counted when the file was opened, so a fault among them is not the recording's end.
            missing = sum(storage.counts[each] for each in channels)
            with parsing(file, "check the disk, and copy it again or repair it", "cannot be read to its end"):
                for channel, time_ns, data in storage.read(channels) if missing else ():
                    missing -= 1
                    topic, kind = _standard(channel)
                    yield Record(topic, time_ns, kind, data, file, storage.is_ros1)
                if missing > 0:
                    raise ValueError(f"{missing} of its messages are missing")


@contextmanager
def open_bag(path: Path, warn: Callable[[str], None] | None = None) -> Iterator[Bag]:
    """Open a bag, given its folder, its metadata.yaml or one file. Without `warn`, one that is not whole is refused."""
    with ExitStack() as stack:
        bag = Bag(path.parent if path.name == METADATA and path.exists() else path, stack, warn or _refuse)
        yield bag
        bag.warn_of_skipped()


def _refuse(line: str) -> None:
    raise UniflowError(line)


def _open(file: Path, stack: ExitStack) -> Storage | None:
    """Go by the first bytes, not by the name. A file that was cut off within them, or never written, is no error."""
    plain = file
    if file.suffix.lower() == ".zstd":
        # The storage finds out for itself where a broken stream ended.
        with (
            temporary_copy(file, stack) as plain,
            file.open("rb") as source,
            plain.open("wb") as target,
            suppress(zstandard.ZstdError),
        ):
            zstandard.ZstdDecompressor().copy_stream(source, target)
    with plain.open("rb") as source:
        start = source.read(16).rstrip(b"\0")
    for magic, storage in reversed(_STORAGES.items()):
        if start.startswith(magic) or magic.startswith(start):
            return storage(plain, stack)
    return None


def _standard(channel: Channel) -> Channel:
    """Spell a topic and its type as ROS 2 does."""
    return Channel(_absolute(channel.topic), _ALIASES.get(channel.kind, channel.kind))


def _absolute(topic: str) -> str:
    return "/" + topic.lstrip("/")
