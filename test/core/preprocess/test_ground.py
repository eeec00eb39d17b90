"""Run with -s to print the figures that the docs give."""

from functools import cache

import numpy as np
import pytest

from uniflow_core.ops.se3 import invert, pose_of, transform
from uniflow_core.preprocess.ground import GROUND_MARGIN_M, GroundPrior, GroundSurface, fit_ground, ground_mask
from uniflow_core.preprocess.ground_cells import CELLS, highest_reachable
from uniflow_train.simulation.drive import Drive, DriveOptions
from uniflow_train.simulation.world import height_at

STREETS = ("av1", "kitti-0009", "kitti-0018", "kitti-queue", "kitti-suburb", "ouster-drive")
INDOORS = ("hesai-40p", "livox-indoors", "pandar64-hall", "pandar64-person", "xt32-factory")
SENSOR_HEIGHT_M = 1.7
CUT_M = 0.3  # Datasets remove the ground up to this height.
HARMLESS_SHARE = 0.02  # Of a sweep's points. No disturbance may change more, whatever its kind.


@cache
def packed_drive(data, name, every=1):
    """Return a real drive's points and poses. Points are centimetre steps, zigzag-coded, in planes of bytes."""
    pack, sweeps = np.load(data / f"drives/{name}.npz"), []
    for stamp, pose in zip(pack["stamps"][::every], pack["poses"][::every], strict=True):
        zigzag = np.ascontiguousarray(pack[f"points_{stamp}"].T).view("<u2")
        steps = (zigzag >> 1).astype(np.int16) ^ -(zigzag & 1).astype(np.int16)
        xyz = (np.cumsum(steps, 0, np.int16) / 100).astype(np.float32)
        sweeps.append((xyz[np.linalg.norm(xyz, axis=1) > 0.5], pose @ pack.get("mount", np.eye(4))))
    return sweeps


def some_sweeps(data, name):
    return [xyz for xyz, _ in packed_drive(data, name, 20)]


def strays(xyz, rng):
    """Return up to 100 points: scattered, in a clump, in a sheet, under real points, or further along their rays."""
    count = min(rng.integers(1, 250), 100)
    centre = np.array([*rng.uniform(-1, 1, 2) * rng.choice([3, 10, 30]), -np.exp(rng.uniform(0, 3.5))])
    real, width_m = rng.choice(xyz, count), rng.choice([0.5, 2, 4, 10])
    kinds = (
        rng.uniform((-60, -60, -40), (60, 60, 10), (count, 3)),
        centre + rng.normal(0, width_m / 5, (count, 3)),
        centre + rng.uniform(-1, 1, (count, 3)) * (width_m, width_m, 0.02),
        real - rng.uniform((0, 0, 0.2), (0, 0, 3), (count, 3)),
        real * rng.uniform(1.1, 1.8, (count, 1)),
    )
    return kinds[rng.integers(len(kinds))].astype(np.float32)


def shares_changed_by_strays(sweeps, trials):
    rng, masks, changed = np.random.default_rng(0), [ground_mask(xyz) for xyz in sweeps], []
    for index in rng.integers(len(sweeps), size=trials):
        xyz = sweeps[index]
        changed.append((ground_mask(np.vstack([xyz, strays(xyz, rng)]))[: len(xyz)] != masks[index]).mean())
    return np.array(changed)


