import json
import re
import shutil
import subprocess
import sys
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import yaml
from mcap.reader import make_reader
from mcap.writer import Writer
from rosbags import convert

from helpers import CASES, clouds_in, points_of, read_bag, tf_message, town_drive, velocities_of
from uniflow_core import PointClass, State, UniflowError
from uniflow_core.common.settings import Settings
from uniflow_core.io.cloud import Cloud
from uniflow_core.models.paper.deltaflow import DeltaFlow, DeltaFlowConfig
from uniflow_core.models.weights import serialise
from uniflow_train.cli.demo import record_drive
from uniflow_train.recordings.reader import open_bag
from uniflow_train.recordings.writer import create_bag
from uniflow_train.results.predict import predict


@pytest.fixture(scope="module")
def bag(tmp_path_factory):
    path = tmp_path_factory.mktemp("drive") / "bag"
    record_drive(town_drive(), path)
    return path


@pytest.fixture(scope="module")
def expected(bag):
    predict(bag, bag.with_name("flow"), Settings())
    return all_velocities(bag.with_name("flow"))


def all_velocities(path):
    return np.vstack([velocities_of(cloud) for cloud in clouds_in(path)])


def rewrite(bag, path, change):
    """Copy a bag, with `change` mapping each (topic, time, cloud or TFMessage) to a list of them."""
    with create_bag(path) as out:
        for topic, time_ns, _, message in read_bag(bag):
            for record in change(topic, time_ns, Cloud.from_message(message) if topic == "/points" else message):
                (out.write_cloud if isinstance(record[2], Cloud) else out.write_transforms)(*record)
    return path


def test_the_real_cases_meet_the_accuracy_targets(data, tmp_path):
    scores = []
    for name in CASES:
        predict(data / "cases" / name / "bag", tmp_path / name, Settings())
        command = [sys.executable, data.parent / "tools/score_bag.py", data / "cases" / name, tmp_path / name, "--json"]
        scores.append(json.loads(subprocess.check_output(command)))
    assert np.mean([score["moving_error"] for score in scores]) <= 0.17
    assert max(score["moving_error"] for score in scores) <= 0.25
    assert np.mean([score["static_cm"] for score in scores]) <= 0.4
    assert np.mean([score["false_moving"] for score in scores]) <= 0.01
    assert min(score["estimated"] for score in scores) >= 0.99


@pytest.mark.parametrize(("name", "file"), [("ros1.bag", ""), ("mcap", ""), ("mcap", "*.mcap"), ("sqlite3", "*.db3")])
def test_every_container_gives_the_same(bag, expected, tmp_path, name, file):
    storage = [] if name.endswith(".bag") else ["--dst-storage", name]
    subprocess.run(
        [sys.executable, "-m", convert.__name__, "--src", bag, "--dst", tmp_path / name, *storage], check=True
    )
    predict(next((tmp_path / name).glob(file)) if file else tmp_path / name, tmp_path / "out", Settings())
    np.testing.assert_array_equal(all_velocities(tmp_path / "out"), expected)
    assert len(clouds_in(tmp_path / "out", "/tf")) == 5


def test_the_output_suits_humble_and_latches_the_mount(bag, expected):
    metadata = yaml.safe_load((bag.with_name("flow") / "metadata.yaml").read_text())["rosbag2_bagfile_information"]
    topics = {item["topic_metadata"]["name"]: item["topic_metadata"] for item in metadata["topics_with_message_count"]}
    assert (metadata["version"], metadata["storage_identifier"]) == (8, "sqlite3")
    assert set(topics) == {"/flow/points", "/flow/objects", "/flow/odometry", "/tf", "/tf_static"}
    assert yaml.safe_load(topics["/tf_static"]["offered_qos_profiles"])[0]["durability"] == 1


def test_transforms_recorded_after_their_clouds_are_waited_for(bag, expected, tmp_path):
    delays_ns = {"/points": 0, "/tf": 250_000_000, "/tf_static": 9 * 10**9}
    late = rewrite(bag, tmp_path / "late", lambda topic, time_ns, m: [(topic, time_ns + delays_ns[topic], m)])
    predict(late, tmp_path / "out", Settings())
    np.testing.assert_array_equal(all_velocities(tmp_path / "out"), expected)


def test_a_cloud_before_the_odometry_is_kept_but_not_estimated(bag, tmp_path):
    start_ns = read_bag(bag)[0][1]
    source = rewrite(bag, tmp_path / "in", lambda *record: [] if record[:2] == ("/tf", start_ns) else [record])
    (warning,) = predict(source, tmp_path / "out", Settings()).warnings()
    assert warning.startswith("1 of 5 clouds")
    assert [points_of(cloud)["flow_state"].max() for cloud in clouds_in(tmp_path / "out")] == [0, 1, 3, 3, 3]


def test_a_namespaced_robots_own_transforms_are_used(bag, expected, tmp_path):
    def two_robots(topic, time_ns, message):
        other = tf_message("odom", "base_link", time_ns)
        return [(f"/r1{topic}", time_ns, message), ("/r/tf", time_ns + 1, other)]

    predict(rewrite(bag, tmp_path / "in", two_robots), tmp_path / "out", Settings())
    np.testing.assert_array_equal(all_velocities(tmp_path / "out"), expected)


