"""Argoverse 2 sensor logs."""

import json
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pyarrow as pa
from pyarrow import feather

from uniflow_core.common.arrays import Array, Bool, Float32, Float64
from uniflow_core.common.errors import UniflowError
from uniflow_train.datasets.labeller import PADDED, BoxRule
from uniflow_train.datasets.readers import common
from uniflow_train.datasets.sources import Dataset, Paper, Pending, Request, SourceScene, Split
from uniflow_train.stores.categories import Category
from uniflow_train.stores.records import Boxes, SourceSweep

Table = dict[str, Array]

_LIDARS = ("up_lidar", "down_lidar")
_LASERS = 32
_POSES = "city_SE3_egovehicle.feather"
_GROUND_MARGIN_M = 0.3


def find(request: Request) -> Split:
    """Find the logs under the dataset's top folder, a split's, or a single log's."""
    root = request.root / "sensor" if (request.root / "sensor").is_dir() else request.root
    logs = [path.parents[1] for path in common.search(root, "sensors/lidar")]
    if not logs:
        raise common.wrong_root(request.root, "Argoverse 2 logs (sensor/SPLIT/LOG/sensors/lidar/*.feather)")
    name, logs = common.split_by_folder(request, ((log.parent, log) for log in logs))
    # A log that an interrupted download left without sweeps is damaged, not absent.
    if logs != [root]:
        folders = {log.parent for log in logs}
        logs = sorted({*logs, *(path.parent for each in folders for path in each.glob(f"*/{_POSES}"))})
    masks = request.masks or _masks_beside(logs[0], name)
    if masks:
        with common.reading(masks), ZipFile(masks) as archive:
            covered = {Path(member).parent.name for member in archive.namelist()}
        if covered.isdisjoint(log.name for log in logs):
            raise UniflowError(f"{masks} has no mask for any log in {logs[0].parent}: give that split's with --masks")
    scenes = [SourceScene(log.name, partial(_open, log, masks, request)) for log in logs]
    return Split(name, scenes, masks.name if masks else "")


def _masks_beside(log: Path, split: str) -> Path | None:
    places = (folder / inner / f"{split}-masks.zip" for folder in log.parents[:3] for inner in ("", "3d_scene_flow"))
    return next((path for path in places if path.is_file()), None)


def _open(log: Path, masks: Path | None, request: Request) -> list[Pending]:
    reader = _Log(log, masks, request)
    paths = sorted((log / "sensors/lidar").glob("[0-9]*.feather"), key=lambda path: int(path.stem))
    stamps_ns = [int(path.stem) for path in paths]
    for stamp_ns in sorted(reader.named_stamps_ns() - {*stamps_ns}):
        if stamps_ns and stamps_ns[0] < stamp_ns < stamps_ns[-1]:  # Beyond its ends, a log may be cut on purpose.
            raise UniflowError(f"{log / 'sensors/lidar' / str(stamp_ns)}.feather is missing: download it")
    return [Pending(partial(reader.sweep, path)) for path in paths]


