"""The tracker on scripted objects, whose motion a stand-in model reports with noise."""

from typing import NamedTuple

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from uniflow_core.models.flow_model import NO_OBJECT, Motion
from uniflow_core.ops.se3 import invert, make_pose
from uniflow_core.preprocess.downsample import GROUND
from uniflow_core.preprocess.ground import GroundSurface, fit_ground
from uniflow_core.preprocess.prepared import LevelCloud, PreparedSweep
from uniflow_core.tracking import existence
from uniflow_core.tracking.contact import with_wheels
from uniflow_core.tracking.detections import find_movers
from uniflow_core.tracking.objects import CENTRE, ORIENTATION, VELOCITY, moved, vectors
from uniflow_core.tracking.tracker import MAX_TRACKS, Tracker

FLAT = GroundSurface(np.zeros_like(fit_ground(np.zeros((0, 3), np.float32)).nodes_m))
CAR, VAN, WALKER = (4.4, 1.8, 1.5), (5.5, 2, 2.7), (0.4, 0.4, 1.7)


class Thing(NamedTuple):
    """What is in view of an object, and what the model says of it."""

    centre: tuple
    velocity: tuple
    size: tuple = CAR
    label: int = 0
    confidence: float = 0.95
    heading: float = 0.0
    yaw_rate: float = 0.0
    points: int = 150


class Run:
    def __init__(self, noise=0.0):
        self.tracker, self.rng, self.noise, self.count = Tracker(), np.random.default_rng(0), noise, 0

    def step(self, *things, ego=None, has_objects=True):
        """Return the result, and each thing's rows. Things are given in the world."""
        ego, parts = np.eye(4) if ego is None else ego, [(np.zeros((0, 3)), np.zeros((0, 3)), [], [])]
        for thing in things:
            arms = self.rng.uniform((-0.5, -0.5, 0.2), (0.5, 0.5, 1), (thing.points, 3)) * thing.size
            arms = Rotation.from_euler("z", thing.heading).apply(arms)
            velocity = np.cross((0, 0, thing.yaw_rate), arms) + (*thing.velocity + self.rng.normal(0, self.noise, 2), 0)
            xyz = (arms + (*thing.centre, 0) - ego[:3, 3]) @ ego[:3, :3]
            velocity = velocity @ ego[:3, :3] * (thing.label != NO_OBJECT)
            parts.append((xyz, velocity, [thing.confidence] * len(xyz), [thing.label] * len(xyz)))
        xyz, velocity, confidence, labels = (
            np.concatenate(each).astype(np.float32) for each in zip(*parts, strict=True)
        )
        rows = np.arange(len(xyz), dtype=np.int32)
        sweep = PreparedSweep(LevelCloud.of(xyz, self.count * 10**8), FLAT, xyz, rows, ego)
        motion = Motion(velocity, None, confidence, labels.astype(np.int32)) if has_objects else Motion(velocity)
        self.count += 1
        self.forecast = self.tracker.forecast(sweep, 0.1)
        tracked = self.tracker.update(sweep, motion, find_movers(sweep, motion, 0.5))
        return tracked, np.split(rows, np.cumsum([thing.points for thing in things])[:-1])

    def ids(self, *things, **options):
        tracked, rows = self.step(*things, **options)
        return [int(np.median(tracked.ids[own])) for own in rows]


def test_a_clear_newcomer_is_reported_at_once_as_it_was_measured():
    tracked, _ = Run().step(Thing((10, 3), (0, 8), heading=np.pi / 2))
    (car,) = tracked.objects
    assert set(tracked.ids) == {car["id"]} == {1}
    np.testing.assert_allclose(tracked.motion.velocity - (0, 8, 0), 0, atol=1e-4)
    np.testing.assert_allclose(car[["x", "y", "z", "length", "width", "height"]].item(), (10, 3, 0.75, *CAR), atol=0.1)
    np.testing.assert_allclose(car[ORIENTATION].item(), (0, 0, 0.707, 0.707), atol=0.01)


