"""When each scan file was taken: from a list, from its name, or from a rate."""

import codecs
import re
import warnings
from collections.abc import Iterator
from datetime import datetime, timezone
from decimal import Decimal
from itertools import pairwise
from pathlib import Path
from statistics import median_low

import numpy as np

from uniflow_core.common.errors import UniflowError

DEFAULT_RATE_HZ = 10.0

_SECOND_NS = 10**9
_END_NS = 2**31 * _SECOND_NS  # Of a ROS stamp's range.
_SHORTEST_NS, _LONGEST_NS = 4 * 10**6, 2 * _SECOND_NS  # Between scans. One unit at most fits.
_EPOCH_S = 10**8  # No counter gets this far.
_DATE = re.compile(r"(?<!\d)(\d{4})[-_]?(\d\d)[-_]?(\d\d)[-_T ]?(\d\d)[-_:.]?(\d\d)[-_:.]?(\d\d)[-_.,]?(\d{1,9})(?!\d)")
_DECIMAL = re.compile(r"(?<![\d.])(\d+)(?:[.,](\d+))?(?!\.?\d)")
_PAIR = re.compile(r"(?<!\d)(?=(\d+)[-_.](\d{1,9})(?!\d))")


def numbers_in(path: Path) -> list[int]:
    """Return the whole numbers in a file's name."""
    return [int(digits) for digits in re.findall(r"\d+", path.stem)]


def text_rows(path: Path) -> list[tuple[int, str]]:
    """Return a text file's lines with their numbers, but for blank ones and comments."""
    data = path.read_bytes()
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # As PowerShell's `>` writes.
    text = data.decode("utf-16" if is_wide else "utf-8-sig", "replace")
    lines = (line.partition("#")[0].strip() for line in text.splitlines())
    return [(number, line) for number, line in enumerate(lines, 1) if line.strip(",; \t")]


def parse_stamp(text: str) -> int:
    """Read seconds, or a date and a time. Anything else is a ValueError."""
    try:
        if ":" in text:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # That a time zone is turned into UTC.
                stamp_ns = int(np.datetime64(text, "ns").astype(np.int64))
        else:
            stamp_ns = int(Decimal(text) * _SECOND_NS) if abs(float(text)) < _END_NS else -1
    except ArithmeticError:
        stamp_ns = -1
    if not 0 <= stamp_ns < _END_NS:
        raise ValueError(f"{text} is no time in seconds")
    return stamp_ns


def listed_stamps(path: Path, count: int) -> list[int]:
    """Read a file with a time on each line."""
    stamps_ns = []
    for number, line in text_rows(path):
        try:
            stamps_ns.append(parse_stamp(line))
        except ValueError:
            raise UniflowError(
                f"{path} must hold seconds, or a date and time, on each line, but line {number} is {line[:40]!r}: "
                "fix it, or pass --rate"
            ) from None
    if len(stamps_ns) != count:
        raise UniflowError(f"{path} has {len(stamps_ns)} times for {count} clouds: fix it, or pass --rate")
    return stamps_ns


def named_stamps(files: list[Path]) -> list[int]:
    """Return the times that the files' names give, in the files' order; none if they give none."""
    for stamps_ns, longest_ns in _readings(files) if len(files) > 1 else ():
        intervals_ns = _intervals(stamps_ns)
        if min(intervals_ns) and max(stamps_ns) < _END_NS and _SHORTEST_NS <= median_low(intervals_ns) <= longest_ns:
            return stamps_ns
    return []


def counted_stamps(files: list[Path], rate_hz: float | None) -> tuple[list[int], str]:
    """Space ordered files evenly, with room for those missing from their count. Also say how."""
    columns = [[*column] for column in zip(*map(numbers_in, files), strict=False)]
    counters = [
        column
        for column in columns
        if (steps := [b - a for a, b in pairwise(column)]) and min(steps) == median_low(steps) == 1
        if column[-1] - column[0] < _EPOCH_S
    ]
    if not counters and not rate_hz and len(files) > 1:
        raise UniflowError(
            f"names such as {files[0].name} and {files[1].name} neither count by one nor are clearly times: "
            "pass --rate, or list the times in a times.txt beside them"
        )
    places = counters[0] if counters else range(len(files))
    rate_hz = rate_hz or DEFAULT_RATE_HZ
    stamps_ns = [_SECOND_NS + round((place - places[0]) * 1e9 / rate_hz) for place in places]
    return stamps_ns, f"{rate_hz:g} a second (--rate)"


