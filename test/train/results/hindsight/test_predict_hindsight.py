"""`predict --hindsight`, against the simulator's truth and the real recordings' labels."""

from functools import cache
from unittest import mock

import numpy as np
import pytest

from helpers import DATA, call, clouds_in, points_of, town_drive, velocities_of
from robots import drive_shots, records, score_case, score_drive, ticked, tool, two_sensors, velocities_in, write_bag
from uniflow_core import State
from uniflow_core.common.settings import Settings
from uniflow_core.models.flow_model import NO_OBJECT, Motion
from uniflow_core.models.registry import METHODS
from uniflow_core.preprocess.prepared import InputSpec
from uniflow_train.results.hindsight import series
from uniflow_train.results.predict import predict


@cache
def town():
    return drive_shots(town_drive(21))


def estimated(folder, shots, hindsight=True, topics=None, **settings):
    number = len(list(folder.iterdir()))
    source, output = write_bag(folder / f"in{number}", records(shots)), folder / f"out{number}"
    predict(source, output, Settings(**settings), topics, hindsight=hindsight)
    return output


@pytest.fixture(scope="module")
def bags(tmp_path_factory):
    """The town, live and in hindsight."""
    folder = tmp_path_factory.mktemp("town")
    return [estimated(folder, town()[0], hindsight) for hindsight in (False, True)]


def test_it_errs_less_than_live(bags):
    live, hindsight = (score_drive((bag, "/flow/points", town()[1])) for bag in bags)
    assert hindsight["moving_error"] < 0.8 * live["moving_error"]
    assert hindsight["false_moving"] <= live["false_moving"]


def test_the_first_sweep_is_estimated_and_all_else_is_as_live(bags):
    live, hindsight = map(clouds_in, bags)
    for before, after in zip(live, hindsight, strict=True):
        assert str((before.header, before.fields)) == str((after.header, after.fields))
        assert np.array_equal(points_of(before)["x"], points_of(after)["x"])
    assert str(clouds_in(bags[0], "/flow/odometry")) == str(clouds_in(bags[1], "/flow/odometry"))
    truth, _, is_near = town()[1][town()[0][0].stamp_ns]
    moves = is_near & (np.linalg.norm(truth, axis=1) > 1)
    assert np.isnan(velocities_of(live[0])[moves]).mean() > 0.8
    assert (
        np.linalg.norm(velocities_of(hindsight[0]) - truth, axis=1)[moves].sum()
        < 0.1 * np.linalg.norm(truth[moves], axis=1).sum()
    )


@pytest.mark.xfail(strict=True, raises=AssertionError, reason="a track's one size is too short for some of its sweeps")
def test_no_point_lies_outside_its_objects_box(bags):
    for cloud, objects in zip(clouds_in(bags[1]), map(points_of, clouds_in(bags[1], "/flow/objects")), strict=True):
        points = points_of(cloud)
        for each in objects[objects["points"] > 50]:
            assert (outside_box_m(points[points["flow_object_id"] == each["id"]], each) < 0.3).all()


def outside_box_m(points, box):
    offset_m = (points["x"] - box["x"] + 1j * (points["y"] - box["y"])) / (box["qw"] + 1j * box["qz"]) ** 2
    return np.maximum(abs(offset_m.real) - box["length"] / 2, abs(offset_m.imag) - box["width"] / 2)


def test_objects_hold_their_points_and_share_their_velocity(bags):
    for cloud, objects in zip(clouds_in(bags[1]), map(points_of, clouds_in(bags[1], "/flow/objects")), strict=True):
        points = points_of(cloud)
        assert set(points["flow_object_id"]) - {0} == set(objects["id"][objects["points"] > 0])
        assert objects["points"].sum() == np.count_nonzero(points["flow_object_id"]) > 0
        for each in objects[objects["points"] > 50]:
            own = points[points["flow_object_id"] == each["id"]]
            assert np.mean(outside_box_m(own, each) < 0.3) > 0.95
            assert (own["flow_vx"].mean(), own["flow_vy"].mean()) == pytest.approx((each["vx"], each["vy"]), abs=0.5)


def test_short_chunks_hold_few_sweeps_and_keep_the_ids(bags, tmp_path):
    with (
        mock.patch.multiple(series, SWEEPS=5, MARGIN=4),
        mock.patch.object(series, "review", wraps=series.review) as review,
    ):
        bag = estimated(tmp_path, town()[0])
    stretches = [each.args[0] for each in review.call_args_list]
    assert max(map(len, stretches)) == 13
    for stretch in stretches[1:]:  # Two runs of the backward tracker meet after the margin.
        before, after = (
            set(np.concatenate([each.ids for each in part])) for part in (stretch.backward[:4], stretch.backward[4:])
        )
        assert before & after == {0}
    assert (
        score_drive((bag, "/flow/points", town()[1]))["moving_error"]
        < score_drive((bags[0], "/flow/points", town()[1]))["moving_error"]
    )
    whole, parts = (
        np.concatenate([points_of(each)["flow_object_id"] for each in clouds_in(own)]) for own in (bags[1], bag)
    )
    for number in np.flatnonzero(np.bincount(whole) > 1000)[1:]:
        assert np.bincount(parts[whole == number])[1:].max() > 0.95 * (whole == number).sum()
    ages = [{each["id"]: each["age_s"] for each in points_of(cloud)} for cloud in clouds_in(bag, "/flow/objects")]
    lasting = ages[0].keys() & ages[-1].keys()
    assert lasting
    assert [ages[-1][number] for number in lasting] == pytest.approx([1.9] * len(lasting), abs=1e-3)


