"""A process that compiles kernels into the cache: one for each line of its input, answered by an empty line."""

import gc
import os
import sys
import threading
from contextlib import suppress
from queue import SimpleQueue


def serve() -> None:
    """Work until the input ends, as it does at once however the parent dies."""
    lines = SimpleQueue[str]()

    def listen() -> None:
        for line in sys.stdin:
            lines.put(line)
        os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    answers, sys.stdout = sys.stdout, sys.stderr
    gc.disable()  # Numba's objects mostly live on, so looking through them again and again is wasted.
    from uniflow_core.common.compile_ahead import Task

    while True:
        task = Task.parse(lines.get())
        with suppress(Exception):  # If the parent does need it, it compiles it itself, and shows the error.
            task.kernel.compile(task.arguments)
        gc.collect()
        gc.freeze()
        print(file=answers, flush=True)
