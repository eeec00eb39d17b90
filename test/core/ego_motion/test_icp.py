"""KISS-ICP is spared while the motion is steady, and called on when it is not."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from helpers import town_drive
from uniflow_core import Sweep
from uniflow_core.common.settings import EstimatorSettings
from uniflow_core.common.types import SweepSource
from uniflow_core.ego_motion.icp import IcpSource
from uniflow_core.ops.se3 import invert, make_pose, transform
from uniflow_core.pipeline.frontend import Frontend
from uniflow_core.preprocess.prepared import InputSpec

JOLTED = 6


@pytest.fixture(scope="module")
def drive():
    drive = town_drive(JOLTED + 3)
    return list(drive), drive.rig[0].base_from_lidar


@pytest.mark.parametrize(
    ("shift_m", "degrees"),
    [((0, 0, 0), (0, 0, 0)), ((0, 0, 0), (0, 0, 4)), ((0.6, 0.5, 0), (0, 0, 0)), ((0, 0, 0.2), (3, -3, 2))],
)
def test_a_jolt_after_a_steady_drive_is_followed(drive, shift_m, degrees, monkeypatch):
    (sources, mount), calls, on_map = drive, [], IcpSource._on_map
    monkeypatch.setattr(IcpSource, "_on_map", lambda self, sweep: calls.append(sweep.stamp_ns) or on_map(self, sweep))
    jolt = make_pose(shift_m, Rotation.from_euler("xyz", degrees, True).as_quat())
    frontend, errors = Frontend(EstimatorSettings(ego_motion="icp"), InputSpec(100.0)), []
    for number, source in enumerate(sources):
        base_from_lidar = mount @ jolt if number >= JOLTED else mount
        xyz = transform(invert(base_from_lidar), source.xyz)
        sweep = frontend.prepare([SweepSource(Sweep(xyz, source.stamp_ns, None, mount))]).sweep
        errors.append(
            source.world_from_frame @ base_from_lidar @ invert(sweep.odom_from_level @ sweep.level_from_lidar)
        )
    assert not {source.stamp_ns for source in sources[3:JOLTED]} & set(calls)
    assert (sources[JOLTED].stamp_ns in calls) == any((*shift_m, *degrees))
    drift = invert(errors[JOLTED - 1]) @ errors[-1]
    assert np.linalg.norm(drift[:3, 3]) < 0.05
    assert np.degrees(Rotation.from_matrix(drift[:3, :3]).magnitude()) < 0.2
