"""The folders that Numba's cache is given. Numba needs them writable, and would load a damaged file as it is."""

import fcntl
import logging
import os
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import event

_INSTALLED = Path(__file__).parents[1] / "__pycache__/kernels"
_ROOM_BYTES = 50 << 20  # A few times what all kernels take. Numba fails the call whose kernel it cannot save.
_opened: set[Path] = set()


@cache
def open_folder(name: str) -> Path | None:
    """Return a writable folder that holds only undamaged kernels, if there is a place for one."""
    try:
        folder = _root() / name
        with locked(folder / "checksum"):
            if not _is_intact(folder):
                for path in _files(folder):
                    path.unlink()
                if shutil.disk_usage(folder).free < _ROOM_BYTES:
                    raise OSError(0, "the disk is full")
                if _is_intact(_INSTALLED / name):  # Such as an image's, which this user cannot write.
                    shutil.copytree(_INSTALLED / name, folder, copy_function=shutil.copyfile, dirs_exist_ok=True)
    except OSError as error:
        _warn(error.strerror)
        return None
    _opened.add(folder)
    return folder


def folder_of(kernel: Any) -> Path | None:
    """Return the folder from `open_folder` that a kernel is cached in, if it is."""
    path = kernel.stats.cache_path if numba.extending.is_jitted(kernel) else None
    return Path(path).parent if path and Path(path).parent in _opened else None


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Wait until no other process holds a file, and hold it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


class _Saving(event.Listener):  # type: ignore[misc]
    """Numba saves a kernel after it has compiled it, and before it next releases its compiler.

    The folder is locked meanwhile, as two processes could give their files one number. Then its checksum is renewed.
    """

    def __init__(self) -> None:
        self._held = ExitStack()

    def on_start(self, _: Any) -> None:
        pass

    def on_end(self, ended: Any) -> None:
        self._held.close()
        if ended.kind == "numba:compile" and (folder := folder_of(ended.data["dispatcher"])):
            self._held.enter_context(locked(folder / "checksum"))
            self._held.callback(lambda: (folder / "checksum").write_text(_checksum(folder)))


_saving = _Saving()
event.register("numba:compile", _saving)
event.register("numba:compiler_lock", _saving)


@cache
def _root() -> Path:
    """Return the first place that can be written. Permissions say nothing of root or of a read-only mount."""
    given = [Path(numba.config.CACHE_DIR, "uniflow")] if numba.config.CACHE_DIR else []
    home = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "numba/uniflow")  # noqa: PTH111
    for root in (*given, _INSTALLED, home):
        with suppress(OSError):
            root.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=root).close()
            return root
    root = Path(tempfile.gettempdir(), f"uniflow-kernels-{os.getuid()}")
    root.mkdir(0o700, exist_ok=True)
    if root.lstat().st_uid != os.getuid() or root.lstat().st_mode & 0o022:  # Kernels are code.
        raise OSError(0, f"other users can write {root}")
    return root


def _is_intact(folder: Path) -> bool:
    return bool(_files(folder)) and (folder / "checksum").read_bytes() == _checksum(folder).encode()


def _checksum(folder: Path) -> str:
    return " ".join(str(zlib.crc32(path.read_bytes())) for path in _files(folder))


def _files(folder: Path) -> list[Path]:
    return sorted(folder.glob("*/*.nb[ic]"))


@cache
def _warn(cause: str) -> None:
    logging.getLogger(__name__).warning(
        "warning: compiled code cannot be kept (%s), so every start compiles: set NUMBA_CACHE_DIR to a writable folder",
        cause,
    )
