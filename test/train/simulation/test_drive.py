import pickle

import h5py
import numpy as np
import pytest
from scipy.spatial import cKDTree

from uniflow_core.ops.se3 import invert, transform
from uniflow_train.simulation.drive import Drive, DriveOptions
from uniflow_train.simulation.generate import simulate_store
from uniflow_train.simulation.layout import Place
from uniflow_train.stores.categories import Category
from uniflow_train.stores.store import Scene


@pytest.mark.parametrize("place", [Place.TOWN, Place.MOTORWAY])
def test_flow_carries_movers_onto_their_next_returns(place):
    carried, left = [], []
    for seed in range(4):
        this, following = Drive(seed, DriveOptions(2, place, beams=64, rate_hz=10, compensated=True))
        still = transform(invert(following.world_from_frame) @ this.world_from_frame, this.xyz)
        moved = this.xyz + this.labels.total_flow_m
        np.testing.assert_allclose(moved[this.labels.track_id == 0], still[this.labels.track_id == 0], atol=1e-3)
        fast = (np.linalg.norm(moved - still, axis=1) > 0.5) & (np.linalg.norm(this.xyz, axis=1) < 25)
        tree = cKDTree(following.xyz)
        carried += list(tree.query(moved[fast])[0])
        left += list(tree.query(still[fast])[0])
    assert len(carried) > 1000
    assert np.percentile(carried, 80) < min(0.15, np.percentile(left, 80) / 2)


@pytest.mark.parametrize("compensated", [True, False])
def test_the_last_intervals_velocities_are_near_the_next_ones(compensated):
    drive = Drive(0, DriveOptions(3, Place.MOTORWAY, beams=16, rate_hz=10, compensated=compensated))
    _, this, following = drive
    moved = transform(invert(this.world_from_frame) @ following.world_from_frame, this.xyz + this.labels.total_flow_m)
    velocities = drive.velocities(1, this)
    assert abs(velocities).max() > 10
    np.testing.assert_allclose(velocities, (moved - this.xyz) / 0.1, atol=0.6)


def test_drives_cover_the_stated_sensors_and_speeds():
    drives = [Drive(seed, DriveOptions()) for seed in range(120)]
    spans = {
        (16, 128): [len(drive.rig[0].elevations) for drive in drives],
        (0.5, 3.2): [drive.rig[0].base_from_lidar[2, 3] for drive in drives],
        (5, 20): [1 / drive.interval_s for drive in drives],
        (0, 38): np.concatenate([abs(drive.world.bodies["speed"]) for drive in drives]),
    }
    for (low, high), values in spans.items():
        assert min(values) <= low
        assert max(values) >= high


def test_rain_adds_still_returns_in_the_air_and_takes_far_ones():
    counts = []
    for rain in (0, 1):
        sweep = Drive(0, DriveOptions(2, Place.MOTORWAY, 64, 2.0, compensated=True, rain=rain)).sweep(0)
        (x, y, z), is_still = sweep.xyz.T, sweep.labels.track_id == 0
        counts.append(((is_still & (abs(x) < 8) & (abs(y) < 1.2) & (z > 0.6)).sum(), (np.hypot(x, y) > 30).sum()))
    (dry_air, dry_far), (wet_air, wet_far) = counts
    assert wet_air > 3 * dry_air + 100
    assert wet_far < 0.9 * dry_far


@pytest.mark.parametrize("boxy", [0, 1])
def test_vehicles_can_be_bare_boxes(boxy):
    bodies = Drive(0, DriveOptions(1, Place.TOWN, boxy=boxy)).world.bodies
    is_one_solid = bodies["end_solid"] - bodies["first_solid"] == 1
    assert set(is_one_solid[bodies["category"] == Category.REGULAR_VEHICLE]) == {bool(boxy)}
    assert set(is_one_solid[bodies["category"] == Category.PEDESTRIAN]) == {False}


def test_traffic_keeps_to_a_given_range_of_speeds_and_people_do_not():
    bodies = Drive(0, DriveOptions(1, Place.TOWN, traffic_m_s=(20, 25))).world.bodies[1:]
    moving = bodies[bodies["speed"] > 0]
    is_on_foot = np.isin(moving["category"], (Category.PEDESTRIAN, Category.DOG))
    vehicles = moving[~is_on_foot]
    assert 20 <= vehicles["speed"].min() < vehicles["speed"].max() <= 25
    assert (abs(vehicles["curvature"]) * vehicles["speed"] ** 2).max() < 5.001
    assert moving["speed"][is_on_foot].max() < 7
    assert (bodies["speed"][bodies["category"] == Category.REGULAR_VEHICLE] == 0).any()


@pytest.mark.parametrize("seed", range(4))
def test_a_hall_closes_around_its_sensor(seed):
    drive = Drive(seed, DriveOptions(1, Place.HALL, beams=32, rain=1))
    lidar, rays = drive.rig[0], drive.rig[0].columns * 32
    assert drive.rain == 0
    assert len(drive.sweep(0).xyz) > (0.9 - lidar.dropout) * rays


def test_a_prism_scanner_never_repeats_a_ray_and_fires_all_over():
    lidar = next(rig[0] for seed in range(99) if (rig := Drive(seed, DriveOptions(1)).rig)[0].scatters)
    first, second = (lidar.directions(np.random.default_rng(seed)) for seed in range(2))
    assert np.median(abs(first - second)[..., 2]) > 0.002
    assert abs(np.corrcoef(lidar.delays_s(0.1, np.random.default_rng(0)), np.arange(lidar.columns))[0, 1]) < 0.2


def test_a_store_holds_its_drives_in_the_published_layout(tmp_path):
    options = DriveOptions(sweeps=3, beams=16)
    simulate_store(tmp_path / "store", range(5, 7), options, workers=2)
    path, sweep = min(tmp_path.glob("store/*.h5")), Drive(5, options).sweep(1)
    with h5py.File(path) as file:
        group = file[str(sweep.stamp_ns)]
        assert {"ground_mask", "flow_is_valid", "flow_category_indices", "ego_motion", "box_track_id"} <= set(group)
        np.testing.assert_array_equal(group["lidar"], sweep.xyz)
        np.testing.assert_array_equal(group["flow"], sweep.labels.total_flow_m)
    with Scene(path) as scene:
        assert [scene.is_labelled(index) for index in range(3)] == [True, True, False]
        flow_m = scene.flow_m(1, sweep.xyz, sweep.labels.total_flow_m)
    assert np.abs(flow_m[sweep.labels.track_id == 0]).max() < 1e-3
    assert [path.stem, str(sweep.stamp_ns)] in pickle.loads((tmp_path / "store/index_flow.pkl").read_bytes())
