"""The time between two looks at a place, for turns whose sectors shift.

A real sensor looks each way once a period, whatever its clouds' stamps. A simulator that stops the world for each cloud
does so after a whole number of ticks, which varies. No cloud says which it is, so the movers decide.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy  # It loads `spatial` on first use, which spares every other stream 0.3 s and 20 MB.

from uniflow_core.common.arrays import Array, Float32, Float64
from uniflow_core.models.flow_model import Forecast, Motion
from uniflow_core.ops.se3 import invert, transform
from uniflow_core.pipeline.motion_stage import RunModel
from uniflow_core.preprocess.prepared import PreparedSweep, Window
from uniflow_core.stream.rate_monitor import MIN_PERIOD_NS
from uniflow_core.stream.records import CAPACITY

_SAME_M = 0.6  # A mover that is this near to where the last turn's was expected is the same one.
_CELL_M = 5.0  # A car's length. From a model that gives no objects, each such cell counts as one.
_NOISE_M_S = 0.25  # Of a mover's change of speed from one turn to the next.
_MOST_EVIDENCE = 20.0  # Log odds. They are bounded, so that a wrong choice can be undone.
_MOST_TICK_SHARE = 0.9  # Of a period. A mover whose looks are further off has crossed the seam.


class _Turn(NamedTuple):
    time_ns: int
    stamps_s: Float64
    """Each cloud's, counted from that time."""


class _TimedSweep:
    """When each of a prepared sweep's M points was seen, and how it was found to move."""

    def __init__(self, sweep: PreparedSweep, turn: _Turn) -> None:
        self.sweep = sweep
        self.time_ns = turn.time_ns
        self.stamps_s = np.zeros(len(sweep.xyz))
        is_used = sweep.rows >= 0
        of_points = np.repeat(turn.stamps_s, [part.size for part in sweep.cloud.parts])
        self.stamps_s[sweep.rows[is_used]] = of_points[is_used]
        self._tree = scipy.spatial.KDTree(sweep.xyz, balanced_tree=False, compact_nodes=False)
        self.movers = np.empty(0, np.int64)
        self.velocity = np.empty((0, 3), np.float32)
        self.raw_m_s = np.empty(0)
        self.ticks = np.empty(0)
        """The movers' speeds if their looks were a period apart, and the time between their clouds in periods."""

    def seconds_to(self, other: "_TimedSweep") -> float:
        return (other.time_ns - self.time_ns) / 1e9

    def movers_in(self, other: "_TimedSweep") -> Float32:
        """Return where the movers are at another turn's time, in its frame."""
        xyz = self.sweep.xyz[self.movers] + np.float32(self.seconds_to(other)) * self.velocity
        return transform(invert(other.sweep.odom_from_level) @ self.sweep.odom_from_level, xyz)

    def matches(self, other: "_TimedSweep") -> tuple[Array, Float64]:
        """Return each mover's row in another turn, and how much later in its own turn the cloud of that is."""
        rows = other._tree.query(self.movers_in(other))[1]
        later_s = other.stamps_s[rows] - self.stamps_s[self.movers]
        return rows, np.where(abs(later_s) < _MOST_TICK_SHARE * abs(self.seconds_to(other)), later_s, 0)