def scan(height_at_m, boxes=(), ceiling_m=np.inf, elevations_deg=(-25, 15)):
    """Return what 48 beams at the origin see of a height field, and which returns lie on it.

    `boxes` are pairs of corners.
    """
    azimuth, elevation = np.meshgrid(np.radians(np.arange(0, 360, 0.6)), np.radians(np.linspace(*elevations_deg, 48)))
    flat = np.cos(elevation)
    rays = np.stack([flat * np.cos(azimuth), flat * np.sin(azimuth), np.sin(elevation)], -1).reshape(-1, 3) + 1e-9
    near_m, far_m = np.zeros(len(rays)), np.full(len(rays), np.inf)
    for range_m in np.arange(1, 60, 0.25):
        x, y, z = (rays * range_m).T
        far_m[np.isinf(far_m) & (z < height_at_m(x, y))] = range_m
        near_m[np.isinf(far_m)] = range_m
    for _ in range(6):
        middle_m = np.where(np.isinf(far_m), near_m, (near_m + far_m) / 2)
        x, y, z = (rays * middle_m[:, None]).T
        is_under = z < height_at_m(x, y)
        near_m, far_m = np.where(is_under, near_m, middle_m), np.where(is_under, middle_m, far_m)
    other_m = np.where(rays[:, 2] > 0, ceiling_m / rays[:, 2], np.inf)
    for corners in boxes:
        crossings_m = np.array(corners)[:, None] / rays
        enters_m, leaves_m = crossings_m.min(0).max(1), crossings_m.max(0).min(1)
        other_m = np.where((enters_m > 0) & (enters_m < leaves_m), np.minimum(other_m, enters_m), other_m)
    range_m = np.minimum(far_m, other_m) + np.random.default_rng(0).normal(0, 0.01, len(rays))
    is_hit = range_m < 60
    return (rays[is_hit] * range_m[is_hit, None]).astype(np.float32), (far_m < other_m)[is_hit]


def level_road(x, y):
    return np.full_like(x, -SENSOR_HEIGHT_M)


def car(x_m, y_m, road_m=-SENSOR_HEIGHT_M):
    """Return the corners of a car's body, which starts above the ground's margin."""
    return (x_m - 2.2, y_m - 0.9, road_m + 0.35), (x_m + 2.2, y_m + 0.9, road_m + 1.5)


def level_surface(z_m):
    return GroundSurface(np.full((CELLS + 1, CELLS + 1), z_m, np.float32))


def check(name, found, truth, least):
    figures = (found == truth).mean(), found[truth].mean(), truth[found].mean()
    print(f"\n{name}: agreement, recall and precision", np.round(figures, 4))
    assert (np.round(figures, 3) >= least).all()


def test_it_agrees_with_the_official_argoverse_mask(data):
    from pyarrow.feather import read_table

    log = next((data / "native/av2/sensor/val").iterdir())
    sweep = read_table(min(log.glob("sensors/lidar/*.feather")))
    xyz = np.stack([sweep[axis].to_numpy() for axis in "xyz"], axis=1).astype(np.float32)
    truth = read_table(log / "flow_labels.feather")["is_ground_0"].to_numpy()
    check("Argoverse 2", ground_mask(xyz), truth, least=(0.990, 0.955, 0.986))


def test_it_follows_ten_percent_slopes():
    found, truth = [], []
    for i in range(40):
        drive = Drive(1000 + i, DriveOptions(sweeps=1, grade=0.1 * (-1) ** i, compensated=True))
        sweep, terrain = drive.sweep(0), drive.world.terrain
        level = sweep.world_from_frame.copy()
        level[:3, 3] = 0  # Level with gravity, as without a base frame, so that the slope is in the cloud.
        found.append(ground_mask(transform(level, sweep.xyz))[::5])
        world = transform(sweep.world_from_frame, sweep.xyz)[::5].tolist()
        truth += [z < height_at(terrain.along_m, terrain.kerbs_m, terrain.bend, x, y) + 0.3 for x, y, z in world]
    check("10% slopes", np.concatenate(found), np.array(truth), least=(0.98, 0.96, 0.99))


@pytest.mark.parametrize("road_z", [-3.5, -0.3, 1.0])
def test_a_bridge_a_car_and_reflections_do_not_move_it(road_z):
    rng = np.random.default_rng(0)
    road = rng.uniform((-30, -30, 0), (30, 30, 0.03), (30_000, 3))
    road = road[(np.abs(road[:, :2] - (8, 3)) > (2.3, 1)).any(axis=1)]
    roof = rng.uniform((5.7, 2, 1.4), (10.3, 4, 1.4), (500, 3))
    bridge = rng.uniform((15, -30, 4.5), (25, 30, 4.5), (5000, 3))
    reflections = rng.uniform((-30, -30, -4), (30, 30, -1), (30, 3))
    found = ground_mask((np.vstack([road, reflections, roof, bridge]) + (0, 0, road_z)).astype(np.float32))
    assert found[: len(road)].mean() > 0.995
    assert not found[-5500:].any()


