"""What `export`, `view` and `predict` write for other tools, read back by other people's libraries."""

import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from evo.tools.file_interface import read_kitti_poses_file, read_tum_trajectory_file
from kiss_icp.datasets.kitti import KITTIOdometryDataset
from mcap.reader import make_reader
from mcap_ros2.decoder import DecoderFactory
from plyfile import PlyData
from pyarrow import csv
from pypcd4 import PointCloud

from helpers import call, clouds_in, points_of, town_drive
from robots import DRIVERS, drive_shots, estimate, records, write_bag
from uniflow_core import Flow, UniflowError
from uniflow_core.common.types import OBJECT
from uniflow_core.io.cloud import Cloud, Field
from uniflow_core.io.flow_fields import annotate
from uniflow_core.io.results import StampedObjects
from uniflow_core.ops.se3 import make_pose
from uniflow_train.results.export.command import export
from uniflow_train.results.export.formats import Format
from uniflow_train.results.pictures import Shot, draw
from uniflow_train.results.view import Selection, view

TILT = make_pose((0.1, 0.2, 0), (0.1, 0.2, 0.5, 0.8))


@pytest.fixture(scope="module")
def shots():
    return [shot.remounted(TILT) for shot in drive_shots(town_drive())[0]]


@pytest.fixture(scope="module")
def bag(shots, tmp_path_factory):
    """Organised clouds with missing returns and padding, from a tilted sensor."""
    return estimate(tmp_path_factory.mktemp("flow"), records(shots, driver=DRIVERS["robosense"]))[1]


@pytest.fixture(scope="module")
def points(bag):
    last = points_of(clouds_in(bag)[-1])
    assert (last["flow_object_id"] > 0).any()
    assert np.isnan(last["x"]).any()
    return last


def exported(bag, folder, name="npz", topic=None):
    warnings = []
    export(bag, folder, Format(name), warnings.append, topic, force=False)
    return warnings


def poses_of(shots):
    return [shot.odom_from_base @ shot.base_from_lidar for shot in shots]


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("pcd", lambda path: PointCloud.from_path(path).pc_data),
        ("PLY", lambda path: PlyData.read(path)["vertex"].data),
        ("npz", lambda path: np.load(path)["points"]),
    ],
)
def test_every_point_keeps_every_field(bag, points, tmp_path, name, read):
    assert "Wrote 4 sweeps" in call("export", bag, "-o", tmp_path, "--format", name).stdout
    found = read(tmp_path / f"000003.{name.lower()}")
    for field in set(points.dtype.names) - {"rgb"}:
        np.testing.assert_array_equal(found[field], points[field], strict=True)
    channels = [found[each] for each in ("blue", "green", "red")] if name == "PLY" else None
    bgr = np.transpose(channels) if channels else found["rgb"].copy().view("u1").reshape(-1, 4)[:, :3]
    np.testing.assert_array_equal(bgr, points["rgb"].copy().view("u1").reshape(-1, 4)[:, :3])


def test_semantic_kitti_is_a_sequence_with_moving_object_labels(bag, points, shots, tmp_path):
    folder = tmp_path / "sequences/11"
    assert not exported(bag, folder, "semantic-kitti")
    sequence, xyz = KITTIOdometryDataset(tmp_path, "11"), np.stack([points[axis] for axis in "xyz"], axis=1)
    sequence.correct_kitti_scan = lambda scan: scan
    np.testing.assert_array_equal(sequence[3][0], np.nan_to_num(xyz))
    np.testing.assert_allclose(sequence.load_poses(folder / "poses.txt"), poses_of(shots), atol=1e-6)
    np.testing.assert_allclose(sequence.get_frames_timestamps()[:, 0], [s.stamp_ns / 1e9 for s in shots], 0, 1e-6)
    classes, instances = np.fromfile(folder / "labels/000003.label", "<u2").reshape(-1, 2).T
    np.testing.assert_array_equal(classes, np.array([0, 9, 9, 251])[points["flow_state"]])
    np.testing.assert_array_equal(instances, points["flow_object_id"])
    assert (folder / "predictions/000003.label").read_bytes() == (folder / "labels/000003.label").read_bytes()


