"""What every kind of storage file offers."""

import errno
import tempfile
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from uniflow_core.common.errors import UniflowError
from uniflow_train.output import temporary_folder
from uniflow_train.recordings.damage import raise_unless_damage


class Channel(NamedTuple):
    """A topic and its type, as the file spells them."""

    topic: str
    kind: str


class Stored(NamedTuple):
    """A message's bytes."""

    channel: Channel
    time_ns: int
    data: bytes


@contextmanager
def temporary_copy(original: Path, stack: ExitStack) -> Iterator[Path]:
    """Yield a path to write a file's readable form to. It lasts as long as the stack."""
    try:
        yield stack.enter_context(temporary_folder()) / "copy"
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise UniflowError(
            f"{tempfile.gettempdir()} has no room for a readable copy of {original}: set TMPDIR to a folder that has"
        ) from None


class Storage(ABC):
    """One open file. Its counts and times are those of the part that is whole."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.counts: Counter[Channel] = Counter()
        self.start_ns = 2**64
        self.end_ns = 0
        self.is_ros1 = False
        self.is_whole = True

    @abstractmethod
    def read(self, channels: Collection[Channel]) -> Iterator[Stored]:
        """Yield some channels' messages, in the order of recording."""

    def survey(self, messages: Iterator[Stored]) -> None:
        """Count the messages of a file that has no index, up to its first fault."""
        try:
            for channel, time_ns, _ in messages:
                self.counts[channel] += 1
                self.start_ns, self.end_ns = min(self.start_ns, time_ns), max(self.end_ns, time_ns)
        except Exception as error:  # Each parser and decompressor has errors of its own.
            raise_unless_damage(error, self.path)
            self.is_whole = False
