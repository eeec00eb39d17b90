"""The signals that end the node in order."""

import signal


def endings() -> list[signal.Signals]:
    """A closed terminal's is among them, unless it is ignored, as under nohup."""
    is_detached = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    return [signal.SIGINT, signal.SIGTERM] + ([] if is_detached else [signal.SIGHUP])
