"""PointCloud2 in any layout, without ROS."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from uniflow_core.common.arrays import Array, Bool, Float32, UInt8
from uniflow_core.common.errors import UniflowError
from uniflow_core.common.types import check_size

UINT8, UINT32, FLOAT32, UINT64 = 2, 6, 7, 10
_ADDED_BYTES = 32  # By the flow fields, at most.
_TYPES = {1: "i1", UINT8: "u1", 3: "i2", 4: "u2", 5: "i4", UINT32: "u4", FLOAT32: "f4", 8: "f8", 9: "i8", UINT64: "u8"}


class Field(NamedTuple):
    """A PointField."""

    name: str
    offset: int
    datatype: int
    elements: int = 1


@dataclass(frozen=True)
class Cloud:
    """A PointCloud2 whose sizes are known to agree. It shares the message's bytes."""

    stamp_ns: int
    frame_id: str
    height: int
    width: int
    fields: tuple[Field, ...]
    point_step: int
    row_step: int
    data: UInt8
    is_bigendian: bool = False
    is_dense: bool = False

    @classmethod
    def from_message(cls, message: Any) -> "Cloud":
        """Wrap a PointCloud2 from rclpy or rosbags, refusing one that has no readable x, y and z."""
        height, width, point_step = message.height, message.width, message.point_step
        check_size(height * width)
        if max(width, 1) * (point_step + _ADDED_BYTES) >= 2**32 or stamp_ns(message.header.stamp) >= 2**31 * 10**9:
            raise UniflowError("the cloud's row length or its stamp is too large for a message: check its publisher")
        fields = tuple(Field(field.name, field.offset, field.datatype, field.count) for field in message.fields)
        # Publishers often leave row_step unset, or stale after filtering; it matters only as padding between rows.
        row_step = max(message.row_step if height > 1 else 0, width * point_step)
        data = np.frombuffer(message.data, np.uint8)
        if len(data) == height * width * point_step:
            row_step = width * point_step
        if height * width and len(data) < (height - 1) * row_step + width * point_step:
            raise UniflowError(
                f"the cloud has {len(data)} bytes, too few for {height} x {width} points of {point_step}: "
                "check its publisher"
            )
        header = message.header
        flags = (bool(message.is_bigendian), bool(message.is_dense))
        cloud = cls(stamp_ns(header.stamp), header.frame_id, height, width, fields, point_step, row_step, data, *flags)
        if len(cloud):
            for name in "xyz":
                cloud.column(name)
        return cloud

    @classmethod
    def from_columns(cls, stamp_ns: int, frame_id: str, columns: Mapping[str, Array], height: int = 1) -> "Cloud":
        """Pack columns of (N,) or (N, elements), each aligned, into a cloud of some rows."""
        kinds = [(name, values.dtype.newbyteorder("<"), values.shape[1:]) for name, values in columns.items()]
        layout = np.dtype(kinds, align=True)
        points = np.zeros(len(next(iter(columns.values()))), layout)
        codes = {kind: code for code, kind in _TYPES.items()}
        fields = []
        for name, values in columns.items():
            points[name] = values
            offset = layout.fields[name][1]  # type: ignore[index]
            fields.append(Field(name, offset, codes[values.dtype.str[1:]], *values.shape[1:]))
        width, step = len(points) // height, layout.itemsize
        return cls(stamp_ns, frame_id, height, width, tuple(fields), step, width * step, points.view(np.uint8))

    def __len__(self) -> int:
        return self.height * self.width

    def has(self, name: str) -> bool:
        """Say whether a field is present, in any letter case."""
        return any(field.name.lower() == name for field in self.fields)

    def field(self, name: str) -> Field:
        """Return a field, in any letter case."""
        matches = [field for field in self.fields if field.name.lower() == name]
        if not matches:
            names = ", ".join(field.name for field in self.fields) or "none"
            raise UniflowError(f"the cloud has no field {name} (its fields: {names}): give a topic with x, y and z")
        return min(matches, key=lambda field: field.name != name)

    def column(self, name: str) -> Array:
        """Return a (height, width) view of a field's first element."""
        field = self.field(name)
        if field.datatype not in _TYPES or field.offset + int(_TYPES[field.datatype][1]) > self.point_step:
            raise UniflowError(f"the cloud's field {name} has no valid type and offset: check its publisher")
        return self._view((">" if self.is_bigendian else "<") + _TYPES[field.datatype], field.offset)

    def columns(self, *names: str) -> Float32:
        """Return some fields as a new (N, len(names)) array."""
        values = np.empty((self.height, self.width, len(names)), np.float32)
        with np.errstate(over="ignore", invalid="ignore"):
            for index, name in enumerate(names if len(self) else ()):
                values[..., index] = self.column(name)
        return values.reshape(-1, len(names))

    def records(self) -> Array:
        """Return a (height, width) view with each point's bytes as one item."""
        return self._view(f"V{self.point_step}", 0)

    def select(self, mask: Bool) -> "Cloud":
        """Return some of the points as an unorganised cloud."""
        data = self.records().reshape(-1).compress(mask).view(np.uint8) if len(self) else self.data[:0]
        return replace(self, height=1, width=int(np.count_nonzero(mask)), row_step=len(data), data=data)

    def _view(self, dtype: str, offset: int) -> Array:
        if not len(self):
            return np.empty((self.height, self.width), dtype)
        return np.ndarray((self.height, self.width), dtype, self.data, offset, (self.row_step, self.point_step))


def stamp_ns(stamp: Any) -> int:
    """Convert a ROS time message."""
    return int(stamp.sec) * 10**9 + int(stamp.nanosec)
