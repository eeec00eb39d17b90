"""Whether a step's result is plausible, judged without labels, and if not, the likely cause."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from uniflow_core.common.diagnostics import Issue
from uniflow_core.common.types import Flow, State, SweepSource
from uniflow_core.ego_motion.source import WEAK_SUPPORT, EgoMotion, extremes
from uniflow_core.health.plausibility import alignment, cloud_fault, mount_fault, scan_fault
from uniflow_core.models.flow_model import Motion
from uniflow_core.preprocess.ceiling import TEST_PERIOD_S, find_furniture, is_indoors
from uniflow_core.preprocess.prepared import PreparedSweep, Window
from uniflow_core.preprocess.views import RecentViews, binned, return_angles

_DOUBTED = 0.2  # What is left of the confidence while a fault lasts.
_MOUNT_PERIOD_S = 30.0  # The check of the mount is costly, so a good result stands for this long.
_ROUTINE_PERIOD_S = 0.5  # While all is well, and scan matching confirms it, the others run this often.
_SECTOR_ALIGNED = 0.4  # Two sweeps of one view share more of their places than this.
_NO_GROUND = 0.005  # Of the points. Walls' feet and reflections make up as much.


class Quality(NamedTuple):
    """Shares of a step's points, from 0 to 1, and what is wrong."""

    ground: float
    moving: float
    unestimated: float
    aligned: float
    """Of the places off the ground: how many the previous sweep occupies too. NaN without one."""
    faults: Mapping[Issue, str]
    """What spoils the result, each with its cause and remedy."""
    remarks: Mapping[Issue, str]
    """Likewise, what is wrong with the input but has been made up for."""

    @property
    def warnings(self) -> Mapping[Issue, str]:
        """All that the user should hear."""
        return {**self.faults, **self.remarks}


SHARES = ("ground", "moving", "unestimated", "aligned")
FAULTS = (
    Issue.OUT_OF_REACH,
    Issue.TOO_SMALL,
    Issue.PLANAR,
    Issue.WRONG_MOUNT,
    Issue.NO_STRUCTURE,
    Issue.WRONG_ODOMETRY,
)


class Symptoms(NamedTuple):
    """What led to a flow."""

    sources: Sequence[SweepSource]
    ego: EgoMotion
    has_guessed_times: bool
    sweep: PreparedSweep
    """The one that was estimated. Those above describe the window's newest, which may be the next."""
    window: Window
    motion: Motion


def doubted(flow: Flow) -> Flow:
    """Lower the confidence of a flow's points, and in place that of its objects."""
    if flow.objects is not None:
        flow.objects["confidence"] *= _DOUBTED
    return flow if flow.confidence is None else replace(flow, confidence=flow.confidence * np.float32(_DOUBTED))


def _scan_faults(sources: Sequence[SweepSource], sweep: PreparedSweep) -> dict[Issue, str]:
    pairs = zip(sources, sweep.cloud.parts, strict=True)
    return dict(fault for source, part in pairs if (fault := scan_fault(source.sweep, part.level_from_lidar)))


class _AllClear(NamedTuple):
    """The last step on which every check ran, if they found nothing."""

    stamp_ns: int
    lidars: int
    aligned: float

    def covers(self, step: Symptoms) -> bool:
        is_recent = 0 < step.sweep.stamp_ns - self.stamp_ns < 1e9 * _ROUTINE_PERIOD_S
        support = step.ego.support
        is_held = step.sweep.is_planar or (support is not None and extremes(support)[0] >= WEAK_SUPPORT)
        is_held = is_held and not step.ego.is_lost and not step.ego.contradiction
        return is_recent and is_held and bool(step.window) and len(step.sources) == self.lidars


