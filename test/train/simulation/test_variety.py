import math
from random import Random

import numpy as np
import pytest

from uniflow_core.models.lite.network import LiteConfig
from uniflow_core.ops.se3 import make_pose
from uniflow_train.simulation import interiors, people, shapes
from uniflow_train.simulation.drive import Drive, DriveOptions
from uniflow_train.simulation.hazards import Hazard
from uniflow_train.simulation.layout import Conditions, Layout
from uniflow_train.simulation.places import Place
from uniflow_train.simulation.raycast import GROUND, Rays, cast, cast_singly
from uniflow_train.simulation.sensors import Lidar
from uniflow_train.stores.categories import Category
from uniflow_train.stores.store import Scene
from uniflow_train.stores.variation import Variation
from uniflow_train.stores.windows import read_window
from uniflow_train.stores.writing import write_scene

ELEVATIONS = np.radians(np.linspace(-20, 25, 46))
MOUNT = make_pose((0, 0, 1.8), (0, 0, 0, 1))
EXACT = Lidar(MOUNT, ELEVATIONS, 0 * ELEVATIONS, 900, 0, 2 * math.pi, 0, True, 0, 120.0, 0, 0, 0)


def drive_with(kind, seed, place=Place.TOWN):
    fixed = {"rate_hz": 10, "grade": 0, "compensated": True, "rain": 0, "bend": 0, "rig": (EXACT,)}
    return Drive(seed, DriveOptions(3, place, forced_hazards=frozenset({kind} - {None}), **fixed))


def side_view(shape, heights_m, time_s=0.0):
    """Return where level rays from one side hit a shape: (heights, places along it), with NaN for a miss."""
    layout = Layout(Random(0), Place.HALL, Conditions(1, 2, 0, 0, 0, 0, 0))
    layout.add(shapes.Shape([], 1, 1), 0, -50)
    layout.add(shape, 0, 0)
    z, x = np.meshgrid(heights_m, np.linspace(-3, 3, 601), indexing="ij")
    origins = np.stack([x.ravel(), np.full(x.size, -10.0), z.ravel()], 1)
    hits = cast_singly(layout.world(), origins, np.tile((0, 1.0, 0), (x.size, 1)), np.full(x.size, time_s), 20.0)
    return np.where(hits.body == 1, hits.range_m - 10, np.nan).reshape(x.shape)


def test_fixed_sensors_stand_beside_the_road_up_to_12_m_high_and_look_at_it():
    drives = [Drive(seed, DriveOptions(2, Place.TOWN, beams=32, hazards=1, fixed=True)) for seed in range(30)]
    heights_m = [drive.rig[0].base_from_lidar[2, 3] for drive in drives]
    assert min(heights_m) < 2 < 10 < max(heights_m) <= 12
    for drive, height_m in zip(drives, heights_m, strict=True):
        first, last = drive.ego_poses(np.array([0, 0.2]))
        np.testing.assert_array_equal(first, last)
        assert abs(first[1, 3]) > drive.world.terrain.road_half_width_m
        forward = drive.rig[0].base_from_lidar[:3, 0]
        assert forward[1] * first[1, 3] < 0
        assert height_m < 9 or forward[2] < -0.15 or drive.rig[0].elevations[0] < -0.4


def test_a_fixed_sensor_takes_no_speed():
    with pytest.raises(ValueError, match="fixed"):
        Drive(0, DriveOptions(fixed=True, speed_m_s=5))


def test_a_tilted_fan_hits_what_its_rays_would_hit_one_by_one():
    drive = Drive(2, DriveOptions(2, Place.TOWN, 16, 11.0, grade=0, rain=0, boxy=1, fixed=True))
    terrain, bodies, solids = drive.world
    solids["leaf_m"], solids["fill"] = 0, 1  # Glass and leaves stop rays by chance.
    (lidar,), pose = drive.rig, drive.ego_poses(np.zeros(1))[0]
    directions = np.ascontiguousarray(lidar.directions(np.random.default_rng(0))[::2] @ pose[:3, :3].T)
    origins = np.tile((pose @ lidar.base_from_lidar)[:3, 3], (len(directions), 1))
    fans = cast(terrain, bodies, solids, Rays(origins, directions, np.zeros(len(origins))), 80.0, 0)
    each = cast_singly(drive.world, origins.repeat(16, 0), directions.reshape(-1, 3), np.zeros(fans.body.size), 80.0)
    assert lidar.base_from_lidar[2, 0] < -0.25
    assert (each.body > 0).sum() > 300
    # The ground is found in steps, whose start decides whether a ray that grazes it hits.
    is_off_ground = (fans.body.ravel() != GROUND) & (each.body != GROUND)
    assert (fans.body.ravel() == each.body)[is_off_ground].all()
    assert (fans.body.ravel() != each.body).mean() < 0.001


