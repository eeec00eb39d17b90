"""Compiling many kernels at once. Numba holds one lock while it compiles, so this takes processes."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import wait
from typing import Any, NamedTuple, cast

import numba

from uniflow_core.common.kernel import Kernel
from uniflow_core.common.kernel_cache import writable_folder
from uniflow_core.common.kernel_identity import Source, find, name_of, type_from_json, type_to_json

_MAX_WORKERS = 4  # Each takes some 500 MB, and more would only wait for the longest chain of calls.
_MIN_TASKS = 5  # Fewer are compiled in the time that a worker needs to start.
_PROGRESS_S = 5.0
_SERVE = "import sys; sys.path[:] = sys.argv[1:]; from uniflow_core.common.compile_worker import serve; serve()"


class Task(NamedTuple):
    """A kernel, and the types that it is called with."""

    kernel: Kernel
    arguments: tuple[Any, ...]

    @classmethod
    def parse(cls, line: str) -> "Task":
        """Undo `line`, importing the kernel's module."""
        name, *arguments = json.loads(line)
        return cls(find(name), tuple(map(type_from_json, arguments)))

    def line(self) -> str:
        """Return it as a line of JSON."""
        return json.dumps([name_of(self.kernel), *map(type_to_json, self.arguments)])


def compile_ahead(tasks: Sequence[Task], inform: Callable[[str], None]) -> bool:
    """Fill the cache with the tasks that it lacks, and say whether they were many. Any left compile when called."""
    missing = [task for task in tasks if not task.kernel.is_cached(task.arguments)]
    if len(missing) < _MIN_TASKS:
        return False
    if not writable_folder(missing[0].kernel.path):
        inform(f"compiling {len(missing)} kernels for this CPU, which takes a minute or more")
        return True
    count = min(numba.config.NUMBA_NUM_THREADS, _MAX_WORKERS)
    inform(f"compiling {len(missing)} kernels for this CPU, {count} at a time; later starts will not need to")
    start_s = told_s = time.monotonic()
    with ExitStack() as stack:
        workers = []
        with suppress(OSError):  # Such as a container's limit on processes.
            for _ in range(count):
                workers.append(stack.enter_context(_worker()))
        for done, _ in enumerate(_in_workers(_Schedule(missing), workers), 1):
            if time.monotonic() - told_s >= _PROGRESS_S or done == len(missing):
                told_s = time.monotonic()
                inform(f"compiled {done} of {len(missing)} kernels in {told_s - start_s:.0f} s")
    return True


class _Schedule:
    """Hands out callees before their callers, so that none is compiled twice, and the longest chains first."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        self._callees = {task.kernel: Source(task.kernel).kernels - {task.kernel} for task in tasks}

        def weight(task: Task) -> int:
            """The most kernels that any of its callers, or it itself, reaches."""
            return max(len(reached) for kernel, reached in self._callees.items() if task.kernel in {kernel, *reached})

        self._waiting, self._unfinished = sorted(tasks, key=weight, reverse=True), list(tasks)

    def take(self) -> Task | None:
        """Return a task whose callees are done, if there is one."""
        unfinished = {task.kernel for task in self._unfinished}
        task = next((each for each in self._waiting if unfinished.isdisjoint(self._callees[each.kernel])), None)
        if task:
            self._waiting.remove(task)
        return task

    def finish(self, task: Task) -> None:
        self._unfinished.remove(task)


def _in_workers(schedule: _Schedule, workers: list[tuple[int, int]]) -> Iterator[Task]:
    """Yield each task when it is done. A worker that dies, as for want of memory, leaves the rest to the others."""
    idle, busy = list(workers), dict[int, tuple[int, Task]]()
    while True:
        while idle and (task := schedule.take()):
            orders, answers = idle.pop()
            with suppress(BrokenPipeError):
                os.write(orders, f"{task.line()}\n".encode())
            busy[answers] = orders, task
        if not busy:
            return
        for answers in cast(list[int], wait(list(busy))):
            orders, task = busy.pop(answers)
            schedule.finish(task)
            if os.read(answers, 4096):
                idle.append((orders, answers))
                yield task


@contextmanager
def _worker() -> Iterator[tuple[int, int]]:
    """Yield a new worker's input and output."""
    command, pipe = [sys.executable, "-c", _SERVE, *sys.path], subprocess.PIPE
    environment = os.environ | {"NUMBA_CACHE_DIR": str(numba.config.CACHE_DIR)}
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=environment) as process:
        assert process.stdin
        assert process.stdout
        try:
            yield process.stdin.fileno(), process.stdout.fileno()
        finally:
            process.kill()
