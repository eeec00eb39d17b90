"""Ego motion from the sweeps' own poses, such as TF's. They stand until the clouds clearly contradict them."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Float64
from uniflow_core.ego_motion.contradiction import contradiction, jump
from uniflow_core.ego_motion.known_movers import KnownMovers
from uniflow_core.ego_motion.planar import KeyScans
from uniflow_core.ego_motion.scan_matching import LEVER_M, Fit, ScanMatcher, distance_m, index_of, probes_of
from uniflow_core.ego_motion.source import (
    MIN_INTERVAL_S,
    SEARCH_PERIOD_S,
    WEAK_SUPPORT,
    EgoMotion,
    Prediction,
    extremes,
    is_reference,
)
from uniflow_core.ops.pillars import Pillars
from uniflow_core.ops.se3 import invert, pose_of, twist_of
from uniflow_core.preprocess.deskew import ScanMotion
from uniflow_core.preprocess.prepared import PreparedSweep

_TOP_SPEED_M_S, _TOP_TURN_RAD_S = 70.0, 8.0  # No robot is faster.
_SUDDEN_M = 0.25  # At the lever's end. Odometry that leaves a steady path by more may have jumped.
_EVERYDAY_SHARE = 0.15  # Of a step. Jittery stamps make such errors, which are corrected without a word.
_AGREES_M = 0.01  # Scan matching is no more exact than this, so a smaller correction says nothing.
_STANDING_M_S = 0.02  # At the lever's end. A standing robot's odometry drifts by less.
_PROBES = 600  # The poses are nearly right as a rule, so half as many do as for ICP.


class _Reference(NamedTuple):
    """The sweep that the next one's motion is measured from, and all that is remembered with it."""

    sweep: PreparedSweep
    """With its corrected pose."""
    measured: Float64
    """`odom_from_lidar` as the odometry gave it."""
    pillars: Pillars | None = None
    """Its `index_of`, if that was needed."""
    motion: ScanMotion | None = None
    """Over the step that led here."""
    searched_ns: int | None = None
    """The stamp of the last sweep on which other motions were searched for."""
    contradiction: str = ""
    support: Float64 | None = None
    is_amended: bool = False

    @property
    def odom_from_lidar(self) -> Float64:
        """The corrected pose."""
        return self.sweep.odom_from_level @ self.sweep.level_from_lidar


class _Step(NamedTuple):
    """What the odometry says of the motion since the reference, and how far that is from a steady one."""

    twist: Float64
    apart_m: float
    apart_rad: float

    @property
    def is_impossible(self) -> bool:
        return math.hypot(*self.twist[:3]) > _TOP_SPEED_M_S or math.hypot(*self.twist[3:]) > _TOP_TURN_RAD_S

    @property
    def is_sudden(self) -> bool:
        return self.apart_m + LEVER_M * self.apart_rad >= _SUDDEN_M


