from types import SimpleNamespace

import numpy as np
import pytest

from uniflow_core.common.diagnostics import Reporter
from uniflow_core.common.settings import Settings
from uniflow_core.stream.dropped import DroppedCloud
from uniflow_core.stream.rate_monitor import RateMonitor
from uniflow_core.stream.records import ReceivedCloud
from uniflow_core.stream.synchronizer import Synchronizer

MS = 10**6


def pair(stamps_ms, delays_ms=(0, 0, 0)):
    """Return the groups as stamps, the refused clouds, and each group's wait in ms."""
    received_clouds = [
        ReceivedCloud(SimpleNamespace(stamp_ns=round(stamp * MS)), sensor, round((stamp + delays_ms[sensor]) * MS))
        for sensor, own in enumerate(stamps_ms)
        for stamp in own
    ]
    synchronizer, groups, refused, waits_ms = Synchronizer("abc"[: len(stamps_ms)], Reporter()), [], [], []
    for received in [*sorted(received_clouds, key=lambda each: each.time_ns), None]:
        if received:
            synchronizer.put(received)
        for item in synchronizer.take(received.time_ns if received else float("inf"), Settings()):
            if isinstance(item, DroppedCloud):
                refused.append(item.received)
            else:
                groups.append([each.cloud.stamp_ns / MS for each in item])
                waits_ms.append((received.time_ns - item[0].time_ns) / MS if received else 0)
    assert sum(map(len, groups)) + len(refused) == len(received_clouds)
    return groups, refused, waits_ms


@pytest.mark.parametrize("offset_ms", [0, 10, 40, 50, 60, 90])
@pytest.mark.parametrize("delay_ms", [0, 120, -120])
def test_jitter_never_changes_a_sensors_side(offset_ms, delay_ms):
    rng, stamps = np.random.default_rng(offset_ms), np.arange(100) * 100.0
    groups, refused, _ = pair(
        [stamps + rng.normal(0, 2, 100), stamps + offset_ms + rng.normal(0, 2, 100)], (0, delay_ms)
    )
    offsets = [group[1] - group[0] for group in groups[3:-1]]
    assert np.ptp(offsets) < 20
    assert max(map(abs, offsets)) <= 60
    assert len(refused) <= 2


def test_of_a_faster_sensor_the_nearest_sweep_joins():
    groups, refused, _ = pair([range(0, 2000, 100), range(5, 2000, 50)])
    assert {b - a for a, b in groups} == {5}
    assert len(refused) == 20


@pytest.mark.parametrize("silent", [0, 1, 2])
def test_a_silent_sensor_is_waited_for_once(silent):
    stamps = [
        [stamp for stamp in range(0, 4000, 100) if sensor != silent or not 1000 <= stamp < 3000] for sensor in range(3)
    ]
    groups, refused, waits_ms = pair(stamps)
    late = silent == 2  # Its first cloud comes just after the others have gone on.
    assert ([len(group) for group in groups], len(refused)) == ([3] * 10 + [2] * (20 + late) + [3] * (10 - late), late)
    assert max(waits_ms[:15]) == 300
    assert not any(waits_ms[15:])


def test_one_lost_cloud_of_the_first_sensor_does_not_pass_the_pace_on():
    groups, refused, _ = pair([[0, 100, 300, 400, 500, 600], range(0, 700, 100)])
    assert (groups, [each.cloud.stamp_ns for each in refused]) == (
        [[t, t] for t in (0, 100, 300, 400, 500, 600)],
        [200 * MS],
    )


@pytest.mark.parametrize("period_ms", [50, 100, 200])
@pytest.mark.parametrize("share", [0, 0.1, 0.5])
def test_lost_clouds_are_counted_from_the_stamps(period_ms, share):
    rng, rate = np.random.default_rng(0), RateMonitor()
    kept = rng.random(300) >= share
    kept[:10] = kept[-1] = True
    stamps_ms = (np.arange(300) * period_ms + rng.normal(0, 0.5, 300))[kept]
    assert sum(rate.follow(round(stamp * MS)) for stamp in stamps_ms) == (~kept).sum()


def test_repeats_loops_and_pauses_are_not_losses():
    rate = RateMonitor()
    assert not any(rate.follow(stamp * MS) for stamp in (0, 100, 100, 200, 0, 100, 60_000, 60_100))
