"""From clouds and transforms, as messages bring them, to annotated clouds. The node and `predict` both drive it."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from uniflow_core.common.arrays import Bool, Float32, Float64
from uniflow_core.common.diagnostics import Issue, Reporter, Restart, RestartCause
from uniflow_core.common.errors import is_out_of_memory
from uniflow_core.common.settings import Settings
from uniflow_core.common.types import Flow, State
from uniflow_core.health.self_check import Quality
from uniflow_core.io.cloud import Cloud
from uniflow_core.io.flow_fields import annotate
from uniflow_core.io.point_times import read_point_times
from uniflow_core.io.results import Odometry
from uniflow_core.io.tf_buffer import TransformBuffer
from uniflow_core.pipeline.pipeline import Intermediates, Pipeline, Result
from uniflow_core.stream.anchor import Anchor
from uniflow_core.stream.catching_up import needed
from uniflow_core.stream.cloud_source import CloudDecoder, CloudSource
from uniflow_core.stream.dropped import DroppedCloud
from uniflow_core.stream.layers import LayerFilter
from uniflow_core.stream.records import Origin, PosedCloud, ReceivedCloud
from uniflow_core.stream.retiming import Retimer
from uniflow_core.stream.scheduler import Scheduler
from uniflow_core.stream.sectors import SectorAssembler
from uniflow_core.stream.stitching import Stitcher, own_shares, part_of, point_columns
from uniflow_core.stream.synchronizer import Synchronizer
from uniflow_core.stream.tf_filter import TfFilter

_DEFAULT_BASE = Settings().base_frame
_OUT_OF_ORDER_NS = 5 * 10**8  # A stamp that goes back by no more is a late cloud's, and no new clock's.


class Annotated(NamedTuple):
    """A cloud with its flow fields, the same points and flow as arrays, and where it came from."""

    cloud: Cloud
    xyz: Float32
    flow: Flow
    posed: PosedCloud
    quality: Quality | None = None
    """The whole step's. Only the primary's cloud has it, as only its flow has objects and a pose."""
    odometry: Odometry | None = None
    """Likewise. Its child is this cloud's frame."""
    intermediates: Intermediates | None = None
    """The whole step's, unless the cloud was dropped."""
    parts: Sequence[PosedCloud] = ()
    """All the clouds whose points those hold, in order. Some may be published with another step."""
    tf_from_odom: Float64 | None = None
    """Where the frame of `odometry` lies in TF's `odom_frame`, if TF has that."""


