import math
from collections import Counter
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from scipy.spatial import cKDTree
from typer.testing import CliRunner

from uniflow_core.ops.se3 import invert, make_pose, transform
from uniflow_train import cli
from uniflow_train.simulation import generate
from uniflow_train.simulation.drive import Drive, DriveOptions
from uniflow_train.simulation.hazards import Hazard, draw_hazards
from uniflow_train.simulation.layout import Place
from uniflow_train.simulation.motion import Motion
from uniflow_train.simulation.sensors import Lidar
from uniflow_train.stores.categories import Category

HEIGHT_M, COLUMNS = 1.8, 900
ELEVATIONS = np.radians(np.linspace(-20, 4, 49))
LEVEL_BEAM = 40
MOUNT = make_pose((0, 0, HEIGHT_M), (0, 0, 0, 1))
EXACT = Lidar(MOUNT, ELEVATIONS, 0 * ELEVATIONS, COLUMNS, 0, 2 * math.pi, 0, True, 0, 120.0, 0, 0, 0)
SEEDS = range(6)
KINDS = list(Hazard)


def drive_with(kind, seed, sweeps=3, place=Place.TOWN, **options):
    """A dry, straight and level drive with an exact sensor, and one hazard or none."""
    fixed = {"rate_hz": 10, "grade": 0, "compensated": True, "rain": 0, "bend": 0, "rig": (EXACT,)}
    return Drive(seed, DriveOptions(sweeps, place, forced_hazards=frozenset({kind} - {None}), **fixed | options))


def seen(drive, index=1):
    """Return the points and the mean velocity of each road user in a sweep."""
    sweep = drive.sweep(index)
    velocities, tracks = drive.velocities(index, sweep), sweep.labels.track_id
    return {int(i): (sweep.xyz[tracks == i], velocities[tracks == i].mean(axis=0)) for i in np.unique(tracks) if i}


def with_and_without(kind, count, **options):
    return [sum(count(drive_with(each, seed, **options)) for seed in SEEDS) for each in (kind, None)]


def ego_speeds(drive):
    positions = drive.ego_poses(np.arange(drive.sweeps) * drive.interval_s)[:, :2, 3]
    return np.linalg.norm(np.diff(positions, axis=0), axis=1) / drive.interval_s


def above_ground(drive, sweep):
    x, y, z = transform(sweep.world_from_frame, sweep.xyz).T
    return z - drive.world.terrain.heights(x, y)


@pytest.mark.parametrize(
    ("seed", "points", "mean_m", "mean_flow_m"),
    [(0, 58793, 6.30614, 0.01522), (1, 20671, 6.35989, 0.14824), (2, 65663, 2.57816, 0.00365)],
)
def test_without_hazards_a_seed_gives_the_released_sweep(seed, points, mean_m, mean_flow_m):
    sweep = Drive(seed, DriveOptions(3)).sweep(1)
    measured = (len(sweep.xyz), abs(sweep.xyz).mean(dtype=float), abs(sweep.labels.total_flow_m).mean(dtype=float))
    assert measured == pytest.approx((points, mean_m, mean_flow_m), rel=1e-4, abs=1e-5)


def test_a_whole_number_as_the_range_limit_does_not_round_the_ranges():
    whole, real = (drive_with(None, 0, rig=(replace(EXACT, max_range_m=m),)).sweep(0) for m in (120, 120.0))
    np.testing.assert_array_equal(whole.xyz, real.xyz)


def test_scenes_hold_several_kinds_and_not_the_same_ones():
    full, half = (
        [frozenset(draw_hazards(seed, Place.TOWN, 0.5, scale, frozenset())) for seed in range(400)]
        for scale in (1, 0.5)
    )
    counts = Counter(kind for kinds in full for kind in kinds)
    assert set(counts) == set(KINDS[: KINDS.index(Hazard.INTERIORS)]) - {Hazard.LASTING_TRAFFIC}
    assert counts.most_common(1)[0][0] is Hazard.GAPS
    assert 3 < counts.total() / 400 < 5
    assert len(set(full)) > 200
    assert sum(map(len, half)) == pytest.approx(counts.total() / 2, rel=0.15)


def test_a_kind_that_needs_a_road_is_never_put_in_a_hall():
    seed = next(seed for seed in range(99) if Drive(seed, DriveOptions(1)).place is Place.HALL)
    assert drive_with(Hazard.QUEUE, seed, place=None).place is Place.TOWN
    with pytest.raises(ValueError, match="queue"):
        drive_with(Hazard.QUEUE, seed, place=Place.HALL)


