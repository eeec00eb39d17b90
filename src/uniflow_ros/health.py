"""Counts and timings, and what they say about the node."""

import math
import statistics
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

from uniflow_core.health.self_check import SHARES, Quality
from uniflow_core.stream.dropped import Drop

WINDOW_S = 5.0


class Level(IntEnum):
    """DiagnosticStatus's levels."""

    OK = 0
    WARN = 1
    ERROR = 2


class Status(NamedTuple):
    """The state over the last few seconds, and the figures behind it."""

    level: Level
    message: str
    values: dict[str, str]


class Health:
    """Safe to use from several threads."""

    def __init__(self, clock: Callable[[], float] = time.monotonic, sensors: int = 1) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._counts: Counter[str] = Counter()
        self._heard_s = [clock()] * sensors
        self._published: deque[tuple[float, float]] = deque(maxlen=1000)
        self._quality: Quality | None = None
        self._last_drop = self._last_skip = self._last_issue = (-float("inf"), "")

    def count(self, name: str, events: int = 1) -> int:
        """Count events that cost no received cloud, and return their total."""
        with self._lock:
            self._counts[name] += events
            return self._counts[name]

    def received(self, sensor: int = 0) -> None:
        """Count a cloud message."""
        self._heard_s[sensor] = self._clock()
        self.count("received")

    def published(self, arrival_s: float, clouds: int = 1, quality: Quality | None = None) -> None:
        """Count a step's annotated clouds, and time them from the first one's arrival."""
        with self._lock:
            self._counts["published"] += clouds
            self._published.append((self._clock(), self._clock() - arrival_s))
            self._quality = quality or self._quality

    def dropped(self, cause: Drop, reason: str) -> int:
        """Count a dropped cloud, and return how many had that cause."""
        with self._lock:
            self._counts[cause.value] += 1
            if cause not in (Drop.SKIPPED, Drop.UNPAIRED):
                self._last_drop = (self._clock(), reason)
            else:  # Any other issue says more.
                self._last_skip = (self._clock(), reason)
            return self._counts[cause.value]

    def warned(self, reason: str) -> None:
        """Note why a cloud's result is poorer than it could be."""
        self._last_issue = (self._clock(), reason)

    def silent_sensors(self) -> list[int]:
        """Return those that have sent no cloud for a while."""
        return [sensor for sensor, heard_s in enumerate(self._heard_s) if self._clock() - heard_s > WINDOW_S]

    def status(self, silence: str = "") -> Status:
        """Judge the last few seconds, given the reason for any sensor's silence."""
        with self._lock:
            since_s = self._clock() - WINDOW_S
            recent = [item for item in self._published if item[0] > since_s]
            drop_s, reason = self._last_drop
            counts = self._counts.copy()
        span_s = recent[-1][0] - recent[0][0] if recent else 0
        latencies_ms = [1e3 * latency_s for _, latency_s in recent] or [float("nan")]
        values = {
            "rate_hz": f"{(len(recent) - 1) / span_s if span_s else 0:.1f}",
            "latency_ms": f"{statistics.median(latencies_ms):.1f}",
            "max_latency_ms": f"{max(latencies_ms):.1f}",
            **{name: str(counts[name]) for name in ("received", "published", "lost", "invalid_transforms")},
            **{f"dropped_{cause.value}": str(counts[cause.value]) for cause in Drop},
            **{f"share_{name}": f"{getattr(self._quality, name, math.nan):.3f}" for name in SHARES},
        }
        if silence:
            return Status(Level.ERROR, silence, values)
        if drop_s > since_s:
            return Status(Level.WARN if recent else Level.ERROR, reason, values)
        for time_s, reason in (self._last_issue, self._last_skip):
            if time_s > since_s:
                return Status(Level.WARN, reason, values)
        if not counts["received"]:
            return Status(Level.WARN, "waiting for clouds", values)
        return Status(Level.OK, "running", values)
