"""Where compiled kernels are kept between runs, also where the install and the home cannot be written.

A file is named after all that its code depends on, so any folder's copy will do, and none can be stale.
"""

import logging
import os
import tempfile
import uuid
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import numba
from numba.misc.appdirs import AppDirs


def read(source: Path, name: str) -> bytes | None:
    """Return what was saved under a name for the kernels of a source file. A damaged file counts as none."""
    for folder in _folders(source):
        with suppress(OSError, zlib.error):
            return zlib.decompress((folder / name).read_bytes())
    return None


def write(source: Path, name: str, content: bytes) -> None:
    """Save at once or not at all, as other processes may be reading. A full disk costs only the next start."""
    if not (folder := writable_folder(source)):
        return
    draft = folder / f"{name}.{uuid.uuid4().hex[:8]}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(zlib.compress(content, 1))
        draft.replace(folder / name)
    except OSError as error:
        _warn(f"{folder} cannot keep compiled code ({error.strerror})")
    finally:
        with suppress(OSError):
            draft.unlink()


def writable_folder(source: Path) -> Path | None:
    """Return the first folder that can take a source file's kernels."""
    for folder in _folders(source):
        if _is_writable(folder):
            return folder
    _warn("no folder can keep compiled code")
    return None


def _folders(source: Path) -> Iterator[Path]:
    """Numba's three, and only if none of those can be written, one in the temporary folder."""
    given = [Path(numba.config.CACHE_DIR, "uniflow")] if numba.config.CACHE_DIR else []
    home = Path(AppDirs("numba", False).user_cache_dir, "uniflow")
    usual = [*given, source.parent / "__pycache__", home]
    yield from usual
    if not any(map(_is_writable, usual)) and (private := _private_folder()):
        yield private


@cache
def _is_writable(folder: Path) -> bool:
    """Try it: permissions say nothing of root, of a read-only mount, or of a file in the folder's place."""
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
        return True
    return False


@cache
def _private_folder() -> Path | None:
    """Kernels are code, so a folder that another user could fill will not do."""
    with suppress(OSError):
        folder = Path(tempfile.gettempdir()) / f"uniflow-kernels-{os.getuid()}"
        folder.mkdir(0o700, exist_ok=True)
        status = folder.lstat()
        if status.st_uid == os.getuid() and not status.st_mode & 0o022:
            return folder
    return None


@cache
def _warn(cause: str) -> None:
    logging.getLogger(__name__).warning(
        "warning: %s, so every start compiles anew: set NUMBA_CACHE_DIR to a writable one", cause
    )
