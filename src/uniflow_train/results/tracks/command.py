"""`tracks`: from a recording, or from a flow bag, to tables and a picture."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Float32
from uniflow_core.common.errors import UniflowError
from uniflow_core.common.settings import Settings
from uniflow_core.common.types import Flow, State
from uniflow_core.io.results import OBJECTS_TOPIC
from uniflow_core.tracking.objects import CENTRE, moved, vectors
from uniflow_train.output import check_is_no_input, staged
from uniflow_train.progress import progress
from uniflow_train.recordings.flow_bag import FlowBag
from uniflow_train.recordings.folders import FolderOptions
from uniflow_train.recordings.reader import open_bag
from uniflow_train.recordings.recording import Reading, open_recording
from uniflow_train.recordings.report import Report
from uniflow_train.recordings.runner import run
from uniflow_train.results.hindsight.steps import with_hindsight
from uniflow_train.results.one_frame import in_one_frame
from uniflow_train.results.track_log import TrackLog, open_track_log
from uniflow_train.results.tracks.lines import Line
from uniflow_train.results.tracks.picture import Backdrop, draw_paths
from uniflow_train.results.tracks.tables import CROSSINGS, PATHS, TRACKS, Crossing, write_tables

PICTURE = "paths.png"

_BACKDROP_STRIDE = 10  # The static scene is drawn from every so many sweeps.

_Sweeps = Iterable[tuple[Float32, Flow]]


class Outcome(NamedTuple):
    """What was written."""

    classes: Counter[str]
    """How many tracks each has."""
    crossings: list[Crossing]
    report: Report


def make_tracks(
    source: Path,
    output: Path,
    reading: Reading,
    lines: Sequence[Line] = (),
    hindsight: bool = False,
    force: bool = False,
) -> Outcome:
    """Write the folder."""
    check_is_no_input(output, [source])
    report = Report(has_hindsight=hindsight)
    with staged(output, force, (TRACKS, PATHS, CROSSINGS, PICTURE)) as draft, ExitStack() as stack:
        draft.mkdir()
        if not hindsight and _is_recorded(source, reading):
            parts: Iterable[_Sweeps] = [_recorded(source, reading, report)]
        else:
            parts = _estimated(source, reading, hindsight, report, draft)
        start_ns = None
        for sweeps in parts:
            log = stack.enter_context(open_track_log(draft))
            backdrop = Backdrop()
            start_ns = _follow(sweeps, log, backdrop, reading.settings, report)
        if start_ns is None:
            raise UniflowError(
                f"no sweep of {source} has both objects and a pose: "
                "record the node's flow/odometry and /tf_static too, or give the LiDAR's own recording"
            )
        classes, crossings = write_tables(draft, log.tracks(), lines, start_ns)
        draw_paths(draft / PICTURE, backdrop, log.tracks(), classes, lines)
    return Outcome(classes, crossings, report)


def _is_recorded(source: Path, reading: Reading) -> bool:
    """Say whether the source is a flow bag, and no option asks for another estimate than the one in it."""
    is_plain = reading.settings == Settings(min_confidence=reading.settings.min_confidence)
    if is_plain and reading.folder == FolderOptions() and len(reading.topics) <= 1:
        with suppress(UniflowError), open_bag(source, lambda _: None) as bag:  # The runner names what is wrong.
            space, flow, _ = FlowBag(bag, next(iter(reading.topics), None)).topic.partition("/flow/")
            return bool(flow) and f"{space}/{OBJECTS_TOPIC}" in bag.topics
    return False


def _recorded(source: Path, reading: Reading, report: Report) -> _Sweeps:
    with open_bag(source, report.omit) as opened:
        bag = FlowBag(opened, next(iter(reading.topics), None))
        report.choices.append(f"objects: as they were recorded with {bag.topic}")
        for _, cloud, flow in progress(bag.read(), "Reading", bag.sweeps):
            yield cloud.columns("x", "y", "z"), flow


def _estimated(source: Path, reading: Reading, hindsight: bool, report: Report, scratch: Path) -> Iterator[_Sweeps]:
    with open_recording(source, reading, report.omit) as recording:
        model, all_steps = run(recording, reading.settings, report)
        for steps in in_one_frame(all_steps, reading.settings, report):
            if hindsight:
                steps = (each.step for each in with_hindsight(steps, model, reading.settings, scratch))
            yield ((step[0].xyz, step[0].flow) for step in steps)


def _follow(sweeps: _Sweeps, log: TrackLog, backdrop: Backdrop, settings: Settings, report: Report) -> int | None:
    """Keep the sightings and the static scene. Return the first stamp, or None if no sweep could be used."""
    start_ns = None
    used = 0
    number = -1
    for number, (xyz, flow) in enumerate(sweeps):
        start_ns = flow.stamp_ns if start_ns is None else start_ns
        pose = flow.odom_from_lidar
        if pose is None or flow.objects is None:
            continue
        objects = flow.objects[(flow.objects["points"] > 0) & (flow.objects["confidence"] >= settings.min_confidence)]
        centres_m = vectors(objects, CENTRE) @ pose[:3, :3].T + pose[:3, 3]
        log.add(number, flow.stamp_ns, moved(objects, pose), centres_m)
        backdrop.add_places(np.vstack([centres_m, pose[:3, 3]]))
        if used % _BACKDROP_STRIDE == 1:  # The first sweep has no estimate.
            is_scene = np.isin(flow.states, (State.GROUND, State.STATIC))
            if flow.object_ids is not None:
                is_scene &= flow.object_ids == 0
            backdrop.add_points(xyz[is_scene] @ pose[:3, :3].T + pose[:3, 3])
        used += 1
    if 0 < used <= number:
        report.omit(f"{number + 1 - used} of {number + 1} sweeps are left out, because they have no objects or no pose")
    return start_ns if used else None
