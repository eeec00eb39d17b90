"""Objects, odometry and the self-check, from the node over real DDS."""

import re

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from helpers import clouds_in, points_of, town_drive
from robots import case_shots, drive_shots, estimate, records
from uniflow_core import State
from uniflow_core.common.types import CLASS_NAMES, OBJECT
from uniflow_core.ops.se3 import make_pose
from uniflow_core.tracking.objects import CENTRE, ORIENTATION, SIZE, VELOCITY, vectors

PATIENT = ("-p", "input_reliability:=reliable", "-p", "tf_timeout_s:=10")
AUTOWARE_LABELS = (0, 1, 2, 7, 6)  # By `PointClass`: unknown, car, truck, pedestrian and bicycle.
WARN = b"\x01"
# Upside down and turned, so that a vector in the wrong axes cannot pass.
REMOUNT = make_pose((0.5, 0, 0), Rotation.from_euler("xz", (180, 60), degrees=True).as_quat())


def numbers(*parts):
    """Return the components of some points, vectors and quaternions."""
    return [getattr(part, axis) for part in parts for axis in "xyzw" if hasattr(part, axis)]


def stamped(message):
    return message.header.stamp.sec, message.header.stamp.nanosec, message.header.frame_id


def motion(message):
    pose, twist = message.pose, message.twist
    parts = pose.pose.position, pose.pose.orientation, twist.twist.linear, twist.twist.angular
    return [*numbers(*parts), *pose.covariance, *twist.covariance]


def assert_box(each, pose, size):
    expected = np.concatenate([vectors(each, names) for names in (CENTRE, ORIENTATION, SIZE)])
    np.testing.assert_array_equal(numbers(pose.position, pose.orientation, size), expected)


def assert_tracked(each, tracked):
    kinematics, velocity = tracked.kinematics, vectors(each, VELOCITY)
    pose, twist = kinematics.pose_with_covariance.pose, kinematics.twist_with_covariance
    assert_box(each, pose, tracked.shape.dimensions)
    # As Autoware's prediction does: along the pose's own axes.
    carried = Rotation.from_quat(numbers(pose.orientation)).apply(numbers(twist.twist.linear))
    np.testing.assert_allclose(carried, velocity, atol=1e-5)
    assert numbers(twist.twist.angular) == [0, 0, each["yaw_rate"]]
    assert twist.covariance[0] + twist.covariance[7] == pytest.approx(each["velocity_sigma"] ** 2)
    assert kinematics.is_stationary == (np.linalg.norm(velocity) < 0.5)
    assert (tracked.existence_probability, tracked.object_id.uuid[:4].view("<u4")) == (each["confidence"], each["id"])
    assert [(kind.label, kind.probability) for kind in tracked.classification] == [(AUTOWARE_LABELS[each["class"]], 1)]


def assert_detected(each, detection):
    (result,) = detection.results
    assert_box(each, detection.bbox.center, detection.bbox.size)
    assert (detection.id, result.hypothesis.score) == (str(each["id"]), each["confidence"])
    assert result.hypothesis.class_id == CLASS_NAMES[each["class"]]
    assert result.pose.pose == detection.bbox.center


def assert_drawn(objects, markers):
    drawn = {(marker.ns, marker.id): marker for marker in markers[1:]}
    names = {number: drawn.pop((space, number)).text for space, number in list(drawn) if space == "class"}
    assert names == {each["id"]: CLASS_NAMES[each["class"]] for each in objects if each["class"]}
    assert set(drawn) == {(name, number) for name in ("box", "velocity", "speed", "id") for number in objects["id"]}
    assert all(marker.lifetime.sec for marker in drawn.values())
    for each in objects:
        box, label, (tail, tip) = (
            drawn["box", each["id"]],
            drawn["id", each["id"]],
            drawn["velocity", each["id"]].points,
        )
        assert_box(each, box.pose, box.scale)
        np.testing.assert_allclose(np.subtract(numbers(tip), numbers(tail)), vectors(each, VELOCITY), atol=1e-5)
        assert label.text == f"#{each['id']}"
        assert label.pose.position.z < each["z"] - each["height"] / 2  # Above it, as the sensor is upside down.


