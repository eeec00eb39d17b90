"""The paper's networks behind FlowEstimator: sign, frame, interval, origin and history."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from helpers import town_sweeps
from published import SUFFIXES, parity_case
from uniflow_core import FlowEstimator, PointClass, State, Sweep
from uniflow_core.models.paper.common import PointFlow
from uniflow_core.models.paper.deltaflow import DeltaFlow, DeltaFlowConfig
from uniflow_core.models.weights import load_weights, serialise
from uniflow_core.ops.se3 import invert, make_pose, transform

SMALL = DeltaFlowConfig(widths=(16,) * 10, blocks=(1,) * 8, semantic_head=True)


def road(height_m):
    return np.insert(np.mgrid[-70:70:0.5, -70:70:0.5].reshape(2, -1).T, 2, height_m, axis=1)


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """Weights whose semantic head calls everything a pedestrian."""
    torch.manual_seed(0)
    network, path = DeltaFlow(SMALL), tmp_path_factory.mktemp("small") / "model.safetensors"
    network.classifier.out.bias.data[PointClass.PEDESTRIAN] = 1e4
    path.write_bytes(serialise(network, {}))
    return path


@pytest.mark.parametrize(("name", "interval_s"), [("ssf", 0.1), ("flow4d", 0.05), ("deltaflow", 0.2)])
def test_velocities_are_the_authors_flow_per_second_in_the_sweeps_own_axes(published, tmp_path, name, interval_s):
    """The vectors' clouds get a road, below the grid, and the model an origin that far above it."""
    network, (case, clouds) = load_weights(published(name)).network, parity_case(name)
    network.config = network.config.model_copy(update={"origin_height_m": 8.0})
    (tmp_path / "model.safetensors").write_bytes(serialise(network, {}))
    estimator = FlowEstimator(tmp_path / "model.safetensors", "cpu", min_range_m=1e-3)
    for i, suffix in enumerate(reversed(SUFFIXES[: len(clouds)])):
        xyz = np.vstack([case[f"pc{suffix}"], road(-8)])
        flow = estimator.step(Sweep(xyz, round(i * interval_s * 1e9), case[f"pose{suffix}"], np.eye(4)))

    expected = np.full_like(case["pc0"], np.nan)
    expected[case["valid_idx"]] = case["flow"] @ (invert(case["pose0"]) @ case["pose1"])[:3, :3].T / interval_s
    assert flow.stamp_ns == round((len(clouds) - 2) * interval_s * 1e9)
    np.testing.assert_allclose(flow.velocities[: len(expected)], expected, atol=2e-3 / interval_s)
    assert not np.allclose(case["flow"] / interval_s, expected[case["valid_idx"]], atol=2e-2 / interval_s)


@pytest.mark.parametrize("height_m", [0.5, 3.0])
def test_a_perfect_network_gives_the_true_velocity_from_a_turning_upside_down_sensor(small, monkeypatch, height_m):
    estimator, seen = FlowEstimator(small, "cpu"), []

    def perfect(_, batch):
        seen.append(batch[0])
        newest, cloud = batch[0][:2]
        return [PointFlow(torch.arange(len(cloud)), torch.from_numpy(newest - cloud), None)]

    monkeypatch.setattr(DeltaFlow, "forward", perfect)
    velocity, box = np.array([3.0, -8, 0]), np.random.default_rng(0).uniform((8, 8, 0.5), (12, 10, 1.5), (300, 3))
    mount, times_s = make_pose((1, 0, height_m), (1, 0.4, 0, 0)), [0, 0.1, 0.2, 0.27, 0.3, 0.5, 0.6]
    poses = [make_pose((10 * t, 0, 0), (0, 0, t, 1)) @ mount for t in times_s]
    for i, (t, pose) in enumerate(zip(times_s, poses, strict=True)):
        xyz = transform(invert(pose), np.vstack([box + velocity * t, road(0)]))
        flow = estimator.step(Sweep(xyz, round(t * 1e9), pose, mount))
        if i:
            np.testing.assert_allclose(flow.velocities[:300] - velocity @ poses[i - 1][:3, :3], 0, atol=0.02)

    for clouds, ages_s in ((seen[1], [0, 0.1, 0.2, 0.2, 0.2]), (seen[-1], [0, 0.1, 0.3, 0.33, 0.4])):
        behind_m = [np.linalg.norm((clouds[0] - cloud).mean(0)) for cloud in clouds]
        np.testing.assert_allclose(behind_m, np.linalg.norm(velocity) * np.array(ages_s), atol=0.01)
        np.testing.assert_allclose(clouds[0][:, 2], box[:, 2] - 2, atol=0.02)  # The origin is at roof height.


def test_every_sweep_comes_out_once_and_an_empty_one_is_not_estimated(small):
    estimator, (sweeps, _) = FlowEstimator(small, "cpu"), town_sweeps()
    sweeps = [*sweeps[:2], replace(sweeps[2], xyz=np.full((7, 3), np.nan)), sweeps[3]]
    first, *flows = [*map(estimator.step, sweeps), estimator.reset()]
    assert first is None
    assert [(flow.stamp_ns, len(flow.states)) for flow in flows] == [(s.stamp_ns, len(s.xyz)) for s in sweeps]
    assert [flow.states.max() > State.GROUND for flow in flows] == [True, False, False, False]
    assert not flows[2].states.any()
    for flow in flows:
        np.testing.assert_array_equal(flow.classes, (flow.states > State.GROUND) * PointClass.PEDESTRIAN)


def test_a_skipped_sweep_serves_as_history(small):
    estimator, (sweeps, _) = FlowEstimator(small, "cpu"), town_sweeps()
    *_, expected = map(estimator.step, sweeps)
    estimator.reset()
    estimator.step(sweeps[0])
    for sweep in sweeps[1:3]:
        estimator.skip(sweep)
    np.testing.assert_array_equal(estimator.step(sweeps[3]).velocities, expected.velocities)


def test_range_m_widens_the_grid_and_keeps_the_near_result(small):
    sweeps = town_sweeps()[0][:2]
    own, wide = ([*map(FlowEstimator(small, "cpu", range_m=r).step, sweeps)][-1] for r in (0, 75))
    reach_m = np.abs(transform(sweeps[0].base_from_lidar * [1, 1, 1, 0], sweeps[0].xyz)[:, :2]).max(axis=1)
    assert 35 < reach_m[own.states > State.GROUND].max() < 42
    assert 70 < reach_m[wide.states > State.GROUND].max() < 82
    np.testing.assert_allclose(wide.velocities[reach_m < 10], own.velocities[reach_m < 10], atol=0.05)
