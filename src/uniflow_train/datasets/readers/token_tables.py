"""The token-linked JSON tables of nuScenes and TruckScenes, streamed into one small record per scene."""

import re
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import ijson
import numpy as np

from uniflow_core.common.arrays import Float64
from uniflow_core.common.errors import UniflowError
from uniflow_core.ops.se3 import invert
from uniflow_train.datasets.readers import common
from uniflow_train.datasets.sources import Request
from uniflow_train.progress import progress
from uniflow_train.stores.categories import Category
from uniflow_train.stores.records import Boxes

CATEGORIES = {
    "animal": Category.ANIMAL,
    "human.pedestrian": Category.PEDESTRIAN,
    "human.pedestrian.stroller": Category.STROLLER,
    "human.pedestrian.wheelchair": Category.WHEELCHAIR,
    "movable_object.trafficcone": Category.CONSTRUCTION_CONE,
    "static_object.traffic_sign": Category.SIGN,
    "vehicle.bicycle": Category.BICYCLE,
    "vehicle.bus": Category.BUS,
    "vehicle.bus.bendy": Category.ARTICULATED_BUS,
    "vehicle.car": Category.REGULAR_VEHICLE,
    "vehicle.construction": Category.LARGE_VEHICLE,
    "vehicle.emergency.ambulance": Category.LARGE_VEHICLE,
    "vehicle.emergency.police": Category.REGULAR_VEHICLE,
    "vehicle.motorcycle": Category.MOTORCYCLE,
    "vehicle.trailer": Category.VEHICULAR_TRAILER,
    "vehicle.truck": Category.TRUCK,
}
"""A name that is not here takes its parent's class, or else is background."""

_MAX_GAP_S = 1.5  # Per neighbour. Annotations further apart give no velocity, as in the devkits.
_BOX = np.dtype([(name, "f8", size) for name, size in (
    ("stamp_us", ()), ("track", ()), ("category", ()), ("centre_m", 3), ("wxyz", 4), ("wlh_m", 3),
)])  # fmt: skip


@dataclass
class Scan:
    """One cloud file of one sensor."""

    filename: str
    stamp_us: int
    keyframe_us: int | None
    """The stamp of the sample whose boxes belong to it, if it is a keyframe."""
    mount: Sequence[float] | None
    pose: Sequence[float] | None = None
    """Like `mount`, a translation and a quaternion; None if its token leads nowhere."""

    def poses(self) -> tuple[Float64, Float64]:
        """Return `world_from_vehicle` and `vehicle_from_sensor`."""
        if self.pose is None or self.mount is None:
            raise ValueError(f"the tables have no pose or calibration for {self.filename}")
        rows = np.array([self.pose, self.mount])
        pose, mount = common.poses_from(rows[:, :3], rows[:, 3:])
        return pose, mount


@dataclass
class SceneTables:
    """One scene's rows. Millions of boxes and poses are packed, as Python objects would take gigabytes."""

    name: str
    root: Path
    """The folder that file names start from."""
    scans: dict[str, list[Scan]] = field(default_factory=lambda: defaultdict(list))
    """By channel, in no order."""
    box_rows: "array[float]" = field(default_factory=lambda: array("d"))
    pose_rows: "array[float]" = field(default_factory=lambda: array("d"))
    """The microseconds, translation and quaternion of every sensor's ego poses, if asked for."""

    def channel(self, name: str) -> list[Scan]:
        """Return a sensor's scans in time order."""
        if not self.scans[name]:
            raise ValueError(f"the tables list no cloud of {name}")
        return sorted(self.scans[name], key=lambda scan: scan.stamp_us)


class Annotations:
    """One scene's boxes, each with the velocity between its track's neighbouring annotations."""

    def __init__(self, tables: SceneTables) -> None:
        rows = np.frombuffer(tables.box_rows, _BOX)
        self._rows = rows = rows[np.lexsort((rows["stamp_us"], rows["track"]))]
        at = np.arange(len(rows))
        track = rows["track"]
        before, after = at - (np.diff(track, prepend=-1) == 0), at + (np.diff(track, append=-1) == 0)
        span_s = (rows["stamp_us"][after] - rows["stamp_us"][before]) / 1e6
        span_s[(span_s == 0) | (span_s > _MAX_GAP_S * (after - before))] = np.nan
        self._velocity = (rows["centre_m"][after] - rows["centre_m"][before]) / span_s[:, None]
        self._tracks = common.Tracks()

    def boxes(self, scan: Scan, world_from_vehicle: Float64) -> Boxes | None:
        """Return a keyframe's boxes in the vehicle's frame. No other sweep has any, nor has a test scene."""
        if scan.keyframe_us is None or not len(self._rows):
            return None
        own = self._rows["stamp_us"] == scan.keyframe_us
        rows = self._rows[own]
        poses = invert(world_from_vehicle) @ common.poses_from(rows["centre_m"], rows["wxyz"])
        boxes = self._tracks.boxes(
            poses, rows["wlh_m"][:, [1, 0, 2]], rows["category"].tolist(), rows["track"].tolist()
        )
        return replace(boxes, velocity=self._velocity[own] @ world_from_vehicle[:3, :3])


