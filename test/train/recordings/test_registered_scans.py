"""Scans that were saved in the world's frame."""

from itertools import product

import numpy as np
import pytest
from pypcd4 import PointCloud

from helpers import clouds_in
from robots import tool, velocities_in
from uniflow_core.common.settings import Settings
from uniflow_core.io.cloud import Cloud
from uniflow_core.ops.se3 import invert, make_pose, quaternion_of
from uniflow_train.recordings.folders import Folder, FolderOptions, scan_files
from uniflow_train.recordings.scans.poses import interpolated
from uniflow_train.recordings.scans.registered import are_registered
from uniflow_train.results.predict import predict


def drive(name, last=0, stride=1):
    """Return a real drive's scans, or the last few, and the LiDAR's poses in the frame of its first."""
    sweeps, mount = tool("unpack_drives").read(name)
    poses = np.array([sweep.pose if mount is None else sweep.pose @ mount for sweep in sweeps[-last:]])
    return [sweep.xyz[::stride] for sweep in sweeps[-last:]], invert(poses[0]) @ poses


def registered(scans, poses):
    return [xyz @ pose[:3, :3].T + pose[:3, 3] for xyz, pose in zip(scans, poses, strict=True)]


def save(folder, scans, viewpoints=None):
    folder.mkdir()
    for number, xyz in enumerate(scans):
        cloud = PointCloud.from_xyz_points(xyz.astype(np.float32))
        if viewpoints is not None:
            cloud.metadata.viewpoint = (*viewpoints[number][:3, 3], *np.roll(quaternion_of(viewpoints[number]), 1))
        cloud.save(folder / f"{number}.pcd")
    return folder


@pytest.mark.parametrize("in_headers", [True, False])
def test_registered_scans_give_what_the_sensors_own_do(data, tmp_path, in_headers):
    scans, poses = drive("kitti-0009", 5)
    poses = make_pose((150, -70, 2), (0, 0, 0.6, 0.8)) @ poses
    np.savetxt(tmp_path / "poses.txt", poses[:, :3].reshape(-1, 12))
    given = FolderOptions(poses=tmp_path / "poses.txt")
    own = predict(save(tmp_path / "own", scans), tmp_path / "expected", Settings(), folder=given)
    world = save(tmp_path / "world", registered(scans, poses), poses if in_headers else None)
    report = predict(world, tmp_path / "found", Settings(), folder=None if in_headers else given)

    assert not report.warnings()
    assert [any("moved back" in line for line in each.choices) for each in (own, report)] == [False, True]
    np.testing.assert_allclose(
        Cloud.from_message(clouds_in(tmp_path / "found")[-1]).columns(*"xyz"), scans[-1], atol=1e-4
    )
    expected, found = (np.vstack([*velocities_in(tmp_path / name).values()]) for name in ("expected", "found"))
    is_moving = np.linalg.norm(expected, axis=1) > 1
    assert is_moving.sum() > 100
    assert np.nanmedian(np.linalg.norm(found - expected, axis=1)[is_moving]) < 0.2
    assert np.isclose(found, expected, atol=0.2, equal_nan=True).mean() > 0.99


@pytest.mark.parametrize("name", ["kitti-0009", "kitti-queue", "av1"])
def test_no_stretch_of_a_real_drive_is_taken_for_the_other_kind(data, name):
    scans, poses = drive(name, stride=5)
    views = [scans, [xyz[xyz[:, 0] > 2 * abs(xyz[:, 1])] for xyz in scans]]  # The second is a solid-state sensor's.
    travelled = 0
    for view, start, length in product(views, range(0, len(scans) - 2, 15), (4, 30)):
        own, path = view[start : start + length], invert(poses[start]) @ poses[start : start + length]
        assert not are_registered(own.__getitem__, path)
        if np.linalg.norm(path[-1, :3, 3]) > 2:
            assert are_registered(registered(own, path).__getitem__, path), (start, length)
            travelled += 1
    assert travelled


def test_a_sensor_that_stands_far_from_the_origin(data):
    scans, poses = drive("kitti-0018", stride=20)
    poses = make_pose((60, 0, 0), (0, 0, 0, 1)) @ poses
    assert [are_registered(each.__getitem__, poses) for each in (scans, registered(scans, poses))] == [False, True]


def test_a_viewpoint_does_not_move_scans_in_the_sensors_frame(data, tmp_path):
    scans, poses = drive("kitti-0009", 12, stride=20)
    folder = Folder(scan_files(save(tmp_path / "in", scans, poses), pytest.fail), FolderOptions())
    np.testing.assert_array_equal(folder.cloud(11, pytest.fail).columns(*"xyz"), scans[11])


def test_missing_returns_stay_missing_and_a_broken_scan_costs_only_itself(tmp_path):
    xyz = np.random.default_rng(0).uniform(-3, 3, (2000, 3))
    poses = [make_pose((5 * number, 0, 0), (0, 0, 0.6, 0.8)) for number in range(4)]
    scans, (xyz,) = [np.vstack([xyz, [[0, 0, 0], [np.nan] * 3]])] * 4, registered([xyz], [invert(poses[3])])
    (save(tmp_path / "in", scans, poses) / "1.pcd").write_bytes(b"# .PCD")
    folder = Folder(scan_files(tmp_path / "in", pytest.fail), FolderOptions())
    assert len(folder.odometry) == 3
    np.testing.assert_allclose(folder.cloud(3, pytest.fail).columns(*"xyz"), [*xyz, [0] * 3, [np.nan] * 3], atol=1e-5)


def test_poses_between_and_beyond_those_given():
    quarter, eighth = (make_pose((2 * k, 0, 0), (0, 0, np.sin(k * np.pi / 8), np.cos(k * np.pi / 8))) for k in (2, 1))
    start_ns = 16 * 10**17
    found = interpolated([(start_ns, np.eye(4)), (start_ns + 10, quarter)], [start_ns + each for each in (-5, 5, 99)])
    np.testing.assert_allclose(found, [np.eye(4), eighth, quarter], atol=1e-12)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("size", "nan"), [(4, 0x7F800001), (8, 0x7FF0000000000001)])
def test_a_signalling_nan_is_a_missing_return(tmp_path, size, nan):
    xyz = np.array([[101, 2, 3], [0, 0, 0]], f"f{size}")
    xyz.view(f"u{size}")[1] = nan
    header = f"FIELDS x y z\nSIZE {size} {size} {size}\nTYPE F F F\nVIEWPOINT 100 0 0 1 0 0 0\nPOINTS 2\nDATA binary\n"
    (tmp_path / "0.pcd").write_bytes(header.encode() + xyz.tobytes())
    folder = Folder(scan_files(tmp_path, pytest.fail), FolderOptions())
    np.testing.assert_array_equal(folder.cloud(0, pytest.fail).columns(*"xyz"), [[1, 2, 3], [np.nan] * 3])
