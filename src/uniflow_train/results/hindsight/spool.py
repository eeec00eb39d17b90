"""A queue on disk, for the clouds that wait for later ones."""

import pickle
import tempfile
from collections import deque
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Generic, TypeVar

Item = TypeVar("Item")

_ITEMS_PER_FILE = 32


@dataclass
class _File:
    file: IO[bytes]
    written: int = 0
    read: int = 0
    offset: int = 0


class Spool(Generic[Item]):
    """Its files have no names, so a process that is killed leaves nothing."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._files = deque[_File]()

    def __len__(self) -> int:
        return sum(each.written - each.read for each in self._files)

    def put(self, item: Item) -> None:
        """Add an item at the end."""
        if not self._files or self._files[-1].written == _ITEMS_PER_FILE:
            self._files.append(_File(tempfile.TemporaryFile(dir=self._folder)))  # noqa: SIM115
        last = self._files[-1]
        last.file.seek(0, 2)
        pickle.dump(item, last.file, pickle.HIGHEST_PROTOCOL)
        last.written += 1

    def take(self) -> Item:
        """Remove the first item."""
        first = self._files[0]
        first.file.seek(first.offset)
        item: Item = pickle.load(first.file)
        first.offset = first.file.tell()
        first.read = first.read + 1
        if first.read == _ITEMS_PER_FILE:
            self._files.popleft().file.close()
        return item

    def close(self) -> None:
        """Give the disk's space back."""
        while self._files:
            self._files.pop().file.close()
