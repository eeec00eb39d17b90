"""An annotated step as a map needs it: deskewed, joined, and in the axes of the odometry's frame."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Array, Bool, Float32, Float64
from uniflow_core.common.diagnostics import Reporter
from uniflow_core.common.errors import UniflowError
from uniflow_core.common.settings import Settings
from uniflow_core.common.types import State
from uniflow_core.io.tf_buffer import TransformBuffer
from uniflow_core.ops.se3 import invert, pose_of
from uniflow_core.preprocess.deskew import SweepGroup, deskew
from uniflow_core.preprocess.ground import fit_ground
from uniflow_core.stream.cloud_source import CloudDecoder
from uniflow_core.stream.flow_stream import Annotated
from uniflow_core.stream.records import PosedCloud
from uniflow_core.tracking.objects import moved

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


def follows_tf(step: Sequence[Annotated], settings: Settings) -> bool:
    """Say whether a step's pose is the recording's own."""
    return step[0].posed.odom_from_lidar is not None and settings.ego_motion in ("tf", "auto")


def place(
    step: Sequence[Annotated], settings: Settings, topics: Sequence[str], transforms: TransformBuffer
) -> MapSweep | None:
    """Deskew a step by the motion that was found for it. One that was not estimated gives nothing."""
    flow, odometry, mount = step[0].flow, step[0].odometry, step[0].posed.base_from_lidar
    states = np.concatenate([each.flow.states for each in step])
    # Where only the ground is known, so is no speed to deskew by.
    if odometry is None or flow.objects is None or not (states > State.GROUND.value).any():
        return None
    pose, posed = odometry.odom_from_child, [each.posed for each in step]
    if not follows_tf(step, settings):
        posed = [_at_own_stamp(each, flow.stamp_ns, odometry.twist) for each in posed]
    origin_m, near_from_lidar = (pose if mount is None else pose @ invert(mount))[:3, 3], pose.copy()
    near_from_lidar[:3, 3] -= origin_m

    decoder = CloudDecoder(settings, topics, transforms, Reporter())
    with_times = settings.deskew and settings.ego_motion != "none"
    group = SweepGroup.read([decoder.decode(each) for each in posed], with_times)
    xyz = deskew(group, odometry.twist, near_from_lidar, settings).xyz

    rows = np.flatnonzero((states != State.NOT_ESTIMATED.value) & np.isfinite(xyz[:, 0]))
    is_mover = (states == State.MOVING.value) | (np.concatenate([each.flow.object_ids for each in step]) > 0)
    is_road = (states == State.GROUND.value) & (fit_ground(xyz).height_above(xyz) < _ROAD_M)
    intensity, objects = None, moved(flow.objects, near_from_lidar)
    with suppress(UniflowError):
        intensity = np.concatenate([each.cloud.columns("intensity")[:, 0] for each in step])[rows]
    return MapSweep(flow.stamp_ns, origin_m, xyz[rows], is_mover[rows], is_road[rows], intensity, objects)


def _at_own_stamp(posed: PosedCloud, primary_ns: int, twist: Float64) -> PosedCloud:
    """Without odometry, a cloud has only its mount on the primary LiDAR, which has moved on between their stamps."""
    later = pose_of(twist * (posed.received.cloud.stamp_ns - primary_ns) / 1e9)
    mount = np.eye(4) if posed.primary_from_lidar is None else posed.primary_from_lidar
    return posed._replace(odom_from_lidar=None, primary_from_lidar=later @ mount)
