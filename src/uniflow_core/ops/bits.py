"""Numbering the set bits of uint64 words. It stands in for a table of rows that would not fit the cache."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from uniflow_core.common.arrays import Array, Int32
from uniflow_core.common.jit import inline, serial, unsigned


@intrinsic  # type: ignore[untyped-decorator]
def _count(_: Any, word: Any) -> Any:
    return types.int64(types.uint64), lambda _, builder, __, arguments: builder.ctpop(arguments[0])


@serial
def count_before(words: Array) -> tuple[Int32, int]:
    """Return how many bits are set before each word, and in all of them."""
    before, count = np.empty(len(words), np.int32), 0
    for k in range(len(words)):
        before[k] = count
        count += _count(words[k])
    return before, count


@inline
def bits_before(words: Array, before: Int32, place: int) -> int:
    """Return how many bits are set before a place, counted in bits. `before` is from `count_before`."""
    word, lower = unsigned(place >> 6), (unsigned(1) << unsigned(place & 63)) - unsigned(1)
    return int(before[word] + _count(words[word] & lower))
