"""The baselines' fast parts against SciPy, NumPy and PyTorch's plain ones."""

import numpy as np
import pytest
import torch
from scipy.ndimage import distance_transform_edt
from scipy.spatial import cKDTree

from uniflow_core.models.baselines.icp_matching import voted_shifts_m
from uniflow_core.models.baselines.kd_tree import NONE, KdTree, kd_order
from uniflow_core.models.baselines.losses import DistanceField, chamfer
from uniflow_core.models.baselines.nsfp import Problem, optimise
from uniflow_core.models.baselines.prior import Prior


def cloud(count, seed, size_m=(8, 6, 2)):
    return (np.random.default_rng(seed).uniform(-0.5, 0.5, (count, 3)) * size_m).astype(np.float32)


@pytest.mark.parametrize("count", [1, 2, 16, 17, 1500])
@pytest.mark.parametrize("order", ["sorted", "shuffled", "with ties"])
def test_the_nearest_point_is_scipys(count, order):
    points, queries = cloud(count, 0), cloud(1100, 1, (12, 9, 3))
    points = points.round() if order == "with ties" else points
    assert sorted(kd_order(points)) == list(range(count))
    points = points if order == "shuffled" else points[kd_order(points)]
    expected_m2 = cKDTree(points).query(queries)[0] ** 2
    for bound_m2 in (np.inf, 0.5):
        rows, squared_m2 = KdTree.over(points).nearest(queries, bound_m2)
        np.testing.assert_array_equal(rows == NONE, expected_m2 >= bound_m2)
        np.testing.assert_allclose(squared_m2, np.minimum(expected_m2, bound_m2), rtol=1e-5)
        np.testing.assert_allclose(((points[rows] - queries) ** 2).sum(1)[rows != NONE], squared_m2[rows != NONE], 1e-5)


def test_sorting_splits_the_widest_axis_in_halves():
    x = cloud(1001, 0)[kd_order(cloud(1001, 0)), 0]
    assert x[:500].max() <= x[500:].min()


def assert_loss(found, expected, moved):
    assert found[0] == pytest.approx(expected.item(), rel=1e-5)
    np.testing.assert_allclose(found[1], torch.autograd.grad(expected, moved)[0], atol=1e-6)


def test_chamfer_counts_large_distances_as_zero():
    moved, fixed = torch.tensor(cloud(300, 0) + np.float32([4, 0, 0]), requires_grad=True), cloud(200, 1)
    squared = (moved[:, None] - torch.from_numpy(fixed)).square().sum(2)
    there, back = squared.min(1).values, squared.min(0).values
    assert (there >= 2).any()
    assert (back >= 2).any()
    expected = (there * (there < 2)).mean() + (back * (back < 2)).mean()
    assert_loss(chamfer(moved.detach().numpy(), KdTree.over(fixed)), expected, moved)


@pytest.mark.parametrize("length_m", [4, 70])
def test_the_distance_field_is_the_interpolated_transform(length_m):
    """The longer has nodes too far from the target for its table."""
    source, target = cloud(300, 0, (length_m, 3, 1)), cloud(100, 1, (4, 3, 1))
    both = np.vstack([source, target])
    first, last = np.floor(10 * both.min(0)) - 1, np.ceil(10 * both.max(0)) + 2
    is_free = np.ones((last - first + 1).astype(int), bool)
    is_free[tuple(np.round(10 * target - first).astype(int).T)] = False
    volume, field = torch.from_numpy(distance_transform_edt(is_free, 0.1))[None, None], DistanceField(source, target)
    for points in (source, source * np.float32(1.4), source):  # The second has points outside the grid.
        moved = torch.tensor(points, dtype=torch.float64, requires_grad=True)
        places = (2 * (10 * moved - torch.tensor(first)) / torch.tensor(last - first) - 1).flip(1)[None, None, None]
        expected = torch.nn.functional.grid_sample(volume, places, padding_mode="border", align_corners=True).mean()
        assert_loss(field(points), expected, moved)


