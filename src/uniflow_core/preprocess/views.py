"""Which way a cloud looks, judged by a sample of its points. Angles are in turns, from 0 to 1."""

from collections import deque
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Array, Float64
from uniflow_core.io.cloud import Cloud
from uniflow_core.preprocess.returns import MIN_SAMPLE, sample_returns, sample_rows

BINS = 72
"""A view says for each of these whether the cloud has points there."""
WHOLE = 0.8
"""A cloud that looks into this share of the bins is no sector, unless it goes on where another ended."""
FRAYED = 4
"""By so many bins, half of them at each edge, two clouds of one view may differ."""

_ELSEWHERE = 0.4  # The share of one sector's bins that the next may have too.
_TRIMMED = 0.01  # The share of points at each end of an arc that may be strays.
_REMEMBERED = 20  # Clouds: two seconds of whole sweeps.
_ADJOINS = 15 / 360  # A sector that starts this near to where the last one ended follows it.


class Arc(NamedTuple):
    """A range of directions."""

    start: float
    length: float

    @classmethod
    def of(cls, angles: Array) -> "Arc":
        """Return the shortest that holds some angles."""
        ordered = np.sort(angles)
        first = float(ordered[np.diff(ordered, prepend=ordered[-1] - 1).argmax()])
        low, high = np.quantile((angles - first) % 1, (_TRIMMED, 1 - _TRIMMED)).tolist()
        margin = _TRIMMED * (high - low)
        return cls((first + low - margin) % 1, high - low + 2 * margin)

    @property
    def end(self) -> float:
        """It is over 1 if the arc crosses zero."""
        return self.start + self.length


@np.errstate(invalid="ignore")
def angles_of(xy: Array) -> Float64:
    """Return the directions of (N, 2) points."""
    return np.asarray(np.arctan2(xy[:, 1], xy[:, 0], dtype=np.float64) / (2 * np.pi) % 1)


@np.errstate(invalid="ignore")  # Any bytes may come, signalling NaNs too.
def sampled_angles(cloud: Cloud) -> Float64 | None:
    """Return the directions of some of a cloud's returns, or None if they are too few."""
    rows = np.divmod(sample_rows(len(cloud)), max(cloud.width, 1))
    return return_angles(np.stack([cloud.column(name)[rows] for name in "xy"], 1)) if len(cloud) else None


def return_angles(points: Array) -> Float64 | None:
    """As `sampled_angles`, for (N, 2) or (N, 3) points."""
    returns = sample_returns(points)
    return angles_of(returns) if len(returns) >= MIN_SAMPLE else None


def binned(angles: Array | None) -> Array | None:
    """Return the view of some angles."""
    return None if angles is None else _view_of(angles)


def _view_of(angles: Array) -> Array:
    return np.bincount((angles * BINS).astype(int) % BINS, minlength=BINS) > 0


def shared(view: Array, other: Array) -> float:
    """Return the share of a view's bins that another has too."""
    return float((view & other).sum() / max(view.sum(), 1))


class RecentViews:
    """What a sensor's last clouds held, as evidence of whether each is a sector or all that the sensor sees."""

    def __init__(self) -> None:
        self._views: deque[Array] = deque(maxlen=_REMEMBERED)

    def add(self, view: Array | None) -> bool:
        """Take a cloud's view, and say whether it and the last are sectors.

        They are not if an earlier cloud held both: then something has only hidden one part, and now another.
        """
        if view is None:
            return False
        earlier = list(self._views)
        self._views.append(view)
        if not earlier or not _look_apart(view, earlier[-1]):
            return False
        return not any(min(shared(view, each), shared(earlier[-1], each)) >= WHOLE for each in earlier)

    def is_whole(self, view: Array, do_sectors_shift: bool) -> bool:
        """Say whether one cloud holds all that the sensor sees. A sector that shifts can come near to that."""
        if do_sectors_shift:
            return bool(np.count_nonzero(np.any(self._views, 0) & ~view) < FRAYED)
        return bool(view.mean() >= WHOLE) or all(shared(each, view) >= WHOLE for each in self._views)


def _look_apart(view: Array, previous: Array) -> bool:
    """Say whether two clouds in a row look different ways."""
    if max(view.mean(), previous.mean()) >= WHOLE:
        return False
    return max(shared(view, previous), shared(previous, view)) < _ELSEWHERE


def are_wide_sectors(angles: Array | None, previous: Array | None) -> bool:
    """Say whether a cloud of over half a turn goes on where the last one ended, and so overlaps it."""
    if angles is None or previous is None:
        return False
    gap, last_gap = ~_view_of(angles), ~_view_of(previous)
    if min(gap.sum(), last_gap.sum()) < FRAYED or (gap & last_gap).sum() > FRAYED / 2:
        return False
    small, large = sorted(1 - Arc.of(each).length for each in (angles, previous))
    return small + large < 0.9 and small > max(FRAYED / BINS, large / 4) and bool(spin_of([previous, angles]))


def spin_of(sectors: Sequence[Array]) -> int:
    """Return 1 or -1 if most sectors start where the last one ended when angles are counted that way, or else 0."""
    misses = {}
    for spin in (1, -1):
        arcs = [Arc.of(spin * angles % 1) for angles in sectors]
        misses[spin] = [min(abs((b.start - a.end + 0.5) % 1 - 0.5), 2 * _ADJOINS) for a, b in pairwise(arcs)]
    best = min(misses, key=lambda spin: sum(misses[spin]))
    return best if 2 * sum(miss < _ADJOINS for miss in misses[best]) >= max(len(misses[best]), 1) else 0
