"""Stretches of the long real drives, through `predict` and the scorer that comes with them."""

import numpy as np
import pytest

from helpers import clouds_in, points_of
from robots import tool
from uniflow_core import State
from uniflow_core.common.settings import Settings
from uniflow_train.results.predict import predict


def scored(name, stretch, folder):
    sweeps, mount = tool("unpack_drives").read(name)
    sweeps[stretch.start].labels = {}  # Nothing comes before it.
    tool("unpack_drives").write(folder / name, sweeps[stretch], mount)
    report = predict(folder / name / "bag", folder / "flow", Settings())
    figures = tool("score_drives").score_drive(folder / name, folder / "flow")
    print(f"\n{name}:", {key: round(value, 4) for key, value in figures.items()})
    return report, figures


@pytest.fixture(scope="module")
def street(data, tmp_path_factory):
    return scored("av1", slice(10, 70), tmp_path_factory.mktemp("street"))


@pytest.mark.xfail(strict=True, raises=AssertionError, reason="a parked car 34 m off reads 5 to 6 m/s for two sweeps")
def test_the_street_has_hardly_any_ghosts(street):
    assert street[1]["ghosts"] <= 3


def test_a_street_with_walls_seen_through_gaps(street):
    report, figures = street
    assert not report.warnings()
    # A mover's error should stay under half the speed that counts as motion. The scorer gives it in cm per 0.1 s.
    assert figures["moving_cm"] / 10 < Settings().moving_speed_m_s / 2
    # This figure weighs every speed alike, and one that is missed counts 1. So it holds the slow movers, which the
    # first hardly feels: missing one speed in five fails, however exact the others are.
    assert figures["moving_error"] < 1 / 5
    assert figures["missed"] <= 0.02
    assert figures["id_changes"] <= 2
    assert figures["ghosts"] < 100 * 2.5 / 59  # The two known ones in these 59 sweeps, and no third.
    assert figures["ground_jumps"] == 0


def test_a_queue_with_reflections_far_under_the_road(data, tmp_path):
    report, figures = scored("kitti-queue", slice(6, 60), tmp_path)
    assert not report.warnings()
    assert figures["ground_jumps"] == 0
    for cloud in map(points_of, clouds_in(tmp_path / "flow")[1:]):
        is_high = (np.hypot(cloud["x"], cloud["y"]) < 10) & (cloud["z"] > -1)  # The sensor is 1.73 m up.
        assert (cloud["flow_state"][is_high] == State.GROUND).mean() < 0.001
