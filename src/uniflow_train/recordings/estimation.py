"""Driving the node's stream with a recording, for `predict` and `map`."""

import time
from collections.abc import Iterable, Iterator
from contextlib import suppress

from uniflow_core.common.diagnostics import Issue, Reporter
from uniflow_core.common.errors import UniflowError
from uniflow_core.common.settings import Settings
from uniflow_core.stream.dropped import DroppedCloud
from uniflow_core.stream.flow_stream import Annotated, FlowStream
from uniflow_core.stream.rate_monitor import RateMonitor
from uniflow_core.stream.records import ReceivedCloud
from uniflow_train.progress import progress
from uniflow_train.recordings.messages import STATIC_TF_TOPIC
from uniflow_train.recordings.recording import BadCloud, Event, Recording
from uniflow_train.recordings.report import Report


def open_stream(recording: Recording, settings: Settings, report: Report) -> FlowStream:
    """Return a stream that knows a recording's static transforms, and tells a report what it finds."""
    report.choices += recording.choices
    stream = FlowStream(settings, recording.topics, Reporter(report.note, report.inform))
    for event in reversed(recording.static):  # Of two for one link, the first starts.
        with suppress(UniflowError):  # It comes again among the events.
            stream.transforms.add(event.message, is_static=True)
    return stream


def estimate(
    recording: Recording, stream: FlowStream, report: Report, is_quiet: bool = False
) -> Iterator[list[Annotated]]:
    """Yield every readable cloud once, with the others of its step. In the end, refuse a run that estimated nothing."""
    steps = _steps(recording.events, recording.topics, stream, report)
    for step in steps if is_quiet else progress(steps, "Estimating", recording.clouds // len(recording.topics)):
        report.count(step)
        yield step
    report.check()


def _steps(events: Iterable[Event], topics: list[str], stream: FlowStream, report: Report) -> Iterator[list[Annotated]]:
    """Waits are counted in the bag's time."""
    rates = [RateMonitor() for _ in topics]

    def release(now_ns: float) -> Iterator[list[Annotated]]:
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
            report.skipped, report.skip_reason = report.skipped + 1, report.skip_reason or event.reason
            rates[event.sensor].stamp_ns = None  # Its gap is not the recorder's fault.
        else:
            try:
                stream.transforms.add(event.message, is_static=event.topic == STATIC_TF_TOPIC)
            except UniflowError as error:
                report.invalid_transform = str(error)
        yield from release(event.time_ns)
    yield from release(float("inf"))
    yield from stream.finish()
