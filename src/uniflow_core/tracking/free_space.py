"""What the last second's rays say of the places where things seem to move."""

from collections import deque
from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Float32, Float64
from uniflow_core.ops.se3 import invert
from uniflow_core.preprocess.prepared import PreparedSweep
from uniflow_core.preprocess.visibility import RangeImage, look_in, surprise

_MEMORY_S = 0.85  # In this time even a slow walker leaves the place where they stood.


class _View(NamedTuple):
    stamp_ns: int
    odom_from_level: Float64
    images: tuple[RangeImage, ...]


class Rays(NamedTuple):
    """How surely, from 0 to 1, the rays show each of these things of N points that seem to move."""

    entered: Float32
    """Its place was free."""
    left: Float32
    """The place that it would have come from was a surface, and is free now."""
    refuted: Float32
    """That place was free, so it cannot have come from there."""
    on_surface: Float32
    """Its place has been a surface all along."""


class FreeSpace:
    """Keeps the range images of one unbroken series of sweeps."""

    def __init__(self) -> None:
        self._views: deque[_View] = deque()

    def add(self, sweep: PreparedSweep) -> None:
        """Take a sweep that is earlier than all that will be asked about."""
        if sweep.images and (not self._views or self._views[-1].stamp_ns < sweep.stamp_ns):
            self._views.append(_View(sweep.stamp_ns, sweep.odom_from_level, sweep.images))
            while sweep.stamp_ns - self._views[0].stamp_ns > _MEMORY_S * 1e9:
                self._views.popleft()

    def before(self, sweep: PreparedSweep, xyz: Float32) -> tuple[Float32, Float32]:
        """Return how surely, from 0 to 1, some of a sweep's places were free before, and how surely always a surface.

        Both are 0 where nothing is known.
        """
        free, surface = np.zeros((2, len(xyz)), np.float32)
        if self._views and len(xyz):
            surface[:] = 1
            for view in (self._views[0], self._recent()):
                through, hidden = look_in(view.images, invert(view.odom_from_level) @ sweep.odom_from_level, xyz)
                np.maximum(free, through, out=free)
                np.minimum(surface, 1 - through - hidden, out=surface)
        return free, surface

    def test(self, sweep: PreparedSweep, xyz: Float32, velocity: Float64) -> Rays:
        """Hold some of a sweep's points, and their (N, 2) velocities, against the earlier rays."""
        entered, on_surface = self.before(sweep, xyz)
        left, refuted = np.zeros((2, len(xyz)), np.float32)
        if self._views and len(xyz):
            view = self._recent()
            then_from_now = invert(view.odom_from_level) @ sweep.odom_from_level
            from_m = xyz.copy()
            from_m[:, :2] -= velocity * ((sweep.stamp_ns - view.stamp_ns) / 1e9)
            refuted, hidden = look_in(view.images, then_from_now, from_m)
            left = (1 - refuted - hidden) * surprise(sweep.images, np.eye(4), from_m, 0.0)
        return Rays(entered, left, refuted, on_surface)

    def sensor_velocity(self, sweep: PreparedSweep) -> Float64:
        """Return the sensor's own (2,) velocity. Where a beam grazes a wire, the spot slides along as fast."""
        if not self._views:
            return np.zeros(2)
        view = self._views[-1]
        now_from_then = invert(sweep.odom_from_level) @ view.odom_from_level
        return now_from_then[:2, 3] * (1e9 / min(view.stamp_ns - sweep.stamp_ns, -1))

    def _recent(self) -> _View:
        return self._views[len(self._views) * 2 // 3]


def seen_through(sweep: PreparedSweep, place_m: Float64) -> Float32:
    """Return how surely a sweep's own rays passed through some (N, 3) places, whose heights are above the ground."""
    xyz = place_m.astype(np.float32)
    xyz[:, 2] += xyz[:, 2] - sweep.ground.height_above(xyz)
    return surprise(sweep.images, np.eye(4), xyz, 0.0)
