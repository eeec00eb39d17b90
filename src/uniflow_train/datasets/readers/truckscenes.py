"""MAN TruckScenes."""

from dataclasses import replace
from functools import partial

import numpy as np
from pypcd4 import PointCloud

from uniflow_core.common.arrays import Array, Float32, Float64, UInt8
from uniflow_core.ops.se3 import transform
from uniflow_core.preprocess.returns import is_return
from uniflow_train.datasets.labeller import BoxRule
from uniflow_train.datasets.readers import common
from uniflow_train.datasets.readers.token_tables import (
    CATEGORIES,
    Annotations,
    Release,
    Scan,
    SceneTables,
    read_split,
)
from uniflow_train.datasets.sources import Dataset, Paper, Pending, Request, SourceScene, Split
from uniflow_train.datasets.trajectory import Trajectory
from uniflow_train.stores.categories import Category
from uniflow_train.stores.records import SourceSweep

_LIDARS = tuple(f"LIDAR_{place}" for place in ("LEFT", "RIGHT", "TOP_FRONT", "TOP_LEFT", "TOP_RIGHT", "REAR"))
_BODY_M = (7, 2)  # Half the truck's extent in its own frame.
_WINDOW_US = 60_000  # Another sensor's sweep joins if it is this near: a little over half an interval.
_BIN_DEG = 0.02
_GAP_BINS = 4
_MIN_RETURNS = 3
_FAR_M = 25

# The official validation scenes, by the start of their drive's name and their number. They are here because the
# devkit cannot be installed on Python 3.12.
_VAL = {
    "0044384a": [3], "0afa5cb3": [3, 5], "13f4b71b": [3, 4, 9, 13], "19d55ce5": [1], "23160c4b": [2, 18],
    "2a8ba568": [6], "30b0fa9f": [10, 11, 12], "3195e3bf": [13], "3f542f89": [3, 5, 33, 35], "41640f64": [13, 14, 16],
    "47d21ae9": [8], "4e55ee3c": [2], "538ab15b": [5], "6be74229": [3], "6ef44746": [4],
    "7174d261": [2, 4, 8, 17, 19, 30], "7412f997": [3], "757adc42": [3], "7d6fe6a0": [2], "8e4cb917": [17],
    "9b7f8b01": [1, 6, 8], "9db2aaaf": [2], "a038db09": [7, 9], "a07c3210": [3], "a2fd0ce2": [1, 9, 15],
    "a47fe070": [7, 8, 10, 13], "a6a87db5": [2, 9], "a85ecba6": [9], "b201f6e7": [8, 14], "b662852b": [9],
    "b8e7da1b": [2], "bbae3a9a": [7], "c1b21af2": [13], "c95d907a": [5, 6, 26, 28], "ca5494b0": [2], "cc3bdae2": [3],
    "d24a0af6": [2, 10], "e1dbd50f": [27, 29], "f123519a": [9], "f7f816a9": [3], "fb64d203": [5], "fc798fa5": [2],
    "fdac5b1b": [1],
}  # fmt: skip
_MINI_VAL = {"0044384a": [3], "13f4b71b": [4]}


def is_held_out(scene: str, is_mini: bool) -> bool:
    """Say whether a scene, named scene-DRIVE-NUMBER, is in the official validation split."""
    drive, _, number = scene.removeprefix("scene-").partition("-")
    return number in map(str, (_MINI_VAL if is_mini else _VAL).get(drive[:8], ()))


def find(request: Request) -> Split:
    """Read the tables under the dataset's top folder, or in one version's."""
    categories = CATEGORIES | {"animal": Category.BACKGROUND}
    name, scenes = read_split(request, Release("TruckScenes", request.lidars, categories, is_held_out, True))
    return Split(name, [SourceScene(tables.name, partial(_open, tables, request.lidars)) for tables in scenes])


