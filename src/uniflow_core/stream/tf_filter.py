"""Holding clouds until the transform tree can place them, and choosing ICP when it cannot."""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from uniflow_core.common.diagnostics import Issue, Reporter
from uniflow_core.common.settings import Settings
from uniflow_core.io.cloud import Cloud
from uniflow_core.io.tf_buffer import TransformBuffer, TransformError, TwoParentsError
from uniflow_core.stream.dropped import Drop, DroppedCloud
from uniflow_core.stream.records import CAPACITY, PosedCloud, ReceivedCloud

_DEFAULTS = Settings()
_PROBATION_NS = 3 * 10**9  # For how long odometry that has failed twice must be steady to be used again.


class TfFilter:
    """Groups leave in the order in which they came."""

    def __init__(self, transforms: TransformBuffer, reporter: Reporter) -> None:
        self._transforms = transforms
        self._reporter = reporter
        self._waiting: deque[list[ReceivedCloud]] = deque()
        self._registered: deque[ReceivedCloud] = deque(maxlen=CAPACITY)
        """The last clouds' headers, while `auto` has chosen ICP."""
        self._falls = 0
        self._missed = (0, TransformError(""))
        self._refused: set[int] = set()
        """Sensors whose mounts have had their time to come."""
        self.source = ""
        """Where the sensor's motion last came from."""

    def __len__(self) -> int:
        return len(self._waiting)

    def put(self, group: list[ReceivedCloud]) -> None:
        """Add a step's clouds."""
        self._waiting.append(group)

    def take(self, now_ns: float, settings: Settings) -> Iterator[list[PosedCloud] | DroppedCloud]:
        """Yield the groups that can be placed, and the clouds that will never be."""
        while self._waiting:
            group = self._waiting[0]
            error = None
            primary = group[0]
            patience_ns = settings.tf_timeout_s * 1e9
            is_overdue = now_ns - primary.time_ns >= patience_ns or len(self._waiting) > CAPACITY
            source: str = "tf" if settings.ego_motion == "auto" else settings.ego_motion
            if source == "tf" and (error := self._icp_reason(primary.time_ns, settings)):
                source = "icp"
            elif source == "tf" and (error := self._failure(settings.odom_frame, primary.cloud)):
                later = (each[0].cloud for each in list(self._waiting)[1:])
                is_passed = any(not self._failure(settings.odom_frame, cloud) for cloud in later)
                if not (is_overdue or is_passed):
                    return
                if settings.ego_motion == "tf" or (is_passed and self.source != "icp"):
                    yield from (DroppedCloud(each, Drop.NO_TRANSFORM, str(error)) for each in self._waiting.popleft())
                    continue
                source = "icp"
            results = [self._locate(each, primary, source, settings) for each in group]
            if not is_overdue and any(self._is_early(each, primary, source, settings) for each in results):
                return
            self._waiting.popleft()
            self._announce(source, error, primary, settings)
            self._refused.update(each.received.sensor for each in results if isinstance(each, DroppedCloud))
            if isinstance(results[0], DroppedCloud):
                yield from (results[0]._replace(received=each) for each in group)
                continue
            yield from (each for each in results if isinstance(each, DroppedCloud))
            yield [each for each in results if isinstance(each, PosedCloud)]

    def _icp_reason(self, now_ns: int, settings: Settings) -> TransformError | None:
        """Say why `auto` stays with ICP. That waits for nothing, so it looks back to see if TF has come in time."""
        recent = self._registered
        while len(recent) > 1 and recent[0].time_ns < now_ns - settings.tf_timeout_s * 1e9:
            recent.popleft()
        if not recent:
            return None
        error = self._failure(settings.odom_frame, recent[0].cloud)
        if error and (self._falls > 1 or self._failure(settings.odom_frame, self._waiting[0][0].cloud)):
            self._missed = now_ns, error
            return error
        # Each change costs the history, so odometry that keeps failing must first prove steady.
        return self._missed[1] if self._falls > 1 and now_ns - self._missed[0] < _PROBATION_NS else None

    def _is_early(
        self, result: PosedCloud | DroppedCloud, primary: ReceivedCloud, source: str, settings: Settings
    ) -> bool:
        """Say whether a transform is missing that the tree should soon have."""
        if isinstance(result, DroppedCloud):  # At the start, a latched mount can come after the first clouds.
            return result.received.sensor not in self._refused or self._joins(result.received, primary)
        lacks_base = source == "tf" and result.base_from_lidar is None
        return lacks_base and self._transforms.joins(settings.base_frame, result.received.cloud.frame_id)

    def _locate(
        self, received: ReceivedCloud, primary: ReceivedCloud, source: str, settings: Settings
    ) -> PosedCloud | DroppedCloud:
        where = received.cloud.frame_id, received.cloud.stamp_ns
        base = self._transforms.find(settings.base_frame, *where) if settings.base_frame else None
        try:
            if source == "tf":
                return PosedCloud(received, self._transforms.lookup(settings.odom_frame, *where), base)
            upright = self._transforms.find(settings.odom_frame, *where) if source == "none" else None
            return PosedCloud(received, upright, base, self._transforms.lookup(primary.cloud.frame_id, *where))
        except TransformError as error:
            reason = str(error)
            if not self._joins(received, primary):
                reason = f"TF does not join {where[0]!r} to {primary.cloud.frame_id!r}: publish that LiDAR's mount"
            return DroppedCloud(received, Drop.NO_TRANSFORM, reason)

    def _announce(self, source: str, error: TransformError | None, primary: ReceivedCloud, settings: Settings) -> None:
        if error and self.source == "tf":
            self._falls += 1
            self._missed = (primary.time_ns, error)
        self.source = source
        cloud = primary.cloud
        self._reporter.choose("ego motion", source, str(error or ""))
        if not error:
            self._registered.clear()
            if source == "tf" and (
                line := self._transforms.conflict(settings.odom_frame, cloud.frame_id, cloud.stamp_ns)
            ):
                self._reporter.warn(Issue.NO_ODOMETRY, f"speeds may be off, because {line}")
            return
        self._registered.append(primary._replace(cloud=replace(cloud, data=np.empty(0, np.uint8))))
        frames = settings.odom_frame, cloud.frame_id
        is_expected = settings.odom_frame != _DEFAULTS.odom_frame or self._transforms.joins(*frames)
        if is_expected or isinstance(error, TwoParentsError):
            self._reporter.warn(Issue.NO_ODOMETRY, f"ICP stands in for the odometry, because {error}")

    def _joins(self, received: ReceivedCloud, primary: ReceivedCloud) -> bool:
        return self._transforms.joins(primary.cloud.frame_id, received.cloud.frame_id)

    def _failure(self, frame: str, cloud: Cloud) -> TransformError | None:
        try:
            self._transforms.lookup(frame, cloud.frame_id, cloud.stamp_ns)
        except TransformError as error:
            return error.with_traceback(None)
        return None