def _readings(files: list[Path]) -> Iterator[tuple[list[int], int]]:
    """Yield each way to read the names as times, the surest first, with the longest interval that makes it credible."""
    for dates in _columns(_DATE, files):
        try:
            seconds = [int(datetime(*map(int, each[:6]), tzinfo=timezone.utc).timestamp()) for each in dates]  # type: ignore[misc, arg-type]
        except ValueError:
            continue
        if min(seconds) >= 0:
            yield _joined(seconds, [each[6] for each in dates], files), _LONGEST_NS
    for pairs in _columns(_DECIMAL, files):
        if any(fraction for _, fraction in pairs):
            yield _joined([int(whole) for whole, _ in pairs], [fraction for _, fraction in pairs], files), _END_NS
    for pairs in _columns(_PAIR, files):
        seconds, fractions = [int(whole) for whole, _ in pairs], [fraction for _, fraction in pairs]
        if min(seconds) > _EPOCH_S:
            yield _joined(seconds, fractions, files), _END_NS
        elif max(map(len, fractions)) == 9:  # A counter beside a time would seem to tick in seconds.
            yield _joined(seconds, fractions, files), _SECOND_NS * 9 // 10
    for column in zip(*map(numbers_in, files), strict=False):
        for unit_ns in (1, 10**3, 10**6, _SECOND_NS):
            if min(column) * unit_ns > _EPOCH_S * _SECOND_NS:
                yield [each * unit_ns for each in column], _END_NS
            elif unit_ns <= 10**3:  # Small steps may as well count frames as milliseconds.
                yield [each * unit_ns for each in column], _LONGEST_NS


def _columns(pattern: re.Pattern[str], files: list[Path]) -> Iterator[tuple[tuple[str, ...], ...]]:
    """Yield the groups of each name's first match, then of each one's second, and so on."""
    return zip(*(pattern.findall(path.stem) for path in files), strict=False)


def _joined(seconds: list[int], fractions: list[str], files: list[Path]) -> list[int]:
    """Fractions of several lengths have lost zeros: at the end as decimals do, or at the start as `pcl_ros` did."""
    pairs, lengths = list(zip(seconds, fractions, strict=True)), {len(each) for each in fractions}
    decimal = [whole * _SECOND_NS + int(fraction[:9].ljust(9, "0")) for whole, fraction in pairs]
    if len(lengths) == 1 or max(lengths) > 9 or any(not each or re.match(r"0\d", each) for each in fractions):
        return decimal
    digits = min(each for each in (3, 6, 9) if each >= max(lengths))
    counted = [whole * _SECOND_NS + int(fraction) * 10 ** (9 - digits) for whole, fraction in pairs]
    if counted == decimal or any(re.search(r"\d0$", each) for each in fractions):
        return counted
    lead = _unevenness(decimal) - _unevenness(counted)
    if digits > max(lengths) or lead < -0.25:
        return decimal
    if lead > 0.25 or median_low(_intervals(counted)) < _SHORTEST_NS:
        return counted
    name = next(path.name for path, a, b in zip(files, decimal, counted, strict=True) if a != b)
    raise UniflowError(
        f"the name {name} may have lost zeros before or after its fraction of a second: "
        f"rename the scans so that every fraction has {digits} digits"
    )


def _intervals(stamps_ns: list[int]) -> list[int]:
    return [later - earlier for earlier, later in pairwise(sorted(stamps_ns))]


def _unevenness(stamps_ns: list[int]) -> float:
    """Return how far the intervals lie from the usual one, in total, as a multiple of it."""
    intervals_ns = _intervals(stamps_ns)
    usual_ns = max(median_low(intervals_ns), 1)
    return sum(abs(each - usual_ns) for each in intervals_ns) / usual_ns