def _open(tables: SceneTables, lidars: tuple[str, ...]) -> list[Pending]:
    scene = _Scene(tables, lidars)
    return [Pending(partial(scene.sweep, scan), scan.keyframe_us is not None) for scan in scene.channels[0]]


class _Scene:
    """The first sensor sets the stamps and the frames. Every point is moved there from the pose at its own time."""

    def __init__(self, tables: SceneTables, lidars: tuple[str, ...]) -> None:
        self.channels = [tables.channel(name) for name in lidars]
        self._root = tables.root
        self._annotations = Annotations(tables)
        rows = np.frombuffer(tables.pose_rows).reshape(-1, 8)
        self._trajectory = Trajectory(1000 * rows[:, 0].astype(np.int64), common.poses_from(rows[:, 1:4], rows[:, 4:]))

    def sweep(self, lead: Scan) -> SourceSweep:
        pose, _ = lead.poses()
        nearest = [min(scans, key=lambda scan: abs(scan.stamp_us - lead.stamp_us)) for scans in self.channels]
        sweep = common.merge([self._scan(scan, lead.stamp_us, pose) for scan in nearest])
        return replace(sweep, boxes=self._annotations.boxes(lead, pose))

    def _scan(self, scan: Scan, stamp_us: int, world_from_frame: Float64) -> SourceSweep:
        (_, mount) = scan.poses()
        path = self._root / scan.filename
        with common.reading(path):
            cloud = PointCloud.from_path(path)
            points = np.atleast_1d(cloud.pc_data)
            if len(points) != cloud.points:
                raise ValueError(f"it has {len(points)} of its {cloud.points} points")
            if abs(scan.stamp_us - stamp_us) > _WINDOW_US:  # That sensor missed this sweep.
                points = points[:0]
            raw = np.stack([points[axis] for axis in "xyz"], axis=1).astype(np.float32)
            xyz = transform(mount, raw)
            kept = is_return(raw.astype(float)) & (np.abs(xyz[:, :2]) >= _BODY_M).any(axis=1)
            times_s = (points["timestamp"][kept].astype(np.float64) - stamp_us) / 1e6
            return SourceSweep(
                1000 * stamp_us,
                self._trajectory.deskew(xyz[kept], 1000 * stamp_us, times_s, world_from_frame),
                world_from_frame,
                intensity=points["intensity"][kept].astype(np.float32),
                beam_id=_beams(raw[kept]),
                point_time_s=times_s.astype(np.float32),
                frame_from_sensor=mount[None],
            )


def _beams(raw: Float32) -> UInt8:
    """Tell the beams apart by the gaps between their elevations in the sensor's frame, as the files have no rings."""
    flat_m = np.hypot(raw[:, 0], raw[:, 1])
    bins = ((np.degrees(np.arctan2(raw[:, 2], flat_m)) + 90) / _BIN_DEG).astype(np.int64)
    cuts = _gaps(bins).mean(axis=0)
    # Near returns blur close beams together, as a laser is not quite at the origin. Far ones part them again.
    far = _gaps(bins[flat_m > _FAR_M])
    cuts = np.union1d(cuts, far[:, np.equal(*np.searchsorted(cuts, far))].mean(axis=0))
    return np.searchsorted(cuts, bins).clip(max=255).astype(np.uint8)


def _gaps(bins: Array) -> Array:
    """Return the (2, G) well-filled bins on either side of each gap."""
    filled = np.flatnonzero(np.bincount(bins) >= _MIN_RETURNS)
    return np.stack([filled[:-1], filled[1:]])[:, np.diff(filled) >= _GAP_BINS]


def _grow(size_m: Float64, travel_m: float) -> Float64:
    return 1.1 * (size_m + (travel_m / 2, 0, 0.2))


DATASET = Dataset(
    "TruckScenes",
    find,
    BoxRule(_grow, min_points=6, faster_wins=True),
    Paper(linefit_m=(0, 100)),
    lidars=_LIDARS,
    default_lidars=_LIDARS[:2],
)
