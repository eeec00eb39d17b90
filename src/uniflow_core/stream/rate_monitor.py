"""A sensor's rate, and the clouds that never arrived, from its stamps."""

from collections import deque

_PAUSE_NS = 5 * 10**9  # A longer gap is a stopped driver, not loss.
MIN_PERIOD_NS = 10**7  # No LiDAR scans faster, so clouds nearer in time are repeats or parts of one scan.
_EXACT, _UNEVEN = 0.015, 0.15  # How far an interval may be from whole periods, as a share of one.
_FEWEST, _ENOUGH = 3, 40  # Intervals that tell a steady sensor from a varying tick: if they are exact, and if not.
_GAP = 1.6  # Periods. Over halfway to two, so that a late cloud is not a lost one.


class RateMonitor:
    """The period is the lower quartile of the recent intervals, which holds while over half the clouds are lost."""

    def __init__(self) -> None:
        self._intervals_ns: deque[int] = deque(maxlen=60)
        self._unjudged_ns: list[int] = []
        self.stamp_ns: int | None = None
        self.period_ns: int | None = None

    def follow(self, stamp_ns: int) -> int:
        """Take the next cloud's stamp, and return how many more are now known to be missing."""
        interval_ns = 0 if self.stamp_ns is None else stamp_ns - self.stamp_ns
        self.stamp_ns = stamp_ns
        if not MIN_PERIOD_NS < interval_ns < _PAUSE_NS:
            return 0
        self._intervals_ns.append(interval_ns)
        self._unjudged_ns.append(interval_ns)
        known = len(self._intervals_ns)
        self.period_ns = period_ns = sorted(self._intervals_ns)[(known - 1) // 4]
        if known < _FEWEST or (known < _ENOUGH and self._count_off(period_ns, _EXACT)):
            return 0
        gaps_ns = [each for each in self._unjudged_ns if each >= _GAP * period_ns]
        self._unjudged_ns = []
        return sum(self._missing_in(gap_ns, period_ns) for gap_ns in gaps_ns)

    def _missing_in(self, gap_ns: int, period_ns: int) -> int:
        """A simulator's varying tick is no whole number of periods. There, a gap must hold two of the longer ticks."""
        known = len(self._intervals_ns)
        if 3 * self._count_off(period_ns, _UNEVEN) < known:
            return int(gap_ns / period_ns - _GAP) + 1
        return max(gap_ns // sorted(self._intervals_ns)[known * 3 // 4] - 1, 0)

    def _count_off(self, period_ns: int, tolerance: float) -> int:
        return sum(abs((each / period_ns + 0.5) % 1 - 0.5) > tolerance for each in self._intervals_ns)
