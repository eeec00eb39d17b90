"""Several LiDARs' results as one, and the topics that their own results go to."""

from collections.abc import Sequence

import numpy as np

from uniflow_core.common.arrays import Float32, Float64
from uniflow_core.common.errors import UniflowError
from uniflow_core.common.types import Flow
from uniflow_core.io.cloud import Cloud
from uniflow_core.io.flow_fields import annotate
from uniflow_core.io.laser_scan import STATIC_SCAN_TOPIC
from uniflow_core.ops.se3 import invert, transform
from uniflow_core.stream.flow_stream import Annotated
from uniflow_core.stream.records import PosedCloud
from uniflow_core.stream.stitching import point_columns
from uniflow_core.tracking.objects import moved

_OTHER_TOPICS = tuple(
    f"flow/{name}"
    for name in (
        *("moving", "static", "static_obstacles", "odometry", "predicted_occupancy"),
        *("markers", "objects", "tracked_objects", "detections", "people"),
    )
)


def flow_topics(topics: Sequence[str]) -> list[str]:
    """Return the relative topic for each sensor's annotated clouds."""
    names = ["flow/points"] if len(topics) == 1 else [f"flow/{topic.lstrip('~/')}" for topic in topics]
    for topic, name in zip(topics, names, strict=True):
        if names.count(name) > 1 or name in _OTHER_TOPICS:
            raise UniflowError(f"the results of {topic} would share {name} with others: give each LiDAR's topic once")
    return names


def static_scan_topics(topics: Sequence[str]) -> list[str]:
    """Return the relative topic for each scanner's scans without their movers."""
    return [STATIC_SCAN_TOPIC] if len(topics) == 1 else [f"{STATIC_SCAN_TOPIC}/{each.lstrip('~/')}" for each in topics]


def merge(step: Sequence[Annotated], base_frame: str) -> Annotated:
    """Join a step's clouds at the first one's stamp, in the base frame, or without one in the first's.

    Of their own fields, only the intensity is kept.
    """
    primary = step[0].posed
    frame_id = base_frame.lstrip("/")
    base_from_primary = primary.base_from_lidar
    if base_from_primary is None:
        frame_id = primary.received.cloud.frame_id
        base_from_primary = np.eye(4)
    poses = [base_from_primary @ _primary_from_lidar(primary, each.posed) for each in step]
    xyz = np.concatenate([transform(pose, each.xyz) for pose, each in zip(poses, step, strict=True)])
    parts = [point_columns(each.flow) for each in step]
    for pose, part in zip(poses, parts, strict=True):
        part["velocities"] = transform(pose * [1, 1, 1, 0], part["velocities"])
    joined = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    first = step[0].flow
    objects = None if first.objects is None else moved(first.objects, base_from_primary)
    flow = Flow(first.stamp_ns, **joined, objects=objects)
    intensity = [_intensity(each.cloud) for each in step]
    columns = dict(zip("xyz", xyz.T, strict=True)) | {"intensity": np.concatenate(intensity)}
    cloud = annotate(Cloud.from_columns(flow.stamp_ns, frame_id, columns), flow)
    return Annotated(cloud, xyz, flow, primary, step[0].quality)


def _intensity(cloud: Cloud) -> Float32:
    try:
        return cloud.columns("intensity")[:, 0]
    except UniflowError:
        return np.zeros(len(cloud), np.float32)


def _primary_from_lidar(primary: PosedCloud, posed: PosedCloud) -> Float64:
    if posed.primary_from_lidar is not None:
        return posed.primary_from_lidar
    assert primary.odom_from_lidar is not None
    assert posed.odom_from_lidar is not None
    return invert(primary.odom_from_lidar) @ posed.odom_from_lidar