def test_the_poses_and_objects_are_the_lidars(bag, shots, tmp_path):
    assert not exported(bag, tmp_path)
    kitti, tum = read_kitti_poses_file(tmp_path / "poses.txt"), read_tum_trajectory_file(tmp_path / "poses_tum.txt")
    np.testing.assert_allclose([kitti.poses_se3, tum.poses_se3], [poses_of(shots)] * 2, atol=1e-6)
    np.testing.assert_allclose(tum.timestamps, [shot.stamp_ns / 1e9 for shot in shots], 0, 1e-6)

    table, pose = csv.read_csv(tmp_path / "objects.csv"), poses_of(shots)[3]
    rows = {name: table[name].to_numpy()[table["sweep"].to_numpy() == 3] for name in table.column_names}
    objects = points_of(clouds_in(bag, "/flow/objects")[3])
    assert set(rows["stamp_ns"]) == {shots[3].stamp_ns}
    for name in OBJECT.names:
        np.testing.assert_array_equal(rows[name].astype(OBJECT[name]), objects[name])
    for names, shift in ((("x", "y", "z"), 1), (("vx", "vy", "vz"), 0)):
        own = [*(objects[name] for name in names), np.full(len(objects), shift)]
        np.testing.assert_allclose([rows[f"odom_{name}"] for name in names], (pose @ own)[:3], atol=1e-3)


def test_a_second_lidar_gets_its_own_poses_and_the_objects_in_its_frame(tmp_path):
    both = drive_shots(town_drive(8, rate_hz=20))[0]
    both = [shot.remounted(TILT, "b") if n % 2 else shot._replace(sensor="a") for n, shot in enumerate(both)]
    items = sorted(records(both), key=lambda item: item[1])
    _, bag = estimate(tmp_path, items, ["/a/points", "/b/points"])
    assert not exported(bag, tmp_path / "b", topic="/flow/b/points")
    last = np.load(tmp_path / "b/000002.npz")
    np.testing.assert_allclose(last["odom_from_lidar"], poses_of(both)[5], atol=0.03)
    box = max(last["objects"], key=lambda each: each["points"])
    own = last["points"][last["points"]["flow_object_id"] == box["id"]]
    assert np.linalg.norm([own[axis].mean() - box[axis] for axis in "xyz"]) < box["length"] / 2 + 0.5


def one_point(stamp_ns, frame_id="lidar", ids=(0,), **more):
    cloud = Cloud.from_columns(stamp_ns, frame_id, dict.fromkeys("xyz", np.ones(1, "f4")) | more)
    flow = Flow(stamp_ns, np.ones((1, 3), "f4"), np.array([3], "u1"), object_ids=np.array(ids, "u4"))
    return annotate(cloud, flow)


def test_a_bag_without_results_gives_tfs_poses_and_names_the_gaps(shots, tmp_path):
    items = [item for item in records(shots[1:3]) if item[0] != "/points"]
    items += [("/flow/points", shot.stamp_ns, one_point(shot.stamp_ns)) for shot in shots]
    poses, objects = exported(write_bag(tmp_path / "bag", items), tmp_path / "out")
    assert "2 of 4 sweeps have no pose" in poses
    assert "no objects" in objects
    expected = [np.full(12, np.nan), *(pose[:3].ravel() for pose in poses_of(shots[1:3])), np.full(12, np.nan)]
    np.testing.assert_allclose(np.loadtxt(tmp_path / "out/poses.txt"), expected, atol=1e-6)
    assert len(np.loadtxt(tmp_path / "out/poses_tum.txt")) == 2


def test_poses_that_jump_from_icps_to_tfs_are_named_and_the_remedy_works(shots, tmp_path):
    away = make_pose((100, 50, 0), (0, 0, 0, 1))
    far = [shot._replace(odom_from_base=away @ shot.odom_from_base) for shot in shots]
    items = [item for item in records(far) if item[0] != "/tf" or item[1] >= shots[2].stamp_ns]
    (warning,) = exported(estimate(tmp_path, items, tf_timeout_s=0.05)[1], tmp_path / "mixed")
    assert "the poses jump" in warning
    assert not exported(estimate(tmp_path, items, ego_motion="icp")[1], tmp_path / "icp")


def spoilt_copy(bag, folder, topic, numbers):
    (file,) = shutil.copytree(bag, folder).glob("*.db3")
    with closing(sqlite3.connect(file)) as database, database:
        query = "SELECT messages.id FROM messages JOIN topics ON topics.id = topic_id WHERE name = ? ORDER BY 1"
        rows = database.execute(query, (topic,)).fetchall()
        database.executemany("UPDATE messages SET data = substr(data, 1, 30) WHERE id = ?", [rows[n] for n in numbers])
    return folder


