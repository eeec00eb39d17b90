"""The sweeps of one step, with where and when their points were measured."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Array, Bool, Float32, Float64
from uniflow_core.common.errors import UniflowError
from uniflow_core.common.jit import serial
from uniflow_core.common.types import Sweep, SweepSource
from uniflow_core.ops.se3 import invert, transform
from uniflow_core.preprocess.prepared import LevelCloud
from uniflow_core.preprocess.world_frame import viewpoint_m

_MAX_POINT_TIME_S = 1.0  # No scan takes longer.
_NO_TIMES = np.empty(0, np.float32)


class PointTimes(NamedTuple):
    """A sweep's seconds after its stamp, or none of them, and their extremes."""

    seconds: Float32 = _NO_TIMES
    first_s: float = 0.0
    last_s: float = 0.0

    @classmethod
    def of(cls, seconds: object) -> "PointTimes":
        """Take a sweep's `point_time_s`."""
        if seconds is None:
            return cls()
        values = np.require(np.asarray(seconds), np.float32, ["C", "A", "W", "E"])
        first_s, last_s = _extremes(values)
        if not first_s < last_s:
            return cls()
        if max(-first_s, last_s) > _MAX_POINT_TIME_S:
            warnings.warn("point_time_s is not seconds after the stamp, so the sweep is not deskewed", stacklevel=1)
            return cls()
        return cls(values, first_s, last_s)

    def knots_s(self, count: int) -> Float64:
        """Return the times at which the sensor's pose is needed."""
        step_s = (self.last_s - self.first_s) / (count - 1)
        return self.first_s + step_s * np.arange(count if len(self.seconds) else 1)


@dataclass(frozen=True)
class Lidar:
    """One sweep of a step."""

    source: SweepSource
    primary_from_lidar: Float64
    viewpoint_m: Float64
    """(3,) in the sweep's frame: zero, unless that is the world's."""
    times: PointTimes = PointTimes()  # noqa: RUF009
    delay_s: float = 0.0
    """From the instant that the deskewed cloud describes to the one at which `primary_from_lidar` holds."""

    @property
    def sweep(self) -> Sweep:
        """Its points and poses."""
        return self.source.sweep

    def with_points(self, xyz: Array, seconds: Float32) -> "Lidar":
        """Return the same scan with other arrays."""
        source = replace(self.source, sweep=replace(self.sweep, xyz=xyz, point_time_s=None))
        return replace(self, source=source, times=self.times._replace(seconds=seconds))


