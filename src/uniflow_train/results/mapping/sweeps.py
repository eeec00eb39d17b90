"""An annotated step as a map needs it: its deskewed points, in the axes of the odometry's frame."""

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

_ROAD_M = 0.1


class MapSweep(NamedTuple):
    """A step's N estimated points, and its tracks."""

    stamp_ns: int
    origin_m: Float64
    """(3,) where the robot is. Points and objects count from here, so that float32 holds them anywhere."""
    xyz: Float32
    is_mover: Bool
    """(N,): it moves, or belongs to a track that waits."""
    is_road: Bool
    """(N,): it lies on the ground's surface. What the flow calls ground reaches higher, and takes in wheels."""
    intensity: Float32 | None
    objects: Array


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
    return MapSweep(
        flow.stamp_ns,
        origin_m,
        transform(near_from_level, xyz),
        is_mover=(states == State.MOVING.value) | (flow.object_ids[rows] > 0),
        is_road=(states == State.GROUND.value) & (sweep.ground.height_above(xyz) < _ROAD_M),
        intensity=None if intensity is None else intensity[rows],
        objects=moved(flow.objects, near_from_level @ sweep.level_from_lidar),
    )
