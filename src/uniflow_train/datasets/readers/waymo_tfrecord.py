"""Waymo's first format: `Frame` protocol buffers in a TFRecord file, decoded without TensorFlow or a schema."""

import struct
import zlib
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from uniflow_core.common.arrays import Array, Float32
from uniflow_train.datasets.readers import common
from uniflow_train.datasets.readers.waymo_frames import TOP, Calibration, Label, WaymoFrame

_HEADER, _FOOTER = struct.Struct("<Q4x"), 4  # A length with its checksum; the record's checksum.
_VARINT = 0
_SIZED = 2
_FIXED_SIZES = {1: 8, 5: 4}


def list_frames(path: Path) -> list[Callable[[], WaymoFrame]]:
    """Return a function that reads each frame."""
    frames: list[Callable[[], WaymoFrame]] = []
    with common.reading(path), path.open("rb") as file:
        end = path.stat().st_size
        while file.tell() < end:
            (size,) = _HEADER.unpack(file.read(_HEADER.size))
            if file.tell() + size + _FOOTER > end:
                raise ValueError(f"frame {len(frames)} runs past its end")
            frames.append(partial(_read_frame, path, file.tell(), size))
            file.seek(size + _FOOTER, 1)
    return frames


def _read_frame(path: Path, start: int, size: int) -> WaymoFrame:
    with common.reading(path), path.open("rb") as file:
        file.seek(start)
        frame = _Message(file.read(size))
        calibration = next((each for each in frame.child(1).children(3) if each.integer(1) == TOP), None)
        if calibration is None:
            raise ValueError("a frame has no calibration of the top LiDAR")
        images = next((laser.child(2) for laser in frame.children(5) if laser.integer(1) == TOP), _Message(b""))
        limits = (calibration.double(3), calibration.double(4))
        return WaymoFrame(
            stamp_us=frame.integer(2),
            world_from_vehicle=frame.child(3).numbers(1).reshape(4, 4),
            calibration=Calibration(calibration.child(5).numbers(1).reshape(4, 4), calibration.numbers(2), limits),
            labels=[_label(each) for each in frame.children(6)],
            ranges=_matrix(images.data(2)),
            pixel_poses=_matrix(images.data(4)),
            flow=_matrix(images.data(5)),
        )


def _label(label: "_Message") -> Label:
    x, y, z, width, length, height, heading = map(label.child(1).double, range(1, 8))
    return Label(label.data(4).decode(), label.integer(3), (x, y, z), (length, width, height), heading)


def _matrix(compressed: bytes) -> Float32 | None:
    if not compressed:
        return None
    matrix = _Message(zlib.decompress(compressed))
    return matrix.numbers(1, "<f4").reshape(matrix.child(2).integers(1))


class _Message:
    """One level of the wire format, by field number. A field that is absent reads as zero or as empty."""

    def __init__(self, data: bytes | memoryview) -> None:
        self._fields: dict[int, list[Any]] = defaultdict(list)
        view = memoryview(data)
        at = 0
        while at < len(view):
            key, at = _varint(view, at)
            if key & 7 == _VARINT:
                value, at = _varint(view, at)
                self._fields[key >> 3].append(value)
                continue
            size, at = _varint(view, at) if key & 7 == _SIZED else (_FIXED_SIZES.get(key & 7, len(view)), at)
            if at + size > len(view):
                raise ValueError("it is not a Waymo frame")
            self._fields[key >> 3].append(view[at : at + size])
            at += size

    def data(self, number: int) -> bytes:
        return b"".join(self._fields[number])

    def child(self, number: int) -> "_Message":
        return _Message(self.data(number))

    def children(self, number: int) -> list["_Message"]:
        return [_Message(each) for each in self._fields[number]]

    def integers(self, number: int) -> list[int]:
        return self._fields[number]

    def integer(self, number: int) -> int:
        return [0, *self._fields[number]][-1]

    def numbers(self, number: int, dtype: str = "<f8") -> Array:
        """Packed or not, their bytes join up to the same."""
        return np.frombuffer(self.data(number), dtype).copy()

    def double(self, number: int) -> float:
        return float([0, *self.numbers(number)][-1])


def _varint(view: memoryview, at: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(view[at : at + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, at + count + 1
    raise ValueError("it is not a Waymo frame")
