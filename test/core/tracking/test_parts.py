"""Where one vehicle ends and the next begins, as rays show it."""

import numpy as np
import pytest

from box_world import Box, drive, outcome, pose, town

VAN, CAB, TRAILER = (5.5, 2, 2.7), (2.3, 2.5, 3.2), (10, 2.5, 3.8)


@pytest.mark.parametrize(
    ("front", "rear", "gap_m", "count"), [(VAN, VAN, 3.5, 2), (CAB, TRAILER, 0.8, 1)], ids=["two vans", "a lorry"]
)
def test_a_gap_in_view_parts_two_vehicles_unless_it_is_a_coupling(estimator, front, rear, gap_m, count):
    pair = [Box((front[0] + gap_m) / 2 - 2, 5, front, 5), Box(-(rear[0] + gap_m) / 2 - 2, 5, rear, 5)]
    scans = drive([*pair, *town()], lambda _: pose(0, -5, 1.8))
    ids = outcome(estimator, scans).flows[-1].object_ids
    found = {np.median(ids[scans[-1].box == each]) for each in (0, 1)}
    assert 0 not in found
    assert len(found) == count