def test_the_command_passes_hazards_on(monkeypatch, tmp_path):
    given = []
    monkeypatch.setattr(generate, "simulate_store", lambda path, seeds, options, *rest: given.append(options))
    CliRunner().invoke(cli.app, ["simulate", "-o", str(tmp_path / "store"), "--hazards", "0.7"])
    CliRunner().invoke(cli.app, ["simulate", "-o", str(tmp_path / "store"), "--variety=1", "--fixed", "--height-m=12"])
    assert given == [DriveOptions(hazards=0.7), DriveOptions(variety=1, fixed=True, height_m=12)]


def test_deep_reflections_lie_in_small_groups_far_under_the_road():
    sunk_sweeps = 0
    for seed in SEEDS:
        plain, sweep = (drive_with(kind, seed).sweep(0) for kind in (None, Hazard.DEEP_REFLECTIONS))
        is_sunk = (plain.xyz != sweep.xyz).any(axis=1)
        if is_sunk.any():
            sunk_sweeps += 1
            deep, origins = sweep.xyz[is_sunk], plain.xyz[is_sunk]
            assert 5 <= len(deep) <= 60
            assert ((deep[:, 2] < -4.99) & (deep[:, 2] > -30.01)).all()
            assert np.median(cKDTree(origins).query(origins, 2)[0][:, 1]) < 0.1
    assert sunk_sweeps >= 3


def test_a_wet_road_sinks_some_near_returns_and_mirrors_movers_without_valid_flow():
    images = 0
    for seed in SEEDS:
        plain, sweep = (drive_with(kind, seed).sweep(0) for kind in (None, Hazard.WET_ROAD))
        is_sunk = (plain.xyz != sweep.xyz).any(axis=1)
        is_road = (abs(plain.xyz[:, 2]) < 0.25) & (np.linalg.norm(plain.xyz, axis=1) < 20)
        assert 0.008 < is_sunk.sum() / is_road.sum() < 0.032
        assert (sweep.xyz[is_sunk, 2] < plain.xyz[is_sunk, 2]).all()
        is_image = ~sweep.labels.is_valid
        upright = sweep.xyz[is_image]
        upright[:, 2] = 2 * plain.xyz[is_image, 2] - upright[:, 2]
        boxes = zip(sweep.boxes.frame_from_box, sweep.boxes.size_m, strict=True)
        inside = [(abs(transform(invert(pose), upright)) < size_m / 2 + 0.4).all(axis=1) for pose, size_m in boxes]
        assert np.any(inside, axis=0).all()
        images += is_image.sum()
    assert images > 100


def test_a_ground_filter_leaves_some_road_and_everything_tall():
    left = []
    for seed in SEEDS:
        drives = [drive_with(kind, seed) for kind in (None, Hazard.GROUND_REMOVED)]
        before, after = (above_ground(drive, drive.sweep(0)) for drive in drives)
        assert (after > 1).sum() == (before > 1).sum()
        left.append((after < 0.05).sum() / (before < 0.05).sum())
    assert 0.01 < max(left) < 0.3


def test_glass_shows_images_of_movers_behind_it_without_valid_flow():
    images = matched = 0
    for seed in SEEDS:
        drive = drive_with(Hazard.GLASS, seed)
        sweep = drive.sweep(0)
        is_image = ~sweep.labels.is_valid
        assert not sweep.labels.track_id[is_image].any()
        assert sweep.intensity.min() >= 0
        _, across, _ = transform(sweep.world_from_frame, sweep.xyz[is_image]).T
        images += is_image.sum()
        matched += (abs(across) > drive.world.terrain.road_half_width_m + 1.5).sum()
    assert matched == images > 200


def test_patches_of_a_far_wall_sweep_along_it_behind_gaps():
    def newly_seen(drive):
        """Count a plain wall's patches that lie between two nearer things and were mostly hidden one sweep before."""
        sweeps = drive.sweep(0), drive.sweep(1)
        before, after = (
            transform(sweep.world_from_frame, sweep.xyz)[(sweep.beam_id == LEVEL_BEAM) & (sweep.labels.track_id == 0)]
            for sweep in sweeps
        )
        is_new = cKDTree(before[:, :2]).query(after[:, :2])[0] > 0.3
        steps_m = np.diff(np.linalg.norm(after - sweeps[1].world_from_frame[:3, 3], axis=1))
        return sum(
            steps_m[start] > 2 > -2 > steps_m[end]
            and np.ptp(after[start + 1 : end + 1, 1]) < 0.02
            and is_new[start + 1 : end + 1].mean() > 0.5
            for start, end in pairwise(np.flatnonzero(abs(steps_m) > 0.5))
            if end - start > 1
        )

    hazard, plain = with_and_without(Hazard.GAPS, newly_seen, speed_m_s=10)
    assert hazard > 2 * plain + 6


