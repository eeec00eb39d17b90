"""From each step's sweeps to one prepared sweep with a pose, and whether that can be compared with the last."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Float32, Float64
from uniflow_core.common.diagnostics import Choice, Restart, RestartCause
from uniflow_core.common.errors import UniflowError
from uniflow_core.common.settings import EstimatorSettings
from uniflow_core.common.types import SweepSource, check_size
from uniflow_core.ego_motion.fixed import FixedSource
from uniflow_core.ego_motion.icp import IcpSource
from uniflow_core.ego_motion.known_movers import NO_MOVERS
from uniflow_core.ego_motion.odometry import OdometrySource
from uniflow_core.ego_motion.planar import PlanarIcpSource
from uniflow_core.ego_motion.skew import SCAN_PAIR_S, ScanSkew, Skew, Timing, bends_otherwise
from uniflow_core.ego_motion.source import EgoMotion, EgoMotionSource, Prediction, is_reference
from uniflow_core.ops.se3 import invert
from uniflow_core.preprocess.deskew import ScanMotion, deskew
from uniflow_core.preprocess.downsample import UNUSED
from uniflow_core.preprocess.gravity import Gravity
from uniflow_core.preprocess.ground import GroundPrior
from uniflow_core.preprocess.planar import prepare_scans
from uniflow_core.preprocess.prepared import InputSpec, PreparedSweep, prepare_sweep
from uniflow_core.preprocess.sites import find_sites, fit_ground_at
from uniflow_core.preprocess.sweep_group import SweepGroup

_FIRST_ROUNDS = 3  # At most, of deskewing the first two sweeps at the speed that they give, until that settles.


class Prepared(NamedTuple):
    """The front end's result for one step."""

    sweep: PreparedSweep
    ego: EgoMotion
    restart_cause: RestartCause | None
    """What parts it from the earlier sweeps."""
    revised: PreparedSweep | None
    """The previous sweep, if it had to be deskewed anew. Those before it are then of no use."""
    delay_s: float
    """From the instant that the sweep's points and pose describe to its stamp."""
    has_guessed_times: bool
    point_time_s: Float32 | None = None
    """For each point of the sweep's cloud, the seconds after the stamp at which it was measured. None if all are 0."""


class _Scan(NamedTuple):
    """A step's input, and what became of it."""

    group: SweepGroup
    """With the sweeps' own point times, whether or not they were used."""
    sweep: PreparedSweep
    motion: ScanMotion | None
    """The one that it was deskewed with."""
    ego: EgoMotion
    delay_s: float
    is_borrowed: bool = False
    """Whether the group's arrays are still the caller's, who may have filled them anew."""

    def own_group(self) -> SweepGroup:
        return self.group.restored(self.sweep.cloud) if self.is_borrowed else self.group


