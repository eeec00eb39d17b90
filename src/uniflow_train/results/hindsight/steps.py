"""The stream's annotated steps, annotated again in hindsight."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import NamedTuple

from uniflow_core.common.errors import UniflowError
from uniflow_core.common.settings import EstimatorSettings
from uniflow_core.common.types import Flow
from uniflow_core.health.self_check import doubted
from uniflow_core.io.flow_fields import annotate
from uniflow_core.models.flow_model import FlowModel
from uniflow_core.pipeline.pipeline import Intermediates
from uniflow_core.pipeline.point_flow import point_flow
from uniflow_core.preprocess.prepared import PreparedSweep
from uniflow_core.stream.flow_stream import Annotated
from uniflow_core.stream.stitching import Stitcher, part_of
from uniflow_core.tracking.tracker import Tracked
from uniflow_train.recordings.runner import Step
from uniflow_train.results.hindsight.chunk import Pass
from uniflow_train.results.hindsight.series import MARGIN, Series
from uniflow_train.results.hindsight.spool import Spool
from uniflow_train.results.hindsight.sweep_results import SweepResult
from uniflow_train.results.hindsight.whole_tracks import WholeTracks

LOOKAHEAD = 150
"""A settled sweep waits for so many more, since its tracks may yet be seen better, or be seen to start."""


class Reviewed(NamedTuple):
    """A step whose clouds and flow are hindsight's. One that nothing could be compared with has no more than that."""

    step: Step
    sweep: PreparedSweep | None = None
    result: SweepResult | None = None
    series: int = 0
    """Counts up at each break, across which poses mean nothing."""


def with_hindsight(
    steps: Iterable[Step], model: FlowModel, settings: EstimatorSettings, scratch: Path
) -> Iterator[Reviewed]:
    """Yield every step, in order and some seconds late. They wait on the disk of the folder `scratch`."""
    if model.spec.is_planar:
        raise UniflowError("hindsight needs 3D clouds, and these are planar scans: leave out --hindsight")
    with closing(_Reviewer(model, settings, scratch)) as reviewer:
        for step in steps:
            yield from reviewer.add(step)
        yield from reviewer.end_series()


class _Reviewer:
    def __init__(self, model: FlowModel, settings: EstimatorSettings, scratch: Path) -> None:
        self._model = model
        self._settings = settings
        self._ids = count(1)
        self._steps = Spool[Step](scratch)
        self._sweeps = Spool[PreparedSweep](scratch)
        self._settled = Spool[tuple[PreparedSweep, SweepResult]](scratch)
        self._tracks = WholeTracks()
        self._stitcher = Stitcher()
        self._is_member = deque[bool]()
        """For each waiting step, whether it has a sweep in the series."""
        self._series = Series(model, settings, self._ids)
        self._number = 0
        self._strays = 0
        self._last: Intermediates | None = None
        """The newest member's, which joins the series once the next shows what became of it."""

    def close(self) -> None:
        self._steps.close()
        self._sweeps.close()
        self._settled.close()

    def add(self, step: Step) -> Iterator[Reviewed]:
        found = step[0].intermediates
        found = found if found and len(found.prepared.sweep.xyz) else None
        self._strays = 0 if found else self._strays + 1
        if found and self._last and found.has_history:
            yield from self._release(self._admit(_deskewed(self._last, found)), LOOKAHEAD)
        elif found or self._strays > MARGIN:
            yield from self.end_series()
        self._last = found or self._last
        self._steps.put([each._replace(cloud=each.posed.received.cloud, intermediates=None) for each in step])
        self._is_member.append(found is not None)

    def end_series(self) -> Iterator[Reviewed]:
        if self._last and len(self._series):
            yield from self._release(self._admit(self._last) + self._series.finish(), 0)
        while self._is_member:
            self._is_member.popleft()
            yield self._unreviewed()
        self._series = Series(self._model, self._settings, self._ids)
        self._number += 1
        self._last = None

    def _admit(self, found: Intermediates) -> list[SweepResult]:
        sweep = found.prepared.sweep
        self._sweeps.put(replace(sweep, images=()))
        return self._series.add(
            sweep, Pass.of(sweep, found.measured, found.tracked, self._settings.moving_speed_m_s, 1)
        )

    def _release(self, results: list[SweepResult], kept: int) -> Iterator[Reviewed]:
        for result in results:
            sweep = self._sweeps.take()
            self._tracks.add(sweep, result)
            self._settled.put((sweep, result))
        while len(self._settled) > kept:
            while not self._is_member.popleft():
                yield self._unreviewed()
            step = self._steps.take()
            sweep, result = self._settled.take()
            result = self._tracks.finish(sweep, result)
            flow = point_flow(sweep, result.tracked, self._model, self._settings.moving_speed_m_s)
            flow = doubted(flow) if step[0].quality and step[0].quality.faults else flow
            yield Reviewed(list(self._annotated_anew(step, flow)), sweep, result, self._number)

    def _annotated_anew(self, step: Step, flow: Flow) -> Iterator[Annotated]:
        """Divide a step's flow among its clouds, as the stream does."""
        start = 0
        published = iter(step)
        for posed in step[0].parts:
            rows = slice(start, start + len(posed.received.cloud))
            start += len(posed.received.cloud)
            *_, part = self._stitcher.whole(posed, step[0].xyz, part_of(flow, rows, posed.received.cloud.stamp_ns))
            if not (posed.is_published or posed.goes_on):
                live = next(published)
                objects = None if live.flow.objects is None else flow.objects
                yield _annotated(live, replace(part, objects=objects, odom_from_lidar=live.flow.odom_from_lidar))

    def _unreviewed(self) -> Reviewed:
        return Reviewed([_annotated(each, each.flow) for each in self._steps.take()])


def _deskewed(found: Intermediates, following: Intermediates) -> Intermediates:
    """A series' first sweep is deskewed only when the second has given the sensor's speed."""
    again = following.prepared.revised
    if found.is_estimated or again is None or again.stamp_ns != found.prepared.sweep.stamp_ns:
        return found
    unknown = Tracked.unknown(again)
    return found._replace(prepared=found.prepared._replace(sweep=again), measured=unknown.motion, tracked=unknown)


def _annotated(annotated: Annotated, flow: Flow) -> Annotated:
    return annotated._replace(cloud=annotate(annotated.posed.received.cloud, flow), flow=flow)
