"""When each step is estimated. Most models answer at once, but the paper's networks need the next sweep first."""

from collections.abc import Sequence

from uniflow_core.common.arrays import Bool
from uniflow_core.common.diagnostics import RestartCause
from uniflow_core.common.types import SweepSource
from uniflow_core.pipeline.pipeline import Pipeline, Result, Step


class Scheduler:
    """Drives a pipeline, and holds the step whose result a late model still owes."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._held: Step | None = None
        self.restart_cause: RestartCause | None = None
        """What kept the newest step from being compared with earlier ones, if the input is to blame."""

    @property
    def held_sources(self) -> Sequence[SweepSource]:
        """Those of the step whose result is still owed. Only a late model leaves any."""
        return self._held.sources if self._held else ()

    def step(self, sources: Sequence[SweepSource], unmatched: Bool | None = None) -> Result | None:
        """Take the newest sweep of each LiDAR. A late model gives the previous step's result, and None at first.

        `unmatched` marks points of the step that is due.
        """
        held = self._held
        newest = self.add(sources)
        due = held if self._pipeline.model.spec.is_late else newest
        if due is None:
            return None
        if (revised := newest.prepared.revised) and due is held and revised.stamp_ns == due.prepared.sweep.stamp_ns:
            due = due._replace(prepared=due.prepared._replace(sweep=revised))
        return self._pipeline.estimate(due, newest, unmatched)

    def add(self, sources: Sequence[SweepSource]) -> Step:
        """Take a step into the history without running the model."""
        step = self._pipeline.add(sources)
        self._held = step if self._pipeline.model.spec.is_late else None
        self.restart_cause = step.restart_cause
        return step

    def reset(self, keeps_origin: bool = False) -> Result | None:
        """Forget the earlier steps. Return the one that was still held, with only its ground known."""
        held = self._held
        self._held = None
        self._pipeline.reset(keeps_origin)
        return self._pipeline.unestimated(held) if held else None
