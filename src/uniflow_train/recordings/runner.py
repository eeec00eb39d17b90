"""The one way from a recording to its results. It drives the stream that the node drives."""

import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Float32
from uniflow_core.common.diagnostics import Issue, Reporter
from uniflow_core.common.errors import UniflowError
from uniflow_core.common.settings import Settings
from uniflow_core.io.laser_scan import ScanCloud
from uniflow_core.models.flow_model import FlowModel
from uniflow_core.models.planar.model import PLANAR
from uniflow_core.preprocess.planar import is_flat
from uniflow_core.stream.dropped import DroppedCloud
from uniflow_core.stream.flow_stream import Annotated, FlowStream
from uniflow_core.stream.rate_monitor import RateMonitor
from uniflow_core.stream.records import ReceivedCloud
from uniflow_train.progress import progress
from uniflow_train.recordings.messages import STATIC_TF_TOPIC
from uniflow_train.recordings.recording import BadCloud, Event, Recording
from uniflow_train.recordings.report import Report

_MAX_PEEKED = 100  # Clouds, while some sensor has sent nothing that shows its kind.

Step = list[Annotated]
"""The clouds that were estimated together, the primary LiDAR's first."""


class Run(NamedTuple):
    """A model at work on a recording."""

    model: FlowModel
    steps: Iterator[Step]
    """They hold every readable cloud once. At their end, a run that estimated nothing is refused."""


def run(recording: Recording, settings: Settings, report: Report, is_quiet: bool = False) -> Run:
    """Load the model, and estimate each step when it is asked for. The report hears of all that is found."""
    report.choices += recording.choices
    events, is_planar = _peek(recording.events, len(recording.topics))
    if is_planar:  # The pipeline would find that out itself, but only after loading a model that is of no use.
        settings = settings.model_copy(update={"model": PLANAR})
    stream = FlowStream(settings, recording.topics, Reporter(report.note, report.inform))
    for event in reversed(recording.static):  # Of two for one link, the first starts.
        with suppress(UniflowError):  # It comes again among the events.
            stream.transforms.add(event.message, is_static=True)
    steps = _steps(events, recording.topics, stream, report)
    if not is_quiet:
        steps = progress(steps, "Estimating", recording.clouds // len(recording.topics))
    return Run(stream.pipeline.model, report.counted(steps))


def field_of(step: Step, name: str) -> Float32 | None:
    """Return a field for each point of a step's prepared cloud, if all its LiDARs have that field."""
    try:
        return np.concatenate([each.received.cloud.columns(name)[:, 0] for each in step[0].parts])
    except UniflowError:
        return None


def is_scan(received: ReceivedCloud) -> bool | None:
    """Say whether a cloud is a planar scanner's. None if it has too few returns to tell."""
    return isinstance(received.cloud, ScanCloud) or is_flat(received.cloud.columns("x", "y", "z"))


def _peek(events: Iterator[Event], sensors: int) -> tuple[Iterator[Event], bool]:
    """Return the same events, and whether each sensor's first cloud that has returns is a planar scan."""
    seen: list[Event] = []
    flat: dict[int, bool] = {}
    clouds = 0
    for event in events:
        seen.append(event)
        if isinstance(event, ReceivedCloud):
            clouds += 1
            if (is_planar := is_scan(event)) is not None:
                flat[event.sensor] = is_planar
        if len(flat) == sensors or not all(flat.values()) or clouds > _MAX_PEEKED:
            break
    return chain(iter(seen), events), bool(flat) and all(flat.values())


def _steps(events: Iterable[Event], topics: list[str], stream: FlowStream, report: Report) -> Iterator[Step]:
    """Waits are counted in the bag's time."""
    rates = [RateMonitor() for _ in topics]

    def release(now_ns: float) -> Iterator[Step]:
        for item in stream.ready(now_ns):
            if isinstance(item, DroppedCloud):
                report.note(item.cause, item.reason)
                yield [stream.unestimated(item.received)]
                continue
            start_s = time.perf_counter()
            steps = stream.process(item)
            report.seconds.append(time.perf_counter() - start_s)
            yield from steps

    for event in events:
        if isinstance(event, ReceivedCloud):
            if lost := rates[event.sensor].follow(event.cloud.stamp_ns):
                total = report.counts[Issue.LOST] + lost
                line = f"gaps in the stamps show that the recording lost {total} of its clouds"
                remedy = "see Large clouds in docs/guides/troubleshooting.md"
                report.note(Issue.LOST, f"{line}, last on {topics[event.sensor]}: {remedy}", lost)
            stream.put(event)
        elif isinstance(event, BadCloud):
            report.skipped += 1
            report.skip_reason = report.skip_reason or event.reason
            rates[event.sensor].stamp_ns = None  # Its gap is not the recorder's fault.
        else:
            try:
                stream.transforms.add(event.message, is_static=event.topic == STATIC_TF_TOPIC)
            except UniflowError as error:
                report.invalid_transform = str(error)
        yield from release(event.time_ns)
    yield from release(float("inf"))
    yield from stream.finish()