class OdometrySource:
    """Each step is as the odometry says, or as scan matching finds. See `EgoMotionSource`.

    Unless it `refines`, a contradiction is only reported. Then, and while the robot stands, the poses are tested
    only from time to time.
    """

    name = "tf"
    is_moving = True
    uses_mean_time = False

    def __init__(self, refines: bool) -> None:
        self._refines = refines
        self._reference: _Reference | None = None
        self._previous: _Reference | None = None
        self._keys = KeyScans()
        self._measured = np.eye(4)
        self._step: _Step | None = None
        """What `predict` found, for `correct`."""

    def predict(self, measured: Float64 | None, interval_s: float | None) -> Prediction:
        """A motion that may be a jump is not trusted for deskewing."""
        assert measured is not None
        self._measured = measured
        self._step = None
        last = self._reference
        if last is None or interval_s is None:
            return Prediction(measured, None)
        told = invert(last.measured) @ measured
        pose = last.odom_from_lidar @ told
        least_s = max(interval_s, MIN_INTERVAL_S)
        step = self._step = _step_of(twist_of(told) / least_s, least_s, last.motion)
        if interval_s < MIN_INTERVAL_S or step.is_impossible or step.is_sudden:
            return Prediction(pose, last.motion)
        return Prediction(pose, ScanMotion(step.twist, last.motion.slip if last.motion else np.zeros(6)))

    def correct(self, sweep: PreparedSweep, interval_s: float | None, movers: KnownMovers) -> EgoMotion:
        step, last = self._step, self._reference
        if step is None or last is None or interval_s is None:
            if is_reference(sweep, interval_s):
                self._remember(_Reference(sweep, self._measured))
            return EgoMotion(sweep.odom_from_level, last.motion if last else None)
        if step.is_impossible:
            return self._restart(sweep, step) if interval_s >= MIN_INTERVAL_S else _jumped(sweep, step)
        if not is_reference(sweep, interval_s):
            return EgoMotion(sweep.odom_from_level, last.motion)

        now = last._replace(
            sweep=sweep, measured=self._measured, pillars=None, motion=ScanMotion(step.twist, np.zeros(6))
        )
        is_rested = last.searched_ns is None or sweep.stamp_ns - last.searched_ns >= 1e9 * SEARCH_PERIOD_S
        # A robot that stands has no errors to correct, unless it is pushed or carried, which starts slowly.
        stands = last.motion is not None and not (last.contradiction or _moves(step.twist) or _moves(last.motion.twist))
        if (stands or not self._refines) and not (is_rested or step.is_sudden):
            self._remember(now)
            return EgoMotion(sweep.odom_from_level, now.motion, last.support, contradiction=last.contradiction)

        if sweep.is_planar:
            steady = _steady_slides(sweep, step, last, interval_s)
            fit = self._keys.refine(sweep, last.sweep, movers, steady, bool(last.contradiction))
            has_searched = False
        else:
            probes = probes_of(sweep, _PROBES)
            now = now._replace(pillars=probes.pillars)
            matcher = ScanMatcher([sweep, last.sweep], probes, [last.pillars or index_of(last.sweep)], movers)
            may_search = is_rested or step.is_sudden or bool(last.contradiction)
            fit, has_searched = _match(matcher, now, last, step, interval_s, may_search)
        now = now._replace(support=fit.support)
        if has_searched or stands or not self._refines:
            now = now._replace(searched_ns=sweep.stamp_ns)
        return self._follow(now, last, step, interval_s, fit)

    def amend(self, sweep: PreparedSweep) -> None:
        assert self._reference is not None
        self._reference = self._reference._replace(sweep=sweep, pillars=None, is_amended=True)

    def rewind(self, previous: PreparedSweep) -> None:
        self._reference = self._previous
        self.amend(previous)

    def _follow(self, now: _Reference, last: _Reference, step: _Step, interval_s: float, fit: Fit) -> EgoMotion:
        """Take the slide that the clouds call for, and tell a jump, which is over, from an error that may go on."""
        told = invert(last.sweep.odom_from_level) @ now.sweep.odom_from_level
        cause = contradiction(told, told @ fit.slide, interval_s, not self.is_moving, self._refines)
        now = now._replace(contradiction=cause)
        corrected = now._replace(sweep=replace(now.sweep, odom_from_level=now.sweep.odom_from_level @ fit.slide))
        has_jumped = False
        if cause:
            twist = twist_of(invert(last.odom_from_lidar) @ corrected.odom_from_lidar) / interval_s
            if last.contradiction or not step.is_sudden or _step_of(twist, interval_s, last.motion).is_sudden:
                corrected = corrected._replace(motion=ScanMotion(step.twist, twist - step.twist))
                if self._refines and distance_m(fit.slide, np.eye(4)) < _EVERYDAY_SHARE * distance_m(told, np.eye(4)):
                    cause = ""
            elif self._refines:
                corrected = corrected._replace(motion=ScanMotion(twist, np.zeros(6)))
                cause = str(jump(step.apart_m, step.apart_rad))
                has_jumped = True
            else:
                return self._restart(now.sweep, step)
        self._remember(corrected if self._refines else now)
        # The first pair is matched before its first sweep is deskewed, and what that shows must not deskew it.
        motion = corrected.motion if self._refines and (last.motion or last.is_amended) else now.motion
        pose = (corrected if self._refines else now).sweep.odom_from_level
        return EgoMotion(
            pose, motion, fit.support, contradiction=cause, is_corrected=self._refines, has_jumped=has_jumped
        )

    def _restart(self, sweep: PreparedSweep, step: _Step) -> EgoMotion:
        self._reference = _Reference(sweep, self._measured) if len(sweep.xyz) else None
        return _jumped(sweep, step)

    def _remember(self, reference: _Reference) -> None:
        self._previous = self._reference
        self._reference = reference


def _moves(twist: Float64) -> bool:
    return bool(math.hypot(*twist[:3]) + LEVER_M * math.hypot(*twist[3:]) > _STANDING_M_S)


def _jumped(sweep: PreparedSweep, step: _Step) -> EgoMotion:
    return EgoMotion(sweep.odom_from_level, None, jump=jump(step.apart_m, step.apart_rad), has_jumped=True)


def _step_of(twist: Float64, interval_s: float, last: ScanMotion | None) -> _Step:
    """A step is steady if it goes on as the odometry did, or as the robot really did."""
    step = _Step(twist, 0.0, 0.0)
    if last is None and not step.is_impossible:
        return step
    steady = (last.twist, last.twist + last.slip) if last else (np.zeros(6),)
    changes = [(twist - each) * interval_s for each in steady]
    sizes = [(math.hypot(*change[:3]), math.hypot(*change[3:])) for change in changes]
    return _Step(twist, *min(sizes, key=lambda size: size[0] + LEVER_M * size[1]))


def _match(
    matcher: ScanMatcher, now: _Reference, last: _Reference, step: _Step, interval_s: float, may_search: bool
) -> tuple[Fit, bool]:
    """Return the slide that the clouds call for, which is none while in doubt, and whether it took a search."""
    best = matcher.best(matcher.fit(np.eye(4), is_near=True), _steady_slides(now.sweep, step, last, interval_s))
    searches = last.motion is None or (may_search and extremes(best.support)[0] < WEAK_SUPPORT)
    if searches:
        best = matcher.best(best, matcher.search(3))
    if distance_m(best.slide, np.eye(4)) < _AGREES_M:
        return best._replace(slide=np.eye(4)), searches
    given = matcher.judge(np.eye(4))
    if last.contradiction:  # Odometry that has just been wrong has no benefit of the doubt.
        return matcher.better(given, best), searches
    return best if matcher.refutes(best, given) else given, searches


def _steady_slides(sweep: PreparedSweep, step: _Step, last: _Reference, interval_s: float) -> list[Float64]:
    """Where the odometry is in doubt, return the slides if the robot has kept its speed, or the odometry its error."""
    if last.motion is None or not (step.is_sudden or last.contradiction):
        return []
    twists = last.motion.twist + last.motion.slip, step.twist + last.motion.slip
    poses = (last.odom_from_lidar @ pose_of(twist * interval_s) for twist in twists)
    return [invert(sweep.odom_from_level) @ pose @ invert(sweep.level_from_lidar) for pose in poses]
