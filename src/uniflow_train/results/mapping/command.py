"""`map`: a recording's static scene, as a PCD or PLY file or as an occupancy grid."""

from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np

from uniflow_core.common.errors import UniflowError
from uniflow_core.common.settings import Settings
from uniflow_train.output import check_is_no_input, staged
from uniflow_train.recordings.bag_files import METADATA
from uniflow_train.recordings.folders import scan_files
from uniflow_train.recordings.recording import Reading, Recording, open_recording
from uniflow_train.recordings.report import Report
from uniflow_train.recordings.runner import run
from uniflow_train.results.export.point_files import write_pcd, write_ply
from uniflow_train.results.mapping import occupancy_grid
from uniflow_train.results.mapping.free_space import FreeSpace, is_obstacle
from uniflow_train.results.mapping.static_map import MapPoints, StaticMap
from uniflow_train.results.mapping.sweeps import place
from uniflow_train.results.one_frame import in_one_frame

_LEAST_VOXEL_M, _MOST_VOXEL_M = 0.02, 2.0
_FLOAT32_REACH_M = 2**16  # Up to here its steps are under a centimetre.
_VOXEL_M = 0.2
_CELL_M = 0.05  # As in Nav2's own maps and costmaps.


class Outcome(NamedTuple):
    """What was written."""

    points: int
    removed: int
    report: Report
    grid: occupancy_grid.Grid | None = None


def make_map(
    source: Path, output: Path, reading: Reading, voxel_m: float | None = None, force: bool = False
) -> Outcome:
    """Estimate a recording as `predict` does, and write what stood still: a point for each voxel, or a grid."""
    is_grid = output.suffix.lower() in occupancy_grid.SUFFIXES
    if not is_grid and output.suffix.lower() not in (".pcd", ".ply"):
        raise UniflowError(f"cannot tell the format of {output}: end its name in .pcd or .ply, or in .yaml for Nav2")
    if voxel_m is None:
        voxel_m = _CELL_M if is_grid else _VOXEL_M
    if not _LEAST_VOXEL_M <= voxel_m <= _MOST_VOXEL_M:
        raise UniflowError(f"--voxel-m cannot be {voxel_m:g}: give {_LEAST_VOXEL_M} to {_MOST_VOXEL_M:g} metres")
    check_is_no_input(output, [source, source / METADATA, *scan_files(source, lambda _: None)])
    report = Report()
    with ExitStack() as stack:
        recording = stack.enter_context(open_recording(source, reading, report.omit))
        draft = stack.enter_context(staged(output, force))
        image = stack.enter_context(staged(output.with_suffix(".pgm"), force)) if is_grid else None
        points, grid = _accumulate(recording, reading.settings, voxel_m, is_grid, report)
        if not len(points.xyz):
            raise UniflowError(
                f"{source} gives no static point to map: give two sweeps or more, with points within --range-m"
            )
        if grid and image:
            occupancy_grid.write_grid(draft, image, grid)
        else:
            _write_points(draft, output.suffix.lower(), points, report)
    return Outcome(len(points.xyz), points.removed, report, grid)


def _write_points(path: Path, suffix: str, points: MapPoints, report: Report) -> None:
    is_far = max(points.xyz.max(), -points.xyz.min()) > _FLOAT32_REACH_M
    if is_far:
        report.choices.append("coordinates: float64, as the map lies too far from its frame's origin for float32")
    columns = dict(zip("xyz", points.xyz.astype(np.float64 if is_far else np.float32, copy=False).T, strict=True))
    columns |= {} if points.intensity is None else {"intensity": points.intensity}
    (write_pcd if suffix == ".pcd" else write_ply)(path, columns)


def _accumulate(
    recording: Recording, settings: Settings, voxel_m: float, is_grid: bool, report: Report
) -> tuple[MapPoints, occupancy_grid.Grid | None]:
    model, steps = run(recording, settings, report)
    static_map = StaticMap(voxel_m)
    is_planar = False
    for part in in_one_frame(steps, settings, report):
        static_map = StaticMap(voxel_m)
        space = FreeSpace(voxel_m)
        for sweep in filter(None, (place(step, model, settings) for step in part)):
            is_planar = sweep.is_planar
            static_map.add(sweep.only(is_obstacle(sweep.height_m)) if is_grid else sweep)
            if is_grid:
                space.add(sweep)
    points = static_map.finish()
    has_grid = is_grid and len(points.xyz)
    return points, occupancy_grid.make_grid(space, points.xyz, is_planar) if has_grid else None
