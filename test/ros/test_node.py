"""The colcon-built node, as a process, over real DDS."""

import re
import signal
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import yaml

from helpers import ROOT, clouds_in, points_of, read_bag, town_drive, velocities_of
from uniflow_core import State
from uniflow_core.common.devices import has_gpu
from uniflow_core.common.settings import Settings
from uniflow_train.cli.demo import record_drive
from uniflow_train.results.predict import predict

RELIABLE = ("-p", "input_reliability:=reliable", "-p", "tf_timeout_s:=10")


def play(session, records):
    """Publish a bag's messages, waiting for each cloud's result so that a slow machine skips none."""
    for topic, _, raw, _ in records:
        session.publish(topic, raw)
        if topic == "/points":
            session.wait_for("/flow/points", len(session.received["/flow/points"]) + 1)


@pytest.fixture(scope="module")
def drive(tmp_path_factory):
    path = tmp_path_factory.mktemp("drive") / "bag"
    record_drive(town_drive(), path)
    return read_bag(path)


def test_a_real_case_gives_what_predict_gives(data, install, start, tmp_path):
    bag, config = data / "cases/kitti/bag", install / "uniflow_ros/share/uniflow_ros/config"
    predict(bag, tmp_path / "offline", Settings())
    session = start("--params-file", config / "flow.yaml", *RELIABLE)
    play(session, read_bag(bag))

    inputs, expected = clouds_in(bag, "/points"), clouds_in(tmp_path / "offline")
    for source, offline, live in zip(inputs, expected, session.received["/flow/points"], strict=True):
        assert (live.header.stamp.nanosec, live.header.frame_id) == (source.header.stamp.nanosec, "lidar")
        np.testing.assert_array_equal(points_of(live)["intensity"], points_of(source)["intensity"])
        np.testing.assert_allclose(velocities_of(live), velocities_of(offline), atol=0.01, rtol=0)
    assert (points_of(live)["flow_state"] == State.MOVING).sum() > 500
    session.wait(lambda: session.diagnostics()["published"] == "12")
    assert str(install) in session.diagnostics()["model"]
    assert has_gpu() or "libtorch" not in Path(f"/proc/{session.process.pid}/maps").read_text()
    assert session.interrupt() == 0
    assert "Traceback" not in session.log.read_text()


@pytest.mark.parametrize("source", ["av2", "truckscenes"])
def test_an_exported_dataset_gives_what_predict_gives(exported, source, start, tmp_path):
    _, bag = exported(source)
    predict(bag, tmp_path / "offline", Settings())
    session = start(*RELIABLE)
    play(session, [record for record in read_bag(bag) if record[0] != "/truth/points"])
    for offline, live in zip(clouds_in(tmp_path / "offline"), session.received["/flow/points"], strict=True):
        np.testing.assert_array_equal(points_of(live)["ring"], points_of(offline)["ring"])
        np.testing.assert_allclose(velocities_of(live), velocities_of(offline), atol=0.01, rtol=0)
    assert (points_of(live)["flow_state"] == State.MOVING).sum() > 100


def test_a_deltaflow_checkpoint_annotates_each_sweep_when_the_next_has_come(start, drive, drifting):
    session = start(*RELIABLE, "-p", f"model:={drifting}")
    inputs = []
    for topic, _, raw, message in drive:
        session.publish(topic, raw)
        if topic == "/points":
            inputs.append(message)
            session.wait(lambda: session.diagnostics()["received"] == str(len(inputs)))
            session.wait_for("/flow/points", len(inputs) - 1)

    source = town_drive()
    poses = [sweep.world_from_frame for sweep in source]
    outputs = session.received["/flow/points"]
    assert len(outputs) == len(inputs) - 1
    for cloud, live, pose, following in zip(inputs, outputs, poses, poses[1:], strict=False):
        assert (live.header.stamp.sec, live.header.stamp.nanosec) == (
            cloud.header.stamp.sec,
            cloud.header.stamp.nanosec,
        )
        np.testing.assert_array_equal(points_of(live)["x"], points_of(cloud)["x"])
        velocities = velocities_of(live)[points_of(live)["flow_state"] > State.GROUND]
        expected = 3 * following[:3, 0] @ (pose @ source.rig[0].base_from_lidar)[:3, :3]
        assert len(velocities) > 1000
        np.testing.assert_allclose(velocities - expected, 0, atol=1e-3)
    assert session.interrupt() == 0


