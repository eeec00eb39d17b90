"""Outputs that appear whole or not at all."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from uniflow_core.errors import UniflowError


@contextmanager
def staged(path: Path, force: bool, contents: Sequence[str] = ()) -> Iterator[Path]:
    """Yield a fresh path to write a file or folder to, and move it to `path` if the block succeeds.

    `force` replaces a file, or a folder whose entries all match one of the patterns in `contents`,
    so that a slip of the hand cannot delete other work.
    """
    target = path.resolve()
    _check_replaceable(path, force, contents)
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=f".{target.name}.", dir=target.parent))
    try:
        draft = scratch / "new" / target.name
        draft.parent.mkdir()
        yield draft
        _check_replaceable(path, force, contents)
        if target.exists():
            target.replace(scratch / "old")
        draft.replace(target)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _check_replaceable(path: Path, force: bool, contents: Sequence[str]) -> None:
    if not path.exists():
        return
    if path.is_dir() != bool(contents):
        found, wanted = ("folder", "file") if path.is_dir() else ("file", "folder")
        raise UniflowError(f"{path} is a {found}, and the output is a {wanted}: choose another output")
    entries = sorted(path.iterdir()) if contents else [path]
    if entries and not force:
        raise UniflowError(f"{path} exists: choose another output, or pass --force to replace it")
    for entry in entries if contents else ():
        if not any(entry.match(pattern) for pattern in contents):
            raise UniflowError(f"{path} holds {entry.name}, which this command does not write: choose another output")
