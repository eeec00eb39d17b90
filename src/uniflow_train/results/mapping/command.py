"""`map`: a recording's static scene, as one PCD or PLY file."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from uniflow_core.common.errors import UniflowError
from uniflow_core.common.settings import Settings
from uniflow_train.output import check_is_no_input, staged
from uniflow_train.recordings.folders import scan_files
from uniflow_train.recordings.recording import Reading, Recording, open_recording
from uniflow_train.recordings.report import Report
from uniflow_train.recordings.runner import run
from uniflow_train.results.export.point_files import write_pcd, write_ply
from uniflow_train.results.mapping.static_map import MapPoints, StaticMap
from uniflow_train.results.mapping.sweeps import place
from uniflow_train.results.one_frame import in_one_frame

_LEAST_VOXEL_M, _MOST_VOXEL_M = 0.02, 2.0
_FLOAT32_REACH_M = 2**16  # Up to here its steps are under a centimetre.


class Outcome(NamedTuple):
    """What was written."""

    points: int
    removed: int
    report: Report


def make_map(source: Path, output: Path, reading: Reading, voxel_m: float = 0.2, force: bool = False) -> Outcome:
    """Estimate a recording as `predict` does, and write one point for each voxel of what stood still."""
    if output.suffix.lower() not in (".pcd", ".ply"):
        raise UniflowError(f"cannot tell the format of {output}: end its name in .pcd or .ply")
    if not _LEAST_VOXEL_M <= voxel_m <= _MOST_VOXEL_M:
        raise UniflowError(f"--voxel-m cannot be {voxel_m:g}: give {_LEAST_VOXEL_M} to {_MOST_VOXEL_M:g} metres")
    check_is_no_input(output, [source, *scan_files(source, lambda _: None)])
    report = Report()
    with (
        open_recording(source, reading, report.omit) as recording,
        staged(output, force) as draft,
    ):
        points = _accumulate(recording, reading.settings, voxel_m, report)
        if not len(points.xyz):
            raise UniflowError(
                f"{source} gives no static point to map: give two sweeps or more, with points within --range-m"
            )
        is_far = max(points.xyz.max(), -points.xyz.min()) > _FLOAT32_REACH_M
        if is_far:
            report.choices.append("coordinates: float64, as the map lies too far from its frame's origin for float32")
        columns = dict(zip("xyz", points.xyz.astype(np.float64 if is_far else np.float32, copy=False).T, strict=True))
        columns |= {} if points.intensity is None else {"intensity": points.intensity}
        (write_pcd if output.suffix.lower() == ".pcd" else write_ply)(draft, columns)
    return Outcome(len(points.xyz), points.removed, report)


def _accumulate(recording: Recording, settings: Settings, voxel_m: float, report: Report) -> MapPoints:
    model, steps = run(recording, settings, report)
    static_map = StaticMap(voxel_m)
    for part in in_one_frame(steps, settings, report):
        static_map = StaticMap(voxel_m)
        for step in part:
            if sweep := place(step, model, settings):
                static_map.add(sweep)
    return static_map.finish()
