"""Boxes for people to correct, as SUSTechPOINTS and CVAT read them."""

import json
import warnings
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import numpy as np
from scipy.spatial.transform import Rotation

from uniflow_core.common.arrays import Array, Float64
from uniflow_core.common.types import CLASS_NAMES, OBJECT, PointClass
from uniflow_core.preprocess.returns import is_return
from uniflow_core.tracking.objects import CENTRE, ORIENTATION, SIZE, vectors
from uniflow_train.recordings.flow_bag import FlowSweep
from uniflow_train.results.export.point_files import write_pcd, xyz_and_intensity
from uniflow_train.results.track_log import TrackLog
from uniflow_train.results.track_summary import class_of, size_of

_README = "README.txt"
_LIDAR, _LABEL, _DESCRIPTION = "lidar", "label", "desc.json"
_VELODYNE, _TRACKLETS, _FRAMES, _LABELS = "velodyne_points", "tracklet_labels.xml", "frame_list.txt", "labels.json"
CONTENTS = (_README, _LIDAR, _LABEL, _DESCRIPTION, _VELODYNE, _TRACKLETS, _FRAMES, _LABELS)

_NOTICE = (
    "These boxes are model-labelled, by UniFlow, and no person has checked them. "
    "Things that never move, such as parked cars, have no box."
)
_SUSTECH_TYPES = {
    PointClass.CAR: "Car",
    PointClass.OTHER_VEHICLE: "Truck",
    PointClass.PEDESTRIAN: "Pedestrian",
    PointClass.VRU: "BicycleRider",
}
_INTERPOLATED = 1  # KITTI's state of a pose that no person has labelled.
_VISIBLE, _FULLY_OCCLUDED = 0, 2
_IN_IMAGE = 0


def write_sustechpoints(folder: Path, stem: str, sweep: FlowSweep) -> None:
    """Write a frame's cloud and boxes."""
    if not (folder / _LABEL).exists():
        (folder / _LABEL).mkdir()
        (folder / _DESCRIPTION).write_text(json.dumps({"scene": "model-labelled", "labels": _NOTICE}))
    _write_cloud(folder / _LIDAR / f"{stem}.pcd", sweep)
    objects = np.zeros(0, OBJECT) if sweep.flow.objects is None else sweep.flow.objects
    objects = objects[objects["points"] > 0]
    parts = {"position": vectors(objects, CENTRE), "scale": vectors(objects, SIZE), "rotation": _angles(objects)}
    boxes = [
        {
            "obj_id": str(each["id"]),
            "obj_type": _SUSTECH_TYPES.get(each["class"], "Unknown"),
            "psr": {name: dict(zip("xyz", values[row].round(4), strict=True)) for name, values in parts.items()},
            "annotator": "uniflow",  # The editor takes a box without one for a person's.
        }
        for row, each in enumerate(objects)
    ]
    (folder / _LABEL / f"{stem}.json").write_text(json.dumps(boxes))
    (folder / _README).write_text(f"{_NOTICE}\n")  # Last, so that its time tells corrections from these.


def has_corrections(folder: Path) -> bool:
    """Say whether an earlier export's boxes were saved again. SUSTechPOINTS saves its user's work over them."""
    written = max((path.stat().st_mtime for path in folder.glob(_README)), default=np.inf)
    return any(path.stat().st_mtime > written for path in folder.glob(f"{_LABEL}/*.json"))


def write_cvat_cloud(folder: Path, stem: str, sweep: FlowSweep) -> None:
    """Write a frame's cloud. The boxes follow at the end, track by track."""
    _write_cloud(folder / _VELODYNE / "data" / f"{stem}.pcd", sweep)


def write_cvat_tracks(folder: Path, log: TrackLog) -> None:
    """Write the boxes of a log whose sweeps are counted without gaps, as CVAT counts its frames."""
    stems = sorted(path.stem for path in (folder / _VELODYNE / "data").iterdir())
    (folder / _FRAMES).write_text("".join(f"{number} {stem}\n" for number, stem in enumerate(stems)))
    (folder / _LABELS).write_text(json.dumps([{"name": name, "attributes": []} for name in CLASS_NAMES.values()]))
    (folder / _README).write_text(f"{_NOTICE}\n")
    count = sum(len(_tracklets(track)) for track in log.tracks())
    with (folder / _TRACKLETS).open("w", encoding="utf-8") as file:
        file.write(
            '<?xml version="1.0" encoding="UTF-8" standalone="yes"?>\n<!DOCTYPE boost_serialization>\n'
            f'<!-- {_NOTICE} -->\n<boost_serialization signature="serialization::archive" version="9">\n'
            f"<tracklets>\n<count>{count}</count>\n<item_version>1</item_version>\n"
        )
        for track in log.tracks():
            file.writelines(_tracklet_xml(tracklet) for tracklet in _tracklets(track))
        file.write("</tracklets>\n</boost_serialization>\n")


def _tracklets(track: Array) -> list[Array]:
    """Return a track's runs of consecutive frames, each from a sighting to a sighting."""
    runs = np.split(track, np.flatnonzero(np.diff(track["sweep"]) > 1) + 1)
    return [run[seen[0] : seen[-1] + 1] for run in runs if len(seen := np.flatnonzero(run["object"]["points"]))]


def _tracklet_xml(tracklet: Array) -> str:
    """CVAT takes w, h and l as the sizes along x, y and z, and the position as the centre. KITTI itself does not."""
    objects = tracklet["object"]
    sizes = dict(zip("whl", size_of(objects).round(4), strict=True))
    item = _element("item", objectType=CLASS_NAMES[class_of(objects)], **sizes, first_frame=tracklet["sweep"][0])
    poses = _element("poses", count=len(objects), item_version=2)
    for each, values in zip(objects, np.hstack([vectors(objects, CENTRE), _angles(objects)]).round(4), strict=True):
        place = dict(zip(("tx", "ty", "tz", "rx", "ry", "rz"), values, strict=True))
        occlusion = _VISIBLE if each["points"] else _FULLY_OCCLUDED
        poses.append(
            _element("item", **place, state=_INTERPOLATED, occlusion=occlusion, occlusion_kf=1, truncation=_IN_IMAGE)
        )
    item.append(poses)
    SubElement(item, "finished").text = "1"
    indent(item, " ")
    return tostring(item, "unicode") + "\n"


def _element(tag: str, **children: object) -> Element:
    element = Element(tag)
    for name, value in children.items():
        SubElement(element, name).text = str(value)
    return element


def _angles(objects: Array) -> Float64:
    """Return (K, 3) angles such that the rotation is Rx Ry Rz, as in three.js, which both editors draw with."""
    if not len(objects):
        return np.zeros((0, 3))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Gimbal lock")  # The angles are right all the same.
        return np.asarray(Rotation.from_quat(vectors(objects, ORIENTATION)).as_euler("XYZ"))


def _write_cloud(path: Path, sweep: FlowSweep) -> None:
    """The editors read few of PCD's types, and would paint the points by the flow's `rgb`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    points = xyz_and_intensity(sweep.cloud)
    write_pcd(path, dict(zip(("x", "y", "z", "intensity"), points[is_return(points[:, :3])].T, strict=True)))
