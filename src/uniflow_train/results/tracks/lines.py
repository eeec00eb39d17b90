"""Counting lines, and where a path crosses one."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Array
from uniflow_core.common.errors import UniflowError

DIRECTIONS = ("left_to_right", "right_to_left")
"""As seen from a line's start, looking at its end."""

_SWAY_M = 0.5  # The box of someone who stands wanders by less than this.
_FARTHEST_M = 1e8  # Beyond any place on Earth, in any map projection.


class Line(NamedTuple):
    """Places are x + iy, in the odometry's frame."""

    name: str
    start_m: complex
    end_m: complex


def parse_lines(texts: Sequence[str]) -> list[Line]:
    """Read the values of --line."""
    lines = [_parse_line(text) for text in texts]
    names = [line.name for line in lines]
    if repeated := next((name for name in names if names.count(name) > 1), None):
        raise UniflowError(f"two lines are named {repeated}: give each --line a name of its own")
    return lines


def _parse_line(text: str) -> Line:
    name, _, numbers = text.rpartition(":")
    try:
        x1, y1, x2, y2 = values = [float(each) for each in numbers.replace("\N{MINUS SIGN}", "-").split(",")]
    except ValueError:
        values = [math.nan]
    if not name.strip() or not all(abs(value) < _FARTHEST_M for value in values):
        raise UniflowError(f"--line cannot be {text}: give NAME:X1,Y1,X2,Y2 in metres, such as gate:10,-5,10,5.5")
    if (x1, y1) == (x2, y2):
        raise UniflowError(f"--line {text} has no length: give two different ends")
    return Line(name.strip(), complex(x1, y1), complex(x2, y2))


def crossings(line: Line, path_m: Array, radius_m: float) -> Iterator[tuple[float, str]]:
    """Yield when a path of places x + iy crosses a line, as a fractional index into the path, and in which direction.

    An object has changed sides only once all of it is clear of the line, or its path ends. Whatever it does on the line
    until then adds up to one crossing or none.
    """
    length_m = abs(line.end_m - line.start_m)
    local_m = (path_m - line.start_m) * length_m / (line.end_m - line.start_m)
    left_m = local_m.imag
    is_left = left_m > 0

    before = np.flatnonzero(is_left[:-1] != is_left[1:])
    indices = before + left_m[before] / (left_m[before] - left_m[before + 1])
    along_m = np.interp(indices, np.arange(len(path_m)), local_m.real)
    is_between_ends = (along_m >= 0) & (along_m <= length_m)

    clear = np.union1d(np.flatnonzero(abs(left_m) > radius_m + _SWAY_M), [0, len(path_m) - 1])
    for start, end in pairwise(clear.tolist()):
        if is_left[start] == is_left[end] or abs(left_m[end] - left_m[start]) < _SWAY_M:
            continue
        own = is_between_ends & (before >= start) & (before < end)
        onwards = own & (is_left[before] == is_left[start])
        if 2 * onwards.sum() > own.sum():
            yield float(indices[onwards][-1]), DIRECTIONS[0 if is_left[start] else 1]
