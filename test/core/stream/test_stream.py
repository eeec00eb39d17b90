import subprocess
import sys

import numpy as np
import pytest

from helpers import ROOT, tf_message, town_drive
from robots import records, two_sensors
from uniflow_core.common.settings import Settings
from uniflow_core.io.cloud import Cloud
from uniflow_core.stream.dropped import Drop, DroppedCloud
from uniflow_core.stream.flow_stream import FlowStream
from uniflow_core.stream.records import ReceivedCloud

SCRIPT = """
import gc
from helpers import town_drive
from robots import DRIVERS, records, two_sensors
from numba.extending import is_jitted
from uniflow_core.io.cloud import Cloud
from uniflow_core.stream.merging import merge
from uniflow_core.stream.records import ReceivedCloud
from uniflow_core.common.settings import Settings
from uniflow_core.stream.flow_stream import FlowStream

def compiled():
    kernels = filter(is_jitted, gc.get_objects())
    return {(each.__name__, str(kind)) for each in kernels for kind in each.signatures}

shots = two_sensors(town_drive(12, rate_hz=20), 1)[0]
runs = [list(records(shots, name == "ouster", True, DRIVERS[name])) for name in ("ouster", "livox", "big-endian")]
streams = [FlowStream(Settings(base_frame=base), "ab") for base in ("base_link", "base_link", "")]
assert (before := compiled())
for stream, items in zip(streams, runs):
    for topic, time_ns, message in items:
        if isinstance(message, Cloud):
            stream.put(ReceivedCloud(message, "right" in topic, time_ns))
        else:
            stream.transforms.add(message, topic == "/tf_static")
    for scans in stream.ready(float("inf")):
        merge(stream.process(scans)[0], "base_link")
print(*sorted(compiled() - before), sep="\\n", end="")
"""


def test_no_kernel_is_left_to_compile_while_clouds_arrive():
    assert not subprocess.check_output([sys.executable, "-c", SCRIPT], cwd=ROOT / "test/support", text=True)


def test_a_second_lidars_mount_is_waited_for_once():
    items = list(records(two_sensors(town_drive(8, rate_hz=20), 0)[0]))
    late = [message for topic, _, message in items if topic == "/tf_static"][1]
    clouds = [message for _, _, message in items if isinstance(message, Cloud)]
    timeout_ns = Settings().tf_timeout_s * 1e9

    def start():
        stream = FlowStream(Settings(), "ab")
        for topic, _, message in items:
            if message is not late and not isinstance(message, Cloud):
                stream.transforms.add(message, topic == "/tf_static")
        return stream

    def put(stream, pair, time_ns):
        for sensor, cloud in enumerate(pair):
            stream.put(ReceivedCloud(cloud, sensor, time_ns))

    def ready(stream, now_ns):
        return [each.cause if isinstance(each, DroppedCloud) else len(each) for each in stream.ready(now_ns)]

    stream = start()
    put(stream, clouds[:2], 0)
    assert ready(stream, timeout_ns / 2) == []
    stream.transforms.add(late, True)
    assert ready(stream, timeout_ns / 2) == [2]

    stream = start()
    put(stream, clouds[:2], 0)
    assert ready(stream, timeout_ns) == [Drop.NO_TRANSFORM, 1]
    put(stream, clouds[2:4], timeout_ns)
    assert ready(stream, timeout_ns) == [Drop.NO_TRANSFORM, 1]


@pytest.mark.parametrize(("back_s", "is_kept"), [(0.1, True), (5, False)])
def test_a_cloud_out_of_order_keeps_the_transforms_and_a_new_clock_does_not(back_s, is_kept):
    stream = FlowStream(Settings())
    for second in range(8, 13):  # The clouds lag by two seconds.
        stream.transforms.add(tf_message("odom", "lidar", second * 10**9), is_static=False)
    for stamp_s in (10, 10 - back_s):
        stream.put(ReceivedCloud(Cloud.from_columns(round(stamp_s * 1e9), "lidar", {"x": np.zeros(0)}), 0, 0))
    assert (stream.transforms.find("odom", "lidar", 11 * 10**9) is not None) == is_kept
