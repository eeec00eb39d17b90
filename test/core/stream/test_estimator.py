import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from helpers import town_sweeps
from uniflow_core import FlowEstimator, State, Sweep, UniflowError
from uniflow_core.models.lite import focus
from uniflow_core.ops.se3 import invert, make_pose, transform


def last_flow(estimator, sweeps):
    estimator.reset()
    return [estimator.step(sweep) for sweep in sweeps][-1]


def errors(flow, sweep, truth):
    """Return the movers' relative error and the share of false movers, within 35 m and off the ground."""
    scored = (flow.states >= State.STATIC) & (np.linalg.norm(sweep.xyz, axis=1) < 35)
    speed = np.linalg.norm(truth, axis=1)
    moving = scored & (speed >= 0.5)
    assert moving.sum() > 100
    error = np.linalg.norm(flow.velocities[moving] - truth[moving], axis=1)
    return error.mean() / speed[moving].mean(), (flow.states[scored & ~moving] == State.MOVING).mean()


@pytest.mark.parametrize("rate_hz", [5, 10, 20])
@pytest.mark.parametrize("count", [2, 4])
def test_velocities_are_right_at_any_rate_from_the_second_sweep(estimator, rate_hz, count):
    sweeps, truths = town_sweeps(rate_hz=rate_hz)
    flow = last_flow(estimator, sweeps[:count])
    moving_error, false_moving = errors(flow, sweeps[count - 1], truths[count - 1])
    assert flow.stamp_ns == sweeps[count - 1].stamp_ns
    assert moving_error < 0.25
    assert false_moving < 0.03


def test_the_more_confident_movers_are_the_more_accurate(estimator):
    shares, confidences = [], []
    for sweeps, truths in map(town_sweeps, range(3_000_001, 3_000_004)):
        flow = last_flow(estimator, sweeps)
        moving = flow.states == State.MOVING
        speed, error = (np.linalg.norm(each[moving], axis=1) for each in (truths[-1], flow.velocities - truths[-1]))
        shares += list(np.where(speed >= 0.5, error / np.maximum(speed, 0.5), 1))
        confidences += list(flow.confidence[moving])
    less, more = np.array_split(np.array(shares)[np.argsort(confidences)], 2)
    assert more.mean() < less.mean() * 2 / 3


def test_states_agree_with_velocities(estimator):
    sweeps, _ = town_sweeps()
    first, second = (estimator.step(sweep) for sweep in sweeps[:2])
    assert set(first.states) == {State.NOT_ESTIMATED, State.GROUND}
    for flow in (first, second):
        speed = np.linalg.norm(flow.velocities, axis=1)
        np.testing.assert_array_equal(np.isnan(speed), flow.states == State.NOT_ESTIMATED)
        np.testing.assert_array_equal(speed >= 0.5, flow.states == State.MOVING)
        assert not speed[flow.states == State.GROUND].any()
    assert second.states[abs(np.linalg.norm(sweeps[1].xyz, axis=1) - 50) < 49].all()


@pytest.mark.parametrize("has_base", [True, False])
def test_an_upside_down_mount_gives_velocities_in_its_own_axes(estimator, has_base):
    sweeps, truths = town_sweeps()
    turn = make_pose((0, 0, 0), Rotation.from_euler("xz", (160, 70), degrees=True).as_quat())
    remounted = [
        Sweep(
            transform(invert(turn), s.xyz),
            s.stamp_ns,
            s.odom_from_lidar @ turn,
            s.base_from_lidar @ turn if has_base else None,
        )
        for s in sweeps
    ]
    assert errors(last_flow(estimator, remounted), sweeps[-1], truths[-1] @ turn[:3, :3])[0] < 0.25


def test_a_cloud_in_the_worlds_frame_is_estimated_around_the_base(estimator):
    sweeps, truths = town_sweeps()
    poses = [make_pose((700, -300, 20), (0, 0, 1, 2)) @ s.odom_from_lidar for s in sweeps]
    registered = [
        Sweep(transform(pose, s.xyz), s.stamp_ns, np.eye(4), s.base_from_lidar @ invert(pose))
        for pose, s in zip(poses, sweeps, strict=True)
    ]
    assert errors(last_flow(estimator, registered), sweeps[-1], truths[-1] @ poses[-1][:3, :3].T)[0] < 0.25


def test_missing_returns_are_not_estimated_and_change_nothing(estimator):
    sweeps, _ = town_sweeps()
    missing = np.repeat([[0, 0, 0], [np.nan, 1, 1], [np.inf, -np.inf, 0], [1e30, 0, 0], [5, 5, 9000]], 50, axis=0)
    flow = last_flow(estimator, [replace(s, xyz=np.vstack([missing, s.xyz])) for s in sweeps])
    assert not flow.states[:250].any()
    np.testing.assert_allclose(flow.velocities[250:], last_flow(estimator, sweeps).velocities, atol=1e-4)


@pytest.mark.parametrize("xyz", [np.zeros((0, 3)), np.full((9, 3), np.nan), np.array([[3.0, 0, 0]])])
def test_a_sweep_with_nothing_in_it_is_no_error_and_no_reference(estimator, xyz):
    sweeps, _ = town_sweeps()
    flow = last_flow(estimator, [sweeps[0], replace(sweeps[1], xyz=xyz), sweeps[2]])
    np.testing.assert_array_equal(flow.velocities, last_flow(estimator, sweeps[0:3:2]).velocities)


