"""A bag or a folder of scans, as one sequence of clouds and transforms."""

import heapq
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from uniflow_core.common.errors import UniflowError
from uniflow_core.common.settings import Settings
from uniflow_core.io.cloud import Cloud
from uniflow_core.io.laser_scan import ScanCloud
from uniflow_core.stream.records import ReceivedCloud
from uniflow_train.recordings.bag_files import NoBagError
from uniflow_train.recordings.folders import Folder, FolderOptions, scan_files
from uniflow_train.recordings.messages import SCAN, STATIC_TF_TOPIC, TF, TF_TOPIC, transform_message
from uniflow_train.recordings.reader import Record, open_bag
from uniflow_train.recordings.writer import LIDAR_FRAME


class Reading(NamedTuple):
    """How a recording is read and estimated."""

    settings: Settings
    topics: Sequence[str] = ()
    folder: FolderOptions = FolderOptions()


class Transforms(NamedTuple):
    """A TFMessage, and whether it belongs on /tf or /tf_static."""

    topic: str
    time_ns: int
    message: Any


class BadCloud(NamedTuple):
    """A cloud that cannot be read."""

    sensor: int
    time_ns: int
    reason: str


Event = ReceivedCloud | BadCloud | Transforms


class Recording(NamedTuple):
    """The chosen cloud topics, and all that serves them."""

    topics: list[str]
    clouds: int
    static: list[Transforms]
    """These hold for all time, however late they were recorded. They are among the events too."""
    events: Iterator[Event]
    choices: list[str]
    """What was inferred."""


@contextmanager
def open_recording(path: Path, reading: Reading, warn: Callable[[str], None]) -> Iterator[Recording]:
    """Open whichever kind a path is. `warn` hears of what is left out."""
    settings, topics, options = reading
    if files := scan_files(path, warn):
        if topics:
            raise UniflowError(f"{path} has no topics: leave out --topic")
        folder = Folder(files, options)
        if settings.ego_motion == "tf" and not folder.odometry:
            raise UniflowError(f"{path} has no TF: give --poses, or leave out --ego-motion tf")
        poses = _poses(folder, settings.odom_frame)
        scans = _scans(folder, warn)
        events = heapq.merge(poses, scans, key=lambda event: event.time_ns)
        yield Recording(["/points"], len(files), [], events, folder.choices)
        return
    with ExitStack() as stack:
        try:
            bag = stack.enter_context(open_bag(path, warn))
        except NoBagError as error:
            raise UniflowError(f"{error}, or a folder of .pcd, .ply or .bin scans") from None
        if options != FolderOptions():
            raise UniflowError(f"{path} is a bag, not a folder of scans: leave out --rate, --bin-floats and --poses")
        chosen = [bag.cloud_topic(name, or_scan=True) for name in topics] or [bag.cloud_topic(None, or_scan=True)]
        if settings.ego_motion == "tf" and not bag.transform_topics(chosen[0]):
            others = ", ".join(bag.topics_of(TF))
            raise UniflowError(
                f"{bag.path} has no /tf{f' for {chosen[0]}, only {others}' if others else ''}: "
                "record odometry, or pass --ego-motion icp, or --ego-motion none for a fixed sensor"
            )
        roles = {name: role for topic in chosen for name, role in bag.transform_topics(topic).items()}
        latched = bag.read([name for name in roles if roles[name] == STATIC_TF_TOPIC])
        static = [event for event in _decoded(latched, [], roles, lambda _: None) if isinstance(event, Transforms)]
        clouds = sum(bag.topics[name].messages for name in chosen)
        yield Recording(chosen, clouds, static, _decoded(bag.read({*chosen, *roles}), chosen, roles, warn), [])


def _decoded(
    records: Iterator[Record], topics: list[str], roles: dict[str, str], warn: Callable[[str], None]
) -> Iterator[Event]:
    for record in records:
        try:
            if record.topic in roles:
                yield Transforms(roles[record.topic], record.time_ns, record.message)
            else:
                cloud = (ScanCloud if record.kind == SCAN else Cloud).from_message(record.message)
                yield ReceivedCloud(cloud, topics.index(record.topic), record.time_ns)
        except UniflowError as error:
            if record.topic in roles:
                warn(f"some of {record.topic} is skipped, because {error}")
            else:
                where = f"on {record.topic} at {record.time_ns / 1e9:.3f} s"
                yield BadCloud(topics.index(record.topic), record.time_ns, f"{where} {error}")


def _scans(folder: Folder, warn: Callable[[str], None]) -> Iterator[Event]:
    for index, stamp_ns in enumerate(folder.stamps_ns):
        try:
            yield ReceivedCloud(folder.cloud(index, warn), 0, stamp_ns)
        except UniflowError as error:
            yield BadCloud(0, stamp_ns, f"in {folder.files[index]} {error}")


def _poses(folder: Folder, odom_frame: str) -> Iterator[Event]:
    """Each pose comes at the time of the one before, so that no cloud waits for it, however sparse they are."""
    before_ns = None
    for stamp_ns, pose in folder.odometry:
        message = transform_message(odom_frame, LIDAR_FRAME, stamp_ns, pose)
        yield Transforms(TF_TOPIC, stamp_ns if before_ns is None else before_ns, message)
        before_ns = stamp_ns