@pytest.mark.parametrize("topic", ["/flow/points", "/flow/objects", "/flow/odometry"])
def test_a_malformed_message_is_counted_and_skipped(bag, shots, tmp_path, topic):
    spoilt = spoilt_copy(bag, tmp_path / "bag", topic, [1, 2])
    warning = f"skipped 2 of the messages on {topic}, the first because at {shots[1].stamp_ns / 1e9:.3f} s"
    assert exported(spoilt, tmp_path / "out")[0].startswith(warning)
    assert len([*(tmp_path / "out").glob("*.npz")]) == len(shots) - 2 * (topic == "/flow/points")
    assert view(spoilt, tmp_path / "a.png") == 1


@pytest.mark.parametrize("name", ["a.png", "a.gif"])
def test_a_view_of_nothing_readable_is_refused(bag, tmp_path, name):
    with pytest.raises(UniflowError, match="can be read from sweep 2 on: give a lower --sweep"):
        view(spoilt_copy(bag, tmp_path / "bag", "/flow/points", [2, 3]), tmp_path / name, Selection(2))
    assert view(tmp_path / "bag", tmp_path / name, Selection(1)) == 1


def test_a_cut_off_bag_is_drawn_as_far_as_it_is_whole(bag, tmp_path):
    (file,), warnings = shutil.copytree(bag, tmp_path / "bag").glob("*.db3"), []
    os.truncate(file, file.stat().st_size * 7 // 8)
    assert view(tmp_path / "bag", tmp_path / "a.gif", Selection(warn=warnings.append)) == 2
    assert ["cut off" in line for line in warnings] == [True]


def test_names_stay_text_and_odd_fields_survive(tmp_path):
    frame_id = '=HYPERLINK("a,b")\n\x1b'
    odd = {"a b\nend_header": np.array([5], "u1"), "normal": np.array([[1, 2]], "i2"), "t": np.array([2**40], "u8")}
    cloud = one_point(0, frame_id, ids=[2**16], **odd)
    cloud = replace(cloud, fields=(*cloud.fields, Field("_", 0, 2), Field("untyped", 0, 0)))
    objects = StampedObjects(0, frame_id, np.ones(1, OBJECT)).cloud()
    bag = write_bag(tmp_path / "bag", [("/flow/points", 0, cloud), ("/flow/objects", 5, objects)])
    exported(bag, tmp_path / "ply", "ply")
    (point,) = PlyData.read(tmp_path / "ply/000000.ply")["vertex"].data
    assert [point[name] for name in ("a_b_end_header", "normal_0", "normal_1", "t")] == [5, 1, 2, 2**40]
    assert csv.read_csv(tmp_path / "ply/objects.csv")["frame_id"].to_pylist() == ['\'=HYPERLINK("a,b")\\n\\x1b']
    exported(bag, tmp_path / "kitti", "semantic-kitti")
    assert np.fromfile(tmp_path / "kitti/labels/000000.label", "<u2").tolist() == [251, 1]


def test_force_replaces_an_export_but_not_a_folder_of_scans(bag, tmp_path):
    exported(bag, tmp_path, "semantic-kitti")
    call("export", bag, "-o", tmp_path, "--force")
    assert not (tmp_path / "velodyne").exists()
    for name in ("objects.csv", "poses_tum.txt"):
        (tmp_path / name).unlink()
    with pytest.raises(UniflowError, match="original scans"):
        call("export", bag, "-o", tmp_path, "--force")


def test_an_mcap_is_compressed_and_describes_its_own_messages(bag, points, tmp_path):
    path = tmp_path / "a #1?.MCAP"
    call("predict", bag.parent / "in0", "-o", path)
    assert list(tmp_path.iterdir()) == [path]
    with path.open("rb") as file:
        reader = make_reader(file, decoder_factories=[DecoderFactory()])
        assert reader.get_header().profile == "ros2"
        assert {chunk.compression for chunk in reader.get_summary().chunk_indexes} == {"zstd"}
        last = {channel.topic: message for _, channel, _, message in reader.iter_decoded_messages()}
    assert set(last) == {"/tf", "/tf_static", "/flow/points", "/flow/objects", "/flow/odometry"}
    assert bytes(last["/flow/points"].data) == points.tobytes()
    assert last["/flow/odometry"].child_frame_id == "base_link"
    assert not exported(path, tmp_path / "out")


@pytest.fixture
def rerun(tmp_path, monkeypatch):
    """Rerun reports its use to its makers, unless told not to."""
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    subprocess.run([sys.executable, "-m", "rerun_cli", "analytics", "disable"], check=True, capture_output=True)


def test_a_rerun_recording_has_points_boxes_arrows_and_the_path(bag, points, shots, rerun, tmp_path):
    from rerun.chunk import RrdReader

    assert "3 sweeps" in call("view", bag, "-o", tmp_path / "flow.rrd").stdout
    last = {}
    for chunk in RrdReader(tmp_path / "flow.rrd").stream():
        batch = chunk.to_record_batch()
        last |= {(chunk.entity_path, name.partition(":")[2]): batch[name][-1] for name in batch.schema.names}

    def logged(entity, name):
        return np.array(last[f"/odom/{entity}", name].as_py())

    def columns(records, *names):
        return np.stack([records[name] for name in names], axis=1)

    objects, poses = points_of(clouds_in(bag, "/flow/objects")[-1]), np.array(poses_of(shots[1:]))
    moving = columns(points[points["flow_state"] == 3], *"xyz")
    np.testing.assert_array_equal(logged("lidar/points/moving", "positions"), moving)
    np.testing.assert_allclose(logged("lidar/boxes", "centers"), columns(objects, *"xyz"))
    np.testing.assert_allclose(2 * logged("lidar/boxes", "half_sizes"), columns(objects, "length", "width", "height"))
    np.testing.assert_allclose(logged("lidar/boxes", "quaternions"), columns(objects, "qx", "qy", "qz", "qw"))
    np.testing.assert_allclose(2 * logged("lidar/arrows", "vectors"), columns(objects, "vx", "vy", "vz"))
    np.testing.assert_allclose(logged("path", "strips")[0], poses[:, :3, 3] - poses[0, :3, 3], atol=1e-5)
    np.testing.assert_allclose(logged("lidar", "mat3x3").reshape(3, 3).T, poses[-1, :3, :3], atol=1e-6)


def test_a_picture_draws_a_tracks_box_where_it_is():
    objects = np.zeros(1, OBJECT)
    for name, value in {"x": 10, "y": 5, "qz": 0.5**0.5, "qw": 0.5**0.5, "length": 8, "width": 2, "points": 9}.items():
        objects[name] = value
    flow = Flow(0, np.zeros((0, 3), "f4"), np.zeros(0, "u1"), objects=objects)
    is_ink = np.asarray(draw(Shot("", np.zeros((0, 3), "f4"), flow), range_m=60).convert("L")) > 100
    rows, columns = np.nonzero(is_ink[308:500, 620:800])  # At 10 pixels a metre, below the label.
    np.testing.assert_allclose([rows.min(), rows.max(), columns.min(), columns.max()], [2, 82, 70, 90], atol=1)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("export", "in0", "-o", "new"), "no flow fields: run `uniflow_train predict`"),
        (("export", "out0", "-o", "new", "--format", "las"), "one of ply, pcd, npz, semantic-kitti"),
        (("export", "out0", "-o", "in0"), "--force"),
        (("view", "out0", "--live", "-o", "new.rrd"), "leave out"),
        (("view", "out0", "--live"), "no display"),
    ],
)
def test_a_mistake_writes_nothing(bag, monkeypatch, arguments, cause):
    monkeypatch.chdir(bag.parent)
    for name in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    before = sorted(bag.parent.rglob("*"))
    with pytest.raises(UniflowError, match=cause):
        call(*arguments)
    assert sorted(bag.parent.rglob("*")) == before


def test_a_missing_extra_is_named(bag, tmp_path):
    code = "import sys; sys.modules['rerun'] = None; from uniflow_train.cli import main; main()"
    command = [sys.executable, "-c", code, "view", bag, "-o", tmp_path / "flow.rrd"]
    (line,) = subprocess.run(command, capture_output=True, text=True).stderr.splitlines()
    assert "`rerun` extra" in line
    assert not list(tmp_path.iterdir())
