"""Numba's decorators with this project's options."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# "nnan" and "ninf" are left out because missing returns are NaN or infinite.
_OPTIONS: dict[str, Any] = {
    "cache": True,
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"nsz", "arcp", "contract", "afn", "reassoc"},
}

prange = cast(type[range], numba.prange)


def serial(function: Function) -> Function:
    """Compile for one thread, with the GIL released and a cache on disk."""
    return cast(Function, numba.njit(**_OPTIONS)(function))


def inline(function: Function) -> Function:
    """Compile into each caller: for helpers that take arrays inside a per-point loop."""
    return cast(Function, numba.njit(forceinline=True, **_OPTIONS)(function))


def threaded(function: Function) -> Function:
    """Compile with `prange` loops, and nothing else, spread over Numba's threads."""
    others = ("comprehension", "reduction", "inplace_binop", "setitem", "numpy", "stencil", "fusion")
    options = numba.core.cpu.ParallelOptions({"prange": True} | dict.fromkeys(others, False))
    return cast(Function, numba.njit(parallel=options, **_OPTIONS)(function))
