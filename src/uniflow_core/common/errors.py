"""The one exception that callers are expected to catch."""

import errno
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

# Control characters, line and direction overrides, and the bytes of a file name that are no text.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# PyTorch's, the loader's and C++'s words for it.
_NO_MEMORY = re.compile(r"out of memory|(can't|cannot) allocate memory|bad_alloc|failed to map segment", re.IGNORECASE)


class UniflowError(Exception):
    """A problem that the user can fix. The message is one line: the cause, then the remedy."""

    def __str__(self) -> str:
        return printable(super().__str__())


def printable(text: str) -> str:
    """Spell out the characters that a terminal would obey, as names from a recording can hold any."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def is_out_of_memory(error: BaseException) -> bool:
    """Say whether an error means that the computer's or the GPU's memory ran out."""
    if isinstance(error, OSError) and error.errno:
        return error.errno == errno.ENOMEM
    return isinstance(error, MemoryError) or bool(_NO_MEMORY.search(str(error)))


def missing_module(error: ModuleNotFoundError, remedy: str) -> str:
    """Name the interpreter too, as the module is often installed in another one."""
    return f"the Python at {sys.executable} has no module {error.name}: {remedy}"


@contextmanager
def needing_networks(purpose: str) -> Iterator[None]:
    """Around the import of what only the `networks` extra brings, turn its absence into one line."""
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name not in ("torch", "huggingface_hub"):
            raise
        remedy = f"for {purpose}, install uniflow_ros there with its `networks` extra"
        raise UniflowError(missing_module(error, remedy)) from None


def brief(error: BaseException | str) -> str:
    """Return another library's error as part of one line."""
    return " ".join(str(error).split())[:160] or type(error).__name__
