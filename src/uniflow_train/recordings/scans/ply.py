"""The vertices of a PLY file."""

from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from uniflow_core.common.arrays import Array
from uniflow_core.common.errors import UniflowError, brief
from uniflow_core.common.types import check_size
from uniflow_train.recordings.scans.tables import Column, ascii_rows, binary_rows, header_lines, text_lines

_ORDERS = {"ascii": "", "binary_little_endian": "<", "binary_big_endian": ">"}
PLY_TYPES = {
    "char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2",
    "int": "i4", "uint": "u4", "float": "f4", "double": "f8",
}  # fmt: skip
_KINDS = PLY_TYPES | {  # Many writers use NumPy's names instead.
    np.dtype(kind).name: kind for kind in (*PLY_TYPES.values(), "i8", "u8")
}
_SCALAR_PREFIX = "scalar_"  # CloudCompare puts this before the name of each field that is not PLY's own.


class _List(NamedTuple):
    """A property that gives its own length in each row. PCL writes its padding and its arrays so."""

    length: Column
    item: Column


class _Element(NamedTuple):
    name: str
    rows: int
    properties: list[Column | _List]

    @property
    def columns(self) -> list[Column]:
        return [each for each in self.properties if isinstance(each, Column)]


def read_ply(path: Path, warn: Callable[[str], None]) -> dict[str, Array]:
    """Return each of the vertices' properties as (N,), but for lists. What follows them, such as faces, is not read."""
    with path.open("rb") as file:
        try:
            order, (*before, vertex) = _header(file)
            check_size(vertex.rows)
            if order:
                *_, data = (_binary_scalars(file, element, order) for element in (*before, vertex))
                blocks = binary_rows(data, vertex.columns, vertex.rows, order)
            else:
                *_, lines = (text_lines(file, element.rows) for element in (*before, vertex))
                blocks = ascii_rows(_ascii_scalars(lines, vertex), vertex.columns, warn)
        except ValueError as error:
            raise UniflowError(f"the PLY is cut off or malformed ({brief(error)}): copy or save it again") from None
    columns: dict[str, Array] = {}
    for column, block in zip(vertex.columns, blocks, strict=True):
        columns.setdefault(column.name.removeprefix(_SCALAR_PREFIX) or column.name, block[:, 0])
    return columns


def _header(file: BinaryIO) -> tuple[str, list[_Element]]:
    """Return the byte order, empty for text, and the elements up to the vertices."""
    lines = header_lines(file)
    order = None
    elements = list[_Element]()
    if next(lines)[0].lower() != "ply":
        raise ValueError("it does not start with `ply`")
    for words in lines:
        match [word.lower() for word in words]:
            case ["end_header"]:
                break
            case ["format", encoding, *_] if encoding in _ORDERS:
                order = _ORDERS[encoding]
            case ["element", name, rows] if 0 <= int(rows) < 2**32:
                elements.append(_Element(name, int(rows), []))
            case ["property", "list", length, item, _, *_] if elements and {length, item} <= _KINDS.keys():
                elements[-1].properties.append(_List(Column("", _KINDS[length]), Column("", _KINDS[item])))
            case ["property", kind, _, *_] if elements and kind in _KINDS:
                elements[-1].properties.append(Column("_".join(words[2:]), _KINDS[kind]))
            case ["format" | "element" | "property", *_]:
                raise ValueError(f"its header has the line {' '.join(words)!r}")
    names = [element.name for element in elements]
    if order is None or "vertex" not in names or not elements[names.index("vertex")].columns:
        raise ValueError("it has no format, or no vertex properties")
    return order, [each for each in elements[: names.index("vertex") + 1] if each.properties]


def _binary_scalars(file: BinaryIO, element: _Element, order: str) -> bytes:
    """Read an element's rows, as far as they are there, and leave out their lists."""
    start = file.tell()
    data = file.read()
    runs, lists = [0], []  # The bytes before each list, and after the last.
    for each in element.properties:
        if isinstance(each, Column):
            runs[-1] += each.size
        else:
            lists.append((runs[-1], each.length.size, each.item.size))
            runs.append(0)
    if not lists:
        file.seek(start + min(element.rows * runs[0], len(data)))
        return data
    at = 0
    kept = bytearray()
    for _ in range(element.rows):
        for run, length_size, item_size in lists:
            kept += data[at : at + run]
            at += run + length_size
            at += item_size * int.from_bytes(data[at - length_size : at], "little" if order == "<" else "big")
        kept += data[at : at + runs[-1]]
        at += runs[-1]
        if at > len(data):
            raise ValueError(f"it ends within its element {element.name}")
    file.seek(start + at)
    return bytes(kept)


def _ascii_scalars(lines: list[bytes], element: _Element) -> list[bytes]:
    """Leave out the lists."""
    places = [at for at, each in enumerate(element.properties) if isinstance(each, _List)]

    def scalars(line: bytes) -> bytes:
        words = line.split()
        for removed, place in enumerate(places):
            at = place - removed
            del words[at : at + 1 + sum(map(int, words[at : at + 1]))]
        return b" ".join(words) or line

    return list(map(scalars, lines)) if places else lines
