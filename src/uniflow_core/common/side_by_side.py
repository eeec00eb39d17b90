"""Two stages at once, on Numba's threads.

A pool of Python threads would have to win a core from those, as they keep spinning for a while after every kernel.
"""

import ctypes
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from uniflow_core.common.arrays import Array
from uniflow_core.common.jit import prange, threaded

First = TypeVar("First")
Second = TypeVar("Second")

_RESUME = ctypes.CFUNCTYPE(None, ctypes.py_object)(next)


def side_by_side(first: Callable[[], First], second: Callable[[], Second]) -> tuple[First, Second]:
    """Return both results. Neither function may write what the other reads.

    It pays where each spends 0.3 ms or more in kernels, which release the GIL.
    """
    if numba.get_num_threads() == 1 or numba.threading_layer() == "workqueue":  # That one cannot nest its loops.
        return first(), second()
    results: list[Any] = [None, None]
    errors: list[BaseException] = []

    def job(number: int, function: Callable[[], Any]) -> Iterator[None]:
        """C cannot pass on an exception, not even Ctrl-C's. So it resumes this generator, which waits within `try`."""
        try:
            yield
            results[number] = function()
        except (Exception, KeyboardInterrupt, SystemExit) as error:
            errors.append(error)
        yield

    jobs = job(0, first), job(1, second)
    for each in jobs:
        next(each)
    if not errors:
        _call_with_each(ctypes.cast(_RESUME, ctypes.c_void_p).value or 0, np.array([id(each) for each in jobs]))
    if errors:
        raise errors[0]
    return results[0], results[1]


@intrinsic  # type: ignore[untyped-decorator]
def _call(_: Any, address: Any, argument: Any) -> Any:
    """Call the C function at an address."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [values[1].type])
        builder.call(builder.inttoptr(values[0], kind.as_pointer()), values[1:])

    return types.void(address, argument), emit


@threaded
def _call_with_each(address: int, arguments: Array) -> None:
    for k in prange(len(arguments)):
        _call(address, arguments[k])