def test_vehicles_drive_close_beside_the_ego_at_nearly_its_speed():
    def alongside(drive):
        speed = ego_speeds(drive)[0]
        return any(
            ((abs(xyz[:, 0]) < 4) & (abs(xyz[:, 1]) > 1.1) & (abs(xyz[:, 1]) < 2.8)).any() and abs(v[0] - speed) < 3.1
            for xyz, v in seen(drive).values()
        )

    hazard, plain = with_and_without(Hazard.SIDE_BY_SIDE, alongside, speed_m_s=12)
    assert hazard == len(SEEDS) > 2 * plain


def test_queues_creep_bumper_to_bumper():
    def creepers(drive):
        slow = [xyz for xyz, v in seen(drive).values() if 0.05 < v[0] < 3.05 and np.ptp(xyz[:, 1]) > 1]
        trees = [cKDTree(xyz) for xyz in slow]
        return sum(any(tree.query(xyz)[0].min() < 4 for tree in trees if tree.n != len(xyz)) for xyz in slow)

    hazard, plain = with_and_without(Hazard.QUEUE, creepers)
    assert hazard > 2 * plain + 12


def test_long_vehicles_fill_the_view_alongside():
    def alongside(drive):
        return any(np.ptp(xyz[:, 0]) > 11 and np.hypot(*xyz[:, :2].T).min() < 6 for xyz, _ in seen(drive).values())

    hazard, plain = with_and_without(Hazard.LONG_VEHICLES, alongside)
    assert hazard == len(SEEDS) > 2 * plain


def test_cars_pass_close_by_a_slow_ego():
    for seed in SEEDS:
        drive = drive_with(Hazard.CLOSE_PASS, seed)
        assert ego_speeds(drive).max() < 2.6
        assert any(np.hypot(*xyz[:, :2].T).min() < 4.5 and 2.9 < abs(v[0]) < 15.1 for xyz, v in seen(drive).values())


def test_close_passes_are_often_seen_by_two_units_half_a_turn_apart():
    def is_opposed(drive):
        sweep = drive.sweep(0)
        is_left = (abs(sweep.xyz[:, 0]) < 0.1 * sweep.xyz[:, 1]) & (sweep.xyz[:, 1] > 2)
        times_s = [sweep.point_time_s[is_left & (sweep.sensor_id == unit)] for unit in (0, 1)]
        return all(map(len, times_s)) and abs(abs(np.median(times_s[0]) - np.median(times_s[1])) - 0.05) < 0.005

    hazard, plain = with_and_without(Hazard.CLOSE_PASS, is_opposed, rig=None)
    assert hazard >= plain + 2


def test_fast_traffic_reaches_45_m_s():
    drives = [drive_with(Hazard.FAST_TRAFFIC, seed, place=Place.MOTORWAY) for seed in SEEDS]
    assert 43 < max(abs(v[0]) for drive in drives for _, v in seen(drive).values()) < 45.1


def test_vehicles_brake_and_speed_up_hard_late_in_a_long_drive():
    rates = []
    for seed in SEEDS:
        drive = drive_with(Hazard.HARD_BRAKING, seed, sweeps=40)
        before, after = seen(drive, 25), seen(drive, 27)
        rates += [(abs(after[i][1][0]) - abs(before[i][1][0])) / 0.2 for i in before.keys() & after.keys()]
    assert -6.2 < min(rates) < -4
    assert 4 < max(rates) < 6.2


@pytest.mark.parametrize("seed", range(3))
def test_a_companion_brakes_to_a_halt_as_told(seed):
    drive = drive_with(None, seed, sweeps=50, speed_m_s=10, companion=Motion((1.0, 3.5), (15.0, 0.0)))
    speeds = [np.linalg.norm(seen(drive, index)[1][1]) for index in (5, 15, 25, 35, 40)]
    assert speeds == pytest.approx([15, 12.3, 6.3, 0.3, 0], abs=0.05)


