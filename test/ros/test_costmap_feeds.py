"""What Nav2 reads, from the node over real DDS, and each class in the other messages."""

import numpy as np
import pytest

from helpers import call, clouds_in, points_of, town_drive
from robots import drive_shots, records, write_bag
from uniflow_core import PointClass, State
from uniflow_core.common.settings import Settings
from uniflow_core.common.types import OBJECT
from uniflow_core.io.cloud import stamp_ns
from uniflow_core.io.results import StampedObjects

GRID = "/flow/predicted_occupancy"


def test_a_latched_subscriber_gets_predicts_grid_and_zeros_whenever_the_node_knows_nothing(start, tmp_path):
    import rclpy
    from nav_msgs.msg import OccupancyGrid
    from people_msgs.msg import People

    from live import OUTPUTS, PATIENCE_S

    shots = drive_shots(town_drive(11))[0][:5]
    write_bag(tmp_path / "in", records(shots))
    assert call("predict", tmp_path / "in", "-o", tmp_path / "out", "--occupancy").exit_code == 0
    recorded = list(clouds_in(tmp_path / "out", GRID))
    assert 0 < recorded[-1].data.max() <= 98

    outputs = OUTPUTS | {"/flow/static_obstacles": OUTPUTS["/flow/static"], "/flow/people": People}
    session = start("-p", "input_reliability:=reliable", "-p", "tf_timeout_s:=10", outputs=outputs)
    grids = session.received[GRID]
    session.peer.create_subscription(OccupancyGrid, GRID, grids.append, session.publishers["/tf_static"].qos_profile)
    session.wait_for(GRID, 1)  # Nav2's controller waits for this one, which was published before it subscribed.
    assert (grids[0].header.frame_id, any(grids[0].data)) == ("odom", False)

    session.play(records(shots), "/flow/static_obstacles")
    stamp = recorded[-1].header.stamp

    def last_step(messages):
        return [each for each in messages if stamp_ns(each.header.stamp) == stamp_ns(stamp)]

    session.wait(lambda: len(last_step(grids)) == len(last_step(session.received["/flow/people"])) == 2)
    live, cleared = last_step(grids)
    np.testing.assert_allclose(live.data, recorded[-1].data, atol=2)
    assert live.info.origin.position.x == recorded[-1].info.origin.position.x
    assert (cleared.info, any(cleared.data)) == (live.info, False)
    assert not session.received["/flow/people"][-1].people
    session.wait(lambda: last_step(session.received["/flow/points"]))  # Topics arrive in no fixed order.
    points, obstacles = (points_of(session.received[f"/flow/{name}"][-1]) for name in ("points", "static_obstacles"))
    np.testing.assert_array_equal(obstacles["x"], points["x"][points["flow_state"] == State.STATIC])

    assert session.change("max_gap_s", 1000.0).successful  # Now only the exit can clear the grid.
    session.play(records(shots), "/flow/static_obstacles")
    session.wait(lambda: len(last_step(grids)) == 3)
    assert any(grids[-1].data)
    assert session.interrupt() == 0
    for _ in range(PATIENCE_S):
        rclpy.spin_once(session.peer, timeout_sec=0.02 * any(grids[-1].data))
    assert not any(grids[-1].data)


@pytest.mark.parametrize(
    ("kind", "label", "name"),
    [
        (PointClass.BACKGROUND, 0, "unknown"),
        (PointClass.CAR, 1, "car"),
        (PointClass.OTHER_VEHICLE, 2, "other_vehicle"),
        (PointClass.PEDESTRIAN, 7, "pedestrian"),
        (PointClass.VRU, 6, "rider"),
    ],
)
def test_each_class_reaches_every_message(ros, kind, label, name):
    from uniflow_ros.autoware import tracked_objects_message
    from uniflow_ros.detections import detections_message
    from uniflow_ros.markers import marker_message
    from uniflow_ros.people import people_message

    objects = np.zeros(1, OBJECT)
    for field, value in {"class": kind, "id": 7, "qw": 1, "x": 2, "vy": -1, "confidence": 0.75}.items():
        objects[field] = value
    stamped = StampedObjects(1, "odom", objects)
    assert tracked_objects_message(stamped, Settings()).objects[0].classification[0].label == label
    assert detections_message(stamped).detections[0].results[0].hypothesis.class_id == name
    assert [each.text for each in marker_message(stamped).markers if each.ns == "class"] == [name] * bool(kind)
    people = [
        (each.name, each.position.x, each.velocity.y, each.reliability) for each in people_message(stamped).people
    ]
    assert people == [("7", 2, -1, 0.75)] * (kind == PointClass.PEDESTRIAN)
