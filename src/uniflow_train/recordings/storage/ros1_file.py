"""A ROS 1 bag, with or without the index that its recorder writes last."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack
from io import BytesIO
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from rosbags.rosbag1 import Reader
from rosbags.rosbag1.reader import Header, RecordType, decompressors, read_bytes, read_uint32

from uniflow_core.common.errors import UniflowError
from uniflow_train.recordings.damage import raise_unless_damage
from uniflow_train.recordings.storage.base import Channel, Storage, Stored


class Ros1File(Storage):
    """Messages come by the index if there is one, and otherwise in the file's order."""

    def __init__(self, path: Path, stack: ExitStack) -> None:
        super().__init__(path)
        self.is_ros1 = True
        self._reader: Reader | None = None
        try:
            self._reader = stack.enter_context(Reader(path))
        except Exception as error:  # Whatever is wrong with an index, the rest may be whole.
            raise_unless_damage(error, path)
            if str(error).startswith("Bag encryption"):
                remedy = "run ROS 1's `rosbag decrypt` on it, where its GPG key is"
                raise UniflowError(f"{path} is encrypted: {remedy}") from None
        if self._reader is None:
            self.survey(self._in_file_order())
            self.is_whole = False
            return
        for connection in self._reader.connections:
            self.counts[Channel(connection.topic, connection.msgtype)] += connection.msgcount
        self.start_ns, self.end_ns = self._reader.start_time, self._reader.end_time

    def read(self, channels: Collection[Channel]) -> Iterator[Stored]:
        if self._reader is None:
            yield from (each for each in islice(self._in_file_order(), self.counts.total()) if each.channel in channels)
            return
        wanted = [each for each in self._reader.connections if Channel(each.topic, each.msgtype) in channels]
        for connection, time_ns, data in self._reader.messages(wanted):
            yield Stored(Channel(connection.topic, connection.msgtype), time_ns, data)

    def _in_file_order(self) -> Iterator[Stored]:
        with self.path.open("rb") as file:
            if file.readline(16) == b"#ROSBAG V2.0\n":
                yield from _messages(file, self.path.stat().st_size, {})


def _messages(file: BinaryIO, size: int, channels: dict[int, Channel]) -> Iterator[Stored]:
    """An unfinished chunk claims to be empty, so that its records, unless compressed, simply follow it."""
    while file.tell() < size:
        header = Header.read(file)
        kind = header.get_uint8("op")
        data = read_bytes(file, min(read_uint32(file), size))
        if kind == RecordType.CHUNK and data:
            chunk = decompressors[header.get_string("compression")](data)
            yield from _messages(BytesIO(chunk), len(chunk), channels)
        elif kind == RecordType.CONNECTION:
            details = Header.read(BytesIO(len(data).to_bytes(4, "little") + data))
            channels[header.get_uint32("conn")] = Channel(header.get_string("topic"), details.get_string("type"))
        elif kind == RecordType.MSGDATA:
            yield Stored(channels[header.get_uint32("conn")], header.get_time("time"), data)
