"""The rows of points that follow a PCD's or a PLY's header. What does not fit the header is a ValueError."""

import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import BinaryIO, NamedTuple

import numpy as np

from uniflow_core.common.arrays import Array

_MOST_LINE_BYTES = 2**16
_WINDOWS_NAN = re.compile(rb"(?i)1\.#[a-z]+0*|nan\(\w*\)")  # Such as 1.#QNAN, -1.#IND00 and -nan(ind).


class Column(NamedTuple):
    """One field of each point."""

    name: str
    kind: str
    """NumPy's, without the byte order."""
    elements: int = 1

    @property
    def size(self) -> int:
        """In bytes."""
        return int(self.kind[1]) * self.elements


def header_lines(file: BinaryIO) -> Iterator[list[str]]:
    """Yield the words of each line that has any. The caller stops where the header ends."""
    while line := file.readline(_MOST_LINE_BYTES):
        if words := [word.decode("utf-8", "replace") for word in line.removeprefix(b"\xef\xbb\xbf").split()]:
            yield words
    raise ValueError("its header has no end")


def text_lines(file: BinaryIO, points: int) -> list[bytes]:
    """Return the next lines, but for blank ones and comments."""
    lines = list(islice((line for line in file if line.strip() and not line.lstrip().startswith(b"#")), points))
    if len(lines) < points:
        raise ValueError(f"it holds {len(lines)} of its {points} points")
    return lines


def ascii_rows(lines: list[bytes], columns: list[Column], warn: Callable[[str], None]) -> list[Array]:
    """Return each column as (points, elements). As in PCL, an odd row of another length is zeros: a missing return."""
    ends = np.cumsum([column.elements for column in columns])
    try:
        table = _numbers(lines, ends[-1])
    except ValueError:
        lengths = np.array([len(line.split()) for line in lines])
        is_odd = lengths != ends[-1]
        if 2 * is_odd.sum() >= len(lines):
            raise ValueError(f"its rows hold {lengths[is_odd][0]} values, not {ends[-1]}") from None
        table = np.zeros((len(lines), ends[-1]))
        table[~is_odd] = _numbers([_WINDOWS_NAN.sub(b"nan", lines[row]) for row in np.flatnonzero(~is_odd)], ends[-1])
        if is_odd.any():
            warn(f"{is_odd.sum()} of its {len(lines)} rows do not hold {ends[-1]} values, and count as missing returns")
    with np.errstate(invalid="ignore", over="ignore"):
        return [block.astype(column.kind) for column, block in zip(columns, np.hsplit(table, ends[:-1]), strict=True)]


def _numbers(lines: list[bytes], width: int) -> Array:
    table = np.loadtxt(lines, ndmin=2, encoding="ascii", comments=None) if lines else np.empty((0, width))
    if table.shape != (len(lines), width):
        raise ValueError(f"its rows hold {table.shape[1]} values, not {width}")
    return table


def binary_rows(data: bytes, columns: list[Column], points: int, order: str = "<") -> list[Array]:
    """Return each column as (points, elements)."""
    layout = np.dtype([("", order + column.kind, (column.elements,)) for column in columns])
    if len(data) < points * layout.itemsize:
        raise ValueError(f"it holds {len(data) // layout.itemsize} of its {points} points")
    table = np.frombuffer(data, layout, points)
    return [table[name] for name in layout.names or ()]
