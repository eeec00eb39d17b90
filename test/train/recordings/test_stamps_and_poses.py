"""A folder's order, stamps and odometry."""

from datetime import datetime, timedelta, timezone
from random import Random

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from helpers import call, clouds_in, town_sweeps, velocities_of
from uniflow_core import UniflowError
from uniflow_core.ops.se3 import invert, make_pose
from uniflow_train.recordings.folders import Folder, FolderOptions, scan_files

S = 10**9
CAMERA_FROM_LIDAR = np.array([[0, -1, 0, 0], [0, 0, -1, -0.08], [1, 0, 0, -0.27], [0, 0, 0, 1.0]])
POSES = np.array([make_pose((i, 0.1 * i * i, 0), Rotation.from_euler("z", 0.1 * i).as_quat()) for i in range(3)])
NAMES = {
    "padded": lambda ns: f"{ns // S}.{ns % S:09}",
    "unpadded": lambda ns: f"{ns // S}.{ns % S}",
    "unpadded after a prefix": lambda ns: f"os1_{ns // S}_{ns % S}",
    "shortest decimal": lambda ns: f"{ns // S}.{ns % S:09}".rstrip("0").rstrip("."),
    "microseconds": lambda ns: f"lidar2-{ns // 1000}",
    "nanoseconds": lambda ns: f"{ns:019}",
    "date": lambda ns: f"{datetime.fromtimestamp(ns // S, timezone.utc):%Y-%m-%d-%H-%M-%S}-{ns % S // 1000:06}",
    "microseconds apart": lambda ns: f"{ns // S}_{ns % S // 1000:06}",
}


def folder_of(path, names, texts=(), warn=pytest.fail, **options):
    path.mkdir(exist_ok=True)
    for name in names:
        (path / f"{name}.pcd").touch()
    for name, text in dict(texts).items():
        (path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return Folder(scan_files(path, warn), FolderOptions(**options))


def kitti(poses, gap=" "):
    return "".join(gap.join(f"{value:e}" for value in pose[:3].flat) + "\n" for pose in poses)


def tum(poses, stamps_s):
    rows = [(s, *p[:3, 3], *Rotation.from_matrix(p[:3, :3]).as_quat()) for s, p in zip(stamps_s, poses, strict=True)]
    return "".join(" ".join(f"{value:.6f}" for value in row) + "\n" for row in rows)


@pytest.mark.parametrize("form", NAMES)
def test_random_times_come_back_from_their_names(tmp_path, form):
    for seed in range(30):
        rng = Random(seed)
        start_us = rng.choice((12, 899, 1_600_000_000)) * 10**6 + rng.choice((0, rng.randrange(10**6)))
        period_us, jitter_us = rng.choice((50_000, 100_000)), rng.choice((0, 900))
        stamps_ns = [1000 * (start_us + i * period_us + rng.randint(0, jitter_us)) for i in range(25) if i != seed]
        names = [NAMES[form](stamp_ns) for stamp_ns in stamps_ns]
        folder = folder_of(tmp_path / str(seed), names)
        assert (folder.stamps_ns, [path.stem for path in folder.files]) == (stamps_ns, names), seed


@pytest.mark.parametrize(
    ("names", "intervals_ms"),
    [
        (("12.0", "12.05", "12.1"), [50, 50]),
        (("899.911149431", "900.11149431", "900.111149431"), [100, 100]),
        (("1600000000.951", "1600000001.1", "1600000001.51", "1600000001.101"), [50, 50, 50]),
        (("1600000000950", "1600000001000"), [50]),
        (("0_1600000000.95", "1_1600000001.00"), [50]),
        (("8", "9", "10", "12"), [100, 100, 200]),
        (("12.00", "12.02", "12.04"), [20, 20]),
        (("0_950", "1_000", "1_050"), [50, 50]),
        (("1600000000950000000", "16000000010", "160000000150000000"), [50, 50]),
        (("20240517_0930_0098", "20240517_0930_0099", "20240517_0930_0100"), [100, 100]),
        (("2011_09_26_0001_0001", "2011_09_26_0001_0002"), [100]),
        (("1600000000_01", "1600000000_02"), [100]),
        (("run1.01", "run1.02"), [100]),
        (("00_000009", "00_000010"), [100]),
        (("2024-01-01-12-00-00 (Frame 9)", "2024-01-01-12-00-00 (Frame 10)"), [100]),
    ],
)
def test_names_give_their_order_and_intervals(tmp_path, names, intervals_ms):
    folder = folder_of(tmp_path, names)
    assert tuple(path.stem for path in folder.files) == names
    assert (np.diff(folder.stamps_ns) / 1e6).tolist() == intervals_ms


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (("899.911149431", "900.11149431"), "900.11149431.pcd may have lost zeros"),
        (("0", "50", "100"), "pass --rate"),
        (("left_0", "left_1", "right_0", "right_1"), "both left_0.pcd and right_0.pcd"),
        ([f"lidar{k}_{number}" for k in (1, 2) for number in range(3)], "both lidar1_0.pcd and lidar2_0.pcd"),
        ([f"os_{k}_{12 + i / 10 + k / 25:.2f}" for k in (1, 2) for i in range(5)], "both os_1_12.04.pcd and os_2_"),
        ([f"{12 + i / 10 + k / 25:.2f}_lidar{k}" for k in (1, 2) for i in range(5)], "both 12.04_lidar1.pcd and"),
        (("20240517_093012_000", "20240517_093012_005"), "pass --rate"),
        ([f"{1600000000 + number // 20}_{number % 20:02}" for number in range(60)], "pass --rate"),
        ([f"{number}_{1600000000 + number // 20}" for number in range(81)], "far from 10 scans in each: pass --rate"),
        (("30-59.85", "30-59.95", "31-00.05"), "pass --rate"),
    ],
)
def test_ambiguous_names_are_refused(tmp_path, names, cause):
    with pytest.raises(UniflowError, match=cause):
        folder_of(tmp_path, names)


