"""What becomes of turns whose sectors shift, once they are cut."""

from dataclasses import replace

import numpy as np
import pytest

from uniflow_core.common.types import Flow
from uniflow_core.health.self_check import Quality
from uniflow_core.io.cloud import Cloud
from uniflow_core.models.flow_model import NO_FORECAST, Motion
from uniflow_core.preprocess.prepared import LevelCloud, PreparedSweep
from uniflow_core.stream.records import PosedCloud, ReceivedCloud
from uniflow_core.stream.retiming import Retimer
from uniflow_core.stream.stitching import Stitcher, own_shares

CAR = np.random.default_rng(0).uniform((20, 1, 0), (21, 2, 1), (60, 3)).astype(np.float32)
VELOCITY = np.float32([8, 0, 0])


def subtract(window, _):
    """Knows which points are the same, and nothing of objects."""
    return Motion((window[0].xyz - window[1].xyz) * np.float32(1e9 / (window[0].stamp_ns - window[1].stamp_ns)))


def posed(stamp_ns=0):
    cloud = Cloud.from_columns(stamp_ns, "", dict(zip("xyz", CAR.T, strict=True)))
    return PosedCloud(ReceivedCloud(cloud, 0, 0), None, None)


@pytest.mark.parametrize("is_late", [False, True])
@pytest.mark.parametrize("is_snapshot", [False, True])
def test_any_models_speeds_come_right_for_either_kind_of_sensor(is_late, is_snapshot):
    retimer, window = Retimer(), []
    for turn_ns in range(0, 10**9, 10**8):
        stamp_ns = -(-turn_ns // (4 * 10**7)) * 4 * 10**7  # The next tick at 25 Hz.
        xyz = CAR + VELOCITY * np.float32((stamp_ns if is_snapshot else turn_ns) / 1e9)
        retimer.note(turn_ns, [stamp_ns])
        window = [PreparedSweep(LevelCloud.of(xyz, stamp_ns), None, xyz, np.arange(len(xyz)), np.eye(4)), *window[:1]]
        if len(window) == 2:
            velocity = retimer.estimate(subtract, int(is_late), window, NO_FORECAST).velocity
            np.testing.assert_allclose(velocity - VELOCITY, 0, atol=1 if turn_ns < 5 * 10**8 else 0.05)


@pytest.mark.parametrize("is_skipped", [False, True])
def test_a_cut_cloud_gets_both_turns_results_and_never_another_clouds(is_skipped):
    stitcher, cloud, is_early = Stitcher(), posed(), np.arange(len(CAR)) < 20
    flow = Flow(0, np.full_like(CAR, np.nan), np.zeros(len(CAR), np.uint8))
    early = (posed(1) if is_skipped else cloud)._replace(rows=is_early, goes_on=True)
    stitcher.whole(early, CAR, replace(flow, velocities=CAR, states=is_early * np.uint8(2)))
    late = cloud._replace(rows=~is_early)
    _, xyz, flow = stitcher.whole(late, 0 * CAR, replace(flow, states=~is_early * np.uint8(3)))
    np.testing.assert_array_equal(xyz, CAR)
    assert flow.states.tolist() == [0 if is_skipped else 2] * 20 + [3] * 40
    assert np.isnan(flow.velocities[:20]).all() == is_skipped
    assert own_shares(Quality(0.5, 0.1, 1 / 3, 0.9, {}, {}), [late])[:4] == pytest.approx((0.75, 0.15, 0, 0.9))
