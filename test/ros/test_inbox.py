import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest

from helpers import tf_message
from uniflow_core.common.settings import Settings
from uniflow_core.io.cloud import Cloud
from uniflow_core.stream.dropped import Drop
from uniflow_core.stream.flow_stream import FlowStream
from uniflow_core.stream.records import ReceivedCloud
from uniflow_ros.health import Health, Level
from uniflow_ros.inbox import Inbox


class Rig:
    """An inbox of clouds stamped 0, 1, 2 and so on."""

    def __init__(self, timeout_s=10):
        self.drops, self.dropped = [], threading.Event()
        self.stream = FlowStream(Settings(ego_motion="tf", tf_timeout_s=timeout_s))
        self.inbox = Inbox(self.stream, self.drop)

    def put(self, count):
        for stamp_ns in range(count):
            cloud = Cloud.from_columns(stamp_ns, "lidar", dict.fromkeys("xyz", np.ones(1, np.float32)))
            self.inbox.put(ReceivedCloud(cloud, 0, time.monotonic_ns()))

    def know(self, last):
        for stamp_ns in (0, last):
            self.stream.transforms.add(tf_message("odom", "lidar", stamp_ns), is_static=False)
        self.inbox.retry()

    def drop(self, cause, reason):
        self.drops.append((cause, reason))
        self.dropped.set()

    def take_in_background(self):
        result = SimpleNamespace(job="unset")
        result.thread = threading.Thread(target=lambda: setattr(result, "job", self.inbox.take()), daemon=True)
        result.thread.start()
        return result


def test_it_skips_to_the_newest_cloud_that_has_a_transform():
    rig = Rig()
    rig.put(4)
    rig.know(2)
    job = rig.inbox.take()
    assert [scans[0].received.cloud.stamp_ns for scans in (*job.skipped, job.clouds)] == [0, 1, 2]
    assert rig.drops == []  # The worker counts those that it does not publish.


def test_a_cloud_waits_for_a_late_transform():
    rig = Rig()
    rig.put(1)
    taken = rig.take_in_background()
    taken.thread.join(0.1)
    assert taken.job == "unset"
    rig.know(0)
    taken.thread.join(60)
    assert (len(taken.job.clouds), rig.drops) == (1, [])


@pytest.mark.parametrize(("timeout_s", "count", "cause"), [(0.05, 1, Drop.NO_TRANSFORM), (10, 65, Drop.NO_TRANSFORM)])
def test_the_wait_and_the_queue_are_bounded(timeout_s, count, cause):
    rig = Rig(timeout_s)
    rig.put(count)
    taken = rig.take_in_background()
    assert rig.dropped.wait(60)
    rig.inbox.close()
    taken.thread.join(60)
    assert (taken.job, [each for each, _ in rig.drops]) == (None, [cause])


def test_health_judges_the_last_seconds():
    clock = SimpleNamespace(now=0.0)
    health = Health(lambda: clock.now)
    assert health.status()[:2] == (Level.WARN, "waiting for clouds")
    health.received()
    health.dropped(Drop.NO_TRANSFORM, "no TF")
    assert health.status()[:2] == (Level.ERROR, "no TF")
    for step in range(1, 80):
        clock.now = step / 10
        health.received()
        health.published(clock.now - 0.03)
        assert health.status().level == (Level.WARN if step < 50 else Level.OK)
    values = health.status().values
    assert (values["rate_hz"], values["latency_ms"], values["dropped_no_transform"]) == ("10.0", "30.0", "1")
    health.dropped(Drop.NO_TRANSFORM, "no TF")
    assert health.status("one LiDAR is silent")[:2] == (Level.ERROR, "one LiDAR is silent")
