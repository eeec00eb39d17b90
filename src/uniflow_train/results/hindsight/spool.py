"""A queue on disk, for the clouds that wait for later ones."""

import os
import pickle
import tempfile
from collections import deque
from pathlib import Path
from typing import IO, Generic, TypeVar

Item = TypeVar("Item")

_FILE_BYTES = 2**26  # About so many go into one file, so that the disk gets its space back as the queue is read.


class Spool(Generic[Item]):
    """Its files have no names, so a process that is killed leaves nothing. Each is closed once it has been read."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._places = deque[tuple[IO[bytes], int]]()
        """Each item's file and offset."""

    def __len__(self) -> int:
        return len(self._places)

    def put(self, item: Item) -> None:
        """Add an item at the end."""
        has_room = self._places and self._places[-1][1] < _FILE_BYTES
        file = self._places[-1][0] if has_room else tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
        self._places.append((file, file.seek(0, os.SEEK_END)))
        pickle.dump(item, file, pickle.HIGHEST_PROTOCOL)

    def take(self) -> Item:
        """Remove the first item."""
        file, offset = self._places.popleft()
        file.seek(offset)
        item: Item = pickle.load(file)
        if not self._places or self._places[0][0] is not file:
            file.close()
        return item

    def close(self) -> None:
        """Give the disk's space back."""
        for file, _ in self._places:
            file.close()
