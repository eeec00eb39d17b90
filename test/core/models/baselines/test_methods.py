"""ICP-Flow, NSFP and FastNSF as a user meets them."""

import sys

import numpy as np
import pytest
import torch

from helpers import call
from uniflow_core import FlowEstimator, State, Sweep, UniflowError
from uniflow_core.common.settings import Settings
from uniflow_core.models.baselines.icp_flow import IcpFlow, match_clusters
from uniflow_core.models.baselines.nsfp import FastNsf, Nsfp
from uniflow_core.models.registry import find_method
from uniflow_core.ops.se3 import invert, make_pose, transform
from uniflow_ros.settings import NodeSettings

VELOCITY, POINTS = np.array([5.0, 2, 0]), 250
NEEDS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


def box(centre_m, size_m=(2, 1, 1), count=POINTS, seed=0):
    """Return points on a box's faces."""
    points = np.random.default_rng(seed).normal(size=(count, 3))
    return (points / abs(points).max(1, keepdims=True) * size_m / 2 + centre_m).astype(np.float32)


def street(time_s):
    """Return a car, three things that stand, a sign above the crop, and the road, from a turning sensor on its side."""
    standing = [box(centre_m) for centre_m in ((-8, 6, 1), (-7, -8, 1), (9, -9, 1))]
    road = np.insert(np.mgrid[-20:20:0.5, -20:20:0.5].reshape(2, -1).T, 2, 0, axis=1)
    world = np.vstack([box((8, 7, 1) + VELOCITY * time_s), *standing, box((0, 9, 6)), road])
    mount = make_pose((1, 0, 3), (1, 0, 0, 1))
    pose = make_pose((10 * time_s, 0, 0), (0, 0, 0.5 + time_s, 1)) @ mount
    return Sweep(transform(invert(pose), world), round(time_s * 1e9), pose, mount)


@pytest.mark.parametrize(
    ("name", "device"),
    [
        *((name, "cpu") for name in ("icp-flow", "nsfp", "fastnsf")),
        *(pytest.param(name, "cuda", marks=NEEDS_GPU) for name in ("nsfp", "fastnsf")),
    ],
)
def test_each_finds_a_cars_velocity_at_once_and_the_same_again(name, device):
    estimator, sweeps = FlowEstimator(name, device, refine_odometry=False), [street(0), street(0.08)]
    _, flow = map(estimator.step, sweeps)
    estimator.reset()
    torch.manual_seed(7)
    with torch.inference_mode():
        _, again = map(estimator.step, sweeps)

    assert (flow.stamp_ns, estimator.model_path) == (sweeps[1].stamp_ns, None)
    np.testing.assert_array_equal(again.velocities, flow.velocities)
    velocities = flow.velocities @ sweeps[1].odom_from_lidar[:3, :3].T
    assert np.linalg.norm(velocities[:POINTS] - VELOCITY, axis=1).mean() < 0.1 * np.linalg.norm(VELOCITY)
    assert np.linalg.norm(velocities[POINTS : 4 * POINTS], axis=1).mean() < 0.5
    assert (flow.states[4 * POINTS : 5 * POINTS] == State.NOT_ESTIMATED).all()


@pytest.mark.parametrize("method", [IcpFlow, Nsfp, FastNsf])
@pytest.mark.parametrize("counts", [(1, 1), (25, 25)])
def test_a_few_points_in_one_place_give_a_finite_flow(method, counts):
    source, target = (np.ones((count, 3), np.float32) for count in counts)
    flow_m = method(Settings(device="cpu")).flow_m(source, target)
    assert flow_m.shape == source.shape
    assert np.isfinite(flow_m).all()
    if method is not FastNsf:  # Its grid is then so small that points start outside, where its loss has no slope.
        assert abs(flow_m).max() < 0.1


def matched(source, target, own=0, others=0):
    return match_clusters(source, np.full(len(source), own), target, np.full(len(target), others))


@pytest.mark.parametrize("others", [0, 1])
@pytest.mark.parametrize("sizes", [(2000, 1200), (1200, 2000), (11_000, 11_000)])
def test_icp_flow_recovers_a_rigid_motion_within_a_cluster_or_between_two(sizes, others):
    pose, points = make_pose((1.1, -0.6, 0.02), (0, 0, 0.01, 1)), box((3, 1, 0), (4, 2, 1.5), max(sizes))
    found = matched(points[: sizes[0]], transform(pose, points[: sizes[1]]), 0, others)
    np.testing.assert_allclose(found[0].target_from_source, pose, atol=2e-3)


@pytest.mark.parametrize(
    "target",
    [
        box((1.3, 1.3, 0)),  # Beyond the limit.
        box((0.5, 0, 0))[:19],
        box((0, 0, 0), (2, 1, 0.05)),
        box((0, 0, 0), (4, 3, 2)),  # Nothing overlaps.
        transform(make_pose((0, 0, 0), (np.tan(np.radians(6)), 0, 0, 1)), box((0, 0, 0))),  # It rolls by 12 degrees.
    ],
)
def test_icp_flow_rejects_an_implausible_match(target):
    assert matched(box((0, 0, 0)), box((1.1, 1.1, 0)))
    assert not matched(box((0, 0, 0)), target)


def test_icp_flow_names_the_extra_that_it_needs(monkeypatch):
    monkeypatch.setitem(sys.modules, "hdbscan", None)
    with pytest.raises(UniflowError, match=r"no module hdbscan.*`icp-flow` extra"):
        FlowEstimator("icp-flow")


@pytest.mark.parametrize(
    ("name", "method"), [("ICP_Flow ", IcpFlow), ("icpflow", IcpFlow), ("NSFP", Nsfp), ("Fast-NSF", FastNsf)]
)
def test_the_node_refuses_each_however_it_is_spelt(name, method):
    assert find_method(name) is method
    with pytest.raises(UniflowError, match=r"^model cannot be .*cannot keep up with a sensor.*predict`$") as error:
        NodeSettings.checked(model=name)
    assert method.why_not_live in str(error.value)
    assert NodeSettings.checked(model="nsfp.safetensors").model == "nsfp.safetensors"


def test_info_describes_a_method():
    assert all(text in call("info", "fastnsf").stdout for text in (FastNsf.summary, FastNsf.why_not_live))
