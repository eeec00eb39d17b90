"""PCD files of every version and encoding that PCL reads."""

import math
import struct
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

import lzf
import numpy as np

from uniflow_core.common.arrays import Array, Float64
from uniflow_core.common.errors import UniflowError, brief
from uniflow_core.common.types import check_size
from uniflow_core.ops.se3 import make_pose
from uniflow_train.recordings.scans.tables import Column, ascii_rows, binary_rows, header_lines, text_lines

_KEYS = ("VERSION", "FIELDS", "COLUMNS", "SIZE", "TYPE", "COUNT", "WIDTH", "HEIGHT", "VIEWPOINT", "POINTS", "DATA")
_TYPES = ("i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8")
_PADDING, _UNKNOWN = "_", ""  # The names of fields that are left out.
_COMPRESSED = ("binary_compressed", "binaryscompressed")
_MOST_POINT_BYTES = 2**16


def read_pcd(path: Path, warn: Callable[[str], None]) -> tuple[dict[str, Array], int]:
    """Return each field as (N,) or (N, elements), and the cloud's height."""
    with path.open("rb") as file:
        try:
            header = _header(file)
            encoding = "".join(header["DATA"][:1]).lower()
            fields = _fields(header, encoding.startswith("ascii"))
            (points, height) = _shape(header)
            check_size(points)
            if encoding.startswith("ascii"):
                blocks = ascii_rows(text_lines(file, points), fields, warn)
            elif encoding.startswith(_COMPRESSED) and points:
                blocks = _compressed(file, fields, points)
            elif encoding.startswith("binary"):
                blocks = binary_rows(file.read(), fields, points)
            else:
                raise ValueError(f"its DATA is {encoding!r}")
        except ValueError as error:
            raise UniflowError(f"the PCD is cut off or malformed ({brief(error)}): copy or save it again") from None
    columns: dict[str, Array] = {}
    for field, block in zip(fields, blocks, strict=True):
        if field.name not in (_PADDING, _UNKNOWN):
            columns.setdefault(field.name, block[:, 0] if field.elements == 1 else block)
    return columns, height


def read_viewpoint(path: Path) -> Float64 | None:
    """Return the sensor's pose, if the header gives a valid one."""
    try:
        with path.open("rb") as file:
            x, y, z, qw, qx, qy, qz = map(float, _header(file).get("VIEWPOINT", ()))
    except ValueError:
        return None
    is_valid = math.hypot(x, y, z) < 1e12 and abs(math.hypot(qw, qx, qy, qz) - 1) < 0.05
    return make_pose((x, y, z), (qx, qy, qz, qw)) if is_valid else None


def _header(file: BinaryIO) -> dict[str, list[str]]:
    header: dict[str, list[str]] = {}
    for word, *values in header_lines(file):
        if key := next(filter(word.upper().startswith, _KEYS), None):
            header[key] = values
        elif not word.startswith("#"):
            raise ValueError(f"its header has a line that starts with {word[:20]!r}")
        if "DATA" in header:
            break
    return header


def _fields(header: dict[str, list[str]], is_text: bool) -> list[Column]:
    """Old versions give only the names, of single floats. A field of no elements takes no room."""
    names = header.get("FIELDS") or header.get("COLUMNS")
    if not names:
        raise ValueError("it has no FIELDS")
    rows = [header.get(key, [default] * len(names)) for key, default in (("TYPE", "F"), ("SIZE", "4"), ("COUNT", "1"))]
    if any(len(row) != len(names) for row in rows):
        raise ValueError("its FIELDS, SIZE, TYPE and COUNT differ in length")
    fields = [
        _field(name, kind, int(size), int(count), is_text)
        for name, kind, size, count in zip(names, *rows, strict=True)
        if int(count)
    ]
    if not 0 < sum(field.size for field in fields) <= _MOST_POINT_BYTES:
        raise ValueError(f"its points take no room, or over {_MOST_POINT_BYTES:,} bytes each")
    return fields


def _field(name: str, letter: str, size: int, count: int, is_text: bool) -> Column:
    """PCL steps over a field of a type that it does not know, such as half floats."""
    kind = f"{letter[0].lower()}{size}".replace("b1", "u1")
    if min(size, count) < 0 or (kind not in _TYPES and name.lower() in ("x", "y", "z")):
        raise ValueError(f"its field {name} has no valid TYPE, SIZE and COUNT")
    if kind in _TYPES:
        return Column(name, kind, count)
    return Column(_PADDING if name == _PADDING else _UNKNOWN, "u1", count if is_text else size * count)


def _shape(header: dict[str, list[str]]) -> tuple[int, int]:
    """Return the number of points, and of rows."""
    if not header.get("POINTS") and not header.get("WIDTH"):
        raise ValueError("it has neither POINTS nor WIDTH")
    width, height = (int((header.get(key) or ["1"])[0]) for key in ("WIDTH", "HEIGHT"))
    points = int(header["POINTS"][0]) if header.get("POINTS") else width * height
    if min(points, width, height) < 0:
        raise ValueError("it has a negative size")
    return points, height if points and width * height == points else 1


def _compressed(file: BinaryIO, fields: list[Column], points: int) -> list[Array]:
    """The values lie field after field. PCL leaves the padding out, and other writers keep it."""
    packed_size, size = struct.unpack("<II", file.read(8).ljust(8))
    packed = file.read()[:packed_size]
    if len(packed) < packed_size:
        raise ValueError("its compressed data ends early")
    has_padding = size == points * sum(field.size for field in fields)
    shapes = [(points * (has_padding or field.name != _PADDING), field.elements) for field in fields]
    starts = np.cumsum([0, *(rows * field.size for field, (rows, _) in zip(fields, shapes, strict=True))])
    data = lzf.decompress(packed, size) if packed and size and size == starts[-1] else None
    if data is None or len(data) != size:
        raise ValueError(f"its compressed data is not that of {points} points")
    return [
        np.frombuffer(data, f"<{field.kind}", math.prod(shape), start).reshape(shape)
        for field, shape, start in zip(fields, shapes, starts, strict=False)
    ]
