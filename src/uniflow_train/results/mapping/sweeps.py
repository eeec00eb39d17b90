"""An annotated step as a map needs it: its deskewed points, in the axes of the odometry's frame."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Array, Bool, Float32, Float64
from uniflow_core.common.settings import Settings
from uniflow_core.common.types import State
from uniflow_core.models.flow_model import FlowModel
from uniflow_core.ops.se3 import invert, pose_of, transform
from uniflow_core.pipeline.point_flow import point_flow
from uniflow_core.tracking.objects import moved
from uniflow_train.recordings.runner import Step, field_of

_PLANE_HEIGHT_M = 1.0  # A planar scanner's height is not known. Whatever it sees is in the way.


class MapSweep(NamedTuple):
    """A step's N estimated points, and its tracks."""

    stamp_ns: int
    origin_m: Float64
    """(3,) where the robot is. Points and objects count from here, so that float32 holds them anywhere."""
    xyz: Float32
    is_mover: Bool
    """(N,): it moves, or belongs to a track that waits."""
    height_m: Float32
    """(N,) above the ground."""
    intensity: Float32 | None
    objects: Array
    views: Sequence[tuple[slice, Float64]] = ()
    """Each LiDAR's points, and where it saw them from."""
    is_planar: bool = False

    def only(self, is_kept: Bool) -> "MapSweep":
        """Return some of the points, without their intensity and views."""
        points = self.xyz[is_kept], self.is_mover[is_kept], self.height_m[is_kept]
        return MapSweep(self.stamp_ns, self.origin_m, *points, None, self.objects)


def place(step: Step, model: FlowModel, settings: Settings) -> MapSweep | None:
    """Put the cloud that the model was given at its pose. A step that was not estimated gives nothing."""
    found, odometry = step[0].intermediates, step[0].odometry
    if found is None or odometry is None or not found.is_estimated:
        return None
    sweep = found.prepared.sweep
    flow = point_flow(sweep, found.tracked, model, settings.moving_speed_m_s)
    assert flow.objects is not None
    assert flow.object_ids is not None

    odom_from_lidar = odometry.odom_from_child @ pose_of(-odometry.twist * found.prepared.delay_s)
    near_from_level = odom_from_lidar @ invert(sweep.level_from_lidar)
    origin_m = near_from_level[:3, 3].copy()
    near_from_level[:3, 3] = 0

    rows = np.flatnonzero(flow.states != State.NOT_ESTIMATED.value)
    xyz = sweep.cloud.xyz[rows]
    states = flow.states[rows]
    intensity = field_of(step, "intensity")
    starts = np.searchsorted(rows, np.cumsum([0, *(part.size for part in sweep.cloud.parts)]))
    viewpoints_m = sweep.cloud.viewpoints_m @ near_from_level[:3, :3].T
    return MapSweep(
        flow.stamp_ns,
        origin_m,
        transform(near_from_level, xyz),
        is_mover=(states == State.MOVING.value) | (flow.object_ids[rows] > 0),
        height_m=np.full(len(xyz), _PLANE_HEIGHT_M, np.float32) if sweep.is_planar else sweep.ground.height_above(xyz),
        intensity=None if intensity is None else intensity[rows],
        objects=moved(flow.objects, near_from_level @ sweep.level_from_lidar),
        views=[(slice(*ends), place_m) for ends, place_m in zip(pairwise(starts), viewpoints_m, strict=True)],
        is_planar=sweep.is_planar,
    )
