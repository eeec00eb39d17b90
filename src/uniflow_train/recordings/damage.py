"""Telling a damaged file from a failing disk, whichever library reads it.

The disk's failure is always an OSError, and never a UniflowError, so that code which skips bad input cannot skip it.
"""

import errno
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from uniflow_core.common.damage import is_damage
from uniflow_core.common.errors import UniflowError, brief


def raise_unless_damage(error: Exception, path: Path) -> None:
    """Raise the system's error, with the file's name, even if a parser has wrapped it in an error of its own."""
    if isinstance(error, UniflowError) and isinstance(error.__context__, FileNotFoundError):  # It has a better remedy.
        raise error
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, OSError) and not is_damage(cause):
            raise OSError(cause.errno, cause.strerror, cause.filename or str(path)) from None
        if isinstance(cause, sqlite3.Error) and "I/O" in str(cause):
            raise OSError(errno.EIO, str(cause), str(path)) from None
        cause = cause.__cause__ or cause.__context__
    if isinstance(error, MemoryError):
        bytes(2**28)  # A damaged length asks for terabytes. Memory has run out only if this fails too.
    elif not is_damage(error):
        raise error


@contextmanager
def parsing(path: Path, remedy: str, fault: str = "is cut off or damaged") -> Iterator[None]:
    """Turn whatever a parser makes of a damaged file into one line."""
    try:
        yield
    except Exception as error:
        raise_unless_damage(error, path)
        raise UniflowError(f"{path} {fault} ({brief(error)}): {remedy}") from None
