"""PCD, PLY and .bin files, as tools write them."""

from random import Random

import numpy as np
import pytest

import file_fuzzing
from helpers import town_sweeps
from robots import tool
from scan_files import ply_bytes, random_flow_file, random_pcd, random_ply, random_tfrecord
from uniflow_core import UniflowError
from uniflow_core.common.settings import Settings
from uniflow_core.io.point_times import read_point_times
from uniflow_train.coverage.images import image_frames
from uniflow_train.datasets.readers import waymo_tfrecord
from uniflow_train.recordings.folders import Folder, FolderOptions, scan_files
from uniflow_train.recordings.scans.pcd import read_pcd
from uniflow_train.recordings.scans.ply import read_ply

XYZ = np.float32([[1, 2, 3], [4, 5, 6]])
COLUMNS = dict(zip("xyz", XYZ.T, strict=True))
PLY_START = b"ply\nformat binary_little_endian 1.0\n"
PLY_XYZ = b"element vertex 2\nproperty float x\nproperty float y\nproperty float z\n"


def cloud_of(path, contents, warn=pytest.fail, **options):
    path.write_bytes(contents)
    return Folder(scan_files(path.parent, pytest.fail), FolderOptions(**options)).cloud(0, warn)


def test_random_pcd_files_read_back(tmp_path):
    for seed in range(400):
        contents, fields, height = random_pcd(Random(seed))
        (tmp_path / "0.pcd").write_bytes(contents)
        columns, found_height = read_pcd(tmp_path / "0.pcd", pytest.fail)
        assert (list(columns), found_height) == (list(fields), height), seed
        for name, values in fields.items():
            np.testing.assert_array_equal(columns[name].reshape(len(values), -1), values, strict=True)


def test_random_ply_files_read_back(tmp_path):
    for seed in range(200):
        contents, expected = random_ply(Random(seed))
        (tmp_path / "0.ply").write_bytes(contents)
        assert {name: each.tolist() for name, each in read_ply(tmp_path / "0.ply", pytest.fail).items()} == {
            name: each.tolist() for name, each in expected.items()
        }


def test_random_tfrecords_read_back(tmp_path):
    for seed in range(50):
        contents, expected = random_tfrecord(Random(seed))
        (tmp_path / "a").write_bytes(contents)
        for read, (stamp_us, ranges, tracks) in zip(waymo_tfrecord.list_frames(tmp_path / "a"), expected, strict=True):
            assert (read().stamp_us, [label[0] for label in read().labels]) == (stamp_us, tracks)
            np.testing.assert_array_equal(read().ranges, ranges)


def test_random_image_flow_reads_back(tmp_path):
    for seed in range(60):
        name, contents, expected = random_flow_file(Random(seed))
        (tmp_path / name).write_bytes(contents)
        (frame,) = image_frames([tmp_path / name], None)
        np.testing.assert_allclose(frame.rows[:, 2:], expected, atol=1e-6)


@pytest.mark.parametrize("target", file_fuzzing.TARGETS)
@pytest.mark.filterwarnings("error")
def test_damaged_files_are_read_or_refused_in_one_line(target):
    assert {file_fuzzing.attempt(target, seed) for seed in range(250)} == {"read", "refused"}


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("0.pcd", b"\xef\xbb\xbffields X Y Z\r\n\r\nwidth 2\r\ndata ASCII\r\n\r\n 1  2\t3 \r\n\r\n4 5 6"),
        ("0.pcd", b"FIELDS x y z t\nSIZE 4 4 4 2\nTYPE F F F U\nPOINTS 2\nDATA ascii\n1 2 3 nan\n4 5 6 7.0\n8 8 8 8\n"),
        ("0.pcd", b"VERSION.7\nFIELDS x y z i\nPOINTS 2\nDATA ascii\n1 2 3 -1.#IND00\n4 5 6 -nan(ind)\n"),
        (
            "0.PLY",
            PLY_START
            + PLY_XYZ
            + b"element face 0\nelement camera 1\nproperty int k\nend_header\n"
            + XYZ.tobytes()
            + bytes(4),
        ),
        (
            "0.ply",
            PLY_START + b"element camera 1\nproperty int k\n" + PLY_XYZ + b"end_header\n" + bytes(4) + XYZ.tobytes(),
        ),
        (
            "0.ply",
            b"PLY\nformat ascii 1.0\n\n"
            + PLY_XYZ
            + b"element face 1\nproperty list uchar int i\nend_header\n1 2 3\n\n4 5 6\n3 0 1 1\n",
        ),
    ],
)
def test_other_spellings_give_the_same_points(tmp_path, name, contents):
    np.testing.assert_array_equal(cloud_of(tmp_path / name, contents).columns(*"xyz"), XYZ)


def test_rows_that_pcl_would_skip_are_missing_returns_and_are_named(tmp_path):
    warnings, contents = [], b"FIELDS x y z\nPOINTS 5\nDATA ascii\n1 2 3\n7 7 7 7\n4 5 6\n1 2 3\n7 7"
    xyz = cloud_of(tmp_path / "0.pcd", contents, warnings.append).columns(*"xyz")
    assert xyz.tolist() == [[1, 2, 3], [0, 0, 0], [4, 5, 6], [1, 2, 3], [0, 0, 0]]
    assert ["0.pcd is malformed" in line and "2 of its 5 rows" in line for line in warnings] == [True]


