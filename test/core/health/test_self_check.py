"""Each kind of faulty input is named, and costs confidence; sound input is left in peace."""

import re
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from helpers import town_sweeps
from robots import case_shots, estimate, records
from uniflow_core import FlowEstimator, State, Sweep
from uniflow_core.health import self_check
from uniflow_core.ops.se3 import invert, make_pose


def turn(*angles):
    return make_pose((0, 0, 0), Rotation.from_euler("xyz", angles, degrees=True).as_quat())


def run(estimator, sweeps):
    estimator.reset()
    return [(estimator.step(sweep), estimator.warnings) for sweep in sweeps]


@pytest.fixture(scope="module")
def street(data):
    shots = case_shots("kitti-16-beams")[:6]
    return [Sweep(s.xyz, s.stamp_ns, s.odom_from_base @ s.base_from_lidar, s.base_from_lidar) for s in shots]


@pytest.fixture(scope="module")
def icp():
    return FlowEstimator(device="cpu", ego_motion="icp")


def scaled_odometry(sweep, scale):
    pose = sweep.odom_from_lidar.copy()
    pose[:2, 3] *= scale
    return replace(sweep, odom_from_lidar=pose)


def turned(sweep, *angles):
    return replace(sweep, xyz=sweep.xyz @ turn(*angles)[:3, :3].T)


def planar(sweep, tilt):
    return turned(replace(sweep, xyz=sweep.xyz[abs(sweep.xyz[:, 2] + 0.7) < 0.1] * (1, 1, 0)), 0, tilt, 0)


