"""A first reading of a recording, which divides it into segments that can be labelled each by itself."""

import hashlib
import re
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from uniflow_core.common.errors import UniflowError
from uniflow_core.stream.records import ReceivedCloud
from uniflow_train.progress import progress
from uniflow_train.recordings.recording import Event, Reading, Transforms, open_recording
from uniflow_train.recordings.runner import is_scan

SEGMENT_S = 15.0
MARGIN_S = 2.0


class Segment(NamedTuple):
    """Some of a recording's primary clouds, by their numbers."""

    name: str
    clouds: range
    """It shares the last with the next segment, as a scene's last sweep has no flow."""
    context: range
    """Those and their margins, which are estimated too."""


class Survey(NamedTuple):
    """What a recording holds."""

    path: Path
    name: str
    """It ends in a hash of the primary LiDAR's points."""
    clouds: int
    interval_s: float
    fingerprint: str = ""
    """Of all else that decides its labels: stamps, transforms, and the other LiDARs' clouds."""
    hashes: frozenset[str] = frozenset()
    """Those that its name would end in, had it been cut off after any of its clouds."""

    @property
    def hash(self) -> str:
        """The one that its name ends in."""
        return self.name.rpartition("-")[2]

    def is_origin_of(self, scene: str) -> bool:
        """Say whether a scene was made from this recording, or from a copy of it that was cut off."""
        stem = self.name.removesuffix(self.hash)
        return scene.startswith(stem) and scene.removeprefix(stem).partition("-")[0] in self.hashes

    @property
    def duration_s(self) -> float:
        """Without any pauses."""
        return (self.clouds - 1) * self.interval_s

    def segments(self) -> list[Segment]:
        """Return equal ones, of about SEGMENT_S."""
        number = min(max(round(self.duration_s / SEGMENT_S), 1), self.clouds - 1)
        bounds = np.linspace(0, self.clouds - 1, number + 1).astype(int).tolist()
        margin = max(round(MARGIN_S / self.interval_s), 1)
        return [
            Segment(
                f"{self.name}-{index:04d}",
                range(first, last + 1),
                range(max(first - margin, 0), min(last + 1 + margin, self.clouds)),
            )
            for index, (first, last) in enumerate(pairwise(bounds))
        ]


def survey(path: Path, reading: Reading, warn: Callable[[str], None]) -> Survey:
    """Read a recording through. One with nothing to compare is refused."""
    stamps_ns = []
    hashes = []
    points = hashlib.sha256()
    rest = hashlib.sha256()
    is_planar: bool | None = None
    with open_recording(path, reading, warn) as recording:
        for event in progress(recording.events, f"Reading {path.name}"):
            if isinstance(event, Transforms):
                rest.update(str(event.message).encode())
            elif isinstance(event, ReceivedCloud):
                if is_planar is None and is_primary(event) and (is_planar := is_scan(event)):
                    raise UniflowError(f"{path} holds planar scans, for which nothing is trained: give 3D clouds")
                stamps_ns += [event.cloud.stamp_ns] * is_primary(event)
                (points if is_primary(event) else rest).update(event.cloud.data.data)
                hashes.append(points.hexdigest()[:8])
    rest.update(str(stamps_ns).encode())
    intervals_s = np.diff(stamps_ns) / 1e9
    if not (intervals_s > 0).any():
        cause = "its stamps never advance" if len(intervals_s) else "it has under two readable clouds"
        raise UniflowError(f"{path} is too short to label, as {cause}: give a longer recording")
    stem = re.sub(r"[^\w-]+", "_", path.resolve().stem, flags=re.ASCII).strip("_-")[:60] or "bag"
    interval_s = float(np.median(intervals_s[intervals_s > 0]))
    return Survey(path, f"{stem}-{hashes[-1]}", len(stamps_ns), interval_s, rest.hexdigest()[:12], frozenset(hashes))


def is_primary(event: Event) -> bool:
    """Say whether an event is one of the clouds that are counted."""
    return isinstance(event, ReceivedCloud) and event.sensor == 0
