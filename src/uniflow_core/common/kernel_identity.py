"""What a module's kernels are compiled from. Numba itself notices only changes to a kernel's own file."""

import hashlib
import re
import sys
from collections.abc import Iterator
from enum import Enum, EnumMeta
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

_LIBRARIES = {*sys.stdlib_module_names, "llvmlite", "numba", "numpy"}
_HOLDS_KERNELS = re.compile(rb"from (uniflow_core\.common\.jit|numba|numba\.extending) import |@numba\.|numba\.njit")


def fingerprint(module: ModuleType) -> str:
    """Hash a module's source and constants, and those of every module with kernels that it imports from.

    Of a file without kernels, only the constants that are imported count.
    """
    parts = [np.__version__, _kernel_source(module.__name__).hex()]
    for name, value in vars(module).items():
        if not name.startswith("__"):
            parts += _describe(value, module)
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


_imported_fingerprint = cache(fingerprint)


def _describe(value: Any, user: ModuleType) -> Iterator[str]:
    """Describe as much of a value as Numba could build into a kernel."""
    if isinstance(value, int | float | str | bytes | Enum | np.generic | np.dtype):
        yield repr(value)
    elif isinstance(value, np.ndarray):
        yield f"{value.dtype} {value.shape} {hashlib.sha256(value.tobytes()).hexdigest()}"
    elif isinstance(value, tuple):
        yield f"{len(value)} {getattr(value, '_fields', '')}"
        for item in value:
            yield from _describe(item, user)
    elif isinstance(value, EnumMeta):
        yield from _describe(tuple(value), user)
    elif isinstance(value, type) and hasattr(value, "_fields"):
        yield f"{value} {value._fields}"
        yield from _describe(tuple(getattr(value, "_field_defaults", {}).values()), user)
        yield from _describe(tuple(getattr(value, "__annotations__", {}).values()), user)
    elif isinstance(value, ModuleType):
        if value.__name__.partition(".")[0] == user.__name__.partition(".")[0] or _kernel_source(value.__name__):
            yield _imported_fingerprint(value)
    elif callable(value):
        home = getattr(value, "__module__", None) or "builtins"
        if home != user.__name__ and _kernel_source(home):
            yield _imported_fingerprint(sys.modules[home])


@cache
def _kernel_source(name: str) -> bytes:
    """Return the hash of a module's file if it holds kernels or parts of them, and else nothing."""
    path = getattr(sys.modules.get(name), "__file__", None)
    if not path or name.partition(".")[0] in _LIBRARIES:
        return b""
    source = Path(path).read_bytes()
    return hashlib.sha256(source).digest() if _HOLDS_KERNELS.search(source) else b""