WRONG_ODOMETRY = {
    "frozen odometry": (lambda s: replace(s, odom_from_lidar=s.base_from_lidar), "at 3.. m/s.*frozen"),
    "odometry three times too fast": (lambda s: scaled_odometry(s, 3), "disagrees"),
    "mount yawed": (lambda s: turned(s, 0, 0, 90), "(8|9). degrees off.*mount"),
    "mount backwards": (lambda s: turned(s, 0, 0, 180), "1[78]. degrees off.*mount"),
}
FAULTS = {
    "mount pitched": (lambda s: turned(s, 0, 30, 0), "tilted by (29|30|31) degrees.*mount"),
    "mount upside down": (lambda s: turned(s, 180, 0, 0), "tilted by 1[78]. degrees"),
    "camera's axes": (lambda s: turned(s, 90, 0, 90), "tilted by (8|9). degrees"),
    "millimetres": (lambda s: replace(s, xyz=s.xyz * 1000), "cannot be metres"),
    "centimetres": (lambda s: replace(s, xyz=s.xyz * 100), "cannot be metres"),
    "kilometres": (lambda s: replace(s, xyz=s.xyz / 1000), "cannot be metres"),
    "planar": (lambda s: replace(s, xyz=planar(s, 0).xyz - (0, 0, 0.7)), "2D scanner"),
    "planar and tilted": (lambda s: planar(s, 10), "2D scanner"),
    "world frame": (lambda s: Sweep(s.xyz + (150, 0, 0), s.stamp_ns, np.eye(4)), "15. m from the origin.*base_frame"),
    "UTM": (lambda s: Sweep(s.xyz + np.array([4e5, 5e6, 0]), s.stamp_ns, np.eye(4)), "base_frame"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_named_and_costs_confidence(estimator, street, name):
    spoil, cause = FAULTS[name]
    flow, (warning,) = run(estimator, map(spoil, street))[-1]
    assert re.search(cause, warning)
    assert flow.confidence.max() <= 0.25
    assert (flow.objects["confidence"] <= 0.25).all()


@pytest.mark.parametrize("name", WRONG_ODOMETRY)
def test_wrong_odometry_is_named_and_corrected(estimator, street, name):
    spoil, cause = WRONG_ODOMETRY[name]
    expected, _ = run(estimator, street)[-1]
    flow, (warning,) = run(estimator, map(spoil, street))[-1]
    assert re.search(cause, warning)
    assert (flow.states == expected.states).mean() > 0.98
    assert flow.confidence.max() == 1


@pytest.mark.parametrize(
    ("settings", "cause"), [({"refine_odometry": False}, "frozen"), ({"ego_motion": "none"}, "taken to be fixed")]
)
def test_wrong_odometry_that_may_not_be_corrected_costs_confidence(street, settings, cause):
    frozen = map(WRONG_ODOMETRY["frozen odometry"][0], street)
    for flow, (warning,) in run(FlowEstimator(device="cpu", **settings), frozen)[1:]:
        assert cause in warning
        assert flow.confidence.max() <= 0.25
        assert (flow.objects["confidence"] <= 0.25).all()


@pytest.mark.parametrize("name", ["millimetres", "planar", "world frame"])
def test_a_fault_that_begins_between_routine_checks_is_named_no_later(estimator, street, name, monkeypatch):
    sweeps = [*street[:3], *map(FAULTS[name][0], street[3:])]
    spared = [warnings for _, warnings in run(estimator, sweeps)]
    monkeypatch.setattr(self_check, "_ROUTINE_PERIOD_S", 0.0)
    assert spared == [warnings for _, warnings in run(estimator, sweeps)]
    assert not any(spared[:3])
    assert spared[-1] or "jumped" in estimator.restart_cause


def test_frozen_odometry_is_noticed_at_a_walk(estimator, street):
    poses = [make_pose((-0.1 * i, 0, 0), (0, 0, 0, 1)) @ sweep.odom_from_lidar for i, sweep in enumerate(street)]
    crept = [
        Sweep(s.xyz @ pose[:3, :3].T + pose[:3, 3], s.stamp_ns, np.eye(4))
        for s, pose in zip(street, poses, strict=True)
    ]
    assert all("frozen" in "".join(warnings) for _, warnings in run(estimator, crept)[1:])


def test_a_warning_ends_with_its_cause(estimator, street):
    frozen = [replace(sweep, odom_from_lidar=street[2].odom_from_lidar) for sweep in street[:2]]
    results = run(estimator, frozen + street[2:])
    assert results[2][1]
    assert not results[-1][1]
    assert results[-1][0].confidence.max() == 1


def test_a_sweep_that_hides_a_wrong_mount_does_not_silence_its_warning_for_long(estimator, street, monkeypatch):
    verdicts = iter(["tilted", "", "", "tilted"])
    monkeypatch.setattr(self_check, "mount_fault", lambda _: next(verdicts, "tilted"))
    parked = [replace(street[0], stamp_ns=number * 25 * 10**7) for number in range(18)]
    assert ["tilted" in warnings for _, warnings in run(estimator, parked)] == [True] * 4 + [False] * 12 + [True] * 2


def test_sound_input_raises_no_warning(estimator, icp, street):
    for sweeps in (street, *(town_sweeps(seed)[0] for seed in range(3_000_001, 3_000_004))):
        assert not any(warnings for each in (estimator, icp) for _, warnings in run(each, sweeps))


@pytest.mark.parametrize(
    ("half_width_m", "heading"), [(4, 0), (1.2, 35), (1e3, 0)], ids=["tunnel", "corridor", "field"]
)
def test_geometry_that_does_not_fix_icp_is_named(icp, street, half_width_m, heading):
    sweeps, rng = [], np.random.default_rng(0)
    for sweep in street:
        rays = sweep.xyz / np.linalg.norm(sweep.xyz, axis=1, keepdims=True).clip(1e-9)
        nearness = np.maximum(abs(rays[:, 1]) / half_width_m, np.maximum(-rays[:, 2] / 1.7, 1e-3))
        xyz = rays * (1 / nearness + rng.normal(0, 0.015, len(rays)))[:, None]
        xyz[nearness < 0.01] = np.nan
        sweeps.append(turned(Sweep(xyz, sweep.stamp_ns), 0, 0, heading))
    if half_width_m > 100:  # One wall, as a step without any point off the ground has nothing to get wrong.
        wall = rng.uniform((-30, 9, -1.4), (30, 9.02, 0.5), (len(street), 9000, 3))
        sweeps = [replace(sweep, xyz=np.vstack([sweep.xyz, own])) for sweep, own in zip(sweeps, wall, strict=True)]
    assert "too little for ICP" in run(icp, sweeps)[-1][1][0]


@pytest.mark.parametrize("origin_m", [(300, -40, 5), (3e4, 1e4, 0), (4.5e5, 5.4e6, 300)], ids=["near", "30 km", "UTM"])
def test_a_world_frame_works_at_any_distance_given_the_base(estimator, street, origin_m):
    expected, _ = run(estimator, street)[-1]
    poses = [make_pose(origin_m, (0, 0, 0, 1)) @ sweep.odom_from_lidar for sweep in street]
    registered = [
        Sweep(s.xyz @ pose[:3, :3].T + pose[:3, 3], s.stamp_ns, np.eye(4), s.base_from_lidar @ invert(pose))
        for s, pose in zip(street, poses, strict=True)
    ]
    flow, warnings = run(estimator, registered)[-1]
    moving = expected.states == State.MOVING
    apart = np.linalg.norm(flow.velocities @ poses[-1][:3, :3] - expected.velocities, axis=1)
    assert not warnings
    assert (flow.states == expected.states).mean() > 0.99
    assert np.median(apart[moving]) < 0.2


def test_predict_counts_faults_and_gives_the_shares(data, tmp_path):
    shots = case_shots("kitti-16-beams")[:5]
    sound, _ = estimate(tmp_path, records(shots))
    frozen, _ = estimate(
        tmp_path, records([shot._replace(odom_from_base=np.eye(4)) for shot in shots]), refine_odometry=False
    )
    (ground, moving, unestimated, aligned), (_, more, _, fewer) = sound.shares[-1], frozen.shares[-1]
    assert not sound.warnings()
    assert frozen.warnings()[0].startswith("in 4 of 5 sweeps, the clouds show the sensor moving")
    assert 0.5 < ground < 0.75
    assert unestimated < 0.01 < moving < 0.06 < more
    assert fewer + 0.2 < aligned
