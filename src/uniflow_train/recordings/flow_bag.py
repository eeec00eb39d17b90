"""An annotated bag's sweeps, each with the objects and the pose that were recorded for it."""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from uniflow_core.common.arrays import Array, Float64
from uniflow_core.common.errors import UniflowError
from uniflow_core.common.settings import Settings
from uniflow_core.common.types import Flow
from uniflow_core.io.cloud import Cloud
from uniflow_core.io.flow_fields import read_flow
from uniflow_core.io.results import OBJECTS_TOPIC, ODOMETRY_TOPIC, StampedObjects, StampedOdometry
from uniflow_core.io.tf_buffer import TransformBuffer
from uniflow_core.ops.se3 import invert, pose_of
from uniflow_core.tracking.objects import CENTRE, VELOCITY, moved
from uniflow_train.recordings.messages import CLOUD, FLOW_TOPIC, ODOMETRY, STATIC_TF_TOPIC, TRUTH_TOPIC, read_odometry
from uniflow_train.recordings.reader import Bag, Record

_WAIT_NS = 10**9  # Of the bag's time, for what is recorded after its cloud.
_RESULTS_KEPT = 256  # Both waits' worth, at 100 Hz.
_SAME_STEP_NS = 10**8  # Of several LiDARs, only the primary shares its stamp with the objects and the odometry.

_JUMP_M, _LEVER_M, _HARDEST_M_S2 = 1.0, 3.0, 10.0  # A turn counts by how far it moves a point at the lever's end.

Stamped = TypeVar("Stamped", StampedObjects, StampedOdometry)


class FlowSweep(NamedTuple):
    """A cloud and its flow, whose objects and pose are for the cloud's own frame and stamp, or None if not recorded."""

    number: int
    cloud: Cloud
    flow: Flow