def test_a_real_drive_gives_predicts_objects_and_odometry_in_every_form(data, start, tmp_path):
    from autoware_perception_msgs.msg import TrackedObjects
    from vision_msgs.msg import Detection3DArray

    from live import OUTPUTS

    shots = [shot.remounted(REMOUNT) for shot in case_shots("kitti")]
    outputs = OUTPUTS | {"/flow/tracked_objects": TrackedObjects, "/flow/detections": Detection3DArray}
    session, offline = start(*PATIENT, outputs=outputs), estimate(tmp_path, records(shots))[1]
    session.play(records(shots))
    for topic in outputs.keys() - {"/diagnostics"}:
        session.wait_for(topic, len(shots))

    for live, recorded in zip(session.received["/flow/odometry"], clouds_in(offline, "/flow/odometry"), strict=True):
        assert (stamped(live), live.child_frame_id) == (stamped(recorded), "base_link")
        np.testing.assert_allclose(motion(live), motion(recorded), rtol=1e-3, atol=1e-7)
    forms = (session.received[f"/flow/{name}"] for name in ("objects", "tracked_objects", "detections", "markers"))
    for recorded, live, tracked, detected, drawn in zip(clouds_in(offline, "/flow/objects"), *forms, strict=True):
        objects = points_of(live)
        assert {stamped(each) for each in (live, tracked, detected, *drawn.markers)} == {stamped(recorded)}
        for name in OBJECT.names:
            np.testing.assert_allclose(objects[name], points_of(recorded)[name], atol=0.01, rtol=0)
        for each, autoware, detection in zip(objects, tracked.objects, detected.detections, strict=True):
            assert_tracked(each, autoware)
            assert_detected(each, detection)
        assert_drawn(objects, drawn.markers)
    fastest = max(tracked.objects, key=lambda each: each.kinematics.twist_with_covariance.twist.linear.x)
    forward, sideways, _ = numbers(fastest.kinematics.twist_with_covariance.twist.linear)
    assert forward > max(1, 5 * abs(sideways))


@pytest.fixture(scope="module")
def shots():
    return drive_shots(town_drive(11))[0]


def test_it_filters_resets_names_faults_and_splits_every_sector(data, start, shots):
    from std_srvs.srv import Trigger

    session = start(*PATIENT)

    def play(part):
        session.play(records(part), "/flow/static")  # The last to be published.
        for name in ("points", "moving", "objects", "markers"):
            session.wait_for(f"/flow/{name}", len(session.received["/flow/static"]))
        return (points_of(session.received[f"/flow/{name}"][-1]) for name in ("points", "moving", "objects"))

    *_, everything = play(shots[:4])
    bar = float(np.median(everything["confidence"]))
    assert session.change("min_confidence", bar).successful
    points, moving, objects = play(shots[:4])  # The stamps go back, so only the ids differ.
    assert 0 < len(objects) < len(everything)
    np.testing.assert_array_equal(objects["x"], everything["x"][everything["confidence"] >= bar])
    assert {marker.id for marker in session.received["/flow/markers"][-1].markers[1:]} == set(objects["id"])
    is_moving = points["flow_state"] == State.MOVING
    assert 0 < len(moving) < is_moving.sum()
    np.testing.assert_array_equal(moving["x"], points["x"][is_moving & (points["flow_confidence"] >= bar)])

    assert session.change("min_confidence", 0).successful
    assert session.call(Trigger, "/flow_node/reset").success
    points, _, after = play(shots[4:5])
    assert (points["flow_state"].max(), len(after)) == (State.GROUND, 0)
    assert next(reversed(list(play(shots[5:6]))))["id"].min() > objects["id"].max()

    real = case_shots("kitti")[:3]
    play([shot._replace(odom_from_base=np.eye(4)) for shot in real])
    assert session.says("the odometry is frozen").level == WARN
    session.wait(lambda: session.diagnostics()["published"] == "13")
    points, shares = points_of(session.received["/flow/points"][-1]), session.diagnostics()
    for name, state in (("ground", State.GROUND), ("moving", State.MOVING), ("unestimated", State.NOT_ESTIMATED)):
        assert float(shares[f"share_{name}"]) == pytest.approx(np.mean(points["flow_state"] == state), abs=0.02)
    assert 0 < float(shares["share_aligned"]) < 1
    for scale, depth_m, cause in (((1000, 1000, 1000), 0, "cannot be metres"), ((1, 1, 0), 1, "lies in one plane")):
        play([shot._replace(xyz=shot.xyz * np.float32(scale) - np.float32((0, 0, depth_m))) for shot in shots[:2]])
        assert session.says(cause).level == WARN

    halves = [
        shot._replace(xyz=shot.xyz[(shot.xyz[:, 1] > 0) == half], stamp_ns=shot.stamp_ns + half * 50_000_000)
        for shot in shots[:2]
        for half in (0, 1)
    ]
    session.play(records(halves[:2]), "/flow/static")
    for topic, _, message in records(halves[2:]):  # The first half now waits for the second.
        session.send(topic, message)
    for name in ("points", "static"):
        session.wait_for(f"/flow/{name}", 21)
    for whole, still in zip(*(session.received[f"/flow/{name}"][-2:] for name in ("points", "static")), strict=True):
        assert stamped(still) == stamped(whole)
        assert still.width == np.isin(points_of(whole)["flow_state"], (State.GROUND, State.STATIC)).sum()


