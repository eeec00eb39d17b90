"""When the C library gives freed memory back to the system: now and then, and not after every cloud."""

import ctypes
import time

_TRIM_PERIOD_S = 30.0  # The next cloud has to fault its buffers in.
# mallopt's parameters, from malloc.h.
_M_TRIM_THRESHOLD = -1
_M_TOP_PAD = -2
_M_MMAP_THRESHOLD = -3


class Heap:
    """Left alone, glibc unmaps each cloud's buffers only to fault them in again, yet keeps what a backlog took."""

    def __init__(self) -> None:
        self._glibc = ctypes.CDLL(None)
        self._trimmed_s = time.monotonic()
        self._glibc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)  # The most that it takes.
        self._keep(64 << 20)  # The size of a thread's heap.

    def trim_if_due(self) -> None:
        """Call it between two clouds, from the thread that allocates most."""
        if time.monotonic() - self._trimmed_s < _TRIM_PERIOD_S:
            return
        self._keep(0)
        bytearray(1 << 20)  # Only a large `free` shortens this thread's own heap.
        self._glibc.malloc_trim(0)
        self._keep(64 << 20)
        self._trimmed_s = time.monotonic()

    def _keep(self, size: int) -> None:
        self._glibc.mallopt(_M_TRIM_THRESHOLD, 4 * size)
        self._glibc.mallopt(_M_TOP_PAD, size)
