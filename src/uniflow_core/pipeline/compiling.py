"""The first start on a machine: saying that kernels are being compiled, and sharing that work with a second core."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from typing import Any

import numba
from numba.core import event

from uniflow_core.common.kernel_folders import folder_of
from uniflow_core.common.settings import EstimatorSettings
from uniflow_core.models.planar.model import is_planar
from uniflow_core.models.registry import find_method

_PROGRESS_S = 5.0
_HELPER = [sys.executable, "-m", "uniflow_core.pipeline.rehearsal"]
_is_watched = ContextVar("is_watched", default=False)


def print_progress(line: str) -> None:
    """Say something on standard error."""
    print(f"uniflow: {line}", file=sys.stderr, flush=True)


@contextmanager
def compiling(settings: EstimatorSettings, inform: Callable[[str], None] = print_progress) -> Iterator[None]:
    """Within this, the first kernel that the cache lacks starts the helper. Of nested uses, the outermost counts."""
    with ExitStack() as stack:
        if not _is_watched.get():
            stack.callback(_is_watched.reset, _is_watched.set(True))
            has_helper = numba.config.NUMBA_NUM_THREADS > 1 and not (find_method(settings.model) or is_planar(settings))
            stack.enter_context(event.install_listener("numba:compile", _Progress(inform, stack, has_helper)))
        yield


class _Progress(event.Listener):  # type: ignore[misc]
    def __init__(self, inform: Callable[[str], None], stack: ExitStack, has_helper: bool) -> None:
        self._inform = inform
        self._stack = stack
        self._has_helper = has_helper
        self._start_s = self._told_s = 0.0
        self._count = 0

    def on_start(self, started: Any) -> None:
        if self._start_s:
            return
        self._start_s = self._told_s = time.monotonic()
        self._inform("compiling kernels for this CPU, which takes a minute or two at the first start")
        if self._has_helper and folder_of(started.data["dispatcher"]):
            with suppress(OSError):  # Such as a container's limit on processes.
                self._stack.enter_context(_helper())

    def on_end(self, ended: Any) -> None:
        self._count += ended.data["dispatcher"].__module__.partition(".")[0] != "numba"
        if time.monotonic() - self._told_s >= _PROGRESS_S:
            self._told_s = time.monotonic()
            self._inform(f"compiled {self._count} kernels in {self._told_s - self._start_s:.0f} s")


@contextmanager
def _helper() -> Iterator[None]:
    """Numba compiles on one thread, so a second core takes a process. If that fails, this one does all the work."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "NUMBA_CACHE_DIR": numba.config.CACHE_DIR}
    with subprocess.Popen(_HELPER, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, env=environment) as process:
        try:
            yield
        finally:
            process.kill()
