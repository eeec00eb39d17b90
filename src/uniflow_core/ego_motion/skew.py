"""Whether the clouds are raw, or deskewed already.

Clouds with point times are taken to be raw, and those without to be deskewed. Either can be wrong. While the sensor's
motion is steady that does no harm, as each sweep is bent like the last. When it changes, the last two sweeps are
prepared in the other ways too, and a way in which they fit each other clearly better is taken up.
"""

import math
from collections.abc import Mapping
from enum import Enum

import numpy as np

from uniflow_core.common.arrays import Float64
from uniflow_core.ego_motion.known_movers import NO_MOVERS
from uniflow_core.ego_motion.line_matching import FREE, NO_SLIDE, LineMatcher
from uniflow_core.ego_motion.scan_matching import LEVER_M, ScanMatcher, probes_of
from uniflow_core.ego_motion.source import EgoMotion
from uniflow_core.preprocess.deskew import ScanMotion
from uniflow_core.preprocess.prepared import Window
from uniflow_core.preprocess.sweep_group import SweepGroup

_TELLING_M = 0.04  # At the lever's end. Two ways that differ by less than a LiDAR's noise cannot be told apart.
# A test costs half a sweep's time. So the wait for the next doubles from the first of these to the second,
_FIRST_WAIT_S, _LONGEST_WAIT_S = 4.0, 30.0
_WORSE = 0.75  # unless the sweeps' fit falls to this share.
_CHANCE_SIGMAS = 1.0  # By how many standard deviations of a count two fits of equal merit differ.
_CLEAR_SIGMAS = 2.0  # What another way must lead by beyond that, summed over the tests.
_PROBES = 600  # Half as many as for ICP, as each test fits several times.

SCAN_PAIR_S = 0.4
"""Long enough for a robot's turn rate to change, and short enough for it to see the same room."""
_SCAN_TELLING_RAD = 0.025  # Turned during a scan. At a room's range, less is hidden by the noise.
_SCAN_HASTE = 8  # A scan's test is cheap, so the waits are this much shorter.


class Timing(Enum):
    """When a cloud's points are taken to have been measured."""

    AS_GIVEN = "as_given"
    """At their own times, or without any at the stamp."""
    DESKEWED = "deskewed"
    """At the stamp, although they have times."""
    # Without times, in the course of one turn that the stamp starts, halves or ends.
    AFTER_STAMP = 0.0
    AROUND_STAMP = 0.5
    BEFORE_STAMP = 1.0
    # A planar scan's, in the order of its rays or against it. Some drivers reverse the array, and do not say so.
    IN_ORDER = "in_order"
    REVERSED = "reversed"

    @property
    def is_guessed(self) -> bool:
        """Whether the times come from the points' directions."""
        return isinstance(self.value, float)

    def apply(self, group: SweepGroup, period_s: float) -> SweepGroup:
        """Return a group, given with its own point times, with those that it is to be deskewed by."""
        if isinstance(self.value, float):
            return group if group.has_times else group.with_guessed_times(period_s, self.value)
        if self in (Timing.IN_ORDER, Timing.REVERSED):
            return group.with_ray_times(period_s, self is Timing.REVERSED)
        return group.without_times() if self is Timing.DESKEWED else group


