"""`warm-up` leaves nothing for the node to compile."""

import subprocess
import sys

from helpers import ROOT

# A process of its own, since other tests have run every kernel in this one.
SCRIPT = """
import gc, sys
from pathlib import Path
from numba.extending import is_jitted
from helpers import call, town_drive
from robots import DRIVERS, drive_shots, estimate, records, two_sensors

def kernels():
    found = filter(is_jitted, gc.get_objects())
    return {(each.py_func.__module__, each.__name__, str(types)) for each in found for types in each.signatures}

print(call("warm-up", "--device", "cpu").stdout)
warmed, folder = kernels(), Path(sys.argv[1])
shots, pairs = drive_shots(town_drive(4))[0], two_sensors(town_drive(6, rate_hz=20), 1)[0]
simulated = kernels() - warmed
estimate(folder, records(shots, False, False, DRIVERS["ouster"]), device="cpu")
estimate(folder, records(pairs, driver=DRIVERS["velodyne"]), ["/left/points", "/right/points"], device="cpu")
assert len(warmed) > 30
assert not (late := kernels() - warmed - simulated), late
assert not [each for each in simulated if each[0].startswith("uniflow_core")], simulated
"""


def test_real_input_needs_no_kernel_that_it_did_not_compile(tmp_path):
    command = [sys.executable, "-c", SCRIPT, tmp_path]
    result = subprocess.run(command, capture_output=True, text=True, cwd=ROOT / "test/support")
    assert result.returncode == 0, result.stderr
    assert result.stdout.startswith("Ready to run the shipped model on cpu (numba)")