class _Log:
    def __init__(self, folder: Path, masks: Path | None, request: Request) -> None:
        poses = _table(folder / _POSES)
        mounts = _table(folder / "calibration/egovehicle_SE3_sensor.feather")
        self._poses = dict(zip(poses["timestamp_ns"].tolist(), _poses(poses), strict=True))
        by_name = dict(zip(mounts["sensor_name"], _poses(mounts), strict=True))
        self._mounts = np.stack([by_name[name] for name in _LIDARS])
        annotations = folder / "annotations.feather"
        # Argoverse 2's unlabelled `lidar` dataset has the same splits.
        needs_labels = (
            common.split_name(folder.parent.name) in ("train", "val") and folder.parent.parent.name != "lidar"
        )
        self._annotations = _table(annotations) if needs_labels or annotations.exists() else None
        self._tracks = common.Tracks()
        self._map = _read_map(folder / "map") if request.map_ground else None
        self._min_points = 0 if request.empty_boxes else 1
        self._masks = _read_masks(masks, folder.name) if masks else {}

    def named_stamps_ns(self) -> set[int]:
        """Return the sweeps that the annotations and masks speak of."""
        return {*map(int, self._masks), *(self._annotations["timestamp_ns"].tolist() if self._annotations else ())}

    def sweep(self, path: Path) -> SourceSweep:
        stamp_ns = int(path.stem)
        points = _table(path)
        if stamp_ns not in self._poses:
            raise ValueError(f"{_POSES} has no pose at {stamp_ns}")
        xyz = np.stack([points[axis] for axis in "xyz"], axis=1, dtype=np.float32)
        pose = self._poses[stamp_ns]
        mask = self._masks.get(path.stem)
        if mask is not None and len(mask) != len(xyz):
            raise ValueError(f"the official mask at {stamp_ns} has {len(mask)} rows for {len(xyz)} points")
        sensor_id, laser = np.divmod(points["laser_number"].astype(np.uint8), _LASERS)
        beam_id = np.zeros_like(laser)
        for number, mount in enumerate(self._mounts):  # In the vehicle's axes, as the lower sensor hangs upside down.
            own = np.flatnonzero(sensor_id == number)
            beam_id[own] = common.beams_by_elevation(xyz.take(own, 0) - mount[:3, 3].astype(np.float32), laser[own])
        return SourceSweep(
            stamp_ns,
            xyz,
            pose,
            boxes=self._boxes(stamp_ns),
            intensity=points["intensity"].astype(np.float32),
            beam_id=beam_id,
            sensor_id=sensor_id,
            point_time_s=(points["offset_ns"] / 1e9).astype(np.float32),
            frame_from_sensor=self._mounts,
            ground=self._map.is_ground(xyz, pose) if self._map else None,
            eval_mask=mask,
        )

    def _boxes(self, stamp_ns: int) -> Boxes | None:
        if self._annotations is None or not (at := self._annotations["timestamp_ns"] == stamp_ns).any():
            return None
        seen = np.flatnonzero(at & (self._annotations["num_interior_pts"] >= self._min_points))
        rows = {name: column[seen] for name, column in self._annotations.items()}
        size_m = np.stack([rows["length_m"], rows["width_m"], rows["height_m"]], axis=1)
        return self._tracks.boxes(
            _poses(rows), size_m, [Category[name] for name in rows["category"]], rows["track_uuid"]
        )


@dataclass(frozen=True)
class _HeightMap:
    heights_m: Array
    """By row and column; NaN off the mapped roads."""
    pixel_from_city: Float64
    """(2, 3)."""

    def is_ground(self, xyz: Float32, city_from_vehicle: Float64) -> Bool:
        city = xyz @ city_from_vehicle[:3, :3].T + city_from_vehicle[:3, 3]
        column, row = (city[:, :2] @ self.pixel_from_city[:, :2].T + self.pixel_from_city[:, 2]).astype(np.int64).T
        rows, columns = self.heights_m.shape
        inside = (row >= 0) & (row < rows) & (column >= 0) & (column < columns)
        return inside & (city[:, 2] - self.heights_m[row * inside, column * inside] <= _GROUND_MARGIN_M)


def _read_map(folder: Path) -> _HeightMap:
    def only(pattern: str) -> Path:
        return next(folder.glob(f"[!.]{pattern}"), folder / pattern)

    raster, placement = only("*_ground_height_surface____*.npy"), only("*___img_Sim2_city.json")
    with common.reading(placement):
        similarity = json.loads(placement.read_bytes())
        pixel_from_city = similarity["s"] * np.column_stack([np.reshape(similarity["R"], (2, 2)), similarity["t"]])
    with common.reading(raster):
        return _HeightMap(np.load(raster), pixel_from_city)


def _read_masks(path: Path, log: str) -> dict[str, Bool]:
    with common.reading(path), ZipFile(path) as archive:
        own = (name for name in archive.namelist() if Path(name).match(f"{log}/[0-9]*.feather"))
        tables = {Path(name).stem: feather.read_table(pa.BufferReader(archive.read(name))) for name in own}
        return {stamp: table.column(0).to_numpy().astype(bool) for stamp, table in tables.items()}


def _table(path: Path) -> Table:
    with common.reading(path):
        table = feather.read_table(path, use_threads=False)
        return {name: table[name].to_numpy() for name in table.column_names}


def _poses(table: Table) -> Float64:
    def columns(*names: str) -> Float64:
        return np.stack([table[name] for name in names], axis=1)

    return common.poses_from(columns("tx_m", "ty_m", "tz_m"), columns("qw", "qx", "qy", "qz"))


def _grow_with_motion(size_m: Float64, score: float) -> Float64:
    return size_m + (0.2 + min(score / 2, 2), 0.2, 0.2) if score > 0.04 else size_m


DATASET = Dataset(
    "Argoverse 2",
    find,
    PADDED,
    Paper("sensor_points", BoxRule(_grow_with_motion, pools_travel=True)),
    has_map=True,
    has_masks=True,
)