def test_a_candidate_has_its_velocity_at_once_and_an_id_when_it_has_proved_itself():
    run = Run()
    for i in range(20):
        ghost = Thing((-10, 0), (0, 20 * (-1) ** i), WALKER, 0, 0.4, points=40)
        tracked, (ghosts, faint) = run.step(
            ghost, Thing((20 + 0.2 * i, 0), (2, 0), label=1, confidence=0.65, points=40)
        )
        assert not tracked.ids[ghosts].any()
        assert i or not tracked.ids[faint].any()
        np.testing.assert_allclose(tracked.motion.velocity[faint, 0], 2, atol=0.2)
    assert not tracked.motion.velocity[ghosts].any()
    assert tracked.ids[faint].all()
    assert len(tracked.objects) == 1


def test_the_filter_lessens_noise_and_knows_how_much_is_left():
    run, errors, sigmas = Run(noise=0.25), [], []
    for i in range(150):
        for walker in run.step(Thing((5 + 0.1 * i, 2), (1, 0), WALKER, confidence=0.65))[0].objects:
            errors.append(np.hypot(walker["vx"] - 1, walker["vy"]))
            sigmas.append(walker["velocity_sigma"])
    assert 140 <= len(errors) <= 150
    assert np.sqrt(np.mean(np.square(errors))) < 0.65 * 0.25 * np.sqrt(2)
    assert 0.3 < np.median(np.divide(errors, sigmas)) < 1.2


def test_one_bad_match_is_overruled():
    run = Run()
    for i in range(8):
        tracked, _ = run.step(Thing((i, 4), (10, 0)) if i < 7 else Thing((i, 4), (2, 3), confidence=0.4))
    assert set(tracked.ids) == {1}
    np.testing.assert_allclose(tracked.motion.velocity.mean(0), (10, 0, 0), atol=0.7)


def test_a_track_survives_a_second_unseen_while_the_robot_turns_and_then_ends():
    run = Run()
    for i in range(28):
        ego = make_pose((0.5 * i + 1e6, 0, 0), Rotation.from_euler("z", 0.05 * i).as_quat())
        tracked, _ = run.step(*[Thing((1e6 + 10 + 1.2 * i, 5), (12, 0))] * (not 15 <= i < 25), ego=ego)
        (car,) = moved(tracked.objects, make_pose((-1e6, 0, 0), (0, 0, 0, 1)) @ ego)
        assert car["id"] == 1
        np.testing.assert_allclose(car[["x", "y"]].item(), (10 + 1.2 * i, 5), atol=0.3)
        assert np.hypot(car["vx"] - 12, car["vy"]) < car["velocity_sigma"]
        if i:
            np.testing.assert_allclose(
                run.forecast.centre_m[0], (invert(ego) @ (1e6 + 10 + 1.2 * i, 5, 0, 1))[:2], atol=0.3
            )
    sigmas = [run.step(ego=ego)[0].objects["velocity_sigma"] for _ in range(22)]
    assert sigmas[10][0] > 3 * car["velocity_sigma"]
    assert not len(sigmas[-1])


def test_a_car_keeps_its_id_through_a_stop_at_a_light():
    run, x = Run(), 0.0
    for speed in [*np.arange(6, 0, -0.3), *[0] * 300, *np.arange(0, 4, 0.2)]:
        x += 0.1 * speed
        tracked, _ = run.step(Thing((x, 4), (speed, 0), label=0 if speed > 0.35 else NO_OBJECT))
        assert tracked.objects["id"].tolist() == [1]
        assert np.median(tracked.ids) == 1
        assert abs(tracked.motion.velocity[:, 0].mean() - speed) < 0.45
    assert abs(tracked.objects["x"][0] - x) < 0.3


