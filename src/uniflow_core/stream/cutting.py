"""Turns from sectors that shift, as when a simulator's tick does not divide its LiDAR's period.

Each turn must hold every direction once, so the cloud that lies across a fixed seam is cut between two turns.
"""

from collections import deque
from collections.abc import Iterator, Sequence

import numpy as np

from uniflow_core.common.arrays import Array, Bool, Float64
from uniflow_core.preprocess.views import Arc, angles_of, sampled_angles, spin_of
from uniflow_core.stream.records import PosedCloud

_SLIVER = 3 / 360  # Of a turn. No cloud is cut for less than this.
_BLIND = 30 / 360  # A wider gap in a turn is outside the sensor's view, and no mere stretch without returns.
_AVERAGED_TURNS = 30  # Over so many, a tick's jitter changes the period little.

Step = list[PosedCloud]


class _Seam:
    """Where one sensor's turns end: where it is blind, or else where its first cloud started."""

    def __init__(self, spin: int, first: Array, sectors: Sequence[Array]) -> None:
        self._spin = spin
        seen = np.sort(spin * np.concatenate([first, *sectors]) % 1)
        gaps = np.diff(seen, prepend=seen[-1] - 1)
        self._blind = float(gaps.max()) if _BLIND <= gaps.max() < 1 - _BLIND else 0.0
        self._zero = seen[gaps.argmax()] - self._blind / 2 if self._blind else Arc.of(spin * first % 1).start

    def arc(self, sample: Array) -> Arc:
        """Return the part of the turn that a cloud holds."""
        return Arc.of(self._progress(sample))

    def before(self, sample: Array, angles: Array, share: float) -> Bool:
        """Return which of a cloud's angles lie in the first share of its arc."""
        arc = self.arc(sample)
        margin = (1 - arc.length) / 2
        return np.asarray((self._progress(angles) - arc.start + margin) % 1 < margin + share * arc.length)

    def _progress(self, angles: Array) -> Float64:
        """A simulator spends no time where it is blind."""
        turned = (self._spin * angles - self._zero) % 1
        return np.asarray(np.clip((turned - self._blind / 2) / (1 - self._blind), 0, 1 - 1e-9))


class _Clock:
    """Gives each turn a time. These lie whole periods apart, which the clouds' stamps do not."""

    def __init__(self, now_ns: int, period_ns: float) -> None:
        self.now_ns = now_ns
        self._period_ns = max(period_ns, 1)
        self._ends: deque[tuple[int, int]] = deque(maxlen=_AVERAGED_TURNS)
        """The number and the measured time of the last turns' ends."""

    def advance(self, stamp_ns: int, past_seam: float) -> None:
        """Take the first cloud to reach the seam, and how far past that it ends. Ticks are stamped at their end."""
        end_ns = stamp_ns - round(past_seam * self._period_ns)
        last, last_ns = self._ends[-1] if self._ends else (0, end_ns)
        turns = max(round((end_ns - last_ns) / self._period_ns), 1)
        self._ends.append((last + turns, end_ns))
        if len(self._ends) > 1:
            first, first_ns = self._ends[0]
            self._period_ns = max((end_ns - first_ns) / (last + turns - first), 1)
        self.now_ns += round(turns * self._period_ns)


class TurnCutter:
    """Cuts the steps in which the primary LiDAR passes its seam. Other LiDARs' clouds are cut at the same moment."""

    def __init__(self, seams: dict[int, _Seam], earlier: Sequence[Step]) -> None:
        self._seams = seams
        self._seam = seams[earlier[-1][0].received.sensor]
        clouds = [step[0].received.cloud for step in earlier]
        arcs = [self._seam.arc(angles) for angles in map(sampled_angles, clouds) if angles is not None]
        tick_ns = (clouds[-1].stamp_ns - clouds[0].stamp_ns) / (len(clouds) - 1)
        length = max(float(np.mean([arc.length for arc in arcs[1:]])), _SLIVER)
        self._clock = _Clock(clouds[-1].stamp_ns, tick_ns / length)
        self._reached = arcs[-2].end % 1

    @classmethod
    def find(cls, first: Step, recent: Sequence[Step]) -> "TurnCutter | None":
        """Take steps that have gone round once, up to the first to be `put`. Sectors in no order give no cutter."""
        seams = {}
        for posed in first:
            sensor = posed.received.sensor
            start = sampled_angles(posed.received.cloud)
            clouds = (each.received.cloud for step in recent for each in step if each.received.sensor == sensor)
            sectors = [angles for angles in map(sampled_angles, clouds) if angles is not None]
            if start is not None and (spin := spin_of(sectors)):
                seams[sensor] = _Seam(spin, start, sectors)
        return cls(seams, recent) if recent[-1][0].received.sensor in seams else None

    def put(self, step: Step, angles: Array | None, turn: Step) -> Iterator[Step]:
        """Add a step to the open turn. If that ends, yield it and leave the start of the next in its place."""
        share = None if angles is None else self._share_before_seam(self._seam.arc(angles))
        if share is None:
            turn += step
            return
        ending, starting = self._cut(step, share if turn else round(share))
        complete = self.timed(turn + ending)
        turn[:] = starting
        self._clock.advance(step[0].received.cloud.stamp_ns, self._reached)
        if complete:
            yield complete

    def timed(self, turn: Step) -> Step:
        """Give the open turn its time."""
        return [posed._replace(lateness_ns=0, turn_ns=self._clock.now_ns) for posed in turn]

    def _share_before_seam(self, arc: Arc) -> float | None:
        """Return how much of the next cloud completes the turn, or None if the turn goes on after it."""
        reached = self._reached
        self._reached = arc.end % 1
        if arc.end > 1 + _SLIVER:
            if reached < self._reached:  # It only frays back over the seam.
                return None
            return (1 - arc.start) / arc.length if arc.start < 1 - _SLIVER else 0.0
        if arc.end > 1 - _SLIVER:
            self._reached = 0.0
            return 1.0
        return 0.0 if arc.start + arc.length / 2 < reached else None

    def _cut(self, step: Step, share: float) -> tuple[Step, Step]:
        if share in (0, 1):
            return (step, []) if share else ([], step)
        ending, starting = [], []
        for posed in step:
            cloud = posed.received.cloud
            seam = self._seams.get(posed.received.sensor)
            if seam is None or (sample := sampled_angles(cloud)) is None:
                starting.append(posed)
                continue
            rows = seam.before(sample, angles_of(cloud.columns("x", "y")), share)
            ending.append(posed._replace(rows=rows, goes_on=True))
            starting.append(posed._replace(rows=~rows))
        return ending, starting
