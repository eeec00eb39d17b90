"""Holding clouds until the transform tree can place them, and choosing ICP when it cannot."""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from uniflow_core.arrays import Float64
from uniflow_core.clouds import Cloud
from uniflow_core.pairing import CAPACITY, Arrival, Refusal
from uniflow_core.settings import Settings
from uniflow_core.transforms import TransformBuffer, TransformError
from uniflow_core.troubles import Trouble, Voice

_DEFAULTS = Settings()


class Scan(NamedTuple):
    """A cloud, and where its sensor was, as `TracedSweep` takes it."""

    arrival: Arrival
    odom_from_lidar: Float64 | None
    base_from_lidar: Float64 | None
    first_from_lidar: Float64 | None = None


class Placing:
    """Groups leave in the order in which they came."""

    def __init__(self, transforms: TransformBuffer, voice: Voice) -> None:
        self._transforms, self._voice = transforms, voice
        self._waiting: deque[list[Arrival]] = deque()
        self._registered: deque[tuple[int, str, int]] = deque(maxlen=CAPACITY)
        """The arrival time, frame and stamp of the last clouds, while `auto` has chosen ICP."""
        self.source = ""
        """Where the sensor's motion last came from."""

    def __len__(self) -> int:
        return len(self._waiting)

    def put(self, group: list[Arrival]) -> None:
        """Add a step's clouds."""
        self._waiting.append(group)

    def take(self, now_ns: float, settings: Settings) -> Iterator[list[Scan] | Refusal]:
        """Yield the groups that can be placed, and the clouds that will never be."""
        while self._waiting:
            group, error = self._waiting[0], None
            lead, patience_ns = group[0], settings.tf_timeout_s * 1e9
            is_overdue = now_ns - lead.time_ns >= patience_ns or len(self._waiting) > CAPACITY
            source: str = "tf" if settings.ego_motion == "auto" else settings.ego_motion
            if source == "tf" and (error := self._failure(settings.odom_frame, lead.cloud)):
                is_passed = any(
                    not self._failure(settings.odom_frame, later[0].cloud) for later in list(self._waiting)[1:]
                )
                if not (is_overdue or is_passed or self._stays_with_icp(lead.time_ns - patience_ns, settings)):
                    return
                if settings.ego_motion == "tf" or (is_passed and self.source != "icp"):
                    yield from (Refusal(each, Trouble.NO_TRANSFORM, str(error)) for each in self._waiting.popleft())
                    continue
                source = "icp"
            results = [self._locate(each, lead, source, settings) for each in group]
            is_late = any(isinstance(each, Refusal) and self._joins(each.arrival, lead) for each in results)
            if is_late and not is_overdue:
                return
            self._waiting.popleft()
            self._announce(source, error, lead, settings)
            yield from (each for each in results if isinstance(each, Refusal))
            if isinstance(results[0], Scan):
                yield [each for each in results if isinstance(each, Scan)]

    def _stays_with_icp(self, since_ns: float, settings: Settings) -> bool:
        """ICP waits for nothing, so it looks back to see whether odometry has begun to come in time."""
        recent = self._registered
        while len(recent) > 1 and recent[0][0] < since_ns:
            recent.popleft()
        return bool(recent) and self._transforms.find(settings.odom_frame, *recent[0][1:]) is None

    def _locate(self, arrival: Arrival, lead: Arrival, source: str, settings: Settings) -> Scan | Refusal:
        where = arrival.cloud.frame_id, arrival.cloud.stamp_ns
        base = self._transforms.find(settings.base_frame, *where) if settings.base_frame else None
        try:
            if source == "tf":
                return Scan(arrival, self._transforms.lookup(settings.odom_frame, *where), base)
            upright = self._transforms.find(settings.odom_frame, *where) if source == "none" else None
            return Scan(arrival, upright, base, self._transforms.lookup(lead.cloud.frame_id, *where))
        except TransformError as error:
            reason = str(error)
            if not self._joins(arrival, lead):
                reason = f"TF does not join {where[0]!r} to {lead.cloud.frame_id!r}: publish that LiDAR's mount"
            return Refusal(arrival, Trouble.NO_TRANSFORM, reason)

    def _announce(self, source: str, error: TransformError | None, lead: Arrival, settings: Settings) -> None:
        self.source, cloud = source, lead.cloud
        self._voice.choose("ego motion", source, str(error or ""))
        if not error:
            self._registered.clear()
            return
        self._registered.append((lead.time_ns, cloud.frame_id, cloud.stamp_ns))
        if settings.odom_frame != _DEFAULTS.odom_frame or self._transforms.joins(settings.odom_frame, cloud.frame_id):
            self._voice.warn(Trouble.NO_ODOMETRY, f"ICP stands in for the odometry, because {error}")

    def _joins(self, arrival: Arrival, lead: Arrival) -> bool:
        return self._transforms.joins(lead.cloud.frame_id, arrival.cloud.frame_id)

    def _failure(self, frame: str, cloud: Cloud) -> TransformError | None:
        try:
            self._transforms.lookup(frame, cloud.frame_id, cloud.stamp_ns)
        except TransformError as error:
            return error.with_traceback(None)
        return None
