import numpy as np
import pytest

from box_world import Box, pose, posed, scan, town
from uniflow_core import State

DRONE = (0.8, 0.8, 0.5)


def states_of(estimator, boxes_at, height_m):
    """Return the states of the first box's points in the last two of six sweeps, and of all the other points."""
    scans = [scan([boxes_at(0.1 * i), *town(-14, 1)], lambda _: pose(z=height_m), 0.1 * i) for i in range(2, 8)]
    scans = [posed(each, pose(z=height_m), pose(z=height_m)) for each in scans]
    estimator.reset()
    states = np.concatenate([estimator.step(each.sweep).states for each in scans][-2:])
    is_own = np.concatenate([each.box == 0 for each in scans[-2:]])
    assert is_own.sum() > 40
    return states[is_own], states[~is_own]


@pytest.mark.parametrize(("height_m", "speed", "climb"), [(12, 4, 0), (5, 0, 1.5)])
def test_a_drone_is_never_static_however_it_flies(estimator, height_m, speed, climb):
    own, _ = states_of(estimator, lambda t: Box(-2, 5, DRONE, speed, height_m - 0.6 + climb * (t - 0.7)), height_m)
    assert (own == State.STATIC).mean() < 0.05


def test_a_lamp_that_hangs_as_high_is_static_and_so_is_the_town(estimator):
    own, others = states_of(estimator, lambda _: Box(-2, 5, DRONE, 0, 7.4), 8)
    assert (own == State.STATIC).all()
    assert (others == State.NOT_ESTIMATED).mean() < 0.002
