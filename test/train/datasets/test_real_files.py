"""Every real file under native/, and the datasets' own devkits."""

import json
import shutil
from itertools import product

import numpy as np
import pytest
from pyarrow import feather

from helpers import converted, residual_flow
from natives import token_tables
from natives.drive import moved
from uniflow_core import UniflowError
from uniflow_train.datasets.readers import common, nuscenes, truckscenes, waymo_frames, waymo_parquet, waymo_tfrecord
from uniflow_train.stores import index


@pytest.fixture(scope="module")
def log(data):
    return next(data.glob("native/av2/sensor/val/*"))


@pytest.fixture(scope="module")
def labels(log):
    table = feather.read_table(log / "flow_labels.feather")
    return {name: table[name].to_numpy() for name in table.column_names}


def elevations_by_beam(xyz, beam_id):
    angles = np.degrees(np.arctan2(xyz[:, 2], np.hypot(xyz[:, 0], xyz[:, 1])))
    return [np.median(angles[beam_id == beam]) for beam in range(32)]


def test_the_real_log_gets_its_official_flow(log, labels, tmp_path):
    sweep, _ = converted("av2", log.parents[2], tmp_path)
    is_near = np.linalg.norm(sweep["flow"] - np.stack([labels[f"flow_t{axis}_m"] for axis in "xyz"], 1), axis=1) < 0.01
    print("within 1 cm:", is_near.mean(), "of all, and", is_near[labels["dynamic"]].mean(), "of the moving")
    assert min(is_near.mean(), is_near[labels["dynamic"]].mean()) >= 0.999
    np.testing.assert_array_equal(sweep["flow_category_indices"], labels["classes"])
    np.testing.assert_allclose(sweep["ego_motion"], np.load(log / "ego_motion.npz")["ego_motion"][0], atol=1e-3)
    for sensor, mount in enumerate(sweep["lidar_center"]):
        own = sweep["lidar_id"] == sensor
        assert (np.diff(elevations_by_beam(sweep["lidar"][own] - mount[:3, 3], sweep["beam_id"][own])) > 0).all()


def test_the_real_log_agrees_with_av2s_loader_and_takes_its_masks(log, official, tmp_path):
    shutil.copytree(log, tmp_path / "av2/sensor/val" / log.name)
    shutil.copy(official / "val-masks.zip", tmp_path / "av2")
    first, second = converted("av2", tmp_path / "av2/sensor/val", tmp_path / "store", ground="map")
    theirs = np.load(official / "labels.npz")
    assert not theirs["is_valid"].all()
    np.testing.assert_array_equal(first["flow_is_valid"], theirs["is_valid"])
    np.testing.assert_array_equal(first["flow_category_indices"], theirs["category"])
    np.testing.assert_allclose(first["flow"], theirs["flow"], atol=0.002)
    expected = ~first["ground_mask"] & (np.abs(first["lidar"][:, :2]) <= 50).all(axis=1)
    assert (first["eval_mask"][:, 0] == expected).mean() > 0.9999
    assert "eval_mask" not in second
    assert index.read_index(tmp_path / "store/index_eval.pkl") == {(log.name, str(first["key"]))}


@pytest.mark.parametrize(
    ("ground", "least"), [("map", (0.999, 0.999, 0.999)), ("node", (0.98, 0.94, 0.97)), ("linefit", (0.93, 0.7, 0.88))]
)
def test_ground_against_the_official_mask(log, labels, ground, least, tmp_path):
    ours, true = converted("av2", log, tmp_path, ground=ground)[0]["ground_mask"], labels["is_ground_0"]
    figures = ((ours == true).mean(), ours[true].mean(), true[ours].mean())
    print(ground, "agreement, recall and precision:", figures)
    assert np.greater_equal(figures, least).all()


