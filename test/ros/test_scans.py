"""LaserScan into the node, over real DDS."""

import numpy as np

from planar_world import Scanner, Walker, World
from uniflow_core.common.settings import Settings
from uniflow_core.io.cloud import stamp_ns
from uniflow_train.recordings.messages import SCAN, encode
from uniflow_train.recordings.reader import open_bag
from uniflow_train.results.predict import predict


def test_the_node_gives_on_a_scan_what_predict_gives(start, tmp_path):
    from nav_msgs.msg import OccupancyGrid
    from rclpy.qos import DurabilityPolicy, QoSProfile
    from sensor_msgs.msg import LaserScan

    from live import OUTPUTS

    bag = World([Walker(3 + 2j, -1.1)]).record(tmp_path / "bag", [Scanner(frame="scan")], 2)
    predict(bag, tmp_path / "out", Settings())
    arguments = "-r", "scan:=/scan", "-p", "input_reliability:=reliable", "-p", "tf_timeout_s:=10"
    session = start(*arguments, inputs=(), outputs=OUTPUTS | {"/flow/static_scan": LaserScan})
    session.publishers["/scan"] = session.peer.create_publisher(LaserScan, "/scan", 50)
    grids, latched = [], QoSProfile(depth=5, durability=DurabilityPolicy.TRANSIENT_LOCAL)
    session.peer.create_subscription(OccupancyGrid, "/flow/predicted_occupancy", grids.append, latched)
    session.connect()
    with open_bag(bag) as source:
        records = list(source.read(["/scan", "/tf", "/tf_static"]))
    for record in (each for each in records if each.topic != "/scan"):
        session.publish(record.topic, record.data)
        session.wait_for("/diagnostics", len(session.received["/diagnostics"]) + (record.topic == "/tf_static"))
    session.wait_for("/diagnostics", len(session.received["/diagnostics"]) + 1)
    scans = [each for each in records if each.topic == "/scan"]
    for count, record in enumerate(scans, 1):
        session.publish("/scan", record.data)
        session.wait_for("/flow/objects", count)
        session.wait_for("/flow/static_scan", count)
    session.wait_for("/flow/points", len(scans))

    with open_bag(tmp_path / "out") as out:
        for topic, field in (("/flow/points", "data"), ("/flow/objects", "data"), ("/flow/static_scan", "ranges")):
            for live, record in zip(session.received[topic], out.read([topic]), strict=True):
                assert stamp_ns(live.header.stamp) == stamp_ns(record.message.header.stamp)
                np.testing.assert_array_equal(getattr(live, field), getattr(record.message, field))
    assert np.isnan(session.received["/flow/static_scan"][-1].ranges).any()
    session.wait(lambda: any(max(grid.data) > 0 for grid in grids))

    scans[-1].message.angle_increment = 0.0
    session.publish("/scan", encode(scans[-1].message, SCAN))
    session.wait(lambda: "angle_increment 0" in session.log.read_text())