def test_a_car_seen_from_behind_is_car_sized_and_then_as_long_as_it_was_seen():
    run = Run()
    for i, length in enumerate([0.3] * 5 + [5.4] * 5 + [0.3] * 20):
        (car,) = run.step(Thing((10 + i + length / 2, 0), (10, 0), (length, 1.8, 1.5)))[0].objects
        assert car["id"] == 1
        assert car["length"] == pytest.approx(4.4 if i < 5 else 5.4, abs=0.3)
        assert car["x"] - car["length"] / 2 == pytest.approx(10 + i, abs=0.3)


def test_a_turning_cars_heading_and_yaw_rate_are_followed():
    run = Run(noise=0.1)
    for angle in np.arange(0, 2, 0.04):
        direction = np.array([np.cos(angle), np.sin(angle)])
        thing = Thing(20 * direction[::-1] * (1, -1), 8 * direction, heading=angle, yaw_rate=0.4)
        (car,) = run.step(thing)[0].objects
    assert (car["yaw_rate"], 2 * np.arctan2(car["qz"], car["qw"])) == pytest.approx((0.4, angle), abs=0.05)
    assert car["width"] < 2.1


def test_a_truck_that_is_detected_in_parts_stays_one_object():
    run = Run()
    for i in range(12):
        parts = [Thing((i + 3 * side, 4), (10, 0), (5.5, 2.5, 3), (side > 0) * (i % 4 == 3)) for side in (-1, 1)]
        assert run.ids(*parts) == [1, 1]


def test_parts_that_were_first_seen_apart_become_one_object():
    run = Run()
    for i in range(6):
        ids = run.ids(*(Thing((i + 3 * side, 4), (10, 0), (5.5, 2.5, 3), (side > 0) * (i < 2)) for side in (-1, 1)))
    assert ids == [1, 1]


def test_a_walker_beside_a_car_that_comes_back_into_view_is_no_part_of_it():
    run = Run()
    for i in range(16):
        walker = Thing((9 + 0.15 * i, 6.2), (1.5, 0), WALKER, 1, 0.7, points=30)
        tracked, rows = run.step(*[Thing((-17 + 1.9 * i, 4), (19, 0))] * (not 10 <= i < 15), *[walker] * (i > 13))
    assert tracked.motion.velocity[rows[0], 0].mean() == pytest.approx(19, abs=0.5)
    assert tracked.motion.velocity[rows[1], 0].mean() == pytest.approx(1.5, abs=0.2)


def test_a_newcomer_is_listed_sooner_the_nearer_it_is():
    def sweeps_unlisted(x):
        run = Run()
        walkers = (Thing((x + 0.25 * i, 3), (2.5, 0), WALKER, confidence=0.85, points=40) for i in range(30))
        return [run.ids(walker) for walker in walkers].index([1])

    assert sweeps_unlisted(8) == 0
    assert sweeps_unlisted(60) > 0


@pytest.mark.parametrize(
    ("size", "speed", "kind"),
    [(CAR, 10, 1), ((12, 2.5, 3.1), 10, 2), (WALKER, 1.4, 3), ((1.8, 0.6, 1.7), 5, 4), ((0.7, 0.3, 0.5), 2, 0)],
    ids=["car", "bus", "walker", "cyclist", "dog"],
)
def test_a_class_lasts_through_poor_views(size, speed, kind):
    run = Run()
    for i in range(20):
        view = {"size": size} if i < 10 else {"size": np.minimum(size, (0.4, 0.4, 1.2)), "points": 12}
        (found,) = run.step(Thing((5 + 0.1 * speed * i, 4), (speed, 0), **view))[0].objects
        assert found["class"] == kind


def test_better_evidence_never_lowers_the_existence():
    inputs = np.random.default_rng(0).uniform(-1, 4, (500, len(existence.INPUTS)))
    before = existence.probabilities(inputs, existence.WEIGHTS)
    for column, sign in enumerate(existence.INPUTS.values()):
        better = inputs + sign * (np.arange(inputs.shape[1]) == column)
        assert (existence.probabilities(better, existence.WEIGHTS) >= before - 1e-12).all()


