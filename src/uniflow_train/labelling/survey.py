"""A first reading of a recording, which divides it into pieces that can be labelled each by itself."""

import hashlib
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple, TypeGuard

import numpy as np

from uniflow_core.common.errors import UniflowError
from uniflow_core.common.settings import Settings
from uniflow_core.sync.records import ReceivedCloud
from uniflow_train.bags.folders import FolderOptions
from uniflow_train.bags.recording import Event, Transforms, open_recording
from uniflow_train.progress import progress

PIECE_S, MARGIN_S = 15.0, 2.0
_TF_KEPT_S = 10.0


class Reading(NamedTuple):
    """How every recording of a run is read and estimated."""

    settings: Settings
    topics: Sequence[str] = ()
    folder: FolderOptions = FolderOptions()


class Piece(NamedTuple):
    """Some of a recording's primary clouds, by their numbers."""

    name: str
    clouds: range
    """It shares the last with the next piece, as a scene's last sweep has no flow."""
    context: range
    """Those and their margins, which are estimated too."""


class Survey(NamedTuple):
    """What a recording holds."""

    path: Path
    name: str
    """The same wherever it lies, and another for each recording."""
    clouds: int
    interval_s: float

    @property
    def duration_s(self) -> float:
        """Without any pauses."""
        return (self.clouds - 1) * self.interval_s

    def pieces(self) -> list[Piece]:
        """Return equal ones, of about PIECE_S."""
        number = min(max(round(self.duration_s / PIECE_S), 1), self.clouds - 1)
        bounds, margin = (
            np.linspace(0, self.clouds - 1, number + 1).astype(int).tolist(),
            round(MARGIN_S / self.interval_s),
        )
        return [
            Piece(
                f"{self.name}-{index:04d}",
                range(first, last + 1),
                range(max(first - margin, 0), min(last + 1 + margin, self.clouds)),
            )
            for index, (first, last) in enumerate(pairwise(bounds))
        ]


def survey(path: Path, reading: Reading, warn: Callable[[str], None]) -> Survey:
    """Read a recording through. One with nothing to compare is refused."""
    stamps_ns, digest = [], hashlib.sha256()
    with open_recording(path, reading.topics, reading.folder, reading.settings, warn) as recording:
        primary = (event.cloud for event in recording.events if _is_primary(event))
        for cloud in progress(primary, f"Reading {path.name}", recording.clouds // len(recording.topics)):
            stamps_ns.append(cloud.stamp_ns)
            digest.update(str(cloud.stamp_ns).encode() + cloud.data[:256].tobytes())
    intervals_s = np.diff(stamps_ns) / 1e9
    if not (intervals_s > 0).any():
        cause = "its stamps never advance" if len(intervals_s) else "it has under two readable clouds"
        raise UniflowError(f"{path} is too short to label, as {cause}: give a longer recording")
    stem = re.sub(r"[^\w-]+", "_", path.resolve().stem, flags=re.ASCII).strip("_-")[:60] or "bag"
    return Survey(
        path, f"{stem}-{digest.hexdigest()[:8]}", len(stamps_ns), float(np.median(intervals_s[intervals_s > 0]))
    )


class Playback:
    """Gives the events of one piece after another, in a single reading of the recording."""

    def __init__(self, events: Iterator[Event]) -> None:
        self._events, self._number = events, -1
        self._clouds, self._transforms = deque[tuple[int, Event]](), deque[Transforms]()
        """Those that were read, and that a later piece may need. Each cloud has the number of the last primary."""
        self._numbers: dict[tuple[int, int], int] = {}

    def number_of(self, received: ReceivedCloud) -> int | None:
        """Return the number of one of the present piece's clouds, if it is a primary."""
        return None if received.sensor else self._numbers.get(_key(received))

    def play(self, piece: Piece, following: Piece | None) -> Iterator[Event]:
        """Yield a piece's context, and the transforms of the seconds before."""
        kept_from, context = following.context.start if following else piece.context.stop, piece.context
        earlier = [(number, event) for number, event in self._clouds if number in context]
        self._clouds = deque(each for each in self._clouds if each[0] >= kept_from)
        self._numbers = {_key(event): number for number, event in earlier if _is_primary(event)}
        if earlier:
            yield from sorted([*self._transforms, *(event for _, event in earlier)], key=lambda event: event.time_ns)
        has_started = bool(earlier)
        while self._number < context.stop and (event := next(self._events, None)) is not None:
            self._keep(event, kept_from)
            if _is_primary(event) and self._number in context:
                self._numbers[_key(event)] = self._number
            if max(self._number, 0) in context:
                if not has_started:
                    yield from (each for each in list(self._transforms) if each is not event)
                has_started = True
                yield event

    def _keep(self, event: Event, kept_from: int) -> None:
        self._number += _is_primary(event)
        if not isinstance(event, Transforms):
            self._clouds.extend([(self._number, event)] * (self._number >= kept_from))
            return
        self._transforms.append(event)
        while event.time_ns - self._transforms[0].time_ns > 1e9 * _TF_KEPT_S:
            self._transforms.popleft()


def _is_primary(event: Event) -> TypeGuard[ReceivedCloud]:
    return isinstance(event, ReceivedCloud) and event.sensor == 0


def _key(received: ReceivedCloud) -> tuple[int, int]:
    return received.time_ns, received.cloud.stamp_ns
