"""Joining several LiDARs' clouds by their stamps. The first sensor that is not silent is the primary."""

from collections import deque
from collections.abc import Iterator, Sequence

from uniflow_core.common.diagnostics import Issue, Reporter
from uniflow_core.common.settings import Settings
from uniflow_core.io.laser_scan import ScanCloud
from uniflow_core.io.tf_buffer import SAME_CLOCK_NS
from uniflow_core.stream.dropped import Drop, DroppedCloud
from uniflow_core.stream.rate_monitor import RateMonitor
from uniflow_core.stream.records import CAPACITY, ReceivedCloud

_SCAN_WINDOW, _SLOWEST_SCAN_NS = 0.6, 2 * 10**8  # Periods, so that any phase is within it; and the period at first.


class Synchronizer:
    """Each cloud is used once. A sensor is waited for until it misses a deadline, and again once it is back."""

    def __init__(self, topics: Sequence[str], reporter: Reporter) -> None:
        self._topics = topics
        self._reporter = reporter
        self._queues: list[deque[ReceivedCloud]] = [deque() for _ in topics]
        self._rates = [RateMonitor() for _ in topics]
        self._heard_ns = [-float("inf")] * len(topics)
        self._offsets_ns = [-(10**7)] * len(topics)
        self._silent: set[int] = set()
        self._last_primary: ReceivedCloud | None = None

    def __len__(self) -> int:
        return sum(map(len, self._queues))

    def put(self, received: ReceivedCloud) -> None:
        """Add a cloud."""
        cloud, sensor, self._heard_ns[received.sensor] = received
        self._queues[sensor].append(received)
        self._rates[sensor].follow(cloud.stamp_ns)
        if self._last_primary and (
            sensor < self._last_primary.sensor
            or abs(cloud.stamp_ns - self._last_primary.cloud.stamp_ns) < SAME_CLOCK_NS
        ):
            self._silent.discard(sensor)

    def take(self, now_ns: float, settings: Settings) -> Iterator[list[ReceivedCloud] | DroppedCloud]:
        """Yield the groups that are complete or overdue, the primary's cloud first, and the clouds that fit none."""
        patience_ns = settings.sync_timeout_s * 1e9
        while primary := next((queue[0] for queue in self._queues if queue), None):
            is_overdue = now_ns - primary.time_ns >= patience_ns or len(self._queues[primary.sensor]) > CAPACITY
            if ahead := [sensor for sensor in range(primary.sensor) if sensor not in self._silent]:
                if not is_overdue:
                    return
                if now_ns == float("inf") or any(self._heard_ns[sensor] >= primary.time_ns for sensor in ahead):
                    yield self._drop(primary.sensor, ahead[0])
                    continue
                self._silent.update(ahead)
            window_ns = settings.sync_window_s * 1e9
            if isinstance(primary.cloud, ScanCloud):  # Scanners run freely, so at 5 Hz they can be 0.1 s apart.
                window_ns = max(window_ns, _SCAN_WINDOW * (self._rates[primary.sensor].period_ns or _SLOWEST_SCAN_NS))
            others = range(primary.sensor + 1, len(self._queues))
            found = {sensor: self._nearest(primary, sensor, window_ns) for sensor in others}
            awaited = [sensor for sensor in others if self._is_awaited(primary, sensor, found[sensor], window_ns)]
            if awaited and not is_overdue:
                return
            self._silent.update(sensor for sensor in awaited if not found[sensor] and now_ns < float("inf"))
            group = [self._queues[primary.sensor].popleft()]
            for sensor, joined in found.items():
                queue = self._queues[sensor]
                while queue and queue[0] is not joined and (joined or primary.time_ns - queue[0].time_ns > patience_ns):
                    yield self._drop(sensor, primary.sensor, bool(joined))
                if joined:
                    self._offsets_ns[sensor] = joined.cloud.stamp_ns - primary.cloud.stamp_ns
                    self._silent.discard(sensor)
                    group.append(queue.popleft())
            self._last_primary = primary
            if quiet := [sensor for sensor in sorted(self._silent) if not self._queues[sensor]]:
                self._reporter.warn(
                    Issue.SILENT,
                    f"{self._topics[quiet[0]]} is silent or late, so the other LiDARs go on without it: "
                    "check its driver, or raise sync_timeout_s",
                )
            yield group

    def _wanted_ns(self, primary: ReceivedCloud, sensor: int) -> int:
        """Leaning towards the last offset keeps a sensor that is half a period off from changing sides."""
        return primary.cloud.stamp_ns + self._offsets_ns[sensor] // 2

    def _nearest(self, primary: ReceivedCloud, sensor: int, window_ns: float) -> ReceivedCloud | None:
        near = (each for each in self._queues[sensor] if abs(each.cloud.stamp_ns - primary.cloud.stamp_ns) <= window_ns)
        return min(near, key=lambda each: abs(each.cloud.stamp_ns - self._wanted_ns(primary, sensor)), default=None)

    def _is_awaited(self, primary: ReceivedCloud, sensor: int, found: ReceivedCloud | None, window_ns: float) -> bool:
        """Say whether a sensor's next cloud may suit better than those that are there."""
        rate = self._rates[sensor]
        wanted_ns = self._wanted_ns(primary, sensor)
        if sensor in self._silent or rate.stamp_ns is None:
            return sensor not in self._silent
        if found is None:
            return not window_ns < rate.stamp_ns - primary.cloud.stamp_ns < SAME_CLOCK_NS
        next_ns = rate.stamp_ns + (rate.period_ns or SAME_CLOCK_NS)
        return abs(next_ns - wanted_ns) < abs(found.cloud.stamp_ns - wanted_ns)

    def _drop(self, sensor: int, primary: int, has_better: bool = False) -> DroppedCloud:
        received = self._queues[sensor].popleft()
        newest_ns = self._rates[primary].stamp_ns or 0
        if has_better:
            reason = f"only the nearest sweep of {self._topics[sensor]} joins each of {self._topics[primary]}"
            return DroppedCloud(received, Drop.UNPAIRED, f"{reason}: to lose none, give them one rate")
        return DroppedCloud(
            received,
            Drop.UNPAIRED,
            f"{self._topics[sensor]} at {received.cloud.stamp_ns / 1e9:.3f} s found no free sweep of "
            f"{self._topics[primary]}, now at {newest_ns / 1e9:.3f} s: "
            "give them one clock, raise sync_timeout_s if one comes late, or sync_window_s if they are out of phase",
        )
