"""A buffer of the TF tree that answers as tf2 does, without ROS."""

import bisect
import math
import threading
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from uniflow_core.common.arrays import Float64
from uniflow_core.common.errors import UniflowError
from uniflow_core.io.cloud import stamp_ns
from uniflow_core.ops.se3 import invert, make_pose

SAME_CLOCK_NS = 10**9
"""A message that is further behind the newest than this is late, or comes from another clock or a restarted one."""

_HISTORY_NS = 30 * 10**9  # Bounds the memory, and is far longer than any cloud waits for its pose.
_RIVALRY_NS = 2 * 10**9  # A parent that changes twice within this time has two publishers.
_STAMP = attrgetter("stamp_ns")


class TransformError(UniflowError):
    """The tree cannot give a transform, or not yet."""


class TwoParentsError(TransformError):
    """It cannot, because a frame has been published under two parents."""


class _Sample(NamedTuple):
    stamp_ns: int
    parent: str
    pose: tuple[float, ...]
    """x, y, z, and a unit quaternion."""


@dataclass
class _Link:
    """One frame's history, in which each sample names its own parent."""

    is_static: bool
    samples: list[_Sample]
    parent: str
    """That of the sample that came last."""
    late: list[_Sample] = field(default_factory=list)
    """Those that have come late since the last that came in time."""
    rewound_ns: int | None = None
    """Its newest stamp when the clouds' clock went back, until its own has followed or gone on."""
    former_parent: str = ""
    reparented_ns: float = -math.inf
    contested_ns: float = -math.inf

    def insert(self, sample: _Sample, is_static: bool) -> None:
        self._follow_parent(sample)
        behind_ns = self.samples[-1].stamp_ns - sample.stamp_ns
        if self.rewound_ns is not None and sample.stamp_ns > self.rewound_ns + SAME_CLOCK_NS:
            self.rewound_ns = None  # It was one cloud's stamp that was wrong.
        if is_static or self.is_static or (self.rewound_ns is not None and behind_ns > SAME_CLOCK_NS):
            self.is_static = is_static
            self._restart([sample])
            return
        if behind_ns <= SAME_CLOCK_NS:
            self.late.clear()
        else:
            _insert(self.late, sample)
        if behind_ns <= _HISTORY_NS:
            _insert(self.samples, sample)
        elif self.late[-1].stamp_ns - self.late[0].stamp_ns > SAME_CLOCK_NS and sample is self.late[-1]:
            self._restart(self.late)  # tf2 would refuse them for good, after one stamp from the future.

    def rewind(self, time_ns: int) -> None:
        if self.is_static or self.samples[-1].stamp_ns <= time_ns + SAME_CLOCK_NS:
            return
        self.contested_ns = -math.inf
        restarted = [sample for sample in self.late if sample.stamp_ns <= time_ns + SAME_CLOCK_NS]
        self._restart(restarted or self.samples[-1:])  # The last keeps the tree whole until the first new one comes.
        self.rewound_ns = None if restarted else self.samples[-1].stamp_ns

    def at(self, time_ns: float) -> int:
        """Return the index of the last sample that is not after a time, or else of the first."""
        return max(bisect.bisect_right(self.samples, time_ns, key=_STAMP) - 1, 0)

    def is_contested(self, time_ns: int) -> bool:
        return time_ns < self.contested_ns + _RIVALRY_NS

    def _restart(self, samples: list[_Sample]) -> None:
        self.samples, self.late, self.rewound_ns = samples, [], None

    def _follow_parent(self, sample: _Sample) -> None:
        if sample.parent != self.parent:
            if abs(sample.stamp_ns - self.reparented_ns) < _RIVALRY_NS:
                self.contested_ns = sample.stamp_ns
            self.former_parent, self.parent, self.reparented_ns = self.parent, sample.parent, sample.stamp_ns