@pytest.mark.parametrize(
    "form", ["%H-%M-%S.%f", "%H%M%S_%f", "%d-%m-%Y_%H-%M-%S.%f", "%y-%-m-%-d-%-H-%-M-%-S-%f", "%Y-%b-%d %Hh%Mm%S.%fs"]
)
@pytest.mark.parametrize("start", [datetime(2024, 5, 17, 9, 30, 59), datetime(2024, 5, 30, 23, 59, 59)])
def test_times_of_day_go_on_past_the_minute_and_past_midnight(tmp_path, form, start):
    names = [(start + timedelta(milliseconds=13 + 50 * number)).strftime(form) for number in range(40)]
    folder = folder_of(tmp_path, names)
    assert [path.stem for path in folder.files] == names
    assert {*np.diff(folder.stamps_ns)} == {S // 20}


def test_one_repeated_stamp_does_not_cost_the_others(tmp_path):
    stamps_ns = sorted(16 * 10**17 + number * S // 20 for number in (*range(40), 7))
    names = [f"{number}_{NAMES['padded'](stamp_ns)}" for number, stamp_ns in enumerate(stamps_ns)]
    folder = folder_of(tmp_path, names)
    assert (folder.stamps_ns, [path.stem for path in folder.files]) == (stamps_ns, names)


@pytest.mark.parametrize("unit_ns", [1, 10**3, 10**6])
@pytest.mark.parametrize("start_ns", [0, 16 * 10**17])
def test_listed_whole_numbers_have_the_unit_that_fits(tmp_path, start_ns, unit_ns):
    stamps_ns = [start_ns + number * S // 20 for number in range(3)]
    text = "".join(f"{stamp_ns // unit_ns}\n" for stamp_ns in stamps_ns)
    assert folder_of(tmp_path, "012", {"times.txt": text}).stamps_ns == stamps_ns


def test_another_programs_metadata_does_not_make_scans_a_bag(tmp_path):
    assert len(folder_of(tmp_path, "012", {"metadata.yaml": "sensor: vlp16"}).files) == 3


def test_a_rate_settles_names_that_may_count_or_be_times(tmp_path):
    assert np.diff(folder_of(tmp_path, ("0", "50", "100"), rate_hz=20).stamps_ns).tolist() == [S // 20] * 2


@pytest.mark.parametrize("stray", ["GlobalMap.pcd", "map_0.pcd", "mesh.ply"])
def test_a_map_beside_the_scans_is_left_out_and_named(tmp_path, stray):
    warnings = []
    folder = folder_of(tmp_path, ("12.0", "12.05"), {stray: ""}, warnings.append)
    assert folder.stamps_ns == [12 * S, 12 * S + S // 20]
    assert [stray in line for line in warnings] == [True]


@pytest.mark.parametrize(
    "texts",
    [
        {"poses.txt": kitti(POSES)},
        {"poses.txt": tum(POSES, (0, 1, 2))},
        {"poses.txt": tum(POSES, (0, 1, 2)), "times.txt": "1.0\n1.1\n1.2\n"},
        {"poses.txt": "\ufeff" + kitti(POSES, ", ").replace("\n", "\r\n\r\n")},
        {"poses.txt": "# time x y z qx qy qz qw\n" + tum(POSES, (1, 1.1, 1.2))},
        {"poses.txt": tum(POSES, (1, 1.1, 1.2)), "Times.TXT": "1.0\n1.1\n1.2\n"},
        {"poses.txt": tum(POSES, (1.000001, 1.1, 1.199999)), "times.txt": "1.0\n1.1\n1.2\n"},
        {"poses.txt": kitti(POSES), "calib.txt": f"Tr: {kitti([CAMERA_FROM_LIDAR])}"},
        {
            "poses.txt": kitti(CAMERA_FROM_LIDAR @ POSES @ invert(CAMERA_FROM_LIDAR)),
            "calib.txt": f"P0: 1 2 3\nTr: {kitti([CAMERA_FROM_LIDAR])}",
        },
    ],
)
def test_pose_files_give_the_lidars_poses(tmp_path, texts):
    stamps_ns, poses = zip(*folder_of(tmp_path, "012", texts, poses=tmp_path / "poses.txt").odometry, strict=True)
    assert stamps_ns == (S, S + S // 10, S + S // 5)
    np.testing.assert_allclose(poses, POSES, atol=1e-5)


@pytest.mark.parametrize(
    ("texts", "cause"),
    [
        ({"poses.txt": kitti(POSES).encode("utf-16")}, "save it as UTF-8"),
        ({"poses.txt": kitti(POSES[:2])}, "2 poses for 3 scans"),
        ({"poses.txt": kitti(CAMERA_FROM_LIDAR @ POSES @ invert(CAMERA_FROM_LIDAR))}, "as a camera's do"),
        ({"poses.txt": kitti(2 * POSES)}, "line 1 .* not rigid"),
        ({"poses.txt": kitti(POSES).replace(".", ",")}, "line 1 .* 24 values"),
        ({"poses.txt": tum(POSES, (3, 2, 1))}, "line 2 .* before the last"),
        ({"poses.txt": tum(POSES, (7, 8, 9)), "times.txt": "1\n2\n3\n"}, "one clock"),
    ],
)
def test_a_wrong_pose_file_says_why(tmp_path, texts, cause):
    with pytest.raises(UniflowError, match=cause):
        folder_of(tmp_path, "012", texts, poses=tmp_path / "poses.txt")


def test_the_command_takes_poses_and_a_width(tmp_path):
    sweeps, truths = town_sweeps()
    for number, sweep in enumerate(sweeps):
        np.pad(sweep.xyz, ((0, 0), (0, 2)), constant_values=7).astype("<f4").tofile(tmp_path / f"{number}.bin")
    (tmp_path / "poses.txt").write_text(kitti(sweep.odom_from_lidar for sweep in sweeps))
    options = ("--poses", tmp_path / "poses.txt", "--bin-floats", 5, "--no-refine-odometry")
    assert "ego motion: tf" in call("predict", tmp_path, "-o", tmp_path / "out", *options).stdout
    errors = np.linalg.norm(velocities_of(clouds_in(tmp_path / "out")[-1]) - truths[-1], axis=1)
    speeds = np.linalg.norm(truths[-1], axis=1)
    assert np.nanmedian(errors[speeds > 1] / speeds[speeds > 1]) < 0.15
    assert np.mean(errors[speeds < 0.01] > 0.5) < 0.01