def test_a_long_hidden_track_does_not_take_over_someone_who_walks_where_it_is_expected():
    run = Run()
    for i in range(50):
        first = [Thing((5 + 0.12 * i, 0), (1.2, 0), WALKER)] * (i < 10)
        second = Thing((5 + 0.12 * i, max(4 - 0.1 * i, 0.3)), (1.2, -1.0 * (i < 37)), WALKER, 1)
        assert run.ids(*first, second)[-1] == 2


def test_neighbours_that_are_joined_for_a_while_keep_their_ids():
    run = Run()
    for i in range(25):
        walkers = [Thing((5 + 0.12 * i, side), (1.2, 0), WALKER, side * (not 12 <= i < 18)) for side in (0, 1)]
        assert run.ids(*walkers) == [1, 2]


def test_walkers_who_part_get_an_id_each():
    run = Run()
    for i in range(30):
        apart = 0.06 * max(i - 10, 0)
        other = Thing((5 + 0.12 * i, 0.5 + apart), (1.2, 0.6 * (i > 10)), WALKER, int(i > 13))
        ids = run.ids(Thing((5 + 0.12 * i, 0), (1.2, 0), WALKER), other)
    assert sorted(ids) == [1, 2]


def test_oncoming_walkers_do_not_swap():
    run = Run(noise=0.1)
    for i in range(40):
        walkers = [Thing((8 + way * 0.13 * (i - 20), 0.2 * way), (1.3 * way, 0), WALKER, way + 1) for way in (-1, 1)]
        assert run.ids(*walkers) == [1, 2]


def test_a_model_without_objects_gets_ids_and_keeps_its_velocities():
    run = Run(noise=0.3)
    for i in range(5):
        tracked, rows = run.step(Thing((i, 4), (10, 0)), Thing((-i, -4), (-10, 0)), has_objects=False)
    assert sorted(set(tracked.ids[own]).pop() for own in rows) == [1, 2]
    assert abs(tracked.motion.velocity[rows[0], :2] - vectors(tracked.objects, VELOCITY)[0, :2]).min() > 1e-3


def test_tracks_are_bounded_and_ids_are_never_given_twice():
    run, given = Run(), []
    for i in range(36):
        places = run.rng.uniform(-90, 90, (200, 2))
        tracked, _ = run.step(*(Thing(place, (5 + i, 0), WALKER, k, 0.99, points=2) for k, place in enumerate(places)))
        assert len(tracked.objects) <= MAX_TRACKS
        given += tracked.objects["id"][tracked.objects["age_s"] == 0].tolist()
        if i % 12 == 11:
            run.tracker.reset()
    assert len(given) == len(set(given)) > 2 * MAX_TRACKS


def test_objects_move_to_another_frame_as_scipy_moves_them():
    objects = Run().step(Thing((10, 3), (3, 8)))[0].objects
    turn = Rotation.from_euler("xyz", (170, 20, -60), degrees=True)
    found = moved(objects, make_pose((1, 2, 3), turn.as_quat()))
    np.testing.assert_allclose(vectors(found, CENTRE), turn.apply(vectors(objects, CENTRE)) + (1, 2, 3), atol=1e-5)
    np.testing.assert_allclose(vectors(found, VELOCITY), turn.apply(vectors(objects, VELOCITY)), atol=1e-5)
    expected = turn * Rotation.from_quat(vectors(objects, ORIENTATION))
    assert (Rotation.from_quat(vectors(found, ORIENTATION)) * expected.inv()).magnitude() < 1e-5


