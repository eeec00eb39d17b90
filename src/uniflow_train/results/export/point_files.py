"""Binary PCD and PLY files of points with any fields."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from pypcd4 import Encoding, MetaData, PointCloud

from uniflow_core.common.arrays import Array
from uniflow_core.common.errors import UniflowError
from uniflow_core.io.cloud import Cloud, Field
from uniflow_train.recordings.scans.ply import PLY_TYPES

_PLY_TYPES = {kind: name for name, kind in PLY_TYPES.items()}
_MAX_ELEMENTS = 4096


def columns_of(cloud: Cloud) -> dict[str, Array]:
    """Return a cloud's readable fields as (N,) arrays, under names that a file's header can hold.

    A field of several elements becomes NAME_0, NAME_1 and so on.
    """
    columns: dict[str, Array] = {}
    for field in cloud.fields:
        name = field.name.lower() if field.name in ("X", "Y", "Z") else re.sub(r"\W", "_", field.name, flags=re.ASCII)
        offset = field.offset
        with suppress(UniflowError):  # Padding may have no type.
            for index in range(min(max(field.elements, 1), _MAX_ELEMENTS) if field.name.strip("_") else 0):
                values = replace(cloud, fields=(Field("only", offset, field.datatype),)).column("only").ravel()
                label = f"{name}_{index}" if field.elements > 1 else name
                while label in columns:
                    label += "_"
                columns[label] = values
                offset += values.itemsize
    return columns


def xyz_and_intensity(cloud: Cloud) -> Array:
    """Return (N, 4) little-endian float32. The intensity is 0 if the cloud has none."""
    points = np.zeros((len(cloud), 4), "<f4")
    points[:, :3] = cloud.columns("x", "y", "z")
    if brightness := next(filter(cloud.has, ("intensity", "reflectivity")), None):
        points[:, 3:] = cloud.columns(brightness)
    return points


def records_of(columns: Mapping[str, Array]) -> Array:
    """Pack (N,) columns into little-endian records without padding."""
    layout = [(name, values.dtype.newbyteorder("<")) for name, values in columns.items()]
    return np.asarray(np.rec.fromarrays(list(columns.values()), np.dtype(layout)))


def write_pcd(path: Path, columns: Mapping[str, Array], height: int = 1) -> None:
    """Write points in some rows."""
    records = records_of(columns)
    kinds = [values.dtype for values in columns.values()]
    height = height if len(records) else 1
    header = MetaData(
        fields=tuple(columns),
        size=tuple(kind.itemsize for kind in kinds),
        type=tuple(kind.kind.upper() for kind in kinds),
        count=(1,) * len(kinds),
        points=len(records),
        width=len(records) // height,
        height=height,
    )
    PointCloud(header, records).save(path, Encoding.BINARY)


def write_ply(path: Path, columns: Mapping[str, Array]) -> None:
    """Write points. PLY has no 64-bit integers, and its viewers want a packed colour as three bytes."""
    plain = {name: values.astype(float) if values.itemsize == 8 else values for name, values in columns.items()}
    packed = next((name for name in ("rgb", "rgba") if name in plain and plain[name].itemsize == 4), None)
    if packed and not plain.keys() & {"red", "green", "blue"}:
        words = records_of({packed: plain.pop(packed)}).view("<u4")
        plain |= {name: (words >> shift).astype(np.uint8) for name, shift in (("red", 16), ("green", 8), ("blue", 0))}
    records = records_of(plain)
    properties = [f"property {_PLY_TYPES[values.dtype.str[1:]]} {name}" for name, values in plain.items()]
    lines = ["ply", "format binary_little_endian 1.0", f"element vertex {len(records)}", *properties, "end_header\n"]
    with path.open("wb") as file:
        file.write("\n".join(lines).encode())
        file.write(records.data)
