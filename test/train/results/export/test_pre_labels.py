"""Pre-labels, read as the editors read them."""

import json
import os

import numpy as np
import pytest
from pypcd4 import PointCloud
from scipy.spatial.transform import Rotation

from helpers import call
from robots import write_bag
from uniflow_core import Flow, UniflowError
from uniflow_core.common.types import OBJECT, PointClass
from uniflow_core.io.cloud import Cloud
from uniflow_core.io.flow_fields import annotate
from uniflow_core.io.results import StampedObjects

TURN = Rotation.from_euler("ZYX", (2.0, 0.3, -0.2))
SIZE = (4.5, 1.75, 1.5)
POINTS = (50, 0, 50, 0)
"""Of the car, in each sweep. A walker is seen in the last."""


def flow_bag(path, has_objects=True):
    items = []
    for number, points in enumerate(POINTS):
        objects = np.zeros(1 + (number == 3), OBJECT)
        car = (10 + number, 2, -1, *TURN.as_quat(), *SIZE, 7, points, PointClass.CAR)
        walker = (0, 0, 0, 0, 0, 0, 1, 0.5, 0.5, 1.75, 9, 20, PointClass.PEDESTRIAN)
        objects[[*OBJECT.names[:10], "id", "points", "class"]] = [car, walker][: len(objects)]
        columns = dict.fromkeys("xyz", np.array([1, np.nan], "f8")) | {"intensity": np.array([300, 0], "u2")}
        flow = Flow(number, np.zeros((2, 3), "f4"), np.array([2, 0], "u1"))
        items.append(("/flow/points", number, annotate(Cloud.from_columns(number, "lidar", columns), flow)))
        items += [("/flow/objects", number, StampedObjects(number, "lidar", objects).cloud())] * has_objects
    return write_bag(path, items)


def three_js_rotation(x, y, z):
    return (Rotation.from_euler("x", x) * Rotation.from_euler("y", y) * Rotation.from_euler("z", z)).as_matrix()


def test_sustechpoints_gets_plain_clouds_and_the_boxes_that_were_seen(tmp_path):
    out = tmp_path / "scene"
    call("export", flow_bag(tmp_path / "bag"), "-o", out, "--format", "SUSTechPOINTS")
    frames = [json.loads((out / f"label/{path.stem}.json").read_text()) for path in sorted(out.glob("lidar/*"))]
    kinds = [[(box["obj_id"], box["obj_type"]) for box in frame] for frame in frames]
    assert kinds == [[("7", "Car")], [], [("7", "Car")], [("9", "Pedestrian")]]
    box = frames[2][0]["psr"]
    assert (box["position"], box["scale"]) == ({"x": 12, "y": 2, "z": -1}, dict(zip("xyz", SIZE, strict=True)))
    np.testing.assert_allclose(three_js_rotation(**box["rotation"]), TURN.as_matrix(), atol=1e-3)
    points = PointCloud.from_path(out / "lidar/000000.pcd").pc_data
    assert points.dtype == [(name, "<f4") for name in ("x", "y", "z", "intensity")]
    assert points.tolist() == [(1, 1, 1, 300)]
    assert all("model-labelled" in (out / name).read_text() for name in ("desc.json", "README.txt"))


def test_force_does_not_replace_corrected_boxes(tmp_path):
    arguments = ("export", flow_bag(tmp_path / "bag"), "-o", tmp_path / "out", "--force", "--format")
    for name in ("cvat", "sustechpoints", "sustechpoints"):
        call(*arguments, name)
    corrected = tmp_path / "out/label/000001.json"
    os.utime(corrected, (0, corrected.stat().st_mtime + 60))
    with pytest.raises(UniflowError, match="were corrected"):
        call(*arguments, "sustechpoints")


def test_datumaro_reads_the_tracks_for_cvat(oracle, tmp_path):
    call("export", flow_bag(tmp_path / "bag"), "-o", tmp_path / "out", "--format", "cvat")
    frames = json.loads(oracle("cvat_import.py", tmp_path / "out"))
    boxes = [box for name in sorted(frames) for box in frames[name]]
    assert [(box["frame"], box["label"], box["track_id"], box["occluded"]) for box in boxes] == [
        (0, "car", 1, False),
        (1, "car", 1, True),
        (2, "car", 1, False),
        (3, "pedestrian", 2, False),
    ]
    assert (boxes[2]["position"], boxes[2]["scale"]) == ([12, 2, -1], list(SIZE))
    np.testing.assert_allclose(three_js_rotation(*boxes[2]["rotation"]), TURN.as_matrix(), atol=0.02)
    assert {"car", "pedestrian"} < {label["name"] for label in json.loads((tmp_path / "out/labels.json").read_text())}


def test_a_bag_without_objects_gives_no_empty_labels(tmp_path):
    with pytest.raises(UniflowError, match="no objects"):
        call("export", flow_bag(tmp_path / "bag", has_objects=False), "-o", tmp_path / "out", "--format", "cvat")
    assert not (tmp_path / "out").exists()