def test_a_scene_without_candidates_is_static(estimator):
    grid = np.mgrid[-10:10:0.2, -10:10:0.2].reshape(2, -1).T
    wall = np.column_stack([np.full(len(grid), 8.0), grid[:, 0], grid[:, 1] / 5 + 1])
    xyz = np.vstack([np.column_stack([grid, np.full(len(grid), -1.0)]), wall])
    flow = last_flow(estimator, [Sweep(xyz, 0), Sweep(xyz, 10**8)])
    assert set(flow.states) == {State.GROUND, State.STATIC}


@pytest.mark.parametrize(("jump_ns", "cause"), [(-(10**9), "went back"), (10**9, "max_gap_s"), (-(10**8), "stays at")])
def test_a_jump_in_time_gives_no_false_motion_and_is_named(estimator, jump_ns, cause):
    sweeps, _ = town_sweeps()
    flow = last_flow(estimator, [sweeps[0], replace(sweeps[1], stamp_ns=sweeps[1].stamp_ns + jump_ns)])
    assert flow.states.max() == State.GROUND
    assert cause in estimator.restart_cause


def test_a_stamp_that_freezes_later_on_is_named(estimator):
    sweeps, _ = town_sweeps()
    flow = last_flow(estimator, [sweeps[0], *(replace(s, stamp_ns=sweeps[1].stamp_ns) for s in [sweeps[1]] * 3)])
    assert flow.states.max() == State.GROUND
    assert "stays at" in estimator.restart_cause


def whole_and_split(estimator):
    """Return the last sweep's flow, and its velocities when two LiDARs share the points."""
    sweeps, _ = town_sweeps()
    whole = last_flow(estimator, sweeps)
    second = make_pose((0, 0, 0.1), (0, 0, 1, 1))
    estimator.reset()
    for s in sweeps:
        half = len(s.xyz) // 2
        other = Sweep(transform(invert(second), s.xyz[half:]), s.stamp_ns, s.odom_from_lidar @ second)
        flow = estimator.step(replace(s, xyz=s.xyz[:half]), other)
    joined = np.vstack([flow.velocities[:half], flow.velocities[half:] @ second[:3, :3].T])
    return whole, joined


@pytest.mark.parametrize("is_focused", [False, True])
def test_two_lidars_are_estimated_as_one(estimator, is_focused, monkeypatch):
    if not is_focused:
        monkeypatch.setattr(focus, "_FEW_POINTS", np.inf)
    whole, joined = whole_and_split(estimator)
    assert np.isclose(joined, whole.velocities, atol=0.05, equal_nan=True).mean() > 0.995


def test_two_lidars_are_as_accurate_as_one_with_the_focus(estimator):
    """The test above allows a few points a difference of any size. The limit is that of the docs for a split."""
    (whole, joined), (sweeps, truths) = whole_and_split(estimator), town_sweeps()
    one, two = (errors(flow, sweeps[-1], truths[-1])[0] for flow in (whole, replace(whole, velocities=joined)))
    assert two < one + 0.02


def test_icp_takes_a_rounded_mount():
    sweeps, truths = town_sweeps()
    bare = [Sweep(s.xyz, s.stamp_ns, base_from_lidar=s.base_from_lidar.round(3).astype(np.float32)) for s in sweeps]
    assert errors(last_flow(FlowEstimator(ego_motion="icp"), bare), sweeps[-1], truths[-1])[0] < 0.25


NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=NO_GPU)])
def test_the_torch_back_end_agrees(estimator, device):
    sweeps, _ = town_sweeps()
    other = last_flow(FlowEstimator(device=device, backend="torch"), sweeps)
    assert (
        np.isclose(other.velocities, last_flow(estimator, sweeps).velocities, atol=0.05, equal_nan=True).mean() > 0.999
    )


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: Sweep(np.zeros((5, 4)), 0), r"\(N, 3\)"),
        (lambda: Sweep(np.zeros((5, 3)), 0.1), "nanoseconds"),
        (lambda: Sweep(np.broadcast_to(0.0, (5_000_001, 3)), 0), "limit"),
        (lambda: Sweep(np.zeros((5, 3)), 0, make_pose((1, 2, 3), (0, 0, 0, 1)).T), "last column"),
        (lambda: FlowEstimator(device="cuda:99"), "no device cuda:99"),
        (lambda: FlowEstimator(device="gpu"), "device cannot be 'gpu'"),
        (lambda: FlowEstimator(min_range=1), "did you mean min_range_m"),
    ],
)
def test_bad_arguments_name_their_cause(build, cause):
    with pytest.raises(UniflowError, match=cause):
        build()


def test_the_core_imports_no_sibling_and_no_ros():
    code = "import sys, uniflow_core.stream.flow_stream; print(*{m.split('.')[0] for m in sys.modules})"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "numba" in loaded
    assert not loaded & {"torch", "uniflow_ros", "uniflow_train", "rclpy", "rosbags", "lightning", "h5py", "matplotlib"}
