"""A first start reports its progress, and has a helper that never outlives it."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from uniflow_core.pipeline import compiling

SCRIPT = """
import signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
from uniflow_core.common.settings import Settings
from uniflow_core.pipeline import compiling
from toy_kernel import twice
compiling._PROGRESS_S = 0
compiling._HELPER = [sys.executable, "endless_helper.py"]
with compiling.compiling(Settings()), compiling.compiling(Settings()):
    print(twice(2), flush=True)
    sys.stdin.read()
"""
ENDLESS_HELPER = """
import runpy, threading
from uniflow_core.models.lite.measurement import Measurer
Measurer.__call__ = lambda *_: threading.Event().wait()  # Its work never ends, whatever the caches hold.
runpy.run_module("uniflow_core.pipeline.rehearsal", run_name="__main__")
"""
REHEARSAL = """
import gc, numba
from uniflow_core import FlowEstimator
from uniflow_core.pipeline.rehearsal import rehearse

def signatures():
    kernels = filter(numba.extending.is_jitted, gc.get_objects())
    return {(each.__module__, each.__name__, types) for each in kernels for types in each.signatures}

FlowEstimator(device="cpu")
needed = signatures()
rehearse()
assert len(needed) > 50 and signatures() == needed, signatures() - needed
"""


@pytest.fixture
def start(tmp_path):
    kernel = "from uniflow_core.common.jit import serial\n@serial\ndef twice(x):\n    return 2 * x\n"
    (tmp_path / "toy_kernel.py").write_text(kernel)
    (tmp_path / "endless_helper.py").write_text(ENDLESS_HELPER)
    environment = os.environ | {"NUMBA_NUM_THREADS": "2", "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    processes = []

    def start():
        """Return the process once it has run its kernel, and its children."""
        process = subprocess.Popen([sys.executable, "-c", SCRIPT], cwd=tmp_path, env=environment, text=True, **pipes)
        processes.append(process)
        assert process.stdout.readline() == "4\n"
        return process, Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()

    yield start
    for process in processes:
        process.kill()
        process.wait()


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def test_the_first_start_reports_and_the_second_is_silent_and_alone(start):
    process, (helper,) = start()
    first, last = process.communicate()[1].splitlines()
    assert first.startswith("uniflow: compiling kernels for this CPU")
    assert last.startswith("uniflow: compiled 1 kernels in")
    assert not is_running(helper)
    process, children = start()
    assert (children, process.communicate()[1]) == ([], "")


def test_a_helper_that_dies_does_no_harm(start):
    process, (helper,) = start()
    os.kill(int(helper), signal.SIGKILL)
    process.communicate()
    assert process.returncode == 0


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_no_helper_is_left_behind(start, ending):
    process, (helper,) = start()
    process.send_signal(ending)
    assert process.wait() == -ending
    give_up_s = time.monotonic() + 120
    while is_running(helper) and time.monotonic() < give_up_s:
        time.sleep(0.01)
    assert not is_running(helper)


def test_the_helper_compiles_the_very_kernels_that_the_model_calls(estimator):
    subprocess.run([sys.executable, "-c", REHEARSAL], check=True)
    with subprocess.Popen(compiling._HELPER, stdin=subprocess.PIPE) as helper:
        assert helper.wait() == 0
