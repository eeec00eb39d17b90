"""The signals that end the node in order."""

import signal
from collections.abc import Callable


def on_ending(action: Callable[[], None]) -> None:
    """Answer each of them with an action. A closed terminal's is among them, unless it is ignored, as under nohup."""
    is_detached = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    for number in [signal.SIGINT, signal.SIGTERM] + ([] if is_detached else [signal.SIGHUP]):
        signal.signal(number, lambda *_: action())