@pytest.mark.parametrize("seed", range(3))
def test_the_ego_stops_at_a_light_and_pulls_away_with_its_neighbours(seed):
    drive = drive_with(Hazard.STOP_AND_GO, seed, sweeps=100, speed_m_s=5)
    speeds = ego_speeds(drive)
    waiting = np.flatnonzero(speeds < 1e-6)
    assert len(waiting) >= 4
    assert speeds[[0, -1]] == pytest.approx(5, abs=0.35)
    first, stopped, last = (seen(drive, index) for index in (0, int(np.median(waiting)), 98))
    assert any(
        first[i][1][0] > 3 and stopped[i][1][0] < 1 and last[i][1][0] > 3
        for i in first.keys() & stopped.keys() & last.keys()
    )


@pytest.mark.parametrize("seed", range(3))
def test_labels_stay_exact_through_a_stop(seed):
    drive, checked = drive_with(Hazard.STOP_AND_GO, seed, sweeps=60), 0
    for index in range(1, 59, 14):
        before, this, after = (drive.sweep(index + step) for step in (-1, 0, 1))
        velocities = drive.velocities(index, this)
        for box, track in enumerate(this.boxes.track_id):
            rows = np.flatnonzero(this.labels.track_id == track)
            local = transform(invert(this.boxes.frame_from_box[box]), this.xyz[rows])
            ahead = transform(after.boxes.frame_from_box[box], local)
            this_from_box = invert(this.world_from_frame) @ before.world_from_frame @ before.boxes.frame_from_box[box]
            np.testing.assert_allclose(this.xyz[rows] + this.labels.total_flow_m[rows], ahead, atol=1e-3)
            np.testing.assert_allclose(
                this.xyz[rows] - 0.1 * velocities[rows], transform(this_from_box, local), atol=1e-3
            )
            checked += len(rows)
    assert checked > 1000


@pytest.mark.parametrize("place", [Place.TOWN, Place.MOTORWAY, Place.COUNTRY])
def test_a_long_drive_keeps_to_its_road_and_has_traffic_throughout(place):
    for seed in range(3):
        drive = Drive(seed, DriveOptions(50, place, rate_hz=5, rig=(EXACT,), hazards=0.01))
        x, y, _ = drive.ego_poses(np.linspace(0, 10, 21))[:, :3, 3].T
        assert np.ptp(y - 0.5 * drive.world.terrain.bend * x**2) < 0.5
        for index in (0, 25, 48):
            near = [v for xyz, v in seen(drive, index).values() if len(xyz) > 10 and np.linalg.norm(v) > 0.2]
            assert len(near) >= 2


def test_people_walk_close_to_still_things():
    def brushing(drive):
        sweep = drive.sweep(1)
        is_moving = drive.velocities(1, sweep).any(axis=1)
        tree = cKDTree(sweep.xyz[~is_moving & (above_ground(drive, sweep) > 0.6)])
        rows = np.flatnonzero(is_moving & (sweep.labels.category == Category.PEDESTRIAN))
        return len(set(sweep.labels.track_id[rows[tree.query(sweep.xyz[rows])[0] < 0.6]]))

    hazard, plain = with_and_without(Hazard.CLOSE_WALKERS, brushing)
    assert hazard > 1.5 * plain + 4


def test_far_movers_are_in_view():
    def far(drive):
        return sum(np.hypot(*xyz[0, :2]) > 30 and np.linalg.norm(v) > 0.5 for xyz, v in seen(drive).values())

    hazard, plain = with_and_without(Hazard.FAR_MOVERS, far)
    assert hazard > plain + 2 * len(SEEDS)


def test_a_near_mover_is_hidden_for_about_a_second():
    def hidden(drive):
        views = [seen(drive, index) for index in range(0, 39, 2)]
        count = 0
        for track in set().union(*views):
            steps = [step for step, view in enumerate(views) if track in view and len(view[track][0]) > 60]
            gaps = [(a, b) for a, b in pairwise(steps) if 4 <= b - a <= 10]
            count += any(
                sum(track not in view for view in views[a:b]) >= 3 and views[a][track][1].any() for a, b in gaps
            )
        return count

    hazard, plain = (
        sum(hidden(drive_with(kind, seed, sweeps=40)) for seed in range(4))
        for kind in (Hazard.OCCLUSION, Hazard.LASTING_TRAFFIC)
    )
    assert hazard >= plain + 3
