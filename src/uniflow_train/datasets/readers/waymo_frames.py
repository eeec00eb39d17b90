"""What both of Waymo's formats hold, and how its range images become points."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from uniflow_core.common.arrays import Float32, Float64
from uniflow_core.ops.se3 import invert
from uniflow_train.datasets.readers import common
from uniflow_train.stores.categories import Category
from uniflow_train.stores.records import Boxes, SourceSweep

TOP = 1
"""The number of the roof's LiDAR. The other four reach only 20 m, and have no flow in any benchmark."""

_CATEGORIES = np.array(
    [Category.BACKGROUND, Category.REGULAR_VEHICLE, Category.PEDESTRIAN, Category.SIGN, Category.BICYCLIST], np.uint8
)


class Calibration(NamedTuple):
    """A LiDAR's mount, and its beams' inclinations in radians: ascending, or else evenly spread within limits."""

    vehicle_from_sensor: Float64
    inclinations: Float64
    limits: tuple[float, float]


class Label(NamedTuple):
    """A box in the vehicle's frame."""

    track: str
    kind: int
    centre_m: tuple[float, ...]
    size_m: tuple[float, ...]
    """Length, width and height."""
    heading: float


@dataclass(frozen=True)
class WaymoFrame:
    """The first returns of the roof's LiDAR, in H x W images whose top row is the highest beam."""

    stamp_us: int
    world_from_vehicle: Float64
    """At about the middle of the sweep, although the stamp is its start."""
    calibration: Calibration
    labels: list[Label]
    ranges: Float32 | None
    """(H, W, 4): range, intensity, elongation, and whether the point is in a zone without labels."""
    pixel_poses: Float32 | None
    """(H, W, 6): the vehicle's roll, pitch, yaw and position when each ray was fired."""
    flow: Float32 | None = None
    """(H, W, 4): velocity, and the class, which is -1 where the velocity is unknown."""


def to_sweep(frame: WaymoFrame, tracks: common.Tracks) -> SourceSweep:
    """Return the points in the frame's own pose, with the ego motion during the sweep removed."""
    if frame.ranges is None or frame.pixel_poses is None:
        raise ValueError(f"its frame at {frame.stamp_us} has no range image of the top LiDAR, or no poses for it")
    (height, width, _) = frame.ranges.shape
    (mount, inclinations, (low, high)) = frame.calibration
    if not len(inclinations):
        inclinations = low + (high - low) * (np.arange(height) + 0.5) / height
    if len(inclinations) != height:
        raise ValueError(f"its calibration has {len(inclinations)} beams, and its range image {height}")
    row, column = np.nonzero(frame.ranges[..., 0] > 0)
    pixels = frame.ranges[row, column]
    poses = frame.pixel_poses[row, column].astype(np.float64)
    beam = height - 1 - row
    azimuths = np.pi * (1 - (2 * np.arange(width) + 1) / width) - np.arctan2(mount[1, 0], mount[0, 0])
    flat = np.cos(inclinations)[beam]
    rays = np.stack([flat * np.cos(azimuths)[column], flat * np.sin(azimuths)[column], np.sin(inclinations)[beam]], 1)
    xyz = (pixels[:, :1] * rays) @ mount[:3, :3].T + mount[:3, 3]
    for angles, (a, b) in zip(poses.T[:3], ((1, 2), (2, 0), (0, 1)), strict=True):  # Roll, then pitch, then yaw.
        cos, sin = np.cos(angles), np.sin(angles)
        xyz[:, a], xyz[:, b] = cos * xyz[:, a] - sin * xyz[:, b], sin * xyz[:, a] + cos * xyz[:, b]
    vehicle_from_world = invert(frame.world_from_vehicle)
    xyz = (xyz + poses[:, 3:] - frame.world_from_vehicle[:3, 3]) @ vehicle_from_world[:3, :3].T
    flow = None if frame.flow is None else frame.flow[row, column]
    return SourceSweep(
        1000 * frame.stamp_us,
        xyz.astype(np.float32),
        frame.world_from_vehicle,
        boxes=to_boxes(frame.labels, tracks),
        intensity=pixels[:, 1],
        beam_id=beam.astype(np.uint8),
        frame_from_sensor=mount[None],
        is_unknown=(pixels[:, 3] > 0) | (False if flow is None else flow[:, 3] < 0),
        velocity=None if flow is None else flow[:, :3],
        category=None if flow is None else _CATEGORIES[flow[:, 3].clip(0).astype(int)],
    )


def to_boxes(labels: list[Label], tracks: common.Tracks) -> Boxes | None:
    """Return a frame's boxes. Without any, as in the test split, it counts as unlabelled rather than as still."""
    if not labels:
        return None
    names, kinds, centres_m, sizes_m, headings = zip(*labels, strict=True)
    poses = np.tile(np.eye(4), (len(labels), 1, 1))
    poses[:, :3, :3] = Rotation.from_rotvec(np.outer(headings, (0, 0, 1))).as_matrix()
    poses[:, :3, 3] = centres_m
    return tracks.boxes(poses, sizes_m, _CATEGORIES[list(kinds)].tolist(), names)
