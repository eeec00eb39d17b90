"""What the front end asks of any source of ego motion."""

import math
from typing import NamedTuple, Protocol

from uniflow_core.common.arrays import Float64
from uniflow_core.common.diagnostics import RestartCause
from uniflow_core.ego_motion.known_movers import KnownMovers
from uniflow_core.preprocess.deskew import ScanMotion
from uniflow_core.preprocess.prepared import PreparedSweep

MIN_INTERVAL_S = 0.015
"""Over less, a pose's noise would pass for speed."""
WEAK_SUPPORT = 15.0
"""Probes. A fit that fewer hold in some direction may be a wrong one, so others are searched for."""
SEARCH_PERIOD_S = 0.25
"""A search takes as long as the rest of the front end, so none follows another sooner."""

_MIN_SUPPORT = 1.0  # Probes.


def extremes(support: Float64) -> tuple[float, float]:
    """Return a 2 x 2 support in its weakest direction, and in its strongest: its eigenvalues."""
    (xx, xy), (_, yy) = support.tolist()
    spread = math.hypot((xx - yy) / 2, xy)
    return (xx + yy) / 2 - spread, (xx + yy) / 2 + spread


def is_lost(support: Float64, noise_share: float) -> bool:
    """Say whether nothing holds a pose in some direction. Noise lends that a share of the strongest one's support."""
    weakest, strongest = extremes(support)
    return weakest < max(noise_share * strongest, _MIN_SUPPORT)


class Prediction(NamedTuple):
    """The primary LiDAR's motion, before its cloud has been looked at."""

    odom_from_lidar: Float64
    motion: ScanMotion | None
    """None until two sweeps have given it."""


class EgoMotion(NamedTuple):
    """A sweep's pose, and how well that is known."""

    odom_from_level: Float64
    motion: ScanMotion | None
    """What the sweep should have been deskewed with."""
    support: Float64 | None = None
    """2 x 2: how many probes of the cloud hold the pose along the ground, by direction. None if none were asked."""
    is_lost: bool = False
    """Whether nothing fixes the motion in some direction."""
    jump: RestartCause | None = None
    """Why the pose cannot be compared with earlier ones."""
    contradiction: str = ""
    """How the clouds contradict the motion that the user stated, with the remedy; else empty."""
    is_corrected: bool = False
    """Whether the pose then follows the clouds."""
    has_jumped: bool = False
    """Whether the odometry goes on in another frame, be that corrected or not."""


class EgoMotionSource(Protocol):
    """Follows one unbroken series of sweeps. For each, `predict` comes first, then deskewing, then `correct`.

    `interval_s` is the time since the last sweep that `is_reference`, or None before the first.
    """

    name: str
    """As the `ego_motion` setting calls it."""
    is_moving: bool
    """Whether sweeps need deskewing."""
    uses_mean_time: bool
    """Whether its poses describe the points' mean time, and not the stamp."""

    def predict(self, measured: Float64 | None, interval_s: float | None) -> Prediction:
        """Take the sweep's own `odom_from_lidar`, if it has one."""

    def correct(self, sweep: PreparedSweep, interval_s: float | None, movers: KnownMovers) -> EgoMotion:
        """Take the sweep as it was prepared with the prediction."""

    def amend(self, sweep: PreparedSweep) -> None:
        """Take the last sweep as it has now been deskewed, at the same pose."""

    def rewind(self, previous: PreparedSweep) -> None:
        """Undo the last sweep, and take the one before it as it has now been deskewed."""


def is_reference(sweep: PreparedSweep, interval_s: float | None) -> bool:
    """Say whether the next sweep's motion is measured from this one."""
    return len(sweep.xyz) > 0 and (interval_s is None or interval_s >= MIN_INTERVAL_S)