def test_a_hidden_walker_is_not_found_again_in_a_hedge():
    run = Run()
    for i in range(45):
        hedge = Thing((7.8, 2), (0, 0), (1, 1, 1.5), NO_OBJECT, points=400)
        tracked, _ = run.step(hedge, *[Thing((5 + 0.09 * i, 2), (0.9, 0), WALKER)] * (i < 15))
        assert not tracked.ids[:400].any()
    assert not len(tracked.objects)


def test_points_and_objects_agree_while_a_track_loses_its_evidence():
    run = Run()
    for i in range(12):
        tracked, _ = run.step(Thing((0, 4), (4, 0), confidence=0.3 if i else 0.9, points=40))
        assert set(tracked.ids) - {0} == set(tracked.objects["id"])
        assert i or len(tracked.objects)
    assert not len(tracked.objects)


def test_a_hidden_car_sets_nothing_moving_once_its_place_is_a_guess():
    run = Run()
    for i in range(40):
        parked = Thing((26, 4), (0, 0), label=NO_OBJECT)
        tracked, _ = run.step(parked, *[Thing((i, 4), (10, 0))] * (i < 16))
        assert not tracked.motion.velocity[: parked.points].any()


def test_the_points_of_a_car_that_waits_stand_exactly_still():
    run, x = Run(), 0.0
    for speed in [*np.arange(6, 0, -0.3), *[0] * 20]:
        x += 0.1 * speed
        tracked, _ = run.step(Thing((x, 4), (speed, 0), label=0 if speed > 0.35 else NO_OBJECT))
    assert np.median(tracked.ids) == 1
    assert not tracked.motion.velocity.any()


@pytest.mark.parametrize(
    ("size", "gap_m", "speed"),
    [(CAR, 3, 10), (VAN, 5.5, 10), (VAN, 2, 7)],
    ids=["a car close behind", "a van a car's length behind", "a slower van"],
)
def test_what_follows_a_van_is_no_part_of_it_though_the_gap_is_hidden(size, gap_m, speed):
    run, start_m = Run(), 20 - gap_m - (VAN[0] + size[0]) / 2
    for i in range(5):
        follower = Thing((start_m + 0.1 * speed * i, 4), (speed, 0), size, 1)
        assert run.ids(Thing((20 + i, 4), (10, 0), VAN, points=400), follower) == [1, 2]


def test_a_walker_who_gets_on_a_bicycle_becomes_a_rider_within_seconds():
    run, x = Run(), 0.0
    for speed, size in [(1.4, WALKER)] * 200 + [(each, (1.8, 0.6, 1.7)) for each in np.linspace(1.4, 5, 60)]:
        x += 0.1 * speed
        (found,) = run.step(Thing((x - 15, 4), (speed, 0), size))[0].objects
    assert (found["id"], found["class"]) == (1, 4)


def test_the_grass_under_a_drone_is_not_its_wheels():
    xyz = np.float32([(5, 0, 1.2), (9, 0, 8), (5, 0, 0.15), (9, 0, 0.15)])
    sweep = PreparedSweep(LevelCloud.of(xyz, 0), FLAT, xyz[:2], np.int32([0, 1, GROUND, GROUND]), np.eye(4))
    assert with_wheels(sweep, np.arange(2)).tolist() == [0, 1, 0, GROUND]


def test_the_part_of_a_car_that_the_model_leaves_still_goes_with_it():
    run = Run()
    for i in range(10):
        roof = Thing((10 + i, 4), (10, 0), (1.5, 1, 1.4), 0 if i < 8 else NO_OBJECT, points=30)
        tracked, (_, rows) = run.step(Thing((10 + i, 4), (10, 0)), roof)
        np.testing.assert_allclose(tracked.motion.velocity[rows, 0], 10, atol=0.1)


def test_a_fast_cars_parts_are_joined_though_their_speeds_differ_by_a_tenth():
    front, back = (Thing((20 + x, 4), (speed, 0), (2, 1.8, 1.5), k) for k, (x, speed) in enumerate(((1, 30), (-1, 27))))
    assert Run().ids(front, back) == [1, 1]
