"""The topics that costmap layers read. A layer keeps its last message for ever, so none may be left to go stale."""

import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from rclpy.clock import Clock, ClockType
from rclpy.duration import Duration
from rclpy.node import Node
from rclpy.publisher import Publisher

from uniflow_core.common.settings import Settings
from uniflow_core.common.types import OBJECT
from uniflow_core.stream.outputs import Surroundings

_STALE_S = 1.0  # Five periods of the slowest scanner. A walker has by then left the place that was predicted.
_DELIVERY = Duration(seconds=1)  # How long a subscriber may hold up the node's exit.


class Feed(NamedTuple):
    """A publisher, and how its message is made."""

    publisher: Publisher
    encode: Callable[[Surroundings, Settings], Any]


class CostmapFeeds:
    """The worker publishes, and the executor's thread clears."""

    def __init__(self, node: Node, feeds: Sequence[Feed], settings: Settings) -> None:
        """Nav2's controller does not drive until its layer has a grid, so an empty one goes out at once."""
        self._feeds = feeds
        self._settings = settings
        self._lock = threading.Lock()
        self._shown: dict[Feed, tuple[float, Surroundings]] = {}
        """When each feed last published, and what, unless it has been cleared since."""
        for feed in feeds:
            feed.publisher.publish(feed.encode(Surroundings.empty(settings), settings))
        node.create_timer(_STALE_S / 4, self._clear_stale, clock=Clock(clock_type=ClockType.STEADY_TIME))

    @property
    def wanted(self) -> list[Feed]:
        """The feeds with a subscriber. A later one gets an empty grid first, so being latched is no reason."""
        return [feed for feed in self._feeds if feed.publisher.get_subscription_count()]

    def publish(self, surroundings: Surroundings, settings: Settings) -> None:
        """Publish a step on the feeds that are wanted."""
        with self._lock:
            self._settings = settings
            for feed in self.wanted:
                feed.publisher.publish(feed.encode(surroundings, settings))
                self._shown[feed] = time.monotonic(), surroundings

    def _clear_stale(self) -> None:
        """Empty the feeds whose input has stopped, or whose subscribers have left."""
        self._clear(time.monotonic() - max(_STALE_S, self._settings.max_gap_s))

    def close(self) -> None:
        """Empty every feed, and wait until that has arrived."""
        self._clear(float("inf"))
        for feed in self._feeds:
            feed.publisher.wait_for_all_acked(_DELIVERY)

    def _clear(self, before_s: float) -> None:
        """The last stamp is kept, as TF may have stopped with the input, and a reader may need it for that stamp."""
        with self._lock:
            for feed, (shown_s, (stamped, robot_m)) in list(self._shown.items()):
                if shown_s < before_s:
                    nobody = Surroundings(stamped._replace(objects=np.zeros(0, OBJECT)), robot_m)
                    feed.publisher.publish(feed.encode(nobody, self._settings))
                    del self._shown[feed]
