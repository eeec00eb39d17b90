"""Simulators and some drivers send a sector of the turn in each cloud. A turn's clouds are joined into one step."""

from collections import deque
from collections.abc import Iterator

import numpy as np

from uniflow_core.common.arrays import Array
from uniflow_core.common.diagnostics import Issue, Reporter
from uniflow_core.common.settings import Settings
from uniflow_core.preprocess import views
from uniflow_core.stream.cutting import TurnCutter
from uniflow_core.stream.dropped import Drop, DroppedCloud
from uniflow_core.stream.records import CAPACITY, PosedCloud

_AGAIN = 0.5  # A sector that repeats this share of its bins starts the next turn.
_COMPLETE = 0.96  # A turn that has this share of the last turns' bins is whole: a sector's edges fray.
_SHIFT_SHARE = 0.25  # A narrow sector has shifted if this share of its bins has.


class SectorAssembler:
    """Whole sweeps pass straight through. The primary LiDAR's clouds decide.

    Sectors that repeat, in any order, are joined as they are. Once they are seen to shift, a `TurnCutter` takes over.
    """

    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter
        self._last: list[PosedCloud] = []
        self._last_angles: Array | None = None
        self._first: list[PosedCloud] = []
        self._first_view: Array | None = None
        """That of the sector with which each turn starts, while clouds are sectors."""
        self._turn_views: deque[Array] = deque(maxlen=4)
        """What the last turns covered. One of them may have lost a sector."""
        self._known_views: list[Array] = []
        """Those of the first turn's sectors."""
        self._phase_ns = np.zeros(views.BINS, np.int64)
        """How long after a turn's start each direction is seen."""
        self._turn: list[PosedCloud] = []
        self._covered = np.zeros(views.BINS, np.bool_)
        self._recent: deque[list[PosedCloud]] = deque(maxlen=CAPACITY)
        """The last sectors, from which a cutter learns."""
        self._cutter: TurnCutter | None = None
        self._views = views.RecentViews()

    def __len__(self) -> int:
        return len(self._turn)

    def put(self, step: list[PosedCloud], settings: Settings) -> Iterator[list[PosedCloud] | DroppedCloud]:
        """Take a step, and yield those that are complete. A turn's first cloud is its primary."""
        angles = views.sampled_angles(step[0].received.cloud)
        follows = self._follows(step[0], settings)
        if follows and self._first_view is not None and self._is_repeat(step[0], angles):
            reason = "it is the same sector with the same stamp as the one before: have each published only once"
            yield from (DroppedCloud(posed.received, Drop.SKIPPED, reason) for posed in step)
            return
        view = views.binned(angles)
        is_wide = self._first_view is None and views.are_wide_sectors(angles, self._last_angles)
        self._views = self._views if follows else views.RecentViews()
        looks_apart = self._views.add(view)
        if not follows or (view is not None and not is_wide and self._views.is_whole(view, bool(self._cutter))):
            yield from self._close()
            if follows and self._first_view is not None:
                self._reporter.choose("sweeps", "each cloud is estimated by itself", "it holds the sensor's whole view")
            self._first_view = self._cutter = None
            self._recent.clear()
        elif self._first_view is None and (is_wide or (looks_apart and self._last_angles is not None)):
            self._start()
        self._last = step
        self._last_angles = angles
        if self._first_view is None:
            yield step
            return
        if self._cutter is None and view is not None:
            self._recent.append(step)
            if is_wide or self._has_shifted(view, self._first_view):
                self._start_cutting()
        if self._cutter:
            yield from self._cutter.put(step, angles, self._turn)
        else:
            yield from self._put_repeating(step, view, self._first_view)
        if len(self._turn) >= CAPACITY:
            yield from self._close()

    def overdue(self, now_ns: float, settings: Settings) -> Iterator[list[PosedCloud]]:
        """Yield the turn whose next sector has not come in time."""
        if self._turn and now_ns - self._turn[-1].received.time_ns >= 1e9 * settings.max_gap_s:
            yield from self._close()

    def _follows(self, posed: PosedCloud, settings: Settings) -> bool:
        if not self._last:
            return False
        last = self._last[0]
        interval_ns = posed.received.cloud.stamp_ns - last.received.cloud.stamp_ns
        return posed.origin == last.origin and 0 <= interval_ns <= 1e9 * settings.max_gap_s

    def _is_repeat(self, posed: PosedCloud, angles: Array | None) -> bool:
        """A bridge that polls a simulator faster than it ticks sends clouds twice. That would look like a new turn."""
        is_same_time = posed.received.cloud.stamp_ns == self._last[0].received.cloud.stamp_ns
        return is_same_time and angles is not None and np.array_equal(angles, self._last_angles)  # type: ignore[arg-type]

    def _start(self) -> None:
        """The last cloud turns out to have been a turn's first sector."""
        self._reporter.choose("sweeps", "a turn's clouds are estimated together", "each holds only a sector")
        self._first = self._last
        self._first_view = views.binned(self._last_angles)
        self._recent.append(self._last)
        self._turn_views.clear()
        self._known_views.clear()
        self._phase_ns[:] = 0
        self._add([posed._replace(is_published=True) for posed in self._last], self._first_view)

    def _has_shifted(self, view: Array, first_view: Array) -> bool:
        """Say whether the sensor has gone round to a new sector, which lies across an edge of the first."""
        has_gone_round = len(self._recent) > 2 or (view | first_view).mean() >= views.WHOLE
        least = np.clip(_SHIFT_SHARE * view.sum(), views.FRAYED / 2, views.FRAYED)
        is_new = all((view ^ known).sum() > least for known in self._known_views)  # Edges fray at speed.
        return bool(has_gone_round and is_new and min((view & first_view).sum(), (view & ~first_view).sum()) >= least)

    def _start_cutting(self) -> None:
        self._cutter = TurnCutter.find(self._first, self._recent)
        if self._cutter:
            self._reporter.choose("sectors", "cut where each turn ends", "they shift from turn to turn")
            self._recent.clear()
        else:
            self._reporter.warn(
                Issue.SECTORS,
                "each cloud holds a sector, and these shift without following each other round, so speeds may be off: "
                "look for lost clouds, or have the sensor send whole turns",
            )

    def _put_repeating(self, step: list[PosedCloud], view: Array | None, first: Array) -> Iterator[list[PosedCloud]]:
        if view is not None and self._starts_turn(view, first):
            yield from self._close()
        self._add(step, view)
        whole_view = np.any(self._turn_views, 0) if self._turn_views else np.ones(views.BINS, np.bool_)
        if views.shared(whole_view, self._covered) >= _COMPLETE:
            yield from self._close()

    def _starts_turn(self, view: Array, first_view: Array) -> bool:
        """The sector that holds the first one's middle does. Should that be lost, so does one that is seen again."""
        directions = np.exp(2j * np.pi * (np.flatnonzero(first_view) + 0.5) / views.BINS)
        middle = int(np.angle(directions.sum()) * views.BINS / (2 * np.pi) // 1)
        return bool(view[middle % views.BINS]) or views.shared(view, self._covered) > _AGAIN

    def _add(self, step: list[PosedCloud], view: Array | None) -> None:
        if view is not None and not self._turn:  # If the first sectors were lost, the turn still starts on time.
            step = [step[0]._replace(lateness_ns=int(np.median(self._phase_ns[view]))), *step[1:]]
        self._turn += step
        if view is not None:
            self._phase_ns[view & ~self._covered] = step[0].received.cloud.stamp_ns - self._turn[0].start_ns
            self._covered |= view
            if not self._turn_views:
                self._known_views.append(view)

    def _close(self) -> Iterator[list[PosedCloud]]:
        turn, covered = self._turn, self._covered
        self._turn = []
        self._covered = np.zeros(views.BINS, np.bool_)
        if not all(posed.is_published for posed in turn):
            self._turn_views.append(covered)
            yield self._cutter.timed(turn) if self._cutter else turn
