"""Writing one scene of a store. See docs/reference/formats.md."""

import io
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from uniflow_core.common.arrays import Array
from uniflow_core.ops.se3 import invert
from uniflow_core.preprocess.ground import ground_mask
from uniflow_train.stores.records import SourceSweep
from uniflow_train.stores.store import FORMAT_VERSION


def write_scene(path: Path, sweeps: Iterable[SourceSweep], source: str, **attributes: str | float) -> None:
    """Write consecutive sweeps as one scene. Those without a ground mask get the node's."""
    with _Output(path, "x+") as output:
        with h5py.File(output, "w") as file:
            file.attrs.update({"format_version": FORMAT_VERSION, "source": source, "frame": "vehicle", **attributes})
            previous: SourceSweep | None = None
            for sweep in sweeps:
                columns = {name: values for name, values in _columns(sweep).items() if values is not None}
                file.create_group(str(sweep.stamp_ns)).update(columns)
                if previous is not None:
                    next_from_this = invert(sweep.world_from_frame) @ previous.world_from_frame
                    file[str(previous.stamp_ns)]["ego_motion"] = next_from_this.astype(np.float32)
                previous = sweep
                output.check()
        output.check()
        os.fsync(output.fileno())  # Or a power cut could leave a name without contents, which a rerun would skip.


def _columns(sweep: SourceSweep) -> dict[str, Array | None]:
    columns: dict[str, Array | None] = {
        "lidar": sweep.xyz,
        "pose": sweep.world_from_frame,
        "ground_mask": ground_mask(sweep.xyz) if sweep.ground is None else sweep.ground,
        "eval_mask": None if sweep.eval_mask is None else sweep.eval_mask[:, None],
        "intensity": sweep.intensity,
        "beam_id": sweep.beam_id,
        "lidar_id": sweep.sensor_id,
        "lidar_center": sweep.frame_from_sensor,
        "point_time": sweep.point_time_s,
    }
    if labels := sweep.labels:
        columns |= {
            "flow": labels.total_flow_m,
            "flow_is_valid": labels.is_valid,
            "flow_category_indices": labels.category,
            "flow_instance_id": labels.track_id.astype(np.int16),
        }
    if boxes := sweep.boxes:
        columns |= {
            "box_pose": boxes.frame_from_box.astype(np.float32),
            "box_size": boxes.size_m,
            "box_category": boxes.category,
            "box_track_id": boxes.track_id.astype(np.int16),
        }
    return columns


class _Output(io.FileIO):
    """Keeps a full disk from HDF5, which crashes when it cannot close a file. `check` raises the error instead."""

    _error: OSError | None = None

    def write(self, data: Any) -> int:
        rest = whole = memoryview(data).cast("B")
        try:
            while rest:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self._error = OSError(error.errno, error.strerror, str(self.name))
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        return 0 if self._error else super().truncate(size)

    def check(self) -> None:
        if self._error:
            raise self._error
