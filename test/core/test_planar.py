"""Planar scans: decoding each driver's, and the motion that is found in a simulated room."""

import numpy as np
import pytest

from planar_world import DRIVERS, Cart, Scanner, Walker, World, box, driving
from uniflow_core import FlowEstimator, State, Sweep, UniflowError
from uniflow_core.common.settings import EstimatorSettings, Settings
from uniflow_core.common.types import SweepSource
from uniflow_core.io.laser_scan import ScanCloud
from uniflow_core.pipeline.pipeline import Pipeline
from uniflow_core.preprocess.scan_image import BIN_RAD, BINS, bin_of
from uniflow_core.stream.layers import LayerFilter
from uniflow_core.stream.records import ReceivedCloud
from uniflow_train.labelling.survey import survey
from uniflow_train.recordings.messages import CLOUD, SCAN, scan_message
from uniflow_train.recordings.reader import open_bag
from uniflow_train.recordings.recording import Reading
from uniflow_train.results.predict import predict

MOVERS = [Walker(4 + 2.5j, -1.1), Walker(-3 - 2.2j, 1.2 + 0.1j), Cart(-3 + 1.6j, 0.9)]


@pytest.fixture(scope="module")
def planar():
    return FlowEstimator("planar")


def score(estimator, world, scanner, has_tf=True, seconds=3.5):
    estimator.reset()
    sweeps = (world.sweep(scanner, number, has_tf) for number in range(round(seconds * scanner.rate_hz)))
    return world.score([(sweep.stamp_ns, estimator.step(sweep).objects) for sweep in sweeps], scanner)


def message(**fields):
    scan = scan_message(World().scan(Scanner(rays=8), 0)[0])
    vars(scan).update(fields)
    return scan


def test_only_a_range_within_the_limits_is_a_return():
    ranges = np.array([2, np.inf, -np.inf, np.nan, 0, 12, 13, 0.05], np.float32)
    cloud = ScanCloud.from_message(message(ranges=ranges, angle_min=np.pi / 2))
    xyz = cloud.columns("x", "y", "z")
    np.testing.assert_allclose(xyz[0], (0, 2, 0), atol=1e-6)
    assert np.isnan(xyz[1:]).all()
    static = cloud.static(np.array([State.MOVING] + [State.NOT_ESTIMATED] * 7)).scan.ranges
    np.testing.assert_array_equal(static, [np.nan, *ranges[1:]])


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"angle_increment": 0.0}, "angle_increment 0"),
        ({"angle_min": np.nan}, "angle_min is nan"),
        ({"angle_increment": 45.0}, "degrees"),
        ({"range_max": 0.0}, "no range is valid"),
    ],
)
def test_a_malformed_scan_is_refused_with_its_cause(fields, cause):
    with pytest.raises(UniflowError, match=cause):
        ScanCloud.from_message(message(**fields))


@pytest.mark.parametrize(("named", "used"), [("", "a"), ("b", "b")])
def test_one_layer_of_several_is_used(named, used):
    layers = LayerFilter()
    scans = [World().scan(Scanner(rays=8, frame=frame), number)[0] for number in range(9) for frame in "abc"]
    kept = [each.frame_id for each in scans if not layers.refuse(ReceivedCloud(each, 0, 0), Settings(scan_frame=named))]
    assert kept[-9:] == [used] * 9


@pytest.mark.parametrize(
    ("scanner", "has_tf"),
    [*((each, True) for each in DRIVERS.values()), (DRIVERS["rplidar"], False), (Scanner(rate_hz=50), False)],
    ids=[*DRIVERS, "rplidar-icp", "50-hz-icp"],
)
def test_a_moving_robot_finds_walkers_and_a_cart(planar, scanner, has_tf):
    figures = score(planar, World(MOVERS, driving), scanner, has_tf)
    assert figures["found"] >= 0.9
    assert figures["error_m_s"] <= 0.2
    assert figures["ids"] == 1