def plain_network(prior):
    layers = [torch.nn.Linear(3 if i == 0 else 128, 3 if i == 8 else 128) for i in range(9)]
    for layer, weight, bias in zip(layers, prior.weights.data, prior.biases.data, strict=True):
        layer.weight.data = weight[: layer.in_features, : layer.out_features].T.clone()
        layer.bias.data = bias[: layer.out_features].clone()
    return torch.nn.Sequential(*(each for layer in layers for each in (layer, torch.nn.ReLU())))[:-1]


@pytest.mark.parametrize("path", ["forward", "dense"])
@pytest.mark.parametrize(("count", "is_dead"), [(1, False), (256, False), (4500, False), (300, True)])
def test_the_prior_and_its_gradients_are_a_plain_networks(path, count, is_dead):
    prior, points = Prior(torch.Generator().manual_seed(1)), cloud(count, 0, (60, 60, 3))
    prior.biases.data[4] -= 100 * is_dead  # No unit of that layer is on anywhere.
    plain, xyz = plain_network(prior), torch.tensor(points[kd_order(points)], requires_grad=True)
    flows, weights = (getattr(prior, path)(xyz), plain(xyz)), torch.from_numpy(cloud(count, 1)) / count
    to_xyz, to_weights, to_biases = torch.autograd.grad((flows[0] * weights).sum(), [xyz, *prior.parameters()])
    expected = torch.autograd.grad((flows[1] * weights).sum(), [xyz, *plain.parameters()])

    torch.testing.assert_close(*flows)
    pairs = [(to_xyz, expected[0])]
    for i, (to_weight, to_bias) in enumerate(zip(expected[1::2], expected[2::2], strict=True)):
        outputs, inputs = to_weight.shape
        pairs += [(to_weights[i], torch.nn.functional.pad(to_weight.T, (0, 128 - outputs, 0, 128 - inputs)))]
        pairs += [(to_biases[i], torch.nn.functional.pad(to_bias, (0, 128 - outputs)))]
    for found, wanted in pairs:
        assert (found - wanted).norm() <= 1e-3 * wanted.norm()


@pytest.mark.parametrize(
    ("is_xavier", "bound", "has_bias"), [(False, 128**-0.5, True), (True, (6 / 131) ** 0.5, False)]
)
def test_the_prior_starts_as_published(is_xavier, bound, has_bias):
    prior = Prior(torch.Generator().manual_seed(0), is_xavier)
    np.testing.assert_allclose(prior.weights.data.abs().amax((1, 2)), [3**-0.5, *[128**-0.5] * 7, bound], rtol=0.03)
    assert bool(prior.biases[-1].any()) == has_bias


def test_small_gains_do_not_renew_patience_but_the_lowest_loss_is_returned():
    losses, steps = [1.0, 0.5, 0.49998, 0.49996, 0.49994, 0.6, 0.49992, 0.7, 0.0], iter(range(9))
    weight = torch.zeros(1, 3, requires_grad=True)

    def loss(points):
        return losses[int(points[0, 0])], np.zeros_like(points)

    assert optimise(Problem([weight], lambda: (weight + next(steps),), (loss,)), patience=3)[0, 0] == 6
    assert next(steps) == 8
    steps = iter([0, 1, np.nan])
    assert optimise(Problem([weight], lambda: (weight + next(steps),), (loss,)), patience=3)[0, 0] == 1


def test_the_votes_are_numpys_histograms():
    moving = cloud(300, 0, (2, 1, 0.5))
    fixed = np.vstack([moving + np.float32([1.2, -0.5, 0]), moving[:200] + np.float32([-0.9, 0.8, 0.05])])
    limits = [(-1.67, 1.73), (-1.67, 1.73), (-0.1, 0.1)]
    counts = np.histogramdd((fixed[:, None] - moving).reshape(-1, 3), (35, 35, 3), limits)[0]
    peaks = [
        (-counts[x, y, z], (-1.67 + 0.1 * x, -1.67 + 0.1 * y, -0.1 + 0.1 * z))
        for x, y, z in np.argwhere(counts)
        if counts[x, y, z] == counts[max(x - 5, 0) : x + 6, max(y - 5, 0) : y + 6].max()
    ]
    assert len(peaks) >= 2
    np.testing.assert_allclose(voted_shifts_m(moving, fixed), [shift for _, shift in sorted(peaks)[:5]], atol=1e-9)
