"""The events of one segment after another, from a single reading of a recording."""

from collections import deque
from collections.abc import Iterator

from uniflow_core.common.errors import UniflowError
from uniflow_core.stream.records import ReceivedCloud
from uniflow_train.labelling.survey import Segment, is_primary
from uniflow_train.recordings.messages import STATIC_TF_TOPIC
from uniflow_train.recordings.recording import BadCloud, Event, Transforms

_KEPT_NS = 10**10  # Of transforms; and of the other LiDARs' clouds, after the primary has fallen silent.


class Playback:
    """Each cloud has the number of the last primary one."""

    def __init__(self, events: Iterator[Event]) -> None:
        self._events = events
        self._count = 0
        self._primary_ns = 0
        self._clouds = deque[tuple[int, ReceivedCloud | BadCloud]]()
        """Those that were read, and that the next segment needs too."""
        self._moving = deque[Transforms]()
        self._static = dict[tuple[str, ...], Transforms]()
        self._numbers: dict[tuple[int, int, int], int] = {}

    def number_of(self, received: ReceivedCloud) -> int:
        """Return the number of one of the present segment's clouds."""
        return self._numbers[received.key]

    def play(self, segment: Segment, following: Segment | None) -> Iterator[Event]:
        """Yield the transforms that hold at the start of a segment's context, and then that."""
        kept_from = following.context.start if following else segment.context.stop + 1
        context = segment.context
        earlier = [(number, event) for number, event in self._clouds if number in context]
        self._clouds = deque(each for each in self._clouds if each[0] >= kept_from)
        self._numbers = {event.key: number for number, event in earlier if isinstance(event, ReceivedCloud)}
        if has_started := bool(earlier):
            yield from self._with_transforms([event for _, event in earlier])
        while self._count <= context.stop and (event := next(self._events, None)) is not None:
            self._count += is_primary(event)
            if (number := max(self._count - 1, 0)) in context:
                if isinstance(event, ReceivedCloud):
                    self._numbers[event.key] = number
                yield from [event] if has_started else self._with_transforms([event])
                has_started = True
            self._keep(event, number if number >= kept_from else None)
        if self._count < context.stop:
            raise UniflowError(
                "the recording ends earlier than when it was first read: check its disk, and run this again"
            )

    def _with_transforms(self, events: list[Event]) -> list[Event]:
        return sorted([*self._static.values(), *self._moving, *events], key=lambda event: event.time_ns)

    def _keep(self, event: Event, number: int | None) -> None:
        self._primary_ns = event.time_ns if is_primary(event) else self._primary_ns
        if not isinstance(event, Transforms):
            if number is not None and event.time_ns - self._primary_ns < _KEPT_NS:
                self._clouds.append((number, event))
        elif event.topic == STATIC_TF_TOPIC:
            self._static[tuple(each.child_frame_id for each in event.message.transforms)] = event
        else:
            self._moving.append(event)
            while event.time_ns - self._moving[0].time_ns > _KEPT_NS:
                self._moving.popleft()
