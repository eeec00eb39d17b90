"""A sensor's rate, and the clouds that never arrived, from its stamps."""

from collections import deque

_PAUSE_NS = 5 * 10**9  # A longer gap is a stopped driver, not loss.
_MIN_PERIOD_NS = 10**7
_UNEVEN = 0.15  # Of a period.


class RateMonitor:
    """The period is the lower quartile of the recent intervals, which holds while over half the clouds are lost."""

    def __init__(self) -> None:
        self._intervals_ns: deque[int] = deque(maxlen=60)
        self.stamp_ns: int | None = None
        self.period_ns: int | None = None

    def follow(self, stamp_ns: int) -> int:
        """Take the next cloud's stamp, and return how many are missing before it."""
        interval_ns, self.stamp_ns = 0 if self.stamp_ns is None else stamp_ns - self.stamp_ns, stamp_ns
        if not _MIN_PERIOD_NS < interval_ns < _PAUSE_NS:
            return 0
        periods = interval_ns / (self.period_ns or interval_ns)
        self._intervals_ns.append(interval_ns)
        self.period_ns = sorted(self._intervals_ns)[(len(self._intervals_ns) - 1) // 4]
        if periods < 1.6 or self._is_steady(interval_ns / periods):
            return int(periods - 0.6)
        return int(interval_ns / sorted(self._intervals_ns)[len(self._intervals_ns) * 3 // 4] - 1)

    def _is_steady(self, period_ns: float) -> bool:
        """Say whether the intervals are whole periods. Those of a simulator with a varying tick are not."""
        uneven = sum(abs((each / period_ns + 0.5) % 1 - 0.5) > _UNEVEN for each in self._intervals_ns)
        return 3 * uneven < len(self._intervals_ns)