def test_the_outputs_agree_with_each_other_and_with_the_rviz_file(start, drive):
    session = start(*RELIABLE)
    play(session, drive)
    for topic in ("/flow/moving", "/flow/static", "/flow/markers"):
        session.wait_for(topic, 5)
    whole, moving, still = (points_of(session.received[f"/flow/{name}"][-1]) for name in ("points", "moving", "static"))
    np.testing.assert_array_equal(moving["x"], whole["x"][whole["flow_state"] == State.MOVING])
    np.testing.assert_array_equal(still["x"], whole["x"][np.isin(whole["flow_state"], (State.GROUND, State.STATIC))])
    clear, arrow, *_ = session.received["/flow/markers"][-1].markers
    tail, head = (np.array([point.x, point.y]) for point in arrow.points)
    nearest = moving[np.hypot(moving["x"] - tail[0], moving["y"] - tail[1]).argmin()]
    arrows, labels = (
        [each for each in session.received["/flow/markers"][-1].markers if each.ns == name]
        for name in ("velocity", "speed")
    )
    assert len(arrows) == len(labels)
    assert float(labels[0].text.removesuffix("m/s")) == pytest.approx(np.linalg.norm(head - tail), abs=0.1)
    assert (clear.action, arrow.type) == (clear.DELETEALL, arrow.ARROW)
    np.testing.assert_allclose(head - tail, [nearest["flow_vx"], nearest["flow_vy"]], atol=0.5)

    view = yaml.safe_load((ROOT / "config/flow.rviz").read_text())["Visualization Manager"]
    assert view["Global Options"]["Fixed Frame"] == Settings().odom_frame
    assert len(view["Displays"]) == 5
    for display in view["Displays"]:
        topic = display["Topic"]
        (publisher,) = session.peer.get_publishers_info_by_topic(topic["Value"])
        assert publisher.topic_type.split("/")[-1] == display["Class"].split("/")[-1].replace("Map", "OccupancyGrid")
        assert publisher.qos_profile.reliability.name == topic["Reliability Policy"].upper()
        assert publisher.qos_profile.durability.name == topic["Durability Policy"].upper().replace(" ", "_")
        if "Color Transformer" in display:
            channel = "rgb" if display["Color Transformer"] == "RGB8" else display["Channel Name"]
            cloud = session.received[topic["Value"]][-1]
            assert {points_of(cloud).dtype[name] for name in ("x", "y", "z", channel)} == {np.dtype("f4")}
            assert len(cloud.data) == cloud.width * cloud.height * cloud.point_step


def test_the_example_subscriber_reads_the_flow(start, drive, tmp_path):
    from live import PATIENCE_S

    session, log = start(*RELIABLE), tmp_path / "example.log"
    with log.open("w") as file:
        example = subprocess.Popen([sys.executable, ROOT / "examples/flow_subscriber.py"], stdout=file)

    def has_printed(text):
        assert example.poll() is None
        return text in log.read_text()

    try:
        deadline = time.monotonic() + PATIENCE_S
        while not (has_printed("moving points") and has_printed("object")):  # Until it is discovered, it misses all.
            assert time.monotonic() < deadline
            play(session, drive)
        play(session, drive)
        points = points_of(session.received["/flow/points"][-1])
        moving = points[points["flow_state"] == State.MOVING]
        range_m = np.linalg.norm([moving[axis] for axis in "xyz"], axis=0)
        nearest = f"{range_m.min():.1f} m and {moving['flow_speed'][range_m.argmin()]:.1f} m/s"
        session.wait(lambda: has_printed(f"{len(moving)} moving points, the nearest at {nearest}"))
        session.wait_for("/flow/objects", len(session.received["/flow/points"]))
        objects = points_of(session.received["/flow/objects"][-1])
        range_m = np.linalg.norm([objects[axis] for axis in "xyz"], axis=0)
        session.wait(lambda: has_printed(f"{objects['id'][range_m.argmin()]} is the nearest, at {range_m.min():.1f} m"))
        example.send_signal(signal.SIGINT)
        assert example.wait(PATIENCE_S) == 0
    finally:
        example.kill()
        example.wait()


def test_it_explains_and_survives_bad_input(start, drive):
    from rclpy.serialization import deserialize_message
    from sensor_msgs.msg import PointCloud2

    session = start(
        "-p", "input_reliability:=Reliable", "-p", "tf_timeout_s:=2", "-p", "odom_fram:=x", "-p", "ego_motion:=tf"
    )
    first = next(raw for topic, _, raw, _ in drive if topic == "/points")
    flat, huge, empty = (deserialize_message(bytes(first), PointCloud2) for _ in range(3))
    flat.fields, huge.width, empty.width, empty.data = flat.fields[:2], 6_000_000, 0, b""
    for message in (flat, flat, huge):
        session.publishers["/points"].publish(message)
    session.publish("/points", first)  # There is no TF yet.
    session.wait(lambda: session.diagnostics()["dropped_no_transform"] == "1")
    assert session.diagnostics()["dropped_bad_message"] == "3"
    assert session.received["/diagnostics"][-1].status[0].level == b"\x02"

    session.publishers["/points"].publish(empty)  # Its transform comes after it.
    for topic, _, raw, _ in drive:
        if topic != "/points":
            session.publish(topic, raw)
    session.wait_for("/flow/points", 1)
    assert session.received["/flow/points"][0].width == 0
    play(session, drive + drive)  # A bag that loops.
    results = [velocities_of(cloud) for cloud in session.received["/flow/points"][1:]]
    np.testing.assert_array_equal(np.vstack(results[:5]), np.vstack(results[5:]))

    session.wait(lambda: "no clouds arrive on /points" in session.log.read_text())
    log = session.log.read_text()
    assert log.count("no field z") == 1
    assert "TF does not join 'lidar' to 'odom'" in log
    assert "the stamp went back" in log
    assert "did you mean odom_frame" in log
    assert session.interrupt() == 0