@pytest.mark.parametrize(
    "world",
    [
        World([Walker(5 + 1.3j, -1), Walker(5.2 + 2j, -1)], driving),
        World([Walker(5 + 2j, -1), Walker(5.9 + 2j, -1)]),
        World([Walker(-0.8 + 0j, 0.55)], driving),
        World(MOVERS[:2], walls=[], poles=[]),
        World([], driving, carried=[(0.2 + 0.2j, 0.02), (-0.25 - 0.1j, 0.05), (0.1 - 0.4j, 0.1)]),
    ],
    ids=["side-by-side", "in-file", "followed", "no-background", "own-posts"],
)
def test_each_person_is_one_object_and_nothing_else_is(planar, world):
    figures = score(planar, world, Scanner())
    assert figures["found"] >= 0.9
    assert figures["phantoms"] <= 0.1


@pytest.fixture(scope="module")
def circling(planar):
    posts = [(2 + 0.3j + 0.9 * np.exp(1j * angle), 0.04) for angle in range(6)]
    robot = Cart(2 - 1.2j, 1 + 0j, 0.5, 0.3, turn_rad_s=1 / 1.5)
    return score(planar, World([robot], poles=posts), Scanner(rate_hz=12), seconds=5)


def test_a_small_robot_keeps_its_id_between_posts(circling):
    assert circling["found"] >= 0.9
    assert circling["ids"] == 1
    assert circling["error_m_s"] < 0.22  # The known miss below must not grow.


@pytest.mark.xfail(
    strict=True,
    raises=AssertionError,
    reason="the error is 0.21 m/s: the velocity lags by 0.2 s, and the posts hide parts",
)
def test_a_small_robot_is_measured_well_on_a_curve(circling):
    assert circling["error_m_s"] <= 0.2


def test_a_flat_cloud_chooses_the_planar_model_by_itself():
    estimator = FlowEstimator()
    assert score(estimator, World(MOVERS[:1]), Scanner(), has_tf=False)["found"] == 1
    estimator.step(Sweep(np.random.default_rng(0).uniform(-9, 9, (3000, 3)), 0))
    assert "some clouds are flat" in estimator.restart_cause


def test_predict_joins_a_front_and_a_rear_scanner(tmp_path):
    front = Scanner(360, np.pi, 5, place=0.3, frame="front")
    rear = Scanner(361, np.pi, 5, place=-0.3, yaw=np.pi, phase_s=0.09, frame="rear")
    world = World(MOVERS[:2])
    bag = world.record(tmp_path / "bag", [front, rear], 4)
    with pytest.raises(UniflowError, match="several scan topics"):
        predict(bag, tmp_path / "out", Settings())
    assert not predict(bag, tmp_path / "out", Settings(), ["front", "rear"]).warnings()
    with open_bag(tmp_path / "out") as out:
        assert {"/flow/front", "/flow/rear", "/flow/objects"} <= set(out.topics_of(CLOUD))
        for scanner in (front, rear):
            topic = f"/flow/static_scan/{scanner.frame}"
            assert out.topics[topic] == (SCAN, 20)
            is_removed = np.concatenate([np.isnan(each.message.ranges) for each in out.read([topic])][3:])
            is_mover = np.concatenate([world.scan(scanner, number)[1] >= 0 for number in range(3, 20)])
            assert is_removed[is_mover].mean() > 0.9
            assert is_removed[~is_mover].mean() < 0.005


def test_label_and_hindsight_refuse_scans(tmp_path):
    bag = World().record(tmp_path / "bag", [Scanner()], 0.3)
    with pytest.raises(UniflowError, match="planar scans"):
        survey(bag, Reading(Settings()), print)
    with pytest.raises(UniflowError, match="planar scans"):
        predict(bag, tmp_path / "out", Settings(), hindsight=True)
    assert not (tmp_path / "out").exists()


STREET = [*box(0, 70, 16), *box(9 - 7j, 2, 2), *box(-6 + 7j, 2, 2)]


