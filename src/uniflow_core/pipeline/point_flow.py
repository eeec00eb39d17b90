"""From the motion of the points that a model saw to the flow of every point that came in."""

import numpy as np

from uniflow_core.common.arrays import Array, Float32, Int32, UInt8
from uniflow_core.common.jit import serial, unsigned
from uniflow_core.common.types import Flow, State
from uniflow_core.models.flow_model import FlowModel
from uniflow_core.ops.se3 import invert
from uniflow_core.preprocess.downsample import GROUND, UNUSED
from uniflow_core.preprocess.prepared import PreparedSweep
from uniflow_core.tracking.contact import with_wheels
from uniflow_core.tracking.objects import moved
from uniflow_core.tracking.tracker import Tracked


def point_flow(sweep: PreparedSweep, tracked: Tracked, model: FlowModel, moving_speed_m_s: float) -> Flow:
    """Give each LiDAR's points their results, in its own axes."""
    motion, ids, objects = tracked
    trust = np.zeros(len(sweep.xyz), np.float32) if motion.confidence is None else motion.confidence
    rows = sweep.rows if motion.objects is None else with_wheels(sweep, np.flatnonzero(ids > 0))
    count = len(rows)
    start = 0
    velocities = np.zeros((count, 3), np.float32)
    states = np.empty(count, np.uint8)
    confidence, object_ids = np.empty(count, np.float32), np.zeros(count, np.uint32)
    for size, level_from_lidar in sweep.cloud.parts:
        own = slice(start, start + size)
        turn = invert(level_from_lidar).astype(np.float32)
        outputs = velocities[own], states[own], confidence[own], object_ids[own]
        _spread(turn, motion.velocity, trust, ids, moving_speed_m_s, rows[own], *outputs)
        start += size
    classes = np.zeros(len(rows), np.uint8) if model.has_classes else None
    if motion.classes is not None:
        classes = np.append(motion.classes, np.zeros(2, np.uint8)).take(rows)  # The negative rows read the zeros.
    objects = moved(objects, invert(sweep.level_from_lidar))
    taken = np.sort(object_ids.compress(object_ids > 0))
    objects["points"] = np.searchsorted(taken, objects["id"], "right") - np.searchsorted(taken, objects["id"])
    return Flow(
        stamp_ns=sweep.stamp_ns,
        velocities=velocities,
        states=states,
        classes=classes,
        confidence=confidence if model.has_confidence else None,
        object_ids=object_ids,
        objects=objects,
    )


@serial
def _spread(
    turn: Float32,
    velocity: Float32,
    trust: Float32,
    ids: Array,
    moving_m_s: float,
    rows: Int32,
    velocities: Float32,
    states: UInt8,
    confidence: Float32,
    object_ids: Array,
) -> None:
    """Give each point its row's results, with the velocity turned. `velocities` and `object_ids` come in as zeros."""
    is_plain = np.empty(len(velocity), np.bool_)  # Nearly every row stands still, and has no id.
    for row in range(len(velocity)):
        is_plain[row] = (velocity[row, 0] == 0) & (velocity[row, 1] == 0) & (velocity[row, 2] == 0) & (ids[row] == 0)
    for i in range(len(rows)):
        is_ground = rows[i] == GROUND
        states[i] = State.GROUND.value if is_ground else State.STATIC.value
        confidence[i] = is_ground
    for i in range(len(rows)):
        if rows[i] == UNUSED:
            velocities[i, 0] = velocities[i, 1] = velocities[i, 2] = np.nan
            states[i] = State.NOT_ESTIMATED.value
        if rows[i] < 0:
            continue
        row = unsigned(rows[i])
        confidence[i] = trust[row]
        if is_plain[row]:
            continue
        x, y, z = velocity[row, 0], velocity[row, 1], velocity[row, 2]
        for axis in range(3):
            velocities[i, axis] = turn[axis, 0] * x + turn[axis, 1] * y + turn[axis, 2] * z
        speed = np.sqrt(velocities[i, 0] ** 2 + velocities[i, 1] ** 2 + velocities[i, 2] ** 2)
        object_ids[i] = ids[row]
        if ids[row]:  # A listed object is no part of the static scene, even while it stands.
            states[i] = State.MOVING.value
        if not speed < moving_m_s:
            states[i] = State.MOVING.value if speed >= moving_m_s else State.NOT_ESTIMATED.value
