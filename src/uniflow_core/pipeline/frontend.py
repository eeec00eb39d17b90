"""From each step's sweeps to one prepared sweep with a pose, and whether that can be compared with the last."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from uniflow_core.common.arrays import Float64
from uniflow_core.common.errors import UniflowError
from uniflow_core.common.settings import EstimatorSettings
from uniflow_core.common.types import Sweep, SweepSource, check_size
from uniflow_core.ego_motion.fixed import FixedSource
from uniflow_core.ego_motion.icp import IcpSource
from uniflow_core.ego_motion.odometry import OdometrySource
from uniflow_core.ego_motion.source import EgoMotion, EgoMotionSource, Prediction, is_reference
from uniflow_core.ops.se3 import invert
from uniflow_core.preprocess.deskew import SweepGroup, deskew
from uniflow_core.preprocess.gravity import Gravity
from uniflow_core.preprocess.ground import GroundPrior, fit_ground
from uniflow_core.preprocess.prepared import InputSpec, PreparedSweep, prepare_sweep

_FIRST_ROUNDS, _SETTLED_M_S = 3, 0.3


class Prepared(NamedTuple):
    """The front end's result for one step."""

    sweep: PreparedSweep
    ego: EgoMotion
    restart_cause: str
    """What parts it from the earlier sweeps, with the remedy; else empty."""
    revised: PreparedSweep | None
    """The series' first sweep, deskewed now that the sensor's speed is known."""
    delay_s: float
    """From the instant that the sweep's points and pose describe to its stamp."""


class _Reference(NamedTuple):
    """The sweep that the next one's motion is measured from."""

    sweep: PreparedSweep
    unrefined: Float64
    """Its `odom_from_level` as the next prediction continues it."""
    delay_s: float
    has_odometry: bool
    skewed: SweepGroup | None
    """Its input, if it was prepared before the speed was known."""


class Frontend:
    """Deskews, levels and places each step, and removes its ground."""

    def __init__(self, settings: EstimatorSettings, spec: InputSpec) -> None:
        self.settings, self._spec = settings, spec
        self.reset()

    def reset(self) -> None:
        """Forget the earlier steps."""
        self.gravity = Gravity()
        self._source: EgoMotionSource = FixedSource()
        self._reference: _Reference | None = None

    @property
    def ego_source(self) -> str:
        """The name of the present series' `EgoMotionSource`."""
        return self._source.name

    def prepare(self, sources: Sequence[SweepSource]) -> Prepared:
        """Take the newest sweep of each LiDAR, the primary's first."""
        if not sources:
            raise UniflowError("there is no sweep: give one per LiDAR")
        check_size(sum(len(source.sweep.xyz) for source in sources))

        # A break in time, or another source of poses, starts a new series.
        restart_cause = self._break_before(sources[0].sweep)
        if restart_cause or self._reference is None:
            self._start(sources[0].sweep)

        # Gather the point times and mounts, and find which way is up.
        group = SweepGroup.read(sources, with_times=self.settings.deskew and self._source.is_moving)
        group = group.at_mean_time() if self._source.uses_mean_time else group
        level_from_lidar = self.gravity.level_from_lidar(group, self.settings)

        # Predict the motion, preprocess with it, and correct the pose on the cloud.
        interval_s = self._interval_s(group)
        sweep, ego = self._locate(group, level_from_lidar, interval_s)

        # Two skewed sweeps give the first speed. Then both can be deskewed and matched again, until the two agree.
        revised = None
        for _ in range(_FIRST_ROUNDS if is_reference(sweep, interval_s) else 0):
            twist = ego.twist
            if twist is None or not (revised := self._deskew_first(twist)):
                break
            self._source.rewind(revised)
            sweep, ego = self._locate(group, level_from_lidar, interval_s)
            if ego.twist is None or math.hypot(*(ego.twist - twist)[:3]) < _SETTLED_M_S:
                break

        if is_reference(sweep, interval_s):
            self._remember(sweep, group, ego)
        return Prepared(sweep, ego, restart_cause or ego.jump, revised, group.delay_s)

    def _has_odometry(self, primary: Sweep) -> bool:
        return primary.odom_from_lidar is not None and self.settings.ego_motion in ("tf", "auto")

    def _break_before(self, primary: Sweep) -> str:
        if self._reference is None:
            return ""
        gap_s = (primary.stamp_ns - self._reference.sweep.stamp_ns) / 1e9
        if gap_s < 0:
            return f"the stamp went back by {-gap_s:.3f} s: unless a bag loops, check the driver's clock"
        if gap_s > self.settings.max_gap_s:
            return f"{gap_s:.3f} s passed between two sweeps: look for lost clouds, or raise max_gap_s"
        if self._has_odometry(primary) != self._reference.has_odometry:
            return "only some sweeps have odometry: give it with all or none"
        return ""

    def _start(self, primary: Sweep) -> None:
        self.reset()
        if self._has_odometry(primary):
            self._source = OdometrySource(self.settings.refine_odometry and self._spec.refine_odometry)
        elif self.settings.ego_motion in ("icp", "auto"):
            self._source = IcpSource()

    def _interval_s(self, group: SweepGroup) -> float | None:
        if self._reference is None:
            return None
        return (group.primary.stamp_ns - self._reference.sweep.stamp_ns) / 1e9 + self._reference.delay_s - group.delay_s

    def _locate(
        self, group: SweepGroup, level_from_lidar: Float64, interval_s: float | None
    ) -> tuple[PreparedSweep, EgoMotion]:
        prediction = self._source.predict(group.primary.odom_from_lidar, interval_s)
        sweep = self._preprocess(group, level_from_lidar, prediction)
        ego = self._source.correct(sweep, interval_s)
        return replace(sweep, odom_from_level=ego.odom_from_level), ego

    def _preprocess(self, group: SweepGroup, level_from_lidar: Float64, prediction: Prediction) -> PreparedSweep:
        cloud = deskew(group, prediction.twist, level_from_lidar, self.settings)
        odom_from_level, prior = prediction.odom_from_lidar @ invert(level_from_lidar), None
        if self._reference is not None and self._spec.ground_prior:
            prior = GroundPrior(self._reference.sweep.ground, invert(self._reference.unrefined) @ odom_from_level)
        return prepare_sweep(cloud, odom_from_level, self._spec, fit_ground(cloud.xyz, prior))

    def _deskew_first(self, twist: Float64) -> PreparedSweep | None:
        if self._reference is None or self._reference.skewed is None:
            return None
        first = self._reference.sweep
        prediction = Prediction(first.odom_from_level @ first.level_from_lidar, twist)
        return self._preprocess(self._reference.skewed, first.level_from_lidar, prediction)

    def _remember(self, sweep: PreparedSweep, group: SweepGroup, ego: EgoMotion) -> None:
        skewed = group.copy() if ego.twist is None and group.needs_twist else None
        has_odometry, unrefined = self._has_odometry(group.primary), sweep.odom_from_level
        if has_odometry and group.primary.odom_from_lidar is not None:
            unrefined = group.primary.odom_from_lidar @ invert(sweep.level_from_lidar)
        self._reference = _Reference(sweep, unrefined, group.delay_s, has_odometry, skewed)
        if self._source.is_moving:
            self.gravity.follow(sweep)
