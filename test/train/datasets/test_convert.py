"""`convert` as a user runs it: choosing scenes, resuming, sharing the work, and meeting bad input."""

import os
import pickle
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import h5py
import psutil
import pytest

from helpers import Bomb, call, converted, run
from natives import aeva, av2, token_tables, waymo
from uniflow_core import UniflowError
from uniflow_train.datasets import convert
from uniflow_train.datasets.preparation import resample
from uniflow_train.stores import index

LOGS = 8


def contents(folder):
    return {path.name: path.is_file() and path.read_bytes() for path in folder.iterdir()}


def command(*arguments):
    return [sys.executable, "-m", "uniflow_train", "convert", *map(str, arguments)]


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    root, drive = tmp_path_factory.mktemp("logs") / "av2", av2.make_drive(12)
    for number in range(LOGS):
        av2.write(root, drive, "train", f"log-{number}")
    av2.write(root, av2.make_drive(2), "val", "held-out")
    return root


@pytest.fixture(scope="module")
def clean(logs, tmp_path_factory):
    store = tmp_path_factory.mktemp("clean") / "store"
    result = run("convert", "AV2", logs, "--split", "Training", "-o", store)
    assert (result.returncode, result.stderr, result.stdout) == (0, "", f"Wrote {LOGS} scenes into {store}\n")
    return store


def test_the_indices_list_every_sweep_in_order(clean):
    total, labelled = (pickle.loads((clean / name).read_bytes()) for name in (index.TOTAL, index.LABELLED))
    with h5py.File(clean / "log-0.h5") as file:
        assert total == [[f"log-{number}", key] for number in range(LOGS) for key in sorted(file, key=int)]
    assert labelled == [row for number, row in enumerate(total) if number % 12 < 11]


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_a_killed_run_and_a_rerun_give_the_same_store_as_one_run(logs, clean, stop, tmp_path):
    arguments = ("av2", logs / "sensor/train", "-o", tmp_path, "--workers", 1)
    process = subprocess.Popen(command(*arguments), stderr=subprocess.PIPE, text=True)
    while not (
        (tmp_path / "log-0.h5").exists()
        and any("log-" in name for _, _, names in list(os.walk(tmp_path))[1:] for name in names)
    ):
        assert process.poll() is None
        time.sleep(0.001)
    workers = psutil.Process(process.pid).children()
    process.send_signal(stop)
    assert "Traceback" not in process.communicate()[1]
    psutil.wait_procs(workers, 0.5)
    assert not any(each.is_running() and each.status() != psutil.STATUS_ZOMBIE for each in workers)
    finished = {path: path.stat().st_mtime_ns for path in tmp_path.glob("*.h5")}
    assert 0 < len(finished) < LOGS
    assert all(path.read_bytes() == (clean / path.name).read_bytes() for path in finished)
    assert stop == signal.SIGKILL or set(tmp_path.iterdir()) == set(finished)

    assert f"{len(finished)} had been converted before" in call("convert", *arguments).stdout
    assert contents(tmp_path) == contents(clean)
    assert all(path.stat().st_mtime_ns == time_ns for path, time_ns in finished.items())


def test_shards_that_run_together_give_the_same_store(logs, clean, tmp_path):
    arguments = ("av2", logs / "sensor/train", "-o", tmp_path / "store", "--workers", 1, "--shard")
    shards = [subprocess.Popen(command(*arguments, f"{i}/3"), stdout=subprocess.PIPE, text=True) for i in range(3)]
    assert [shard.communicate()[0].split()[1] for shard in shards] == ["3", "3", "2"]
    assert contents(tmp_path / "store") == contents(clean)


def test_the_index_takes_in_a_scene_that_lands_while_it_is_written(clean, tmp_path, monkeypatch):
    def land_another(rows, **options):
        if not (tmp_path / "log-1.h5").exists():
            shutil.copy(clean / "log-1.h5", tmp_path)
        return dumps(rows, **options)

    shutil.copy(clean / "log-0.h5", tmp_path)
    dumps = pickle.dumps
    monkeypatch.setattr(pickle, "dumps", land_another)
    index.write_index(tmp_path)
    assert {scene for scene, _ in index.read_index(tmp_path / index.TOTAL)} == {"log-0", "log-1"}


def test_a_full_disk_leaves_no_scene(logs, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (3 << 20, 3 << 20))

    result = subprocess.run(
        command("av2", logs / "sensor/train", "-o", tmp_path), preexec_fn=limit, capture_output=True
    )
    (line,) = result.stderr.decode().splitlines()
    assert (result.returncode, contents(tmp_path)) == (1, {})
    assert "free space" in line


