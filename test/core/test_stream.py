import subprocess
import sys

from helpers import ROOT

SCRIPT = """
import gc, numba
from helpers import town_drive
from robots import DRIVERS, records, two_sensors
from uniflow_core.clouds import Cloud
from uniflow_core.merging import merge
from uniflow_core.pairing import Arrival
from uniflow_core.settings import Settings
from uniflow_core.stream import FlowStream

def compiled():
    kernels = (each for each in gc.get_objects() if type(each) is numba.core.registry.CPUDispatcher)
    return {(each.__name__, str(kind)) for each in kernels for kind in each.signatures}

shots = two_sensors(town_drive(12, rate_hz=20), 1)[0]
runs = [list(records(shots, name == "ouster", True, DRIVERS[name])) for name in ("ouster", "livox", "big-endian")]
streams = [FlowStream(Settings(base_frame=base), "ab") for base in ("base_link", "base_link", "")]
before = compiled()
for stream, items in zip(streams, runs):
    for topic, time_ns, message in items:
        if isinstance(message, Cloud):
            stream.put(Arrival(message, "right" in topic, time_ns))
        else:
            stream.transforms.add(message, topic == "/tf_static")
    for scans in stream.ready(float("inf")):
        merge(stream.process(scans)[0], "base_link")
print(*sorted(compiled() - before), sep="\\n", end="")
"""


def test_no_kernel_is_left_to_compile_while_clouds_arrive():
    assert not subprocess.check_output([sys.executable, "-c", SCRIPT], cwd=ROOT / "test/support", text=True)
