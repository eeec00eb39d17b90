import numpy as np
import pytest

from uniflow_core.models.lite.features import ray_features
from uniflow_core.ops.se3 import make_pose
from uniflow_core.preprocess.prepared import InputSpec, LevelCloud, LidarPart, flatten_window, prepare_sweep
from uniflow_core.preprocess.visibility import surprise

SPEC = InputSpec(100.0, visibility=True)
THROUGH, OCCUPIED, HIDDEN = (1, 0), (0, 0), (0, 1)


def rings(beams=32, columns=1800):
    up, around = np.meshgrid(np.radians(np.linspace(-20, 10, beams)), np.linspace(-np.pi, np.pi, columns))
    return np.stack([np.cos(up) * np.cos(around), np.cos(up) * np.sin(around), np.sin(up)], -1).reshape(-1, 3)


def scattered():
    rays = np.random.default_rng(0).uniform((-1, -1, -0.3), (1, 1, 0.2), (120_000, 3))
    return rays / np.linalg.norm(rays, axis=1, keepdims=True)


def scan(rays, origin):
    """Return what is seen of a road, a wall at x = 20, and a board 4 m wide and 3 m high at x = 10."""
    with np.errstate(divide="ignore"):
        road, wall, board = -origin[2] / rays[:, 2], (20 - origin[0]) / rays[:, 0], (10 - origin[0]) / rays[:, 0]
    at = origin + board[:, None] * rays
    ranges = np.stack([road, wall, np.where((abs(at[:, 1]) < 2) & (at[:, 2] < 3), board, -1)])
    nearest = np.where(ranges > 0, ranges, np.inf).min(0)
    return (origin + nearest.clip(max=80)[:, None] * rays)[nearest < 80].astype(np.float32)


def seen_by(cloud, places, pose=None):
    """Return what a sweep says of places, given as x, y and height, when asked from a later sweep."""
    earlier = prepare_sweep(cloud, np.eye(4), SPEC)
    newest = prepare_sweep(cloud._replace(stamp_ns=10**8), np.eye(4) if pose is None else pose, SPEC)
    visibility, places = (
        flatten_window([newest, earlier], with_visibility=True).visibility,
        np.array(places, np.float32),
    )
    return ray_features(visibility, places, np.zeros((len(places), 2), np.float32), np.ones(1))[:, :2]


@pytest.mark.parametrize("rays", [rings(), rings(16, 900), scattered()], ids=["32 beams", "16 beams", "scattered"])
@pytest.mark.parametrize("origin_m", [1.8, 0.0], ids=["sensor's frame", "vehicle's frame"])
def test_places_are_free_occupied_or_hidden(rays, origin_m):
    xyz = np.random.default_rng(0).permutation(scan(rays, np.array([0, 0, 1.8]))) - np.float32([0, 0, origin_m])
    expected = {
        (8, 0, 1): THROUGH,
        (15, 8, 1): THROUGH,
        (-6, 3, 0.8): THROUGH,
        (10, 0, 1): OCCUPIED,
        (20, 8, 1): OCCUPIED,
        (12, 0, 1): HIDDEN,
        (20, 1, 1): HIDDEN,
        (22, 8, 1): HIDDEN,
        (3, 0, 9): HIDDEN,  # Outside the field of view.
        (-20, 0, 4): HIDDEN,  # Against the sky, where a lost return would look the same.
    }
    np.testing.assert_allclose(seen_by(LevelCloud.of(xyz, 0), list(expected)), list(expected.values()), atol=0.05)


def test_the_sensors_motion_is_taken_out():
    cloud = LevelCloud.of(scan(rings(), np.array([0, 0, 1.8])) - np.float32([0, 0, 1.8]), 0)
    ahead_and_left = make_pose((4, 0, 0), (0, 0, 1, 1))
    found = seen_by(cloud, [(0, -4, 1), (0, -6, 1), (0, -8, 1)], ahead_and_left)
    np.testing.assert_allclose(found, [THROUGH, OCCUPIED, HIDDEN], atol=0.05)


def test_each_lidar_sees_from_its_own_place():
    origins = np.array([[0, 0, 1.8], [0, 8, 1.8]])
    scans = [scan(rings(), origin) - np.float32([0, 0, 1.8]) for origin in origins]
    parts = [LidarPart(len(xyz), make_pose((0, y, 0), (0, 0, 0, 1))) for xyz, y in zip(scans, (0, 8), strict=True)]
    found = seen_by(
        LevelCloud(np.vstack(scans), 0, tuple(parts), np.array([part.level_from_lidar[:3, 3] for part in parts])),
        [(15, 2, 1), (20, 0, 1), (11, 0, 1), (10, 0, 1)],
    )
    np.testing.assert_allclose(found, [THROUGH, OCCUPIED, HIDDEN, OCCUPIED], atol=0.05)


def test_an_empty_sweep_has_seen_nothing():
    assert seen_by(LevelCloud.of(np.full((5, 3), np.nan, np.float32), 0), [(8, 0, 1)]).tolist() == [list(HIDDEN)]


def test_a_whole_sweeps_surprise_is_what_each_look_gives():
    origins = np.array([(0, 0, 1.8), (1, 3, 1.0)])
    clouds = [scan(rings(), origin) for origin in origins]
    parts = tuple(LidarPart(len(xyz), make_pose(at, (0, 0, 0, 1))) for xyz, at in zip(clouds, origins, strict=True))
    cloud, pose = LevelCloud(np.vstack(clouds), 0, parts, origins), make_pose((1, -0.5, 0), (0, 0, 0.1, 1))
    earlier = prepare_sweep(cloud, np.eye(4), SPEC)
    xyz = np.random.default_rng(0).uniform((-5, -10, 0), (25, 10, 6), (5000, 3)).astype(np.float32)
    through, hidden = seen_by(cloud, earlier.ground.flatten(xyz), pose).T
    assert min(through.mean(), hidden.mean(), (through + hidden == 0).mean()) > 0.005
    assert np.isclose(surprise(earlier.images, pose, xyz, 0.0), through, atol=0.03).mean() > 0.995
    assert (surprise(earlier.images, pose, xyz, 0.1)[hidden == 1] == np.float32(0.1)).mean() > 0.995


def test_a_low_sensor_is_not_taken_for_a_vehicles_origin():
    origin = np.array([0, 0, 0.4])
    xyz = (scan(rings(), origin) - origin).astype(np.float32)
    (image,) = prepare_sweep(LevelCloud.of(xyz, 0), np.eye(4), SPEC).images
    assert not image.viewpoint_m.any()
