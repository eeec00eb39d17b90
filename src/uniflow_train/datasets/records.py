"""What a dataset reader, or the simulator, yields."""

from dataclasses import dataclass
from enum import IntEnum

from uniflow_core.arrays import Array, Bool, Float32, Float64, UInt8


class Category(IntEnum):
    """The classes that the simulator uses, under Argoverse 2's numbers, which every store shares."""

    BACKGROUND = 0
    BICYCLIST = 4
    BOX_TRUCK = 6
    BUS = 7
    DOG = 10
    MOTORCYCLIST = 15
    PEDESTRIAN = 17
    REGULAR_VEHICLE = 19
    TRUCK = 25
    WHEELED_DEVICE = 29


@dataclass(frozen=True)
class Boxes:
    """A sweep's B objects at its stamp, in the sweep's frame."""

    frame_from_box: Float64
    """(B, 4, 4), with the box's origin at its centre and x forward."""
    size_m: Float32
    """(B, 3): length, width, height."""
    category: UInt8
    track_id: Array
    """(B,), constant through a scene, from 1."""


@dataclass(frozen=True)
class FlowLabels:
    """The motion of a sweep's N points until the next sweep."""

    total_flow_m: Float32
    """(N, 3): the point in the next sweep's frame, minus the point in this sweep's."""
    is_valid: Bool
    category: UInt8
    track_id: Array
    """(N,), 0 for the background."""


@dataclass(frozen=True)
class SourceSweep:
    """N points in a z-up vehicle frame, and whatever else the source knows of them."""

    stamp_ns: int
    xyz: Float32
    world_from_frame: Float64
    labels: FlowLabels | None = None
    boxes: Boxes | None = None
    intensity: Float32 | None = None
    beam_id: UInt8 | None = None
    """Ordered by elevation within each sensor."""
    sensor_id: UInt8 | None = None
    point_time_s: Float32 | None = None
    """Seconds after the stamp."""