def test_a_bare_robot_gets_tf_and_its_own_qos_without_the_optional_packages(start, shots, tmp_path, monkeypatch):
    from rclpy.qos import ReliabilityPolicy
    from tf2_msgs.msg import TFMessage

    from live import OUTPUTS
    from uniflow_train.recordings.messages import transform_message

    for package in ("autoware_perception_msgs", "vision_msgs", "people_msgs"):  # Empty modules hide the real ones.
        (tmp_path / f"{package}.py").touch()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    parameters = (
        "publish_tf:=true",
        "qos_overrides./points.subscription.reliability:=reliable",
        "qos_overrides./flow/moving.publisher.reliability:=best_effort",
        "qos_overrides./flow/objects.publisher.durability:=transient_local",
        "qos_overrides./flow/point.publisher.depth:=1",
    )
    outputs = {name: OUTPUTS[name] for name in ("/flow/odometry", "/diagnostics")} | {"/tf": TFMessage}
    session = start(*(word for each in parameters for word in ("-p", each)), outputs=outputs)
    (listener,) = session.peer.get_subscriptions_info_by_topic("/points")
    (talker,) = session.peer.get_publishers_info_by_topic("/flow/moving")
    assert listener.qos_profile.reliability == ReliabilityPolicy.RELIABLE
    assert talker.qos_profile.reliability == ReliabilityPolicy.BEST_EFFORT
    log = session.log.read_text()
    assert re.findall(r"parameter (\S+) has no effect", log) == ["qos_overrides./flow/point.publisher.depth"]
    assert re.findall(r"(\S+) is not published", log) == ["flow/tracked_objects", "flow/detections", "flow/people"]

    def attach(parent, child, pose):
        heard = int(session.diagnostics()["invalid_transforms"])
        session.send("/tf_static", transform_message(parent, child, 0, pose))
        session.send("/tf_static", transform_message("odom", "odom", 0, pose))  # Counted, after the first is heard.
        session.wait(lambda: session.diagnostics()["invalid_transforms"] == str(heard + 1))

    attach("base_link", "lidar", shots[0].base_from_lidar)
    for count in range(1, 7):
        session.play(records(shots[count - 1 : count], odometry=False, mounts=False), "/flow/odometry")
        session.wait_for("/tf", count)
    for odometry, tree in zip(session.received["/flow/odometry"], session.received["/tf"], strict=True):
        (link,), pose = tree.transforms, odometry.pose.pose
        assert (stamped(link), link.child_frame_id) == (stamped(odometry), "base_link")
        assert numbers(link.transform.translation, link.transform.rotation) == numbers(pose.position, pose.orientation)
    driven_m = np.linalg.norm((shots[5].odom_from_base - shots[0].odom_from_base)[:3, 3])
    assert np.linalg.norm(numbers(pose.position)) == pytest.approx(driven_m, rel=0.1)
    session.wait(lambda: session.diagnostics()["published"] == "6")
    assert "ICP stands in" not in session.log.read_text()  # As it would say if it took its own poses for odometry.

    latched = []
    session.peer.create_subscription(
        OUTPUTS["/flow/objects"], "/flow/objects", latched.append, session.publishers["/tf_static"].qos_profile
    )
    session.wait(lambda: latched and stamped(latched[-1])[:2] == stamped(odometry)[:2])

    attach("base_footprint", "base_link", np.eye(4))
    session.play(records(shots[6:7], odometry=False, mounts=False), "/flow/odometry")
    assert session.says("'base_link' already has the parent 'base_footprint'").level == WARN
    assert len(session.received["/tf"]) == 6