def test_a_gap_and_a_misspelt_base_frame_are_warned_of(bag, tmp_path):
    def lose_one(topic, time_ns, message):
        return [] if (topic, time_ns % 10**9) == ("/points", 2 * 10**8) else [(topic, time_ns, message)]

    source = rewrite(bag, tmp_path / "in", lose_one)
    gap, base, lost = predict(source, tmp_path / "out", Settings(max_gap_s=0.15, base_frame="base_lnk")).warnings()
    assert gap.startswith("1 of 4 clouds are not estimated, because 0.200 s passed")
    assert "lost 1 of its clouds" in lost
    assert "'base_lnk'" in base


def test_an_mcap_without_chunks_is_streamed(data, tmp_path):
    with (data / "drivers/ouster.mcap").open("rb") as file:
        messages = make_reader(file).iter_messages()
        schema, _, message = next(each for each in messages if each[0].name.endswith("PointCloud2"))
    with (tmp_path / "plain.mcap").open("wb") as file:
        writer = Writer(file, use_chunking=False)
        writer.start("ros1")
        number = writer.register_channel("/points", "ros1", writer.register_schema(schema.name, "ros1msg", schema.data))
        for time_ns in range(30):
            writer.add_message(number, time_ns, message.data, time_ns)
        writer.finish()
    tracemalloc.start()
    with open_bag(tmp_path / "plain.mcap") as opened:
        assert sum(1 for _ in opened.read(["/points"])) == 30
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 15 * len(message.data)


def test_empty_and_all_nan_clouds_are_not_errors(bag, tmp_path):
    def blank(topic, time_ns, message):
        if topic == "/points" and time_ns % 10**9 == 10**8:
            message = replace(message, width=0, row_step=0, data=message.data[:0])
        elif topic == "/points" and time_ns % 10**9 == 2 * 10**8:
            message = replace(message, data=np.full_like(message.data, 255))
        return [(topic, time_ns, message)]

    predict(rewrite(bag, tmp_path / "in", blank), tmp_path / "out", Settings())
    assert [points_of(cloud)["flow_state"].max(initial=0) for cloud in clouds_in(tmp_path / "out")] == [1, 0, 0, 3, 3]


def test_a_late_model_writes_each_cloud_once_under_its_own_header_and_time(bag, drifting, tmp_path):
    lost_ns = [time_ns for topic, time_ns, *_ in read_bag(bag) if topic == "/points"][2]

    def misplace(topic, time_ns, message):
        is_lost = (topic, time_ns) == ("/points", lost_ns)
        return [(topic, time_ns, replace(message, frame_id="unknown") if is_lost else message)]

    source = rewrite(bag, tmp_path / "in", misplace)
    predict(source, tmp_path / "out", Settings(model=str(drifting)))
    inputs, outputs = (
        [
            (time_ns, str(m.header), points_of(m)["x"].tobytes())
            for name, time_ns, _, m in read_bag(path)
            if name == topic
        ]
        for path, topic in ((source, "/points"), (tmp_path / "out", "/flow/points"))
    )
    assert outputs == inputs
    speeds = [np.nan_to_num(points_of(cloud)["flow_speed"]).max() for cloud in clouds_in(tmp_path / "out")]
    np.testing.assert_allclose(speeds, [3, 1.5, 0, 3, 0], atol=1e-3)


def test_a_late_model_estimates_one_copy_of_a_repeated_cloud(bag, drifting, tmp_path):
    source = rewrite(bag, tmp_path / "in", lambda *record: [record] * (1 + (record[0] == "/points")))
    predict(source, tmp_path / "out", Settings(model=str(drifting)))
    speeds = [np.nan_to_num(points_of(cloud)["flow_speed"]).max() for cloud in clouds_in(tmp_path / "out")]
    np.testing.assert_allclose(speeds, [0, 3] * 4 + [0, 0], atol=1e-3)


def test_only_a_semantic_head_adds_flow_class(bag, expected, tmp_path):
    network = DeltaFlow(DeltaFlowConfig(widths=(16,) * 10, blocks=(1,) * 8, semantic_head=True))
    network.classifier.out.bias.data[PointClass.VRU] = 1e4
    (tmp_path / "model.safetensors").write_bytes(serialise(network, {}))
    predict(bag, tmp_path / "out", Settings(model=str(tmp_path / "model.safetensors")))
    clouds = [points_of(cloud) for cloud in clouds_in(tmp_path / "out")]
    for points in clouds:
        np.testing.assert_array_equal(points["flow_class"], (points["flow_state"] > State.GROUND) * PointClass.VRU)
    assert (clouds[0]["flow_class"].any(), clouds[0].dtype["flow_class"]) == (True, np.uint8)
    assert "flow_class" not in points_of(clouds_in(bag.with_name("flow"))[0]).dtype.names


