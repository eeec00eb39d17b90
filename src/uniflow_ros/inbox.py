"""Clouds on their way from the subscriptions to the worker."""

import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from uniflow_core.stream.dropped import Drop, DroppedCloud
from uniflow_core.stream.flow_stream import FlowStream
from uniflow_core.stream.records import PosedCloud, ReceivedCloud

_POLL_S = 0.02  # How late a deadline may be noticed.
_TOO_FAST = "clouds come faster than they are processed: free a core, or use a GPU"
_HELD_UP = "it waited so long for TF or another LiDAR that a newer one was ready too"


class Job(NamedTuple):
    """A step that can be processed."""

    clouds: list[PosedCloud]
    skipped: list[list[PosedCloud]]
    """The last few before it that no job had, oldest first. They may serve as history, and have yet to be counted."""
    skip_reason: str
    restarts: bool
    """Whether the earlier jobs turned out to be mere sectors, which these turns must not be compared with."""


class Inbox:
    """Hands out the newest step that is ready. With late TF that is not the newest cloud.

    Steps too old to serve as its history are let go as newer ones come, so a stalled worker costs no memory.
    """

    def __init__(self, stream: FlowStream, drop: Callable[[Drop, str], None]) -> None:
        self._stream = stream
        self._drop = drop
        self._steps: list[list[PosedCloud]] = []
        self._changed = threading.Condition()
        self._skip_reason = _TOO_FAST
        self._restarts = self._is_closed = False

    def put(self, received: ReceivedCloud) -> None:
        """Add a cloud that has just come, timed on the monotonic clock, since simulated time can stall."""
        with self._changed:
            self._stream.put(received)
            self._collect()
            self._changed.notify()

    def retry(self) -> None:
        """Say that transforms have arrived."""
        with self._changed:
            if self._stream.is_waiting:
                self._changed.notify()

    def close(self) -> None:
        """Make `take` return None."""
        with self._changed:
            self._is_closed = True
            self._changed.notify()

    def take(self) -> Job | None:
        """Wait for a job, dropping the clouds that cannot be placed or paired."""
        with self._changed:
            while not self._is_closed:
                self._collect()
                if self._steps:
                    job = Job(self._steps[-1], self._steps[:-1], self._skip_reason, self._restarts)
                    self._steps = []
                    self._skip_reason = _TOO_FAST
                    self._restarts = False
                    return job
                self._skip_reason = _HELD_UP if self._stream.is_waiting else _TOO_FAST
                self._changed.wait(_POLL_S if self._stream.is_waiting else None)
        return None

    def _collect(self) -> None:
        for item in self._stream.ready(time.monotonic_ns()):
            if isinstance(item, DroppedCloud):
                self._drop(item.cause, item.reason)
                continue
            is_first_turn = item[0].is_published
            self._restarts |= is_first_turn
            self._keep_newest(0 if is_first_turn else self._stream.pipeline.model.spec.history)
            self._steps.append(item)

    def _keep_newest(self, count: int) -> None:
        while len(self._steps) > count:
            for _ in (posed for posed in self._steps.pop(0) if posed.is_due):
                self._drop(Drop.SKIPPED, self._skip_reason)
