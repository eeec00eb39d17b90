"""An MCAP file, with or without the summary that its recorder writes last."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

from mcap import records
from mcap.reader import make_reader
from mcap.stream_reader import StreamReader

from uniflow_train.recordings.damage import raise_unless_damage
from uniflow_train.recordings.storage.base import Channel, Storage, Stored


class McapFile(Storage):
    """Messages come by the index if there is one, and otherwise in the file's order, as rosbag2 plays them."""

    def __init__(self, path: Path, stack: ExitStack) -> None:
        super().__init__(path)
        self._channels: dict[int, Channel] = {}
        self._is_indexed = False
        try:
            self._read_summary()
        except Exception as error:  # Whatever is wrong with a summary, the rest may be whole.
            raise_unless_damage(error, path)
            self.counts.clear()
            self.survey(self._in_file_order())

    def _read_summary(self) -> None:
        with self.path.open("rb") as file:
            reader = make_reader(file)
            self.is_ros1 = reader.get_header().profile == "ros1"
            summary = reader.get_summary()
        if not summary or not (statistics := summary.statistics):
            raise ValueError("it has no statistics")
        for number, channel in summary.channels.items():
            kind = summary.schemas[channel.schema_id].name if channel.schema_id else ""
            self._channels[number] = Channel(channel.topic, kind)
            self.counts[self._channels[number]] += statistics.channel_message_counts.get(number, 0)
        if self.counts.total() != statistics.message_count:
            raise ValueError("its counts disagree")
        self.start_ns, self.end_ns = statistics.message_start_time, statistics.message_end_time
        self._is_indexed = any(chunk.message_index_offsets for chunk in summary.chunk_indexes)

    def read(self, channels: Collection[Channel]) -> Iterator[Stored]:
        if not self._is_indexed:
            yield from (each for each in islice(self._in_file_order(), self.counts.total()) if each.channel in channels)
            return
        with self.path.open("rb") as file:
            for *_, message in make_reader(file, validate_crcs=True).iter_messages([each.topic for each in channels]):
                if (channel := self._channels[message.channel_id]) in channels:
                    yield Stored(channel, message.log_time, message.data)

    def _in_file_order(self) -> Iterator[Stored]:
        kinds, channels = {0: ""}, {}
        with self.path.open("rb") as file:
            for record in StreamReader(file, validate_crcs=True).records:
                if isinstance(record, records.Schema):
                    kinds[record.id] = record.name
                elif isinstance(record, records.Channel):
                    channels[record.id] = Channel(record.topic, kinds[record.schema_id])
                elif isinstance(record, records.Message):
                    yield Stored(channels[record.channel_id], record.log_time, record.data)
