"""The earlier sweeps that a model may compare the newest with."""

from collections import deque

from uniflow_core.common.diagnostics import Restart, RestartCause
from uniflow_core.pipeline.frontend import Prepared
from uniflow_core.preprocess.prepared import InputSpec, PreparedSweep, Window


class History:
    """Keeps as many sweeps as a model's `InputSpec` asks for."""

    def __init__(self, spec: InputSpec) -> None:
        self._spec = spec
        self._sweeps: deque[PreparedSweep] = deque(maxlen=spec.history + 1)
        """Newest first, and none empty."""
        self._stamps_ns: deque[int] = deque(maxlen=3)

    def __len__(self) -> int:
        return len(self._sweeps)

    def add(self, prepared: Prepared) -> tuple[Window, RestartCause | None]:
        """Return the newest sweep's window, which may be empty, and why it is if the input is to blame."""
        sweep = prepared.sweep
        if prepared.restart_cause:
            self._sweeps.clear()
        if prepared.revised and self._sweeps and self._sweeps[0].stamp_ns == prepared.revised.stamp_ns:
            self._sweeps.clear()
            if len(prepared.revised.xyz):
                self._sweeps.append(prepared.revised)
        if not len(sweep.xyz):
            return [], prepared.restart_cause
        self._stamps_ns.append(sweep.stamp_ns)
        repeats = self._stamps_ns.count(sweep.stamp_ns)
        earlier = [old for old in self._sweeps if sweep.stamp_ns - old.stamp_ns >= self._spec.min_interval_ns]
        if repeats > 1 and self._sweeps and (not earlier or repeats == self._stamps_ns.maxlen):
            self._sweeps[0] = sweep
            return [], RestartCause(Restart.STAMP_STAYS, (sweep.stamp_ns / 1e9,))
        if len(earlier) == len(self._sweeps):
            self._sweeps.appendleft(sweep)
        elif self._sweeps[0].stamp_ns == sweep.stamp_ns:  # Once may be a repeated message.
            self._sweeps[0] = sweep
        return [sweep, *earlier[: self._spec.history]] if earlier else [], prepared.restart_cause

    def clear(self) -> None:
        """Forget every sweep."""
        self._sweeps.clear()
        self._stamps_ns.clear()
