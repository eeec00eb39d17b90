"""When each scan file was taken: from a list, or from a rate."""

import re
import warnings
from decimal import Decimal
from itertools import pairwise
from pathlib import Path
from statistics import median_low

import numpy as np

from uniflow_core.common.errors import UniflowError
from uniflow_train.recordings.scans.names import END_NS, EPOCH_S, SECOND_NS, numbers_in, refuse_restarted
from uniflow_train.recordings.text import read_lines

DEFAULT_RATE_HZ = 10.0

_SHORTEST_S, _LONGEST_S = 0.01, 2.0  # Between listed scans. One unit at most fits.


def text_rows(path: Path) -> list[tuple[int, str]]:
    """Return a text file's lines with their numbers, but for blank ones and comments."""
    lines = (line.partition("#")[0].strip() for line in read_lines(path))
    return [(number, line) for number, line in enumerate(lines, 1) if line.strip(",; \t")]


def parse_stamp(text: str) -> int:
    """Read seconds, or a date and a time. Anything else is a ValueError."""
    try:
        if ":" in text:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # That a time zone is turned into UTC.
                stamp_ns = int(np.datetime64(text, "ns").astype(np.int64))
        else:
            stamp_ns = int(Decimal(text) * SECOND_NS) if abs(float(text)) < END_NS else -1
    except ArithmeticError:
        stamp_ns = -1
    if not 0 <= stamp_ns < END_NS:
        raise ValueError(f"{text} is no time in seconds")
    return stamp_ns


def listed_stamps(path: Path, count: int) -> list[int]:
    """Read a file with a time on each line."""
    stamps_ns = []
    rows = text_rows(path)
    exponent = _exponent([line for _, line in rows])
    for number, line in rows:
        try:
            stamps_ns.append(parse_stamp(line + exponent))
        except ValueError:
            raise UniflowError(
                f"{path} must hold seconds, or a date and time, on each line, but line {number} is {line[:40]!r}: "
                "fix it, or pass --rate"
            ) from None
    if len(stamps_ns) != count:
        raise UniflowError(f"{path} has {len(stamps_ns)} times for {count} clouds: fix it, or pass --rate")
    return stamps_ns


def _exponent(lines: list[str]) -> str:
    """Whole numbers may be milliseconds, microseconds or nanoseconds. Return what turns them into seconds."""
    if len(lines) < 2 or not all(re.fullmatch(r"[0-9]{1,19}", line) for line in lines):
        return ""
    step = median_low(int(later) - int(earlier) for earlier, later in pairwise(lines))
    return next((f"e-{digits}" for digits in (3, 6, 9) if _SHORTEST_S <= step / 10**digits <= _LONGEST_S), "")


def counted_stamps(files: list[Path], rate_hz: float | None) -> tuple[list[int], str]:
    """Space ordered files evenly, with room for those missing from their count. Also say how."""
    columns = [[*column] for column in zip(*map(numbers_in, files), strict=False)]
    counters = [
        column
        for column in columns
        if (steps := [b - a for a, b in pairwise(column)]) and min(steps) == median_low(steps) == 1
        if column[-1] - column[0] < EPOCH_S
    ]
    if not counters and not rate_hz and len(files) > 1:
        refuse_restarted(files)
        raise UniflowError(
            f"names such as {files[0].name} and {files[1].name} neither count by one nor are clearly times: "
            "pass --rate, or list the times in a times.txt beside them"
        )
    places = counters[0] if counters else range(len(files))
    if not rate_hz:
        _check_default_rate(files[0], columns, places[-1] - places[0])
    rate_hz = rate_hz or DEFAULT_RATE_HZ
    stamps_ns = [SECOND_NS + round((place - places[0]) * 1e9 / rate_hz) for place in places]
    return stamps_ns, f"{rate_hz:g} a second (--rate)"


def _check_default_rate(first: Path, columns: list[list[int]], intervals: int) -> None:
    """Whole seconds beside a count are too coarse to be stamps, but they can rule out a rate."""
    for column in columns:
        span_s = column[-1] - column[0]
        is_epoch = EPOCH_S < column[0] < END_NS / SECOND_NS
        if is_epoch and span_s > 0 and abs(intervals / DEFAULT_RATE_HZ - span_s) > 1 + span_s / 20:
            raise UniflowError(
                f"names such as {first.name} give only whole seconds, with far from {DEFAULT_RATE_HZ:g} scans in each: "
                "pass --rate, or list the times in a times.txt beside them"
            )
