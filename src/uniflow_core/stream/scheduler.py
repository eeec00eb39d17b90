"""When each step is estimated. Most models answer at once, but the paper's networks need the next sweep first."""

from collections.abc import Sequence
from typing import NamedTuple

from uniflow_core.common.arrays import Bool
from uniflow_core.common.types import SweepSource
from uniflow_core.pipeline.pipeline import Pipeline, Result, Step


class Due(NamedTuple):
    """What a new step brings."""

    result: Result | None
    """Its own. From a late model it is the previous step's, and None at first."""
    restart_cause: str
    """What kept it from being compared with earlier ones, if the input is to blame; else empty."""


class Scheduler:
    """Drives a pipeline, and holds the step whose result a late model still owes."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._held: Step | None = None

    @property
    def is_late(self) -> bool:
        """Whether the present model answers a step late."""
        return self._pipeline.model.spec.is_late

    def step(self, sources: Sequence[SweepSource], unmatched: Bool | None = None) -> Due:
        """Take the newest sweep of each LiDAR. `unmatched` marks points of the step that is then due."""
        newest = due = self._pipeline.add(sources)
        held = self._held
        self._held = newest if self.is_late else None
        if self.is_late:
            if held is None:
                return Due(None, newest.restart_cause)
            due, revised = held, newest.prepared.revised
            if revised and revised.stamp_ns == held.prepared.sweep.stamp_ns:
                due = held._replace(prepared=held.prepared._replace(sweep=revised))
        return Due(self._pipeline.estimate(due, newest, unmatched), newest.restart_cause)

    def skip(self, sources: Sequence[SweepSource]) -> str:
        """Take a step into the history without running the model, and return its `restart_cause`."""
        step = self._pipeline.add(sources)
        self._held = step if self.is_late else None
        return step.restart_cause

    def reset(self, keeps_origin: bool = False) -> Result | None:
        """Forget the earlier steps. Return the one that was still held, with only its ground known."""
        held = self._held
        self._held = None
        self._pipeline.reset(keeps_origin)
        return self._pipeline.unestimated(held) if held else None
