"""Numba's decorators with this project's options."""

import os
import sys
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np

from uniflow_core.common.kernel_folders import folder_of, locked, open_folder
from uniflow_core.common.kernel_identity import fingerprint

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    # "nnan" and "ninf" are left out because missing returns are NaN or infinite. "reassoc" would make freshly
    # compiled code round otherwise than cached code, and registration magnifies that.
    "fastmath": {"nsz", "arcp", "contract", "afn"},
    "forceinline": False,  # Or it would be that of whichever caller was compiled first.
    "no_cfunc_wrapper": True,
}
_NOT_THREADED = ("comprehension", "reduction", "inplace_binop", "setitem", "numpy", "stencil", "fusion")

# Numba prefers TBB, which comes with PCL and OpenCV. OpenMP shares PyTorch's threads instead of contending with them.
if "NUMBA_THREADING_LAYER_PRIORITY" not in os.environ:
    numba.config.THREADING_LAYER_PRIORITY = ["omp", "tbb", "workqueue"]

prange = cast(type[range], numba.prange)
plain = cast(Callable[[int], int], np.int64)
"""Turns a constant or a `prange` index into an ordinary integer, or a callee would be compiled anew for it."""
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
    """Compile with `prange` loops, and nothing else, spread over Numba's threads. Only Python may call it.

    Give each output as an argument of its own: Numba drops writes to arrays that were unpacked from a tuple.
    """
    parallel = {"prange": True}
    kernel = _compiled(function, parallel=parallel)
    folder = folder_of(kernel)

    @wraps(function)
    def call(*arguments: Any) -> Any:
        nonlocal folder
        parallel.update(dict.fromkeys(_NOT_THREADED, False))  # Numba empties it whenever it compiles.
        if folder is None:
            return kernel(*arguments)
        # These kernels take longest to compile, so a first call waits for any process that has begun.
        with locked(folder / f"{function.__name__}.lock"):
            folder = None
            return kernel(*arguments)

    return cast(Function, call)


def _compiled(function: Callable[..., Any], **options: Any) -> Any:
    module = sys.modules[function.__module__]
    if folder := open_folder(f"{module.__name__}-{fingerprint(module)}"):
        kernel = _cached_in(folder, function, _OPTIONS | options)
        if folder_of(kernel) == folder:  # In any other folder it could outlive what it was compiled from.
            return kernel
    return numba.njit(function, **_OPTIONS | options)


def _cached_in(folder: Path, function: Callable[..., Any], options: dict[str, Any]) -> Any:
    """Numba reads its setting as it decorates, so other packages' kernels are not affected."""
    given = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(folder)
    try:
        return numba.njit(function, cache=True, **options)
    finally:
        numba.config.CACHE_DIR = given
