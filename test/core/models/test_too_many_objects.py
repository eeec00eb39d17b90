import numpy as np

from box_world import PERSON, Box, drive, outcome, pose, town
from uniflow_core import State
from uniflow_core.models.lite import objects


def test_movers_past_the_limit_are_not_estimated_and_never_static(estimator, monkeypatch):
    walkers = [Box(x, y, PERSON, 1.5) for x in (-9, -5, 5, 9) for y in (-4, 1, 4)]
    scans = drive([*walkers, *town()], lambda _: pose(z=1.8), 4)
    is_walker = (scans[-1].box >= 0) & (scans[-1].box < len(walkers))
    whole = outcome(estimator, scans).flows[-1]
    monkeypatch.setattr(objects, "_MAX_OBJECTS", 5)
    *_, warnings, flows = outcome(estimator, scans)
    states = flows[-1].states[is_walker & (whole.states == State.MOVING)]
    is_left_out = flows[-1].states == State.NOT_ESTIMATED
    assert (states == State.STATIC).mean() < 0.02
    assert 0.2 < (states == State.NOT_ESTIMATED).mean() < 0.8
    assert np.isnan(flows[-1].velocities[is_left_out]).all()
    assert not flows[-1].confidence[is_left_out].any()
    assert "more things move" in warnings[-1]
