"""`map`, on a simulated drive whose scans are skewed by the sensor's motion, and on a real one."""

from dataclasses import replace

import numpy as np
import pytest
from plyfile import PlyData
from pypcd4 import PointCloud
from scipy.spatial import KDTree

from helpers import call
from robots import DRIVERS, Shot, drive_shots, records, tool, write_bag
from uniflow_core import UniflowError
from uniflow_core.common.settings import Settings
from uniflow_core.ops.se3 import invert, make_pose
from uniflow_train.recordings.recording import Reading
from uniflow_train.results.mapping.command import make_map
from uniflow_train.simulation.drive import Drive, DriveOptions
from uniflow_train.simulation.layout import Place

DRIVE = DriveOptions(9, Place.TOWN, 32, 1.8, rate_hz=10, grade=0.0, compensated=False, rain=0, speed_m_s=12)


def moved(pose, xyz):
    return xyz @ pose[:3, :3].T + pose[:3, 3]


@pytest.fixture(scope="module")
def shots():
    return drive_shots(Drive(3_000_001, DRIVE))[0]


@pytest.fixture(scope="module")
def scene():
    """Return a tree of where the same drive's points truly are."""
    shots = drive_shots(Drive(3_000_001, replace(DRIVE, compensated=True)))[0]
    return KDTree(np.vstack([moved(shot.odom_from_base @ shot.base_from_lidar, shot.xyz) for shot in shots]))


def mapped(folder, items, topics=(), **settings):
    number = len(list(folder.iterdir()))
    bag, path = write_bag(folder / f"in{number}", items), folder / f"{number}.pcd"
    outcome = make_map(bag, path, Reading(Settings(range_m=35, **settings), topics))
    return PointCloud.from_path(path).numpy(("x", "y", "z")), outcome.report.warnings()


def astray(xyz, scene):
    assert len(xyz) > 10_000
    return (scene.query(xyz, distance_upper_bound=0.3)[0] > 0.2).mean()


def test_the_map_is_deskewed_and_in_odom(shots, scene, tmp_path):
    xyz, warnings = mapped(tmp_path, records(shots))
    assert astray(xyz, scene) < 0.01 < 0.05 < astray(mapped(tmp_path, records(shots), deskew=False)[0], scene)
    assert not warnings


def test_without_odometry_it_starts_at_the_first_base_and_joins_lidars(shots, scene, tmp_path):
    rear, halves = make_pose((-0.5, 0.2, 0), (0, 0, 1, 0)), []
    for shot in shots:
        for name, rows, mount in (("a", slice(0, None, 2), np.eye(4)), ("b", slice(1, None, 2), rear)):
            halves.append(shot._replace(xyz=shot.xyz[rows], seconds=shot.seconds[rows]).remounted(mount, name))
    xyz, warnings = mapped(tmp_path, records(halves, odometry=False), ["/a/points", "/b/points"])
    assert astray(moved(shots[0].odom_from_base, xyz), scene) < 0.02
    assert len(xyz) > 0.95 * len(mapped(tmp_path, records(shots))[0])
    assert not warnings


def test_sweeps_from_before_tf_began_are_left_out_and_far_coordinates_kept(shots, scene, tmp_path):
    utm = make_pose((690_000, 5_330_000, 500), (0, 0, 0.6, 0.8))
    far = [shot._replace(odom_from_base=utm @ shot.odom_from_base) for shot in shots]
    items = [item for item in records(far) if item[0] != "/tf" or item[1] >= shots[3].stamp_ns]
    xyz, warnings = mapped(tmp_path, items, tf_timeout_s=0.05)
    assert astray(moved(invert(utm), xyz), scene) < 0.01
    assert any("are left out, because TF has no pose" in line for line in warnings)


def test_a_break_without_odometry_is_named(shots, tmp_path):
    parted = [shot._replace(stamp_ns=shot.stamp_ns + 10**10 * (n > 1)) for n, shot in enumerate(shots[:4])]
    assert any("may not line up" in line for line in mapped(tmp_path, records(parted, odometry=False))[1])


def test_a_jump_in_the_odometry_is_named(shots, tmp_path):
    jump = make_pose((5, 3, 0), (0, 0, 0, 1))
    parted = [*shots[:3], *(shot._replace(odom_from_base=jump @ shot.odom_from_base) for shot in shots[3:6])]
    assert any("do not line up, because the odometry jumped" in line for line in mapped(tmp_path, records(parted))[1])


def test_a_folder_of_scans_becomes_a_ply_with_intensity_at_the_chosen_size(shots, tmp_path):
    (tmp_path / "scans").mkdir()
    for number, shot in enumerate(shots[:3]):
        np.c_[shot.xyz, np.full(len(shot.xyz), 0.25)].astype("<f4").tofile(tmp_path / f"scans/{number}.bin")
    result = call("map", tmp_path / "scans", "-o", tmp_path / "map.PLY", "--voxel-m", 1, "--range-m", 35)
    points = PlyData.read(tmp_path / "map.PLY")["vertex"].data
    assert f"Wrote {len(points):,} points" in result.stdout
    assert len(np.unique(np.floor([points[axis] for axis in "xyz"]), axis=1).T) == len(points) > 1000
    np.testing.assert_allclose(points["intensity"], 0.25)


def test_real_traffic_goes_and_the_street_stays(data, tmp_path):
    sweeps, mount = tool("unpack_drives").read("av1")
    sweeps = sweeps[60:80]
    xyz, _ = mapped(tmp_path, records([Shot(each.xyz, each.stamp, each.pose, mount) for each in sweeps]))
    points = np.vstack([moved(each.pose @ mount, each.xyz) for each in sweeps[1:]])
    velocity, group = (np.concatenate([each.labels[name] for each in sweeps[1:]]) for name in ("velocity", "group"))
    voxels, found = (np.floor(each.astype(float) / 0.2).astype(int) @ (2**40, 2**20, 1) for each in (points, xyz))
    is_fast = np.linalg.norm(velocity, axis=1) >= 0.5
    movers, static = (np.setdiff1d(voxels[(group >= 0) & own], voxels[~own]) for own in (is_fast, ~is_fast))
    assert len(movers) > 3000
    assert np.isin(movers, found).mean() <= 0.01
    assert np.isin(static, found).mean() >= 0.99


@pytest.mark.parametrize(
    ("count", "name", "voxel_m", "cause"),
    [
        (2, "map.las", 0.2, r"\.pcd or \.ply"),
        (2, "map.pcd", 0, "--voxel-m"),
        (2, "map.pcd", np.nan, "--voxel-m"),
        (2, "old.pcd", 0.2, "--force"),
        (1, "map.pcd", 0.2, "two sweeps or more"),
    ],
)
def test_a_mistake_writes_nothing(shots, tmp_path, count, name, voxel_m, cause):
    bag = write_bag(tmp_path / "bag", records(shots[:count], driver=DRIVERS["isaac"]))
    (tmp_path / "old.pcd").write_text("mine")
    with pytest.raises(UniflowError, match=cause):
        make_map(bag, tmp_path / name, Reading(Settings()), voxel_m)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bag", "old.pcd"]
    assert (tmp_path / "old.pcd").read_text() == "mine"
