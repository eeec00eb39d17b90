"""The node over real DDS, with what robots in the field do to it."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from helpers import clouds_in, points_of, town_drive, velocities_of
from robots import drive_shots, estimate, records, ticked, two_sensors
from uniflow_core import State

RELIABLE = ("-p", "input_reliability:=reliable")
PATIENT = (*RELIABLE, "-p", "tf_timeout_s:=10")
OK, WARN, ERROR = b"\x00", b"\x01", b"\x02"


@pytest.fixture(scope="module")
def shots():
    return drive_shots(town_drive(16))[0]


def assert_same(live, bag, topic="/flow/points"):
    for mine, theirs in zip(live, clouds_in(bag, topic), strict=True):
        np.testing.assert_allclose(velocities_of(mine), velocities_of(theirs), atol=0.01, rtol=0)


def test_late_tf_is_waited_for_and_tf_that_stops_shows_both_clocks(start, shots, tmp_path):
    session, (mount, *rest) = start(*RELIABLE, "-p", "tf_timeout_s:=4"), records(shots[:3])
    session.send("/tf_static", mount[2])
    for count, ((_, _, pose), (_, _, cloud)) in enumerate(zip(rest[::2], rest[1::2], strict=True), 1):
        session.send("/points", cloud)
        session.wait(lambda count=count: session.diagnostics()["received"] == str(count))
        assert len(session.received["/flow/points"]) == count - 1
        session.send("/tf", pose)
        session.wait_for("/flow/points", count)
    assert_same(session.received["/flow/points"], estimate(tmp_path, records(shots[:3]))[1])

    session.play(records(shots[3:6], False, False))
    status = session.says("stamped 1700000000.")
    assert (status.level, session.diagnostics()["ego_motion"]) == (WARN, "icp")
    assert "covers 1700000000.000 to 1700000000.200 s" in status.message
    assert points_of(session.received["/flow/points"][-1])["flow_state"].max() == State.MOVING


def test_without_any_tf_it_says_so_and_gives_what_predict_gives(start, tmp_path):
    drive = town_drive(6)
    drive.compensated, upside_down = False, np.diag([1.0, -1, -1, 1])
    items = list(records([shot.remounted(upside_down) for shot in drive_shots(drive)[0]], False, False))
    session = start(*RELIABLE)
    session.play(items)
    assert_same(session.received["/flow/points"], estimate(tmp_path, items)[1])
    session.wait(lambda: session.diagnostics()["published"] == "5")
    assert (session.status().level, session.diagnostics()["ego_motion"]) == (OK, "icp")
    for line in ("ego motion: icp, because TF does not join", "up: (0, 0, -1)", "deskewed by its field time_stamp"):
        assert session.log.read_text().count(line) == 1


def test_a_bag_that_loops_on_simulated_time_repeats_its_results(start, shots):
    session = start(*PATIENT, "-p", "use_sim_time:=true")  # No /clock ever comes, so ROS time stands still.
    session.play([*records(shots), *records(shots[:1], mounts=False)])
    assert session.says("the stamp went back by 1.400 s").level == WARN  # At once: the status keeps it for only 5 s.
    session.play(records(shots[1:4], mounts=False))
    results = [velocities_of(cloud) for cloud in session.received["/flow/points"]]
    np.testing.assert_array_equal(np.vstack(results[len(shots) :]), np.vstack(results[:4]))


def test_sectors_that_shift_give_what_predict_gives(start, shots, tmp_path):
    sweeps = [SimpleNamespace(xyz=s.xyz, stamp=s.stamp_ns, pose=s.odom_from_base, labels=None) for s in shots[:6]]
    items = list(records([shot for shot, _ in ticked(sweeps, shots[0].base_from_lidar, [0.04] * 15, False)]))
    session = start(*PATIENT, "-p", "max_gap_s:=5")
    offline = estimate(tmp_path, items, max_gap_s=5)[1]
    # Turns end halfway through clouds 3, 8 and 13, which go out with the next turn, and with clouds 5, 10 and 15.
    # Each turn is waited for, since the node skips one that is still queued when the next is complete.
    due_after_each_cloud = iter([1, 1, 2, 2, 5, 5, 5, 7, 7, 10, 10, 10, 12, 12, 15])
    for topic, _, message in items:
        session.send(topic, message)
        if topic == "/points":
            session.wait_for("/flow/points", next(due_after_each_cloud))
    assert_same(session.received["/flow/points"], offline)
    assert points_of(session.received["/flow/points"][-2])["flow_state"].max() >= State.STATIC
    assert "shift from turn to turn" in session.log.read_text()
    assert session.diagnostics()["lost"] == "0"


def small(shots):
    """Clouds that fit one datagram, which best effort does not lose."""
    return [shot._replace(xyz=shot.xyz[::16]) for shot in shots]


def test_a_best_effort_publisher_is_heard_and_its_losses_are_counted(start, shots):
    from rclpy.qos import qos_profile_sensor_data

    session = start("-p", "tf_timeout_s:=10", quality=qos_profile_sensor_data)
    session.play(records(small(shots[:5] + shots[7:9] + shots[10:12])))
    session.wait(lambda: session.diagnostics()["published"] == "9")
    assert session.diagnostics()["lost"] == "3"
    assert "set input_reliability to reliable" in session.says("lost before they arrive").message


def test_silence_is_explained(start):
    from rclpy.qos import qos_profile_sensor_data
    from sensor_msgs.msg import LaserScan, PointCloud2

    session = start(*RELIABLE, "-p", "cloud_topics:=[a,b,c]", inputs=())
    session.peer.create_publisher(PointCloud2, "/a", qos_profile_sensor_data)
    session.peer.create_publisher(LaserScan, "/b", 1)
    session.peer.create_publisher(PointCloud2, "/ouster/points", 1)
    status = session.says("on /a, whose publishers offer sensor_msgs/msg/PointCloud2 (best_effort, volatile)")
    assert status.level == ERROR
    assert "set input_reliability to best_effort (other cloud topics: /ouster/points)" in status.message
    session.wait(lambda: "LaserScan (reliable, volatile): have the driver send PointCloud2" in session.log.read_text())
    assert "nothing publishes /c" in session.log.read_text()


def test_two_lidars_in_a_namespace_and_one_falls_silent(start, tmp_path):
    from live import OUTPUTS

    shots, _ = two_sensors(town_drive(16, rate_hz=20), 0)
    topics, cloud = ["/left/points", "/right/points"], OUTPUTS["/flow/points"]
    outputs = {f"/r1/flow{name}": cloud for name in (*topics, "/moving")} | {"/diagnostics": OUTPUTS["/diagnostics"]}
    # The wait outlasts the 3 s after which Fast DDS sends a lost fragment again.
    arguments = ("-p", "cloud_topics:=[left/points,right/points]", "-p", "sync_timeout_s:=7", "-r", "__ns:=/r1")
    remaps = ("-r", "left/points:=/left/points", "-r", "right/points:=/right/points")
    session = start(*PATIENT, *arguments, *remaps, inputs=topics, outputs=outputs)
    items = sorted(records(shots[:8]), key=lambda item: item[0] != "/tf_static")
    for topic, _, message in items:
        session.send(topic, message)
        if topic == topics[1]:
            session.wait_for("/r1/flow/moving", len(session.received["/r1/flow/moving"]) + 1)
    offline = estimate(tmp_path, items, topics)[1]
    expected = []
    for topic, shot in zip(topics, shots[6:8], strict=True):
        session.wait_for(f"/r1/flow{topic}", 4)
        assert_same(session.received[f"/r1/flow{topic}"], offline, f"/flow{topic}")
        own = session.received[f"/r1/flow{topic}"][-1]
        moving, (turn, shift) = points_of(own)["flow_state"] == State.MOVING, np.hsplit(shot.base_from_lidar[:3], [3])
        expected.append(np.hstack([shot.xyz[moving] @ turn.T + shift.T, velocities_of(own)[moving] @ turn.T]))
    merged = session.received["/r1/flow/moving"][-1]
    assert (merged.header.frame_id, min(map(len, expected)) > 50) == ("base_link", True)
    found = np.column_stack([*(points_of(merged)[axis] for axis in "xyz"), velocities_of(merged)])
    np.testing.assert_allclose(found, np.vstack(expected), atol=1e-3)

    session.play(records(shots[8::2], mounts=False), "/r1/flow/left/points")
    assert points_of(session.received["/r1/flow/left/points"][-1])["flow_state"].max() == State.MOVING
    status = session.says("/right/points")
    is_lasting = status.message.startswith("no clouds arrive")  # On a slow machine, it has been silent for that long.
    assert (status.level, status.name) == (ERROR if is_lasting else WARN, "/r1/flow_node")
    assert "/right/points is silent" in session.log.read_text()


def test_malformed_messages_between_good_ones_change_nothing(start, shots, tmp_path):
    from uniflow_train.recordings.messages import transform_message

    session = start(*PATIENT)
    damages = [{"fields": ()}, {"point_step": 2}, {"height": 9}, {"width": 2**32 - 1}]
    for topic, time_ns, message in records(shots[:4]):
        session.play([(topic, time_ns, message)])
        if topic == "/points":
            session.send(topic, replace(message, **damages.pop()))
            session.send("/tf", transform_message("odom", "odom", time_ns, np.eye(4)))
    assert_same(session.received["/flow/points"], estimate(tmp_path, records(shots[:4]))[1])
    session.wait(
        lambda: [session.diagnostics()[key] for key in ("dropped_bad_message", "invalid_transforms")] == ["4"] * 2
    )
    assert "has no field x" in session.status().message
    assert "is invalid" in session.log.read_text()
    assert session.interrupt() == 0


def test_thresholds_change_while_it_runs_and_bad_values_are_refused(start, shots):
    from rcl_interfaces.srv import DescribeParameters

    from uniflow_ros.settings import NodeSettings

    session = start(*PATIENT)

    session.play(records(shots[:2]))
    assert session.change("moving_speed_m_s", 3).successful
    assert session.change("body_box_m", [-9.0, 9.0, -9.0, 9.0, -9.0, 9.0]).successful
    for name, value, reason in [
        ("moving_speed_m_s", 0.0, "greater than 0"),
        ("moving_speed_m_s", "fast", "valid number"),
        ("tf_timeout_s", 11.0, "out of range"),
        ("body_box_m", [1.0] * 6, "each minimum below its maximum"),
        ("model", "other", "read-only"),
    ]:
        result = session.change(name, value)
        assert not result.successful
        assert reason in result.reason
    session.play(records(shots[2:3], mounts=False))
    points = points_of(session.received["/flow/points"][-1])
    assert ((points["flow_speed"] > 0.5) & (points["flow_speed"] < 3)).any()
    np.testing.assert_array_equal(points["flow_state"] == State.MOVING, points["flow_speed"] >= 3)
    assert not points["flow_state"][np.hypot(points["x"], points["y"]) < 6].any()

    names = list(NodeSettings.model_fields)
    for each in session.call(DescribeParameters, "/flow_node/describe_parameters", names=names).descriptors:
        assert each.description
        assert bool(each.floating_point_range) == isinstance(NodeSettings.model_fields[each.name].default, float)