class Frontend:
    """Deskews, levels and places each step, and removes its ground."""

    def __init__(self, settings: EstimatorSettings, spec: InputSpec) -> None:
        self.settings = settings
        self._spec = spec
        self.reset()

    def reset(self) -> None:
        """Forget the earlier steps."""
        self.movers = NO_MOVERS
        """Set this after each estimate, so that scan matching leaves them out."""
        self._gravity = Gravity()
        self._skew = Skew()
        self._source: EgoMotionSource = FixedSource()
        self._last: _Scan | None = None
        """The step that the next one's motion is measured from."""
        self._has_sites = False
        self._lidars = 0
        """How many stood at the sites when the series began. That one of them falls silent changes nothing."""
        self._period_s = 0.0
        """The shortest interval so far. The others may have lost sweeps."""

    @property
    def ego_source(self) -> str:
        """The name of the present series' `EgoMotionSource`."""
        return self._source.name

    def choices(self) -> list[Choice]:
        """Return what has been inferred of the present series, where that is not what one would assume."""
        choices = []
        if self._gravity.found_up is not None:
            x, y, z = self._gravity.found_up.round(1) + 0.0
            choices.append(Choice("up", f"({x:g}, {y:g}, {z:g}) in the cloud's frame", "no mount says otherwise"))
        if self._has_sites:
            choices.append(Choice("LiDARs", "each is estimated around itself, where it stands", "they are far apart"))
        if self._skew.timing in (Timing.IN_ORDER, Timing.REVERSED):
            order = "last" if self._skew.timing is Timing.REVERSED else "first"
            choices.append(Choice("deskewing", f"from the {order} ray on", "the scans fit each other better that way"))
        elif self._last and self._last.group.has_times and self._skew.has_changed:
            choice = "off" if self._skew.timing is Timing.DESKEWED else "on"
            choices.append(Choice("deskewing", choice, "the sweeps fit each other better that way"))
        return choices

    def prepare(self, sources: Sequence[SweepSource]) -> Prepared:
        """Take the newest sweep of each LiDAR, the primary's first."""
        if not sources:
            raise UniflowError("there is no sweep: give one per LiDAR")
        check_size(sum(len(source.sweep.xyz) for source in sources))
        group = SweepGroup.of(sources)

        # A break in time, or another source of poses, starts a new series.
        restart_cause = self._break_before(group)
        if restart_cause or self._last is None:
            self._start(group)

        # Gather the point times, and find which way is up.
        timed = group.with_own_times() if self.settings.deskew else group
        group = timed if self._deskews else group
        level_from_lidar = self._gravity.level_from_lidar(group, self.settings)

        # Predict the motion, preprocess with it, and correct the pose on the cloud.
        scan, interval_s = self._locate(group, level_from_lidar)

        # What this sweep has shown may call for deskewing the last one anew, and then for matching the two again.
        revised = None
        if is_reference(scan.sweep, interval_s):
            if self._last and interval_s and scan.ego.motion is not None:
                self._period_s = min(self._period_s or interval_s, interval_s)
                scan, revised = self._reconsider(scan, self._last)
            self._remember(scan)
        has_guessed_times = self._skew.timing.is_guessed and not group.has_times
        restart_cause = restart_cause or scan.ego.jump
        return Prepared(scan.sweep, scan.ego, restart_cause, revised, scan.delay_s, has_guessed_times, timed.times_s())

    @property
    def _deskews(self) -> bool:
        return self.settings.deskew and self._source.is_moving

    def _has_odometry(self, group: SweepGroup) -> bool:
        return group.primary.odom_from_lidar is not None and self.settings.ego_motion in ("tf", "auto")

    def _break_before(self, group: SweepGroup) -> RestartCause | None:
        if self._last is None:
            return None
        gap_s = (group.primary.stamp_ns - self._last.sweep.stamp_ns) / 1e9
        if gap_s < 0:
            return RestartCause(Restart.STAMP_WENT_BACK, (-gap_s,))
        if gap_s > self.settings.max_gap_s:
            return RestartCause(Restart.GAP, (gap_s,))
        if self._has_odometry(group) != self._has_odometry(self._last.group):
            return RestartCause(Restart.PARTIAL_ODOMETRY)
        if self._gravity.is_refuted:
            return RestartCause(Restart.UPSIDE_DOWN)
        if self._has_sites != _has_sites(group) and len(group.lidars) >= self._lidars:
            return RestartCause(Restart.LIDARS_MOVED)
        return None

    def _start(self, group: SweepGroup) -> None:
        """LiDARs that stand far apart are on no robot, and a fit around the first would swing the others about."""
        self.reset()
        self._has_sites = _has_sites(group)
        self._lidars = len(group.lidars) * self._has_sites
        if self._has_odometry(group):
            refines = self.settings.refine_odometry and self._spec.refine_odometry and not self._has_sites
            self._source = OdometrySource(refines)
        elif self.settings.ego_motion == "icp" or (self.settings.ego_motion == "auto" and not self._has_sites):
            self._source = self._icp_source()

    def _icp_source(self) -> EgoMotionSource:
        return IcpSource()

    def _locate(self, group: SweepGroup, level_from_lidar: Float64) -> tuple[_Scan, float | None]:
        """Return a step with its corrected pose, and the seconds since the last."""
        timed = self._timed(group, self._skew.timing)
        interval_s = None
        if self._last:
            interval_s = (group.primary.stamp_ns - self._last.sweep.stamp_ns) / 1e9 + self._last.delay_s - timed.delay_s
        prediction = self._source.predict(group.primary.odom_from_lidar, interval_s)
        sweep = self._preprocess(timed, level_from_lidar, prediction)
        ego = self._source.correct(sweep, interval_s, self.movers)
        sweep = replace(sweep, odom_from_level=ego.odom_from_level)
        return _Scan(group, sweep, prediction.motion, ego, timed.delay_s), interval_s

    def _reconsider(self, scan: _Scan, last: _Scan) -> tuple[_Scan, PreparedSweep | None]:
        """Return a step as it is to be used, and the previous sweep if that has changed."""
        revised = None
        if last.ego.motion is None and self._timed(last.group, self._skew.timing).needs_twist:
            # The first two sweeps were skewed, but have given a speed.
            for _ in range(_FIRST_ROUNDS):
                scan, last = self._repeat(scan, last._replace(motion=scan.ego.motion))
                revised = last.sweep
                if not self._is_bent(scan) or (scan.ego.motion and scan.ego.motion.slip.any()):
                    break
            if self._is_bent(scan):  # What is left leaves both poses as they are.
                last = self._again(last._replace(motion=scan.ego.motion), self._skew.timing)
                revised = last.sweep
        scan = self._straightened(scan)
        for _ in range(2):  # Once times are guessed, a better guess may follow.
            if not self._skew_changes(scan, last):
                break
            scan, last = self._repeat(scan, last._replace(motion=last.ego.motion or last.motion))
            scan = self._straightened(scan)
            revised = last.sweep
        return scan, revised

    def _straightened(self, scan: _Scan) -> _Scan:
        if self._is_bent(scan):
            scan = self._again(scan._replace(motion=scan.ego.motion), self._skew.timing)
            self._source.amend(scan.sweep)
        return scan

    def _is_bent(self, scan: _Scan) -> bool:
        """Say whether a step was deskewed with another motion than it then showed."""
        if not (scan.motion and scan.ego.motion and bends_otherwise(scan.motion, scan.ego.motion, self._period_s)):
            return False
        return self._timed(scan.group, self._skew.timing).needs_twist

    def _skew_changes(self, scan: _Scan, last: _Scan) -> bool:
        if not (self._deskews and self._skew.is_due(scan.group, scan.ego, last.ego.motion, self._period_s)):
            return False
        samples = [_one_point_per_row(each) for each in (scan, last)]
        rivals = {timing: [self._sketch(each, timing) for each in samples] for timing in self._skew.rivals(scan.group)}
        return self._skew.test([scan.sweep, last.sweep], rivals)

    def _sketch(self, scan: _Scan, timing: Timing) -> PreparedSweep:
        """Deskew a thinned step in another way, for scan matching alone. Its ground stays as it is."""
        group = self._timed(scan.group, timing)
        sweep = scan.sweep
        xyz = deskew(group, scan.ego.motion or scan.motion, sweep.level_from_lidar, self.settings).xyz
        return replace(sweep, xyz=xyz.compress(np.isfinite(xyz[:, 0]), 0))

    def _repeat(self, scan: _Scan, last: _Scan) -> tuple[_Scan, _Scan]:
        """Prepare the last two steps anew, and match them again."""
        self._last = last = self._again(last, self._skew.timing)
        self._source.rewind(last.sweep)
        return self._locate(scan.group, scan.sweep.level_from_lidar)[0], last

    def _again(self, scan: _Scan, timing: Timing) -> _Scan:
        """Prepare a step with other point times or another motion, at the pose that it has."""
        scan = scan._replace(group=scan.own_group(), is_borrowed=False)
        timed = self._timed(scan.group, timing)
        sweep = scan.sweep
        prediction = Prediction(sweep.odom_from_level @ sweep.level_from_lidar, scan.motion)
        return scan._replace(sweep=self._preprocess(timed, sweep.level_from_lidar, prediction), delay_s=timed.delay_s)

    def _timed(self, group: SweepGroup, timing: Timing) -> SweepGroup:
        group = timing.apply(group, self._period_s)
        return group.at_mean_time() if self._source.uses_mean_time else group

    def _preprocess(self, group: SweepGroup, level_from_lidar: Float64, prediction: Prediction) -> PreparedSweep:
        cloud = deskew(group, prediction.motion, level_from_lidar, self.settings)
        odom_from_level = prediction.odom_from_lidar @ invert(level_from_lidar)
        prior = None
        if self._last and self._spec.ground_prior:
            prior = GroundPrior(self._last.sweep.ground, invert(self._last.sweep.odom_from_level) @ odom_from_level)
        ground = fit_ground_at(find_sites(cloud.viewpoints_m), cloud.xyz, prior)
        return prepare_sweep(cloud, odom_from_level, self._spec, ground)

    def _remember(self, scan: _Scan) -> None:
        if scan.group.has_times or self._timed(scan.group, self._skew.timing).needs_twist:
            self._last = scan._replace(group=scan.group.copy())
        else:  # The cloud is as good as a copy.
            self._last = scan._replace(is_borrowed=True)
        self._gravity.test(scan.sweep)
        if self._source.is_moving:
            self._gravity.follow(scan.sweep)


