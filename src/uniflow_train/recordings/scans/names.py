"""What the numbers in scans' names mean: a time, a count, or one of several sensors."""

import re
from collections import Counter
from collections.abc import Iterator
from datetime import datetime, timezone
from itertools import pairwise
from pathlib import Path
from statistics import median_low

from uniflow_core.common.errors import UniflowError

SECOND_NS = 10**9
END_NS = 2**31 * SECOND_NS
"""Of a ROS stamp's range."""
EPOCH_S = 10**8
"""No counter gets this far."""

_SHORTEST_NS, _LONGEST_NS = 4 * 10**6, 2 * SECOND_NS  # Between scans. One unit at most fits.
_SWEEP_NS = 10**8
_FAST_SWEEP_NS = 25 * 10**6
_MOST_REPEATED = 0.05  # Of the stamps.
_MOST_SENSORS = 8
_LONGEST_STRIDE = 10  # Of a count.
_DAY_S = 24 * 3600
_DATE = re.compile(r"(?<!\d)(\d{4})[-_]?(\d\d)[-_]?(\d\d)[-_T ]?(\d\d)[-_:.]?(\d\d)[-_:.]?(\d\d)[-_.,]?(\d{1,9})(?!\d)")
_CLOCKS = (
    re.compile(r"(?<!\d)(\d\d?)\D(\d\d?)\D(\d\d?)\D(\d{1,9})\D*$"),
    re.compile(r"(?<!\d)(\d\d)(\d\d)(\d\d)\D(\d{1,9})\D*$"),
)
_DECIMAL = re.compile(r"(?<![\d.])(\d+)(?:[.,](\d+))?(?!\.?\d)")
_PAIR = re.compile(r"(?<!\d)(?=(\d+)[-_.](\d{1,9})(?!\d))")
_RUN_TOGETHER = re.compile(r"(?<!\d)([12]\d{9})(\d{1,9})(?!\d)")  # Seconds, and nanoseconds without leading zeros.
_LABEL = re.compile(r"(?i)(?:^|(?<=[a-z])[-_]?)(\d{1,3})(?![\d.,])")  # As in lidar2, or os_1.


def numbers_in(path: Path) -> list[int]:
    """Return the whole numbers in a file's name."""
    return [int(digits) for digits in re.findall(r"\d+", path.stem)]


def named_stamps(files: list[Path]) -> list[int]:
    """Return the times that the files' names give, in the files' order; none if they give none."""
    if len(files) < 2:
        return []
    for stamps_ns, longest_ns in _readings(files):
        intervals_ns = _intervals(stamps_ns)
        is_credible = _shortest_ns(files, stamps_ns) <= median_low(intervals_ns) <= longest_ns
        if is_credible and intervals_ns.count(0) <= _MOST_REPEATED * len(files) and max(stamps_ns) < END_NS:
            return stamps_ns
    return []


def two_series(one: Path, other: Path) -> UniflowError:
    """Return the refusal of a folder that holds two."""
    return UniflowError(f"{one.parent} holds both {one.name} and {other.name}: keep one LiDAR's series of scans in it")


def refuse_interleaved(files: list[Path]) -> None:
    """Take files in the order of time. Several sensors' labels come in turn there, and a time's parts do not."""
    for labels in _labels(files):
        changes = [pair for pair, (a, b) in zip(pairwise(files), pairwise(labels), strict=True) if a != b]
        if len(changes) > 2 * len(set(labels)):
            raise two_series(*changes[0])


def refuse_restarted(files: list[Path]) -> None:
    """Take files whose names give no order. Several sensors, or runs, explain that."""
    for labels in _labels(files):
        raise two_series(files[0], next(path for path, each in zip(files, labels, strict=True) if each != labels[0]))


def _labels(files: list[Path]) -> Iterator[tuple[str, ...]]:
    """Yield each small number that sorts the files into a few series."""
    for labels in zip(*(_LABEL.findall(path.stem) for path in files), strict=False):
        sizes = Counter(labels)
        if 1 < len(sizes) <= _MOST_SENSORS and min(sizes.values()) > 1:
            yield labels


def _shortest_ns(files: list[Path], stamps_ns: list[int]) -> int:
    """Return the shortest credible interval. A count behind a date looks like the time of a sensor far too fast."""
    changing = [{*column} for column in zip(*map(numbers_in, files), strict=False) if len({*column}) > 1]
    step = median_low(_intervals([*changing[-1]])) if changing else 0
    is_decimal = any(re.search(r"\d[.,]\d+\D*$", path.stem) for path in files)
    has_lost_zeros = is_decimal and len({len(path.stem) for path in files}) > 1  # As in 12.05 and 12.1.
    if step == 1 and len(changing) == 1 and not has_lost_zeros:
        return _SWEEP_NS
    fills_seconds = max(stamp_ns % SECOND_NS for stamp_ns in stamps_ns) >= 0.9 * SECOND_NS
    return _FAST_SWEEP_NS if step <= _LONGEST_STRIDE and not (fills_seconds or is_decimal) else _SHORTEST_NS