class SelfCheck:
    """Follows one series of sweeps."""

    def __init__(self) -> None:
        self._mount_fault = ""
        self._mount_due_ns = -math.inf
        self._mount_period_s = _MOUNT_PERIOD_S
        self._may_hang = False
        self._said: set[Issue] = set()
        self._views = RecentViews()
        self._all_clear: _AllClear | None = None

    def judge(self, step: Symptoms, flow: Flow) -> tuple[Flow, Quality]:
        """Return the step's flow, less confident if something is wrong, and its quality."""
        sources, ego, _, sweep, window, _ = step
        ground, moving, unestimated = (
            np.count_nonzero(flow.states == state.value) / max(len(flow.states), 1)
            for state in (State.GROUND, State.MOVING, State.NOT_ESTIMATED)
        )
        if self._all_clear and self._all_clear.covers(step):
            return flow, Quality(ground, moving, unestimated, self._all_clear.aligned, {}, self._remarks(step, ground))
        aligned = alignment(window, sweep) if window else math.nan

        faults = _scan_faults(sources, sweep) if sweep.is_planar else self._cloud_faults(sources, sweep, aligned)
        if not faults and ego.is_lost:
            faults[Issue.NO_STRUCTURE] = (
                "the clouds hold too little for ICP to fix the sensor's motion, so speeds may be off: "
                "publish odometry, or set ego_motion to none for a fixed sensor"
            )
        if not faults and ego.contradiction and not ego.is_corrected:
            faults[Issue.WRONG_ODOMETRY] = ego.contradiction
        is_clear = not faults and aligned > _SECTOR_ALIGNED
        self._all_clear = _AllClear(sweep.stamp_ns, len(sources), aligned) if is_clear else None
        if faults:
            return doubted(flow), Quality(ground, moving, unestimated, aligned, faults, {})
        return flow, Quality(ground, moving, unestimated, aligned, {}, self._remarks(step, ground))

    def _cloud_faults(self, sources: Sequence[SweepSource], sweep: PreparedSweep, aligned: float) -> dict[Issue, str]:
        # One LiDAR or sector of several may well see nothing but a wall, or the road.
        own = [fault for source in sources if (fault := cloud_fault(source.sweep))]
        faults = {issue: line for issue, line in own if len(own) == len(sources) or issue is Issue.OUT_OF_REACH}
        if self._looks_elsewhere(sources, aligned):
            faults[Issue.SECTORS] = "each sweep holds another sector: give all of a turn's sweeps to one step"
        primary = sources[0].sweep
        is_up_guessed = primary.base_from_lidar is None and primary.odom_from_lidar is None
        if not faults and (cause := self._check_mount(sweep, is_up_guessed)):
            faults[Issue.WRONG_MOUNT] = cause
        return faults

    def _remarks(self, step: Symptoms, ground_share: float) -> dict[Issue, str]:
        """What lasts as long as the sensor is set up as it is, is said once."""
        remarks, lasting = {}, {}
        if step.ego.contradiction:
            remarks[Issue.CORRECTED_ODOMETRY] = step.ego.contradiction
        if step.motion.left_out:
            remarks[Issue.TOO_MANY_OBJECTS] = (
                f"more things move than the model can measure, so the {step.motion.left_out} faintest are not "
                "estimated: lower range_m"
            )
        if step.has_guessed_times and not step.sweep.is_planar:
            lasting[Issue.GUESSED_TIMES] = (
                "the clouds are skewed by the sensor's motion but have no point times, so they are deskewed by "
                "times that are guessed from each point's direction: have the driver publish times"
            )
        if len(step.sweep.xyz) and ground_share < _NO_GROUND and not step.sweep.is_planar:
            lasting[Issue.NO_GROUND] = (
                f"no ground is in view, so it is taken to lie {step.sweep.ground.origin_height_m():.1f} m under the "
                "LiDAR, and objects' heights may be off: unless the ground was removed on purpose, check the mount"
            )
        if self._may_hang:
            lasting[Issue.DOUBTFUL_UP] = (
                "no mount is known, and things seem to hang from the ceiling: if the LiDAR is upside down, "
                "publish its mount in TF"
            )
        remarks |= {issue: line for issue, line in lasting.items() if issue not in self._said}
        self._said |= lasting.keys()
        return remarks

    def _looks_elsewhere(self, sources: Sequence[SweepSource], aligned: float) -> bool:
        """A stream joins sectors itself, so this is for callers of `FlowEstimator`."""
        if len(sources) > 1:
            return False
        return self._views.add(binned(return_angles(sources[0].sweep.xyz))) and not aligned > _SECTOR_ALIGNED

    def _check_mount(self, sweep: PreparedSweep, is_guessed: bool) -> str:
        """One sweep may hide a wrong mount, so after a fault the checks grow rare again only by degrees."""
        if len(sweep.xyz) and sweep.stamp_ns >= self._mount_due_ns:
            if fault := mount_fault(sweep):
                self._mount_period_s = TEST_PERIOD_S
            elif not self._mount_fault:
                self._mount_period_s = min(2 * self._mount_period_s, _MOUNT_PERIOD_S)
            self._mount_fault = fault
            self._mount_due_ns = sweep.stamp_ns + round(1e9 * self._mount_period_s)
            self._may_hang = is_guessed and is_indoors(sweep.cloud.xyz) and find_furniture(sweep.cloud.xyz).may_hang()
        return self._mount_fault
