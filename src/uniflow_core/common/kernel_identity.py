"""What a kernel's machine code depends on, as text. Paths, file times and line numbers are no part of it."""

import hashlib
import inspect
import sys
from collections.abc import Iterator
from enum import Enum
from functools import cache, partial, reduce
from importlib import import_module
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import llvmlite
import numba
import numpy as np
from numba import types

_LIBRARIES = {*sys.stdlib_module_names, "llvmlite", "numba", "numpy"} - {"__main__"}
"""Their versions stand for their contents."""


class Source:
    """A kernel's code and options, with every kernel, function, class and constant that it reaches, in any file."""

    def __init__(self, kernel: Any) -> None:
        self._seen: dict[int, int] = {}
        self.kernels: set[Any] = set()
        """Those that it reaches, and itself."""
        self.digest = digest(*self._describe(kernel))

    def _describe(self, value: Any) -> Iterator[str]:
        if isinstance(value, FunctionType | type | numba.core.dispatcher.Dispatcher):
            yield from self._definition(value)
        elif isinstance(value, ModuleType):
            yield value.__name__
        elif isinstance(value, CodeType):
            yield repr((value.co_code, value.co_names, value.co_varnames, value.co_argcount))
            yield from self._describe(value.co_consts)
        elif isinstance(value, np.ndarray):
            yield f"{value.dtype.descr} {value.shape} {hashlib.sha256(value.tobytes()).hexdigest()}"
        elif isinstance(value, partial):
            yield from self._describe((value.func, value.args, value.keywords))
        elif isinstance(value, dict):
            yield from self._describe(list(value.items()))
        elif isinstance(value, set | frozenset):
            yield repr(sorted(map(repr, value)))
        elif isinstance(value, tuple | list):
            yield f"{len(value)} {getattr(value, '_fields', '')}"
            for item in value:
                yield from self._describe(item)
        elif hasattr(value, "__wrapped__"):  # Such as an intrinsic.
            yield from self._describe(value.__wrapped__)
        else:
            yield f"{type(value).__name__} {value!r}"

    def _definition(self, value: Any) -> Iterator[str]:
        yield name_of(value)
        if _is_library(value.__module__):
            return
        if id(value) in self._seen:
            yield str(self._seen[id(value)])
            return
        self._seen[id(value)] = len(self._seen)
        if isinstance(value, type):
            yield from self._describe(_members(value))
        elif isinstance(value, FunctionType):  # Numba may be told elsewhere in its file how to compile it.
            yield _file_digest(value.__code__.co_filename)
            yield from self._function(value)
        else:
            self.kernels.add(value)
            yield from self._describe(value.targetoptions)
            yield from self._function(value.py_func)

    def _function(self, function: FunctionType) -> Iterator[str]:
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        yield from self._describe((function.__code__, function.__defaults__, function.__kwdefaults__, cells))
        yield from self._read(function.__globals__, sorted(_names_in(function.__code__)), ())

    def _read(self, namespace: dict[str, Any], names: list[str], within: tuple[ModuleType, ...]) -> Iterator[str]:
        """Describe those of some names that a module has, and that the modules have which it imports whole."""
        for name in filter(namespace.__contains__, names):
            value = namespace[name]
            yield name
            yield from self._describe(value)
            if isinstance(value, ModuleType) and not _is_library(value.__name__) and value not in within:
                yield from self._read(vars(value), names, (*within, value))


def platform(target_context: Any) -> str:
    """Describe the compiler, its settings and the CPU with its instruction sets."""
    settings = [getattr(numba.config, name) for name in ("OPT", "BOUNDSCHECK", "DEBUGINFO_DEFAULT", "USING_SVML")]
    versions = sys.implementation.cache_tag, numba.__version__, llvmlite.__version__, np.__version__
    return repr((versions, settings, target_context.codegen().magic_tuple()))


def type_to_json(kind: Any) -> Any:
    """Describe a Numba type. Numba's own name for a named tuple leaves out the names of its fields."""
    if isinstance(kind, types.BaseNamedTuple):
        return {name_of(kind.instance_class): dict(zip(kind.fields, map(type_to_json, kind.types), strict=True))}
    if isinstance(kind, types.BaseTuple):
        return [type_to_json(each) for each in kind.types]
    if isinstance(kind, types.Array):
        flags = " readonly" * (not kind.mutable) + " unaligned" * (not kind.aligned)
        return f"{kind.dtype} {kind.ndim} {kind.layout}{flags}"
    return str(kind)


def type_from_json(value: Any) -> Any:
    """Undo `type_to_json` for numbers, arrays of them, and tuples of those."""
    if isinstance(value, dict):
        ((name, fields),) = value.items()
        return types.BaseTuple.from_types([type_from_json(fields[field]) for field in find(name)._fields], find(name))
    if isinstance(value, list):
        return types.BaseTuple.from_types([type_from_json(each) for each in value])
    name, *array = value.split()
    number = getattr(types, "boolean" if name == "bool" else name)
    if not array:
        return number
    return types.Array(number, int(array[0]), array[1], "readonly" in array, aligned="unaligned" not in array)


def name_of(value: Any) -> str:
    """Return `module:name` for a kernel, function or class."""
    return f"{value.__module__}:{value.__qualname__}"


def find(name: str) -> Any:
    """Undo `name_of`."""
    module, _, path = name.partition(":")
    return reduce(getattr, path.split("."), import_module(module))


def digest(*parts: str) -> str:
    """Return 80 bits of a hash, in hexadecimal."""
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:20]


def _is_library(module: str | None) -> bool:
    return (module or "builtins").partition(".")[0] in _LIBRARIES


def _members(kind: type) -> list[Any]:
    if issubclass(kind, Enum):
        return [(name, member.value) for name, member in kind.__members__.items()]
    if issubclass(kind, tuple):
        return [getattr(kind, name, None) for name in ("_fields", "_field_defaults")]
    return [_file_digest(inspect.getfile(kind)), *filter(inspect.isfunction, vars(kind).values())]


def _names_in(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names_in(each) for each in code.co_consts if isinstance(each, CodeType)))


@cache
def _file_digest(path: str) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest() if Path(path).is_file() else ""