def test_a_stored_mast_is_read_as_seen_from_its_top(tmp_path):
    write_scene(tmp_path / "mast.h5", Drive(0, DriveOptions(2, Place.TOWN, 16, 12.0, fixed=True)), "simulation")
    with Scene(tmp_path / "mast.h5") as scene:
        sweeps, _ = read_window(scene, [0, 1], LiteConfig(memory=True).input_spec(), Variation())
    assert sweeps[0].images[0].viewpoint_m[2] == pytest.approx(12)


def test_rays_cross_a_hollow_cars_windows_or_end_inside_but_not_its_doors():
    through, inside = [], []
    for seed in range(12):
        solid = shapes.car(Random(seed), 0)
        car = interiors.hollow(Random(seed), solid, 0)
        if car is not solid:
            top = max(each.z + each.half_z for each in car.solids)
            door, window = side_view(car, (0.55, top * 0.72))[:, 230:370]
            assert (door < 0.1 - car.width / 2).all()
            through.append(np.isnan(window).mean())
            inside.append((window > 0.25 - car.width / 2).mean())
    assert np.mean(through) > 0.2
    assert np.mean(inside) > 0.05  # Seen from the side, the two backrests are 0.3 m of these 1.4 m at most.


def test_a_jointed_walkers_feet_swing_further_than_the_knees_and_the_trunk_hardly():
    walker = people.jointed(Random(0), shapes.walker(Random(1), 1.4), 1.4)
    tall = max(each.z + each.half_z for each in walker.solids)
    views = [side_view(walker, tall * np.array([0.06, 0.3, 0.84]), time_s) for time_s in np.arange(0, 1.1, 0.1)]
    foot_m, knee_m, trunk_m = 0.01 * np.ptp([np.isfinite(view).argmax(1) for view in views], axis=0)
    assert foot_m > 1.5 * knee_m > 0.1
    assert trunk_m < 0.06


def test_wind_changes_foliage_and_no_label_moves_with_it():
    calm = shapes.bush(Random(3), 0)
    calm = calm._replace(solids=[each._replace(swing=0) for each in calm.solids])
    still, blown = (
        np.nanmean(abs(side_view(bush, (0.3, 0.4)) - side_view(bush, (0.3, 0.4), 0.5)))
        for bush in (calm, shapes.in_wind(Random(0), calm, 0))
    )
    assert blown > still + 0.05
    drive = drive_with(Hazard.WIND, 0)
    sweep = drive.sweep(1)
    assert drive.world.solids["flutter"].any()
    assert not drive.velocities(1, sweep)[sweep.labels.category == 0].any()


def test_flyers_are_seen_high_up_with_their_boxes_and_their_climb():
    highest_m, fastest_climb = 0, 0
    for seed in range(3):
        drive = drive_with(Hazard.FLYERS, seed)
        sweep = drive.sweep(1)
        velocities = drive.velocities(1, sweep)
        for track in np.unique(sweep.labels.track_id[sweep.labels.category == Category.ANIMAL]):
            rows, body = sweep.labels.track_id == track, drive.world.bodies[track]
            (centre,) = sweep.boxes.frame_from_box[sweep.boxes.track_id == track, :3, 3]
            assert np.linalg.norm(sweep.xyz[rows] - centre, axis=1).max() < 1.2
            assert np.hypot(*velocities[rows, :2].mean(0)) == pytest.approx(body["speed"], rel=0.05, abs=0.05)
            assert velocities[rows, 2].mean() == pytest.approx(body["climb"], abs=0.08 * body["speed"] + 0.01)
            highest_m, fastest_climb = max(highest_m, centre[2]), max(fastest_climb, abs(body["climb"]))
    assert highest_m > 8
    assert fastest_climb > 0.8


@pytest.mark.parametrize(
    ("kind", "place", "categories", "range_m"),
    [
        (Hazard.CROWDS, Place.TOWN, [Category.PEDESTRIAN], 12),
        (Hazard.CROWDS, Place.HALL, [Category.PEDESTRIAN], 12),
        (Hazard.BUSES_AND_TRAILERS, Place.TOWN, [Category.BUS, Category.VEHICULAR_TRAILER], 40),
    ],
)
def test_a_kind_brings_its_road_users_near(kind, place, categories, range_m):
    def count(kind):
        bodies = np.concatenate([drive_with(kind, seed, place).world.bodies for seed in range(6)])
        return (np.isin(bodies["category"], categories) & (np.hypot(bodies["x"], bodies["y"]) < range_m)).sum()

    assert count(kind) > 1.5 * count(None) + 3
