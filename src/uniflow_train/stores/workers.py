"""Work spread over single-threaded processes that never outlive their parent."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack
from multiprocessing.connection import Connection
from typing import TypeVar

import numba
from threadpoolctl import threadpool_limits

from uniflow_core.common.errors import UniflowError
from uniflow_train.output import discard_temporary_folders

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_workers(
    function: Callable[[Item], Result], items: Sequence[Item], workers: int | None = None
) -> Generator[Result, None, None]:
    """Yield the function's results as they come; by default from one process per core. Closing stops them at once."""
    context = multiprocessing.get_context("spawn")  # A fork cannot use OpenMP once its parent has.
    lifeline, held = context.Pipe(duplex=False)
    count = max(1, min(workers or numba.config.NUMBA_NUM_THREADS, len(items)))
    with ExitStack() as stack:
        stack.callback(discard_temporary_folders)  # Workers that are stopped cannot remove their own.
        pool = stack.enter_context(ProcessPoolExecutor(count, context, _start_worker, (lifeline,)))
        try:
            for future in as_completed([pool.submit(function, item) for item in items]):
                yield future.result()
        except BrokenProcessPool:
            raise UniflowError("a worker was killed, perhaps for want of memory: try fewer --workers") from None
        except BaseException:
            held.close()
            raise


def _start_worker(lifeline: Connection) -> None:
    def end_with_parent() -> None:
        lifeline.poll(None)
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # LineFit prints its settings.
    use_one_thread()


def use_one_thread() -> None:
    """Keep this process's numerical libraries to one core."""
    numba.set_num_threads(1)
    threadpool_limits(1)
