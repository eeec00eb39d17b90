"""One sweep in each of `export`'s formats."""

from pathlib import Path
from typing import Any

import numpy as np

from uniflow_core.common.types import State
from uniflow_core.preprocess.returns import is_return
from uniflow_train.recordings.flow_bag import FlowSweep
from uniflow_train.results.export import pre_labels
from uniflow_train.results.export.formats import Format
from uniflow_train.results.export.point_files import columns_of, records_of, write_pcd, write_ply, xyz_and_intensity

SCANS, LABELS, PREDICTIONS, CALIBRATION = _SEQUENCE = ("velodyne", "labels", "predictions", "calib.txt")
CONTENTS = (*(f"{'[0-9]' * 6}*.{suffix}" for suffix in ("pcd", "ply", "npz")), *_SEQUENCE, *pre_labels.CONTENTS)

_MOS_LABELS = {State.NOT_ESTIMATED: 0, State.GROUND: 9, State.STATIC: 9, State.MOVING: 251}
_MAX_INSTANCE = 2**16 - 1


def write_sweep(folder: Path, sweep: FlowSweep, file_format: Format) -> None:
    """Write a sweep under its number."""
    stem = f"{sweep.number:06}"
    match file_format:
        case Format.PCD:
            write_pcd(folder / f"{stem}.pcd", columns_of(sweep.cloud), sweep.cloud.height)
        case Format.PLY:
            write_ply(folder / f"{stem}.ply", columns_of(sweep.cloud))
        case Format.NPZ:
            _npz(folder, stem, sweep)
        case Format.SEMANTIC_KITTI:
            _semantic_kitti(folder, stem, sweep)
        case Format.SUSTECHPOINTS:
            pre_labels.write_sustechpoints(folder, stem, sweep)
        case Format.CVAT:
            pre_labels.write_cvat_cloud(folder, stem, sweep)


def _npz(folder: Path, stem: str, sweep: FlowSweep) -> None:
    _, cloud, flow = sweep
    arrays: dict[str, Any] = {
        "points": records_of(columns_of(cloud)),
        "stamp_ns": cloud.stamp_ns,
        "frame_id": cloud.frame_id,
        "objects": flow.objects,
        "odom_from_lidar": flow.odom_from_lidar,
    }
    np.savez(folder / f"{stem}.npz", **{name: value for name, value in arrays.items() if value is not None})


def _semantic_kitti(folder: Path, stem: str, sweep: FlowSweep) -> None:
    """A label's lower half is its class, and its upper half its instance. KITTI's tools expect no NaN."""
    _, cloud, flow = sweep
    if not (folder / CALIBRATION).exists():  # The poses are the LiDAR's own, not a camera's.
        (folder / CALIBRATION).write_text("Tr: 1 0 0 0 0 1 0 0 0 0 1 0\n")
        for name in (SCANS, LABELS, PREDICTIONS):
            (folder / name).mkdir()
    scan = xyz_and_intensity(cloud)
    scan[~is_return(scan[:, :3])] = 0
    labels = np.zeros(len(cloud), "<u4")
    for state, label in _MOS_LABELS.items():
        labels[flow.states == state.value] = label
    if (ids := flow.object_ids) is not None:
        labels[ids > 0] |= (ids[ids > 0] - 1) % _MAX_INSTANCE + 1 << 16
    (folder / SCANS / f"{stem}.bin").write_bytes(scan.data)
    for name in (LABELS, PREDICTIONS):  # Training code reads the first, and SemanticKITTI's evaluation the second.
        (folder / name / f"{stem}.label").write_bytes(labels.data)
