"""AevaScenes, in both releases."""

import json
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from uniflow_core.common.arrays import Float64
from uniflow_core.ops.se3 import transform
from uniflow_train.datasets.labeller import PADDED
from uniflow_train.datasets.readers import common
from uniflow_train.datasets.sources import Dataset, Paper, Pending, Request, SourceScene, Split
from uniflow_train.stores.categories import Category
from uniflow_train.stores.records import SourceSweep

_LIDARS = tuple(
    f"{place}_lidar" for place in ("front_wide", "front_narrow", "rear_wide", "rear_narrow", "left", "right")
)
_CATEGORIES = {
    "car": Category.REGULAR_VEHICLE,
    "bus": Category.BUS,
    "truck": Category.TRUCK,
    "trailer": Category.VEHICULAR_TRAILER,
    "vehicle_on_rails": Category.RAILED_VEHICLE,
    "other_vehicle": Category.LARGE_VEHICLE,
    "pedestrian": Category.PEDESTRIAN,
    "bicycle": Category.BICYCLE,
    "bicyclist": Category.BICYCLIST,
    "motorcycle": Category.MOTORCYCLE,
    "motorcyclist": Category.MOTORCYCLIST,
    "animal": Category.ANIMAL,
    "traffic_item": Category.CONSTRUCTION_CONE,
    "traffic_sign": Category.SIGN,
}
_ROOTED = ("pole_trunk", "building", "other_structure", "vegetation")  # Their boxes wander; they do not.


def find(request: Request) -> Split:
    """Find the sequences. The first release has no splits, so its one folder counts as one."""
    folders = [path.parent for path in common.search(request.root, "sequence.json")]
    if not folders:
        raise common.wrong_root(request.root, "AevaScenes sequences ([SPLIT/]UUID/sequence.json)")
    name, folders = common.split_by_folder(request, ((folder.parent, folder) for folder in folders))
    return Split(name, [SourceScene(folder.name, partial(_open, folder, request.lidars)) for folder in folders])


def _open(folder: Path, lidars: tuple[str, ...]) -> list[Pending]:
    with common.reading(folder / "sequence.json"):
        sequence = json.loads((folder / "sequence.json").read_bytes())
        frames = sorted(sequence["frames"], key=lambda frame: int(frame["timestamp_ns"]))
        metadata = sequence["metadata"]
        # Despite its name, this leads from a LiDAR to the vehicle.
        extrinsics = metadata["vehicle_to_lidar_extrinsics"]
        mounts = {name: _poses([extrinsics[name]])[0] for name in lidars or _in_order(metadata["sensors"]["lidars"])}
    tracks = common.Tracks() if any(frame.get("boxes") for frame in frames) else None
    return [Pending(partial(_sweep, folder, frame, mounts, tracks)) for frame in frames]


def _in_order(names: list[str]) -> list[str]:
    return sorted(names, key=(*_LIDARS, *names).index)


def _sweep(folder: Path, frame: Any, mounts: dict[str, Float64], tracks: common.Tracks | None) -> SourceSweep:
    sweep = common.merge([_scan(folder, frame, name, mount) for name, mount in mounts.items()])
    if tracks is None or frame.get("boxes") is None:
        return sweep
    # The boxes' own velocities have outliers, so their poses are followed instead.
    rows = [box for box in frame["boxes"] if box["class"] not in _ROOTED]
    boxes = tracks.boxes(
        _poses([box["pose"] for box in rows]),
        [[box["dimensions"][axis] for axis in "xyz"] for box in rows],
        [_CATEGORIES.get(box["class"], Category.BACKGROUND) for box in rows],
        [box["id"] for box in rows],
    )
    return replace(sweep, boxes=boxes)


def _scan(folder: Path, frame: Any, lidar: str, mount: Float64) -> SourceSweep:
    entry = frame["point_cloud"][lidar]
    path = folder / (entry.get("point_cloud_compensated_path") or entry["point_cloud_path"])
    # NumPy refuses pickled members, such as `semantic_labels`, and reads the others only when asked.
    with common.reading(path), np.load(path) as cloud:
        xyz = np.ascontiguousarray(cloud["xyz"], np.float32).reshape(-1, 3)
        intensity, line, offset_ns = (
            cloud[name].reshape(len(xyz)) for name in ("reflectivity", "line_index", "time_offset_ns")
        )
    return SourceSweep(
        int(frame["timestamp_ns"]),
        transform(mount, xyz),
        _poses([frame["ego_pose"]])[0],
        intensity=intensity.astype(np.float32),
        beam_id=common.beams_by_elevation(transform(mount * [1, 1, 1, 0], xyz), line.astype(np.uint16)),
        point_time_s=(offset_ns / 1e9).astype(np.float32),
        frame_from_sensor=mount[None],
    )


def _poses(poses: list[Any]) -> Float64:
    translations_m = [[pose["translation"][axis] for axis in "xyz"] for pose in poses]
    return common.poses_from(translations_m, [[pose["rotation"][axis] for axis in "wxyz"] for pose in poses])


DATASET = Dataset("AevaScenes", find, PADDED, Paper(), lidars=_LIDARS)