def test_damaged_scenes_are_named_and_the_rest_converted(logs, clean, tmp_path):
    root = shutil.copytree(logs / "sensor/train", tmp_path / "train")
    cut = max(root.glob("log-1/sensors/lidar/*"))
    cut.write_bytes(cut.read_bytes()[:5000])
    (root / "log-3/annotations.feather").unlink()
    sorted(root.glob("log-5/sensors/lidar/*"))[4].unlink()
    shutil.rmtree(root / "log-6/sensors")
    (root / "log-0/sensors/lidar/._1.feather").write_bytes(b"macOS")
    result = run("convert", "av2", root, "-o", tmp_path / "store")
    *warnings, error = result.stderr.splitlines()
    assert (result.returncode, len(warnings)) == (1, 4)
    assert "log-1, log-3, log-5, log-6" in error
    for line, cause in zip(
        sorted(warnings),
        (cut.name, "annotations.feather is missing", "000.feather is missing", "no sweeps"),
        strict=True,
    ):
        assert cause in line
    good = {f"log-{number}" for number in (0, 2, 4, 7)}
    assert {scene for scene, _ in index.read_index(tmp_path / "store" / index.TOTAL)} == good
    assert all(path.read_bytes() == (clean / path.name).read_bytes() for path in tmp_path.glob("store/*.h5"))
    assert len(contents(tmp_path / "store")) == len(good) + 2


@pytest.mark.parametrize(
    ("form", "pattern"),
    [
        ("waymo v1", "*/*.tfrecord"),
        ("waymo v2", "*/lidar_pose/*"),
        ("nuscenes", "samples/*/*"),
        ("truckscenes", "samples/LIDAR_LEFT/*"),
        ("truckscenes", "samples/LIDAR_RIGHT/*"),
        ("aeva 2", "*/*/*compensated*/*"),
        ("aeva 2", "*/*/*.json"),
    ],
)
def test_each_reader_names_a_file_that_is_cut_off(native, form, pattern, tmp_path):
    path = max(shutil.copytree(native(form)[0], tmp_path / "in").glob(pattern))
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3 | 1])
    with pytest.raises(AssertionError, match="cut off or damaged") as failure:
        converted(form.split()[0], tmp_path / "in", tmp_path / "out")
    assert path.name in str(failure.value)
    assert not any(tmp_path.glob("out/*"))


def test_force_replaces_a_damaged_scene_of_the_store_as_its_message_says(tmp_path):
    aeva.write(tmp_path / "in", aeva.make_drive(2))
    arguments = ("aeva", tmp_path / "in", tmp_path / "out")
    convert.convert(*arguments, convert.Options(workers=1))
    (path,) = tmp_path.glob("out/*.h5")
    whole = path.read_bytes()
    path.write_bytes(whole[:1000])
    with pytest.raises(UniflowError, match="remove it or pass --force"):
        convert.convert(*arguments, convert.Options(workers=1))
    assert convert.convert(*arguments, convert.Options(workers=1, force=True)).written == 1
    assert path.read_bytes() == whole


def test_no_pickle_in_a_dataset_runs(tmp_path):
    aeva.write(tmp_path / "in", aeva.make_drive(2), payload=Bomb(tmp_path / "ran"))
    assert "flow" in converted("aeva", tmp_path / "in", tmp_path / "out")[0]
    assert not (tmp_path / "ran").exists()


def test_splits_are_chosen_by_the_scenes_names(native, tmp_path):
    names = ("scene-0001", "scene-0003", "scene-0002", "scene-1073")
    tables = token_tables.write_nuscenes(tmp_path / "in", native("nuscenes")[1], names)
    for split, root, expected in (("val", tables, ["0003", "1073"]), ("train", tables.parent, ["0001", "0002"])):
        converted("nuscenes", root, tmp_path / split, split=split, rate_hz=2)
        assert sorted(path.stem[6:] for path in tmp_path.glob(f"{split}/*.h5")) == expected
    with pytest.raises(UniflowError, match="choose one of train, val"):
        converted("nuscenes", tables, tmp_path / "both")


def test_a_split_may_lie_in_the_folders_of_its_archives(tmp_path):
    for number in range(2):
        waymo.write_v1(tmp_path / "in/training", waymo.make_drive(1), f"training_000{number}", f"{number}_000")
    converted("waymo", tmp_path / "in", tmp_path / "out", split="train")
    assert sorted(path.stem for path in tmp_path.glob("out/*.h5")) == ["0_000", "1_000"]
    waymo.write_v1(tmp_path / "in", waymo.make_drive(1), "training", "1_000")
    with pytest.raises(UniflowError, match="1_000 is there twice"):
        converted("waymo", tmp_path / "in", tmp_path / "out")