class Sliding:
    """Says, whichever way time runs, that everything to the left drives along x."""

    spec, has_classes, has_confidence = InputSpec(30.0), False, False

    def __init__(self, settings):
        pass

    def estimate(self, window, forecast):
        is_left = (window[0].xyz[:, 1] > 8) & (window[0].xyz[:, 2] > 1)
        velocity = np.outer(is_left, (5 * np.sign(window[0].stamp_ns), 0, 0)).astype(np.float32)
        return Motion(velocity, objects=np.where(is_left, 0, NO_OBJECT).astype(np.int32))


def test_what_is_still_there_later_did_not_move(tmp_path):
    with mock.patch.dict(METHODS, sliding=Sliding):
        live, hindsight = (estimated(tmp_path, town()[0], each, model="sliding") for each in (False, True))
    live, hindsight = (score_drive((bag, "/flow/points", town()[1]))["false_moving"] for bag in (live, hindsight))
    assert live > 0.02
    assert hindsight < live / 20


def test_breaks_lone_sweeps_and_empty_clouds_keep_their_places(tmp_path):
    shots = town()[0]
    empty = shots[2]._replace(xyz=shots[2].xyz[:0])
    chosen = [*shots[:2], empty, *shots[3:5], shots[11], *shots[18:], *shots[:3]]
    items = [(topic, number, message) for number, (topic, _, message) in enumerate(records(chosen))]
    predict(write_bag(tmp_path / "in", items), tmp_path / "out", Settings(), hindsight=True)
    clouds = clouds_in(tmp_path / "out")
    assert [cloud.width for cloud in clouds] == [len(shot.xyz) for shot in chosen]
    moves = [(points_of(cloud)["flow_state"] == State.MOVING).any() for cloud in clouds]
    assert moves == [True, True, False, True, True, False, *[True] * 5]
    before, after = (set(points_of(clouds[number])["flow_object_id"]) for number in (4, 8))
    assert before & after == {0}


def test_stamps_that_come_in_bunches_are_borne(tmp_path):
    shots = town()[0][:12]
    bunched = [shot._replace(stamp_ns=shots[i // 4 * 4].stamp_ns + i % 4 * 10**6) for i, shot in enumerate(shots)]
    assert len(clouds_in(estimated(tmp_path, bunched))) == 12


def test_a_late_model_gets_its_last_sweep_estimated(drifting, tmp_path):
    clouds = clouds_in(estimated(tmp_path, town()[0][:3], model=str(drifting)))
    assert [(points_of(cloud)["flow_state"] >= State.STATIC).mean() > 0.1 for cloud in clouds] == [True] * 3


def test_each_of_two_lidars_gets_its_own_points(tmp_path):
    shots, truths = two_sensors(town_drive(14, rate_hz=20), late=0)
    bag = estimated(tmp_path, shots, topics=["/left/points", "/right/points"])
    for name, own in zip(("left", "right"), truths, strict=True):
        assert score_drive((bag, f"/flow/{name}/points", own))["moving_error"] < 0.2


def test_clouds_that_are_cut_between_turns_are_whole(data, tmp_path):
    sweeps, mount = tool("unpack_drives").read("kitti-0009")
    shots = [shot for shot, *_ in ticked(sweeps[-8:], mount, [0.04] * 17, is_snapshot=False)]
    live, hindsight = (clouds_in(estimated(tmp_path, shots, each))[6:-3] for each in (False, True))
    for before, after in zip(map(points_of, live), map(points_of, hindsight), strict=True):
        is_beyond_body = np.hypot(before["x"], before["y"]) > 3  # Hindsight knows the car's own body sooner.
        assert np.array_equal(*(each["flow_state"][is_beyond_body] == State.NOT_ESTIMATED for each in (before, after)))
        assert np.mean((before["flow_state"] == State.GROUND) != (after["flow_state"] == State.GROUND)) < 0.01


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_the_command_beats_live_on_a_real_drive(data, tmp_path):
    result = call("predict", DATA / "cases/kitti-16-beams/bag", "-o", tmp_path / "hindsight", "--hindsight")
    assert "with hindsight" in result.stdout
    assert [path.name for path in tmp_path.iterdir()] == ["hindsight"]
    predict(DATA / "cases/kitti-16-beams/bag", tmp_path / "live", Settings())
    live, hindsight = (score_case("kitti-16-beams", velocities_in(tmp_path / name)) for name in ("live", "hindsight"))
    assert hindsight["moving_error"] < live["moving_error"]
    assert hindsight["false_moving"] < 0.001
