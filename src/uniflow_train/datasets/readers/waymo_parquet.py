"""Waymo's second format: a Parquet file per component and segment."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from pyarrow import parquet

from uniflow_core.common.arrays import Float32, Float64
from uniflow_train.datasets.readers import common
from uniflow_train.datasets.readers.waymo_frames import TOP, Calibration, Label, WaymoFrame

_STAMP, _LASER = "key.frame_timestamp_micros", "key.laser_name"


def list_frames(path: Path) -> list[Callable[[], WaymoFrame]]:
    """Return a function that reads each frame, given the segment's file of any component."""

    def component(name: str) -> Path:
        return path.parents[1] / name / path.name

    poses = read_poses(component("vehicle_pose"))
    ranges, pixel_poses = _Images(component("lidar"), "LiDAR"), _Images(component("lidar_pose"), "LiDARPose")
    calibration = _read_calibration(component("lidar_calibration"))
    is_test = common.split_name(path.parents[1].name).startswith("test")
    labels = {} if is_test and not component("lidar_box").exists() else _read_labels(component("lidar_box"))

    def read(stamp_us: int) -> WaymoFrame:
        images = (ranges.at(stamp_us), pixel_poses.at(stamp_us))
        return WaymoFrame(stamp_us, poses[stamp_us], calibration, labels.get(stamp_us, []), *images)

    return [partial(read, stamp_us) for stamp_us in sorted(poses)]


def read_poses(path: Path) -> dict[int, Float64]:
    """Return `world_from_vehicle` by stamp."""
    rows = _rows(path, _STAMP, "[VehiclePoseComponent].world_from_vehicle.transform")
    return {stamp_us: np.reshape(matrix, (4, 4)) for stamp_us, matrix in rows}


def _read_calibration(path: Path) -> Calibration:
    names = ("extrinsic.transform", "beam_inclination.values", "beam_inclination.min", "beam_inclination.max")
    for laser, mount, inclinations, low, high in _rows(
        path, _LASER, *(f"[LiDARCalibrationComponent].{n}" for n in names)
    ):
        if laser == TOP:
            return Calibration(np.reshape(mount, (4, 4)), np.array(inclinations or ()), (low, high))
    raise ValueError(f"{path} has no calibration of the top LiDAR")


def _read_labels(path: Path) -> dict[int, list[Label]]:
    names = ("type", "box.heading", *(f"box.{part}.{axis}" for part in ("center", "size") for axis in "xyz"))
    labels = defaultdict(list)
    rows = _rows(path, _STAMP, "key.laser_object_id", *(f"[LiDARBoxComponent].{name}" for name in names))
    for stamp_us, track, kind, heading, *box in rows:
        labels[stamp_us].append(Label(track, kind, tuple(box[:3]), tuple(box[3:]), heading))
    return labels


def _rows(path: Path, *names: str) -> list[tuple[Any, ...]]:
    with common.reading(path), parquet.ParquetFile(path) as file:
        table = file.read(names, use_threads=False)
        return list(zip(*(table[name].to_pylist() for name in names), strict=True))


class _Images:
    """The top LiDAR's first returns, a row at a time: a segment's would fill a gigabyte."""

    def __init__(self, path: Path, component: str) -> None:
        self._path = path
        self._names = [f"[{component}Component].range_image_return1.{part}" for part in ("values", "shape")]
        self._row_at = {stamp: row for row, (stamp, laser) in enumerate(_rows(path, _STAMP, _LASER)) if laser == TOP}
        self._last = -1
        self._batches = self._from_start()

    def _from_start(self) -> Iterator[Any]:
        with parquet.ParquetFile(self._path, buffer_size=1 << 20, pre_buffer=False) as file:
            yield from file.iter_batches(1, columns=self._names, use_threads=False)

    def at(self, stamp_us: int) -> Float32 | None:
        if (row := self._row_at.get(stamp_us)) is None:
            return None
        if row <= self._last:  # The rows are not in time order.
            self._last = -1
            self._batches = self._from_start()
        with common.reading(self._path):
            for _ in range(row - self._last):
                batch = next(self._batches)
            self._last = row
            values, shape = (batch[name][0] for name in self._names)
            return np.asarray(values.values.to_numpy(), np.float32).reshape(shape.as_py())