class FlowBag:
    """One annotated topic of what `predict` wrote, or of a recording of the node."""

    def __init__(self, bag: Bag, topic: str | None) -> None:
        self._bag = bag
        self.topic = bag.cloud_topic(topic or _flow_topic(bag))
        self.sweeps = bag.topics[self.topic].messages
        space, flow, _ = self.topic.partition("/flow/")
        self._objects_topic, self._odometry_topic = (
            name if flow and (name := f"{space}/{relative}") in bag.topics_of(kind) else None
            for relative, kind in ((OBJECTS_TOPIC, CLOUD), (ODOMETRY_TOPIC, ODOMETRY))
        )
        self._tolerance_ns = 0 if self.topic.endswith(FLOW_TOPIC) else _SAME_STEP_NS
        self.transforms = TransformBuffer()
        self._has_jumped = False
        self._objects = deque[StampedObjects](maxlen=_RESULTS_KEPT)
        self._odometry = deque[StampedOdometry](maxlen=_RESULTS_KEPT)

    def read(self, first: int = 0) -> Iterator[FlowSweep]:
        """Yield the sweeps from one on, counted from 0."""
        roles = self._bag.transform_topics(self.topic)
        for record in self._bag.read([name for name in roles if roles[name] == STATIC_TF_TOPIC]):
            self._add_transforms(record, is_static=True)
        results = filter(None, (self._objects_topic, self._odometry_topic))
        waiting = deque[tuple[int, Record]]()
        count = 0
        for record in self._bag.read({self.topic, *results, *roles}):
            while waiting and abs(record.time_ns - waiting[0][1].time_ns) > _WAIT_NS:
                yield from self._sweep(*waiting.popleft())
            if record.topic == self.topic:
                waiting += [(count, record)] * (count >= first)
                count += 1
            elif record.topic == self._objects_topic:
                with self._bag.skipping(record):
                    self._objects.append(StampedObjects.read(Cloud.from_message(record.message)))
            elif record.topic == self._odometry_topic:
                with self._bag.skipping(record):
                    self._odometry.append(read_odometry(record.message))
                    self._watch_for_jump()
            else:
                self._add_transforms(record, roles[record.topic] == STATIC_TF_TOPIC)
        while waiting:
            yield from self._sweep(*waiting.popleft())

    def _add_transforms(self, record: Record, is_static: bool) -> None:
        with suppress(UniflowError):  # A sweep that needed them has no pose.
            self.transforms.add(record.message, is_static)

    def _sweep(self, number: int, record: Record) -> Iterator[FlowSweep]:
        cloud = None
        with self._bag.skipping(record):
            cloud = Cloud.from_message(record.message)
        if cloud is None:
            return
        if not cloud.has("flow_state"):
            raise UniflowError(
                f"{self.topic} in {self._bag.path} has no flow fields: run `uniflow_train predict` on it first"
            )
        pose = self._pose(cloud.frame_id, cloud.stamp_ns)
        flow = replace(read_flow(cloud), objects=self._objects_in(cloud, pose), odom_from_lidar=pose)
        yield FlowSweep(number, cloud, flow)

    def _watch_for_jump(self) -> None:
        """Poses change their origin where ICP hands over to TF, or where the robot's own odometry jumps."""
        if self._has_jumped or len(self._odometry) < 2:
            return
        before, after = self._odometry[-2], self._odometry[-1]
        interval_s = (after.stamp_ns - before.stamp_ns) / 1e9
        step = invert(before.odometry.odom_from_child) @ after.odometry.odom_from_child
        # Either twist may be unknown, and then it is zero.
        misses = [invert(pose_of(each.odometry.twist * interval_s)) @ step - np.eye(4) for each in (before, after)]
        miss_m = min(np.linalg.norm(miss[:3, 3]) + _LEVER_M * np.linalg.norm(miss[:3, 0]) for miss in misses)
        is_comparable = interval_s >= 0 and before.child_frame_id == after.child_frame_id
        if is_comparable and miss_m > _JUMP_M + _HARDEST_M_S2 * interval_s**2:
            self._has_jumped = True
            self._bag.warn(
                f"the poses jump at {after.stamp_ns / 1e9:.3f} s, so those before and after do not line up: "
                "for one path, run `uniflow_train predict` with --ego-motion icp, or with an odometry that never jumps"
            )

    def _pose(self, frame_id: str, stamp_ns: int) -> Float64 | None:
        """A bag without the node's odometry may have the robot's own."""
        if self._odometry_topic is None:
            return self.transforms.find(Settings().odom_frame, frame_id, stamp_ns)
        stamped = self._nearest(self._odometry, stamp_ns)
        if stamped is None:
            return None
        later = pose_of(stamped.odometry.twist * (stamp_ns - stamped.stamp_ns) / 1e9)
        odom_from_child = stamped.odometry.odom_from_child @ later
        if stamped.child_frame_id == frame_id.lstrip("/"):
            return odom_from_child
        mount = self.transforms.find(stamped.child_frame_id, frame_id, stamp_ns)
        return None if mount is None else odom_from_child @ mount

    def _objects_in(self, cloud: Cloud, odom_from_lidar: Float64 | None) -> Array | None:
        stamped = self._nearest(self._objects, cloud.stamp_ns)
        if stamped is None:
            return None
        if (stamped.stamp_ns, stamped.frame_id.lstrip("/")) == (cloud.stamp_ns, cloud.frame_id.lstrip("/")):
            return stamped.objects
        odom_from_frame = self._pose(stamped.frame_id, stamped.stamp_ns)
        if odom_from_frame is None or odom_from_lidar is None:
            return None
        objects = moved(stamped.objects, invert(odom_from_lidar) @ odom_from_frame)
        for place, speed in zip(CENTRE, VELOCITY, strict=True):
            objects[place] += objects[speed] * ((cloud.stamp_ns - stamped.stamp_ns) / 1e9)
        return objects

    def _nearest(self, results: deque[Stamped], stamp_ns: int) -> Stamped | None:
        nearest = min(reversed(results), key=lambda each: abs(each.stamp_ns - stamp_ns), default=None)
        return nearest if nearest and abs(nearest.stamp_ns - stamp_ns) <= self._tolerance_ns else None


def _flow_topic(bag: Bag) -> str | None:
    """Return the topic with estimates, in any namespace if only one has it, or else an exported scene's labels."""
    found = bag.topics_of(CLOUD)
    spaced = [name for name in found if name.endswith(FLOW_TOPIC)]
    return spaced[0] if len(spaced) == 1 else next((name for name in (FLOW_TOPIC, TRUTH_TOPIC) if name in found), None)
