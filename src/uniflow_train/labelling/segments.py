"""Labelling some segments of one recording: a worker's job."""

from collections.abc import Iterable, Iterator
from itertools import chain, groupby, islice
from pathlib import Path
from typing import NamedTuple

from uniflow_core.common.diagnostics import Issue
from uniflow_core.common.errors import UniflowError
from uniflow_core.health.self_check import FAULTS
from uniflow_train.labelling.playback import Playback
from uniflow_train.labelling.survey import Segment
from uniflow_train.labelling.sweeps import scene_sweeps
from uniflow_train.output import staged
from uniflow_train.recordings.recording import Reading, Recording, open_recording
from uniflow_train.recordings.report import Report
from uniflow_train.recordings.runner import Step, run
from uniflow_train.results.hindsight.steps import Reviewed, with_hindsight
from uniflow_train.stores.filling import Outcome, UnusableSourceError
from uniflow_train.stores.writing import write_scene

_MOST_FAULTY = 0.5  # Of a segment's sweeps. Up to this share, only their own labels are made invalid.


class Target(NamedTuple):
    """Where and how every scene of a run is written."""

    store: Path
    reading: Reading
    attributes: dict[str, str]
    scene_sweeps: int | None = None
    """The most in one scene, if segments are to be cut up."""


class Job(NamedTuple):
    """Segments of one recording, in order."""

    path: Path
    segments: list[Segment]
    fingerprint: str


def label_segments(target: Target, job: Job) -> list[Outcome]:
    """Write each segment, whole or not at all. It comes out the same whichever others are in the job."""
    outcomes = []
    target = target._replace(attributes=target.attributes | {"input": job.fingerprint})
    with open_recording(job.path, target.reading, lambda _: None) as recording:
        playback = Playback(recording.events)
        for segment, following in zip(job.segments, [*job.segments[1:], None], strict=True):
            report = Report(has_hindsight=True)
            failure = ""
            try:
                _label(target, recording._replace(events=playback.play(segment, following)), segment, playback, report)
            except UnusableSourceError as error:
                failure = str(error)
            outcomes.append(Outcome(segment.name, failure, [] if failure else report.warnings()))
    return outcomes


def scene_files(store: Path, name: str) -> list[Path]:
    """Return the scenes that a segment has become. The first bears its name, and is written last."""
    return sorted(store.glob(f"{name}*.h5"), key=lambda path: path.stem)


def _label(target: Target, recording: Recording, segment: Segment, playback: Playback, report: Report) -> None:
    settings = target.reading.settings
    model, estimated = run(recording, settings, report, is_quiet=True)
    reviewed = with_hindsight(_blamed(estimated), model, settings, target.store)
    own = (each for each in reviewed if each.sweep and _is_in(segment, each, playback))
    first = target.store / f"{segment.name}.h5"
    with staged(first, force=True) as draft:
        names: list[str] = []
        for steps in _scenes(own, target.scene_sweeps):
            names.append(f"{segment.name}-{len(names):03d}.h5" if names else first.name)
            write_scene(draft.with_name(names[-1]), scene_sweeps(steps), **target.attributes)
        _check_faults(report)
        if not names:
            raise UnusableSourceError(next(iter(report.warnings()), "no two of its sweeps have points off the ground"))
        for name in names[1:]:
            draft.with_name(name).replace(target.store / name)
    for path in scene_files(target.store, segment.name):
        if path.name not in names:
            path.unlink()


def _check_faults(report: Report) -> None:
    """A mount is checked only now and then, and one that is wrong once is wrong throughout."""
    for fault in FAULTS:
        if report.counts[fault] > (0 if fault is Issue.WRONG_MOUNT else _MOST_FAULTY * len(report.seconds)):
            share = f"{report.counts[fault]} of {len(report.seconds)} sweeps"
            raise UnusableSourceError(f"it fails the self-check in {share}: {report.reasons[fault]}")


def _blamed(steps: Iterator[Step]) -> Iterator[Step]:
    try:
        yield from steps
    except UniflowError as error:
        raise UnusableSourceError(str(error)) from None


def _is_in(segment: Segment, reviewed: Reviewed, playback: Playback) -> bool:
    """While the primary LiDAR is out, the others' steps go with its last cloud, and so with the next segment."""
    received = reviewed.step[0].posed.received
    number = playback.number_of(received)
    is_last = segment.context.stop == segment.clouds.stop
    return number in (segment.clouds if is_last or not received.sensor else segment.clouds[:-1])


def _scenes(steps: Iterable[Reviewed], most: int | None) -> Iterator[Iterator[Reviewed]]:
    """Yield runs of two sweeps or more, without a break. One that is cut shares a sweep with the next."""
    for _, group in groupby(_advancing(steps), lambda each: each.series):
        series = iter(group)
        last = [next(series)]
        while (second := next(series, None)) is not None:
            yield _remembering(chain([last[0], second], islice(series, most and most - 2)), last)


def _remembering(steps: Iterator[Reviewed], last: list[Reviewed]) -> Iterator[Reviewed]:
    for each in steps:
        last[0] = each
        yield each


def _advancing(steps: Iterable[Reviewed]) -> Iterator[Reviewed]:
    """A scene names its sweeps by their stamps, so a repeated message is left out."""
    stamp_ns = None
    for each in steps:
        assert each.sweep is not None
        if each.sweep.stamp_ns != stamp_ns:
            yield each
        stamp_ns = each.sweep.stamp_ns
