"""The hand-vectorised geometry against SciPy and plain NumPy."""

import numpy as np
import pytest
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation

from uniflow_core.models.lite.matching import own_neighbourhoods
from uniflow_core.ops import neighbours, se3
from uniflow_core.ops.pillars import make_pillars
from uniflow_core.preprocess.downsample import GROUND, UNUSED, classify_points, select_points


def test_poses_agree_with_scipy():
    half_turns = Rotation.from_rotvec(np.pi * np.vstack([np.eye(3), (0.6, 0, -0.8)]) * (1 - 1e-9))
    tiny = Rotation.from_rotvec([(0, 0, 0), (1e-9, 0, -1e-8)])
    for rotation in (*Rotation.random(200, 0), *half_turns, *tiny):
        pose = se3.make_pose((3, -4e5, 5), rotation.as_quat())
        assert abs(se3.quaternion_of(pose) @ rotation.as_quat()) == pytest.approx(1, abs=1e-12)
        np.testing.assert_allclose(se3.twist_of(pose)[3:], rotation.as_rotvec(), atol=1e-12)
        np.testing.assert_allclose(se3.invert(pose), np.linalg.inv(pose), atol=1e-9)


@pytest.mark.parametrize("count", [1, 7, 9, 5000])
def test_neighbourhoods_agree_with_a_k_d_tree(count):
    rng = np.random.default_rng(count)
    points = rng.uniform((8, -2, 0.2), (11, 1, 3), (count, 3)).astype(np.float32)
    probes = points[rng.integers(count, size=50)] + rng.uniform(-0.1, 0.1, (50, 3)).astype(np.float32)
    tree = cKDTree(points)
    for probe, found in zip(probes, own_neighbourhoods(probes, make_pillars([points, points + 0.05])), strict=True):
        radius_m = 0.33 + 0.006 * np.hypot(*probe[:2])
        arms = points[tree.query_ball_point(probe, radius_m)] - probe.astype(float)
        weights = (1 - (arms**2).sum(1) / radius_m**2) ** 2 + 1e-4
        mean, nearest = np.average(arms, 0, weights), arms[(arms**2 @ (1, 1, 0.5)).argmin()]
        spread = ((arms - mean).T * weights) @ (arms - mean) / weights.sum()
        expected = [weights.sum(), *mean, *spread[[0, 0, 1, 0, 1, 2], [0, 1, 1, 2, 2, 2]], *nearest]
        assert len(expected) == neighbours.NEIGHBOURHOOD_COLUMNS
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


def test_each_voxel_becomes_its_points_centroid():
    rng = np.random.default_rng(0)
    voxels = rng.integers(-12, 12, (20_000, 3)) + rng.choice([0, 400, -1200], (20_000, 1)) * (1, 1, 0)
    xyz = (0.1 * (voxels + rng.uniform(0.05, 0.95, voxels.shape))).astype(np.float32)
    xyz[::50] = np.nan
    rows, kept = classify_points(xyz, xyz[:, 2] + 1, 100.0)
    centroids = select_points(xyz, rows, kept, True)
    is_used = np.hypot(xyz[:, 0], xyz[:, 1]) < 100
    np.testing.assert_array_equal(rows == UNUSED, ~is_used)
    np.testing.assert_array_equal(rows == GROUND, is_used & (xyz[:, 2] + 1 < 0.25))
    voxel = np.unique(voxels[rows >= 0], axis=0, return_inverse=True)[1].ravel()
    means = np.stack([np.bincount(voxel, column) for column in xyz[rows >= 0].T], 1) / np.bincount(voxel)[:, None]
    assert len(centroids) == len(means)
    np.testing.assert_allclose(centroids[rows[rows >= 0]], means[voxel], atol=1e-4)
