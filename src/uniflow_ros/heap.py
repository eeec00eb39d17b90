"""When the C library gives freed memory back to the system: now and then, and not after every cloud."""

import ctypes

TRIM_PERIOD_S = 10.0
_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3
_GLIBC = ctypes.CDLL(None)


def keep_freed_memory() -> None:
    """Left alone, glibc unmaps each cloud's buffers only to fault them in again, which takes a tenth of the time."""
    _GLIBC.mallopt(_M_MMAP_THRESHOLD, 32 << 20)  # The most that it takes.
    _GLIBC.mallopt(_M_TRIM_THRESHOLD, 256 << 20)
    _GLIBC.mallopt(_M_TOP_PAD, 64 << 20)  # Or a thread's heaps would be unmapped whenever they are empty.


def release_freed_memory() -> None:
    """Give back what a backlog took, also from the middle of the heap."""
    _GLIBC.malloc_trim(0)