class Release(NamedTuple):
    """What tells the two datasets' tables apart."""

    title: str
    channels: Sequence[str]
    categories: Mapping[str, Category]
    is_held_out: Callable[[str, bool], bool]
    """Given a scene's name, and whether this is the mini release: is it a validation scene?"""
    wants_trajectory: bool = False


def read_split(request: Request, release: Release) -> tuple[str, list[SceneTables]]:
    """Choose a split by its scenes' names, and read their rows."""
    folders = [path.parent for path in common.search(request.root, "scene.json")]
    if not folders:
        raise common.wrong_root(request.root, f"{release.title} tables (v1.*/scene.json, beside samples/ and sweeps/)")
    if len({folder.parent for folder in folders}) > 1:
        raise UniflowError(f"{request.root} holds several datasets, such as {folders[0].parent}: give one as the root")
    splits: dict[str, tuple[Path, dict[str, str]]] = {}
    for folder in folders:  # In order, so that the newest version wins.
        kind = re.sub(r"^v[\d.]+-", "", folder.name)
        with common.reading(folder / "scene.json"):
            names = {row["token"]: row["name"] for row in _rows(folder, "scene")}
        members: dict[str, dict[str, str]] = defaultdict(dict)
        for token, name in names.items():
            part = "val" if release.is_held_out(name, kind == "mini") else "train"
            for split in {"trainval": [part], "mini": ["mini", f"mini_{part}"]}.get(kind, [common.split_name(kind)]):
                members[split][token] = name
        splits |= {split: (folder, scenes) for split, scenes in members.items()}
    if not splits:
        raise UniflowError(f"{folders[0] / 'scene.json'} lists no scene: download it again")
    is_all_mini = request.split is None and all(split.startswith("mini") for split in splits)
    name = "mini" if is_all_mini else common.choose_split(request, splits)
    return name, _read_scenes(*splits[name], release)


def _read_scenes(folder: Path, names: dict[str, str], release: Release) -> list[SceneTables]:
    scenes = {token: SceneTables(name, folder.parent) for token, name in names.items()}
    with common.reading(folder):
        samples = {
            row["token"]: (scenes[row["scene_token"]], row["timestamp"])
            for row in _rows(folder, "sample")
            if row["scene_token"] in scenes
        }
        _read_scans(folder, samples, release)
        _read_boxes(folder, samples, release.categories)
    return list(scenes.values())


def _read_scans(folder: Path, samples: dict[str, tuple[SceneTables, int]], release: Release) -> None:
    channels = {row["token"]: row["channel"] for row in _rows(folder, "sensor")}
    if missing := set(release.channels) - set(channels.values()):
        raise UniflowError(
            f"expected the {release.title} sensor {min(missing)} in {folder / 'sensor.json'}, but found "
            f"{', '.join(sorted(channels.values()))}: check the dataset's name"
        )
    mounts = {row["token"]: (channels[row["sensor_token"]], _pose(row)) for row in _rows(folder, "calibrated_sensor")}
    scans = defaultdict[str, list[Scan]](list)
    owners = dict[str, SceneTables]()
    for row in _rows(folder, "sample_data"):
        if row["sample_token"] in samples:
            scene, sample_us = samples[row["sample_token"]]
            channel, mount = mounts.get(row["calibrated_sensor_token"]) or (Path(row["filename"]).parent.name, None)
            if channel in release.channels:
                scan = Scan(row["filename"], row["timestamp"], sample_us if row["is_key_frame"] else None, mount)
                scene.scans[channel].append(scan)
                scans[row["ego_pose_token"]].append(scan)
            if release.wants_trajectory:
                owners[row["ego_pose_token"]] = scene
    for row in _rows(folder, "ego_pose"):
        for scan in scans.get(row["token"], ()):
            scan.pose = _pose(row)
        if row["token"] in owners:
            owners[row["token"]].pose_rows.extend((row["timestamp"], *_pose(row)))


def _read_boxes(folder: Path, samples: dict[str, tuple[SceneTables, int]], known: Mapping[str, Category]) -> None:
    categories = {
        row["token"]: known.get(row["name"], known.get(row["name"].rpartition(".")[0], Category.BACKGROUND))
        for row in _rows(folder, "category")
    }
    instances = {
        row["token"]: (i, categories[row["category_token"]]) for i, row in enumerate(_rows(folder, "instance"))
    }
    for row in _rows(folder, "sample_annotation"):
        if row["sample_token"] in samples:
            scene, sample_us = samples[row["sample_token"]]
            width_m, length_m, height_m = row["size"]
            scene.box_rows.extend(
                (sample_us, *instances[row["instance_token"]], *_pose(row), width_m, length_m, height_m)
            )


def _pose(row: Any) -> "array[float]":
    (x, y, z), (w, i, j, k) = row["translation"], row["rotation"]
    return array("d", (x, y, z, w, i, j, k))


def _rows(folder: Path, table: str) -> Iterator[Any]:
    """Stream a table: nuScenes' largest has 1.3 GB."""
    path = folder / f"{table}.json"
    with common.reading(path), path.open("rb") as file:
        yield from progress(ijson.items(file, "item", use_float=True), f"Reading {path.name}")
