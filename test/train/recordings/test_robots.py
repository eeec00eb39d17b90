"""Odd drivers, mounts, odometry and rigs, through `predict`. With -s, the tests print their figures."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from helpers import clouds_in, points_of, town_drive, velocities_of
from robots import (
    DRIVERS,
    case_shots,
    drive_shots,
    estimate,
    records,
    score_case,
    score_drive,
    two_sensors,
    velocities_in,
)
from uniflow_core import State
from uniflow_core.common.settings import Settings
from uniflow_core.ops.se3 import make_pose
from uniflow_train.recordings.folders import FolderOptions
from uniflow_train.recordings.messages import transform_message
from uniflow_train.results.predict import predict
from uniflow_train.simulation.drive import Drive, DriveOptions
from uniflow_train.simulation.layout import Place

PAIR = ["/left/points", "/right/points"]
ROOF = {"beams": 64, "height_m": 1.9, "rate_hz": 10, "rain": 0}


def turn(angles, shift=(0, 0, 0)):
    return make_pose(shift, Rotation.from_euler("xyz", angles, degrees=True).as_quat())


def show(name, **figures):
    print(f"\n{name}:", {key: {k: round(float(v), 4) for k, v in value.items()} for key, value in figures.items()})


def moving_shares(bag, topic="/flow/points"):
    return [(points_of(cloud)["flow_state"] == State.MOVING).mean() for cloud in clouds_in(bag, topic)]


def is_estimated(bag, topic="/flow/points"):
    return [bool(points_of(cloud)["flow_state"].max() > State.GROUND) for cloud in clouds_in(bag, topic)]


@pytest.fixture(scope="module")
def kitti(data, tmp_path_factory):
    output = tmp_path_factory.mktemp("kitti") / "flow"
    predict(data / "cases/kitti/bag", output, Settings())
    return case_shots("kitti"), velocities_in(output)


@pytest.fixture(scope="module")
def town():
    return drive_shots(town_drive(9))


@pytest.mark.parametrize("name", DRIVERS)
def test_every_drivers_layout_gives_the_same_velocities(kitti, tmp_path, name):
    (shots, expected), driver = kitti, DRIVERS[name]
    found = velocities_in(estimate(tmp_path, records(shots, driver=driver), deskew=False)[1])
    for shot in shots:
        rows = driver.cloud(shot.xyz, shot.stamp_ns, 0)[1]
        np.testing.assert_allclose(found[shot.stamp_ns][rows], expected[shot.stamp_ns], atol=0.01, rtol=0)
        assert np.isnan(np.delete(found[shot.stamp_ns], rows, 0)).all()


@pytest.mark.parametrize("angles", [(180, 0, 70), (0, 20, 0), (0, 0, -90)])
@pytest.mark.parametrize("has_tf", [True, False])
def test_any_mount_scores_the_same(kitti, tmp_path, angles, has_tf):
    (shots, expected), mount = kitti, turn(angles)
    found = velocities_in(estimate(tmp_path, records([s.remounted(mount) for s in shots], has_tf, has_tf))[1])
    before, after = (
        score_case("kitti", expected),
        score_case("kitti", {k: v @ mount[:3, :3].T for k, v in found.items()}),
    )
    show(f"mount {angles}, TF {has_tf}", before=before, after=after)
    # Without TF the poses and the grid are others too, so the limits are those for ICP.
    assert abs(after["moving_error"] - before["moving_error"]) <= (0.01 if has_tf else 0.05)
    assert after["false_moving"] <= before["false_moving"] + 0.02


@pytest.mark.parametrize(
    ("height_m", "seeds"),
    [(0.3, range(4)), (3.5, range(4)), (0.3, [0]), (3.5, [0])],
    ids=["lowest", "highest", "lowest, first scene", "highest, first scene"],
)
def test_the_lowest_and_the_highest_mount_need_no_tf(tmp_path, height_m, seeds):
    options = DriveOptions(5, Place.TOWN, **ROOF | {"height_m": height_m})
    drives = (drive_shots(Drive(3_000_001 + seed, options)) for seed in seeds)
    runs = [(estimate(tmp_path, records(shots, False, False))[1], "/flow/points", truths) for shots, truths in drives]
    figures = score_drive(*runs)
    show(f"{height_m} m high", figures=figures)
    assert figures["moving_error"] < 0.3
    assert figures["false_moving"] < 0.02


@pytest.mark.parametrize(("name", "count", "field"), [("luminar.bag", 5, "time_nsec"), ("ouster.mcap", 2, "t, in ns")])
def test_real_driver_recordings_need_no_option(data, tmp_path, name, count, field):
    report = predict(data / "drivers" / name, tmp_path / "out", Settings())
    clouds = clouds_in(tmp_path / "out")
    points = points_of(clouds[-1])
    missing = (points["x"] == 0) & (points["y"] == 0)
    assert len(clouds) == count
    assert not points["flow_state"][missing].any()
    assert (points["flow_state"][~missing] != State.NOT_ESTIMATED).mean() > 0.8
    assert report.choices[0].startswith("ego motion: icp")
    assert field in report.choices[1]
    if name == "luminar.bag":  # Its lane lies on an embankment, and is empty.
        lane = (abs(points["x"]) < 2) & (points["y"] < 60)
        assert (points["flow_state"][lane] == State.GROUND).mean() > 0.98


def test_both_oncoming_cars_are_found_in_ten_real_nuscenes_sweeps(data, tmp_path):
    points = np.fromfile(data / "native/nuscenes/ten_sweeps_float16.bin", np.float16).reshape(-1, 5).astype(np.float32)
    for number, age in enumerate(np.unique(points[:, 4])[::-1]):
        points[points[:, 4] == age, :4].tofile(tmp_path / f"{number}.bin")
    predict(tmp_path, tmp_path / "out", Settings(), folder=FolderOptions(rate_hz=20))
    cloud = clouds_in(tmp_path / "out")[-1]
    x, y = points_of(cloud)["x"], points_of(cloud)["y"]
    for low, high in ((-18, -11), (18, 24)):  # The lane to the right, with y forward, off the ground.
        car = (abs(x - 4) < 1.7) & (low < y) & (y < high) & (points_of(cloud)["flow_state"] > State.GROUND)
        vx, vy, _ = np.median(velocities_of(cloud)[car], axis=0)
        print(f"\nnuScenes car of {car.sum()} points: {vx:.1f}, {vy:.1f} m/s")
        assert vy < -5
        assert abs(vx) < 2


def assert_icp_costs_little(name, with_tf, without):
    show(name, tf=with_tf, icp=without)
    assert without["false_moving"] <= with_tf["false_moving"] + 0.02
    assert without["moving_error"] <= with_tf["moving_error"] + 0.05


@pytest.mark.parametrize("name", ["av2", "dgp"])
def test_icp_stands_in_for_tf_on_real_recordings(data, tmp_path, name):
    predict(data / "cases" / name / "bag", tmp_path / "tf", Settings())
    report, output = estimate(tmp_path, records(case_shots(name), False, False))
    assert not report.warnings()
    assert_icp_costs_little(name, *(score_case(name, velocities_in(each)) for each in (tmp_path / "tf", output)))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("compensated", [True, False])
def test_icp_stands_in_for_tf_on_a_motorway_in_traffic(tmp_path, seed, compensated):
    options = DriveOptions(9, Place.MOTORWAY, compensated=compensated, speed_m_s=28, **ROOF)
    shots, truths = drive_shots(Drive(3_000_100 + seed, options))
    bags = (estimate(tmp_path, records(shots, has_tf, has_tf))[1] for has_tf in (True, False))
    assert_icp_costs_little(f"motorway {seed}", *(score_drive((bag, "/flow/points", truths)) for bag in bags))


def bend(folder, compensated, seed=0, has_tf=True, **settings):
    options = DriveOptions(7, Place.TOWN, compensated=compensated, speed_m_s=25, bend=1 / 100, **ROOF)
    shots, truths = drive_shots(Drive(3_000_200 + seed, options))
    return estimate(folder, records(shots, has_tf), **settings)[1], "/flow/points", truths


def test_deskewing_in_a_bend_is_as_good_as_compensated_clouds(tmp_path):
    runs = bend(tmp_path, True), bend(tmp_path, False, deskew=False), bend(tmp_path, False)
    compensated, skewed, deskewed = map(score_drive, runs)
    show("bend", compensated=compensated, skewed=skewed, deskewed=deskewed)
    assert skewed["static_cm"] >= compensated["static_cm"] + 0.5
    assert deskewed["static_cm"] <= compensated["static_cm"] + 0.2


@pytest.mark.parametrize("seeds", [range(4), [0]], ids=["four scenes", "first scene"])
def test_deskewing_in_a_bend_needs_no_odometry(tmp_path, seeds):
    compensated = score_drive(*(bend(tmp_path, True, seed) for seed in seeds))
    icp = score_drive(*(bend(tmp_path, False, seed, has_tf=False) for seed in seeds))
    show("bends by ICP", compensated=compensated, icp=icp)
    assert icp["static_cm"] <= compensated["static_cm"] + 0.2


@pytest.mark.parametrize("has_odometry", [True, False])
def test_kitti_split_between_two_sensors_scores_as_the_whole(kitti, tmp_path, has_odometry):
    (shots, _), mounts = (
        kitti,
        {"left": turn((0, 10, 90), (0.5, 0.8, -0.2)), "right": turn((180, 0, -30), (-1, -0.7, 0.3))},
    )
    sides = {shot.stamp_ns: {"left": shot.xyz[:, 1] > 0, "right": shot.xyz[:, 1] <= 0} for shot in shots}
    halves = [
        s._replace(xyz=s.xyz[sides[s.stamp_ns][name]]).remounted(mounts[name], name) for s in shots for name in mounts
    ]
    whole = velocities_in(estimate(tmp_path, records(shots, has_odometry))[1])
    report, output = estimate(tmp_path, records(halves, has_odometry), PAIR)
    joined = {stamp: np.empty_like(each) for stamp, each in whole.items()}
    for name, mount in mounts.items():
        assert {cloud.header.frame_id for cloud in clouds_in(output, f"/flow/{name}/points")} == {name}
        for stamp, velocities in velocities_in(output, f"/flow/{name}/points").items():
            joined[stamp][sides[stamp][name]] = velocities @ mount[:3, :3].T
    before, after = score_case("kitti", whole), score_case("kitti", joined)
    show(f"split, odometry {has_odometry}", whole=before, split=after)
    assert not report.warnings()
    assert abs(after["moving_error"] - before["moving_error"]) <= 0.02


@pytest.mark.parametrize("has_odometry", [True, False])
def test_sensors_out_of_phase_score_as_those_in_phase(tmp_path, has_odometry):
    def figures(late):
        results = []
        for seed, place in enumerate((Place.TOWN, Place.TOWN, Place.MOTORWAY)):
            drive = Drive(3_000_300 + seed, DriveOptions(14, place, 32, 1.9, 20, compensated=False, rain=0))
            shots, truths = two_sensors(drive, late)
            report, output = estimate(tmp_path, records(shots, has_odometry), PAIR)
            assert not report.warnings()
            results += [(output, f"/flow{topic}", own) for topic, own in zip(PAIR, truths, strict=True)]
        return score_drive(*results)

    together, apart = figures(0), figures(1)
    show(f"phase, odometry {has_odometry}", together=together, apart=apart)
    assert abs(apart["moving_error"] - together["moving_error"]) <= 0.03


@pytest.mark.parametrize(("silent", "other"), [("left", "right"), ("right", "left")])
def test_a_silent_sensor_stalls_nothing_and_rejoins_without_false_motion(tmp_path, silent, other):
    shots, _ = two_sensors(town_drive(26, rate_hz=20), 0)
    stamps_ns = sorted({shot.stamp_ns for shot in shots})
    kept = [shot for shot in shots if shot.sensor != silent or shot.stamp_ns not in stamps_ns[3:9]]
    report, output = estimate(tmp_path, records(kept), PAIR)
    assert is_estimated(output, f"/flow/{silent}/points") == [False, True, True, False, silent == "left", True]
    assert sum(is_estimated(output, f"/flow/{other}/points")) >= (11 if other == "left" else 8)
    assert any(f"/{silent}/points is silent" in line for line in report.warnings())
    assert any("the step before lacked that LiDAR" in line for line in report.warnings()) == (silent == "right")


def test_a_second_sensor_on_another_clock_or_without_a_mount_is_named(tmp_path):
    shots, _ = two_sensors(town_drive(16, rate_hz=20), 0)
    for change, cause in (({"stamp_ns": 5 * 10**9}, "one clock"), ({"frame_id": "stray"}, "that LiDAR's mount")):
        items = [(t, at, replace(m, **change) if t == PAIR[1] else m) for t, at, m in records(shots)]
        report, output = estimate(tmp_path, items, PAIR)
        assert is_estimated(output, "/flow/left/points") == [False] + [True] * 6
        assert is_estimated(output, "/flow/right/points") == [False] * 7
        assert cause in report.warnings()[0]


@pytest.mark.parametrize("name", ["kitti", "av2", "dgp"])
@pytest.mark.parametrize("ego_motion", ["none", "auto"])
def test_a_noisy_fixed_sensor_sees_nothing_move(data, tmp_path, name, ego_motion):
    shot, rng, shots = case_shots(name)[0], np.random.default_rng(0), []
    for index in range(8):
        xyz = shot.xyz[(rng.random(len(shot.xyz)) > 0.05) & shot.xyz.any(1)]
        xyz *= 1 + rng.normal(0, 0.02, (len(xyz), 1)) / np.linalg.norm(xyz, axis=1, keepdims=True)
        shots.append(shot._replace(xyz=xyz, stamp_ns=shot.stamp_ns + index * 10**8))
    output = estimate(tmp_path, records(shots, False, False), ego_motion=ego_motion)[1]
    print(f"\nfixed {name}, {ego_motion}: at most {max(moving_shares(output)):.3%} moving")
    assert all(is_estimated(output)[1:])
    assert max(moving_shares(output)) < 0.002


@pytest.mark.parametrize(
    ("jump", "is_corrected"),
    [
        (turn((0, 0, 0), (0.4, 0, 0)), True),
        (turn((0, 0, 0), (0, -1, 0)), True),
        (turn((0, 0, 3)), True),
        (turn((0, 0, 90), (50, 0, 0)), False),
    ],
)
def test_an_odometry_jump_publishes_no_false_motion(town, tmp_path, jump, is_corrected):
    shots, truths = town
    shift = shots[4].odom_from_base @ jump @ np.linalg.inv(shots[4].odom_from_base)
    jumped = shots[:4] + [shot._replace(odom_from_base=shift @ shot.odom_from_base) for shot in shots[4:]]
    report, output = estimate(tmp_path, records(jumped))
    assert is_estimated(output) == [False, True, True, True, is_corrected, True, True, True]
    assert score_drive((output, "/flow/points", truths))["false_moving"] < 0.02
    assert "the odometry jumped" in report.warnings()[0]


def test_a_robot_that_really_swerves_keeps_its_history(town, tmp_path):
    shots, swerve = town[0], turn((0, 0, 8), (0.5, 0, 0))
    for_real = [
        shot._replace(xyz=shot.remounted(np.linalg.inv(shot.base_from_lidar) @ swerve @ shot.base_from_lidar).xyz,
                      odom_from_base=shot.odom_from_base @ swerve)
        for shot in shots[4:]
    ]  # fmt: skip
    report, output = estimate(tmp_path, records(shots[:4] + for_real))
    assert all(is_estimated(output)[1:])
    assert not report.warnings()


def test_auto_follows_odometry_that_starts_late_and_stops(tmp_path):
    shots, truths = drive_shots(town_drive(31))
    start_ns, stop_ns = shots[10].stamp_ns, shots[20].stamp_ns
    # Each transform is recorded 30 ms after its cloud, so a cloud that does not wait never finds it.
    items = [
        (t, at + 3 * 10**7 * (t == "/tf"), m) for t, at, m in records(shots) if t != "/tf" or start_ns <= at < stop_ns
    ]
    report, output = estimate(tmp_path, items)
    sources = [line.split(",")[0] for line in report.choices if line.startswith("ego motion")]
    assert sources == ["ego motion: icp", "ego motion: tf", "ego motion: icp"]
    assert is_estimated(output).count(False) == 3
    assert score_drive((output, "/flow/points", truths))["false_moving"] < 0.02
    assert any("ICP stands in" in line and "covers" in line for line in report.warnings())


def test_a_simulator_that_restarts_does_not_reuse_its_old_poses(tmp_path):
    first = drive_shots(town_drive(16))[0]
    moved = [shot._replace(odom_from_base=turn((0, 0, 0), (0, 2, 0)) @ shot.odom_from_base) for shot in first[:4]]
    again = [(t, at + 2 * 10**9 + 10**7 * (t == "/tf"), m) for t, at, m in records(moved, mounts=False)]
    clouds = clouds_in(estimate(tmp_path, [*records(first), *again])[1])
    np.testing.assert_allclose(velocities_of(clouds[16]), velocities_of(clouds[1]), atol=0.01)


def test_the_robots_own_body_can_be_masked(town, tmp_path):
    shots, rng = town[0][:4], np.random.default_rng(0)
    body = rng.uniform((-2.2, -0.8, 1.2), (-1.2, 0.8, 1.25), (2000, 3)).astype(np.float32)
    seen = shots[0]._replace(xyz=body).remounted(shots[0].base_from_lidar).xyz
    with_body = [shot._replace(xyz=np.vstack([seen, shot.xyz])) for shot in shots]
    masked, clean = (
        velocities_of(clouds_in(estimate(tmp_path, records(each), body_box_m=[-2.3, 2.3, -1, 1, 0, 2])[1])[-1])
        for each in (with_body, shots)
    )
    assert np.isnan(masked[:2000]).all()
    np.testing.assert_array_equal(masked[2000:], clean)


def test_noisy_odometry_is_refined(tmp_path):
    def figures(noise, **settings):
        rng, results = np.random.default_rng(0), []
        for seed, place in enumerate((Place.TOWN, Place.SQUARE, Place.MOTORWAY)):
            shots, truths = drive_shots(Drive(3_000_400 + seed, DriveOptions(7, place, compensated=True, **ROOF)))
            errors = (turn((0, 0, rng.normal(0, 0.15 * noise)), (*rng.normal(0, 0.04 * noise, 2), 0)) for _ in shots)
            noisy = [shot._replace(odom_from_base=shot.odom_from_base @ next(errors)) for shot in shots]
            results.append((estimate(tmp_path, records(noisy), **settings)[1], "/flow/points", truths))
        return score_drive(*results)

    exact, raw, refined = figures(0, refine_odometry=False), figures(1, refine_odometry=False), figures(1)
    show("noisy odometry", exact=exact, raw=raw, refined=refined)
    assert raw["false_moving"] > exact["false_moving"] + 0.005
    assert refined["false_moving"] < exact["false_moving"] + 0.003
    assert refined["moving_error"] < exact["moving_error"] + 0.03


def test_a_jump_between_the_first_two_sweeps_is_refined(town, tmp_path):
    (first, *rest), truths = town
    jumped = [shot._replace(odom_from_base=turn((0, 0, 0), (1, 0.5, 0)) @ shot.odom_from_base) for shot in rest[:3]]
    outputs = [estimate(tmp_path, records([first, *later]))[1] for later in (rest[:3], jumped)]
    steady, refined = (score_drive((output, "/flow/points", truths))["false_moving"] for output in outputs)
    assert is_estimated(outputs[1]) == [False, True, True, True]
    assert refined < steady + 0.005


def test_auto_settles_on_icp_when_tf_is_only_sometimes_in_time(tmp_path):
    shots = [shot._replace(xyz=shot.xyz[::4]) for shot in drive_shots(town_drive(41))[0]]
    slow = {shot.stamp_ns for shot in shots[::5]}
    items = [(t, at + 15 * 10**7 * (t == "/tf"), m) for t, at, m in records(shots) if t != "/tf" or at in slow]
    assert is_estimated(estimate(tmp_path, items)[1]).count(False) <= 4


def test_a_cloud_in_the_odometrys_frame_waits_for_the_base(town, tmp_path):
    items = []
    for shot in town[0][:3]:
        odom_from_base = turn((0, 0, 0), (300, 0, 0)) @ shot.odom_from_base
        xyz = shot.remounted(np.linalg.inv(odom_from_base @ shot.base_from_lidar)).xyz
        (_, at, pose), (_, _, cloud) = records([shot._replace(xyz=xyz, odom_from_base=odom_from_base)], mounts=False)
        items += [("/points", at, replace(cloud, frame_id="odom")), ("/tf", at + 4 * 10**6, pose)]
    assert is_estimated(
        estimate(tmp_path, [("/tf", 0, transform_message("odom", "base_link", 0, np.eye(4))), *items])[1]
    ) == [False, True, True]