def test_a_real_nuscenes_keyframe_with_dangling_tokens(data, tmp_path):
    root = data / "native/nuscenes/t4_one_frame"
    (sweep,) = converted("nuscenes", root, tmp_path)
    assert (sweep["key"], (tmp_path / "scene-0061.h5").exists()) == (1532402927647951000, True)
    np.testing.assert_allclose(sweep["pose"][:3, 3], (411.304, 1180.890, 0), atol=1e-3)
    assert abs(np.median(sweep["lidar"][sweep["ground_mask"], 2])) < 0.1
    assert np.hypot(*(sweep["lidar"][:, :2] - (0.94, 0)).T).min() > 0.8  # The car's own roof is gone.
    (box,) = sweep["box_pose"]
    np.testing.assert_allclose(sweep["pose"] @ box[:, 3], (373.256, 1130.419, 0.8, 1), atol=1e-3)
    assert (sweep["box_size"].tolist(), sweep["box_category"]) == (pytest.approx(np.array([[0.669, 0.621, 1.642]])), 17)
    inside = (np.abs(moved(np.linalg.inv(box), sweep["lidar"])) <= sweep["box_size"] / 2).all(axis=1)
    assert inside.sum() == json.loads((root / "annotation/sample_annotation.json").read_text())[0]["num_lidar_pts"]


def test_the_real_mini_tables_with_real_clouds(data, tmp_path):
    """The three tables that are lacking are written here, to hang the real clouds on the real scenes."""
    real, tables = data / "native/nuscenes", tmp_path / "in/v1.0-mini"
    with pytest.raises(UniflowError, match=r"sample_data\.json is missing"):
        converted("nuscenes", real, tmp_path / "none")
    shutil.copytree(real / "v1.0-mini", tables, copy_function=shutil.copyfile)
    scenes = json.loads((tables / "scene.json").read_text())
    template, _ = json.loads((real / "t4_one_frame/annotation/sample_data.json").read_text())
    merged = np.fromfile(real / "ten_sweeps_float16.bin", "<f2").reshape(-1, 5).astype("<f4")
    merged[merged[:, 4] == 0].tofile(tmp_path / "in/newest.bin")
    files = {"scene-0103": str(next(real.glob("sweeps/*/*.bin"))), "scene-0916": "newest.bin"}
    rows = [
        template | {"sample_token": scene["first_sample_token"], "filename": files.get(scene["name"], "absent")}
        for scene in scenes
    ]
    (tables / "sample_data.json").write_text(json.dumps(rows))
    (tables / "sample_annotation.json").write_text("[]")
    shutil.copy(real / "t4_one_frame/annotation/ego_pose.json", tables)

    (sweep,) = converted("nuscenes", tables, tmp_path / "store", split="mini_val")
    assert sorted(path.stem for path in tmp_path.glob("store/*.h5")) == list(files)
    own = moved(np.linalg.inv(sweep["lidar_center"][0]), sweep["lidar"])
    assert (np.diff(elevations_by_beam(own, sweep["beam_id"])) > 0).all()
    (newest,) = converted("nuscenes", tables, tmp_path / "one", scenes=["scene-0916"])
    for each in (sweep, newest):
        assert len(each["lidar"]) > 20_000
        assert abs(np.median(each["lidar"][each["ground_mask"], 2])) < 0.2


def test_a_real_waymo_frame_gives_its_pose_calibration_and_boxes(data):
    (read,) = waymo_tfrecord.list_frames(data / "native/waymo/v1/pvps_data_one_frame.tfrecord")
    frame = read()
    mount, inclinations, _ = frame.calibration
    np.testing.assert_allclose(mount[:3, 3], (1.43, 0, 2.184), atol=1e-3)
    np.testing.assert_allclose(
        np.degrees([np.arctan2(mount[1, 0], mount[0, 0]), *inclinations[[0, 63]]]), (148, -17.5, 2.5), atol=0.6
    )
    assert np.linalg.det(frame.world_from_vehicle) == pytest.approx(1)
    boxes = waymo_frames.to_boxes(frame.labels, common.Tracks())
    cars = boxes.category == 19
    np.testing.assert_allclose(np.median(boxes.size_m[cars], axis=0), (4.6, 2.0, 1.7), atol=0.4)
    assert len(set(boxes.track_id)) == len(frame.labels) > 10
    with pytest.raises(ValueError, match="no range image"):
        waymo_frames.to_sweep(frame, common.Tracks())


