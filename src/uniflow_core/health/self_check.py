"""Whether a step's result is plausible, judged without labels, and if not, the likely cause."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Array, Float64
from uniflow_core.common.diagnostics import Issue
from uniflow_core.common.types import Flow, State, SweepSource
from uniflow_core.ego_motion.source import EgoMotion
from uniflow_core.health.plausibility import Alignment, alignment, cloud_fault, mount_fault, odometry_fault
from uniflow_core.io.views import are_sectors, view_of
from uniflow_core.models.flow_model import Motion
from uniflow_core.preprocess.prepared import PreparedSweep, Window

_DOUBTED = 0.2  # What is left of the confidence while a fault lasts.
_SUSPECT_ALIGNED, _SUSPECT_MOVING, _SUSPECT_SUPPORT = 0.6, 0.08, 15.0
# The costly checks run only on suspicion, and their verdict stands for this long.
_ODOMETRY_PERIOD_S, _MOUNT_PERIOD_S, _BAD_MOUNT_PERIOD_S = 0.25, 30.0, 1.0
_ROUTINE_PERIOD_S = 0.5  # While all is well, and scan matching confirms it, the others run this often.
_SECTOR_ALIGNED = 0.4
_STRIDE = 13


class Quality(NamedTuple):
    """Shares of a step's points, from 0 to 1, and what is wrong."""

    ground: float
    moving: float
    unestimated: float
    aligned: float
    """Of the places off the ground: how many the previous sweep occupies too. NaN without one."""
    faults: Mapping[Issue, str]
    """Each with its cause and remedy."""


SHARES = ("ground", "moving", "unestimated", "aligned")
FAULTS = (
    Issue.OUT_OF_REACH,
    Issue.TOO_SMALL,
    Issue.PLANAR,
    Issue.WRONG_MOUNT,
    Issue.NO_STRUCTURE,
    Issue.WRONG_ODOMETRY,
)


class Step(NamedTuple):
    """What led to a flow."""

    sources: Sequence[SweepSource]
    ego: EgoMotion
    ego_source: str
    sweep: PreparedSweep
    """The one that was estimated. For a late model, those above describe the next."""
    window: Window
    motion: Motion


class _Verdict(NamedTuple):
    stamp_ns: int
    fault: str

    def stands(self, stamp_ns: int, period_s: float) -> bool:
        return 0 <= stamp_ns - self.stamp_ns < 1e9 * period_s


def doubted(flow: Flow) -> Flow:
    """Lower the confidence of a flow's points, and in place that of its objects."""
    if flow.objects is not None:
        flow.objects["confidence"] *= _DOUBTED
    return flow if flow.confidence is None else replace(flow, confidence=flow.confidence * np.float32(_DOUBTED))


class _AllClear(NamedTuple):
    """The last step on which every check ran, if they found nothing."""

    stamp_ns: int
    lidars: int
    aligned: float

    def covers(self, step: Step) -> bool:
        is_recent = 0 < step.sweep.stamp_ns - self.stamp_ns < 1e9 * _ROUTINE_PERIOD_S
        is_held = step.ego.support is not None and not step.ego.is_lost and not _is_weak(step.ego.support)
        return is_recent and is_held and bool(step.window) and len(step.sources) == self.lidars


class SelfCheck:
    """Follows one series of sweeps."""

    def __init__(self) -> None:
        self._odometry: _Verdict | None = None
        self._mount: _Verdict | None = None
        self._mount_period_s = _MOUNT_PERIOD_S
        self._view: Array | None = None
        self._all_clear: _AllClear | None = None

    def judge(self, step: Step, flow: Flow) -> tuple[Flow, Quality]:
        """Return the step's flow, less confident if something is wrong, and its quality."""
        sources, ego, ego_source, sweep, window, motion = step
        states = flow.states[:: _STRIDE if len(flow.states) > 1000 * _STRIDE else 1]
        shares = np.bincount(states, minlength=len(State)) / max(len(states), 1)
        ground, moving, unestimated = shares[[State.GROUND, State.MOVING, State.NOT_ESTIMATED]].tolist()
        if self._all_clear and self._all_clear.covers(step):
            return flow, Quality(ground, moving, unestimated, self._all_clear.aligned, {})
        found = alignment(window, sweep, motion) if window else Alignment(math.nan, 0.0)

        # One LiDAR or sector of several may well see nothing but a wall, or the road.
        own = [fault for source in sources if (fault := cloud_fault(source.sweep))]
        faults = {issue: line for issue, line in own if len(own) == len(sources) or issue is Issue.OUT_OF_REACH}
        if self._looks_elsewhere(sources, found):
            faults[Issue.SECTORS] = "each sweep holds another sector: give all of a turn's sweeps to one step"
        if not faults and (cause := self._check_mount(sweep)):
            faults[Issue.WRONG_MOUNT] = cause
        if not faults and ego.is_lost:
            faults[Issue.NO_STRUCTURE] = (
                "the clouds hold too little for ICP to fix the sensor's motion, so speeds may be off: publish odometry"
            )
        if not faults and window and (cause := self._check_odometry(window, found, ego, ego_source)):
            faults[Issue.WRONG_ODOMETRY] = cause
        is_clear = not faults and found.aligned > _SECTOR_ALIGNED
        self._all_clear = _AllClear(sweep.stamp_ns, len(sources), found.aligned) if is_clear else None
        return doubted(flow) if faults else flow, Quality(ground, moving, unestimated, found.aligned, faults)

    def _looks_elsewhere(self, sources: Sequence[SweepSource], found: Alignment) -> bool:
        """A stream joins sectors itself, so this is for callers of `FlowEstimator`."""
        previous, self._view = self._view, None
        if len(sources) == 1 and not found.aligned > _SECTOR_ALIGNED:
            self._view = view_of(np.asarray(sources[0].sweep.xyz)[:, :2])
        return are_sectors(self._view, previous)

    def _check_mount(self, sweep: PreparedSweep) -> str:
        """One sweep may hide a wrong mount, so after a fault the checks grow rare again only by degrees."""
        if len(sweep.xyz) and not (self._mount and self._mount.stands(sweep.stamp_ns, self._mount_period_s)):
            was_sound = not (self._mount and self._mount.fault)
            self._mount = _Verdict(sweep.stamp_ns, mount_fault(sweep))
            if self._mount.fault:
                self._mount_period_s = _BAD_MOUNT_PERIOD_S
            elif was_sound:
                self._mount_period_s = min(2 * self._mount_period_s, _MOUNT_PERIOD_S)
        return self._mount.fault if self._mount else ""

    def _check_odometry(self, window: Window, found: Alignment, ego: EgoMotion, ego_source: str) -> str:
        stamp_ns = window[0].stamp_ns
        is_suspect = found.aligned < _SUSPECT_ALIGNED or found.moving > _SUSPECT_MOVING
        if ego.support is not None:  # Scan matching has been tried, and tells more than those, which traffic sets off.
            is_suspect = _is_weak(ego.support)
        if not is_suspect:
            self._odometry = None
        elif not (self._odometry and self._odometry.stands(stamp_ns, _ODOMETRY_PERIOD_S)):
            self._odometry = _Verdict(stamp_ns, odometry_fault(window, ego_source))
        return self._odometry.fault if self._odometry else ""


def _is_weak(support: Float64) -> bool:
    return bool(np.linalg.eigvalsh(support)[0] < _SUSPECT_SUPPORT)
