"""Two stages at once."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numba

First = TypeVar("First")
Second = TypeVar("Second")

_POOL = ThreadPoolExecutor(thread_name_prefix="uniflow")


def side_by_side(first: Callable[[], First], second: Callable[[], Second]) -> tuple[First, Second]:
    """Return both results. Neither function may write what the other reads, and the second calls nothing `threaded`.

    It pays where each spends 0.3 ms or more in kernels, which release the GIL.
    """
    if numba.get_num_threads() == 1:
        return first(), second()
    other = _POOL.submit(second)
    return first(), other.result()