def states_of(estimator, world, scans):
    """Return for each scan but the first the velocities and states of the movers' rays, and the others' states."""
    estimator.reset()
    scanner = Scanner(1440, range_m=40)
    flows = [estimator.step(world.sweep(scanner, number)) for number in range(scans)]
    hits = [world.scan(scanner, number)[1] >= 0 for number in range(scans)]
    pairs = zip(flows[1:], hits[1:], strict=True)
    return [(flow.velocities[hit], flow.states[hit], flow.states[~hit]) for flow, hit in pairs]


@pytest.mark.parametrize("velocity", [6.0, -9.0], ids=["receding", "oncoming"])
def test_a_van_is_measured_whole_from_its_second_scan(planar, velocity):
    for offset_m in np.linspace(0, 0.4, 9):  # Which rays graze its side depends on its place.
        van = Cart(11 + 3j + offset_m * (1 + 1j), complex(velocity), 4.5, 1.9)
        for velocities, _, others in states_of(planar, World([van], walls=STREET, poles=[]), 5):
            errors = np.linalg.norm(np.nan_to_num(velocities) - (velocity, 0, 0), axis=1)
            assert errors.mean() < 0.2 * abs(velocity)
            assert not (others == State.MOVING).any()


@pytest.mark.parametrize(
    "mover", [Cart(6 - 3j, 0.55j), Cart(-9 + 4j, 30 + 0j, 0.5, 0.5)], ids=["too-slow-to-tell-yet", "too-fast-to-follow"]
)
def test_a_mover_that_is_not_measured_is_not_called_static(planar, mover):
    for _, states, _ in states_of(planar, World([mover], walls=STREET, poles=[]), 3):
        assert not (states == State.STATIC).any()


def test_the_walls_are_static_after_half_a_second(planar):
    planar.reset()
    flows = [planar.step(World([], driving).sweep(Scanner(), number)) for number in range(8)]
    assert (flows[-1].states == State.STATIC).mean() > 0.9


@pytest.mark.parametrize(
    ("carts", "walls"),
    [([Cart(2 + 0j, 1 + 0j, 1, 1.6)], []), ([Cart(2 + 0j, 1 + 0j, 1, 4)], box(-3, 0.2, 3))],
    ids=["a cart in the open", "a wide load and a short wall"],
)
def test_odometry_is_not_overruled_by_what_keeps_pace(planar, carts, walls):
    world = World(carts, lambda time_s: (time_s + 0j, 0 * time_s), walls, poles=[])
    planar.reset()
    for number in range(15):
        planar.step(world.sweep(Scanner(), number))
        assert not planar.warnings


def test_a_scanner_without_tf_follows_a_sudden_turn(planar):
    world = World(MOVERS, lambda time_s: (-2 + 0.5 * time_s + 0j, 0.3 * (time_s > 0.95)))
    planar.reset()
    for number in range(11):
        flow = planar.step(world.sweep(Scanner(is_snapshot=True, is_timed=False), number, has_tf=False))
    assert np.arcsin(flow.odom_from_lidar[1, 0]) == pytest.approx(0.3, abs=0.01)


@pytest.mark.parametrize("driver", ["rplidar", "rplidar-untimed", "urg", "sick"])
def test_rays_that_run_backwards_in_time_are_found_out(driver):
    pipeline, scanner = Pipeline(EstimatorSettings(model="planar")), DRIVERS[driver]
    world = World(MOVERS, lambda time_s: driving(np.maximum(time_s - 1, 0)))  # It stands at first, which tells nothing.
    for number in range(round(3.5 * scanner.rate_hz)):
        pipeline.add([SweepSource(world.sweep(scanner, number))])
    assert any("from the last ray on" in choice for choice in pipeline.choices()) == scanner.is_reversed


def test_a_bearing_falls_in_the_bin_of_its_exact_angle():
    for off in (-0.49, 0.49):  # Of a bin, from its middle.
        found = [bin_of(7 * np.exp(1j * ((number + off) * BIN_RAD - np.pi))) for number in range(BINS)]
        assert found == list(range(BINS))
