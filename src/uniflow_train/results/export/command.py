"""`export`: a file for each sweep of an annotated bag, and its times, poses and objects."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from uniflow_core.common.errors import UniflowError
from uniflow_train.output import staged
from uniflow_train.progress import progress
from uniflow_train.recordings.flow_bag import FlowBag
from uniflow_train.recordings.reader import open_bag
from uniflow_train.results.export import pre_labels, sweep_files, tables
from uniflow_train.results.export.formats import Format
from uniflow_train.results.track_log import open_track_log


def export(
    source: Path, output: Path, file_format: Format, warn: Callable[[str], None], topic: str | None, force: bool
) -> int:
    """Write a folder, and return how many sweeps it holds."""
    _check_is_ours(output, force)
    with open_bag(source, warn) as opened, ExitStack() as stack:
        bag = FlowBag(opened, topic)
        draft = stack.enter_context(staged(output, force, (*sweep_files.CONTENTS, *tables.CONTENTS)))
        draft.mkdir()
        lines = tables.Tables(draft, stack)
        log = stack.enter_context(open_track_log(draft))
        for sweep in progress(bag.read(), "Exporting", bag.sweeps):
            sweep_files.write_sweep(draft, sweep, file_format)
            if file_format is Format.CVAT and sweep.flow.objects is not None:
                log.add(lines.sweeps, sweep.cloud.stamp_ns, sweep.flow.objects)
            lines.add(sweep)
        _check_has_content(lines, source, file_format)
        if file_format is Format.CVAT:
            pre_labels.write_cvat_tracks(draft, log)
        if lines.without_pose == lines.sweeps:
            (draft / tables.KITTI_POSES).unlink()
            (draft / tables.TUM_POSES).unlink()
        if lines.without_objects == lines.sweeps:
            (draft / tables.OBJECTS).unlink()
    _warn_of_gaps(lines, source, warn)
    return lines.sweeps


def _check_has_content(lines: tables.Tables, source: Path, file_format: Format) -> None:
    if not lines.sweeps:
        raise UniflowError(f"no cloud of {source} can be read: copy it again, or run `uniflow_train predict` again")
    if file_format in (Format.SUSTECHPOINTS, Format.CVAT) and lines.without_objects == lines.sweeps:
        raise UniflowError(f"{source} has no objects to make boxes of: run `uniflow_train predict --hindsight` on it")


def _check_is_ours(output: Path, force: bool) -> None:
    """A KITTI sequence, or the folder of scans that the bag came from, has the same names as an export."""
    if force and pre_labels.has_corrections(output):
        raise UniflowError(f"{output} has boxes that were corrected: choose another output, or remove it yourself")
    is_marked = (output / tables.OBJECTS).exists() or (output / tables.TUM_POSES).exists()
    if force and output.is_dir() and not is_marked and any(output.glob("[!.]*")):
        raise UniflowError(
            f"{output} has neither {tables.OBJECTS} nor {tables.TUM_POSES}, so it may hold original scans: "
            "choose another output, or remove it yourself"
        )


def _warn_of_gaps(lines: tables.Tables, source: Path, warn: Callable[[str], None]) -> None:
    remedy = "run `uniflow_train predict` on it, or record the node's"
    if lines.without_pose == lines.sweeps:
        warn(f"{source} has no poses for these clouds, so none are written: {remedy} flow/odometry and TF")
    elif lines.without_pose:
        warn(
            f"{lines.without_pose} of {lines.sweeps} sweeps have no pose: "
            f"they are nan in {tables.KITTI_POSES}, and missing from {tables.TUM_POSES}"
        )
    if lines.without_objects == lines.sweeps:
        warn(f"{source} has no objects for these clouds, so {tables.OBJECTS} is not written: {remedy} flow/objects")
    elif lines.without_objects:
        warn(f"{lines.without_objects} of {lines.sweeps} sweeps have no message of objects, and so no rows")