@pytest.mark.parametrize("name", STREETS + INDOORS)
def test_strays_change_under_two_percent_of_a_real_sweep(data, name):
    changed = shares_changed_by_strays(some_sweeps(data, name), trials=400)
    print(f"\n{name}: at worst {changed.max():.4f}")
    assert changed.max() < HARMLESS_SHARE


@pytest.mark.parametrize("has_prior", [False, True])
def test_the_share_of_ground_is_steady_on_a_drive_with_deep_reflections(data, has_prior):
    shares, last = [], None
    for xyz, pose in packed_drive(data, "kitti-queue"):
        surface = fit_ground(xyz, GroundPrior(last[0], invert(last[1]) @ pose) if last and has_prior else None)
        shares.append((surface.height_above(xyz) < GROUND_MARGIN_M).mean())
        last = surface, pose
    assert min(shares) > 0.2
    assert max(abs(share - np.median(shares[max(i - 20, 0) : i + 21])) for i, share in enumerate(shares)) < 0.15


@pytest.mark.parametrize("name", ["kitti-0009", "kitti-0018", "kitti-suburb", "ouster-drive"])
@pytest.mark.parametrize("share", [0.01, 0.03])
def test_returns_from_under_a_wet_road_do_not_sink_it(data, name, share):
    rng = np.random.default_rng(0)
    for xyz in some_sweeps(data, name):
        dry, wet = ground_mask(xyz), xyz.copy()
        is_mirrored = dry & (np.hypot(*xyz[:, :2].T) < 15) & (rng.random(len(xyz)) < share)
        wet[is_mirrored] *= rng.uniform(1.1, 1.8, (is_mirrored.sum(), 1))
        assert (ground_mask(wet) != dry)[~is_mirrored].mean() < HARMLESS_SHARE


@pytest.mark.parametrize("name", STREETS)
def test_a_cloud_whose_ground_was_removed_keeps_its_objects(data, name, request):
    if name == "kitti-queue":
        request.applymarker(pytest.mark.xfail(strict=True, reason="too many of the lowest returns pass for ground"))
    for xyz in some_sweeps(data, name):
        assert ground_mask(xyz[fit_ground(xyz).height_above(xyz) > CUT_M]).mean() < HARMLESS_SHARE


@pytest.mark.parametrize("name", STREETS)
def test_a_cloud_whose_ground_was_removed_keeps_what_is_clear_of_its_lowest_returns(data, name):
    for xyz in some_sweeps(data, name):
        height_m = fit_ground(xyz).height_above(xyz)
        is_clear = height_m[height_m > CUT_M] > CUT_M + GROUND_MARGIN_M
        assert ground_mask(xyz[height_m > CUT_M])[is_clear].mean() < HARMLESS_SHARE


SCENES = {
    "bridge": {"height_at_m": lambda x, y: np.where(abs(y) < 6, -1.7, -9.0), "boxes": [car(9, 3), car(0, 42, -9)]},
    "pit": {
        "height_at_m": lambda x, y: np.where((abs(x - 20) < 15) & (abs(y) < 12), -4.0, -1.7),
        "boxes": [car(-8, 3), car(24, 0, -4)],
    },
    "ramp": {"height_at_m": lambda x, y: -1.7 - 0.15 * np.clip(x - 4, 0, 30), "boxes": [car(-8, 3)]},
    "bank": {
        "height_at_m": lambda x, y: -1.7 + 0.3 * np.clip(y - 8, 0, 10) * np.clip(x / 20 + 1, 0, 1),
        "boxes": [car(8, 3)],
    },
    "drone": {"height_at_m": lambda x, y: 0 * x - 25, "boxes": [car(9, 3, -25)], "elevations_deg": (-89, -30)},
    "tunnel": {
        "height_at_m": level_road,
        "boxes": [car(12, 2), ((-70, 4, -2), (70, 5, 4)), ((-70, -5, -2), (70, -4, 4))],
        "ceiling_m": 3,
    },
    "car park": {
        "height_at_m": level_road,
        "boxes": [car(6, 3), car(-7, -3)],
        "ceiling_m": 0.6,
        "elevations_deg": (-20, 45),
    },
}