class Retimer:
    """Corrects a model for such turns, and leaves all other steps to it."""

    def __init__(self) -> None:
        self._turns: dict[int, _Turn] = {}
        self._timed: dict[PreparedSweep, _TimedSweep] = {}
        self._last: _TimedSweep | None = None
        self._evidence = 0.0
        """The log odds that clouds are snapshots."""

    def note(self, turn_ns: int | None, stamps_ns: Sequence[int]) -> None:
        """Take each step's turn time, if its sectors shift, and its sweeps' stamps, before it is prepared."""
        if turn_ns is None:
            self._turns = {}
            self._timed = {}
            self._last = None
            return
        turn = _Turn(turn_ns, (np.array(stamps_ns) - turn_ns) / 1e9)
        self._turns = dict([*self._turns.items(), (int(stamps_ns[0]), turn)][-CAPACITY:])

    def estimate(self, run: RunModel, index: int, window: Window, forecast: Forecast) -> Motion:
        """A `ModelHook`. It shows the model turns that lie whole periods apart, and then allows for the ticks."""
        turns = self._timed_sweeps_of(window)
        if len(turns) < 2:
            return run(window, forecast)
        own = turns[index]
        other = turns[1 - index]
        shifts_m = {each: self._shifts_m(each, own) for each in turns}
        even = [
            replace(each.sweep, xyz=each.sweep.xyz + shift_m, cloud=each.sweep.cloud._replace(stamp_ns=each.time_ns))
            for each, shift_m in shifts_m.items()
        ]
        motion = run(even, forecast)

        own.movers = np.flatnonzero(np.linalg.norm(motion.velocity, axis=1) > _NOISE_M_S)  # The rest stay as found.
        if not len(own.movers):
            own.velocity = own.velocity[:0]
            self._last = None
            return motion
        own.velocity = motion.velocity[own.movers]
        interval_s = own.seconds_to(other)
        rows, later_s = own.matches(other)
        turn = invert(own.sweep.odom_from_level) @ other.sweep.odom_from_level * [1, 1, 1, 0]
        found = np.column_stack([transform(turn, shifts_m[other][rows]), later_s]) / interval_s
        raw = own.velocity - found[:, :3]
        own.ticks = 1 + found[:, 3]
        own.raw_m_s = np.linalg.norm(raw, axis=1)
        self._weigh(own, _cells(own.sweep.xyz[own.movers]) if motion.objects is None else motion.objects[own.movers])

        velocity = motion.velocity.copy()
        own.velocity = (raw / (1 + self._snapshot_chance * (own.ticks[:, None] - 1))).astype(np.float32)
        velocity[own.movers] = own.velocity
        self._last = own
        return motion._replace(velocity=velocity)

    @property
    def _snapshot_chance(self) -> float:
        return float(1 / (1 + np.exp(-self._evidence)))

    def _timed_sweeps_of(self, window: Window) -> list[_TimedSweep]:
        """Return those of the newest sweeps that are such turns."""
        turns: list[_TimedSweep] = []
        for sweep in window:
            turn = self._turns.get(sweep.stamp_ns)
            if turn is None or (turns and turns[-1].time_ns - turn.time_ns < MIN_PERIOD_NS):
                break
            turns.append(self._timed.get(sweep) or _TimedSweep(sweep, turn))
        self._timed = {each.sweep: each for each in turns}
        return turns

    def _shifts_m(self, earlier: _TimedSweep, own: _TimedSweep) -> Float32:
        """Return what moves an earlier turn's movers to where they were whole periods before `own` saw them."""
        shifts_m = np.zeros_like(earlier.sweep.xyz)
        if earlier is not own and len(earlier.movers):
            shifts_m[earlier.movers] = earlier.velocity * (self._snapshot_chance * earlier.matches(own)[1][:, None])
        return shifts_m

    def _weigh(self, own: _TimedSweep, groups: Array) -> None:
        """Ask of each mover whether its speed has followed the ticks since the last turn."""
        last = self._last
        if last is None or last is own:
            return
        distances_m, rows = scipy.spatial.KDTree(last.movers_in(own)).query(own.sweep.xyz[own.movers])
        is_known = distances_m < _SAME_M
        # A model that reads three sweeps meets the change about half way, from where the movers were placed.
        followed = (self._snapshot_chance + np.array([0, 1])) / 2
        for group in np.unique(groups[is_known]):
            members = is_known & (groups == group)
            speed = np.median(own.raw_m_s[members])
            before = np.median(last.raw_m_s[rows[members]])
            expected = before * (own.ticks[members].mean() / last.ticks[rows[members]].mean()) ** followed
            steady, ticking = 2.5 * np.log1p(((speed - expected) / (2 * _NOISE_M_S)) ** 2)  # Student's t.
            self._evidence += float(steady - ticking)
        self._evidence = float(np.clip(self._evidence, -_MOST_EVIDENCE, _MOST_EVIDENCE))


def _cells(xyz: Float32) -> Array:
    return np.unique(xyz[:, :2] // _CELL_M, axis=0, return_inverse=True)[1].ravel()