class FlowStream:
    """Fill `transforms`, `put` each cloud, and `process` each step that is `ready`, or `catch_up` with the newest.

    One thread may `put` and ask what is `ready` while another estimates. `transforms` and `retune` are safe from any.
    """

    def __init__(
        self, settings: Settings, topics: Sequence[str] = ("points",), reporter: Reporter | None = None
    ) -> None:
        self.settings = settings
        self._topics = topics
        self._reporter = reporter or Reporter()
        self.transforms = TransformBuffer()
        self._retimer = Retimer()
        self.pipeline = Pipeline(settings, self._retimer.estimate)
        self._scheduler = Scheduler(self.pipeline)
        self._layers = LayerFilter()
        self._refused: deque[DroppedCloud] = deque()
        self._synchronizer = Synchronizer(topics, self._reporter)
        self._tf_filter = TfFilter(self.transforms, self._reporter)
        self._sectors = SectorAssembler(self._reporter)
        self._stitcher = Stitcher()
        self._anchor = Anchor(self.transforms)
        self._decoder = CloudDecoder(settings, topics, self.transforms, self._reporter)
        self._stamps_ns: dict[int, int] = {}
        self._primary: Origin | None = None
        self._sensors: set[int] = set()
        """Those of the newest step in the history, which is stamped `_known_ns`."""
        self._known_ns = 0
        cloud = Cloud.from_columns(0, "", dict.fromkeys("xyzt", np.array([0.1, 0.2], np.float32)))
        read_point_times(cloud, self.unestimated(ReceivedCloud(cloud, 0, 0)).xyz, Settings())  # Both compile now.

    @property
    def ego_motion(self) -> str:
        """What the setting has come to."""
        return self._tf_filter.source or self.settings.ego_motion

    @property
    def is_waiting(self) -> bool:
        """Whether clouds are held for transforms, for other sensors, or for the rest of their turn."""
        return bool(len(self._synchronizer) or len(self._tf_filter) or len(self._sectors))

    @property
    def held(self) -> list[PosedCloud]:
        """The clouds that a late model will annotate once the next step has come."""
        return [each.posed for each in self._held_sources if not each.posed.goes_on]

    @property
    def _held_sources(self) -> Sequence[CloudSource]:
        return cast(Sequence[CloudSource], self._scheduler.held_sources)

    def retune(self, settings: Settings) -> None:
        """Take settings that differ only in those that are `TUNABLE`."""
        self.settings = settings
        self.pipeline.retune(settings)

    def put(self, received: ReceivedCloud) -> None:
        """Add a cloud that has come."""
        if dropped := self._layers.refuse(received, self.settings):
            self._refused.append(dropped)
            return
        stamp_ns = received.cloud.stamp_ns
        if stamp_ns < self._stamps_ns.get(received.sensor, stamp_ns) - _OUT_OF_ORDER_NS:
            self.transforms.rewind(stamp_ns)
        self._stamps_ns[received.sensor] = stamp_ns
        self._synchronizer.put(received)

    def ready(self, now_ns: float) -> Iterator[list[PosedCloud] | DroppedCloud]:
        """Yield, in order, the steps that can be estimated and the clouds that never can. Infinity ends all waits."""
        while self._refused:
            yield self._refused.popleft()
        for group in self._synchronizer.take(now_ns, self.settings):
            if isinstance(group, DroppedCloud):
                yield group
            else:
                self._tf_filter.put(group)
        for step in self._tf_filter.take(now_ns, self.settings):
            if isinstance(step, DroppedCloud) or (self.pipeline.model.spec.is_planar and not len(self._sectors)):
                yield step
            else:
                yield from self._sectors.put(step, self.settings)
        if not len(self._tf_filter):
            yield from self._sectors.overdue(now_ns, self.settings)

    def process(self, clouds: Sequence[PosedCloud]) -> list[list[Annotated]]:
        """Return the steps that are now annotated: this one, or for a late model the last."""
        change = self._change_of_primary(clouds[0])
        done, sources = self._admit(clouds, change)
        due = self._held_sources or sources
        result = self._scheduler.step(sources, _unmatched(due))
        self._report_restart(change)
        self._report(clouds[0], result)
        return done + self._release(due, result)

    def catch_up(self, skipped: Sequence[Sequence[PosedCloud]], clouds: Sequence[PosedCloud]) -> None:
        """Take into the history only those skipped steps that `clouds`, which come next, will be compared with."""
        skipped = [step for step in skipped if _sensors_of(step)]
        now_ns = clouds[0].start_ns
        is_known = clouds[0].origin == self._primary and self._sensors and self._sensors >= _sensors_of(clouds)
        if is_known:  # A step that lacks a LiDAR would cost that one its result.
            skipped = [step for step in skipped if _sensors_of(step) >= _sensors_of(clouds)] or skipped
        ages_ns = [now_ns - step[0].start_ns for step in skipped]
        known_age_ns = now_ns - self._known_ns if is_known else None
        for index in needed(ages_ns, known_age_ns, self.pipeline.model.spec, 1e9 * self.settings.max_gap_s):
            self._skip(skipped[index])

    def _skip(self, clouds: Sequence[PosedCloud]) -> None:
        """Take a step into the history only. A late model now holds it in place of the last."""
        change = self._change_of_primary(clouds[0])
        _, sources = self._admit(clouds, change)
        self._scheduler.add(sources)
        self._report_restart(change)

    def unestimated(self, received: ReceivedCloud) -> Annotated:
        """Annotate a dropped cloud."""
        cloud, model = received.cloud, self.pipeline.model
        xyz = cloud.columns("x", "y", "z")
        zeros = np.zeros(len(cloud), np.uint8)
        classes = zeros if model.has_classes else None
        confidence = zeros.astype(np.float32) if model.has_confidence else None
        flow = Flow(cloud.stamp_ns, np.full_like(xyz, np.nan), zeros, classes, confidence, zeros.astype(np.uint32))
        return Annotated(annotate(cloud, flow), xyz, flow, PosedCloud(received, None, None))

    def finish(self) -> list[list[Annotated]]:
        """Forget the history, and return the step that a late model still held."""
        self._sensors.clear()
        due = self._held_sources
        return self._release(due, self._scheduler.reset(keeps_origin=True))

    def recover(self, error: Exception) -> None:
        """Get ready for the next step after one has raised an error."""
        if isinstance(error, RuntimeError) and is_out_of_memory(error):
            return  # This is PyTorch's, so only the model failed. The history and the tracks are sound.
        self._sensors.clear()
        self._scheduler.reset(keeps_origin=True)

    def _change_of_primary(self, posed: PosedCloud) -> RestartCause | None:
        """Say why the history must start afresh, if the primary is another sensor or its poses have another source."""
        if not len(posed.received.cloud):
            return None
        now = posed.origin
        last = self._primary or now
        self._primary = now
        if last.sensor != now.sensor:
            return RestartCause(Restart.OTHER_PRIMARY, (self._topics[now.sensor], self._topics[last.sensor]))
        if last.frame_id != now.frame_id:
            return RestartCause(Restart.OTHER_FRAME, (last.frame_id, now.frame_id))
        if last.has_odometry != now.has_odometry and self.settings.ego_motion != "none":
            return RestartCause(Restart.OTHER_EGO_MOTION, ("TF" if now.has_odometry else "ICP",))
        return None

    def _admit(
        self, clouds: Sequence[PosedCloud], change: RestartCause | None
    ) -> tuple[list[list[Annotated]], list[CloudSource]]:
        """Return what a late model still owed, if a step cannot follow the last, and that step decoded."""
        sources = [self._decoder.decode(posed) for posed in clouds]
        replaces_model = self._held_sources and self.pipeline.model_for(sources) is not self.pipeline.model
        done = self.finish() if change or clouds[0].is_published or replaces_model else []
        self._retimer.note(clouds[0].turn_ns, [posed.received.cloud.stamp_ns for posed in clouds])
        if self._sensors:
            sources = [replace(each, has_rejoined=each.posed.received.sensor not in self._sensors) for each in sources]
        if sensors := _sensors_of(clouds):
            self._sensors = sensors
            self._known_ns = clouds[0].start_ns
        return done, sources

    def _report_restart(self, change: RestartCause | None) -> None:
        if cause := change or self._scheduler.restart_cause:
            self._reporter.warn(Issue.NO_HISTORY, str(cause))

    def _report(self, primary: PosedCloud, result: Result | None) -> None:
        reporter, frame_id, base = self._reporter, primary.received.cloud.frame_id, self.settings.base_frame
        if primary.base_from_lidar is None and self.transforms.joins(base, frame_id):
            line = f"TF has base_frame {base!r}, but not at the cloud's stamp: raise tf_timeout_s"
            reporter.warn(Issue.NO_BASE, line)
        elif primary.base_from_lidar is None and base not in ("", _DEFAULT_BASE):
            reporter.warn(Issue.NO_BASE, f"TF does not join {frame_id!r} to base_frame {base!r}: check its name")
        for issue, line in result.quality.warnings.items() if result and result.quality else ():
            reporter.warn(issue, line)
        for choice in self.pipeline.choices():
            reporter.choose(*choice)

    def _release(self, sources: Sequence[CloudSource], result: Result | None) -> list[list[Annotated]]:
        """Split a step's flow among its clouds."""
        if result is None:
            return []
        flow = result.flow
        results: list[Annotated] = []
        start = 0
        parts = [each.posed for each in sources]
        for source in sources:
            received, xyz = source.posed.received, source.sweep.xyz
            part = part_of(flow, slice(start, start + len(xyz)), received.cloud.stamp_ns)
            if source.has_rejoined:
                _withdraw(part)
                self._reporter.warn(
                    Issue.REJOINED,
                    f"a cloud of {self._topics[received.sensor]} is not estimated, because the step before lacked "
                    "that LiDAR: if it is the slowest, list it first",
                )
            posed, xyz, part = self._stitcher.whole(source.posed, xyz, part)
            cloud = annotate(received.cloud, part)
            annotated = Annotated(cloud, xyz, part, posed, intermediates=result.intermediates, parts=parts)
            start += len(xyz)
            if not results:
                part = replace(part, objects=flow.objects, odom_from_lidar=flow.odom_from_lidar)
                quality = own_shares(result.quality, parts)
                odometry = result.odometry if quality else None
                own = result.odometry.odom_from_child
                anchor = self._anchor.tf_from_odom(self.settings.odom_frame, source.posed, own)
                annotated = annotated._replace(flow=part, quality=quality, odometry=odometry, tf_from_odom=anchor)
            results.append(annotated)
        step = [each for each in results if each.posed.is_due]
        return [step] if step else []


def _sensors_of(step: Sequence[PosedCloud]) -> set[int]:
    return {posed.received.sensor for posed in step if len(posed.received.cloud)}


def _unmatched(sources: Sequence[CloudSource]) -> Bool | None:
    """Mark the points whose LiDAR has just rejoined, so that they start no tracks."""
    has_rejoined = [each.has_rejoined for each in sources]
    return np.repeat(has_rejoined, [len(each.sweep.xyz) for each in sources]) if any(has_rejoined) else None


def _withdraw(flow: Flow) -> None:
    """Leave only the ground estimated."""
    rows = flow.states > State.GROUND.value
    for values in point_columns(flow).values():
        values[rows] = 0  # Which is `State.NOT_ESTIMATED` too.
    flow.velocities[rows] = np.nan