class Skew:
    """Follows one series of sweeps."""

    def __init__(self) -> None:
        self.timing = Timing.AS_GIVEN
        self.has_changed = False
        self._doubt = 0.0
        self._next_test_ns = 0
        self._tested_support = 0.0
        self._wait_s = _FIRST_WAIT_S

    def rivals(self, group: SweepGroup) -> list[Timing]:
        """Return the other ways that are worth a test. One guess is enough to show that a cloud is skewed."""
        if group.has_times:
            return [Timing.AS_GIVEN if self.timing is Timing.DESKEWED else Timing.DESKEWED]
        if not self.timing.is_guessed:
            return [Timing.AROUND_STAMP]
        return [
            timing
            for timing in Timing
            if timing is not self.timing and (timing.is_guessed or timing is Timing.AS_GIVEN)
        ]

    def is_due(self, group: SweepGroup, ego: EgoMotion, previous: ScanMotion | None, period_s: float) -> bool:
        """Say whether to test a step, and if so count it as tested."""
        if ego.motion is None:
            return False
        twist = ego.motion.twist + ego.motion.slip
        if previous is None:  # Nothing says how the motion has changed since the first sweep.
            return group.has_times and period_s * _speed_m_s(twist) >= _TELLING_M
        stamp_ns = group.primary.stamp_ns
        # Even at a steady speed things change their bearing, and with it the time at which they are scanned.
        drift_m_s = _speed_m_s(twist) ** 2 * period_s / (math.tau * LEVER_M)
        telling_m = period_s * (_speed_m_s(twist - previous.twist - previous.slip) + drift_m_s)
        support = self._tested_support if ego.support is None else float(np.trace(ego.support))
        is_worse = support < _WORSE * self._tested_support
        if telling_m < _TELLING_M or not (is_worse or self._doubt or stamp_ns >= self._next_test_ns):
            return False
        # A pair of sweeps that lies across a change fits in no way, so the next pair is tested too.
        self._back_off(stamp_ns, 0 if is_worse else 1)
        self._tested_support = support
        return True

    def test(self, pair: Window, rivals: Mapping[Timing, Window]) -> bool:
        """Take the last two sweeps as they were prepared, and in other ways. Say whether the choice has changed."""
        fits = {timing: self._fit(other) for timing, other in rivals.items()}
        best = max(fits, key=fits.__getitem__)
        own = self._fit(pair)
        lead_sigmas = (fits[best] - own) / math.sqrt(fits[best] + own + 1)
        self._doubt = max(self._doubt + lead_sigmas - _CHANCE_SIGMAS, 0)
        if self._doubt < _CLEAR_SIGMAS:
            return False
        self.timing = best
        self.has_changed = True
        self._doubt = 0.0
        self._next_test_ns = 0
        return True

    def _back_off(self, stamp_ns: int, share: float) -> None:
        """Put the next test off by a share of the wait, and lengthen that."""
        self._next_test_ns = stamp_ns + round(1e9 * share * self._wait_s)
        self._wait_s = min(2 * self._wait_s, _LONGEST_WAIT_S)

    def _fit(self, pair: Window) -> float:
        """Return how many probes lie on the earlier sweep at the best pose."""
        if not all(len(sweep.xyz) for sweep in pair):
            return 0.0
        return float(np.trace(ScanMatcher(pair, probes_of(pair[0], _PROBES)).fit(np.eye(4)).support))


class ScanSkew(Skew):
    """Follows one series of planar scans. Each has few points, so it is tested against one `SCAN_PAIR_S` earlier."""

    def rivals(self, group: SweepGroup) -> list[Timing]:
        other = Timing.DESKEWED if group.has_times else Timing.IN_ORDER
        return [timing for timing in (Timing.AS_GIVEN, Timing.REVERSED, other) if timing is not self.timing]

    def is_due(self, group: SweepGroup, ego: EgoMotion, previous: ScanMotion | None, period_s: float) -> bool:
        """Only turning bends a scan enough. Even a steady turn tells, as it carries the scan's ends round the room."""
        if ego.motion is None or previous is None:
            return False
        turn_rad_s = max(math.hypot(*motion.twist[3:]) for motion in (ego.motion, previous))
        stamp_ns = group.primary.stamp_ns
        if turn_rad_s * period_s < _SCAN_TELLING_RAD or not (self._doubt or stamp_ns >= self._next_test_ns):
            return False
        self._back_off(stamp_ns, 1 / _SCAN_HASTE)
        return True

    def _fit(self, pair: Window) -> float:
        return LineMatcher(pair[0], pair[1:], NO_MOVERS).fit(NO_SLIDE, FREE).score


def bends_otherwise(motion: ScanMotion, other: ScanMotion, period_s: float) -> bool:
    """Say whether deskewing with two motions gives clouds that can be told apart."""
    return period_s * _speed_m_s(motion.twist + motion.slip - other.twist - other.slip) >= _TELLING_M


def _speed_m_s(twist: Float64) -> float:
    return math.hypot(*twist[:3]) + LEVER_M * math.hypot(*twist[3:])
