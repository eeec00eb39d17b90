import os
import signal
import threading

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
    with pytest.raises(KeyboardInterrupt):
        side_by_side(lambda: threading.Event().wait(60), lambda: os.kill(os.getpid(), signal.SIGINT))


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