def test_a_burst_is_skipped_and_counted(start, drive, drifting):
    session = start(*RELIABLE, "-p", "ego_motion:=none", "-p", f"model:={drifting}", "-p", "backend:=torch")
    first, *burst = (raw for topic, _, raw, _ in drive if topic == "/points")
    session.publish("/points", first)
    session.wait(lambda: session.diagnostics()["received"] == "1")
    for raw in burst:  # This model, on this back end, needs far longer for one of them than all need to arrive.
        session.publish("/points", raw)
    session.wait(lambda: any(m.header.stamp.nanosec == 300_000_000 for m in session.received["/flow/points"]))
    session.wait(lambda: session.diagnostics()["published"] == str(len(session.received["/flow/points"])))
    published, skipped = (int(session.diagnostics()[name]) for name in ("published", "dropped_skipped"))
    assert skipped > 0
    assert published + skipped == len(burst)  # The newest waits for its successor.


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGHUP])
def test_an_interrupt_while_it_starts_ends_it_before_it_is_ready(install, tmp_path, ending):
    from live import PATIENCE_S, start_node

    log = tmp_path / "log"
    process = start_node(install, log)
    while "loading the model" not in log.read_text() and process.poll() is None:
        time.sleep(0.005)
    segments = re.findall(r"(?m)/dev/shm/fast(?:rtps|dds)_[0-9a-f]{16}$", Path(f"/proc/{process.pid}/maps").read_text())
    process.send_signal(ending)
    assert process.wait(PATIENCE_S) == 0
    assert "ready" not in log.read_text()
    assert not all(Path(name).exists() for name in segments)  # It may have opened other processes' too.


def test_a_parameter_file_that_ros_refuses_is_named_in_one_line(install, tmp_path):
    from live import PATIENCE_S, start_node

    (tmp_path / "flow.yaml").write_text("/**:\n  ros__parameters:\n\tego_motion: none\n")
    assert start_node(install, tmp_path / "log", "--params-file", tmp_path / "flow.yaml").wait(PATIENCE_S) == 1
    log = (tmp_path / "log").read_text()
    assert re.fullmatch(r"flow_node: .*flow\.yaml cannot be read .*line 2.*spaces", log.splitlines()[-1])
    assert "Traceback" not in log


def test_a_log_that_cannot_be_written_is_named_in_one_line(install, tmp_path, monkeypatch):
    from live import PATIENCE_S, start_node

    (tmp_path / "file").touch()
    monkeypatch.setenv("ROS_LOG_DIR", str(tmp_path / "file/logs"))
    assert start_node(install, tmp_path / "log").wait(PATIENCE_S) == 1
    assert "set ROS_LOG_DIR" in (tmp_path / "log").read_text().splitlines()[-1]


def test_three_processes_with_the_profile_fit_into_dockers_shared_memory():
    segment_size = int(ElementTree.parse(ROOT / "config/fastdds.xml").findtext(".//{*}segment_size"))
    assert 2 * 6_300_000 < segment_size < 64 * 2**20 / 3 / 1.15  # Two of the largest sweeps; Fast DDS adds its own.


@pytest.mark.parametrize(
    ("argument", "cause"),
    [
        ("model:=/no/such.safetensors", "no weights file"),
        ("ego_motion:=wheels", "ego_motion"),
        ("use_sim_time:=1", "give true or false"),
        ("cloud_topics:=[a,/a]", "each LiDAR's topic once"),
        ("cloud_topics:=[a-b]", "ROS topic names"),
        ("qos_overrides./flow/points.publisher.reliability:=fast", "`fast`): in its qos_overrides, give reliable or"),
        ("tf_timeout_s:=11.0", "less than or equal to 10"),
    ],
)
def test_a_bad_parameter_ends_it_with_one_line(install, tmp_path, argument, cause):
    from live import PATIENCE_S, start_node

    assert start_node(install, tmp_path / "log", "-p", argument).wait(PATIENCE_S) == 1
    log = (tmp_path / "log").read_text()
    assert cause in log.splitlines()[-1]
    assert "Traceback" not in log
