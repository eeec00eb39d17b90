import os
import signal
import subprocess
import sys
import threading
import time

import numba
import numpy as np
import pytest

from helpers import town_sweeps
from uniflow_core.common.side_by_side import side_by_side


def test_both_run_at_once(two_threads):
    meeting = threading.Barrier(2, timeout=60)
    assert side_by_side(lambda: ("a", meeting.wait())[0], lambda: ("b", meeting.wait())[0]) == ("a", "b")


@pytest.mark.parametrize("order", [1, -1])
def test_an_error_reaches_the_caller(order):
    with pytest.raises(ZeroDivisionError):
        side_by_side(*(lambda: 1, lambda: 1 / 0)[::order])


def test_an_interrupt_reaches_the_caller(two_threads):
    def stage():
        for _ in range(6000):
            time.sleep(0.01)

    with pytest.raises(KeyboardInterrupt):
        side_by_side(stage, lambda: os.kill(os.getpid(), signal.SIGINT))


@pytest.mark.parametrize(
    ("given", "expected"), [({}, "3000"), ({"GOMP_SPINCOUNT": "7"}, "7"), ({"OMP_WAIT_POLICY": "ACTIVE"}, "None")]
)
def test_idle_threads_spin_only_briefly_unless_the_user_says_otherwise(given, expected):
    script = "import os, sys, uniflow_core; print('numba' in sys.modules, os.environ.get('GOMP_SPINCOUNT'))"
    environment = {name: value for name, value in os.environ.items() if "OMP_" not in name} | given
    assert subprocess.check_output([sys.executable, "-c", script], env=environment, text=True) == f"False {expected}\n"


def test_one_thread_gives_the_same_flow_to_the_bit(two_threads, estimator):
    def flows():
        estimator.reset()
        return [estimator.step(sweep) for sweep in town_sweeps()[0]]

    threads, expected = numba.get_num_threads(), flows()
    numba.set_num_threads(1)
    try:
        found = flows()
    finally:
        numba.set_num_threads(threads)
    for own, other in zip(found, expected, strict=True):
        np.testing.assert_array_equal(own.velocities, other.velocities)
        np.testing.assert_array_equal(own.confidence, other.confidence)