class _PlanarFrontend(Frontend):
    """The same for planar scans, which have no ground, and too few points to be compared with only the last one."""

    def reset(self) -> None:
        super().reset()
        self._gravity = Gravity(is_planar=True)
        self._skew = ScanSkew()
        self._paired: _Scan | None = None
        """The earlier scan with which the next test of the skew is made."""

    def _icp_source(self) -> EgoMotionSource:
        return PlanarIcpSource()

    def _preprocess(self, group: SweepGroup, level_from_lidar: Float64, prediction: Prediction) -> PreparedSweep:
        cloud = deskew(group, prediction.motion, level_from_lidar, self.settings, is_planar=True)
        return prepare_scans(group, cloud, prediction.odom_from_lidar @ invert(level_from_lidar), self._spec.range_m)

    def _skew_changes(self, scan: _Scan, last: _Scan) -> bool:
        earlier = self._paired
        if not self._deskews or (earlier and scan.sweep.stamp_ns - earlier.sweep.stamp_ns < 1e9 * SCAN_PAIR_S):
            return False
        self._paired = scan._replace(group=scan.group.copy())
        if not (earlier and self._skew.is_due(scan.group, scan.ego, earlier.ego.motion, self._period_s)):
            return False
        pairs = {
            timing: [self._again(each, timing).sweep for each in (scan, earlier)]
            for timing in (self._skew.timing, *self._skew.rivals(scan.group))
        }
        return self._skew.test(pairs.pop(self._skew.timing), pairs)


def frontend_for(settings: EstimatorSettings, spec: InputSpec) -> Frontend:
    """Return the front end that prepares what a model wants."""
    return (_PlanarFrontend if spec.is_planar else Frontend)(settings, spec)


def _has_sites(group: SweepGroup) -> bool:
    return len(group.lidars) > 1 and len(find_sites(group.viewpoints_m())) > 1


def _one_point_per_row(scan: _Scan) -> _Scan:
    """Keep one point for each that the model sees, and the first of all, which shows where the turn starts."""
    rows = scan.sweep.rows
    chosen = np.zeros(len(scan.sweep.xyz) + 2, np.int64)  # The rows UNUSED and GROUND count from the end.
    chosen[rows] = np.arange(len(rows))
    is_kept = np.zeros(len(rows), np.bool_)
    is_kept[chosen[:-2]] = is_kept[np.argmax(rows != UNUSED)] = True
    return scan._replace(group=scan.own_group().thinned(is_kept), is_borrowed=False)