def test_times_in_files_are_found(tmp_path):
    header = b"FIELDS x y z timestamp\nSIZE 4 4 4 4\nTYPE F F F U\nCOUNT 1 1 1 2\nPOINTS 2\nDATA ascii\n"
    files = {
        "a/0.pcd": header + b"1 2 3 4244967296 0\n4 5 6 0 1\n",
        "b/0.ply": ply_bytes(COLUMNS | {"scalar_Time": np.float32([0, 0.05])}),
    }
    for name, contents in files.items():
        (tmp_path / name).parent.mkdir()
        seconds = read_point_times(cloud_of(tmp_path / name, contents), XYZ, Settings()).seconds
        np.testing.assert_allclose(seconds, [0, 0.05], atol=1e-7)


@pytest.mark.parametrize(
    ("name", "contents", "cause"),
    [
        ("0.pcd", b"FIELDS x y z\nPOINTS 3\nDATA binary\n" + XYZ.tobytes(), "2 of its 3 points"),
        ("0.pcd", b"FIELDS x y z\nPOINTS 1\nDATA ascii\n1,5 2,5 3,5\n", "'1,5'"),
        ("0.pcd", b"FIELDS x y z\nPOINTS 1\nDATA ascii\n1 2 3 4\n", "4 values, not 3"),
        ("0.pcd", b"FIELDS x y\nPOINTS 1\nDATA ascii\n1 2\n", "fields are x, y: save"),
        ("0.pcd", b"FIELDS x y z\nPOINTS 6000000\nDATA binary\n", "above the limit"),
        ("0.ply", ply_bytes(COLUMNS)[:-1], "1 of its 2 points"),
        ("0.ply", PLY_START + PLY_XYZ + b"property list uchar int i\nend_header\n", "ends within its element vertex"),
        ("0.pcd", b"FIELDS x y z\nSIZE 2 2 2\nPOINTS 0\nDATA binary\n", "field x has no valid TYPE"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(tmp_path, name, contents, cause):
    with pytest.raises(UniflowError, match=cause):
        cloud_of(tmp_path / name, contents)


@pytest.mark.parametrize("width", [3, 4, 5, 6, 8])
@pytest.mark.parametrize("is_shuffled", [False, True])
def test_a_bin_is_read_only_with_its_own_width(tmp_path, width, is_shuffled):
    xyz, rng = town_sweeps()[0][0].xyz[:12_000], np.random.default_rng(0)
    extras = np.c_[rng.uniform(0, 255, len(xyz)), np.arange(len(xyz)) % 32, np.zeros((len(xyz), 3))]
    table = np.c_[xyz, extras][:, :width].astype("<f4")
    table = rng.permutation(table) if is_shuffled else table
    cloud = cloud_of(tmp_path / "0.bin", table.tobytes(), bin_floats=width)
    np.testing.assert_array_equal(cloud.columns(*"xyz"), table[:, :3])
    for wrong in {None if width != 4 else 3, 5, 7, 2 * width} - {width}:
        with pytest.raises(UniflowError, match=f"pass --bin-floats {width}"):
            cloud_of(tmp_path / "0.bin", table.tobytes(), bin_floats=wrong)


def test_a_bin_of_float64_is_refused(tmp_path):
    with pytest.raises(UniflowError, match="does not hold float32"):
        cloud_of(tmp_path / "0.bin", town_sweeps()[0][0].xyz[:12_000].astype("<f8").tobytes())


def packed(xyz, *kinds):
    rows = np.zeros(len(xyz), [("xyz", "<f4", 3), *((f"f{number}", kind) for number, kind in enumerate(kinds))])
    rows["xyz"], rows["f0"] = xyz, np.arange(len(xyz)) % 200
    return rows


@pytest.mark.parametrize("width", [None, 11])
@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (lambda xyz: packed(xyz, "<f4", "<u2", "<f4"), "rows of 22 bytes"),
        (lambda xyz: packed(xyz, "<f4", "<u4", "<u2", "<u2", "<u2"), "rows of 26 bytes"),
        (lambda xyz: packed(xyz, "u1"), "rows of 13 bytes"),
        (lambda xyz: np.c_[xyz, np.ones(len(xyz))].astype("<f4").T, "every x, then every y"),
        (lambda xyz: np.c_[1000 * xyz, np.ones(len(xyz))].astype("<i4"), "does not hold float32"),
    ],
)
def test_a_bin_of_another_layout_is_refused_whatever_the_width(tmp_path, table, cause, width):
    with pytest.raises(UniflowError, match=f"{cause}.*or as PCD"):
        cloud_of(tmp_path / "0.bin", table(town_sweeps()[0][0].xyz[:11_000]).tobytes(), bin_floats=width)


@pytest.mark.parametrize("name", ["kitti-0009", "av1", "xt32-factory", "livox-indoors", "ouster-drive", "hesai-40p"])
@pytest.mark.parametrize("width", [3, 4, 7])
def test_a_real_scans_bin_is_not_taken_for_another_layout(data, tmp_path, name, width):
    xyz = tool("unpack_drives").read(name)[0][0].xyz
    table = np.pad(xyz, ((0, 0), (0, width - 3))).astype("<f4")
    np.testing.assert_array_equal(cloud_of(tmp_path / "0.bin", table.tobytes(), bin_floats=width).columns(*"xyz"), xyz)