def test_only_a_model_with_a_confidence_adds_the_field(bag, expected, drifting, tmp_path):
    points = points_of(clouds_in(bag.with_name("flow"))[-1])
    confidence, state = points["flow_confidence"], points["flow_state"]
    assert confidence.dtype == np.float32
    np.testing.assert_array_equal(confidence[state <= State.GROUND], state[state <= State.GROUND])
    assert 0 <= confidence.min() <= np.median(confidence[state == State.MOVING]) < confidence.max() <= 1
    predict(bag, tmp_path / "out", Settings(model=str(drifting)))
    assert "flow_confidence" not in points_of(clouds_in(tmp_path / "out")[0]).dtype.names


def one_stamp(topic, time_ns, message):
    return [(topic, time_ns, replace(message, stamp_ns=time_ns // 10**9 * 10**9) if topic == "/points" else message)]


def two_sensors(topic, time_ns, message):
    is_other = topic == "/points" and time_ns // 10**8 % 2
    return [(topic, time_ns, replace(message, frame_id="base_link") if is_other else message)]


def without_z(topic, time_ns, message):
    return [(topic, time_ns, replace(message, fields=message.fields[:2]) if topic == "/points" else message)]


def test_a_malformed_cloud_is_counted_and_skipped(bag, expected, tmp_path):
    def spoil_one(*record):
        return without_z(*record) if record[1] % 10**9 == 3 * 10**8 else [record]

    (warning,) = predict(rewrite(bag, tmp_path / "in", spoil_one), tmp_path / "out", Settings()).warnings()
    assert re.match(r"1 of 5 clouds are skipped, the first because on /points at \d+\.300 s .* no field z", warning)
    clouds = clouds_in(tmp_path / "out")
    assert [cloud.header.stamp.nanosec // 10**8 for cloud in clouds] == [0, 1, 2, 4]
    before = np.vstack([velocities_of(cloud) for cloud in clouds[:3]])
    np.testing.assert_array_equal(before, expected[: len(before)])
    assert (points_of(clouds[3])["flow_state"] == State.MOVING).any()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda *record: [record] * (record[0] != "/points"), "no PointCloud2"),
        (lambda *record: [record] + [("/rear", *record[1:])] * (record[0] == "/points"), "/points, /rear with --topic"),
        (lambda *record: [record] * (record[0] == "/points"), "no /tf.*--ego-motion none"),
        (lambda *record: [record] * (record[0] != "/tf"), "does not join 'lidar' to 'odom'"),
        (without_z, "no cloud can be read.*no field z"),
        (one_stamp, "no cloud can be compared.*stamp stays"),
        (two_sensors, "no cloud can be compared.*frame id changed"),
    ],
)
def test_a_bad_bag_names_its_cause_and_keeps_the_old_output(bag, tmp_path, change, cause):
    source, old = rewrite(bag, tmp_path / "in", change), tmp_path / "out" / "metadata.yaml"
    old.parent.mkdir()
    old.write_text("old")
    with pytest.raises(UniflowError, match=cause):
        predict(source, old.parent, Settings(ego_motion="tf"), force=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "out"]
    assert old.read_text() == "old"


@pytest.mark.parametrize("name", ["cases/kitti-16-beams/bag", "drivers/luminar.bag", "drivers/ouster.mcap"])
def test_a_cut_off_recording_is_estimated_as_far_as_it_is_whole(data, tmp_path, name):
    source = tmp_path / (data / name).name
    (shutil.copytree if (data / name).is_dir() else shutil.copyfile)(data / name, source)
    file = max(source.iterdir(), key=lambda path: path.stat().st_size) if source.is_dir() else source
    file.chmod(0o644)
    file.write_bytes(file.read_bytes()[: file.stat().st_size * 9 // 10])
    report = predict(source, tmp_path / "out", Settings(ego_motion="none"))
    assert re.search(r"cut off or damaged \d+\.\d\d s into the recording", report.warnings()[0])
    with open_bag(data / name) as whole:
        clouds = [record.message for record in whole.read([whole.cloud_topic(None)])]
    found = clouds_in(tmp_path / "out")
    assert len(found) >= len(clouds) * 9 // 10 - 1
    for cloud, original in zip(found, clouds, strict=False):
        np.testing.assert_array_equal(points_of(cloud)["x"], points_of(original)["x"])


def test_force_replaces_only_a_bag_and_never_the_input(bag, tmp_path):
    (tmp_path / "thesis.tex").touch()
    for output, force, cause in [
        (tmp_path, False, "exists"),
        (tmp_path, True, "holds thesis.tex"),
        (bag, True, "replace an input"),
        (tmp_path / "run#2", False, "choose another output"),
    ]:
        with pytest.raises(UniflowError, match=cause):
            predict(bag, output, Settings(), force=force)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


def test_an_existing_folder_is_filled_in_place(bag, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for force in (False, True):
        predict(bag, Path(), Settings(), force=force)
        assert sorted(path.suffix for path in Path().iterdir()) == [".db3", ".yaml"]


def test_a_path_that_sqlite_would_misread_is_read(bag, expected, tmp_path):
    predict(shutil.copytree(bag, tmp_path / "run#2?%41"), tmp_path / "out", Settings())
    np.testing.assert_array_equal(all_velocities(tmp_path / "out"), expected)
