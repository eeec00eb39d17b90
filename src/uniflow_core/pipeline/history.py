"""The earlier sweeps that a model may compare the newest with."""

from collections import deque
from typing import NamedTuple

from uniflow_core.pipeline.frontend import Prepared
from uniflow_core.preprocess.prepared import InputSpec, PreparedSweep, Window


class Comparison(NamedTuple):
    """What a new sweep makes due."""

    target: PreparedSweep | None
    """The sweep to annotate: the newest, or for a late model the one before, if any."""
    window: Window
    """Empty if there is nothing to compare the target with."""
    restart_cause: str


class History:
    """Keeps as many sweeps as a model's `InputSpec` asks for."""

    def __init__(self, spec: InputSpec) -> None:
        self._spec = spec
        self._sweeps: deque[PreparedSweep] = deque(maxlen=spec.history + 1)
        """Oldest first, and none empty."""
        self._held: PreparedSweep | None = None
        self._stamps_ns: deque[int] = deque(maxlen=3)

    def add(self, prepared: Prepared) -> Comparison:
        """Take the newest sweep."""
        sweep = prepared.sweep
        if prepared.restart_cause:
            self._sweeps.clear()
        if prepared.revised:
            self._revise(prepared.revised)
        earlier, restart_cause = self._earlier_than(sweep), prepared.restart_cause
        if len(sweep.xyz):
            self._stamps_ns.append(sweep.stamp_ns)
            if self._stamps_ns.count(sweep.stamp_ns) == self._stamps_ns.maxlen:  # Once may be a repeated message.
                earlier = []
            if self._sweeps and not earlier and self._stamps_ns.count(sweep.stamp_ns) > 1:
                restart_cause = f"the stamp stays at {sweep.stamp_ns / 1e9:.3f} s: have the driver stamp each sweep"
            if len(earlier) == len(self._sweeps):
                self._sweeps.append(sweep)
            elif self._spec.is_late:  # It is now the held sweep, so the next one must find it.
                self._sweeps[-1] = sweep
        window = [sweep, *earlier[: self._spec.history]] if earlier and len(sweep.xyz) else []
        if not self._spec.is_late:
            return Comparison(sweep, window, restart_cause)
        held, self._held = self._held, sweep
        return Comparison(held, window if window and window[1] is held else [], restart_cause)

    def clear(self) -> PreparedSweep | None:
        """Forget every sweep, and return the one that a late model had yet to estimate."""
        held, self._held = self._held, None
        self._sweeps.clear()
        self._stamps_ns.clear()
        return held

    def _earlier_than(self, sweep: PreparedSweep) -> list[PreparedSweep]:
        return [old for old in reversed(self._sweeps) if sweep.stamp_ns - old.stamp_ns >= self._spec.min_interval_ns]

    def _revise(self, revised: PreparedSweep) -> None:
        if self._sweeps and self._sweeps[-1].stamp_ns == revised.stamp_ns:
            old = self._sweeps.pop()
            self._held = revised if self._held is old else self._held
            self._sweeps.clear()
            if len(revised.xyz):
                self._sweeps.append(revised)
