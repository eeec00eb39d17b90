"""Kernels are compiled by other processes, which never outlive the one that wants them."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

KERNELS = "from uniflow_core.common.jit import serial\n" + "".join(
    f"@serial\ndef k{i}(x):\n    return {f'k{i // 2}(x)' if i else 'x'} + 1\n" for i in range(6)
)
SCRIPT = """
import pathlib, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
from uniflow_core.common.settings import Settings
from uniflow_core.pipeline import compiling
import toy_kernels as toy
compiling.KERNELS = pathlib.Path("list")
with compiling.compiling(Settings()):
    print([getattr(toy, f"k{i}")(0) for i in range(6)])
print(sum(len(getattr(toy, f"k{i}").stats.cache_misses) for i in range(6)), "compiled here")
"""
RIGHT = "[1, 2, 3, 3, 4, 4]\n"
# Only a worker has no `toy`.
IN_A_WORKER = "import os, sys, time\nif not hasattr(sys.modules['__main__'], 'compiling'):\n    {}\n"


@pytest.fixture
def start(tmp_path):
    lines = [f'["toy_kernels:k{i}", "int64"]' for i in range(6)]
    stale = ['["toy_kernels:gone", "int64"]', '["toy_kernels:k0", "int64", "int64"]']
    (tmp_path / "list").write_text("\n".join([*lines[:3], "", *lines[3:], *stale]))
    environment = os.environ | {"NUMBA_NUM_THREADS": "2", "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    processes = []

    def start(in_a_worker="pass"):
        (tmp_path / "toy_kernels.py").write_text(IN_A_WORKER.format(in_a_worker) + KERNELS)
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        processes.append(subprocess.Popen([sys.executable, "-c", SCRIPT], cwd=tmp_path, env=environment, **pipes))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.communicate()


def test_the_first_start_says_that_others_compile_and_the_second_is_silent(start):
    output, errors = start().communicate()
    assert output == RIGHT + "0 compiled here\n"
    assert errors.startswith("uniflow: compiling 7 kernels for this CPU, 2 at a time")
    assert errors.splitlines()[-1].startswith("uniflow: compiled 7 of 7 kernels in")
    assert start().communicate() == (output, "")


def test_workers_that_die_cost_only_time(start):
    assert start("os._exit(9)").communicate()[0] == RIGHT + "6 compiled here\n"


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_no_worker_is_left_behind(start, tmp_path, ending):
    def is_running(pid):
        try:
            return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
        except OSError:
            return False

    process, deadline = start("open('busy', 'w').close(), time.sleep(600)"), time.monotonic() + 120
    while not (tmp_path / "busy").exists():
        assert process.poll() is None
        time.sleep(0.01)
    workers = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    assert len(workers) == 2
    process.send_signal(ending)
    assert process.wait(120) == -ending
    while any(map(is_running, workers)):
        assert time.monotonic() < deadline
        time.sleep(0.01)