@dataclass(frozen=True)
class SweepGroup:
    """The sweeps of one step, the primary LiDAR's first, ready to be deskewed at any speed."""

    lidars: tuple[Lidar, ...]

    @classmethod
    def of(cls, sources: Sequence[SweepSource]) -> "SweepGroup":
        """Gather the sweeps' mounts, but not yet their point times."""
        mounts = [np.eye(4), *(_primary_from_lidar(sources[0].sweep, source) for source in sources[1:])]
        lidars = [Lidar(each, mount, viewpoint_m(each.sweep)) for each, mount in zip(sources, mounts, strict=True)]
        if world := next((each for each in lidars if each.viewpoint_m.any()), None):
            # A cloud without returns shows no viewpoint, but is in the same frame as its fellows.
            is_alike = [np.allclose(each.primary_from_lidar, world.primary_from_lidar) for each in lidars]
            lidars = [
                replace(each, viewpoint_m=world.viewpoint_m) if alike and not each.viewpoint_m.any() else each
                for each, alike in zip(lidars, is_alike, strict=True)
            ]
        return cls(tuple(lidars))

    @property
    def primary(self) -> Sweep:
        """The sweep whose stamp and pose the step has."""
        return self.lidars[0].sweep

    @property
    def delay_s(self) -> float:
        """From the instant that the deskewed cloud describes to its stamp."""
        return self.lidars[0].delay_s

    @property
    def has_times(self) -> bool:
        """Whether any of the sweeps has point times."""
        return any(len(lidar.times.seconds) for lidar in self.lidars)

    @property
    def needs_twist(self) -> bool:
        """Whether the deskewed cloud depends on the sensor's speed."""
        return self.has_times or any(lidar.delay_s for lidar in self.lidars)

    def viewpoints_m(self) -> Float64:
        """Return (L, 3): where each sweep was seen from, in the primary's frame."""
        return np.array([each.primary_from_lidar[:3] @ (*each.viewpoint_m.tolist(), 1.0) for each in self.lidars])

    def times_s(self) -> Float32 | None:
        """Return each point's seconds after the primary's stamp, one sweep after another. None if all are 0."""
        after_s = [np.float32(self._after_s(lidar)) for lidar in self.lidars]
        if not self.has_times and not any(after_s):
            return None
        parts = [
            lidar.times.seconds + own_s if len(lidar.times.seconds) else np.full(len(lidar.sweep.xyz), own_s)
            for lidar, own_s in zip(self.lidars, after_s, strict=True)
        ]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def with_own_times(self) -> "SweepGroup":
        """Read the sweeps' point times, where they have any."""
        return SweepGroup(tuple(replace(each, times=PointTimes.of(each.source.point_times())) for each in self.lidars))

    def with_guessed_times(self, period_s: float, stamp_share: float) -> "SweepGroup":
        """Give the points the times that a spinning LiDAR would, which stamps a cloud so far through its turn."""
        period_s = min(period_s, _MAX_POINT_TIME_S)
        times = (PointTimes.of((_turned(each.sweep.xyz) - stamp_share) * period_s) for each in self.lidars)
        return SweepGroup(tuple(replace(each, times=own) for each, own in zip(self.lidars, times, strict=True)))

    def with_ray_times(self, period_s: float, is_reversed: bool) -> "SweepGroup":
        """Take planar scans' rays to have been measured in their order, or against it. Own times give the duration."""
        lidars = []
        for lidar in self.lidars:
            seconds, first_s, last_s = lidar.times
            if not len(seconds):
                last_s = min(period_s, _MAX_POINT_TIME_S) * float(np.fmax.reduce(_turned(lidar.sweep.xyz), initial=0))
                seconds = np.linspace(0, last_s, len(lidar.sweep.xyz), dtype=np.float32)
            lidars.append(replace(lidar, times=PointTimes.of(first_s + last_s - seconds if is_reversed else seconds)))
        return SweepGroup(tuple(lidars))

    def without_times(self) -> "SweepGroup":
        """Take every point to be from its sweep's stamp."""
        return SweepGroup(tuple(replace(each, times=PointTimes()) for each in self.lidars))

    def at_mean_time(self) -> "SweepGroup":
        """Let the deskewed cloud describe the points' mean time, and not the stamp."""
        total_s = points = 0.0
        for lidar in self.lidars:
            weight = len(lidar.sweep.xyz) + 1
            total_s += weight * (self._after_s(lidar) + (lidar.times.first_s + lidar.times.last_s) / 2)
            points += weight
        return SweepGroup(tuple(replace(each, delay_s=self._after_s(each) - total_s / points) for each in self.lidars))

    def copy(self) -> "SweepGroup":
        """Return a group to keep. The caller may fill the same arrays with its next sweep."""
        return SweepGroup(
            tuple(each.with_points(np.array(each.sweep.xyz), each.times.seconds.copy()) for each in self.lidars)
        )

    def restored(self, cloud: LevelCloud) -> "SweepGroup":
        """Return a group without times whose arrays were not kept, given the cloud that it was joined into."""
        lidars = []
        for lidar, part, xyz in zip(self.lidars, cloud.parts, self._split(cloud.xyz), strict=True):
            lidars.append(lidar.with_points(transform(invert(part.level_from_lidar), xyz), _NO_TIMES))
        return SweepGroup(tuple(lidars))

    def thinned(self, is_kept: Bool) -> "SweepGroup":
        """Return some of the points, which are marked one sweep after another."""
        lidars = []
        for lidar, own in zip(self.lidars, self._split(is_kept), strict=True):
            seconds = lidar.times.seconds[own] if len(lidar.times.seconds) else _NO_TIMES
            lidars.append(lidar.with_points(np.compress(own, lidar.sweep.xyz, 0), seconds))
        return SweepGroup(tuple(lidars))

    def _after_s(self, lidar: Lidar) -> float:
        return float(lidar.sweep.stamp_ns - self.primary.stamp_ns) / 1e9

    def _split(self, values: Array) -> list[Array]:
        return np.split(values, np.cumsum([len(lidar.sweep.xyz) for lidar in self.lidars[:-1]], dtype=int))


@np.errstate(invalid="ignore")
def _turned(xyz: Array) -> Float32:
    """Return the share of a turn from the first return to each point.

    Drivers list the points as they were scanned, column by column or ring by ring, which shows the way of the turn.
    """
    xyz = np.asarray(xyz, np.float32)
    turns = np.arctan2(xyz[:, 1], xyz[:, 0]) / np.float32(2 * np.pi)
    seen = turns[np.isfinite(turns) & (turns != 0)]  # Missing returns are NaN or zero.
    if len(seen) < 2:
        return np.zeros_like(turns)
    steps = (np.diff(seen[:: 1 + len(seen) // 2000]) + 0.5) % 1 - 0.5
    return np.asarray(np.copysign(np.float32(1), np.median(steps)) * (turns - seen[0]) % np.float32(1))


def _primary_from_lidar(primary: Sweep, other: SweepSource) -> Float64:
    if other.primary_from_lidar is not None:
        return other.primary_from_lidar
    for name in ("odom_from_lidar", "base_from_lidar"):
        if getattr(primary, name) is not None and getattr(other.sweep, name) is not None:
            return np.asarray(invert(getattr(primary, name)) @ getattr(other.sweep, name))
    raise UniflowError("the sweeps cannot be joined: give every one an odom_from_lidar, or a base_from_lidar")


@serial
def _extremes(values: Float32) -> tuple[float, float]:
    low = np.inf
    high = -np.inf
    for value in values:
        if abs(value) < np.inf:
            low, high = min(low, value), max(high, value)
    return low, high
