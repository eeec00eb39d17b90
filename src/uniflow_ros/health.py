"""Counts and timings, and what they say about the node."""

import statistics
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from enum import Enum, IntEnum
from typing import NamedTuple

WINDOW_S = 5.0


class Drop(Enum):
    """Why a cloud was not published."""

    SKIPPED = "skipped"
    NO_TRANSFORM = "no_transform"
    BAD_MESSAGE = "bad_message"
    FAILED = "failed"


class Level(IntEnum):
    """DiagnosticStatus's levels."""

    OK = 0
    WARN = 1
    ERROR = 2


class Status(NamedTuple):
    """A verdict on the last few seconds, and the figures behind it."""

    level: Level
    message: str
    values: dict[str, str]


class Health:
    """Safe to use from several threads."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._lock = clock, threading.Lock()
        self._counts: Counter[str] = Counter()
        self._heard_s = clock()
        self._published: deque[tuple[float, float]] = deque(maxlen=1000)
        self._last_drop = self._last_trouble = (-float("inf"), "")

    def count(self, name: str) -> None:
        """Count an event that costs no cloud."""
        with self._lock:
            self._counts[name] += 1

    def received(self) -> None:
        """Count a cloud message."""
        self._heard_s = self._clock()
        self.count("received")

    def published(self, arrival_s: float) -> None:
        """Count an annotated cloud, and time it from its arrival."""
        with self._lock:
            self._counts["published"] += 1
            self._published.append((self._clock(), self._clock() - arrival_s))

    def dropped(self, cause: Drop, reason: str) -> int:
        """Count a dropped cloud, and return how many had that cause."""
        with self._lock:
            self._counts[cause.value] += 1
            self._last_drop = (self._clock(), reason)
            return self._counts[cause.value]

    def troubled(self, reason: str) -> None:
        """Note why a cloud's result is poorer than it could be."""
        self._last_trouble = (self._clock(), reason)

    def is_silent(self) -> bool:
        """Say whether no cloud has come for a while."""
        return self._clock() - self._heard_s > WINDOW_S

    def status(self) -> Status:
        """Judge the last few seconds."""
        with self._lock:
            since_s = self._clock() - WINDOW_S
            recent = [item for item in self._published if item[0] > since_s]
            (drop_s, reason), counts = self._last_drop, self._counts.copy()
        span_s = recent[-1][0] - recent[0][0] if recent else 0
        latencies_ms = [1e3 * latency_s for _, latency_s in recent] or [float("nan")]
        values = {
            "rate_hz": f"{(len(recent) - 1) / span_s if span_s else 0:.1f}",
            "latency_ms": f"{statistics.median(latencies_ms):.1f}",
            "max_latency_ms": f"{max(latencies_ms):.1f}",
            **{name: str(counts[name]) for name in ("received", "published", "invalid_transforms")},
            **{f"dropped_{cause.value}": str(counts[cause.value]) for cause in Drop},
        }
        if drop_s > since_s:
            return Status(Level.WARN if recent else Level.ERROR, reason, values)
        if self._last_trouble[0] > since_s:
            return Status(Level.WARN, self._last_trouble[1], values)
        if self.is_silent() or not counts["received"]:
            return Status(Level.WARN, "waiting for clouds", values)
        return Status(Level.OK, "running", values)
