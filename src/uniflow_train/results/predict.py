"""The node's job on a bag, or on a folder of clouds."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from uniflow_core.common.settings import Settings
from uniflow_core.io.laser_scan import ScanCloud
from uniflow_core.io.results import OBJECTS_TOPIC, OCCUPANCY_TOPIC, ODOMETRY_TOPIC
from uniflow_core.prediction.occupancy import OccupancyPredictor
from uniflow_core.stream.merging import flow_topics, static_scan_topics
from uniflow_core.stream.outputs import objects_of, odometry_of, surroundings_of
from uniflow_train.output import check_is_no_input
from uniflow_train.recordings import writer
from uniflow_train.recordings.folders import FolderOptions
from uniflow_train.recordings.recording import Event, Reading, Transforms, open_recording
from uniflow_train.recordings.report import Report
from uniflow_train.recordings.runner import Step, run
from uniflow_train.results.hindsight.steps import with_hindsight


def predict(
    source: Path,
    output: Path,
    settings: Settings,
    topic: str | Sequence[str] | None = None,
    force: bool = False,
    folder: FolderOptions | None = None,
    hindsight: bool = False,
    occupancy: bool = False,
) -> Report:
    """Write a bag with one annotated cloud per input cloud, and the input's transforms."""
    check_is_no_input(output, [source])
    report = Report(has_hindsight=hindsight)
    wanted = [topic] if isinstance(topic, str) else list(topic or ())
    with (
        open_recording(source, Reading(settings, wanted, folder or FolderOptions()), report.omit) as recording,
        writer.staged_bag(output, force) as out,
    ):
        names = [f"/{name}" for name in flow_topics(recording.topics)]
        copied = recording._replace(events=_with_transforms_copied(recording.events, out))
        model, steps = run(copied, settings, report)
        if hindsight:
            steps = (each.step for each in with_hindsight(steps, model, settings, _scratch(output)))
        predictor = OccupancyPredictor()
        for step in steps:
            _write(step, names, recording.topics, settings, out)
            if occupancy and (surroundings := surroundings_of(step, settings)):
                grid = predictor.predict(*surroundings, settings)
                out.write_occupancy(f"/{OCCUPANCY_TOPIC}", step[0].posed.received.time_ns, grid)
    return report


def _scratch(output: Path) -> Path:
    """Return a folder on the output's disk. The system's temporary one is often held in memory."""
    return output if output.is_dir() else output.resolve().parent


def _write(step: Step, names: list[str], topics: list[str], settings: Settings, out: writer.BagWriter) -> None:
    for annotated in step:
        _, sensor, time_ns = annotated.posed.received
        out.write_cloud(names[sensor], time_ns, annotated.cloud)
        if isinstance(scan := annotated.posed.received.cloud, ScanCloud):
            out.write_scan(f"/{static_scan_topics(topics)[sensor]}", time_ns, scan.static(annotated.flow.states))
    time_ns = step[0].posed.received.time_ns
    if step[0].flow.objects is not None:
        out.write_cloud(f"/{OBJECTS_TOPIC}", time_ns, objects_of(step, settings, len(names)).cloud())
    if odometry := odometry_of(step, settings):
        out.write_odometry(f"/{ODOMETRY_TOPIC}", time_ns, odometry)


def _with_transforms_copied(events: Iterable[Event], out: writer.BagWriter) -> Iterator[Event]:
    for event in events:
        if isinstance(event, Transforms):
            out.write_transforms(*event)
        yield event
