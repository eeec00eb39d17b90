"""Each point's time, from whichever field, unit and origin its driver uses."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Float32, Float64
from uniflow_core.common.errors import UniflowError
from uniflow_core.common.jit import serial
from uniflow_core.common.settings import Settings
from uniflow_core.io.cloud import UINT8, UINT32, UINT64, Cloud

_NAMES = (
    "time",
    "t",
    "timestamp",
    "time_stamp",
    "offset_time",
    "time_offset",
    "timestamps",
    "stamps",
    "times",
    "ts",  # SICK.
    "time_offset_ns",  # Aeva.
    "point_time_offset",
    "timestamp_ns",
)
_SICK = {"lidar_sec": 1.0, "lidar_nsec": 1e-9}
_SPLIT = (  # Times in two fields, with the seconds in a unit of each.
    {"time_sec": 1.0, "time_nsec": 1e-9},
    _SICK,
    {"timestamp_s": 1.0, "timestamp_us": 1e-6},
    {"timestamp_0": 1e-9, "timestamp_1": 2**32 * 1e-9},  # Isaac Sim's two halves, once NumPy has named them.
)
_SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
SHORTEST_SCAN_S, LONGEST_SCAN_S = 0.002, 0.6  # They are under a thousandfold apart, so one unit at most fits.
_NEAR_S = 0.25  # Absolute times further from the stamp than a slow scan lasts come from another clock.
_ORIGINS = {
    "stamp": "from the stamp",
    "absolute": "on the stamp's clock",
    "first": "with the first point at the stamp",
    "last": "with the last point at the stamp",
}


class Reading(NamedTuple):
    """(N,) seconds after the stamp, or None for a cloud without times, and how they were read."""

    seconds: Float32 | None
    how: str


def read_point_times(cloud: Cloud, xyz: Float32, settings: Settings) -> Reading:
    """Read a cloud's times. Those that cannot be understood raise, so that the cloud can go on without them."""
    readings, errors = [], []
    for name, values, unit in _candidates(cloud, settings):
        try:
            readings.append(_read(cloud, xyz, name, values, unit, settings.point_time_origin))
        except UniflowError as error:
            errors.append(error)
        if readings and readings[-1].seconds is not None:
            return readings[-1]
    if errors:
        raise errors[0]
    return readings[0] if readings else Reading(None, "not deskewed, as its points have no times")


def _candidates(cloud: Cloud, settings: Settings) -> Iterator[tuple[str, Float64, str]]:
    """Yield the name, values and unit of each field that may hold the times. A driver may fill only one of several."""
    name, unit = settings.point_time_field.strip().lower(), settings.point_time_unit
    if name and not cloud.has(name):
        fields = ", ".join(field.name for field in cloud.fields)
        raise UniflowError(f"it has no field {name}: set point_time_field to one of {fields}, or leave it empty")
    for each in [name] if name else (_SPLIT[0], *_NAMES, *_SPLIT[1:]):
        if isinstance(each, str):
            if cloud.has(each):
                yield each, _values(cloud, each), unit
        elif all(map(cloud.has, each)):
            with np.errstate(all="ignore"):
                values = np.add(*(scale * _values(cloud, part) for part, scale in each.items()))
            yield " and ".join(each), values, "s"


def _read(cloud: Cloud, xyz: Float32, name: str, values: Float64, unit: str, origin: str) -> Reading:
    low, high = _extremes(values, xyz)
    if low == 0 and name == " and ".join(_SICK):  # Its driver leaves them at zero for a cloud's first points.
        low = _extremes(np.where(values > 0, values, np.nan), xyz)[0]
        values = np.maximum(values, low)
    if not low < high:
        return Reading(None, f"not deskewed, as its field {name} is the same for all points")
    fitting = [each for each, scale in _SECONDS.items() if SHORTEST_SCAN_S < (high - low) * scale < LONGEST_SCAN_S]
    is_coarse = cloud.has(name) and cloud.column(name).dtype.str[1:] == "f4" and max(-low, high) > 1e6 * (high - low)
    if is_coarse or not (fitting if unit == "auto" else (high - low) * _SECONDS[unit] < LONGEST_SCAN_S):
        raise UniflowError(
            f"its field {name} runs from {low:.12g} to {high:.12g}, which is no scan's duration"
            f"{'' if unit == 'auto' else f' in {unit}'}: set point_time_field and point_time_unit, or turn deskew off"
        )
    read_as = fitting[0] if unit == "auto" else unit
    scale = _SECONDS[read_as]
    zeros = {"stamp": 0.0, "absolute": cloud.stamp_ns / 1e9 / scale, "first": low, "last": high}
    away_s = {each: max(low - zero, zero - high, 0) * scale for each, zero in zeros.items()}
    if origin == "auto":
        origin = "absolute" if away_s["absolute"] < away_s["stamp"] else "stamp"
        origin = origin if away_s[origin] < _NEAR_S else "first"  # The sensor keeps a clock of its own.
    elif away_s[origin] > _NEAR_S:
        raise UniflowError(
            f"its field {name} lies {away_s[origin]:.3f} s from the stamp: set point_time_origin to auto"
        )
    return Reading(
        _scaled(values, zeros[origin], scale), f"deskewed by its field {name}, in {read_as} {_ORIGINS[origin]}"
    )


def _values(cloud: Cloud, name: str) -> Float64:
    field = cloud.field(name)
    if (field.datatype, field.elements) in ((UINT32, 2), (UINT8, 8)):  # Ways to send 64 bits; the first is Isaac Sim's.
        cloud = replace(cloud, fields=(field._replace(datatype=UINT64, elements=1),))
    with np.errstate(invalid="ignore"):
        return cloud.column(name).astype(np.float64, order="C").reshape(-1)


@serial
def _extremes(values: Float64, xyz: Float32) -> tuple[float, float]:
    """Missing returns are left out, as drivers often leave their times at zero."""
    low, high = np.inf, -np.inf
    for i in range(len(values)):
        if 0 < abs(xyz[i, 0]) + abs(xyz[i, 1]) + abs(xyz[i, 2]) < np.inf and abs(values[i]) < np.inf:
            low, high = min(low, values[i]), max(high, values[i])
    return low, high


def _scaled(values: Float64, zero: float, scale: float) -> Float32:
    with np.errstate(over="ignore", invalid="ignore"):
        seconds = ((values - zero) * scale).astype(np.float32)
        seconds[abs(seconds) > LONGEST_SCAN_S + _NEAR_S] = np.nan
    return seconds