class TransformBuffer:
    """Safe to fill from one thread while another looks up."""

    def __init__(self) -> None:
        self._links: dict[str, _Link] = {}
        self._lock = threading.Lock()

    def add(self, message: Any, is_static: bool) -> None:
        """Store a TFMessage from rclpy or rosbags. Invalid transforms raise, after the others are stored."""
        invalid = []
        for item in message.transforms:
            parent, child = item.header.frame_id.lstrip("/"), item.child_frame_id.lstrip("/")
            t, q = item.transform.translation, item.transform.rotation
            length = math.hypot(q.x, q.y, q.z, q.w)
            if not (parent and child and parent != child and length > 0 and math.isfinite(t.x + t.y + t.z + length)):
                invalid.append(f"{parent!r} to {child!r}")
                continue
            pose = (t.x, t.y, t.z, q.x / length, q.y / length, q.z / length, q.w / length)
            sample = _Sample(stamp_ns(item.header.stamp), parent, pose)
            with self._lock:
                if child in self._links:
                    self._links[child].insert(sample, is_static)
                else:
                    self._links[child] = _Link(is_static, [sample], parent)
        if invalid:
            raise UniflowError(
                f"the transform from {invalid[0]} is invalid: "
                "give it two frames, finite values and a quaternion that is not all zeros"
            )

    def rewind(self, time_ns: int) -> None:
        """Forget what the moving links heard before their clock went back to a time."""
        with self._lock:
            for link in self._links.values():
                link.rewind(time_ns)

    def conflict(self, target: str, source: str, time_ns: int) -> str:
        """Describe a frame between two others for which two parents are published around a time, if there is one."""
        with self._lock:
            up, down = self._ancestry(source.lstrip("/"), time_ns), self._ancestry(target.lstrip("/"), time_ns)
            for child in (frame for frame in up + down if (frame in up) != (frame in down)):
                if (link := self._links.get(child)) and link.is_contested(time_ns):
                    return _two_parents(child, link)
        return ""

    def joins(self, target: str, source: str) -> bool:
        """Say whether two frames are in one tree."""
        with self._lock:
            return not set(self._ancestry(target.lstrip("/"))).isdisjoint(self._ancestry(source.lstrip("/")))

    def find(self, target: str, source: str, time_ns: int) -> Float64 | None:
        """As `lookup`, but None in place of an error."""
        try:
            return self.lookup(target, source, time_ns)
        except TransformError:
            return None

    def lookup(self, target: str, source: str, time_ns: int) -> Float64:
        """Return `target_from_source`, interpolated to a time and never extrapolated."""
        target, source = target.lstrip("/"), source.lstrip("/")
        with self._lock:
            up, down = self._ancestry(source, time_ns), self._ancestry(target, time_ns)
            common = next((frame for frame in up if frame in down), None)
            if common is None:
                raise self._why_apart(up, down)
            common_from_source = self._chain(up[: up.index(common)], time_ns)
            return invert(self._chain(down[: down.index(common)], time_ns)) @ common_from_source

    def _ancestry(self, frame: str, time_ns: float = math.inf) -> list[str]:
        frames = [frame]
        while (link := self._links.get(frames[-1])) and (parent := link.samples[link.at(time_ns)].parent) not in frames:
            frames.append(parent)
        return frames

    def _why_apart(self, up: list[str], down: list[str]) -> TransformError:
        for child in up:
            link = self._links.get(child)
            parents = (link.parent, link.former_parent) if link and link.former_parent else ()
            if link and any(not set(down).isdisjoint(self._ancestry(parent)) for parent in parents):
                return TwoParentsError(_two_parents(child, link))
        frames = sorted({*self._links, *(link.parent for link in self._links.values())})
        known = ", ".join(frames[:12]) + (", ..." if len(frames) > 12 else "") or "none"
        return TransformError(
            f"TF does not join {up[0]!r} to {down[0]!r} (its frames: {known}): "
            "publish odometry or set odom_frame, or else set ego_motion to icp, or to none for a fixed sensor"
        )

    def _chain(self, children: list[str], time_ns: int) -> Float64:
        pose = np.eye(4)
        for child in children:
            pose = _pose_at(self._links[child], child, time_ns) @ pose
        return pose


def _insert(samples: list[_Sample], sample: _Sample) -> None:
    """Keep them in order, one for each stamp, and within the history's length."""
    start = bisect.bisect_left(samples, sample.stamp_ns, key=_STAMP)
    samples[start : bisect.bisect_right(samples, sample.stamp_ns, start, key=_STAMP)] = [sample]
    del samples[: bisect.bisect_left(samples, samples[-1].stamp_ns - _HISTORY_NS, key=_STAMP)]


def _two_parents(child: str, link: _Link) -> str:
    first, second = sorted((link.parent, link.former_parent))
    return f"TF gives {child!r} two parents, {first!r} and {second!r}: publish it under only one of them"


def _why_uncovered(link: _Link, child: str, time_ns: int) -> TransformError:
    if link.is_contested(time_ns):
        return TwoParentsError(_two_parents(child, link))
    first_ns, last_ns = link.samples[0].stamp_ns, link.samples[-1].stamp_ns
    remedy = "put both on one clock, or raise tf_timeout_s"
    if 0 < first_ns - time_ns < SAME_CLOCK_NS:
        remedy = "start that before the LiDAR"
    elif last_ns < time_ns and first_ns == last_ns:
        remedy = f"publish a fixed mount on /tf_static, or else {remedy}"
    elif last_ns < time_ns:
        remedy = f"see that it is still published, {remedy}"
    return TransformError(
        f"the cloud is stamped {time_ns / 1e9:.3f} s, but TF from {link.parent!r} to {child!r} covers "
        f"{first_ns / 1e9:.3f} to {last_ns / 1e9:.3f} s: {remedy}"
    )


def _pose_at(link: _Link, child: str, time_ns: int) -> Float64:
    if not link.is_static and not link.samples[0].stamp_ns <= time_ns <= link.samples[-1].stamp_ns:
        raise _why_uncovered(link, child, time_ns)
    index = link.at(time_ns)
    before, after = link.samples[index], link.samples[min(index + 1, len(link.samples) - 1)]
    if before is after or before.stamp_ns == time_ns or before.parent != after.parent:
        return make_pose(before.pose[:3], before.pose[3:])
    start, end = np.array([before.pose, after.pose])
    share = (time_ns - before.stamp_ns) / (after.stamp_ns - before.stamp_ns)
    first, last = start[3:], end[3:]
    angle = max(math.acos(min(abs(first @ last), 1)), 1e-6)
    between = math.sin((1 - share) * angle) * first + math.copysign(math.sin(share * angle), first @ last) * last
    return make_pose(start[:3] + share * (end[:3] - start[:3]), between)
