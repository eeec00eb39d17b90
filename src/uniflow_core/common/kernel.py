"""Numba's dispatcher, made to compile less, and to cache by what a kernel depends on rather than by its file."""

import json
import pickle
from collections.abc import Callable
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NamedTuple

from numba import types
from numba.core import caching, compiler, registry, serialize, sigutils

from uniflow_core.common import kernel_cache
from uniflow_core.common.kernel_identity import Source, digest, name_of, platform, type_to_json

_FORMAT = "1"  # Raise it with any change to this file that alters what is compiled or saved.
_LARGE = 600  # LLVM instructions. LLVM would not inline as many.

before_compiling: ContextVar[Callable[["Kernel"], None] | None] = ContextVar("before_compiling", default=None)
"""Hears of each kernel that the cache lacks. The cache is asked again afterwards."""


class _Linked(NamedTuple):
    """A compiled kernel that others call by its symbol, and so need loaded."""

    kernel: "Kernel"
    arguments: tuple[Any, ...]


_linked: dict[str, _Linked] = {}


class Kernel(registry.CPUDispatcher):  # type: ignore[misc]
    """A compiled function.

    Numba copies each callee into its caller, and optimises it again there: three times over in a `prange` loop.
    A large one gains nothing by that, so here its callers are only linked to it.
    """

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        options = {"nopython": True, "no_cfunc_wrapper": True, **options}
        super().__init__(function, {}, options, _compiler_for(self))
        self._cache = _Cache(self)

    def __reduce__(self) -> str:
        """Pickle it by name, as a function is."""
        return str(self.__qualname__)

    def is_cached(self, arguments: tuple[Any, ...]) -> bool:
        """Say whether it need not be compiled for some types."""
        return self._cache.read(arguments) is not None

    @property
    def path(self) -> Path:
        """Its source file."""
        return Path(self.py_func.__code__.co_filename)

    def get_call_template(self, args: Any, kws: Any) -> Any:
        """Compile for a call from another kernel: for its arguments' types, and not anew for each constant."""
        return super().get_call_template(tuple(map(_plain, args)), {name: _plain(kws[name]) for name in kws})

    def add_overload(self, result: Any) -> None:
        """Take what was compiled or loaded."""
        super().add_overload(result)
        symbol = result.fndesc.mangled_name
        if symbol in _linked or (result.metadata is not None and self._is_large(result)):
            _linked[symbol] = _Linked(self, tuple(result.signature.args))
            self.targetctx.remove_user_function(result.entry_point)
            self.targetctx.insert_user_function(result.entry_point, result.fndesc, libs=())

    def _is_large(self, result: Any) -> bool:
        if self.targetoptions["forceinline"] or "<locals>" in self.__qualname__:
            return False
        function = result.library.get_function(result.fndesc.mangled_name)
        return str(function).count("\n") >= _LARGE


class _Entry(NamedTuple):
    """A file of the cache."""

    code: bytes
    is_linked: bool
    callees: dict[str, tuple[str, tuple[Any, ...]]]
    """By symbol: the name and the argument types of each kernel that it is linked to."""


class _Cache(caching.NullCache):  # type: ignore[misc]
    """What a dispatcher asks before it compiles."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel

    def read(self, arguments: tuple[Any, ...]) -> bytes | None:
        return kernel_cache.read(self._kernel.path, self._name(arguments))

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        arguments = tuple(sigutils.normalize_signature(signature)[0])
        target_context.refresh()
        content = self.read(arguments)
        if content is None and (listener := before_compiling.get()):
            listener(self._kernel)
            content = self.read(arguments)
        if content is None:
            return None
        entry = _Entry(*pickle.loads(content))
        reached = {name_of(each): each for each in Source(self._kernel).kernels} if entry.callees else {}
        for symbol, (name, types_) in entry.callees.items():
            reached[name].compile(types_)
            if reached[name].overloads[types_].fndesc.mangled_name != symbol:
                return None  # LLVM would end the process over a symbol that it cannot find.
        result = _Packer().rebuild(target_context, pickle.loads(entry.code))
        if entry.is_linked:
            _linked[result.fndesc.mangled_name] = _Linked(self._kernel, arguments)
        return result

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.lifted or result.library.has_dynamic_globals:
            return  # It holds addresses in this process.
        code, own = serialize.dumps(_Packer().reduce(result)), result.fndesc.mangled_name
        callees = {
            symbol: (name_of(callee.kernel), callee.arguments)
            for symbol, callee in _linked.items()
            if symbol != own and symbol.encode() in code
        }
        name = self._name(sigutils.normalize_signature(signature)[0])
        kernel_cache.write(self._kernel.path, name, serialize.dumps((code, own in _linked, callees)))

    def _name(self, arguments: tuple[Any, ...]) -> str:
        kernel, signature = self._kernel, json.dumps([type_to_json(each) for each in arguments])
        key = digest(_FORMAT, platform(kernel.targetctx), Source(kernel).digest, signature)
        return f"{kernel.path.stem}.{kernel.__name__}-{key}.nbc"


class _Packer(caching.CompileResultCacheImpl):  # type: ignore[misc]
    """Numba's own form for compiled code, without its search for a folder."""

    def __init__(self) -> None:
        pass


def _compiler_for(kernel: Kernel) -> type:
    class Compiler(compiler.Compiler):  # type: ignore[misc]
        def define_pipelines(self) -> Any:
            """Numba numbers its symbols as it compiles them. Those that are linked must agree between processes."""
            self.state.func_id.unique_id = int(Source(kernel).digest[:12], 16)
            return super().define_pipelines()

    return Compiler


def _plain(kind: Any) -> Any:
    return kind.literal_type if isinstance(kind, types.IntegerLiteral | types.BooleanLiteral) else kind