def _readings(files: list[Path]) -> Iterator[tuple[list[int], int]]:
    """Yield each way to read the names as times, the surest first, with the longest interval that makes it credible."""
    for dates in _columns(_DATE, files):
        try:
            seconds = [int(datetime(*map(int, each[:6]), tzinfo=timezone.utc).timestamp()) for each in dates]  # type: ignore[misc, arg-type]
        except ValueError:
            continue
        if min(seconds) >= 0:
            yield _joined(seconds, [each[6] for each in dates], files), _LONGEST_NS
    for clocks in (column for pattern in _CLOCKS for column in _columns(pattern, files)):
        if seconds := _seconds_of_day([(int(each[0]), int(each[1]), int(each[2])) for each in clocks]):
            yield _joined(seconds, [each[3] for each in clocks], files), _LONGEST_NS
    for pairs in _columns(_DECIMAL, files):
        seconds = [int(whole) for whole, _ in pairs]
        if any(fraction for _, fraction in pairs) and not _wraps(seconds, files):
            yield _joined(seconds, [fraction for _, fraction in pairs], files), END_NS
    for pairs in _columns(_PAIR, files):
        seconds, fractions = [int(whole) for whole, _ in pairs], [fraction for _, fraction in pairs]
        if min(seconds) > EPOCH_S:
            yield _joined(seconds, fractions, files), END_NS
        elif _is_fraction(fractions) and not _wraps(seconds, files):
            yield _joined(seconds, fractions, files), SECOND_NS * 9 // 10  # A counter would seem to tick in seconds.
    for pairs in _columns(_RUN_TOGETHER, files):
        if max(len(nanoseconds) for _, nanoseconds in pairs) == 9:
            yield [int(seconds) * SECOND_NS + int(nanoseconds) for seconds, nanoseconds in pairs], END_NS
    for column in zip(*map(numbers_in, files), strict=False):
        for unit_ns in (1, 10**3, 10**6, SECOND_NS):
            if min(column) * unit_ns > EPOCH_S * SECOND_NS:
                yield [each * unit_ns for each in column], END_NS
            elif unit_ns <= 10**3:  # Small steps may as well count frames as milliseconds.
                yield [each * unit_ns for each in column], _LONGEST_NS


def _seconds_of_day(clocks: list[tuple[int, int, int]]) -> list[int]:
    """Read hours, minutes and seconds, which may pass midnight. Within a minute, they may be plain seconds."""
    hours, minutes, seconds = map(set, zip(*clocks, strict=True))
    if max(hours) > 23 or max(minutes | seconds) > 59 or len(minutes) == 1:
        return []
    is_overnight = {0, 23} <= hours
    return [(h * 60 + m) * 60 + s + _DAY_S * (is_overnight and h < 12) for h, m, s in clocks]


def _is_fraction(digits: list[str]) -> bool:
    """Say whether numbers have the length of nanoseconds, or all that of milliseconds or of microseconds."""
    lengths = {*map(len, digits)}
    return max(lengths) == 9 or lengths in ({3}, {6})


def _wraps(seconds: list[int], files: list[Path]) -> bool:
    """Say whether some seconds start again at each minute, which an earlier number in the names counts."""
    ordered = [second for _, second in sorted(zip(map(numbers_in, files), seconds, strict=True))]
    return max(seconds) == 59 and (59, 0) in pairwise(ordered)


def _columns(pattern: re.Pattern[str], files: list[Path]) -> Iterator[tuple[tuple[str, ...], ...]]:
    """Yield the groups of each name's first match, then of each one's second, and so on."""
    return zip(*(pattern.findall(path.stem) for path in files), strict=False)


def _joined(seconds: list[int], fractions: list[str], files: list[Path]) -> list[int]:
    """Fractions of several lengths have lost zeros: at the end as decimals do, or at the start as `pcl_ros` did."""
    pairs = list(zip(seconds, fractions, strict=True))
    lengths = {len(each) for each in fractions}
    decimal = [whole * SECOND_NS + int(fraction[:9].ljust(9, "0")) for whole, fraction in pairs]
    if len(lengths) == 1 or max(lengths) > 9 or any(not each or re.match(r"0\d", each) for each in fractions):
        return decimal
    digits = min(each for each in (3, 6, 9) if each >= max(lengths))
    counted = [whole * SECOND_NS + int(fraction) * 10 ** (9 - digits) for whole, fraction in pairs]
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
    """Return how far the intervals lie from the median, in total, as a multiple of it."""
    intervals_ns = _intervals(stamps_ns)
    median_ns = max(median_low(intervals_ns), 1)
    return sum(abs(each - median_ns) for each in intervals_ns) / median_ns
