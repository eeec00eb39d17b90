"""Numba's decorators with this project's options."""

import os
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np

from uniflow_core.common.kernel import Kernel

Function = TypeVar("Function", bound=Callable[..., Any])

# "nnan" and "ninf" are left out because missing returns are NaN or infinite. "reassoc" would make freshly compiled
# code round otherwise than cached code, and registration magnifies that.
_FAST_MATH = numba.core.cpu.FastMathOptions({"nsz", "arcp", "contract", "afn"})
_FAST_MATH.flags = sorted(_FAST_MATH.flags)  # They go into symbols' names, and a set's order varies between processes.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": _FAST_MATH,
    "forceinline": False,  # Or it would be that of whichever caller was compiled first.
}

# Numba prefers TBB, which comes with PCL and OpenCV. OpenMP shares PyTorch's threads instead of contending with them.
if "NUMBA_THREADING_LAYER_PRIORITY" not in os.environ:
    numba.config.THREADING_LAYER_PRIORITY = ["omp", "tbb", "workqueue"]

prange = cast(type[range], numba.prange)
plain = cast(Callable[[int], int], np.int64)
"""Turns a `prange` index into an ordinary integer, or a callee would be compiled anew for it."""
unsigned = cast(Callable[[int], int], np.uint64)
"""Spares an index the test for a negative value, which counts in the innermost loops."""
single = cast(Callable[[float], float], np.float32)
"""Keeps arithmetic in float32, which any Python constant would widen."""


def serial(function: Function) -> Function:
    """Compile for one thread, with the GIL released and a cache on disk."""
    return cast(Function, _compiled(function))


def inline(function: Function) -> Function:
    """Compile into each caller: for helpers that take arrays inside a per-point loop."""
    return cast(Function, _compiled(function, forceinline=True))


def threaded(function: Function) -> Function:
    """Compile with `prange` loops, and nothing else, spread over Numba's threads.

    Give each output as an argument of its own: Numba drops writes to arrays that were unpacked from a tuple.
    """
    others = ("comprehension", "reduction", "inplace_binop", "setitem", "numpy", "stencil", "fusion")
    options = numba.core.cpu.ParallelOptions({"prange": True} | dict.fromkeys(others, False))
    return cast(Function, _compiled(function, parallel=options))


def _compiled(function: Callable[..., Any], **options: Any) -> Any:
    return function if numba.config.DISABLE_JIT else Kernel(function, **_OPTIONS | options)
