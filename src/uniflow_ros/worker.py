"""What becomes of each job: every one of its clouds is published or counted, whatever goes wrong."""

import time
import traceback
from collections.abc import Callable, Iterable
from itertools import chain

from uniflow_core.common.errors import brief, is_out_of_memory
from uniflow_core.stream.dropped import Drop
from uniflow_core.stream.flow_stream import Annotated, FlowStream
from uniflow_core.stream.records import PosedCloud
from uniflow_ros.inbox import Job


class Worker:
    """Only `reset` may be called from another thread."""

    def __init__(
        self,
        stream: FlowStream,
        publish: Callable[[list[Annotated], float], None],
        drop: Callable[[Drop, str], None],
        debug: Callable[[str], None] = lambda _: None,
    ) -> None:
        """`publish` takes a step, and when the cloud that set it off arrived."""
        self._stream = stream
        self._publish = publish
        self._drop = drop
        self._debug = debug
        self._reset_ns = self._taken_ns = 0
        self._owed = 0
        """How many clouds are neither published nor counted yet."""

    def reset(self) -> None:
        """Start afresh at the first step that comes from now on. Those still queued belong to the old history."""
        self._reset_ns = time.monotonic_ns()

    def run(self, job: Job) -> None:
        """Estimate a job's step, and publish what is then due."""
        stream = self._stream
        skipped = job.skipped
        reset_ns = self._reset_ns
        last_ns = self._taken_ns
        self._taken_ns = job.clouds[0].received.time_ns
        self._owed = _count(chain(stream.held, *skipped, job.clouds))
        try:
            if is_reset := last_ns < reset_ns <= self._taken_ns:
                skipped = [step for step in skipped if step[0].received.time_ns >= reset_ns]
            if is_reset or job.restarts:
                self._deliver(stream.finish())
            stream.catch_up(skipped, job.clouds)
            self._give_up(Drop.SKIPPED, job.skip_reason, [*stream.held, *job.clouds])
            self._deliver(stream.process(job.clouds))
        except Exception as error:  # The next cloud may fare better.
            self._debug(traceback.format_exc())
            stream.recover(error)
            self._give_up(Drop.FAILED, _explain(error), stream.held)

    def _deliver(self, steps: list[list[Annotated]]) -> None:
        for step in steps:
            self._publish(step, self._taken_ns / 1e9)
            self._owed -= len(step)

    def _give_up(self, cause: Drop, reason: str, still_due: Iterable[PosedCloud]) -> None:
        for _ in range(self._owed - _count(still_due)):
            self._owed -= 1
            self._drop(cause, reason)


def _count(clouds: Iterable[PosedCloud]) -> int:
    return sum(posed.is_due for posed in clouds)


def _explain(error: Exception) -> str:
    if is_out_of_memory(error):
        return f"memory ran out ({brief(error)}): free some, lower range_m, or choose another device"
    return f"processing it raised {error!r}"