def test_a_real_waymo_pose_table_drives_forwards(data):
    poses = waymo_parquet.read_poses(next(data.glob("native/waymo/v2/vehicle_pose/*.parquet")))
    stamps_us, matrices = sorted(poses), np.array([poses[stamp] for stamp in sorted(poses)])
    assert (len(poses), round(np.median(np.diff(stamps_us)), -3)) == (199, 100_000)
    forwards_m, sideways_m, _ = (np.linalg.inv(matrices[:-1]) @ matrices[1:])[:, :3, 3].T
    assert forwards_m.sum() > 20 * np.abs(sideways_m).sum() > 0


@pytest.mark.parametrize(("reader", "version"), [(nuscenes, "v1.0-trainval"), (truckscenes, "v1.2-mini")])
def test_the_devkit_reads_the_same_points_poses_boxes_and_splits(oracle, native, reader, version, tmp_path):
    source = reader.__name__.split(".")[-1]
    root, drive = native(source)
    theirs = json.loads(oracle("token_tables.py", source, root, version))
    sweeps = {sweep["key"] // 1000: sweep for sweep in converted(source, root, tmp_path)}
    channels = ["LIDAR_TOP"] if reader is nuscenes else token_tables.TRUCK_LIDARS[:2]
    assert len(theirs["keyframes"]) == sum("flow" in sweep for sweep in sweeps.values()) == 3
    for keyframe in theirs["keyframes"]:
        lead = keyframe[channels[0]]
        ours, points = sweeps[lead["stamp_us"]], np.vstack([keyframe[name]["points"] for name in channels])
        np.testing.assert_allclose(ours["pose"], lead["pose"], rtol=0, atol=1e-8)
        same = np.isin(points[:, 3], ours["intensity"])
        assert same.mean() > 0.9
        xyz = points[same, :3]
        if reader is truckscenes:  # The devkit's points are raw: move each by the vehicle's true pose at its time.
            times_us = np.concatenate([keyframe[name]["times_us"] for name in channels])[same]
            poses = np.linalg.inv(lead["pose"]) @ drive.poses((times_us - drive.sweep(0).stamp_ns // 1000) / 1e6)
            xyz = np.einsum("nij,nj->ni", poses[:, :3, :3], xyz) + poses[:, :3, 3]
        np.testing.assert_allclose(ours["lidar"], xyz, atol=0.005 if reader is truckscenes else 1e-4)

        assert len(lead["corners"]) == len(ours["box_pose"]) == 5
        for corners, velocity in zip(lead["corners"], lead["velocities"], strict=True):
            box = np.linalg.norm(ours["box_pose"][:, :3, 3] - np.mean(corners, axis=0), axis=1).argmin()
            own = moved(ours["box_pose"][box], np.array(list(product((-0.5, 0.5), repeat=3))) * ours["box_size"][box])
            assert np.linalg.norm(own[:, None] - corners, axis=2).min(axis=1).max() < 1e-4
            members = (ours["flow_instance_id"] == ours["box_track_id"][box]) & ours["flow_is_valid"]
            np.testing.assert_allclose(
                residual_flow(ours)[members] - 0.1 * (velocity @ ours["pose"][:3, :3]), 0, atol=1e-4
            )

    splits = theirs["splits"]
    for is_mini, train, val in ((False, "train", "val"), (True, "mini_train", "mini_val")):
        assert {name for name in splits[train] + splits[val] if reader.is_held_out(name, is_mini)} == set(splits[val])