@pytest.mark.parametrize("name", SCENES)
@pytest.mark.parametrize("lift_m", [0, SENSOR_HEIGHT_M], ids=["origin at the sensor", "origin on the road"])
def test_it_finds_the_ground_and_spares_what_stands_on_it(name, lift_m):
    xyz, is_ground = scan(**SCENES[name])
    clear_m = xyz[:, 2] - SCENES[name]["height_at_m"](xyz[:, 0], xyz[:, 1])
    found = ground_mask(xyz + np.float32([0, 0, lift_m]))
    assert found[is_ground & (abs(clear_m) < 0.05)].mean() > 0.95
    assert found[~is_ground & (clear_m > 0.5)].mean() < 0.005
    for low, high in SCENES[name]["boxes"][:2]:
        is_on_box = ((xyz > np.add(low, (-0.1, -0.1, 0.2))) & (xyz < np.add(high, 0.1))).all(1) & (clear_m > 0.5)
        assert found[is_on_box].mean() < 0.05


def test_the_prior_holds_the_ground_where_it_is_hidden():
    def hill(x, y):
        return -SENSOR_HEIGHT_M + 0.1 * np.clip(x - 8, 0, None)

    earlier, _ = scan(hill)
    previous_from_this = pose_of(np.array([3.0, 1, 0, 0, 0, np.pi / 2]))
    is_hidden = (earlier[:, 0] > 8) & (earlier[:, 0] < 30)
    seen, hidden = (transform(invert(previous_from_this), earlier[rows]) for rows in (earlier[:, 0] <= 8, is_hidden))
    prior = GroundPrior(fit_ground(earlier), previous_from_this)
    assert np.quantile(abs(fit_ground(seen).height_above(hidden)), 0.9) > 1
    assert np.quantile(abs(fit_ground(seen, prior).height_above(hidden)), 0.9) < GROUND_MARGIN_M


@pytest.mark.parametrize(
    "wrong",
    [
        GroundPrior(level_surface(-20), np.eye(4)),
        GroundPrior(level_surface(-0.7), np.eye(4)),
        GroundPrior(level_surface(-1.7).sunk(8, 3, 4, -1), np.eye(4)),
        GroundPrior(level_surface(-1.7), pose_of(np.array([0, 0, 0, 0.1, 0, 0]))),
        GroundPrior(level_surface(-1.7), np.full((4, 4), np.nan)),
        GroundPrior(level_surface(np.nan), np.eye(4)),
    ],
    ids=["far below", "at the roofs", "a hump under a car", "tilted", "no pose", "no heights"],
)
def test_it_recovers_from_a_wrong_prior_at_once(wrong):
    xyz, is_ground = scan(level_road, [car(8, 3), car(-12, -3)])
    found = fit_ground(xyz, wrong).height_above(xyz) < GROUND_MARGIN_M
    assert (found == is_ground).mean() > 0.998


@pytest.mark.parametrize(
    "rows", [[], [(np.nan, 0, 0)], [(500, 0, 0)], [(1, 2, -3)], [(5, 5, 1e30), (0, np.inf, 0)], [(9, 9, 4e3)]]
)
def test_next_to_no_points_give_a_finite_surface(rows):
    assert np.isfinite(fit_ground(np.array(rows, np.float32).reshape(-1, 3)).nodes_m).all()


def test_the_reachable_height_is_the_lowest_cone_over_the_cells():
    rng = np.random.default_rng(0)
    cell = np.sort(rng.choice(CELLS * CELLS, 1500, replace=False)).astype(np.int32)
    z_m = np.where(rng.random(len(cell)) < 0.3, np.inf, rng.normal(0, 3, len(cell))).astype(np.float32)
    steps = sum(abs(index[:, None] - index) for index in np.divmod(cell, CELLS))
    np.testing.assert_allclose(highest_reachable(cell, z_m), (z_m + 0.25 * steps).min(1), atol=1e-4)