def test_a_change_of_settings_resumes(logs, tmp_path):
    def forced():
        return convert.convert("av2", logs, tmp_path, convert.Options("train", names, rate_hz=2, workers=1, force=True))

    names = ["log-0", "log-1"]
    converted("av2", logs, tmp_path, split="train", scenes=names)
    converted("av2", logs, tmp_path, split="train", scenes=names, rate_hz=2, force=True, shard=(0, 2))
    assert forced() == (1, 1, [])
    assert len(index.read_index(tmp_path / index.TOTAL)) == 6
    with h5py.File(tmp_path / "log-0.h5", "r+") as file:
        file.attrs["format_version"] = 9
    with pytest.raises(UniflowError, match="store format 9"):
        forced()


def test_a_rerun_keeps_a_users_index_and_follows_a_renamed_folder(native, tmp_path):
    (tmp_path / "renamed").symlink_to(native("aeva 1")[0])
    converted("aeva", native("aeva 1")[0], tmp_path / "store")
    (tmp_path / "store" / index.SCORED).write_bytes(pickle.dumps([["sequence-0", "1"]]))
    before = contents(tmp_path / "store")
    converted("aeva", tmp_path / "renamed", tmp_path / "store", lidars=["all"])
    assert contents(tmp_path / "store") == before


def test_labels_are_read_under_a_folder_named_lidar(logs, tmp_path):
    shutil.copytree(logs / "sensor/val", tmp_path / "lidar/val")
    assert "flow" in converted("av2", tmp_path / "lidar", tmp_path / "store")[0]


@pytest.mark.parametrize(
    ("source", "root", "options", "cause"),
    [
        ("waymo", "", {}, r"expected Waymo segments .* but found sensor/"),
        ("nuscenes", "", {}, r"expected nuScenes tables .* but found sensor/"),
        ("aeva", "absent", {}, "does not exist: give a folder with AevaScenes"),
        ("av2", "sensor/train/log-0/calibration", {}, "but found egovehicle_SE3_sensor.feather"),
        ("av2", "", {}, "several splits: choose one of train, val"),
        ("av2", "sensor/val", {"split": "train"}, "no split train: choose one of val"),
        ("av2", "sensor/val", {}, "has split train, and this run has val: choose another output$"),
        ("av2", "sensor/val", {"force": True}, "has split train"),
        ("av2", "sensor/train", {"rate_hz": 5}, "has rate_hz 10.*--force"),
        ("av2", "sensor/train", {"rate_hz": 5, "scenes": ["log-0"], "force": True}, "log-1.h5 has rate_hz"),
        ("av2", "sensor/train", {"rate_hz": 20}, "--rate of 10, 5, 2.5, 2, 1"),
        ("av2", "sensor/train", {"scenes": ["log_3"]}, "did you mean log-3"),
        ("av2", "sensor/train", {"lidars": ["up"]}, "no choice of LiDARs"),
        ("av2", "sensor/train", {"masks": Path("absent.zip")}, "absent.zip is missing"),
        ("truckscenes", "", {"lidars": ["roof"]}, "no LiDAR roof: give all, or LIDAR_LEFT"),
        ("waymo", "", {"ground": "map"}, "without a height map"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(logs, clean, source, root, options, cause):
    before = {path: path.stat().st_mtime_ns for path in clean.iterdir()}
    with pytest.raises(UniflowError, match=cause):
        convert.convert(source, logs / root, clean, convert.Options(**options))
    assert before == {path: path.stat().st_mtime_ns for path in clean.iterdir()}


def test_the_other_token_dataset_is_recognised(native, tmp_path):
    with pytest.raises(UniflowError, match=r"expected the TruckScenes sensor LIDAR_LEFT .* but found LIDAR_TOP"):
        converted("truckscenes", native("nuscenes")[0], tmp_path)


@pytest.mark.parametrize("shard", ["3/3", "1", "0/0", "a/b"])
def test_a_bad_shard_is_refused(shard, tmp_path):
    with pytest.raises(UniflowError, match="from 0 to N - 1"):
        call("convert", "av2", tmp_path, "-o", tmp_path, "--shard", shard)


@pytest.mark.parametrize("gaps", [(10, 10), (9, 11), (8, 12), (11, 9, 10)])
def test_halving_keeps_each_keyframe_with_its_successor_and_history(gaps):
    keys = [7 + sum(gaps[:count]) for count in range(len(gaps) + 1)]
    kept = resample([number in keys for number in range(keys[-1] + 4)], 2)
    for key in keys:
        assert kept[kept.index(key) - 2 : kept.index(key) + 2] == [key - 4, key - 2, key, key + 2]
