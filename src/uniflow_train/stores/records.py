"""What a dataset reader, or the simulator, yields."""

from dataclasses import dataclass, fields, replace

from uniflow_core.common.arrays import Array, Bool, Float32, Float64, UInt8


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
    velocity: Float64 | None = None
    """(B, 3) m/s over ground, NaN where unknown. Only from a source whose next sweep has no boxes to follow."""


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
    beam_id: Array | None = None
    """Ordered by elevation within each sensor."""
    sensor_id: UInt8 | None = None
    point_time_s: Float32 | None = None
    """Seconds after the stamp."""
    frame_from_sensor: Float64 | None = None
    """(S, 4, 4), by `sensor_id`."""
    ground: Bool | None = None
    eval_mask: Bool | None = None
    """The points that a leaderboard scores."""
    is_unknown: Bool | None = None
    """Points that the source's labellers left out."""
    velocity: Float32 | None = None
    """(N, 3) m/s over ground, from a source that labels points itself. With it comes `category`."""
    category: UInt8 | None = None

    def select(self, kept: Bool) -> "SourceSweep":
        """Return some of the points of a sweep that has no `labels` yet."""
        names = {field.name for field in fields(self)} - {"stamp_ns", "world_from_frame", "boxes", "frame_from_sensor"}
        columns = {name: getattr(self, name) for name in names}
        return replace(self, **{name: values[kept] for name, values in columns.items() if values is not None})
