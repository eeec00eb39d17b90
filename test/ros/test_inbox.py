import threading
from types import SimpleNamespace

from uniflow_core.transforms import TransformError
from uniflow_ros.health import Drop, Health, Level
from uniflow_ros.inbox import Inbox


class Rig:
    """An inbox of numbered clouds, with transforms up to the number `known`."""

    def __init__(self, known, timeout_s=600):
        self.known, self.drops, self.dropped = known, [], threading.Event()
        self.inbox = Inbox(self.place, timeout_s, self.drop)

    def place(self, cloud):
        if cloud > self.known:
            raise TransformError(f"no pose for {cloud}")
        return "pose"

    def drop(self, cause, reason):
        self.drops.append((cause, reason))
        self.dropped.set()

    def take_in_background(self):
        result = SimpleNamespace(job="unset")
        result.thread = threading.Thread(target=lambda: setattr(result, "job", self.inbox.take()), daemon=True)
        result.thread.start()
        return result


def test_it_skips_to_the_newest_cloud_that_has_a_transform():
    rig = Rig(known=2)
    for cloud in range(4):
        rig.inbox.put(cloud)
    assert rig.inbox.take().cloud == 2
    assert [cause for cause, _ in rig.drops] == [Drop.SKIPPED] * 2


def test_a_cloud_waits_for_a_late_transform():
    rig = Rig(known=-1)
    rig.inbox.put(0)
    taken = rig.take_in_background()
    taken.thread.join(0.1)
    assert taken.job == "unset"
    rig.known = 0
    rig.inbox.retry()
    taken.thread.join(60)
    assert (taken.job.cloud, rig.drops) == (0, [])


def test_the_wait_is_bounded():
    rig = Rig(known=-1, timeout_s=0.05)
    rig.inbox.put(7)
    taken = rig.take_in_background()
    assert rig.dropped.wait(60)
    rig.inbox.close()
    taken.thread.join(60)
    assert (taken.job, rig.drops) == (None, [(Drop.NO_TRANSFORM, "no pose for 7")])


def test_the_queue_is_bounded():
    rig = Rig(known=-1)
    for cloud in range(100):
        rig.inbox.put(cloud)
    assert len(rig.drops) == 100 - 64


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
