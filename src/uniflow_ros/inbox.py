"""Clouds on their way from the subscription to the worker."""

import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from uniflow_core.clouds import Cloud
from uniflow_core.stream import Placement
from uniflow_core.transforms import TransformError
from uniflow_ros.health import Drop

_CAPACITY = 64


class Job(NamedTuple):
    """A cloud that can be processed."""

    cloud: Cloud
    placement: Placement
    arrival_s: float
    """On the monotonic clock, since simulated time can stall."""
    skipped: list[tuple[Cloud, Placement]]
    """Those that came since the last job, oldest first. They still serve as history."""


class Inbox:
    """Hands out the newest cloud whose transform is there. With late TF that is not the newest cloud."""

    def __init__(
        self, place: Callable[[Cloud], Placement], timeout_s: float, drop: Callable[[Drop, str], None]
    ) -> None:
        self._place, self._timeout_s, self._drop = place, timeout_s, drop
        self._waiting: list[tuple[Cloud, float]] = []
        self._changed = threading.Condition()
        self._is_closed = False

    def put(self, cloud: Cloud) -> None:
        """Add a cloud that has just arrived."""
        with self._changed:
            self._waiting.append((cloud, time.monotonic()))
            if len(self._waiting) > _CAPACITY:
                self._discard(self._waiting.pop(0)[0])
            self._changed.notify()

    def retry(self) -> None:
        """Say that transforms have arrived."""
        with self._changed:
            if self._waiting:
                self._changed.notify()

    def close(self) -> None:
        """Make `take` return None."""
        with self._changed:
            self._is_closed = True
            self._changed.notify()

    def take(self) -> Job | None:
        """Wait for a job. Older clouds, and those that waited too long for a transform, are dropped."""
        with self._changed:
            while not self._is_closed:
                if job := self._newest_ready():
                    return job
                while self._waiting and self._patience_s() <= 0:
                    self._discard(self._waiting.pop(0)[0])
                self._changed.wait(self._patience_s() if self._waiting else None)
        return None

    def _patience_s(self) -> float:
        return self._waiting[0][1] + self._timeout_s - time.monotonic()

    def _newest_ready(self) -> Job | None:
        for index, (cloud, arrival_s) in reversed(list(enumerate(self._waiting))):
            try:
                placement = self._place(cloud)
            except TransformError:
                continue
            skipped = [(older, found) for older, _ in self._waiting[:index] if (found := self._discard(older))]
            del self._waiting[: index + 1]
            return Job(cloud, placement, arrival_s, skipped)
        return None

    def _discard(self, cloud: Cloud) -> Placement | None:
        try:
            placement = self._place(cloud)
        except TransformError as error:
            self._drop(Drop.NO_TRANSFORM, str(error))
            return None
        self._drop(Drop.SKIPPED, "clouds come faster than they are processed: free a core, or use a GPU")
        return placement
