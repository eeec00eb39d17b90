"""A rosbag2 SQLite file. Only the columns that every release has are read."""

import os
import shutil
import sqlite3
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np

from uniflow_core.common.errors import UniflowError
from uniflow_train.recordings.damage import parsing, raise_unless_damage
from uniflow_train.recordings.storage.base import Channel, Storage, Stored, temporary_copy

_ROW = np.dtype([("id", np.int64), ("topic_id", np.int64), ("time_ns", np.int64)])
_ROWS = "SELECT id, topic_id, timestamp FROM messages"
_NEXT_ROW = "SELECT id, topic_id, timestamp, data FROM messages WHERE id > ? ORDER BY id LIMIT 1"


class SqliteFile(Storage):
    """The order of messages is kept in memory, as the file's own index is the first thing that a cut breaks."""

    def __init__(self, path: Path, stack: ExitStack) -> None:
        super().__init__(path)
        path = path.resolve()
        # A killed recorder leaves its last messages in a write-ahead log, which `immutable` ignores.
        log = path.with_name(f"{path.name}-wal")
        has_log = log.exists() and log.stat().st_size > 0
        readable = path
        if (rest := _partial_page(path)) and not has_log:  # SQLite would fill it up with zeros, and say nothing.
            with temporary_copy(path, stack) as copy:
                os.truncate(shutil.copyfile(path, copy), path.stat().st_size - rest)
            readable = copy
            self.is_whole = False
        mode = "mode=ro" if has_log else "immutable=1"
        self._database = stack.enter_context(
            closing(sqlite3.connect(f"{readable.resolve().as_uri()}?{mode}", uri=True))
        )
        self._channels: dict[int, Channel] = {}
        try:
            self._read_channels()
            rows = np.fromiter(self._database.execute(_ROWS), _ROW)
        except (sqlite3.DatabaseError, TypeError, ValueError) as error:
            if has_log and ("unable to open" in str(error) or "readonly" in str(error)):
                raise UniflowError(f"SQLite cannot open {log}: copy the bag into a folder that you can write") from None
            raise_unless_damage(error, path)
            if str(error).startswith("no such table") and self._is_another_programs():
                raise UniflowError(f"{path} is another program's SQLite database: give a rosbag2") from None
            self.is_whole = False
        if not self.is_whole:
            rows = np.array(self._whole_rows(), _ROW)
        self._rows = np.sort(rows[np.isin(rows["topic_id"], list(self._channels))], order=["time_ns", "id"])
        for number, channel in self._channels.items():
            self.counts[channel] += int(np.count_nonzero(self._rows["topic_id"] == number))
        if len(self._rows):
            self.start_ns, self.end_ns = self._rows["time_ns"][[0, -1]].tolist()

    def read(self, channels: Collection[Channel]) -> Iterator[Stored]:
        wanted = [number for number, channel in self._channels.items() if channel in channels]
        for row in self._rows[np.isin(self._rows["topic_id"], wanted)]:
            number, topic_id, time_ns = row.item()
            (data,) = self._database.execute("SELECT data FROM messages WHERE id = ?", (number,)).fetchone()
            yield Stored(self._channels[topic_id], time_ns, data)

    def _is_another_programs(self) -> bool:
        """A recorder that was killed at its start has made only some of its tables."""
        tables = {name for (name,) in self._database.execute("SELECT CAST(name AS BLOB) FROM sqlite_master")}
        return bool(tables) and tables.isdisjoint((b"schema", b"topics", b"messages"))

    def _read_channels(self) -> None:
        rows = self._database.execute("SELECT id, name, type FROM topics")
        self._channels = {int(number): Channel(str(topic), str(kind)) for number, topic, kind in rows}

    def _whole_rows(self) -> list[tuple[int, int, int]]:
        """Return the rows before the first that cannot be read to its end."""
        rows = []
        last = -1
        try:
            self._database.execute("PRAGMA writable_schema = ON")  # Opens a file that is shorter than it says.
            self._read_channels()
            while (row := self._database.execute(_NEXT_ROW, (last,)).fetchone()) and row[0] > last:
                last, topic_id, time_ns, _ = row
                rows.append((last, int(topic_id), int(time_ns)))
        except (sqlite3.DatabaseError, TypeError, ValueError) as error:
            raise_unless_damage(error, self.path)
            _read_through(self.path)
        return rows


def _read_through(path: Path) -> None:
    """SQLite calls a file malformed when the disk gives EIO. Only reading it without SQLite tells the two apart."""
    with parsing(path, "copy it again"), path.open("rb") as file:
        while file.read(2**20):
            pass


def _partial_page(path: Path) -> int:
    """Return how many bytes follow the last whole page."""
    with path.open("rb") as file:
        page_size = int.from_bytes(file.read(18)[16:], "big")
    return path.stat().st_size % (page_size if page_size > 1 else 2**16)
