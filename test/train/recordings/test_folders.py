import numpy as np
import pytest
from pypcd4 import Encoding, PointCloud

from helpers import clouds_in, run, town_drive
from robots import drive_shots, estimate, records, velocities_in
from uniflow_core import UniflowError
from uniflow_core.common.settings import Settings
from uniflow_train.recordings.folders import Folder, FolderOptions, scan_files
from uniflow_train.results.predict import predict


@pytest.fixture(scope="module")
def drive(tmp_path_factory):
    shots = drive_shots(town_drive(4))[0]
    output = estimate(tmp_path_factory.mktemp("bag"), records(shots, False, False))[1]
    return [np.pad(shot.xyz, ((0, 0), (0, 1))) for shot in shots], np.vstack(list(velocities_in(output).values()))


@pytest.mark.parametrize("kind", ["bin", "pcd.bin", *Encoding])
def test_files_give_what_a_bag_without_tf_gives(drive, tmp_path, kind):
    for number, points in enumerate(drive[0], 9):  # As text, 10 sorts before 9.
        if isinstance(kind, Encoding):
            PointCloud.from_xyzi_points(points).save(tmp_path / f"scan{number}.PCD", kind)
        else:
            np.pad(points, ((0, 0), (0, kind != "bin"))).tofile(tmp_path / f"{number}.{kind}")
    predict(tmp_path, tmp_path / "out", Settings())
    found = np.vstack(list(velocities_in(tmp_path / "out").values()))
    assert np.isclose(found, drive[1], atol=0.01, equal_nan=True).mean() > (0.99 if kind == Encoding.ASCII else 0.9999)


def test_the_command_reads_a_kitti_sequence_and_says_what_it_chose(drive, tmp_path):
    (tmp_path / "00/velodyne").mkdir(parents=True)
    for number, points in enumerate(drive[0]):
        points.tofile(tmp_path / f"00/velodyne/{number:06}.bin")
    (tmp_path / "00/times.txt").write_bytes(b"\xef\xbb\xbf0.000000e+00\r\n1.036e-01\r\n\r\n2.07e-01\r\n")
    result = run("predict", "00", "-o", "out", "--no-deskew", "--body-box-m", -2, 2, -1, 1, -2, 0, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert all(line in result.stdout for line in ("times.txt", "ego motion: icp", "up: (0, 0, 1)"))
    assert [cloud.header.stamp.nanosec for cloud in clouds_in(tmp_path / "out")] == [0, 103_600_000, 207_000_000]


@pytest.mark.parametrize(
    ("names", "listed", "interval_ns"),
    [
        (("1600000000.95.pcd", "1600000001.0.pcd"), None, 50_000_000),
        (("n015__LIDAR_TOP__1532402927647951.pcd.bin", "n015__LIDAR_TOP__1532402927697951.pcd.bin"), None, 50_000_000),
        (("0000000000.bin", "0000000001.bin"), None, 10**8),
        (("0000000000.bin", "0000000001.bin"), "2011-09-26 13:04:32.335337762\n2011-09-26 13:04:32.438", 102_662_238),
    ],
)
def test_stamps_come_from_a_list_or_the_names_or_the_rate(tmp_path, names, listed, interval_ns):
    for name in names:
        (tmp_path / name).touch()
    if listed:
        (tmp_path / "timestamps.txt").write_text(listed)
    folders = [Folder(scan_files(tmp_path, pytest.fail), FolderOptions(rate)) for rate in (None, 5)]
    assert [np.diff(folder.stamps_ns)[0] for folder in folders] == [interval_ns, 2 * 10**8]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"0.bin": bytes(18)}, r"0\.bin the size is no multiple of 4 float32"),
        ({"0.pcd": b"not a cloud"}, r"0\.pcd the PCD is cut off or malformed"),
        ({"0.bin": bytes(16), "1.pcd": b""}, "both"),
        ({"0.bin": bytes(16), "times.txt": b"0\n1\n"}, "2 times for 1 clouds"),
        ({"0.bin": bytes(16), "times.txt": b"0,1\n"}, "must hold seconds"),
    ],
)
def test_a_bad_folder_names_its_cause(tmp_path, files, cause):
    for name, contents in files.items():
        (tmp_path / name).write_bytes(contents)
    with pytest.raises(UniflowError, match=cause):
        predict(tmp_path, tmp_path / "out", Settings())
    assert {path.name for path in tmp_path.iterdir()} == set(files)
